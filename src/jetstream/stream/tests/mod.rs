//! What only a slow or failing disk can show.

mod batches;
mod publishing;
mod rig;

use midge_storage::disk::Operation;
use serde_json::{Value, json};

use rig::{ROOM, Rig};

const ON_SUBJECT: &str = "Nats-Expected-Last-Subject-Sequence";

fn ack(seq: usize) -> Value {
    json!({"stream": "S", "seq": seq})
}

#[test]
fn nothing_is_told_before_it_is_committed() {
    let mut rig = Rig::new(json!({"republish": {"src": "s.>", "dest": "copy.>"}}));
    rig.publish("s.a", "Nats-Msg-Id: a", b"");
    rig.publish("s.a", "Nats-Msg-Id: a", b"");
    rig.publish("s.a", "Nats-Expected-Last-Sequence: 0", b"");
    rig.call("INFO");
    (0..100).for_each(|_| rig.turn());
    assert!(rig.outside.host.answers.is_empty() && rig.outside.host.others.is_empty());

    let answers = rig.answers(4);
    assert_eq!(answers[..2], [ack(1), json!({"stream": "S", "seq": 1, "duplicate": true})]);
    assert_eq!(answers[2]["error"]["description"], "wrong last sequence: 1");
    assert_eq!(answers[3]["state"]["messages"], 1);
    assert_eq!(rig.outside.host.others, ["copy.a"]);
}

#[test]
fn compare_and_sets_share_a_commit_even_in_a_full_bucket() {
    const KEYS: usize = 100;
    let size = format!("s.00NATS/1.0\r\n{ON_SUBJECT}: 000\r\n\r\n").len() + 34;
    let config = json!({"max_msgs_per_subject": 1, "discard": "new", "max_bytes": KEYS * size});
    let mut rig = Rig::new(config);
    for round in 0..3 {
        for key in 0..KEYS {
            let last = if round == 0 { 0 } else { (round - 1) * KEYS + key + 1 };
            rig.publish(&format!("s.{key:02}"), &format!("{ON_SUBJECT}: {last:03}"), b"");
            if key == KEYS / 2 {
                rig.call("INFO");
            }
        }
        let acks: Vec<_> = (1..=KEYS).map(|seq| ack(round * KEYS + seq)).collect();
        assert_eq!(rig.answers(KEYS + 1)[..KEYS], acks);
        assert_eq!(rig.outside.commits, round + 1);
    }
}

#[test]
fn a_condition_waits_for_a_purge_before_it() {
    let mut rig = Rig::new(json!({}));
    rig.publish("s.a", "", b"");
    rig.call("PURGE");
    rig.publish("s.a", &format!("{ON_SUBJECT}: 0"), b"");
    rig.publish("s.b", "", b"");
    let answers = rig.answers(4);
    assert_eq!(answers[1]["purged"], 1);
    assert_eq!(answers[2..], [ack(2), ack(3)]);
}

#[test]
fn a_publish_during_the_creation_shares_its_fate() {
    let mut rig = Rig::creating(None, json!({}));
    rig.publish("s.a", "", b"");
    assert_eq!(rig.answers(1), [ack(1)]);

    let mut rig = Rig::creating(None, json!({}));
    rig.outside.disk.set_failure_rate(Operation::Write, 1.0);
    rig.publish("s.a", "", b"");
    assert_eq!(rig.answers(1)[0]["error"]["err_code"], 10059);
    assert!(rig.stream.take_outcome().unwrap().is_err() && rig.stream.has_ended());
}

#[test]
fn a_failed_commit_voids_the_verdicts_that_rest_on_it() {
    let mut rig = Rig::new(json!({"republish": {"src": "s.>", "dest": "copy.>"}}));
    rig.publish("s.a", "Nats-Msg-Id: first", b"");
    assert_eq!(rig.answers(1), [ack(1)]);

    for operation in [Operation::Write, Operation::Flush] {
        rig.outside.disk.set_failure_rate(operation, 1.0);
    }
    rig.publish("s.b", "Nats-Msg-Id: second", b"");
    rig.publish("s.b", "Nats-Msg-Id: second", b"");
    rig.publish("s.b", &format!("{ON_SUBJECT}: 0"), b"");
    rig.call("PURGE");
    let answers = rig.answers(4);
    for answer in &answers[..3] {
        assert_eq!(answer["error"]["code"], 503, "{answer}");
        assert!(answer["error"]["description"].as_str().unwrap().contains("Input/output error"));
    }
    assert_eq!(answers[3]["error"]["err_code"], 10110);
    assert_eq!(rig.outside.host.others, ["copy.a"]);

    rig.run_until(|rig| rig.outside.storage.obstacle().is_some());
    rig.publish("s.c", "", b"");
    assert_eq!(rig.outside.host.answers.pop().unwrap()["error"]["code"], 503);

    for operation in [Operation::Write, Operation::Flush] {
        rig.outside.disk.set_failure_rate(operation, 0.0);
    }
    rig.run_until(|rig| rig.outside.storage.obstacle().is_none());
    let headers = "Nats-Msg-Id: second\r\nNats-Expected-Last-Msg-Id: first";
    rig.publish("s.b", &format!("{headers}\r\n{ON_SUBJECT}: 0"), b"");
    assert_eq!(rig.answers(1), [ack(2)]);
}

