//! What a stream's replica tells its consumers.

use midge_storage::{AnnexKey, StreamKey};
use serde::{Deserialize, Serialize};

use super::Consumers;
use crate::jetstream::context::Context;
use crate::jetstream::residents::GuestEvent;
use crate::jetstream::stream::Facts;

#[derive(Serialize, Deserialize)]
pub enum Letter {}

impl Consumers {
    pub fn role_changed(&mut self, _: &Facts, _: &mut Context) {}
    pub fn seat_changed(&mut self, _: &Facts, _: &mut Context) {}
    pub fn annex_changed(&mut self, _: AnnexKey) {}
    pub fn replaced(&mut self, _: &Facts, _: &mut Context) {}
    pub fn handle_letter(&mut self, _: Letter, _: &Facts, _: &mut Context) {}
    pub fn hear(&mut self, _: StreamKey, _: GuestEvent, _: &Facts, _: &mut Context) {}
    pub fn are_seated(&self, _: &Facts) -> bool {
        true
    }
}
