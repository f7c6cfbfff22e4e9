//! Takes out of an answer what two right servers may differ in, and nothing else.

use serde_json::{Value, json};

use crate::support::Message;

const UPDATE_RESPONSE: &str = "io.nats.jetstream.api.v1.stream_update_response";
const TIME: &str = "<time>";
/// How Go writes that there is none.
const NO_TIME: &str = "0001-01-01T00:00:00Z";

pub fn normalise(message: &Message, inbox: &str) -> Value {
    if message.headers.is_empty()
        && let Ok(mut answer @ Value::Object(_)) = serde_json::from_slice(&message.payload)
    {
        blank(&mut answer);
        return answer;
    }
    let headers = message.headers.trim_end().lines().map(|line| match line.split_once(": ") {
        Some((name @ "Nats-Time-Stamp", _)) => format!("{name}: {TIME}"),
        Some((name @ "Nats-Subject", subject)) if subject.starts_with("$JS.ACK.") => {
            format!("{name}: {}", without_time(subject))
        }
        _ => line.to_owned(),
    });
    json!({
        "subject": message.subject.replace(inbox, "<inbox>"),
        "reply": message.reply.as_deref().map(without_time),
        "headers": Vec::from_iter(headers),
        "payload": String::from_utf8_lossy(&message.payload),
    })
}

fn without_time(ack_subject: &str) -> String {
    let mut tokens: Vec<&str> = ack_subject.split('.').collect();
    if let [.., time, _pending] = &mut tokens[..] {
        *time = TIME;
    }
    tokens.join(".")
}

fn blank(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(blank),
        Value::Object(fields) => {
            // midge names the other stream or consumer, and its JSON parser has words of its own.
            if let Some(10_065 | 10_100 | 10_025) = fields.get("err_code").and_then(Value::as_u64) {
                fields.remove("description");
            }
            // nats-server leaves these out of some answers.
            for name in ["_nats.level", "_nats.ver", "last_active"] {
                fields.remove(name);
            }
            // nats-server lists a message 0 as deleted from files that have never held one.
            if fields.get("deleted") == Some(&json!([0])) {
                fields.remove("deleted");
                fields.remove("num_deleted");
            }
            // It may precede the removals that the update brings. The overview has it after them.
            if fields.get("type").is_some_and(|it| it == UPDATE_RESPONSE) {
                fields.remove("state");
            }
            for (name, field) in fields {
                match name.as_str() {
                    "created" | "ts" | "time" | "first_ts" | "last_ts" if field != NO_TIME => {
                        *field = TIME.into();
                    }
                    _ => blank(field),
                }
            }
        }
        _ => {}
    }
}