#[test]
fn a_publisher_that_outruns_the_disk_is_held_and_loses_nothing() {
    const COUNT: usize = 40;
    let mut rig = Rig::new(json!({"max_msgs": 1}));
    let payload = vec![0; 1 << 20];
    for sent in 0..COUNT {
        rig.publish("s.a", "", &payload);
        rig.turn();
        assert_eq!(rig.outside.host.held.len(), usize::from(sent >= 4), "after {sent}");
    }
    assert!(rig.outside.storage.backlog() < 34 << 20);
    assert_eq!(rig.answers(COUNT), (1..=COUNT).map(ack).collect::<Vec<_>>());
    rig.run_until(|rig| rig.outside.host.held.is_empty());
}

#[test]
fn a_suspended_stream_answers_what_it_has_taken() {
    let mut rig = Rig::new(json!({"max_msgs": 1}));
    for last in 0..5 {
        rig.publish("s.a", &format!("{ON_SUBJECT}: {last}"), b"");
    }
    rig.suspend();
    rig.publish("s.a", "", b"");
    rig.run_until(|rig| rig.stream.has_ended());
    assert_eq!(rig.outside.host.answers, (1..=5).map(ack).collect::<Vec<_>>());
}

#[test]
fn large_answers_to_reads_go_out_as_there_is_room() {
    const COUNT: usize = 10;
    let mut rig = Rig::new(json!({}));
    rig.publish("s.a", "", &[0; ROOM]);
    rig.answers(1);
    for _ in 0..COUNT {
        rig.ask("STREAM.MSG.GET.S", json!({"seq": 1}));
        rig.get_directly(json!({"seq": 1}));
    }
    for turns in 1..=2 * COUNT {
        rig.turn();
        assert_eq!(rig.outside.host.answers.len() + rig.sent_to("direct"), turns);
    }
}

#[test]
fn readers_and_consumers_share_the_room() {
    const COUNT: usize = 20;
    let mut rig = Rig::new(json!({}));
    rig.add_consumer(json!({}));
    (0..COUNT).for_each(|_| rig.publish("s.a", "", &[0; ROOM]));
    rig.answers(COUNT + 1);
    rig.get_directly(json!({"seq": 1, "batch": COUNT}));
    rig.pull(COUNT);
    (0..COUNT).for_each(|_| rig.turn());
    assert_eq!([rig.sent_to("direct"), rig.sent_to("pulled")], [COUNT / 2; 2]);
}

#[test]
fn a_purge_beyond_the_end_is_answered_only_once_the_sequence_has_moved() {
    let commits_after = |size: usize| {
        let mut rig = Rig::new(json!({}));
        rig.publish("s.a", "", &vec![0; size]);
        rig.ask("STREAM.PURGE.S", json!({"seq": 100}));
        assert_eq!(rig.answers(2)[1]["purged"], 1);
        let index = rig.outside.storage.index(rig.stream.facts.key);
        assert_eq!([index.first_seq().0, index.last_seq().0], [100, 99], "{size}");
        rig.outside.commits
    };
    // The search tries the least size at which a commit ends between the purge's two entries.
    let sizes: Vec<usize> = ((1 << 20) - (64 << 10)..1 << 20).collect();
    let least = sizes.partition_point(|&size| commits_after(size) == 1);
    assert!(0 < least && least < sizes.len());
}

#[test]
fn a_consumer_that_joins_an_interest_stream_mid_publish_misses_nothing_after_its_start() {
    for policy in ["all", "new"] {
        let mut rig = Rig::new(json!({"retention": "interest"}));
        rig.publish("s.a", "", b"");
        rig.turn();
        rig.publish("s.a", "", b"");
        rig.add_consumer(json!({"deliver_policy": policy}));
        (0..3).for_each(|_| rig.publish("s.a", "", b""));
        let answers = rig.answers(6);
        let info = answers.iter().find(|answer| answer["name"] == "C").unwrap();
        assert_eq!(info["delivered"]["stream_seq"], 2, "{policy}");
        rig.pull(9);
        rig.turn();
        assert_eq!(rig.sent_to("pulled"), 3, "{policy}");
    }
}
