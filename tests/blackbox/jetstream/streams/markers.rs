//! The markers that take the place of a subject's last message when its time is up.

use libc::SIGKILL;

use super::*;
use crate::jetstream::{ENABLED, on_midge};
use crate::support::{Kind, Launch, eventually};

const HOUR: u64 = 3600 * SECOND;
const MARKER: &str = "Marker-Reason: MaxAge, TTL: 1h0m0s, Rollup: sub";

#[test]
fn age_leaves_one_marker_on_a_subject_that_it_empties() {
    with_stream(json!({"subject_delete_marker_ttl": HOUR}), |api, server| {
        fill(api, "aab");
        api.publish("s.b", &["KV-Operation: PURGE"], "");
        api.publish("s.c", &["Nats-TTL: never"], "");
        fill(api, "cde");
        api.ok("STREAM.PURGE.S", json!({"filter": "s.d"}));
        let mut listener = overhear(api, server, "copy.>");
        update(api, json!({"max_age": SECOND / 5, "duplicate_window": SECOND / 5}));
        for subject in ["s.a", "s.e"] {
            assert_eq!(overheard(&mut listener), format!("{subject}: {MARKER}"));
        }
        // The markers age too, and leave none.
        eventually("all else to go", || api.state("S")["messages"] == 1);
        assert_eq!((kept(api), &api.state("S")["last_seq"]), (vec![5], &json!(10)));
    });
}

#[test]
fn so_does_a_ttl_which_is_raised_to_the_markers_if_subjects_have_a_history() {
    with_stream(json!({"subject_delete_marker_ttl": HOUR}), |api, _| {
        for (ttl, seq) in ["1m", "2h", "never"].into_iter().zip(1..) {
            api.publish("s.a", &[&format!("Nats-TTL: {ttl}"), "A: b"], "");
            let unchanged = format!("TTL: {ttl}, A: b");
            let expected = if seq == 1 { "A: b, TTL: 3600" } else { &unchanged };
            assert_eq!(stored(api, json!({"seq": seq})), expected);
        }
        update(api, json!({"max_msgs_per_subject": 1}));
        api.publish("s.b", &["Nats-TTL: 1"], "");
        eventually("the marker", || api.state("S")["last_seq"] == 5);
        assert_eq!(stored(api, json!({"last_by_subj": "s.b"})), MARKER);
        assert_eq!(kept(api), [3, 5]);
    });
}

#[test]
fn what_has_expired_around_a_kill_is_marked_once() {
    const KEYS: usize = 3000;
    let server = Launch::of(Kind::Midge(1)).config(ENABLED).start();
    let mut api = Api::of(&server);
    let extra = json!({"subject_delete_marker_ttl": HOUR, "max_msgs_per_subject": 1});
    api.add_stream(config("file", &extra));
    (0..KEYS).for_each(|at| _ = api.send(&format!("s.{at}"), &["Nats-TTL: 1"], [1; 200]));
    (0..KEYS).for_each(|_| assert!(api.json()["error"].is_null()));
    let server = server.end(SIGKILL, Kind::Midge(2)).config(ENABLED).start();
    let mut api = Api::of(&server);
    eventually("the markers", || api.state("S")["last_seq"] == 2 * KEYS);
    let state = api.state("S");
    assert_eq!([&state["messages"], &state["num_subjects"]], [KEYS; 2], "{state}");
    assert_eq!(stored(&mut api, json!({"last_by_subj": "s.0"})), MARKER);
}

#[test]
fn the_marker_for_a_subject_with_a_wildcard_replaces_no_other() {
    on_midge(|server| {
        let mut api = Api::of(server);
        api.add_stream(config(
            "file",
            &json!({"subject_delete_marker_ttl": HOUR, "max_msgs_per_subject": 1}),
        ));
        assert_eq!(api.publish("s.a", &[], ""), ack(1));
        assert_eq!(api.publish("s.*", &["Nats-TTL: 1s"], ""), ack(2));
        eventually("the marker", || api.state("S")["last_seq"] == 3);
        assert_eq!(kept(&mut api), [1, 3]);
    });
}
