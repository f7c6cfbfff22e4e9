//! What WebSocket adds for MQTT. Its own tests have Paho at `/mqtt` too.

use serde_json::json;

use super::{MIDGE, binary, on_both, plain};
use crate::support::assert_contains;
use crate::support::websocket::{FINAL, OFFER, TEXT, frame};

/// In 3.1.1, with a clean session. The id is the user's name, of three letters.
fn connect(user: &str) -> Vec<u8> {
    let user = [b"\x00\x03", user.as_bytes()].concat();
    [&b"\x10\x17\x00\x04MQTT\x04\xc2\x00\x00"[..], &user, &user, b"\x00\x01p"].concat()
}

#[test]
fn a_device_logs_in_as_mqtt_ws_and_its_packets_span_frames() {
    let rest = "server_name: s\njetstream { store_dir: store }
        mqtt { listen: '127.0.0.1:-1', js_api_timeout: '60s' }
        authorization { timeout: 60, users: [
            { user: web, password: p, allowed_connection_types: [MQTT_WS, STANDARD] }
            { user: tcp, password: p, allowed_connection_types: [MQTT, WEBSOCKET] }
        ] }";
    on_both(&(plain("compression: true") + rest), |server, kind| {
        let dial =
            || server.websocket("/mqtt", &format!("Sec-WebSocket-Protocol: mqtt\r\n{OFFER}"));
        let mut device = dial();
        assert_contains(&device.head, "sec-websocket-protocol: mqtt\r\n");
        connect("web").chunks(5).for_each(|piece| _ = device.send(binary(piece)));
        device.expect(b"\x20\x02\x00\x00");
        device.send(binary(b"\x82\x06\x00\x01\x00\x01a\x00")).expect(b"\x90\x03\x00\x01\x00");
        let mut client = server.client_with(json!({"user": "web", "pass": "p"}));
        client.send("SUB b 1\r\n").publish("a", "down").sync();
        device.expect(b"\x30\x07\x00\x01adown").send(binary(b"\x30\x05\x00\x01bup"));
        assert_eq!(client.message().payload, b"up");

        // nats-server takes text, and may hang up before it has said why.
        if kind == MIDGE {
            dial().send(binary(connect("tcp"))).expect(b"\x20\x02\x00\x05").expect_close(1008);
            device.send(frame(FINAL | TEXT, "")).expect_close(1003);
            dial().send(binary(connect("web"))).send(binary(b"\x00\x00")).expect_close(1002);
        }
    });
}
