//! Messages that have their stream publish later, or again and again.

use jiff::{SignedDuration, Timestamp};
use libc::SIGKILL;

use super::*;
use crate::jetstream::{ENABLED, assert_error, on_midge};
use crate::support::{Kind, Launch, eventually};

const PAST: &str = "@at 2009-11-10T23:00:00+01:00";
const FAR: &str = "@at 2200-01-01T00:00:00Z";

fn with_schedules(test: impl Fn(&mut Api, &Server)) {
    with_stream(json!({"allow_msg_schedules": true, "allow_msg_ttl": true}), test);
}

/// Its target is `s.out`, unless `others` names one.
#[track_caller]
fn schedule(api: &mut Api, subject: &str, pattern: &str, others: &[&str]) -> Value {
    let pattern = format!("Nats-Schedule: {pattern}");
    api.publish(subject, &[&[&*pattern], others, &["Nats-Schedule-Target: s.out"]].concat(), "body")
}

#[track_caller]
fn stop(api: &mut Api, subject: &str, scheduler: &str) -> Value {
    api.publish(
        subject,
        &["Nats-Schedule-Next: purge", &format!("Nats-Scheduler: {scheduler}")],
        "",
    )
}

#[test]
fn a_single_one_fires_and_goes() {
    with_schedules(|api, server| {
        let mut listener = overhear(api, server, "copy.out");
        schedule(api, "s.later", FAR, &[]);
        let expected = format!("Schedule: {FAR}, Schedule-Target: s.out, Rollup: sub, body");
        assert_eq!(stored(api, json!({"seq": 1})), expected);

        let own = ["Nats-Msg-Id: 1", "A: b", "Nats-Expected-Stream: S", "Nats-TTL: 1h"];
        schedule(api, "s.now", PAST, &own);
        let made = "Scheduler: s.now, Schedule-Next: purge";
        assert_eq!(overheard(&mut listener), format!("s.out: A: b, {made}, body"));
        eventually("the schedule to go", || api.state("S")["messages"] == 2);
        assert_eq!(kept(api), [1, 3]);

        schedule(api, "s.now", PAST, &["Nats-Schedule-TTL: 5m", "Nats-Schedule-Rollup: sub"]);
        assert_eq!(overheard(&mut listener), format!("s.out: {made}, TTL: 5m, Rollup: sub, body"));
        eventually("the rollup", || api.state("S")["messages"] == 2);
        assert_eq!(kept(api), [1, 5]);

        let sampling = ["Nats-Schedule-Source: s.sensor", "A: b"];
        schedule(api, "s.now", PAST, &sampling);
        assert_eq!(overheard(&mut listener), format!("s.out: A: b, {made}, body"));
        eventually("the schedule to go", || api.state("S")["messages"] == 3);
        api.publish("s.sensor", &[], "old");
        api.publish("s.sensor", &["C: d", "Nats-Msg-Id: 2"], "new");
        schedule(api, "s.now", PAST, &sampling);
        assert_eq!(overheard(&mut listener), format!("s.out: C: d, {made}, new"));
    });
}

