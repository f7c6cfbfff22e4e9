//! Leaf links, as hub and as spoke.

use midge_shards::Instant;

use super::party::{Context, Outcome, Party};
use super::topology::Desk;
use crate::protocol::Secret;

pub struct Leaf {}

impl Leaf {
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
pub enum Memo {}

#[derive(Debug)]
pub enum Order {}

#[derive(Debug)]
pub struct Purpose {}

#[derive(Debug, Default)]
pub struct View {
    /// The `$LDS.` subject by which this server finds a loop.
    pub loop_subject: String,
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
