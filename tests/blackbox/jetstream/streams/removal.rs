//! Purges, deletions, and what forbids them.

use serde_json::{Value, json};

use super::{ack, fill, kept, refusal, update, with_stream};
use crate::jetstream::assert_error;
use crate::support::assert_fields;

#[test]
fn a_purge_goes_by_filter_sequence_and_number_kept() {
    with_stream(json!({}), |api, _| {
        fill(api, "abababab");
        for (request, purged, left) in [
            (json!({"seq": 1}), 0, &[1, 2, 3, 4, 5, 6, 7, 8][..]),
            (json!({"filter": "s..a"}), 0, &[1, 2, 3, 4, 5, 6, 7, 8]),
            (json!({"seq": 2}), 1, &[2, 3, 4, 5, 6, 7, 8]),
            (json!({"filter": "s.a", "seq": 5}), 1, &[2, 4, 5, 6, 7, 8]),
            (json!({"filter": "*.b", "keep": 2}), 2, &[5, 6, 7, 8]),
            (json!({"keep": 3}), 1, &[6, 7, 8]),
            (json!({"filter": "s.a", "seq": 99}), 1, &[6, 8]),
            (Value::Null, 2, &[]),
        ] {
            let answer = api.ok("STREAM.PURGE.S", request.clone());
            assert_fields(&answer, json!({"success": true, "purged": purged}));
            assert_eq!(kept(api), left, "{request}");
        }
        assert_error(&api.call("STREAM.PURGE.S", json!({"seq": 1, "keep": 1})), 10003);
        assert_eq!(api.publish("s.a", &[], ""), ack(9));
    });
}

#[test]
fn a_purge_beyond_the_end_moves_the_sequence_on() {
    with_stream(json!({}), |api, _| {
        fill(api, "ab");
        assert_eq!(api.ok("STREAM.PURGE.S", json!({"seq": 1_u64 << 40}))["purged"], 2);
        assert_fields(&api.state("S"), json!({"messages": 0, "first_seq": 1_u64 << 40}));
        assert_eq!(api.publish("s.a", &[], ""), ack(1 << 40));
    });
}

#[test]
fn a_message_is_deleted_once() {
    with_stream(json!({}), |api, _| {
        fill(api, "abcd");
        for request in [json!({"seq": 2}), json!({"seq": 3, "no_erase": true})] {
            assert_eq!(api.ok("STREAM.MSG.DELETE.S", request.clone())["success"], true);
            assert_error(&api.call("STREAM.MSG.DELETE.S", request), 10043);
        }
        assert_eq!(kept(api), [1, 4]);
        assert_error(&api.call("STREAM.MSG.DELETE.S", Value::Null), 10003);

        let is_file = api.ok("STREAM.INFO.S", Value::Null)["config"]["storage"] == "file";
        for (seq, for_files) in [(0, "no message found"), (5, "stream store EOF")] {
            let expected =
                if is_file { for_files.into() } else { format!("sequence {seq} not found") };
            let answer = api.call("STREAM.MSG.DELETE.S", json!({"seq": seq}));
            assert_eq!(answer["error"]["description"], expected);
        }
    });
}

#[test]
fn removal_can_be_denied_and_a_stream_sealed() {
    with_stream(json!({"deny_delete": true, "deny_purge": true}), |api, _| {
        fill(api, "a");
        assert_error(&api.call("STREAM.MSG.DELETE.S", json!({"seq": 1})), 10057);
        assert_error(&api.call("STREAM.PURGE.S", Value::Null), 10110);
        update(api, json!({"sealed": true}));
        assert_error(&api.call("STREAM.MSG.DELETE.S", json!({"seq": 1})), 10109);
        assert_error(&api.call("STREAM.PURGE.S", Value::Null), 10109);
        let sealed = refusal(400, 10109, "invalid operation on sealed stream");
        assert_eq!(api.publish("s.a", &[], ""), sealed);
        assert_eq!(kept(api), [1]);
    });
}
