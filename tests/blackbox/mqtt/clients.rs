//! Debian's mosquitto clients and Paho, unmodified.

use super::*;
use crate::support::{Process, eventually};

#[test]
fn mosquitto_at_every_qos() {
    in_each_version(&config(""), |server, version| {
        for qos in ["0", "1", "2"] {
            let topic = format!("meters/{qos}");
            let mut command = mosquitto("mosquitto_sub", server, version);
            command.args(["-q", qos, "-t", &topic, "-C", "1", "-F", "%q %t %p"]);
            let mut reader = Process::spawn(&mut command);
            // It does not say when it has subscribed.
            eventually("a message to arrive", || {
                let mut command = mosquitto("mosquitto_pub", server, version);
                command.args(["-q", qos, "-t", &topic, "-m", "21"]);
                assert_eq!(Process::spawn(&mut command).wait().expect_success().output, "");
                reader.exit_status().is_some()
            });
            assert_eq!(reader.wait().expect_success().stdout, format!("{qos} {topic} 21\n"));
        }
    });
}

#[test]
fn mosquitto_calls_a_nats_service() {
    on_each([MIDGE], &config(""), |server| {
        let mut service = server.client();
        service.send("SUB clock.now 1\r\n").sync();
        let mut command = mosquitto("mosquitto_rr", server, V5);
        let mut caller = Process::spawn(command.args(["-t", "clock/now", "-e", "me/7", "-m", "?"]));
        let reply = service.message().reply.unwrap();
        service.publish(&reply, "noon");
        assert_eq!(caller.wait().expect_success().stdout, "noon\n");
    });
}

#[test]
fn paho_over_tcp_and_websocket() {
    let websocket = "websocket { listen: '127.0.0.1:-1', no_tls: true, handshake_timeout: '60s' }";
    on_midge(&(config("") + websocket), |server, version| {
        let line = server.expect_log("Listening for websocket clients on ");
        let tcp = server.mqtt_address().port().to_string();
        for (transport, port) in [("tcp", &*tcp), ("websockets", line.rsplit(':').next().unwrap())]
        {
            let (level, more) = if version == V5 { ("5", "properties\n") } else { ("4", "") };
            let mut program =
                Process::spawn(paho("client.py", server).args([port, transport, level]));
            let passed = program.wait().expect_success().stdout;
            assert_eq!(passed, format!("every_qos\nretained\nwill\n{more}"));
        }
    });
}
