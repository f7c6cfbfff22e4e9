//! `/ipqueuesz`: what waits between the server's threads.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::http::Request;
use super::json::{Json, finish};
use super::{Failure, Observer};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct IpqueueszOptions {
    /// The empty ones too.
    pub all: bool,
    /// Part of a name.
    pub filter: String,
}

#[derive(Serialize)]
struct Queue {
    pending: usize,
}

impl Observer {
    /// A shard that does not answer costs only the figures that it would have given: a growing
    /// mailbox is just what an operator will be looking for.
    pub fn ipqueuesz(&self, options: &IpqueueszOptions) -> Result<Json, Failure> {
        let mut queues = (self.site().queues)();
        let reports = self.survey().unwrap_or_default();
        queues.extend(reports.iter().map(|it| (format!("shard-{} batches", it.id), it.ring_depth)));
        queues.retain(|(name, length)| {
            (options.all || *length > 0) && name.contains(&options.filter)
        });
        let queues = queues.into_iter().map(|(name, pending)| (name, Queue { pending }));
        Ok(finish(&BTreeMap::from_iter(queues)))
    }
}

impl IpqueueszOptions {
    pub(super) fn read(request: &Request) -> Result<Self, String> {
        Ok(Self { all: request.switch("all")?, filter: request.text("queues") })
    }
}
