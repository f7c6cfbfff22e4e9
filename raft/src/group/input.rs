//! Frames from peers. `raft` trusts its messages, and panics on some that make no sense, so it is
//! given only those that it can take as it stands.

use raft::eraftpb::{Message, MessageType};

use super::output::Peer;
use super::{Context, Group, Standing};
use crate::Address;
use crate::wire::{Body, Frame};

impl Group {
    pub fn receive(&mut self, frame: Frame, address: Address, cx: &mut Context) {
        let Frame { from, to, term, body, .. } = frame;
        let peer = (from, address);
        let is_misplaced = self.members.find(from).is_some_and(|it| it.server != address.server);
        if matches!(self.standing, Standing::Lost) || from == self.me() || is_misplaced {
            return;
        }
        if self.banned.contains(&address.server) {
            return;
        }
        if body == Body::Hail {
            self.doubt(|server| server == address.server, cx);
            let there = self.contacts.iter_mut().find(|it| it.address.server == address.server);
            there.into_iter().for_each(|contact| contact.address = address);
        }
        if to != self.me() {
            // It counts on votes and entries that this replica never had.
            if !matches!(body, Body::Successor { .. }) {
                self.send(peer, Body::Successor { of: to }, cx);
            }
            return;
        }
        if let Some(contact) = self.contact(from) {
            contact.address = address;
        }
        match body {
            Body::Append { previous, commit, floor, entries } => {
                if self.follow(peer, term, cx) {
                    self.hear_progress(commit, floor);
                    self.append(peer, previous, commit, entries, cx);
                }
            }
            Body::Beat(beat) if self.follow(peer, term, cx) => self.hear_beat(peer, beat, cx),
            Body::Offer { base } if self.follow(peer, term, cx) => self.hear_offer(peer, base, cx),
            Body::Part { number, part } if self.follow(peer, term, cx) => {
                self.take_part(number, part)
            }
            Body::TakeOver if self.follow(peer, term, cx) => self.take_over(peer, cx),
            Body::Appended { index } => {
                self.hear_answer(peer, term, Message { index, ..Message::default() }, cx);
            }
            Body::Rejected { index, hint_index: reject_hint, hint_term: log_term } => {
                let message =
                    Message { index, reject: true, reject_hint, log_term, ..Message::default() };
                self.hear_answer(peer, term, message, cx);
            }
            Body::Echo { round, rests_at } if self.hear_follower(peer, term, cx) => {
                self.hear_echo(peer, round, rests_at, cx);
            }
            Body::Fetch { number, floor, cursor } if self.hear_follower(peer, term, cx) => {
                self.hear_fetch(from, number, floor, cursor);
            }
            Body::Canvass { ballot, last, commit } => {
                self.hear_canvass(peer, term, ballot, (last, commit), cx);
            }
            Body::Vote { is_trial, is_granted, commit } => {
                self.hear_vote(peer, term, (is_trial, is_granted), commit, cx);
            }
            Body::Nudge if matches!(self.standing, Standing::Leading(_)) => self.probe(from, cx),
            Body::Nudge if self.is_first_founder() => self.campaign_at_once(cx),
            Body::Nudge => self.send(peer, Body::Farewell, cx),
            Body::Farewell => self.hear_farewell(from, term, cx),
            Body::Successor { of } => self.hear_successor(peer, of, cx),
            // Of an earlier term.
            Body::Beat(_) | Body::Offer { .. } | Body::Part { .. } | Body::TakeOver => {}
            Body::Echo { .. } | Body::Fetch { .. } => {}
            Body::Hail => unreachable!("it is for nobody"),
        }
    }

    /// `message` needs only the fields of its own type.
    pub(super) fn step(
        &mut self,
        peer: Peer,
        (msg_type, term): (MessageType, u64),
        message: Message,
        cx: &mut Context,
    ) {
        let message = Message { msg_type, from: peer.0.0, to: self.raft.id, term, ..message };
        self.feed(message, Some(peer), cx);
    }

    /// The only way by which a message reaches `raft`. `sender` is `None` for one of our own.
    pub(super) fn feed(&mut self, message: Message, sender: Option<Peer>, cx: &mut Context) {
        self.raft.step(message).expect("only proposals are refused");
        self.absorb(sender, cx);
    }
}
