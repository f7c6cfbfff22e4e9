//! Sends the same configurations to nats-server and midge, and requires the same answers.
//!
//! A case is a line of JSON fields. `old => new` creates with the first and updates with the
//! second. After a leading `~`, a refusal may be worded differently.

mod consumers;
mod origins;
mod streams;

use serde_json::{Deserializer, Value};

use super::Api;
use crate::support::{Kind, Launch, Server};

struct Pair {
    servers: [(Api, Server); 2],
    differences: Vec<String>,
}

impl Pair {
    /// `settings` go in the `jetstream` block.
    fn compare(settings: &str, test: impl FnOnce(&mut Self)) {
        let config = format!("jetstream {{ store_dir: store\n{settings} }}");
        let servers = [Kind::NatsServer, Kind::Midge(2)].map(|kind| {
            let server = Launch::of(kind).config(&config).start();
            (Api::of(&server), server)
        });
        let mut pair = Self { servers, differences: Vec::new() };
        test(&mut pair);
        assert!(pair.differences.is_empty(), "{}", pair.differences.join("\n"));
    }

    /// Returns whether nats-server agreed to it.
    fn ask(&mut self, verb: &str, body: &str, is_worded_alike: bool) -> bool {
        let [theirs, ours] = self.servers.each_mut().map(|(api, _)| {
            let answer = api.send(&format!("$JS.API.{verb}"), &[], body).answer();
            gist(&String::from_utf8(answer.payload).unwrap(), is_worded_alike)
        });
        if theirs != ours {
            let [theirs, ours] = [&theirs, &ours].map(|it| it.as_ref().unwrap_or_else(|it| it));
            self.differences
                .push(format!("{verb} {body:.300}\n  nats:  {theirs:.900}\n  midge: {ours:.900}"));
        }
        theirs.is_ok()
    }

    /// For what either may refuse, such as the deletion of something that was not created.
    fn tidy(&mut self, verb: &str) {
        self.servers.iter_mut().for_each(|(api, _)| drop(api.call(verb, Value::Null)));
    }
}

/// The configuration in an answer as it was written, or else the refusal.
fn gist(answer: &str, has_words: bool) -> Result<String, String> {
    let mut parsed: Value = serde_json::from_str(answer).unwrap();
    if let Some(error) = parsed["error"].as_object_mut() {
        error.retain(|name, _| has_words || name != "description");
        return Err(parsed["error"].to_string());
    }
    let (_, rest) = answer.split_once(r#""config":"#).expect(answer);
    let mut values = Deserializer::from_str(rest).into_iter::<Value>();
    values.next().unwrap().unwrap();
    Ok(rest[..values.byte_offset()].replace(r"\u003e", ">"))
}

struct Case<'a> {
    /// The first creates, and each other updates.
    steps: Vec<&'a str>,
    is_worded_alike: bool,
}

fn cases(table: &str) -> impl Iterator<Item = Case<'_>> {
    table.lines().map(str::trim).filter(|line| !line.is_empty()).map(|line| Case {
        steps: line.trim_start_matches('~').split("=>").map(str::trim).collect(),
        is_worded_alike: !line.starts_with('~'),
    })
}

/// An object of `first` and then `fields`, which may be none.
fn object(first: &str, fields: &str) -> String {
    format!("{{{first}{}{fields}}}", if fields.is_empty() { "" } else { "," })
}
