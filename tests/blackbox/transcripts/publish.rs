//! PUB and MSG.

use serde_json::json;

use crate::support::{KIB, MIB, on_every_server, pattern};

#[test]
fn a_message_reaches_each_subscriber_under_its_own_sid() {
    on_every_server("", |server| {
        let [mut writer, mut first, mut second, mut other] = server.clients();
        first.send("SUB news 1\r\n").sync();
        second.send("SUB news any-text\r\n").sync();
        other.send("SUB sport 1\r\n").sync();
        writer.send("SUB news 007\r\nPUB news 2\r\nhi\r\nPUB news back 0\r\n\r\n");
        for (client, sid) in [(&mut writer, "007"), (&mut first, "1"), (&mut second, "any-text")] {
            client
                .expect(format!("MSG news {sid} 2\r\nhi\r\nMSG news {sid} back 0\r\n\r\n"))
                .sync();
        }
        other.sync();
    });
}

#[test]
fn a_payload_is_not_parsed() {
    on_every_server("", |server| {
        let [mut reader, mut writer] = server.clients();
        reader.send("SUB a 1\r\n").sync();
        writer.send(b"PUB a 12\r\n\r\nPING\r\n\0\xff\r\n\r\n").sync();
        reader.expect(b"MSG a 1 12\r\n\r\nPING\r\n\0\xff\r\n\r\n").sync();
    });
}

#[test]
fn payloads_of_every_size_arrive_whole() {
    on_every_server("", |server| {
        let [mut writer, mut readers @ ..] = server.clients::<5>();
        for reader in &mut readers {
            reader.send("SUB a 1\r\n").sync();
        }
        let bytes = pattern(MIB);
        let around_powers_of_two = (0..20).flat_map(|n| [(1 << n) - 1, 1 << n, (1 << n) + 1]);
        for size in around_powers_of_two.chain([MIB - 1, MIB]) {
            writer.publish("a", &bytes[..size]);
            for reader in &mut readers {
                assert!(reader.message().payload == bytes[..size], "{size} bytes were damaged");
            }
        }
    });
}

#[test]
fn a_payload_of_many_megabytes_arrives_between_its_neighbours() {
    on_every_server("max_payload: 8MB", |server| {
        let [mut reader, mut writer] = server.clients();
        reader.send("SUB a 1\r\n").sync();
        let large = pattern(8 * MIB);
        writer.publish("a", "before").publish("a", &large).publish("a", "after");
        reader.expect("MSG a 1 6\r\nbefore\r\n");
        assert!(reader.message().payload == large);
        reader.expect("MSG a 1 5\r\nafter\r\n");
    });
}

#[test]
fn odd_subjects_and_replies_pass_unchanged() {
    on_every_server("", |server| {
        let [mut reader, mut writer] = server.clients();
        let (deep, long) = (["t"; 300].join("."), "x".repeat(KIB));
        let subjects: [&[u8]; 9] = [
            b"a*",
            b"*a.>b",
            b"**.>>",
            b"$weird.@#%\"'\\",
            "größe.日本".as_bytes(),
            b"\xff\xfe",
            b"7",
            deep.as_bytes(),
            long.as_bytes(),
        ];
        for subject in subjects {
            reader.send([b"SUB ", subject, b" 1\r\n"].concat()).sync();
            writer.send([b"PUB ", subject, b" ", subject, b" 0\r\n\r\n"].concat());
            reader.expect([b"MSG ", subject, b" 1 ", subject, b" 0\r\n\r\n"].concat());
            reader.send("UNSUB 1\r\n");
        }
        reader.send("SUB a 1\r\n").sync();
        writer.send("PUB a not..valid.> 0\r\n\r\n");
        reader.expect("MSG a 1 not..valid.> 0\r\n\r\n");
    });
}

#[test]
fn a_subject_with_an_empty_token_reaches_nobody() {
    on_every_server("", |server| {
        let [mut reader, mut writer] = server.clients();
        reader.send("SUB > 1\r\nSUB a.*.b 2\r\nSUB a.* 3\r\nSUB a 4\r\n").sync();
        for subject in ["a..b", ".a", "a.", "."] {
            writer.publish(subject, "").sync();
            reader.sync();
        }
    });
}

#[test]
fn a_wildcard_in_a_publish_is_an_ordinary_token() {
    on_every_server("", |server| {
        let [mut reader, mut writer] = server.clients();
        reader.send("SUB a.b 1\r\nSUB a.> 2\r\n").sync();
        writer.publish("a.*", "").publish("a.>", "").publish(">", "").sync();
        reader.expect("MSG a.* 2 0\r\n\r\nMSG a.> 2 0\r\n\r\n").sync();
    });
}

#[test]
fn reserved_subjects_are_refused_and_the_connection_stays() {
    on_every_server("", |server| {
        let mut reader = server.client();
        let mut writer = server.client_with(json!({"no_responders": false}));
        reader.send("SUB > 1\r\n").sync();
        for subject in ["$NRG.vote", "$NRG.", "_GR_.x", "$GR.x"] {
            let error = format!("Permissions Violation for Publish to \"{subject}\"");
            writer.publish(subject, "x").send("PING\r\n").expect_error(&error).expect("PONG\r\n");
        }
        for reply in ["_R_.x", "_R_.", "$JS.ACK.s.c", "$JS.API.INFO", "$JS.x", "_GR_.x", "$GR.x"] {
            let error = format!("Permissions Violation for Publish with Reply of \"{reply}\"");
            writer.send(format!("PUB a {reply} 0\r\n\r\nPING\r\n"));
            writer.expect_error(&error).expect("PONG\r\n");
        }
        reader.sync();

        for (subject, reply) in
            [("$NRG", "_R_"), ("_GR_", "$JS"), ("$GR", "$JSC.x"), ("_R_.x", "$NRG.x")]
        {
            writer.send(format!("PUB {subject} {reply} 0\r\n\r\n")).sync();
            reader.expect(format!("MSG {subject} 1 {reply} 0\r\n\r\n"));
        }
    });
}

#[test]
fn a_client_that_has_finished_sending_still_gets_its_answers() {
    on_every_server("", |server| {
        let mut client = server.client();
        client.send("SUB a 1\r\nPUB a 2\r\nhi\r\nPING\r\n").finish_sending();
        client.expect("MSG a 1 2\r\nhi\r\nPONG\r\n").expect_close();
    });
}

#[test]
fn half_a_message_is_never_delivered() {
    on_every_server("", |server| {
        let [mut reader, mut writer] = server.clients();
        reader.send("SUB a 1\r\n").sync();
        writer.send("PUB a 5\r\nwhole\r\nPUB a 4\r\nhalf\r").finish_sending().expect_close();
        reader.expect("MSG a 1 5\r\nwhole\r\n").sync();
    });
}
