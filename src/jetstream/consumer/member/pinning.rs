//! Chooses among the pulls of a consumer with priority groups, and keeps its pin.

use midge_shards::Instant;

use super::{Consumer, Halt, Outlet, Turn};
use crate::jetstream::config::PriorityPolicy;
use crate::jetstream::consumer::events::Event;
use crate::jetstream::consumer::priority::{Backlog, Claim, Pin};
use crate::jetstream::consumer::roster::Member;
use crate::jetstream::consumer::send::Status;
use crate::jetstream::context::World;
use crate::jetstream::stream::Facts;

/// To look through so many pulls counts as one step of a turn.
const PULLS_PER_STEP: usize = 256;

impl Consumer {
    /// Gives the turn to the pull that is to have a message, after which `left` are to come.
    /// Returns the pin that it gets with the message, if it is the first to have one.
    pub(super) fn choose_pull(
        &mut self,
        left: u64,
        turn: &mut Turn,
        world: &mut World,
    ) -> Result<Option<Box<Pin>>, Halt> {
        let Outlet::Pull(pulls) = &mut self.outlet else { return Ok(None) };
        *turn.budget = turn.budget.saturating_sub(pulls.len() / PULLS_PER_STEP);
        let (config, pin) = (self.state.config(), self.pin.as_deref());
        let pins = config.priority_policy == PriorityPolicy::PinnedClient;
        if pins && pin.is_none() {
            pulls.dismiss_stale(self.sender, world);
        }
        let backlog = Backlog { pending: left + 1, ack_pending: self.state.pending().len() as u64 };
        if !pulls.choose(|claim| claim.rank(config.priority_policy, pin, backlog)) {
            return Err(Halt::Withheld);
        }
        let Some(claim) = pulls.next_claim().filter(|_| pins && pin.is_none()) else {
            return Ok(None);
        };
        // A pull from before an update may have named no group.
        let group = config.priority_groups.first().filter(|_| claim.group.is_empty());
        Ok(Some(Pin::new(group.unwrap_or(&claim.group), world).into()))
    }

    /// The first message with this pin has gone out.
    pub(super) fn set_pin(&mut self, pin: Box<Pin>, stream: &Facts, world: &mut World) {
        self.announce(Event::Pinned(&pin), stream, world);
        self.pin = Some(pin);
    }

    /// A pull by the pinned client keeps its pin alive.
    pub(super) fn check_pin(&mut self, claim: &Claim, now: Instant) -> Result<(), Status<'static>> {
        match self.pin.as_deref_mut() {
            Some(pin) if claim.id == pin.id => pin.pulled_at = now,
            Some(_) if !claim.id.is_empty() => return Err(Status::PinMismatch),
            _ => {}
        }
        Ok(())
    }

    /// At an operator's word.
    pub fn unpin(&mut self, group: &str, stream: &Facts, world: &mut World) {
        self.pin = None;
        self.announce(Event::Unpinned { group, reason: "admin" }, stream, world);
    }

    /// Unpins a client that has stopped pulling.
    #[inline]
    pub(super) fn tend_pin(&mut self, stream: &Facts, world: &mut World) {
        if let Some(pin) = self.pin.take_if(|pin| pin.expires_at(self.state.config()) <= world.now)
        {
            self.announce(Event::Unpinned { group: &pin.group, reason: "timeout" }, stream, world);
        }
    }

    pub(super) fn pin_deadline(&self) -> Instant {
        self.pin.as_ref().map_or(Instant::NEVER, |pin| pin.expires_at(self.config()))
    }
}
