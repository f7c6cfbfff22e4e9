//! INFO, CONNECT, and the options that CONNECT sets.

use serde_json::json;

use crate::support::{assert_fields, on_every_server};

#[test]
fn info_describes_the_server() {
    on_every_server("", |server| {
        let info = server.dial().info;
        let expected = json!({
            "version": "2.14.10", "proto": 1, "headers": true, "max_payload": 1_048_576,
            "host": "127.0.0.1", "port": server.address.port(), "client_ip": "127.0.0.1",
            "server_name": info["server_id"], "auth_required": null, "tls_required": null,
            "jetstream": null, "connect_info": null, "remote_account": null, "nonce": null,
        });
        assert_fields(&info, expected);
        let id = info["server_id"].as_str().unwrap();
        assert!(id.starts_with('N') && id.len() == 56, "{id} is not a server NKey");
        assert!(info["go"].is_string(), "{info}");
    });
}

#[test]
fn info_follows_the_configuration() {
    let config = "server_name: edge-1, max_payload: 2KB, client_advertise: 'edge.invalid:7777'";
    on_every_server(config, |server| {
        let expected = json!({
            "server_name": "edge-1", "max_payload": 2048, "host": "edge.invalid", "port": 7777,
        });
        assert_fields(&server.dial().info, expected);
    });
}

#[test]
fn clients_get_their_own_ids_from_one_server() {
    on_every_server("", |server| {
        let clients = server.clients::<9>();
        let mut ids: Vec<_> =
            clients.iter().map(|c| c.info["client_id"].as_u64().unwrap()).collect();
        ids.sort_unstable();
        ids.dedup();
        assert_eq!(ids.len(), 9);
        assert!(clients.iter().all(|c| c.info["server_id"] == clients[0].info["server_id"]));
    });
}

#[test]
fn a_second_info_follows_the_first_pong_at_protocol_1() {
    on_every_server("", |server| {
        let mut client = server.dial();
        client.sync(); // Before CONNECT, so it does not count.
        client.send("CONNECT {\"verbose\":false,\"protocol\":1}\r\n").sync();
        let second = client.expect_info();
        assert_fields(&second, client.info.clone());
        assert_fields(&second, json!({"connect_info": true, "remote_account": "$G"}));
        client.sync().sync();

        server.client_with(json!({"protocol": 0})).sync().sync();
    });
}

#[test]
fn connect_is_optional_and_the_defaults_are_verbose_and_pedantic() {
    on_every_server("", |server| {
        let (without, mut with) = (server.dial(), server.dial());
        with.send("CONNECT {}\r\n").expect("+OK\r\n");
        for mut client in [without, with] {
            client.send("SUB a 1\r\n").expect("+OK\r\n");
            client.send("PUB a 2\r\nhi\r\n").expect("+OK\r\nMSG a 1 2\r\nhi\r\n");
            client.send("UNSUB 1\r\n").expect("+OK\r\n");
            client.send("PUB a.* 0\r\n\r\n").expect_error("Invalid Publish Subject");
            client.expect("+OK\r\n").sync();
        }
    });
}

#[test]
fn verbose_acknowledges_all_but_pings_and_refusals() {
    on_every_server("", |server| {
        let mut client = server.client_with(json!({"verbose": true}));
        client.send("PONG\r\n+OK\r\nINFO {}\r\n").sync();
        client.send("SUB a 1\r\nSUB b 1\r\n").expect("+OK\r\n+OK\r\n");
        client.send("UNSUB 1 5\r\nUNSUB unknown\r\n").expect("+OK\r\n+OK\r\n");
        client.send("HPUB c 12 12\r\nNATS/1.0\r\n\r\n\r\n").expect("+OK\r\n");
        client.send("SUB a..b 2\r\n").expect_error("Invalid Subject").sync();
        client.send("PUB $NRG.a 0\r\n\r\n");
        client.expect_error("Permissions Violation for Publish to \"$NRG.a\"").sync();
    });
}

#[test]
fn pedantic_complains_of_a_publish_subject_and_delivers_it_anyway() {
    on_every_server("", |server| {
        let mut reader = server.client();
        let mut writer = server.client_with(json!({"pedantic": true}));
        for subject in ["*", "a.>", "a.*.b", "a..b", ".a", "a."] {
            writer.publish(subject, "").expect_error("Invalid Publish Subject").sync();
        }
        writer.send("HPUB * 12 12\r\nNATS/1.0\r\n\r\n\r\n").expect_error("Invalid Publish Subject");
        writer.publish("a*.>b", "").sync();

        reader.send("SUB a.* 1\r\n").sync();
        writer.publish("a.*", "x").expect_error("Invalid Publish Subject");
        reader.expect("MSG a.* 1 1\r\nx\r\n");
    });
}

