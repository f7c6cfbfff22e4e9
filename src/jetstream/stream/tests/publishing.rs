//! Counters, delete markers and schedules, with entries in flight around them.

use std::time::Duration;

use midge_storage::{Index, StreamSeq};

use super::*;

const SECOND: Duration = Duration::from_secs(1);
const OVER_AN_HOUR: Duration = Duration::from_secs(3610);
const HOURLY: &str = "Nats-Schedule: @every 1h\r\nNats-Schedule-Target: s.out";

fn index(rig: &Rig) -> &Index {
    rig.outside.storage.index(rig.stream.facts.key)
}

/// Lets `time` pass, and then all be done that is due.
fn pass(rig: &mut Rig, time: Duration) {
    rig.skip(time);
    let mut quiet = 0;
    rig.run_until(|rig| {
        let is_idle = rig.stream.pipeline.is_empty() && rig.outside.disk.is_idle();
        quiet = if is_idle { quiet + 1 } else { 0 };
        quiet == 10
    });
}

fn set_failing(rig: &Rig, is_failing: bool) {
    for operation in [Operation::Write, Operation::Flush] {
        rig.outside.disk.set_failure_rate(operation, if is_failing { 1.0 } else { 0.0 });
    }
}

#[test]
fn increments_share_a_commit_even_in_a_full_stream() {
    for limit in [json!({"max_msgs": 30}), json!({"max_bytes": 50_000})] {
        let mut config = limit;
        config["allow_msg_counter"] = true.into();
        let mut rig = Rig::new(config);
        for round in 0..20 {
            (0..100).for_each(|at| rig.publish(&format!("s.{}", at % 4), "Nats-Incr: 1", b""));
            let last = rig.answers(100).pop().unwrap();
            assert_eq!(last["val"], (25 * (round + 1)).to_string());
            assert_eq!(rig.outside.commits, round + 1);
        }
        assert!(index(&rig).messages() < 1000);
    }
}

#[test]
fn a_counter_that_limits_are_about_to_take_starts_again() {
    let mut rig = Rig::new(json!({"allow_msg_counter": true, "max_msgs": 2}));
    ["s.a", "s.b", "s.a", "s.b", "s.b", "s.a"]
        .iter()
        .for_each(|it| rig.publish(it, "Nats-Incr: 1", b""));
    let values = rig.answers(6).into_iter().map(|mut answer| answer["val"].take());
    assert_eq!(Vec::from_iter(values), ["1", "1", "2", "2", "3", "1"]);
}

#[test]
fn an_increment_that_has_failed_does_not_count() {
    let mut rig = Rig::new(json!({"allow_msg_counter": true}));
    rig.publish("s.a", "Nats-Incr: 1", b"");
    rig.answers(1);
    set_failing(&rig, true);
    (0..2).for_each(|_| rig.publish("s.a", "Nats-Incr: 10", b""));
    assert!(rig.answers(2).iter().all(|answer| answer["error"]["code"] == 503));
    set_failing(&rig, false);
    pass(&mut rig, 2 * SECOND);
    rig.publish("s.a", "Nats-Incr: 100", b"");
    assert_eq!(rig.answers(1), [json!({"stream": "S", "seq": 2, "val": "101"})]);
}

#[test]
fn a_marker_spares_a_put_that_is_in_flight() {
    let ttl = 60_000_000_000u64;
    let mut rig = Rig::new(json!({"subject_delete_marker_ttl": ttl, "max_msgs_per_subject": 1}));
    ["s.a", "s.b"].iter().for_each(|subject| rig.publish(subject, "Nats-TTL: 1", b""));
    rig.answers(2);
    rig.skip(SECOND);
    rig.publish("s.a", "", b"again");
    pass(&mut rig, Duration::ZERO);
    let lasts = [b"s.a", b"s.b"].map(|subject| index(&rig).last_on(subject, StreamSeq::MAX));
    assert_eq!(lasts, [3, 4].map(|seq| Some(StreamSeq(seq))));
}

#[test]
fn a_schedule_does_not_fire_behind_its_purge() {
    let mut rig = Rig::new(json!({"allow_msg_schedules": true}));
    rig.publish("s.a", HOURLY, b"");
    rig.answers(1);
    rig.skip(OVER_AN_HOUR);
    rig.call("PURGE");
    pass(&mut rig, Duration::ZERO);
    assert_eq!(index(&rig).last_seq(), StreamSeq(1));
}

#[test]
fn a_firing_that_has_failed_is_made_up_for_once() {
    let mut rig = Rig::new(json!({"allow_msg_schedules": true}));
    rig.publish("s.a", HOURLY, b"");
    rig.answers(1);
    set_failing(&rig, true);
    rig.skip(OVER_AN_HOUR);
    rig.run_until(|rig| rig.outside.storage.obstacle().is_some());
    set_failing(&rig, false);
    for _ in 0..3 {
        pass(&mut rig, 2 * SECOND);
    }
    assert_eq!(index(&rig).last_seq(), StreamSeq(2));
}

#[test]
fn the_record_of_schedules_stays_small_and_spares_a_new_leader_the_reading() {
    let mut rig = Rig::new(json!({"allow_msg_schedules": true}));
    let key = rig.stream.facts.key;
    for at in 0..500 {
        rig.publish(&format!("s.{at}"), HOURLY, &[0; 100]);
    }
    rig.answers(500);
    for round in 1..=6 {
        pass(&mut rig, OVER_AN_HOUR);
        assert_eq!(index(&rig).summary(b"s.out").unwrap().count, 500 * round);
    }
    let storage = &rig.outside.storage;
    assert!(
        storage.annex_entries(storage.annexes(key)[0]).map(<[u8]>::len).sum::<usize>() < 32 << 10
    );

    rig.stream.schedules = Default::default();
    rig.turn();
    assert!(rig.stream.waiting.is_empty(), "it has a chore to do");
    pass(&mut rig, OVER_AN_HOUR);
    assert_eq!(index(&rig).summary(b"s.out").unwrap().count, 3500);
}

#[test]
fn chores_get_through_messages_that_the_cache_cannot_hold() {
    let hour = 3_600_000_000_000u64;
    let mut rig = Rig::new(json!({"allow_msg_schedules": true, "subject_delete_marker_ttl": hour}));
    let (large, sampling) = (vec![0; 1_200_000], format!("{HOURLY}\r\nNats-Schedule-Source: s.b"));
    for (subject, header) in
        [("s.a", &*sampling), ("s.b", ""), ("s.c", "Nats-TTL: 1h"), ("s.d", "")]
    {
        rig.publish(subject, header, &large);
    }
    rig.answers(4);
    // They go to a block.
    for _ in 0..3 {
        pass(&mut rig, 3 * SECOND);
    }
    pass(&mut rig, OVER_AN_HOUR);
    assert_eq!(index(&rig).last_seq(), StreamSeq(6));
}
