//! Lanes: connections of a shard's own to another midge, so that one route can use many cores.
//!
//! A shard with much to send writes it to its lane, in runs, and the route's main connection gets only
//! a cue for each. The peer reads a run when it meets that cue, and beside other runs. So the main
//! connection still holds the order, and says by its [`Ledger`] what has to wait for what.

mod detour;
mod ledger;

use std::collections::BTreeMap;

use midge_shards::{Instant, ShardId, SocketId};

use super::Far;
use super::names::Name;
use super::roster::LinkId;
use crate::accounts::AccountId;
use crate::auth::exchange::Peer;
use crate::protocol::link::Cue;
use crate::routing::Router;
pub(super) use detour::Detour;
use detour::Stretch;
pub use ledger::Cause;
use ledger::Ledger;

/// For how many turns after another shard's run a main connection's own shard keeps to its lane.
const SHARED_TURNS: u64 = 64;

/// What a link has to do with lanes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Part {
    #[default]
    None,
    /// A route's connection that may have some.
    Main,
    /// This shard's lane beside that connection.
    Lane(Peer),
}

/// What the router keeps for a link's [`Part`].
pub enum PartState {
    None,
    Main { ledger: Box<Ledger>, shared_until: u64 },
    Lane { main: Peer, run: Option<Run> },
}

/// It takes further messages while this stays the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Run {
    /// The peer has been told of its interest.
    account: AccountId,
    /// As [`Outbound::mark`](crate::routing::outbound::Outbound::mark) has it for the main
    /// connection's shard.
    mark: u64,
}

#[derive(Default)]
pub struct Lanes {
    /// The bytes in a row, for one shard's routes, that are worth a run. `None` without lanes.
    bulk: Option<usize>,
    /// This shard's, by their main connections' tags.
    by_tag: BTreeMap<Name, LinkId>,
    /// Main connections that this shard has lacked a lane for.
    wanted: Vec<Peer>,
    /// By shard.
    stretches: Vec<Stretch>,
    /// The lanes with a run under way, and the main connections that have cued one of this shard's.
    running: Vec<SocketId>,
    unstamped: Vec<SocketId>,
    /// `None` for this shard's own input.
    cause: Option<Cause>,
    turn: u64,
}

impl Lanes {
    #[inline]
    pub fn are_on(&self) -> bool {
        self.bulk.is_some()
    }

    #[inline]
    pub fn awaits_stamp(&self) -> bool {
        !self.unstamped.is_empty()
    }

    fn find(&mut self, tag: Name, main: impl FnOnce() -> Peer) -> Option<LinkId> {
        let lane = self.by_tag.get(&tag).copied();
        if lane.is_none()
            && let main = main()
            && !self.wanted.contains(&main)
        {
            self.wanted.push(main);
        }
        lane
    }
}

impl Router {
    pub fn set_lane_bulk(&mut self, bulk: Option<usize>) {
        self.far.lanes.bulk = bulk;
    }

    /// Says where the messages that are routed next come from.
    #[inline]
    pub fn set_cause(&mut self, cause: Option<Cause>) {
        self.far.lanes.cause = cause;
        self.outbound.interrupt_here();
    }

    /// A main connection that this shard would use a lane for.
    #[inline]
    pub fn next_wanted_lane(&mut self) -> Option<Peer> {
        self.far.lanes.wanted.pop()
    }

    /// For a link that joins. Its tag stands as the origin of its interest, by which other shards
    /// tell one route's from another's.
    pub(super) fn take_part(&mut self, socket: SocketId, part: Part) -> (Name, PartState) {
        let (main, state) = match part {
            Part::None => return (Name::NONE, PartState::None),
            Part::Main => {
                let main = Peer { shard: self.outbound.port.id(), socket };
                (main, PartState::Main { ledger: Box::default(), shared_until: 0 })
            }
            Part::Lane(main) => (main, PartState::Lane { main, run: None }),
        };
        (self.far.names.hold(&tag(main)), state)
    }

    /// For a link that has joined or left.
    pub(super) fn file_lane(&mut self, id: LinkId) {
        let (link, by_tag) = (&self.far.roster[id], &mut self.far.lanes.by_tag);
        if link.socket.is_none() {
            by_tag.retain(|_, lane| *lane != id);
        } else if matches!(link.part, PartState::Lane { .. }) {
            by_tag.insert(link.origin, id);
        }
    }

