//! What systemd is told.

use std::os::unix::net::UnixDatagram;

use super::reload;
use crate::support::{Kind, Launch, PATIENCE};

#[test]
fn it_hears_of_readiness_reloads_and_the_stop() {
    let periods = "lame_duck_grace_period: '1000s', lame_duck_duration: '2h'";
    let launch = Launch::of(Kind::Midge(1)).config("debug: false");
    let path = launch.path("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let expect = |start: &str| {
        let mut buffer = [0; 256];
        let length = systemd.recv(&mut buffer).unwrap();
        let news = String::from_utf8_lossy(&buffer[..length]).into_owned();
        assert!(news.starts_with(start), "{news:?} is not {start:?}");
    };

    let mut server = launch.env("NOTIFY_SOCKET", path.to_str().unwrap()).start();
    expect("READY=1\nSTATUS=Serving\n");
    let _client = server.client();
    for (config, status) in [("{", "Serving; the last reload failed"), (periods, "Serving")] {
        reload(&mut server, config);
        expect("RELOADING=1\nMONOTONIC_USEC=");
        expect(&format!("READY=1\nSTATUS={status}\n"));
    }
    server.process.signal(libc::SIGUSR2);
    expect("STOPPING=1\nSTATUS=In lame duck mode\nEXTEND_TIMEOUT_USEC=7230000000\n");
    reload(&mut server, "ping_max: 7");
    server.expect_log("Reloaded: ping_max = 7");
    server.process.signal(libc::SIGINT);
    expect("STOPPING=1\nSTATUS=Stopping\n");
    server.process.wait().expect_success();
}
