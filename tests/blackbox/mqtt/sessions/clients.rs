//! Debian's mosquitto clients and Paho, with their server killed under them.

use std::io::Write;

use super::*;
use crate::mqtt::{mosquitto, paho};
use crate::support::links::Port;
use crate::support::{Process, Relay, Toward};

/// One that comes back on the same port.
fn start(port: &Port) -> Server {
    links::start(MIDGE, &config("").replace("127.0.0.1:-1", &port.to_string()))
}

#[test]
fn paho_loses_and_repeats_nothing() {
    for level in ["4", "5"] {
        let port = Port::reserve();
        let mut server = start(&port);
        let number = server.mqtt_address().port().to_string();
        let mut program = Process::spawn(paho("survivor.py", &server).args([&*number, level, "2"]));
        for kill in 1..=2 {
            eventually("messages to flow", || {
                program.stdout().lines().count() >= kill || program.exit_status().is_some()
            });
            server = crash(server);
        }
        assert_eq!(program.wait().expect_success().stdout, "flowing\nflowing\nwhole\n");
    }
}

#[test]
fn mosquitto_loses_and_repeats_nothing() {
    for (version, qos) in [(V3, "1"), (V3, "2"), (V5, "1"), (V5, "2")] {
        eprintln!("=== {version:?} at QoS {qos}");
        let port = Port::reserve();
        let mut server = start(&port);
        let relay = Relay::to(server.mqtt_address());
        let lasting_client = |program, id| {
            let mut command = mosquitto(program, &server, version);
            command.args(["-c", "-i", id, "-q", qos, "-t", "t", "-k", "600"]);
            command
        };
        Process::spawn(lasting_client("mosquitto_sub", "reader").arg("-E")).wait().expect_success();
        let mut reader = Process::spawn(&mut lasting_client("mosquitto_sub", "reader"));
        let (input, mut typist) = std::io::pipe().unwrap();
        let mut command = lasting_client("mosquitto_pub", "writer");
        command.args(["-l", "-p", &relay.address.port().to_string()]);
        let mut writer = Process::spawn_reading(&mut command, input);
        // Each has room for 20 in flight, and counts a repeat twice.
        let lines: Vec<_> = (10..19).map(|number| format!("<{number}>\n")).collect();
        typist.write_all(lines[0].as_bytes()).unwrap();
        eventually("the first message", || reader.stdout() == lines[0]);

        // The kill finds some on their way to the reader, and some on their way from the writer.
        let mut onlooker = server.client();
        onlooker.send("SUB t 1\r\n").sync();
        reader.signal(libc::SIGSTOP);
        typist.write_all(lines[1..5].concat().as_bytes()).unwrap();
        (1..5).for_each(|_| _ = onlooker.message());
        server.process.signal(libc::SIGSTOP);
        typist.write_all(lines[5..].concat().as_bytes()).unwrap();
        eventually("the last to leave", || relay.record(Toward::Acceptor).contains("<18>"));
        let server = crash(server);
        reader.signal(libc::SIGCONT);

        eventually("the last to arrive", || reader.stdout().contains("<18>"));
        drop(typist);
        writer.wait().expect_success();
        publisher(&server, version).tell("t", "end", 2);
        eventually("any repeats to arrive", || reader.stdout().ends_with("end\n"));
        let mut found: Vec<_> = reader.stdout().split_inclusive('\n').map(String::from).collect();
        found.pop();
        if qos == "1" {
            found.sort_unstable();
            found.dedup();
        }
        assert_eq!(found, lines);
    }
}
