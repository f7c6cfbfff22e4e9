//! One of the servers that are compared.

use std::any::Any;

use serde_json::{Value, json};

use super::normalise::normalise;
use super::steps::Step;
use super::{PATIENCE, STREAMS};
use crate::jetstream::{Api, ENABLED};
use crate::support::cluster::Cluster;
use crate::support::{Kind, Launch};

pub struct Party {
    pub name: String,
    api: Api,
    /// The reply subject of each message fetched so far. They hold times, so each party has its own.
    deliveries: Vec<String>,
    _servers: Box<dyn Any>,
}

impl Party {
    pub fn start(kind: Kind) -> Self {
        let server = Launch::of(kind).config(ENABLED).args(["--name", "s1"]).start();
        let api = Api::over(server.client().with_patience(PATIENCE));
        Self { name: format!("{kind:?}"), api, deliveries: Vec::new(), _servers: Box::new(server) }
    }

    /// One server of three, which all have a replica of each stream.
    pub fn replicated() -> Self {
        let cluster = Cluster::start(3, "");
        let api =
            Api { is_disguised: true, ..Api::over(cluster[1].client().with_patience(PATIENCE)) };
        Self { name: "a cluster".into(), api, deliveries: Vec::new(), _servers: Box::new(cluster) }
    }

    pub fn deliveries(&self) -> usize {
        self.deliveries.len()
    }

    /// Returns the answers, normalised.
    pub fn take(&mut self, step: &Step) -> Value {
        let most = match step {
            Step::Request { subject, headers, payload, answers_max } => {
                let headers: Vec<&str> = headers.iter().map(String::as_str).collect();
                self.api.send(subject, &headers, payload);
                *answers_max
            }
            Step::Respond { delivery, verb } => {
                self.api.send(&self.deliveries[*delivery], &[], verb);
                1
            }
        };
        let mut answers = Vec::new();
        while answers.len() < most {
            let Some(message) = self.api.connection.try_message() else {
                answers.push("no answer".into());
                break;
            };
            let message = self.api.disguised(message);
            answers.push(normalise(&message, &self.api.inbox));
            self.deliveries.extend(message.reply);
            if message.headers.starts_with("NATS/1.0 ") {
                break;
            }
        }
        answers.into()
    }

    /// All that the API tells of each stream and its consumers, by the stream's name.
    pub fn overview(&mut self) -> Value {
        let mut overview = json!({});
        for stream in STREAMS {
            let details = json!({"deleted_details": true, "subjects_filter": ">"});
            let mut info =
                self.take(&Step::call(format!("STREAM.INFO.{stream}"), details))[0].take();
            if info["state"]["consumer_count"].as_u64() > Some(0) {
                let list = Step::call(format!("CONSUMER.LIST.{stream}"), Value::Null);
                info["consumers"] = self.take(&list)[0]["consumers"].take();
            }
            overview[stream] = info;
        }
        // What was delivered by one consumer means nothing to a later one of its name.
        self.deliveries.retain(|subject| {
            let tokens: Vec<&str> = subject.split('.').collect();
            let consumers = overview[tokens[2]]["consumers"].as_array();
            consumers.is_some_and(|all| all.iter().any(|it| it["name"] == tokens[3]))
        });
        overview
    }
}
