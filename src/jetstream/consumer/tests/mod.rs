//! What a real server cannot be made to show: the disk's faults, and the work that is not done.

mod bench;

use std::collections::BTreeSet;
use std::time::Duration;

use midge_shards::Instant;
use midge_storage::disk::Operation;
use midge_storage::{Change, Filter, StreamSeq, Time};
use serde_json::json;

use crate::jetstream::Signal;
use crate::jetstream::config::Retention;
use bench::Bench;

const PULL: &str = "$JS.API.CONSUMER.MSG.NEXT.S.C";
/// Long enough for every back-off, and short of the default `ack_wait`.
const RECOVERY: Duration = Duration::from_secs(20);

/// With the consumer `C`, and three messages.
fn filled(retention: Retention) -> Bench {
    let mut bench = Bench::new(1, retention);
    bench.add("C", json!({}));
    bench.store(&["a"; 3]);
    bench
}

fn fail_writes(bench: &Bench, rate: f64) {
    bench.disk.set_failure_rate(Operation::Write, rate);
}

#[test]
fn a_delivery_goes_ahead_of_the_disk_and_a_confirmation_follows_it() {
    let mut bench = filled(Retention::Limits);
    bench.send(PULL, "1");
    bench.turn();
    let ack = bench.host.deliveries.pop().unwrap();
    for _ in 0..2 {
        bench.send(&ack, "");
        bench.turn();
    }
    assert_eq!(bench.host.answers.len(), 0);
    bench.settle();
    assert_eq!(bench.host.answers.len(), 2);
    assert_eq!(bench.crash().info("C")["ack_floor"]["stream_seq"], 1);
}

#[test]
fn a_stored_subject_that_would_break_a_frame_is_not_shown() {
    let mut bench = Bench::new(1, Retention::Limits);
    bench.add("C", json!({}));
    bench.store(&["a", "a b", "a\tb", "a 1 0\r\n\r\nPING"]);
    bench.send(PULL, "4");
    bench.settle();
    assert_eq!(bench.host.shown, [b"a", b"r", b"r", b"r"]);
}

#[test]
fn while_writes_fail_nothing_is_confirmed_and_afterwards_all_is_written() {
    let mut bench = filled(Retention::WorkQueue);
    fail_writes(&bench, 1.0);
    for _ in 0..2 {
        bench.send(PULL, "1");
        bench.settle();
        let ack = bench.host.deliveries.pop().unwrap();
        bench.send(&ack, "");
        bench.wait(RECOVERY);
    }
    assert_eq!((bench.host.answers.len(), bench.index().messages()), (0, 3));

    fail_writes(&bench, 0.0);
    bench.wait(RECOVERY);
    assert_eq!(bench.consumers.deadline(true), Instant::NEVER);
    let mut bench = bench.crash();
    assert_eq!(bench.info("C")["ack_floor"]["stream_seq"], 2);
    assert_eq!(bench.index().messages(), 1);
}

#[test]
fn a_create_that_fails_leaves_nothing_and_a_delete_that_fails_is_done_later() {
    let mut bench = filled(Retention::Interest);
    fail_writes(&bench, 1.0);
    assert_eq!(bench.add("D", json!({}))["error"]["err_code"], 10104);
    assert_eq!(bench.info("D")["error"]["err_code"], 10014);
    bench.call("DELETE.S.C", "");
    bench.wait(RECOVERY);
    assert_eq!(bench.answer()["error"]["err_code"], 10104);

    fail_writes(&bench, 0.0);
    bench.wait(RECOVERY);
    let bench = bench.crash();
    assert_eq!((bench.consumers.count(), bench.index().messages()), (0, 0));
}

#[test]
fn deliveries_wait_for_room_and_for_a_lagging_subscriber() {
    let mut bench = filled(Retention::Limits);
    bench.host.is_full = true;
    bench.send(PULL, "1");
    bench.settle();
    assert!(bench.consumers.await_room() && bench.host.deliveries.is_empty());
    bench.host.is_full = false;
    bench.settle();
    assert!(!bench.consumers.await_room());

    for (delivered, is_released) in [(1, true), (2, false)] {
        bench.signal(Signal::Hold);
        bench.send(PULL, "1");
        bench.wait(Duration::from_millis(90));
        assert_eq!(bench.host.deliveries.len(), delivered);
        if is_released {
            bench.signal(Signal::Release);
        }
        bench.wait(if is_released { Duration::ZERO } else { Duration::from_millis(20) });
        assert_eq!(bench.host.deliveries.len(), delivered + 1);
    }
}

#[test]
fn idle_consumers_need_no_turn_and_a_message_wakes_only_its_own() {
    let mut bench = Bench::new(1, Retention::Limits);
    for name in ["a", "b", "c"] {
        bench.add(name, json!({"filter_subject": name, "deliver_subject": "out"}));
    }
    assert_eq!(bench.consumers.deadline(true), Instant::NEVER);
    let (seq, time) = Default::default();
    let message = midge_storage::Stored {
        seq,
        time,
        subject: b"b",
        body: b"",
        headers_len: 0,
        deadline: None,
    };
    bench.consumers.stored(&message);
    assert_eq!(bench.consumers.crew().agenda.ready.len(), 1);
}

