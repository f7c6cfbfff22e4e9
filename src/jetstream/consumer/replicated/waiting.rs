//! Tells waiting pulls of a change of leader, so that their clients ask again at once.
//!
//! A leader may die without a word, so its followers know the inboxes. They hear them by letter: a
//! pull that is missed only waits out its time, which is not worth a flush for each.

use std::time::Duration;

use midge_shards::Instant;

use super::Replicated;
use super::letter::{Letter, peers};
use crate::jetstream::consumer::send::{Sender, Status};
use crate::jetstream::context::World;
use crate::jetstream::groups::GroupId;
use crate::jetstream::stream::Facts;
use crate::subject::is_literal;

/// Between two letters about one consumer.
const INTERVAL: Duration = Duration::from_millis(50);
const INBOXES_MAX: usize = 1024;

#[derive(Default)]
pub struct Waiting {
    /// As they were last told, by this replica or to it. Sorted.
    inboxes: Vec<String>,
    told_at: Instant,
}

impl Waiting {
    /// For a new leader that has subscribed. Its next letter clears the followers' lists.
    pub fn dismiss(&self, sender: Sender, world: &mut World) {
        dismiss(&self.inboxes, sender, world);
    }
}

fn dismiss(inboxes: &[String], sender: Sender, world: &mut World) {
    for inbox in inboxes {
        sender.status(inbox.as_bytes(), Status::LeadershipChange, world);
    }
}

impl Replicated {
    /// Tells the followers which pulls wait. Unless that `is_last`, it may be too early, and then
    /// this returns when to try again.
    pub(super) fn tell_of_pulls(
        &mut self,
        group: GroupId,
        is_last: bool,
        stream: &Facts,
        world: &mut World,
    ) -> Instant {
        let Some(replica) = self.replicas.get_mut(&group) else { return Instant::NEVER };
        let (Some(member), waiting) = (replica.member(), &mut replica.waiting) else {
            return Instant::NEVER;
        };
        let mut pulls = self.crew.roster[member].inboxes().take(INBOXES_MAX).peekable();
        if pulls.peek().is_none() && waiting.inboxes.is_empty() {
            return Instant::NEVER;
        } else if world.now < waiting.told_at + INTERVAL && !is_last {
            return waiting.told_at + INTERVAL;
        }
        let mut inboxes: Vec<_> = pulls.filter_map(|inbox| str::from_utf8(inbox).ok()).collect();
        inboxes.sort_unstable();
        inboxes.dedup();
        waiting.told_at = world.now;
        if inboxes != waiting.inboxes {
            waiting.inboxes = inboxes.into_iter().map(String::from).collect();
            let seat = self.enrolments.get(group).map(|enrolment| &enrolment.seat);
            for peer in seat.map(|seat| peers(seat, world)).unwrap_or_default() {
                let inboxes = waiting.inboxes.clone();
                Letter::Waiting { group, inboxes }.post(peer, stream, world);
            }
        }
        Instant::NEVER
    }

    pub(super) fn hear_of_pulls(
        &mut self,
        group: GroupId,
        mut inboxes: Vec<String>,
        stream: &Facts,
        world: &mut World,
    ) {
        let Some(replica) = self.replicas.get_mut(&group) else { return };
        inboxes.truncate(INBOXES_MAX);
        inboxes.retain(|it| is_literal(it.as_bytes()) && !it.contains([' ', '\t', '\r', '\n']));
        if replica.member().is_some() {
            // These are its predecessor's last words.
            dismiss(&inboxes, Sender(stream.account), world);
        } else {
            replica.waiting.inboxes = inboxes;
        }
    }
}
