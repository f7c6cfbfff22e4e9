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
        "mirror": {"name": "O"}, "sources": [{"name": "O"}],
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
