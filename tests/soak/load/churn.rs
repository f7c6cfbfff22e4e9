//! Streams and consumers that are made, used and deleted, each under a new name.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Crew, Phase};
use crate::client::{Client, nanos};
use crate::history::Change;
use crate::streams::{Stream, payload};

const PREFIX: &str = "PASSING";

impl Crew {
    pub(super) async fn churn(&self) -> Option<()> {
        let mut used = Some(());
        if self.phase() == Phase::Working {
            used = self.use_a_stream(self.any_client()?).await;
            let lasting = self.one_of(&[Stream::Log3, Stream::Log5]);
            used = used.and(self.use_a_consumer(self.any_client()?, lasting.name()).await);
        }
        used.and(self.sweep(self.any_client()?).await)
    }

    async fn use_a_stream(&self, client: &Client) -> Option<()> {
        let name = format!("{PREFIX}{}", self.new_id());
        let config = json!({
            "name": name,
            "num_replicas": self.one_of(&[1, 3, 3, 5]),
            "storage": self.one_of(&["file", "file", "memory"]),
            "retention": self.one_of(&["limits", "workqueue"]),
            "max_age": nanos(Duration::from_secs(60)),
        });
        client.call(&format!("STREAM.CREATE.{name}"), config).await.ok()?;
        self.change(Change::Created(name.clone()));
        client.nats.request(name.clone(), payload(self.new_id()).into()).await.ok()?;
        self.use_a_consumer(client, &name).await
    }

    async fn use_a_consumer(&self, client: &Client, stream: &str) -> Option<()> {
        let name = format!("passing{}", self.new_id());
        // The threshold removes one that a fault has kept us from deleting.
        let mut config =
            json!({"ack_policy": "explicit", "inactive_threshold": nanos(Duration::from_secs(5))});
        config[self.one_of(&["name", "durable_name"])] = name.as_str().into();
        client.add_consumer(stream, &name, config).await.ok()?;
        let pulled = client.pull(stream, &name, 1).await.next().await?;
        client.nats.request(pulled.message.reply?, "+ACK".into()).await.ok()?;
        client.call(&format!("CONSUMER.DELETE.{stream}.{name}"), Value::Null).await.ok().map(drop)
    }

    /// It goes by the list, since a create that got no answer can take effect at any time.
    async fn sweep(&self, client: &Client) -> Option<()> {
        let mut answer = client.call("STREAM.NAMES", Value::Null).await.ok()?;
        let names: BTreeSet<String> =
            serde_json::from_value(answer["streams"].take()).unwrap_or_default();
        self.change(Change::Listed(names.clone()));
        for name in names.into_iter().filter(|name| name.starts_with(PREFIX)) {
            self.change(Change::Deleting(name.clone()));
            client.call(&format!("STREAM.DELETE.{name}"), Value::Null).await.ok()?;
            self.change(Change::Deleted(name));
        }
        Some(())
    }

    fn change(&self, change: Change) {
        self.recorder().history().changes.push(change);
    }
}
