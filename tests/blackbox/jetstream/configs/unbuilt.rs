//! Fields that nats-server has and midge lacks.

use serde_json::{Value, json};

use crate::jetstream::{Api, on_midge};
use crate::support::assert_contains;

#[track_caller]
fn assert_refused_by_name(answer: &Value, field: &str) {
    let description = answer["error"]["description"].as_str().unwrap_or_default();
    assert_contains(description, field);
    assert_contains(description, "not supported");
}

#[test]
fn a_stream_field_that_is_not_built_is_refused_by_name() {
    let fields = json!({
        "mirror": {"name": "O"}, "sources": [{"name": "O"}], "compression": "s2",
        "consumer_limits": {"max_ack_pending": 1},
        "subject_delete_marker_ttl": 1_000_000_000, "allow_msg_counter": true,
        "allow_msg_schedules": true,
    });
    on_midge(|server| {
        let mut api = Api::of(server);
        api.add_stream(json!({"name": "OLD"}));
        for (field, value) in fields.as_object().unwrap() {
            for (verb, name) in [("CREATE", "NEW"), ("UPDATE", "OLD")] {
                let config = json!({"name": name, field: value});
                assert_refused_by_name(&api.call(&format!("STREAM.{verb}.{name}"), config), field);
            }
        }
    });
}

#[test]
fn a_consumer_field_that_is_not_built_is_refused_by_name() {
    let fields = json!({
        "direct": true, "sourcing": true, "pause_until": "2100-01-01T00:00:00Z",
        "priority_groups": ["a"], "priority_policy": "overflow", "priority_timeout": 1,
        "ack_policy": "flow_control",
    });
    on_midge(|server| {
        let mut api = Api::of(server);
        api.add_stream(json!({"name": "S"}));
        for (field, value) in fields.as_object().unwrap() {
            let request = json!({"stream_name": "S", "config": {field: value}});
            assert_refused_by_name(&api.call("CONSUMER.CREATE.S.C", request), field);
        }
        let never = json!({"stream_name": "S", "config": {"pause_until": "0001-01-01T00:00:00Z"}});
        api.ok("CONSUMER.CREATE.S.C", never);
    });
}
