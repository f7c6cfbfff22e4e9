//! Requests for messages, answers to flow control, and the host's signals.

use midge_storage::StreamKey;

use super::{Consumer, Outlet, Turn};
use crate::jetstream::Signal;
use crate::jetstream::api::needs_higher_level;
use crate::jetstream::config::AckPolicy;
use crate::jetstream::consumer::lobby::Caller;
use crate::jetstream::consumer::request::Request;
use crate::jetstream::consumer::roster::Member;
use crate::jetstream::consumer::send::{Status, inbox_of};
use crate::jetstream::context::{Context, World};
use crate::jetstream::groups::Barrier;
use crate::protocol::Message;
use crate::subject::tokens;

impl Consumer {
    pub fn handle_pull(&mut self, message: &Message, turn: &mut Turn, cx: &mut Context) {
        let Some(inbox) = inbox_of(message) else { return };
        // It may have been on its way to the last consumer that had this inlet.
        if tokens(message.subject).last() != Some(self.config().name.as_bytes()) {
            self.sender.status(inbox, Status::absent(&cx.world), &mut cx.world);
        } else if message.headers_len > 0 && needs_higher_level(message) {
            self.sender.status(inbox, Status::LevelTooLow, &mut cx.world);
        } else {
            self.admit(inbox, &message.body[message.headers_len..], turn, cx);
        }
    }

    pub fn handle_flow(&mut self, message: &Message, turn: &mut Turn, world: &mut World) {
        let config = self.state.config();
        if let Outlet::Push(push) = &mut self.outlet
            && push.answered(message.subject, config.deliver_subject.as_bytes(), self.sender, world)
            && config.ack_policy == AckPolicy::FlowControl
        {
            self.acknowledge_flow(message, turn, world);
        }
    }

    pub fn handle_signal(&mut self, signal: Signal, world: &mut World) {
        match signal {
            Signal::InterestChanged => self.check_interest(world),
            Signal::Hold => self.pace.hold(world.now),
            Signal::Release => self.pace.release(),
        }
    }

    pub(super) fn admit(
        &mut self,
        inbox: &[u8],
        payload: &[u8],
        turn: &mut Turn,
        cx: &mut Context,
    ) {
        self.activity.touch(cx.world.now);
        let outcome = self.barrier_to_await(cx).and_then(|barrier| match barrier {
            None => self.try_admit(inbox, payload, turn, cx),
            Some(barrier) if self.lobby.enter(barrier, inbox, payload) => Ok(()),
            Some(_) => Err(Status::TooManyWaiting),
        });
        if let Err(status) = outcome {
            self.sender.status(inbox, status, &mut cx.world);
        }
    }

    /// `None` if a pull that comes now need not wait in the lobby.
    fn barrier_to_await(&self, cx: &mut Context) -> Result<Option<Barrier>, Status<'static>> {
        let Some(key) = self.replica(cx) else { return Ok(None) };
        let barrier = cx.groups.barrier(key).ok_or(Status::LeadershipChange)?;
        let may_pass = self.lobby.is_empty() && cx.groups.has_passed(key, barrier);
        Ok((!may_pass).then_some(barrier))
    }

    /// `None` on a standalone server.
    fn replica(&self, cx: &Context) -> Option<StreamKey> {
        cx.groups.key(self.journal.group()?)
    }

    /// Admits the pulls whose wait in the lobby is over. Returns whether some are left for next turn.
    pub(super) fn admit_confirmed(&mut self, turn: &mut Turn, cx: &mut Context) -> bool {
        let Some(key) = self.replica(cx) else { return false };
        while self.lobby.barrier().is_some_and(|barrier| cx.groups.has_passed(key, barrier)) {
            if turn.spend().is_err() {
                return true;
            }
            let Caller { inbox, request, .. } = self.lobby.pop().expect("it has a barrier");
            if let Err(status) = self.try_admit(&inbox, &request, turn, cx) {
                self.sender.status(&inbox, status, &mut cx.world);
            }
        }
        false
    }

    pub(super) fn clear_lobby(&mut self, is_deleted: bool, world: &mut World) {
        while let Some(caller) = self.lobby.pop() {
            let status = if is_deleted { Status::Deleted } else { Status::LeadershipChange };
            self.sender.status(&caller.inbox, status, world);
        }
    }

    fn try_admit(
        &mut self,
        inbox: &[u8],
        payload: &[u8],
        turn: &mut Turn,
        cx: &mut Context,
    ) -> Result<(), Status<'static>> {
        let Outlet::Pull(pulls) = &self.outlet else { return Err(Status::PushBased) };
        let waiting = pulls.len();
        let mut request = Request::read(payload, self.config())?;
        let claim = request.take_claim(self.config());
        if let Some(claim) = &claim {
            self.check_pin(claim, cx.world.now)?;
        }
        let waiting_max = self.config().max_waiting as usize;
        // Its answer depends on the pulls before it, so those get what they can first.
        let has_rivals = waiting >= waiting_max || (request.no_wait && waiting > 0);
        if has_rivals {
            self.advance_count(turn.stream, cx);
            self.serve_outlet(turn, cx);
        }
        let available = request.no_wait.then(|| self.available(turn.stream, cx));
        let (Outlet::Pull(pulls), world) = (&mut self.outlet, &mut cx.world) else {
            return Err(Status::PushBased);
        };
        if has_rivals {
            pulls.prune(self.sender, world);
        }
        if available.is_some_and(|count| (1..pulls.demand()).contains(&count)) {
            return Err(Status::RequestsPending);
        }
        if pulls.len() < waiting_max {
            pulls.add(inbox, &request, claim, turn.intake, world.now);
        } else if available == Some(0) && request.expires.0 == 0 {
            return Err(Status::NoMessages);
        } else if request.idle_heartbeat.0 == 0 {
            // A client that expects heartbeats misses them and so backs off. Told, it would not.
            return Err(Status::TooManyWaiting);
        }
        Ok(())
    }
}
