//! Isolation, and stream imports.

use super::{config, join, subjects, with_accounts};
use crate::support::{KIB, Kind, number_in, numbered, on_each, pattern};

const EXPORTS_ALL: (&str, &str) = ("A", r#"exports: [{stream: ">"}]"#);
const IMPORTS_ALL: (&str, &str) =
    ("B", r#"imports: [{stream: {account: A, subject: ">"}, prefix: a}]"#);

#[test]
fn accounts_share_nothing_unless_it_is_imported() {
    with_accounts(&[EXPORTS_ALL, ("B", "")], |server| {
        let [mut writer, mut neighbour, mut stranger] = join(server, ["A", "A", "B"]);
        neighbour.send("SUB news 1\r\n").sync();
        stranger.send("SUB > 1\r\nSUB news q 2\r\n").sync();
        writer.send("SUB inbox 1\r\nPUB help inbox 0\r\n\r\n");
        assert!(writer.message().is_no_responders());
        writer.publish("news", "hi").sync();
        neighbour.expect("MSG news 1 2\r\nhi\r\n");
        stranger.sync();
    });
}

#[test]
fn a_stream_is_renamed_as_its_import_says() {
    let imports = r#"imports: [
        {stream: {account: A, subject: same.>}}
        {stream: {account: A, subject: under.*}, prefix: from.a}
        {stream: {account: A, subject: one}, to: two}
        {stream: {account: A, subject: wild.*.>}, to: "*.tame.>"}
        {stream: {account: A, subject: swap.*.*}, to: "swapped.$2.{{wildcard(1)}}"}
        {stream: {account: A, subject: turn.*.*.*}, to: "turned.$2.$3.$1"}
    ]"#;
    with_accounts(&[EXPORTS_ALL, ("B", imports)], |server| {
        let [mut writer, mut reader] = join(server, ["A", "B"]);
        reader.send("SUB > 1\r\n").sync();
        for subject in
            "same.1.2 same under.1 under.1.2 one wild.1.2.3 swap.1.2 turn.1.2.3".split(' ')
        {
            writer.publish(subject, "");
        }
        writer.sync();
        let expected = "same.1.2 from.a.under.1 two 1.tame.2.3 swapped.2.1 turned.2.3.1";
        assert_eq!(subjects(&mut reader).join(" "), expected);
    });
}

#[test]
fn a_stream_flows_one_way_and_one_step() {
    let middle = format!("{}\n{}", IMPORTS_ALL.1, EXPORTS_ALL.1);
    let far = r#"imports: [{stream: {account: B, subject: ">"}}]"#;
    with_accounts(&[EXPORTS_ALL, ("B", &middle), ("C", far)], |server| {
        let [mut a, mut b, mut c] = join(server, ["A", "B", "C"]);
        a.send("SUB two 1\r\n").sync();
        b.send("SUB a.one 1\r\n").sync();
        c.send("SUB > 1\r\n").sync();
        a.send("PUB one back 2\r\nhi\r\n").sync();
        b.expect("MSG a.one 1 back 2\r\nhi\r\n").publish("a.two", "").sync();
        assert_eq!(subjects(&mut c), ["a.two"]);
        a.sync();
    });
}

#[test]
fn each_importer_gets_its_own_part_of_a_private_stream() {
    let exports =
        "exports: [{stream: bill.*, account_token_position: 2}, {stream: tip, accounts: [B]}]";
    let b =
        "imports: [{stream: {account: A, subject: bill.B}}, {stream: {account: A, subject: tip}}]";
    let c = "imports: [{stream: {account: A, subject: bill.C}, to: bill}]";
    with_accounts(&[("A", exports), ("B", b), ("C", c)], |server| {
        let [mut a, mut b, mut c] = join(server, ["A", "B", "C"]);
        b.send("SUB > 1\r\n").sync();
        c.send("SUB > 1\r\n").sync();
        a.publish("bill.B", "").publish("bill.C", "").publish("tip", "").sync();
        assert_eq!(subjects(&mut b), ["bill.B", "tip"]);
        assert_eq!(subjects(&mut c), ["bill"]);
    });
}

#[test]
fn an_importers_subscription_is_a_responder() {
    with_accounts(&[EXPORTS_ALL, IMPORTS_ALL], |server| {
        let [mut writer, mut reader] = join(server, ["A", "B"]);
        reader.send("SUB a.heard 1\r\n").sync();
        writer.send("SUB inbox 1\r\nPUB heard inbox 0\r\n\r\n").sync();
        writer.send("PUB unheard inbox 0\r\n\r\n");
        assert!(writer.message().is_no_responders());
    });
}

#[test]
fn a_queue_group_gets_each_message_once_through_overlapping_imports() {
    let imports = r#"imports: [
        {stream: {account: A, subject: jobs.>}}
        {stream: {account: A, subject: jobs.*}}
    ]"#;
    with_accounts(&[EXPORTS_ALL, ("B", imports)], |server| {
        let [mut writer, mut workers @ ..] = join(server, ["A", "B", "B", "B"]);
        for worker in &mut workers {
            worker.send("SUB jobs.new workers 1\r\n").sync();
        }
        for number in 0..300 {
            writer.publish("jobs.new", numbered(number, 0));
        }
        writer.sync();
        let shares = workers.map(|mut worker| worker.messages());
        assert!(shares.iter().all(|share| !share.is_empty()));
        let mut numbers = Vec::from_iter(shares.iter().flatten().map(number_in));
        numbers.sort_unstable();
        assert_eq!(numbers, Vec::from_iter(0..300));
    });
}

/// nats-server makes one group of them, so that an importer can take the exporter's work.
#[test]
fn a_queue_name_is_a_group_of_its_own_in_each_account() {
    on_each([Kind::Midge(3)], &config(&[EXPORTS_ALL, IMPORTS_ALL]), |server| {
        let [mut writer, mut own, mut foreign] = join(server, ["A", "A", "B"]);
        own.send("SUB jobs workers 1\r\n").sync();
        foreign.send("SUB a.jobs workers 1\r\n").sync();
        writer.publish("jobs", "").sync();
        assert_eq!((own.messages().len(), foreign.messages().len()), (1, 1));
    });
}

#[test]
fn a_publishers_order_holds_across_streams_services_and_sizes() {
    let a = "exports: [{stream: told}]\nimports: [{service: {account: B, subject: asked}}]";
    let b = "exports: [{service: asked}]\nimports: [{stream: {account: A, subject: told}}]";
    with_accounts(&[("A", a), ("B", b)], |server| {
        let [mut writer, mut reader] = join(server, ["A", "B"]);
        reader.send("SUB * 1\r\n").sync();
        let payload = |number: usize| match number % 101 {
            0 => pattern(70 * KIB),
            _ => numbered(number, 128),
        };
        for number in 0..2000 {
            writer.publish(["told", "asked"][number % 2], payload(number));
        }
        writer.sync();
        for number in 0..2000 {
            assert!(reader.message().payload == payload(number), "message {number}");
        }
    });
}
