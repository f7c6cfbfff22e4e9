//! Where midge means to differ from nats-server: steps that are not taken, and figures that are not
//! compared.

use std::collections::BTreeSet;

use serde_json::Value;

use super::steps::{STREAMS, Step, consumers};

/// Whether the servers may part ways at `step`. `overview` is what they hold before it.
pub fn departs(step: &Step, overview: &Value) -> bool {
    let Step::Request { subject, payload, .. } = step else { return false };
    let request: Value = serde_json::from_str(payload).unwrap_or_default();
    match subject.split('.').collect::<Vec<_>>()[..] {
        // nats-server takes it for no request, and purges everything.
        [_, _, "STREAM", "PURGE", _] if request.is_string() => true,
        // It leaves `num_pending` too high where a purge takes part of a consumer's subjects.
        [_, _, "STREAM", "PURGE", stream]
            if request.get("filter").is_some()
                && consumers(&overview[stream]).iter().any(|it| filters(it) != [None, None]) =>
        {
            true
        }
        // In files, it finds nothing up to a sequence that is yet to come.
        [_, _, "DIRECT", "GET", stream] => {
            request["up_to_seq"].as_u64() > overview[stream]["state"]["last_seq"].as_u64()
        }
        // Of a bad request and a missing stream, either may be reported.
        [_, _, "STREAM", "MSG", _, stream] if overview[stream]["config"].is_null() => {
            request["seq"].as_u64() < Some(1) || request.get("last_by_subj").is_some()
        }
        // After a change of filters, nats-server's `num_pending` can be wrong for good.
        [_, _, "CONSUMER", "CREATE", stream, name] => consumers(&overview[stream])
            .iter()
            .any(|old| old["name"] == name && filters(old) != filters(&request)),
        [_, _, "STREAM", "PURGE" | "UPDATE", stream]
        | [_, _, "STREAM", "MSG", "DELETE", stream] => removal_would_ack_others(&overview[stream]),
        [prefix @ ("a" | "b"), ..] => removal_would_ack_others(&overview[prefix.to_uppercase()]),
        _ => false,
    }
}

fn filters(consumer: &Value) -> [Option<&Value>; 2] {
    let given = |name| consumer["config"].get(name).filter(|it| !it.is_null() && *it != "");
    ["filter_subject", "filter_subjects"].map(given)
}

/// nats-server counts a pending message's removal as its ack, and so under the policy `all` as an
/// ack of those before it too, which nobody has handled.
fn removal_would_ack_others(stream: &Value) -> bool {
    consumers(stream).iter().any(|consumer| {
        consumer["config"]["ack_policy"] == "all" && consumer["num_ack_pending"].as_u64() > Some(1)
    })
}

/// The streams that have lost messages under their consumers. midge moves an ack floor past those,
/// and nats-server only sometimes, while it alone moves the last delivery past them.
#[derive(Default)]
pub struct LoosePositions(BTreeSet<&'static str>);

impl LoosePositions {
    /// Takes the overviews from before and after `step`.
    pub fn follow(&mut self, step: &Step, before: &Value, after: &Value) {
        for stream in STREAMS {
            let gone = |overview: &Value| {
                let state = &overview[stream]["state"];
                Some(state["last_seq"].as_u64()? - state["messages"].as_u64()?)
            };
            if consumers(&after[stream]).is_empty() {
                self.0.remove(stream);
            } else if let Step::Request { subject, headers, .. } = step {
                let is_purge = subject.ends_with(&format!("PURGE.{stream}"))
                    || headers.iter().any(|header| header.starts_with("Nats-Rollup"));
                if is_purge || gone(before) != gone(after) {
                    self.0.insert(stream);
                }
            }
        }
    }

    pub fn hide(&self, mut value: Value) -> Value {
        self.hide_within(&mut value);
        value
    }

    fn hide_within(&self, value: &mut Value) {
        if value["stream_name"].as_str().is_some_and(|name| self.0.contains(name)) {
            value["ack_floor"].take();
            value["delivered"]["stream_seq"].take();
        }
        match value {
            Value::Array(items) => items.iter_mut().for_each(|it| self.hide_within(it)),
            Value::Object(fields) => fields.values_mut().for_each(|it| self.hide_within(it)),
            _ => {}
        }
    }
}

/// A cluster grants what one server refuses, and keeps an `async` stream on one server.
pub fn names_replicas(step: &Step) -> bool {
    let words = [r#""num_replicas":3"#, r#""persist_mode":"async""#, r#""placement""#];
    matches!(step, Step::Request { payload, .. } if words.iter().any(|it| payload.contains(it)))
}
