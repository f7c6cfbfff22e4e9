//! Routes, which make a full mesh of a cluster's servers.

use midge_shards::Instant;

use super::party::{Context, Outcome, Party};
use super::topology::Desk;
use crate::protocol::Secret;

pub struct Route {}

impl Route {
    pub fn accepted() -> Self {
        todo!()
    }

    pub fn dialled(_purpose: Purpose, _credentials: Option<Secret>) -> Self {
        todo!()
    }

    pub fn obey(&mut self, _order: Order, _cx: &mut Context) -> Outcome {
        todo!()
    }

    pub fn as_party(&mut self) -> &mut dyn Party {
        todo!()
    }
}

#[derive(Debug)]
pub enum Memo {
    /// The body of an INFO about a gateway, for one neighbour or for all.
    Relay { to: Option<String>, info: serde_json::Value },
}

#[derive(Debug)]
pub enum Order {}

#[derive(Debug)]
pub struct Purpose {}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct View {
    /// Empty without a cluster.
    pub cluster: String,
    pub is_dynamic: bool,
    /// Those that a route leads to, by id.
    pub neighbours: Vec<Neighbour>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Neighbour {
    pub id: String,
    pub name: String,
    /// Where it accepts each kind of connection, as `host:port`.
    pub client_urls: Vec<String>,
    pub leaf_urls: Vec<String>,
    pub gateway_url: Option<String>,
}

impl Neighbour {
    /// The connection that carries the account's messages to it.
    pub fn link_for(&self, _account: &str) -> Option<crate::auth::exchange::Peer> {
        todo!()
    }
}

#[derive(Default)]
pub struct Registry {}

impl Registry {
    pub fn follow(&mut self, _desk: &mut Desk) {}

    pub fn hear(&mut self, _memo: Memo, _desk: &mut Desk) {}

    pub fn undialled(&mut self, _purpose: Purpose, _cause: &str, _desk: &mut Desk) {}

    pub fn handle_timeout(&mut self, _desk: &mut Desk) {}

    pub fn deadline(&self) -> Instant {
        Instant::NEVER
    }
}