#[test]
fn through_faults_and_crashes_confirmed_acks_hold_and_no_message_is_missed() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let retention = [Retention::Limits, Retention::Interest][seed as usize % 2];
        let mut bench = Bench::new(seed, retention);
        bench.add("C", json!({"filter_subjects": ["a", "b"]}));
        let filter = Filter::new(["a", "b"]);
        let (mut unseen, mut confirmed) = (BTreeSet::new(), BTreeSet::new());
        let (mut held, mut asked) = (Vec::<String>::new(), None);
        let seq_of = |ack: &str| ack.split('.').nth(5).unwrap().parse::<u64>().unwrap();
        for _ in 0..120 {
            match random.u8(..12) {
                0 | 1 => {
                    let (subject, last) =
                        (["a", "b", "c"][random.usize(..3)], bench.index().last_seq());
                    bench.store(&[subject; 3]);
                    unseen.extend(
                        (last.0 + 1..=bench.index().last_seq().0).filter(|_| subject != "c"),
                    );
                }
                2 | 3 => bench.send(PULL, &random.u8(1..5).to_string()),
                4..=6 if asked.is_none() && !held.is_empty() => {
                    let ack = held.swap_remove(random.usize(..held.len()));
                    let is_nak = random.u8(..4) == 0;
                    bench.send(&ack, if is_nak { "-NAK" } else { "+ACK" });
                    asked = Some((seq_of(&ack), is_nak));
                    unseen.retain(|&seq| is_nak || seq != seq_of(&ack));
                }
                7 => {
                    let seq = StreamSeq(random.u64(..=bench.index().last_seq().0));
                    bench.propose(Change::Remove(vec![seq..=seq].into()));
                    unseen.remove(&seq.0);
                }
                8 => {
                    fail_writes(&bench, [0.0, 0.0, 0.5][random.usize(..3)]);
                    bench.wait(RECOVERY);
                    asked = asked.filter(|_| !bench.host.answers.is_empty());
                }
                9 if random.u8(..4) == 0 => {
                    (bench, asked, held) = (bench.crash(), None, Vec::new())
                }
                _ => _ = bench.disk.step(),
            }
            bench.turn();
            for ack in bench.host.deliveries.drain(..) {
                assert!(!confirmed.contains(&seq_of(&ack)), "seed {seed}: {ack} came again");
                held.push(ack);
            }
            if bench.host.answers.pop().is_some() {
                confirmed.extend(asked.take().filter(|(_, is_nak)| !is_nak).map(|(seq, _)| seq));
            }
            let info = bench.info("C");
            let next = StreamSeq(info["delivered"]["stream_seq"].as_u64().unwrap() + 1);
            let index = bench.index();
            let left =
                (next.0..=index.last_seq().0).filter_map(|seq| index.subject(StreamSeq(seq)));
            let pending = left.filter(|subject| filter.matches(subject)).count();
            assert_eq!(info["num_pending"], pending, "seed {seed}");
        }

        let mut bench = bench.crash();
        bench.elapsed += 2 * RECOVERY;
        bench.send(PULL, "999");
        bench.settle();
        let delivered: BTreeSet<_> = bench.host.deliveries.iter().map(|ack| seq_of(ack)).collect();
        assert!(delivered.is_superset(&unseen) && delivered.is_disjoint(&confirmed), "seed {seed}");
    }
}

#[test]
fn a_wildcard_among_many_subjects_is_counted_and_sought_over_several_turns() {
    let mut bench = Bench::new(1, Retention::Limits);
    let subjects: Vec<_> = (0..20_000).map(|key| format!("{key}.x")).collect();
    bench.store(&Vec::from_iter(subjects.iter().map(String::as_str)));
    bench.store(&["a.y", "b.y"]);
    assert_eq!(bench.add("C", json!({"filter_subject": "*.y"}))["num_pending"], 2);

    bench.send(PULL, "1");
    bench.turn();
    assert!(bench.host.deliveries.is_empty());
    bench.settle();
    assert_eq!(bench.host.deliveries.len(), 1);

    // The removal of many makes it count again.
    bench.add("D", json!({"filter_subject": "*.y"}));
    bench.propose(Change::Purge { filter: b"", below: StreamSeq(1000), keep: 0 });
    bench.settle();
    bench.call("INFO.S.D", "");
    bench.turn();
    assert!(bench.host.answers.is_empty());
    bench.settle();
    assert_eq!(bench.answer()["num_pending"], 2);
}