#[test]
fn without_echo_a_client_does_not_hear_itself() {
    on_every_server("", |server| {
        let mut quiet = server.client_with(json!({"echo": false}));
        let mut other = server.client();
        quiet.send("SUB a 1\r\nUNSUB 1 1\r\n").sync();
        other.send("SUB a 2\r\n").sync();
        quiet.publish("a", "mine").sync();
        other.expect("MSG a 2 4\r\nmine\r\n");
        other.publish("a", "yours").expect("MSG a 2 5\r\nyours\r\n");
        quiet.expect("MSG a 1 5\r\nyours\r\n");
    });
}

#[test]
fn without_echo_a_queue_message_goes_to_another_member() {
    on_every_server("", |server| {
        let mut quiet = server.client_with(json!({"echo": false}));
        let mut other = server.client();
        other.send("SUB jobs q 1\r\n").sync();
        quiet.send("SUB jobs q 1\r\nSUB jobs q 2\r\n");
        quiet.send("PUB jobs 0\r\n\r\n".repeat(100)).sync();
        assert_eq!(other.messages().len(), 100);
    });
}

#[test]
fn a_repeated_connect_keeps_the_options_that_it_omits_and_drops_subscriptions() {
    on_every_server("", |server| {
        let [mut client, mut writer] = server.clients();
        client.send("SUB a 1\r\nCONNECT {}\r\n").sync();
        writer.publish("a", "lost").sync();
        client.sync().send("CONNECT {\"verbose\":true}\r\n").expect("+OK\r\n");
        client.send("SUB b 1\r\n").expect("+OK\r\n");
        writer.send("HPUB b 12 12\r\nNATS/1.0\r\n\r\n\r\n");
        client.expect("HMSG b 1 12 12\r\nNATS/1.0\r\n\r\n\r\n");
    });
}

#[test]
fn connect_is_read_as_go_reads_json() {
    on_every_server("", |server| {
        for (connect, answer) in [
            (r#"CONNECT {"VERBOSE":false}"#, ""),
            (r#"CONNECT {"Verbose":true,"verbose":false}"#, ""),
            (r#"CONNECT {"verbose":false,"verbose":true}"#, "+OK\r\n"),
            (r#"CONNECT {"verb\u006fse":false}"#, ""),
            (r#"CONNECT {"verbose":null,"name":null,"protocol":null}"#, "+OK\r\n"),
            (r#"CONNECT {"verbose":false,"unknown":[1,{"a":null}]}"#, ""),
            (r#"CONNECT {"verbose":false,"user":"u","pass":"p","auth_token":"t"}"#, ""),
            (r#"CONNECT{"verbose":false}"#, ""),
            ("connect \t { \"verbose\" : false } ", ""),
            ("CONNECT null", "+OK\r\n"),
        ] {
            eprintln!("{connect}");
            server.dial().send(format!("{connect}\r\n")).expect(answer).sync();
        }
    });
}

#[test]
fn a_connect_that_cannot_be_read_closes_in_silence() {
    on_every_server("", |server| {
        for json in [
            "{",
            "[]",
            "7",
            "verbose",
            "{} trailing",
            r#"{"verbose":"no"}"#,
            r#"{"protocol":"1"}"#,
            r#"{"protocol":0.5}"#,
            r#"{"name":7}"#,
        ] {
            eprintln!("{json}");
            server.dial().send(format!("CONNECT {json}\r\nPING\r\n")).expect_close();
        }
    });
}

#[test]
fn a_connect_that_asks_the_impossible_is_refused() {
    on_every_server("", |server| {
        for (json, error) in [
            (r#"{"protocol":2}"#, "invalid client protocol"),
            (r#"{"protocol":-1}"#, "invalid client protocol"),
            (r#"{"no_responders":true}"#, "no responders requires headers support"),
            (r#"{"account":"A"}"#, "Authorization Violation"),
            (r#"{"new_account":true}"#, "Authorization Violation"),
        ] {
            eprintln!("{json}");
            server.dial().send(format!("CONNECT {json}\r\n")).expect_error(error).expect_close();
        }
    });
}
