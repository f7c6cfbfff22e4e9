//! SUB, UNSUB, wildcards and queue groups.

use super::sids;
use crate::support::on_every_server;

#[test]
fn wildcards_match_whole_tokens() {
    on_every_server("", |server| {
        let [mut reader, mut writer] = server.clients();
        for pattern in [">", "*", "a", "a.>", "a.*", "*.b", "a.b", "a.*.c", "*.*.>", "a*"] {
            reader.send(format!("SUB {pattern} {pattern}\r\n")).sync();
        }
        let cases: [(&str, &[&str]); 8] = [
            ("a", &["*", ">", "a"]),
            ("A", &["*", ">"]),
            ("ab", &["*", ">"]),
            ("a*", &["*", ">", "a*"]),
            ("a.b", &["*.b", ">", "a.*", "a.>", "a.b"]),
            ("x.b", &["*.b", ">"]),
            ("a.b.c", &["*.*.>", ">", "a.*.c", "a.>"]),
            ("a.b.c.d", &["*.*.>", ">", "a.>"]),
        ];
        // The second round is answered from the match cache.
        for (subject, patterns) in cases.iter().chain(&cases) {
            writer.publish(subject, "").sync();
            assert_eq!(sids(&mut reader), *patterns, "{subject}");
        }
    });
}

#[test]
fn a_subject_in_use_follows_changes_of_interest() {
    for config in ["", "disable_sublist_cache: true"] {
        on_every_server(config, |server| {
            let [mut reader, mut writer] = server.clients();
            let steps: [(&str, &[&str]); 7] = [
                ("SUB other 0", &[]),
                ("SUB a.b 1", &["1"]),
                ("SUB a.* 2", &["1", "2"]),
                ("SUB a.> q 3", &["1", "2", "3"]),
                ("UNSUB 1", &["2", "3"]),
                ("UNSUB 3", &["2"]),
                ("UNSUB 2", &[]),
            ];
            for (change, expected) in steps {
                reader.send(format!("{change}\r\n")).sync();
                writer.publish("a.b", "").sync();
                assert_eq!(sids(&mut reader), expected, "after {change}");
            }
        });
    }
}

#[test]
fn an_invalid_subject_is_refused_and_its_sid_stays_free() {
    on_every_server("", |server| {
        let mut client = server.client();
        for subject in ["a..b", ".a", "a.", ".", "a.>.b", ">.>"] {
            client.send(format!("SUB {subject} 1\r\n")).expect_error("Invalid Subject");
            client.send(format!("SUB {subject} q 1\r\n")).expect_error("Invalid Subject");
        }
        client.send("SUB a 1\r\n").publish("a", "").expect("MSG a 1 0\r\n\r\n");
    });
}

#[test]
fn a_sid_in_use_keeps_its_first_subscription() {
    on_every_server("", |server| {
        let [mut reader, mut writer] = server.clients();
        reader.send("SUB a 1\r\nSUB a 1\r\nSUB b 1\r\nSUB not..valid 1\r\n").sync();
        writer.publish("a", "").publish("b", "").sync();
        reader.expect("MSG a 1 0\r\n\r\n").send("UNSUB 1\r\nSUB b 1\r\n").sync();
        writer.publish("a", "").publish("b", "").sync();
        reader.expect("MSG b 1 0\r\n\r\n").sync();
    });
}

#[test]
fn unsub_ends_one_subscription_of_one_client() {
    on_every_server("", |server| {
        let [mut leaver, mut stayer, mut writer] = server.clients();
        stayer.send("SUB a 1\r\n").sync();
        leaver.send("SUB a 1\r\nSUB a 2\r\nUNSUB 1\r\nUNSUB 1\r\nUNSUB 02\r\n").sync();
        writer.publish("a", "").sync();
        leaver.expect("MSG a 2 0\r\n\r\n").sync();
        stayer.expect("MSG a 1 0\r\n\r\n").sync();
    });
}

#[test]
fn an_unsub_maximum_counts_from_the_start_of_the_subscription() {
    on_every_server("", |server| {
        let [mut reader, mut writer] = server.clients();
        // Messages before the UNSUB, the UNSUB, and how many of five more arrive.
        for (before, unsub, after) in [
            (0, "UNSUB 1 3", 3),
            (2, "UNSUB 1 3", 1),
            (3, "UNSUB 1 3", 0),
            (4, "UNSUB 1 3", 0),
            (0, "UNSUB 1 1\r\nUNSUB 1 4", 4),
            (0, "UNSUB 1 4\r\nUNSUB 1 2", 2),
            (0, "UNSUB 1 4\r\nUNSUB 1", 0),
            (0, "UNSUB 1 0", 0),
            (0, "UNSUB 1 -3", 0),
            (0, "UNSUB 1 many", 0),
        ] {
            reader.send("SUB a 1\r\n").sync();
            writer.send("PUB a 0\r\n\r\n".repeat(before)).sync();
            reader.expect("MSG a 1 0\r\n\r\n".repeat(before)).send(format!("{unsub}\r\n")).sync();
            writer.send("PUB a 0\r\n\r\n".repeat(5)).sync();
            assert_eq!(reader.messages().len(), after, "{before} messages, then {unsub:?}");
        }
    });
}

#[test]
fn operations_in_one_write_take_effect_in_order() {
    on_every_server("", |server| {
        let mut client = server.client();
        client.send("PUB a 1\r\n0\r\nSUB a 1\r\nPUB a 1\r\n1\r\nUNSUB 1\r\nPUB a 1\r\n2\r\nSUB a 2\r\nPUB a 1\r\n3\r\n");
        client.expect("MSG a 1 1\r\n1\r\nMSG a 2 1\r\n3\r\n").sync();
    });
}

#[test]
fn each_queue_group_and_each_plain_subscriber_gets_one_copy() {
    on_every_server("", |server| {
        let [mut writer, mut readers @ ..] = server.clients::<4>();
        for reader in &mut readers {
            reader.send("SUB a red red\r\nSUB a blue blue\r\nSUB a plain\r\n").sync();
        }
        for _ in 0..30 {
            writer.publish("a", "").sync();
            let mut all: Vec<String> = readers.iter_mut().flat_map(sids).collect();
            all.sort();
            assert_eq!(all, ["blue", "plain", "plain", "plain", "red"]);
        }
    });
}

#[test]
fn one_queue_name_is_one_group_across_patterns() {
    on_every_server("", |server| {
        let [mut writer, mut members @ ..] = server.clients::<5>();
        for (member, pattern) in members.iter_mut().zip(["a.b", "a.*", ">", "a.c"]) {
            member.send(format!("SUB {pattern} q 1\r\n")).sync();
        }
        writer.send("PUB a.b 0\r\n\r\n".repeat(300)).sync();
        let counts = members.map(|mut member| member.messages().len());
        assert_eq!(counts.iter().sum::<usize>(), 300, "{counts:?}");
        assert_eq!(counts.map(|count| count > 0), [true, true, true, false], "{counts:?}");
    });
}

#[test]
fn the_system_queue_name_is_reserved() {
    on_every_server("", |server| {
        let error = r#"Permissions Violation for Subscription to "a" using queue "_sys_""#;
        server.client().send("SUB a _sys_ 1\r\n").expect_error(error).publish("a", "").sync();
    });
}