#[test]
fn others_repeat_until_they_are_stopped() {
    with_schedules(|api, server| {
        let zone = "Nats-Schedule-Time-Zone: Asia/Kathmandu";
        let mut listeners = ["copy.out", "copy.cron"].map(|it| overhear(api, server, it));
        schedule(api, "s.1", "@every 1s", &[]);
        schedule(api, "s.2", "* * * * * *", &[zone, "Nats-Schedule-Target: s.cron"]);
        for (listener, offset) in listeners.iter_mut().zip(["Z", "+05:45"]) {
            let [first, second] = [(); 2].map(|()| {
                let made = overheard(listener);
                let (_, next) = made.split_once("Schedule-Next: ").expect(&made);
                let next = next.strip_suffix(", body").filter(|it| it.ends_with(offset));
                next.expect(&made).parse::<Timestamp>().unwrap()
            });
            assert!(first < second && second.subsec_nanosecond() == 0, "{first} {second}");
        }

        // A purge stops one, and so do a publish that names it and a publish on its subject.
        schedule(api, "s.3", "@every 1s", &[]);
        api.ok("STREAM.PURGE.S", json!({"filter": "s.1"}));
        assert!(stop(api, "s.stopped", "s.2")["error"].is_null());
        fill(api, "3");
        schedule(api, "s.4", "@every 1s", &["Nats-Schedule-Target: s.last"]);
        let count = |api: &mut Api, subject: &str| {
            let info = api.ok("STREAM.INFO.S", json!({"subjects_filter": subject}));
            info["state"]["subjects"][subject].as_u64().unwrap_or(0)
        };
        // nats-server may have been about to fire them as they were stopped.
        eventually("one more to fire", || count(api, "s.last") >= 1);
        let counts = ["s.out", "s.cron", "s.1", "s.2", "s.3"].map(|it| count(api, it));
        let fired = count(api, "s.last");
        eventually("it to fire again", || count(api, "s.last") > fired);
        assert_eq!(["s.out", "s.cron"].map(|it| count(api, it)), counts[..2]);
        assert_eq!(counts[2..], [0, 0, 2]);
    });
}

#[test]
fn one_is_replaced_or_stopped_by_a_publish() {
    with_stream(json!({"allow_msg_schedules": true, "allow_atomic": true}), |api, _| {
        schedule(api, "s.a", FAR, &[]);
        schedule(api, "s.a", "@yearly", &[]);
        fill(api, "b");
        assert_eq!(kept(api), [2, 3]);
        for scheduler in ["s.b", "s.c", "s.*", "", "s a"] {
            assert_error(&stop(api, "s.c", scheduler), 10212);
        }
        assert_error(&api.publish("s.c", &["Nats-Scheduler: s.a"], ""), 10212);
        assert_error(
            &api.publish("s.c", &["Nats-Scheduler: s.a", "Nats-Schedule-Next: x"], ""),
            10212,
        );
        assert_eq!([stop(api, "s.c", "s.a"), stop(api, "s.c", "s.a")], [ack(4), ack(5)]);
        assert_eq!(kept(api), [3, 4, 5]);

        for (subject, pattern, place) in [("s.d", FAR, 1), ("s.e", PAST, 2)] {
            let (pattern, place) =
                (format!("Nats-Schedule: {pattern}"), format!("Nats-Batch-Sequence: {place}"));
            let headers = ["Nats-Batch-Id: b", &place, &pattern, "Nats-Schedule-Target: s.out"];
            api.send(subject, &headers, "").answer();
        }
        let end = ["Nats-Batch-Id: b", "Nats-Batch-Sequence: 3", "Nats-Batch-Commit: 1"];
        let stopping = ["Nats-Schedule-Next: purge", "Nats-Scheduler: s.d"];
        assert_eq!(api.publish("s.c", &[&end[..], &stopping].concat(), "")["seq"], 8);
        eventually("the other to fire", || {
            let state = api.state("S");
            state["last_seq"] == 9 && state["messages"] == 5
        });
        assert_eq!(kept(api), [3, 4, 5, 8, 9]);
    });
}

