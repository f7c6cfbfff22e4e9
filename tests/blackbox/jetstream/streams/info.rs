//! `STREAM.INFO`.

use serde_json::{Value, json};

use super::{ack, fill, with_stream};
use crate::support::assert_fields;

const NEVER: &str = "0001-01-01T00:00:00Z";

#[test]
fn the_state_follows_the_messages() {
    with_stream(json!({}), |api, _| {
        let mut state = json!({
            "messages": 0, "bytes": 0, "consumer_count": 0,
            "first_seq": 0, "first_ts": NEVER, "last_seq": 0, "last_ts": NEVER,
        });
        assert_eq!(api.state("S"), state);
        api.ok("STREAM.PURGE.S", Value::Null);
        state["first_seq"] = json!(1);
        assert_eq!(api.state("S"), state);

        fill(api, "abcab");
        let [second, fifth] = [2, 5]
            .map(|seq| api.ok("STREAM.MSG.GET.S", json!({"seq": seq}))["message"]["time"].take());
        for seq in [1, 3, 5] {
            api.ok("STREAM.MSG.DELETE.S", json!({"seq": seq, "no_erase": true}));
        }
        let info = api.ok("STREAM.INFO.S", json!({"deleted_details": true}));
        let size = if info["config"]["storage"] == "file" { 34 } else { 20 };
        let state = json!({
            "messages": 2, "bytes": 2 * size, "consumer_count": 0, "num_subjects": 2,
            "first_seq": 2, "first_ts": second, "last_seq": 5, "last_ts": fifth,
            "num_deleted": 2, "deleted": [3, 5],
        });
        assert_fields(&info, json!({"state": state, "total": 0, "offset": 0, "limit": 0}));
        assert_fields(&api.state("S"), json!({"num_deleted": 2, "deleted": null}));
    });
}

#[test]
fn the_server_is_named_as_the_leader() {
    with_stream(json!({}), |api, _| {
        let leader = api.connection.info["server_name"].clone();
        assert_eq!(api.ok("STREAM.INFO.S", Value::Null)["cluster"], json!({"leader": leader}));
    });
}

#[test]
fn subjects_are_listed_from_an_offset() {
    with_stream(json!({}), |api, _| {
        fill(api, "cabb");
        api.publish("s.a.deeper", &[], "");
        for (filter, offset, subjects, page) in [
            ("s.*", 0, json!({"s.a": 1, "s.b": 2, "s.c": 1}), [3, 0, 100_000]),
            ("s.*", 2, json!({"s.c": 1}), [3, 2, 100_000]),
            ("s.*", 9, Value::Null, [3, 9, 100_000]),
            ("s.b", -1, json!({"s.b": 2}), [1, 0, 100_000]),
            ("t.>", 1, Value::Null, [0, 0, 0]),
        ] {
            let info =
                api.ok("STREAM.INFO.S", json!({"subjects_filter": filter, "offset": offset}));
            assert_eq!(info["state"]["subjects"], subjects);
            assert_fields(&info, json!({"total": page[0], "offset": page[1], "limit": page[2]}));
        }
    });
}

#[test]
fn long_lists_are_whole() {
    const SUBJECTS: u64 = 5000;
    const OVERWRITES: u64 = 35_000;
    with_stream(json!({"max_msgs_per_subject": 1}), |api, _| {
        let distinct: String = (0..SUBJECTS).map(|it| format!("PUB s.{it} 0\r\n\r\n")).collect();
        api.connection.send(distinct).send("PUB s.a 0\r\n\r\n".repeat(OVERWRITES as usize));
        assert_eq!(api.publish("s.a", &[], ""), ack(SUBJECTS + OVERWRITES + 1));
        let info =
            api.ok("STREAM.INFO.S", json!({"subjects_filter": ">", "deleted_details": true}));
        assert_eq!(info["total"], SUBJECTS + 1);
        assert_eq!(info["state"]["subjects"].as_object().unwrap().len() as u64, SUBJECTS + 1);
        let deleted: Vec<u64> = (SUBJECTS + 1..=SUBJECTS + OVERWRITES).collect();
        assert!(info["state"]["deleted"] == json!(deleted));
    });
}