    /// Comes before each message for a link that has a part. Returns the connection that it takes.
    #[inline(never)]
    pub(super) fn clear_way(
        &mut self,
        id: LinkId,
        account: AccountId,
        may_divert: bool,
        far: &mut impl Far,
    ) -> Option<SocketId> {
        let (roster, lanes) = (&mut self.far.roster, &mut self.far.lanes);
        let (socket, shard) = (roster[id].socket?, self.outbound.port.id());
        let PartState::Main { shared_until, .. } = roster[id].part else {
            return self.join_run(id, account, far);
        };
        // Among cues, our own messages would make the peer take the runs one at a time.
        if may_divert
            && lanes.cause.is_none()
            && lanes.turn < shared_until
            && let Some(lane) = lanes.find(roster[id].origin, || Peer { shard, socket })
            && roster[lane].socket.is_some_and(|it| !far.has_failed(it))
        {
            return self.join_run(lane, account, far);
        }
        if let PartState::Main { ledger, .. } = &mut roster[id].part
            && let Some(count) = ledger.settle(lanes.cause, None)
        {
            far.cue(socket, Cue::Wait(count));
            self.outbound.interrupt_here();
        }
        Some(socket)
    }

    fn join_run(&mut self, id: LinkId, account: AccountId, far: &mut impl Far) -> Option<SocketId> {
        let link = &mut self.far.roster[id];
        let (Some(socket), &mut PartState::Lane { main, ref mut run }) =
            (link.socket, &mut link.part)
        else {
            return None;
        };
        let next = Run { account, mark: self.outbound.mark(main.shard) };
        match run.replace(next) {
            Some(before) if before == next => return Some(socket),
            Some(_) => far.cue(socket, Cue::End),
            None => self.far.lanes.running.push(socket),
        }
        far.cue(socket, Cue::Begin);
        let lane = Peer { shard: self.outbound.port.id(), socket };
        if main.shard == lane.shard {
            self.cue_run(main.socket, lane, account, far);
        } else {
            self.outbound.announce_run(main, lane, account);
        }
        Some(socket)
    }

    /// Gives a run of `lane` its place in a main connection of this shard.
    pub(super) fn cue_run(
        &mut self,
        main: SocketId,
        lane: Peer,
        account: AccountId,
        far: &mut impl Far,
    ) {
        let Some(id) = self.far.roster.find(main) else { return };
        self.bring_up_to_date(far);
        self.finish_telling(id, account, far);
        let PartState::Main { ledger, shared_until } = &mut self.far.roster[id].part else {
            return;
        };
        let lanes = &mut self.far.lanes;
        if let Some(count) = ledger.settle(lanes.cause, Some(lane)) {
            far.cue(main, Cue::Wait(count));
        }
        far.cue(main, Cue::Run(lane));
        ledger.enter(lane, lanes.cause);
        match lanes.cause {
            Some(_) => *shared_until = lanes.turn + SHARED_TURNS,
            None if lanes.unstamped.contains(&main) => {}
            None => lanes.unstamped.push(main),
        }
    }

    /// Comes after a turn's last message.
    pub(super) fn end_runs(&mut self, far: &mut impl Far) {
        self.far.lanes.turn += 1;
        while let Some(socket) = self.far.lanes.running.pop() {
            if let Some(id) = self.far.roster.find(socket)
                && let PartState::Lane { run, .. } = &mut self.far.roster[id].part
            {
                *run = None;
                far.cue(socket, Cue::End);
            }
        }
    }

    pub(in crate::routing) fn stamp_runs(&mut self, stamp: Instant) {
        while let Some(socket) = self.far.lanes.unstamped.pop() {
            if let Some(id) = self.far.roster.find(socket)
                && let PartState::Main { ledger, .. } = &mut self.far.roster[id].part
            {
                ledger.stamp(stamp);
            }
        }
    }
}

/// No cluster's name can be the same, as it starts with a space.
fn tag(Peer { shard, socket: SocketId { slot, generation } }: Peer) -> Vec<u8> {
    [&b" "[..], &shard.0.to_le_bytes(), &slot.to_le_bytes(), &generation.to_le_bytes()].concat()
}

fn tagged(tag: &[u8]) -> Peer {
    let number = |at: usize| u32::from_le_bytes(*tag[at..].first_chunk().expect("it is a tag"));
    let socket = SocketId { slot: number(3), generation: number(7) };
    Peer { shard: ShardId(u16::from_le_bytes([tag[1], tag[2]])), socket }
}
