//! Subject mappings.

use std::collections::BTreeMap;

use serde_json::json;

use super::{join, reply_subject, subjects, with_accounts};
use crate::support::{Kind, Server, on_each, on_every_server};

/// Each case is a destination for `N.*.*`, and what it makes of `N.abcde.x-y--z`.
fn check_functions(kinds: &[Kind], cases: &[(&str, &str)]) {
    let entry =
        |(number, case): (usize, &(&str, &str))| format!("\"n{number}.*.*\": {:?}\n", case.0);
    let config =
        format!("mappings {{\n{}}}", String::from_iter(cases.iter().enumerate().map(entry)));
    on_each(kinds.iter().copied(), &config, |server| {
        let [mut writer, mut reader] = server.clients();
        reader.send("SUB > 1\r\n").sync();
        for (number, (destination, expected)) in cases.iter().enumerate() {
            writer.publish(&format!("n{number}.abcde.x-y--z"), "");
            assert_eq!(reader.message().subject, *expected, "{destination}");
        }
    });
}

#[test]
fn every_function_gives_what_nats_server_gives() {
    let cases = [
        ("{{partition(1000)}}", "22"),
        ("{{partition(1000,1)}}", "136"),
        ("{{ Partition(1000, 2, 1) }}", "606"),
        ("fixed", "fixed"),
        ("$2.{{wildcard(1)}}.$1", "x-y--z.abcde.abcde"),
        ("{{split(2,-)}}", "x.y.z"),
        ("{{split(2,--)}}", "x-y.z"),
        ("{{splitFromLeft(1,2)}}", "ab.cde"),
        ("{{SplitFromRight(1,2)}}", "abc.de"),
        ("{{slicefromleft(1,2)}}", "ab.cd.e"),
        ("{{sliceFromRight(1,2)}}", "a.bc.de"),
        ("{{splitFromLeft(1,5)}}.{{sliceFromRight(1,0)}}", "abcde.abcde"),
        ("{{random(1)}}.{{partition(0,1)}}", "0.0"),
    ];
    check_functions(&[Kind::NatsServer, Kind::Midge(3)], &cases);
}

/// nats-server has these functions, but refuses them in a mapping.
#[test]
fn left_and_right_keep_one_end_of_a_token() {
    check_functions(&[Kind::Midge(3)], &[("{{left(1,2)}}.{{right(1,2)}}", "ab.de")]);
}

/// Where 2,000 messages to `subject` arrive, each share rounded to a quarter.
fn quarters(server: &Server, subject: &str) -> String {
    let [mut writer, mut reader] = server.clients();
    reader.send("SUB > 1\r\n").sync();
    writer.send(format!("PUB {subject} 0\r\n\r\n").repeat(2000)).sync();
    let mut counts = BTreeMap::new();
    for subject in subjects(&mut reader) {
        *counts.entry(subject).or_insert(250) += 1;
    }
    Vec::from_iter(counts.iter().map(|(subject, count)| format!("{subject}={}", count / 500)))
        .join(" ")
}

#[test]
fn weights_share_out_the_messages() {
    let config = r#"mappings {
        "kept.*": [{destination: "x.$1", weight: 25%}, {destination: y, weight: 50}]
        lossy: [{destination: lossy, weight: 25%}]
        scoped: [{destination: x, weight: 100%, cluster: east}, {destination: y, weight: 75%}]
        dice: "dice.{{random(2)}}"
    }"#;
    on_every_server(config, |server| {
        assert_eq!(quarters(server, "kept.1"), "kept.1=1 x.1=1 y=2");
        assert_eq!(quarters(server, "lossy"), "lossy=1");
        assert_eq!(quarters(server, "scoped"), "scoped=1 y=3");
        assert_eq!(quarters(server, "dice"), "dice.0=2 dice.1=2");
    });
}

#[test]
fn a_mapping_applies_once_and_no_responders_names_its_result() {
    on_every_server(r#"mappings { "a.>": "b.>", "b.>": "c.>" }"#, |server| {
        let [mut writer, mut reader] = server.clients();
        reader.send("SUB a.> 1\r\nSUB c.> 2\r\n").sync();
        writer.send("SUB inbox 1\r\nPUB a.1.2 inbox 0\r\n\r\n");
        assert_eq!(writer.message().headers, "NATS/1.0 503\r\nNats-Subject: b.1.2\r\n\r\n");
        reader.sync();
    });
}

#[test]
fn mappings_apply_on_both_sides_of_a_service_and_before_a_stream() {
    let a = "exports: [{service: help}, {stream: new}]\nmappings {help: help.v2, old: new}";
    let b =
        "imports: [{service: {account: A, subject: help}}, {stream: {account: A, subject: new}}]
        mappings {sos: help, inbox: tray, new: newer}";
    with_accounts(&[("A", a), ("B", b)], |server| {
        let [mut a, mut b] = join(server, ["A", "B"]);
        a.send("SUB help.v2 1\r\n").sync();
        b.send("SUB tray 1\r\nSUB new 2\r\nPUB sos inbox 0\r\n\r\n");
        let reply = reply_subject(&mut a);
        a.publish(&reply, "").publish("old", "").sync();
        assert_eq!(subjects(&mut b), ["tray", "new"]);
    });
}

#[test]
fn permissions_go_by_the_mapped_subject() {
    let config = "mappings {open: secret, closed: public}
        authorization {users: [{user: u, password: p, permissions: {publish: {deny: [secret, closed]}}}]}";
    on_every_server(config, |server| {
        let [mut writer, mut reader] =
            [(); 2].map(|()| server.client_with(json!({"user": "u", "pass": "p"})));
        reader.send("SUB > 1\r\n").sync();
        writer.publish("open", "").expect_error("Permissions Violation for Publish to \"secret\"");
        writer.publish("closed", "").sync();
        assert_eq!(subjects(&mut reader), ["public"]);
    });
}
