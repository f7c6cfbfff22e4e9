//! What only a cluster does to consumers. The other scenarios run on one too.

mod afar;
mod failover;
mod relief;
mod seating;

use serde_json::{Value, json};

use super::{Api, Client, with};
use crate::support::cluster::Cluster;
use crate::support::poll;

/// Three servers with the stream on all of them, and a client of the first.
#[track_caller]
fn start(stream: Value, messages: usize) -> (Cluster, Client) {
    let cluster = Cluster::start(3, "");
    let stream = with(json!({"num_replicas": 3}), stream);
    let client = Client::with_stream(&cluster[0], stream, &vec!["s.a"; messages]);
    (cluster, client)
}

/// The first answer to `verb` that is no error, and that `accept` takes.
#[track_caller]
fn await_info(api: &mut Api, verb: &str, accept: impl Fn(&Value) -> bool) -> Value {
    poll(verb, || {
        Some(api.call(verb, Value::Null)).filter(|it| it["error"].is_null() && accept(it))
    })
}

/// The places of a group's servers, its leader first.
#[track_caller]
fn servers(info: &Value) -> Vec<usize> {
    let followers = info["cluster"]["replicas"].as_array().into_iter().flatten();
    let names = [&info["cluster"]["leader"]].into_iter().chain(followers.map(|peer| &peer["name"]));
    names.map(|name| Cluster::place(name.as_str().unwrap_or_else(|| panic!("{info}")))).collect()
}

/// Whether a group has so many servers, all of them current.
fn is_whole(info: &Value, count: usize) -> bool {
    let mut followers = info["cluster"]["replicas"].as_array().into_iter().flatten();
    servers(info).len() == count && followers.all(|peer| peer["current"] == true)
}

/// `name` is `S` or `S.C`, and `kind` is `STREAM` or `CONSUMER`.
#[track_caller]
fn lead_from(api: &mut Api, kind: &str, name: &str, at: usize) {
    let verb = format!("{kind}.INFO.{name}");
    if servers(&await_info(api, &verb, |info| is_whole(info, 3)))[0] != at {
        let request = json!({"placement": {"preferred": format!("s{at}")}});
        assert_eq!(api.ok(&format!("{kind}.LEADER.STEPDOWN.{name}"), request)["success"], true);
        await_info(api, &verb, |info| servers(info)[0] == at);
    }
}

impl Client {
    /// The stream's leader and that of `C` go to these places.
    #[track_caller]
    fn place_leaders(&mut self, stream: usize, consumer: usize) {
        lead_from(&mut self.api, "STREAM", "S", stream);
        lead_from(&mut self.api, "CONSUMER", "S.C", consumer);
    }

    /// Waits until `C` has a leader, and it is not at this place.
    #[track_caller]
    fn await_successor(&mut self, of: usize) -> Value {
        await_info(&mut self.api, "CONSUMER.INFO.S.C", |info| servers(info)[0] != of)
    }
}
