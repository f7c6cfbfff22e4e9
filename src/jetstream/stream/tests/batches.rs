//! Batches, where the disk is slow or fails.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use midge_storage::disk::Operation;
use midge_storage::recover;
use serde_json::{Value, json};

use super::Rig;

fn rig() -> Rig {
    Rig::new(json!({"allow_atomic": true, "allow_batched": true, "allow_rollup_hdrs": true}))
}

/// Only its last message expects an answer.
fn send_batch(rig: &mut Rig, first_header: &str, count: usize, payload: &[u8]) {
    for seq in 1..=count {
        let first = if seq == 1 { first_header } else { "A: b" };
        let (reply, end) = if seq == count { ("inbox", "1") } else { ("", "") };
        let place = format!("Nats-Batch-Id: b\r\nNats-Batch-Sequence: {seq}");
        let headers = format!("{place}\r\nNats-Batch-Commit: {end}\r\n{first}");
        rig.publish_for(reply, "s.a", &headers, payload);
    }
}

fn set_failure_rate(rig: &mut Rig, rate: f64) {
    rig.outside.disk.set_failure_rate(Operation::Write, rate);
    rig.outside.disk.set_failure_rate(Operation::Flush, rate);
}

fn batch_ack(seq: u64, count: u64) -> Value {
    json!({"stream": "S", "seq": seq, "batch": "b", "count": count})
}

#[test]
fn an_atomic_batch_of_any_size_is_one_commit() {
    let mut rig = rig();
    send_batch(&mut rig, "A: b", 5, &vec![0; 1 << 20]);
    assert_eq!(rig.answers(1), [batch_ack(5, 5)]);
    assert_eq!(rig.outside.commits, 1);
}

#[test]
fn an_atomic_batch_waits_for_a_purge_that_decides_it() {
    let mut rig = rig();
    rig.publish("s.a", "", b"");
    rig.call("PURGE");
    send_batch(&mut rig, "Nats-Expected-Last-Subject-Sequence: 0", 2, b"");
    rig.publish("s.a", "", b"");
    assert_eq!(rig.answers(4)[2..], [batch_ack(3, 2), super::ack(4)]);
}

#[test]
fn an_atomic_batch_that_takes_turns_to_apply_is_not_read_in_between() {
    const OLD: usize = 20_000;
    let mut rig = rig();
    (0..OLD).for_each(|number| rig.publish(&format!("s.{number}"), "", b""));
    rig.answers(OLD);
    send_batch(&mut rig, "Nats-Rollup: all", 2, b"");
    rig.run_until(|rig| rig.outside.storage.index(rig.stream.facts.key).last_seq().0 > OLD as u64);
    assert_eq!(rig.outside.storage.index(rig.stream.facts.key).last_seq().0, OLD as u64 + 1);

    rig.get_last_directly("s.a");
    rig.turn();
    assert!(rig.outside.host.others.is_empty());
    assert_eq!(rig.answers(1), [batch_ack(OLD as u64 + 2, 2)]);
    assert_eq!(rig.outside.host.others, ["reader"]);
}

#[test]
fn a_fast_batch_is_never_acknowledged_past_a_message_that_was_lost() {
    let mut rig = rig();
    set_failure_rate(&mut rig, 1.0);
    rig.publish_for("inbox.b.2.fail.1.0.$FI", "s.a", "", b"");
    rig.publish("s.a", "", b"");
    assert_eq!(rig.answers(2)[0], json!({"type": "ack", "seq": 0, "msgs": 2}));

    set_failure_rate(&mut rig, 0.0);
    rig.run_until(|rig| rig.outside.storage.obstacle().is_none());
    rig.publish_for("inbox.b.2.fail.2.1.$FI", "s.a", "", b"");
    assert_eq!(rig.answers(1)[0]["error"]["err_code"], 10077);
}

#[test]
fn nor_past_a_duplicate_whose_original_was_lost() {
    let mut rig = rig();
    set_failure_rate(&mut rig, 1.0);
    rig.publish("s.a", "Nats-Msg-Id: a", b"");
    rig.publish_for("inbox.b.2.fail.1.0.$FI", "s.a", "Nats-Msg-Id: a", b"");
    rig.answers(2);

    set_failure_rate(&mut rig, 0.0);
    rig.run_until(|rig| rig.outside.storage.obstacle().is_none());
    rig.publish_for("inbox.b.2.fail.2.2.$FI", "s.a", "", b"");
    assert_eq!(rig.answers(1)[0]["error"]["err_code"], 10077);
}

#[test]
fn a_long_atomic_batch_is_whole_or_absent_after_a_power_cut_even_behind_an_erase() {
    const COUNT: u64 = 3;
    for erases in [false, true] {
        let mut rig = rig();
        rig.publish("s.old", "", b"");
        rig.answers(1);
        rig.ask("STREAM.MSG.DELETE.S", json!({"seq": 1, "no_erase": !erases}));
        send_batch(&mut rig, "A: b", COUNT as usize, &vec![1; 600 << 10]);
        rig.run_until(|rig| {
            let disk = rig.outside.disk.crash();
            let found = disk.run(recover(Rc::new(disk.clone()), Path::new("/store"), 1)).unwrap();
            let index = found.streams[0].index();
            let kept = index.summary(b"s.a").map_or(0, |summary| summary.count);
            let is_acknowledged = rig.outside.host.answers.len() == 2;
            assert!(kept == COUNT || kept == 0 && !is_acknowledged, "{kept} are kept");
            is_acknowledged
        });
    }
}

#[test]
fn so_is_any_batch_under_a_sync_interval_whose_commit_is_not_the_last() {
    const COUNT: u64 = 20;
    let mut rig = Rig::syncing(Some(Duration::from_secs(60)), json!({"allow_atomic": true}));
    let mut holes = 0;
    for _ in 0..20 {
        send_batch(&mut rig, "A: b", COUNT as usize, &[1; 1000]);
        rig.answers(1);
        let disk = rig.outside.disk.crash();
        let found = disk.run(recover(Rc::new(disk.clone()), Path::new("/store"), 1)).unwrap();
        let kept = found.streams.first().map_or(0, |stream| stream.index().messages());
        assert!(kept.is_multiple_of(COUNT), "{kept} are kept");
        holes += found.damage.len();
    }
    assert!(holes > 0);
}
