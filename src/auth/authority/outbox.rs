//! What the court has decided and the thread has yet to do.

use std::sync::Arc;

use midge_shards::ShardId;
use serde::Serialize;

use super::Now;
use super::archive::StoreJob;
use super::hashes::HashJob;
use crate::accounts::AccountId;
use crate::auth::exchange::{Letter, Order, Policy};
use crate::identity::Identity;
use crate::options::Options;
use crate::system::{Canvass, ServerInfo};

#[derive(Debug)]
pub enum Action {
    Order(ShardId, Order),
    /// To every shard.
    Announce(Arc<Policy>),
    Hash(HashJob),
    Store(StoreJob),
    /// Answered by one `Request::Figures`.
    Canvass(Canvass),
}

pub struct Outbox {
    pub identity: Arc<Identity>,
    pub options: Arc<Options>,
    /// What the routes have agreed on.
    pub mesh_name: String,
    actions: Vec<Action>,
    /// These go last: a request follows the policy that listens for its reply, and a push is
    /// confirmed after the connections that it revokes have been ordered out.
    letters: Vec<Letter>,
}

#[derive(Serialize)]
struct Stamped<'a, T> {
    server: ServerInfo<'a>,
    #[serde(flatten)]
    content: T,
}

impl Outbox {
    pub fn new(identity: Arc<Identity>, options: Arc<Options>) -> Self {
        let configured = options.links.cluster.as_ref().and_then(|cluster| cluster.name.clone());
        let mesh_name = configured.unwrap_or_default();
        Self { identity, options, mesh_name, actions: Vec::new(), letters: Vec::new() }
    }

    pub fn push(&mut self, action: Action) {
        self.actions.push(action);
    }

    pub fn post(&mut self, letter: Letter) {
        self.letters.push(letter);
    }

    /// Does nothing without a subject, as when a request wants no reply.
    pub fn publish(&mut self, account: AccountId, subject: &[u8], body: Vec<u8>) {
        if !subject.is_empty() {
            self.post(Letter::plain(account, subject, body));
        }
    }

    /// Publishes `content` as JSON, with the `server` object added.
    pub fn report(
        &mut self,
        account: AccountId,
        subject: &[u8],
        content: impl Serialize,
        now: Now,
    ) {
        self.publish(account, subject, self.stamp(content, now));
    }

    pub fn stamp(&self, content: impl Serialize, now: Now) -> Vec<u8> {
        let stamped = Stamped { server: self.server(now), content };
        serde_json::to_vec(&stamped).expect("keys are strings")
    }

    pub fn server(&self, now: Now) -> ServerInfo<'_> {
        ServerInfo::new(&self.identity, &self.options, self.cluster(), now.wall)
    }

    pub fn cluster(&self) -> &str {
        self.options.links.gateway.as_ref().map_or(&self.mesh_name, |gateway| &gateway.name)
    }

    /// Where replies to the authority's own requests go: this, and one more token.
    pub fn inbox_prefix(&self) -> String {
        format!("$SYS._INBOX.{}.", self.identity.id)
    }

    pub fn take(&mut self) -> Vec<Action> {
        let publish = |letter| Action::Order(ShardId(0), Order::Publish(letter));
        self.actions.extend(self.letters.drain(..).map(publish));
        std::mem::take(&mut self.actions)
    }
}
