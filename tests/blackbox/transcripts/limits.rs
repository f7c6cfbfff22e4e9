//! Each limit, at its value and one past it.

use crate::support::{MIB, on_every_server};

const LINE_TOO_LONG: &str = "maximum control line exceeded";
const TOO_MANY_CONNECTIONS: &str = "maximum connections exceeded";
const TOO_MANY_SUBSCRIPTIONS: &str = "maximum subscriptions exceeded";

#[test]
fn max_payload_counts_headers_and_is_checked_before_the_payload_comes() {
    on_every_server("max_payload: 16", |server| {
        let mut reader = server.client();
        reader.send("SUB a 1\r\n").publish("a", "sixteen bytes...");
        reader.expect("MSG a 1 16\r\nsixteen bytes...\r\n");
        reader.send("HPUB a 12 16\r\nNATS/1.0\r\n\r\nfour\r\n");
        reader.expect("HMSG a 1 12 16\r\nNATS/1.0\r\n\r\nfour\r\n");
        for input in ["PUB a 17\r\n", "HPUB a 12 17\r\n", "PUB a 999999999\r\n"] {
            server.client().send(input).expect_error("Maximum Payload Violation").expect_close();
        }
        reader.sync();
        server.expect_log("maximum payload exceeded: 17 vs 16");
    });
}

#[test]
fn the_default_limits_are_a_mebibyte_of_payload_and_4096_bytes_of_line() {
    on_every_server("", |server| {
        let mut client = server.client();
        client.send(format!("PUB a {}\r\n", MIB + 1));
        client.expect_error("Maximum Payload Violation").expect_close();

        let mut client = server.client();
        client.send(format!("SUB {} 1\r\n", "x".repeat(4094))).sync();
        client.send(format!("SUB {} 2\r\n", "x".repeat(4095)));
        client.expect_error(LINE_TOO_LONG).expect_close();
    });
}

#[test]
fn max_control_line_counts_the_arguments_alone() {
    on_every_server("max_control_line: 100", |server| {
        // The verb, what stands on either side of the filler, and what follows the line.
        for (verb, start, end, rest) in [
            ("PUB", "", " 0", "\r\n"),
            ("HPUB", "", " 0 0", "\r\n"),
            ("SUB", "", " 1", ""),
            ("SUB   ", "", " 1", ""),
            ("UNSUB", "", "", ""),
            ("CONNECT", "{\"name\":\"", "\"}", ""),
        ] {
            let operation = |length: usize| {
                let filler = "x".repeat(length - start.len() - end.len());
                format!("{verb} {start}{filler}{end}\r\n{rest}")
            };
            eprintln!("{verb}");
            let mut client = server.client();
            client.send(operation(100)).sync();
            client.send(operation(101)).expect_error(LINE_TOO_LONG).expect_close();
        }
    });
}

#[test]
fn a_line_that_is_too_long_is_refused_before_it_ends() {
    on_every_server("max_control_line: 100", |server| {
        for verb in ["PUB", "SUB", "CONNECT"] {
            let mut client = server.dial();
            client.send(format!("{verb} {}", "x".repeat(200)));
            client.expect_error(LINE_TOO_LONG).expect_close();
        }
    });
}

#[test]
fn max_control_line_may_be_raised() {
    on_every_server("max_control_line: 200000", |server| {
        let [mut reader, mut writer] = server.clients();
        let subject = "x".repeat(150_000);
        reader.send(format!("SUB {subject} 1\r\n")).sync();
        writer.publish(&subject, "hi");
        reader.expect(format!("MSG {subject} 1 2\r\nhi\r\n"));
    });
}

#[test]
fn max_connections_is_for_the_whole_server_and_a_place_comes_free() {
    on_every_server("max_connections: 3", |server| {
        let [leaver, mut stayers @ ..] = server.clients::<3>();
        for _ in 0..5 {
            server.dial().expect_error(TOO_MANY_CONNECTIONS).expect_close();
        }
        drop(leaver);
        server.expect_count("connections", 2);
        let _newcomer = server.client();
        server.dial().expect_error(TOO_MANY_CONNECTIONS).expect_close();
        for stayer in &mut stayers {
            stayer.sync();
        }
    });
}

#[test]
fn max_subscriptions_is_for_each_client_and_does_not_close() {
    on_every_server("max_subscriptions: 2", |server| {
        for mut client in server.clients::<2>() {
            client.send("SUB a 1\r\nSUB b q 2\r\n").sync();
            client.send("SUB c 3\r\n").expect_error(TOO_MANY_SUBSCRIPTIONS).publish("c", "").sync();
            client.send("SUB a 1\r\n").expect_error(TOO_MANY_SUBSCRIPTIONS);
            client.send("UNSUB 2\r\nSUB c 3\r\nUNSUB 3 1\r\n").sync();
            client.publish("c", "").expect("MSG c 3 0\r\n\r\n").send("SUB d 4\r\n").sync();
        }
    });
}

#[test]
fn max_sub_tokens_binds_subscriptions_and_not_publishes() {
    on_every_server("max_sub_tokens: 3", |server| {
        let mut client = server.client();
        client.send("SUB a.b.> 1\r\n").sync();
        for (arguments, quoted) in [
            ("a.b.c.d", r#""a.b.c.d""#),
            ("a.b.c.* q", r#""a.b.c.*""#),
            ("a.\".\\.é", r#""a.\".\\.é""#),
        ] {
            let error =
                format!("Permissions Violation for Subscription to {quoted}, too many tokens");
            client.send(format!("SUB {arguments} 2\r\n")).expect_error(&error);
        }
        client.publish("a.b.c.d", "").expect("MSG a.b.c.d 1 0\r\n\r\n").sync();
    });
}