#[test]
fn a_consumer_in_memory_confirms_an_ack_only_once_its_message_is_gone_for_good() {
    let mut bench = Bench::new(1, Retention::WorkQueue);
    bench.add("C", json!({"mem_storage": true}));
    bench.store(&["a"; 3]);
    bench.send(PULL, "1");
    bench.settle();
    let ack = bench.host.deliveries.pop().unwrap();
    bench.send(&ack, "");
    (0..10).for_each(|_| bench.turn());
    assert_eq!(bench.host.answers.len(), 0);
    bench.settle();
    assert_eq!(bench.host.answers.len(), 1);

    let bench = bench.crash();
    assert_eq!((bench.consumers.count(), bench.index().messages()), (0, 2));
}

#[test]
fn a_restart_frees_what_only_a_consumer_in_memory_wanted() {
    let mut bench = Bench::new(1, Retention::Interest);
    bench.add("C", json!({"filter_subject": "a"}));
    bench.add("memory", json!({"mem_storage": true}));
    bench.store(&["a", "b", "b"]);
    let bench = bench.crash();
    assert_eq!((bench.consumers.count(), bench.index().messages()), (1, 1));
    assert!(bench.consumers.are_settled() && bench.annexes() == bench.consumers.count());
}

#[test]
fn waits_keep_their_length_whatever_the_wall_clock_does() {
    const HOUR: i64 = 3_600_000_000_000;
    let seconds = Duration::from_secs;
    for (before, after, restarts) in [(HOUR, 0, true), (0, -HOUR, false), (0, HOUR, false)] {
        let mut bench = filled(Retention::Limits);
        bench.epoch = Time(before);
        bench.send(PULL, "2");
        bench.settle();
        let ack = bench.host.deliveries.pop().unwrap();
        bench.wait(seconds(10));
        bench.send(&ack, "-NAK 60s");
        bench.send(PULL, "1");
        bench.settle();
        let ack = bench.host.deliveries.pop().unwrap();
        bench.send(&ack, "");
        bench.settle();
        if restarts {
            bench = bench.crash();
        }
        bench.epoch = Time(after);
        bench.host.deliveries.clear();

        // The first is due 20 s from now, and the second 60 s.
        for (wait, expected) in [(19, None), (2, Some("2.1")), (38, None), (2, Some("2.2"))] {
            bench.send(PULL, r#"{"expires": 100000000000}"#);
            bench.wait(seconds(wait));
            let ack = bench.host.deliveries.pop();
            assert_eq!(ack.as_ref().map(|ack| &ack[12..15]), expected, "from {before} to {after}");
            ack.inspect(|ack| bench.send(ack, ""));
        }
    }
}

/// Deletes them all at once, and returns the turns that their sweeps take.
fn turns_to_delete(bench: &mut Bench, consumers: usize) -> usize {
    (0..consumers).for_each(|number| bench.call(&format!("DELETE.S.C{number}"), ""));
    let mut turns = 0;
    while bench.consumers.deadline(false) <= bench.now() {
        bench.turn();
        turns += 1;
    }
    bench.settle();
    turns
}

#[test]
fn sweeps_for_narrow_filters_pass_the_others_backlog_by() {
    let mut bench = Bench::new(1, Retention::Interest);
    for (name, filter) in [("KEEPS", "a"), ("C0", "b"), ("C1", "c"), ("C2", "d.*")] {
        bench.add(name, json!({"filter_subject": filter}));
    }
    bench.store(&[&["b", "c", "d.1"][..], &["a"; 9000]].concat());
    assert_eq!(turns_to_delete(&mut bench, 3), 1);
    assert_eq!(bench.index().messages(), 9000);
}

#[test]
fn sweeps_for_wide_filters_become_one() {
    let mut bench = Bench::new(1, Retention::Interest);
    bench.add("KEEPS", json!({}));
    (0..40).for_each(|number| _ = bench.add(&format!("C{number}"), json!({"filter_subject": "a"})));
    bench.store(&["a"; 4000]);
    let turns = turns_to_delete(&mut bench, 40);
    assert!(turns <= 3, "{turns}");
    assert_eq!((bench.consumers.count(), bench.index().messages()), (1, 4000));
}

#[test]
fn a_work_queue_takes_any_number_of_filters_that_only_look_alike() {
    let mut bench = Bench::new(1, Retention::WorkQueue);
    let mut add = |name: &str, count, filter: fn(u32) -> String| {
        let filters = Vec::from_iter((0..count).map(filter));
        bench.add(name, json!({"filter_subjects": filters}))["error"]["err_code"].take()
    };
    assert!(add("A", 3000, |number| format!("a.{number}.x")).is_null());
    assert!(add("B", 3000, |number| format!("b.*.{number}")).is_null());
    assert!(add("C", 300, |number| format!("a.*.{number}")).is_null());
    assert_eq!(add("D", 2, |number| format!("*.{number}.2999")), 10100);
    assert_eq!(add("E", 1400, |number| format!("a.*.e{number}")), 10012);
}
