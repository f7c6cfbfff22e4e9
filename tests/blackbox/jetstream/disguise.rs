//! Makes three replicas look like one server, to a test that was written for that.

use serde_json::{Value, json};

use super::Api;

const CREATE: &str = "$JS.API.STREAM.CREATE.";
const UPDATE: &str = "$JS.API.STREAM.UPDATE.";

/// A configuration that asks for one replica, changed to ask for three.
pub fn request(subject: &str, payload: &[u8]) -> Option<Vec<u8>> {
    let mut config: Value = serde_json::from_slice(payload).ok()?;
    let is_config =
        (subject.starts_with(CREATE) || subject.starts_with(UPDATE)) && config.is_object();
    let is_single = [Value::Null, json!(0), json!(1)].contains(&config["num_replicas"]);
    (is_config && is_single && config["persist_mode"] != "async").then(|| {
        config["num_replicas"] = 3.into();
        config.to_string().into()
    })
}

/// An answer of the API, without what tells of the cluster. `server` is the one that was asked.
pub fn answer(payload: &[u8], server: &Value) -> Option<Vec<u8>> {
    let mut answer: Value = serde_json::from_slice(payload).ok()?;
    let kind = answer["type"].as_str()?.strip_prefix("io.nats.jetstream.api.v1.")?;
    let shows_leader = kind == "stream_info_response" && answer.get("error").is_none();
    strip(&mut answer);
    if shows_leader {
        answer["cluster"] = json!({"leader": server});
    }
    Some(answer.to_string().into())
}

fn strip(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(strip),
        Value::Object(fields) => {
            fields.remove("cluster");
            if fields.contains_key("retention") {
                fields.insert("num_replicas".into(), 1.into());
            }
            fields.iter_mut().filter(|it| it.0 != "placement").for_each(|it| strip(it.1));
        }
        _ => {}
    }
}

impl Api {
    /// Sees that another server leads the stream, so that all has to go by way of this one.
    #[track_caller]
    pub(super) fn banish(&mut self, stream: &str) {
        let was_disguised = std::mem::take(&mut self.is_disguised);
        let info = self.ok(&format!("STREAM.INFO.{stream}"), Value::Null);
        if info["cluster"]["leader"] == self.connection.info["server_name"] {
            self.ok(&format!("STREAM.LEADER.STEPDOWN.{stream}"), Value::Null);
            // Its answer comes after the new leader's subscriptions.
            self.ok(&format!("STREAM.INFO.{stream}"), Value::Null);
        }
        self.is_disguised = was_disguised;
    }
}
