//! Gateways, which join clusters.

use midge_shards::Instant;

use super::party::{Context, Outcome, Party};
use super::topology::Desk;
use crate::protocol::Secret;

pub struct Gateway {}

impl Gateway {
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
    /// The body of an INFO about a gateway, that came by a route.
    Relayed(serde_json::Value),
}

#[derive(Debug)]
pub enum Order {}

#[derive(Debug)]
pub struct Purpose {}

#[derive(Debug, Default)]
pub struct View {}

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

/// Whether servers made this subject to bring a reply back across a gateway.
#[inline]
pub fn is_mapped(subject: &[u8]) -> bool {
    subject.starts_with(b"_GR_.")
}

/// Where a message goes that came by any kind of link, on a subject that [is mapped](is_mapped).
pub fn bring_back<'a>(
    _inbound: super::party::Inbound<'a>,
    _world: &super::party::World,
) -> Option<super::party::Inbound<'a>> {
    todo!()
}