#[test]
fn one_that_makes_no_sense_is_refused() {
    with_stream(json!({"allow_msg_schedules": true}), |api, _| {
        for pattern in [
            "@at soon",
            "@at 2200-01-01",
            "@at 2200-01-01T00:00:00",
            "@at 2200-01-01 00:00:00Z",
            "@at 2200-01-01T00:00Z",
            "@every 999ms",
            "@every -1h",
            "@every 5",
            "@HOURLY",
            "@reboot",
            "* * * * *",
            "* * * * * * *",
            "60 * * * * *",
            "0 0 0 0 * *",
            "0 0 5-3 * * *",
            "*/0 * * * * *",
            "0 0 0 30 2 *",
            "0 0 0 * * someday",
        ] {
            let expected = refusal(400, 10189, "message schedules pattern is invalid");
            assert_eq!(schedule(api, "s.a", pattern, &[]), expected, "{pattern}");
        }
        for (pattern, header, err_code) in [
            (FAR, "Nats-Schedule-Time-Zone: UTC", 10189),
            ("@every 1h", "Nats-Schedule-Time-Zone: UTC", 10189),
            ("@yearly", "Nats-Schedule-Time-Zone: Mars/Olympus", 10223),
            ("@yearly", "Nats-Schedule-Time-Zone: +02:00", 10223),
            ("@yearly", "Nats-Schedule-Time-Zone: ../../etc/passwd", 10223),
            ("@yearly", "Nats-Schedule-Time-Zone: ", 10223),
            (FAR, "Nats-Schedule-TTL: soon", 10191),
            (FAR, "Nats-Schedule-TTL: 5m", 10166),
            (FAR, "Nats-Schedule-Rollup: all", 10192),
            (FAR, "Nats-Rollup: all", 10192),
            (FAR, "Nats-Schedule-Target: ", 10190),
            (FAR, "Nats-Schedule-Target: s.a", 10190),
            (FAR, "Nats-Schedule-Target: s.*", 10190),
            (FAR, "Nats-Schedule-Target: s.b c", 10190),
            (FAR, "Nats-Schedule-Target: elsewhere", 10190),
            (FAR, "Nats-Schedule-Source: s.a", 10203),
            (FAR, "Nats-Schedule-Source: s.out", 10203),
            (FAR, "Nats-Schedule-Source: s.>", 10203),
            (FAR, "Nats-Schedule-Source: elsewhere", 10203),
        ] {
            let answer = schedule(api, "s.a", pattern, &[header]);
            assert_eq!(answer["error"]["err_code"], err_code, "{header}: {answer}");
        }
        for (zone, seq) in ["UTC", "Local", "America/New_York"].into_iter().zip(1..) {
            let zone = format!("Nats-Schedule-Time-Zone: {zone}");
            assert_eq!(schedule(api, "s.a", "0 0 0 29 feb ?", &[&zone]), ack(seq), "{zone}");
        }
    });
}

#[test]
fn each_fires_once_whenever_its_server_is_killed() {
    const COUNT: i64 = 1500;
    let mut server = Launch::of(Kind::Midge(1)).config(ENABLED).start();
    let mut api = Api::of(&server);
    api.add_stream(config("file", &json!({})));
    fill(&mut api, "ab");
    update(&mut api, json!({"allow_msg_schedules": true}));
    let now = Timestamp::now();
    for at in 0..COUNT {
        let pattern = format!("Nats-Schedule: @at {}", now + SignedDuration::from_millis(at));
        let target = format!("Nats-Schedule-Target: s.out.{at}");
        api.send(&format!("s.in.{at}"), &[&pattern, &target], [1; 200]);
    }
    (0..COUNT).for_each(|_| assert!(api.json()["error"].is_null()));
    for shards in [3, 1, 2] {
        server = server.end(SIGKILL, Kind::Midge(shards)).config(ENABLED).start();
    }
    let mut api = Api::of(&server);
    let mut subjects = |filter| {
        let info = api.ok("STREAM.INFO.S", json!({"subjects_filter": filter}));
        info["state"]["subjects"].as_object().cloned().unwrap_or_default()
    };
    eventually("all to fire", || subjects("s.in.*").is_empty());
    let made = subjects("s.out.*");
    assert!(made.len() == COUNT as usize && made.values().all(|count| count == 1), "{made:?}");
}

#[test]
fn one_on_a_subject_with_a_wildcard_replaces_no_other() {
    on_midge(|server| {
        let mut api = Api::of(server);
        api.add_stream(config("file", &json!({"allow_msg_schedules": true})));
        assert_eq!(api.publish("s.jobs.a", &[], ""), ack(1));
        for seq in [2, 3] {
            assert_eq!(schedule(&mut api, "s.jobs.>", FAR, &[]), ack(seq));
        }
        assert_eq!(kept(&mut api), [1, 3]);
    });
}
