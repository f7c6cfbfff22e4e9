//! How a gateway link opens, and what ends it before it has.

use super::*;
use crate::support::{assert_contains, assert_fields};

#[track_caller]
fn expect_refusal(link: &mut Connection, words: &str) {
    assert_contains(&line_after(link, "-ERR "), words);
    link.expect_close_after_backlog();
}

#[test]
fn each_end_introduces_itself_as_nats_server_does() {
    for kind in BOTH {
        let (gate, mock) = (Gate::new("A"), Mock::new());
        let server =
            start(kind, &format!("server_name: one\n{}", gate.with(&mock.configured_as("B"))));
        let mut client = server.client();
        client.send("SUB news 1\r\nSUB jobs crew 2\r\nSUB jobs crew 3\r\n").sync();
        let id = &client.info["server_id"];
        let expected = json!({
            "server_id": id, "server_name": "one", "gateway": "A", "headers": true,
            "gateway_url": gate.relay.to_string(), "gateway_urls": [gate.relay.to_string()],
            "host": "127.0.0.1", "port": gate.relay.address.port(), "max_payload": 1 << 20,
            "gateway_nrp": true, "gateway_iom": true, "auth_required": null, "tls_required": null,
        });

        let mut outbound = mock.accept();
        outbound.send(format!("INFO {}\r\n", info_of("B")));
        let connect = serde_json::from_str(&line_after(&mut outbound, "CONNECT ")).unwrap();
        assert_fields(
            &connect,
            json!({"gateway": "A", "name": id, "verbose": false, "user": null}),
        );
        assert_fields(&outbound.expect_info(), expected.clone());

        let mut inbound = enter(&gate, "B");
        assert_fields(&inbound.info, expected);
        let mut lines = Vec::new();
        let place = |lines: &[String], words: &str| lines.iter().position(|it| it.contains(words));
        let [begins, ends] =
            [2, 3].map(|it| format!(r#""gateway_cmd":{it},"gateway_cmd_payload":"JEc=""#));
        while place(&lines, &ends).is_none() {
            lines.push(String::from_utf8(inbound.next()).unwrap());
        }
        assert!(place(&lines, &begins).unwrap() < place(&lines, "RS+ $G news\r\n").unwrap());
        assert!(place(&lines, "RS+ $G jobs crew 1\r\n").is_some(), "{lines:?}");
        client.send("UNSUB 2\r\nUNSUB 1\r\n").sync();
        assert_eq!(line_after(&mut inbound, "RS- "), "$G news");
        client.send("UNSUB 3\r\n");
        assert_eq!(line_after(&mut inbound, "RS- "), "$G jobs crew");
    }
}

#[test]
fn an_inbound_link_is_refused_what_is_early_repeated_or_wrong() {
    let gate = Gate::new("A");
    let server =
        start(MIDGE, &format!("server_name: one\n{}", gate.with("authorization {timeout: 60}")));
    let connect = |cluster: &str| format!("CONNECT {}\r\n", json!({"gateway": cluster}));
    let info = |key: &str, value: Value| {
        let mut info = info_of("B");
        info[key] = value;
        format!("INFO {info}\r\n")
    };
    let good = info("headers", json!(true));
    let (connected, joined) = (connect("B"), connect("B") + &good);
    let mut reader = server.client();
    reader.send("SUB news 1\r\n").sync();
    for (input, words) in [
        (good.clone(), "Unexpected INFO"),
        ("PONG\r\n".into(), "Unexpected PONG"),
        ("RMSG $G news 0\r\n\r\n".into(), ""),
        ("CONNECT {\"gateway\": 7}\r\n".into(), "Malformed CONNECT"),
        ("CONNECT {\"lang\": \"go\"}\r\n".into(), "attempted to connect to gateway port"),
        (connect("A"), "Connection to gateway \"A\" rejected"),
        (connect("B C"), "invalid cluster name"),
        (connected.repeat(2), "Unexpected CONNECT"),
        (connected.clone() + "RMSG $G news 0\r\n\r\n", ""),
        (connected.clone() + &info("gateway", json!("C")), "different clusters"),
        (connected.clone() + &info("gateway_iom", json!(false)), "interest-only"),
        (connected.clone() + &info("server_name", json!("one")), "duplicate name"),
        (connected.clone() + &info("server_id", json!("a\nb")), "invalid server id"),
        (joined.clone() + &connected, "Unexpected CONNECT"),
        (joined.clone() + &good, "Unexpected INFO"),
        (joined.clone() + "RS+ $G news\r\n", "on an inbound connection"),
    ] {
        eprintln!("{input}");
        expect_refusal(Connection::open(gate.port.address).send(input), words);
    }
    let mut link = enter(&gate, "B");
    link.send("RMSG $G news 2\r\nok\r\n");
    reader.expect("MSG news 1 2\r\nok\r\n");
}

#[test]
fn an_inbound_link_that_stalls_is_timed_out() {
    let gate = Gate::new("A");
    let _server = start(MIDGE, &gate.with("authorization {timeout: 0.1}"));
    for input in ["", "CONNECT {\"gateway\": \"B\"}\r\n"] {
        expect_refusal(Connection::open(gate.port.address).send(input), "Authentication Timeout");
    }
}

#[test]
fn an_outbound_link_is_ended_by_what_is_early_or_wrong() {
    let info = |cluster: &str, key: &str, value: Value| {
        let mut info = info_of(cluster);
        info[key] = value;
        format!("INFO {info}\r\n")
    };
    let good = |cluster| info(cluster, "headers", json!(true));
    let cases = [
        ("B", info("B", "gateway", json!("")), "to gateway \"B\" using wrong port"),
        ("C", good("X"), "wanted to connect to \"C\", this is \"X\""),
        ("D", good("A"), "wanted to connect to \"D\", this is \"A\""),
        ("E", info("E", "gateway_iom", json!(false)), "interest-only"),
        ("F", info("F", "gateway_cmd", json!(1)), "Unexpected INFO"),
        ("G", "RS+ $G news\r\n".into(), ""),
        ("H", good("H") + &good("X"), "wanted to connect to \"H\", this is \"X\""),
        ("I", good("I") + "CONNECT {}\r\n", "Unexpected CONNECT"),
        ("J", good("J") + "RMSG $G news 0\r\n\r\n", "on an outbound connection"),
    ];
    let cases = cases.map(|case| (Mock::new(), case));
    let entries: String =
        cases.iter().map(|(mock, case)| entry(case.0, mock.0.local_addr().unwrap())).collect();
    let server = start(MIDGE, &Gate::new("A").with(&format!("gateways: [{entries}]")));
    for (mock, (_, input, words)) in &cases {
        expect_refusal(mock.accept().send(input), words);
    }
    server.expect_log("Failing connection to gateway \"C\", remote gateway name is \"X\"");
    let _again = cases[0].0.admit("B");
    server.expect_page("/gatewayz", |page| page["outbound_gateways"]["B"].is_object());
}

#[test]
fn a_server_that_never_greets_is_left_and_dialled_again() {
    let (gate, mock) = (Gate::new("A"), Mock::new());
    let config = gate.with(&mock.configured_as("B")) + "ping_interval: \"50ms\"";
    let server = start(MIDGE, &config);
    mock.accept().expect_close();
    server.expect_log("No INFO came in time");
    mock.accept();
}

#[test]
fn the_client_port_is_not_taken_for_a_gateway() {
    on_our_pairs(|first, second| {
        let wrong = start(first, "");
        let config = Gate::new("B").with(&format!("gateways: [{}]", entry("A", wrong.address)));
        start(second, &config).expect_log("Attempt to connect to gateway \"A\" using wrong port");
    });
}
