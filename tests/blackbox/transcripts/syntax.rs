//! What the parser forgives, and what becomes of a client whose input it does not.

use crate::support::{Connection, Server, on_every_server};

const SESSION: &str = "CONNECT {\"verbose\":false,\"headers\":true}\r\nSUB a.* q 1\r\n\
    PUB a.b back 4\r\n\r\n\r\n\r\nHPUB a.c 12 14\r\nNATS/1.0\r\n\r\nhi\r\nPONG\r\nUNSUB 1 3\r\n\
    PUB a.d 0\r\n\r\nPUB a.e 0\r\n\r\nPING\r\n";
const ANSWERS: &str = "MSG a.b 1 back 4\r\n\r\n\r\n\r\nHMSG a.c 1 12 14\r\nNATS/1.0\r\n\r\nhi\r\n\
    MSG a.d 1 0\r\n\r\nPONG\r\n";

#[test]
fn input_may_be_split_at_any_byte() {
    on_every_server("", |server| {
        let mut client = server.client();
        for split in 1..SESSION.len() {
            // The PONG shows that the first part has been read, so the second is read apart.
            client.send(format!("PING\r\n{}", &SESSION[..split])).expect("PONG\r\n");
            client.send(&SESSION[split..]).expect(ANSWERS);
        }
    });
}

#[test]
fn input_may_come_a_byte_at_a_time() {
    on_every_server("", |server| {
        let (mut client, mut pacer) = (server.dial(), server.client());
        for byte in SESSION.bytes() {
            client.send([byte]);
            pacer.sync();
        }
        client.expect(ANSWERS);
    });
}

#[test]
fn verbs_take_any_case_and_fields_any_blanks() {
    on_every_server("", |server| {
        let mut client = server.client();
        for (input, answer) in [
            ("ping\r\npOnG\r\n", "PONG\r\n"),
            ("sub a 1\r\npub a 1\r\nx\r\nunsub 1\r\n", "MSG a 1 1\r\nx\r\n"),
            ("Sub a 1\r\nhPub a 1 2\r\nhx\r\nUnSub 1\r\n", "HMSG a 1 1 2\r\nhx\r\n"),
            ("SUB\ta\tq\t1\r\nPUB\ta\tr\t1\r\nx\r\nUNSUB\t1\r\n", "MSG a 1 r 1\r\nx\r\n"),
            ("SUB  a \t 1 \r\nPUB \t a  1\t\r\nx\r\nUNSUB  1 \r\n", "MSG a 1 1\r\nx\r\n"),
            ("SUB a 1\nPUB a 1\nx\r\nUNSUB 1\nPING\n", "MSG a 1 1\r\nx\r\nPONG\r\n"),
            ("PING and more\r\nPINGPING\r\nPONG too\r\n+OK then\r\n", "PONG\r\nPONG\r\n"),
            ("PUB a 000000001\r\nx\r\n", ""),
            ("INFO {\"server_id\":\"x\"}\r\n", ""),
        ] {
            eprintln!("{input:?}");
            client.send(input).expect(answer).publish("a", "").sync();
        }
    });
}

#[test]
fn an_unknown_operation_is_named_as_such_and_closes() {
    let inputs = [
        "HELLO\r\n",
        "X",
        "\r\n",
        " PING\r\n",
        "PIN\r\n",
        "PUB\r\n",
        "PUBLISH a 0\r\n\r\n",
        "SUB\r\n",
        "SUBa 1\r\n",
        "UNSUB\r\n",
        "MSG a 1 0\r\n\r\n",
        "RS+ $G a\r\n",
        "LS+ a\r\n",
        "A+ $G\r\n",
        "+NO\r\n",
        "-ERR\r\n",
        "GET / HTTP/1.1\r\n\r\n",
        "\0\0\0\0",
        // A payload of another length than was announced, or without its CRLF.
        "PUB a 1\r\nxx\r\n",
        "PUB a 3\r\nxx\r\nPING\r\n",
        "PUB a 1\r\nx\nPING\r\n",
        "PUB a 1\r\nx\rPING\r\n",
        "HPUB a 1 2\r\nhxx\r\n",
    ];
    on_every_server("", |server| {
        each_is_fatal(server, &inputs, |client| {
            client.expect_error("Unknown Protocol Operation").expect_close();
        });
    });
}

#[test]
fn bad_arguments_close_in_silence() {
    let inputs = [
        "PUB \r\n",
        "PUB a\r\n",
        "PUB a b c 0\r\n\r\n",
        "PUB a x\r\n",
        "PUB a -1\r\n",
        "PUB a +1\r\nx\r\n",
        "PUB a 1x\r\n",
        "PUB a 99999999999999999999\r\n",
        "HPUB a 0\r\n\r\n",
        "HPUB a b c 0 0\r\n\r\n",
        "HPUB a x 0\r\n\r\n",
        "HPUB a 0 x\r\n\r\n",
        "HPUB a 3 2\r\nhi\r\n",
        "SUB a\r\n",
        "SUB a q 1 more\r\n",
        "UNSUB \r\n",
        "UNSUB 1 2 3\r\n",
        "INFO {\r\n",
        "-ERR 'I give up'\r\n",
    ];
    on_every_server("", |server| each_is_fatal(server, &inputs, Connection::expect_close));
}

#[test]
fn what_precedes_bad_input_is_handled_and_what_follows_is_not() {
    on_every_server("", |server| {
        let [mut reader, mut writer] = server.clients();
        reader.send("SUB a 1\r\n").sync();
        writer.send("PUB a 6\r\nbefore\r\nPING\r\nOOPS\r\nPUB a 5\r\nafter\r\n").expect("PONG\r\n");
        writer.expect_error("Unknown Protocol Operation").expect_close();
        reader.expect("MSG a 1 6\r\nbefore\r\n").sync();
    });
}

#[test]
fn garbled_sessions_harm_nobody_else() {
    on_every_server("", |server| {
        let mut bystander = server.client();
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..300 {
            let mut input = SESSION.as_bytes().to_vec();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..input.len());
                match random.u8(..3) {
                    0 => input[at] = random.u8(..),
                    1 => input.insert(at, *random.choice(b" \t\r\n.*>-09\0").unwrap()),
                    _ => drop(input.remove(at)),
                }
            }
            server.dial().send(input).finish_sending().expect_close_after_backlog();
            bystander.sync();
        }
        server.expect_count("connections", 1);
    });
}

/// Sends each input on a connection of its own, while a bystander must notice nothing.
fn each_is_fatal(server: &Server, inputs: &[&str], ending: impl Fn(&mut Connection)) {
    let mut bystander = server.client();
    bystander.send("SUB > 1\r\n").sync();
    for input in inputs {
        eprintln!("{input:?}");
        ending(server.client().send(input));
        bystander.sync();
    }
}
