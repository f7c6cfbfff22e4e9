//! Snapshots, for a replica that lacks what its leader's log no longer has.
//!
//! The laggard pulls one part at a time, and says what it has, so the leader keeps nothing for it and
//! any later leader can go on. No index is fixed beforehand: the snapshot is of the moment of its last
//! part, so a long transfer pins no log. Meanwhile the laggard votes, by its old log, but takes and
//! applies no entries. It could not have won an election anyway, as it lacks a committed entry.

use bytes::Bytes;
use midge_storage::rare;

use super::output::Peer;
use super::{Context, Group, Standing, new_raft};
use crate::limits::{PATIENCE, RETRY};
use crate::log::Log;
use crate::members::Members;
use crate::wire::Body;
use crate::{Export, GroupId, HardState, Machine, Notice, Part, Point, ReplicaId};

/// A part that is on its way counts against the allowance, so it is not asked for again too soon.
const FIRST_WAIT: u64 = 2 * RETRY;

pub(super) struct Import {
    /// A committed entry that the next part's source must have applied. An earlier state could lack
    /// what has been imported, or have what was left out.
    pub floor: Point,
    stage: Stage,
}

enum Stage {
    NeedsCursor,
    Asking {
        request: Request,
        again_at: u64,
        wait: u64,
    },
    Arrived(Part),
    /// With the members, if it is the last.
    Writing(Option<Members>),
}

#[derive(Clone)]
pub(super) struct Request {
    number: u64,
    floor: Point,
    cursor: Bytes,
}

impl Import {
    pub fn new(floor: Point) -> Box<Self> {
        Box::new(Self { floor, stage: Stage::NeedsCursor })
    }

    /// There is a new leader.
    pub fn ask_again(&mut self) {
        if let Stage::Asking { .. } = self.stage {
            rare!("a snapshot goes on under a new leader");
            self.stage = Stage::NeedsCursor;
        }
    }

    /// A write has failed.
    pub fn fail(&mut self) {
        if let Stage::Writing(_) = self.stage {
            rare!("a part of a snapshot fails to be written");
            self.stage = Stage::NeedsCursor;
        }
    }
}

/// The laggard's side.
impl Group {
    pub fn awaits_cursor(&self) -> bool {
        self.import.as_ref().is_some_and(|import| matches!(import.stage, Stage::NeedsCursor))
    }

    pub(super) fn hear_offer(&mut self, leader: Peer, base: Point, cx: &mut Context) {
        if base.index <= self.committed() || self.log().point(base.index) == Some(base) {
            self.append(leader, base, base.index, Vec::new(), cx);
        } else {
            rare!("a laggard with a log of its own needs a snapshot" if self.applied() > 0);
            self.import.get_or_insert_with(|| Import::new(base));
        }
    }

    pub(super) fn take_part(&mut self, number: u64, part: Part) {
        if let Some(import) = &mut self.import
            && matches!(&import.stage, Stage::Asking { request, .. } if request.number == number)
            && part.point.index >= import.floor.index
        {
            import.stage = Stage::Arrived(part);
        }
    }

    pub(super) fn fetch(&mut self, cx: &mut Context, machine: &mut impl Machine) {
        let Some(import) = self.import.as_mut().filter(|_| self.writes.is_idle()) else { return };
        let (request, wait) = match std::mem::replace(&mut import.stage, Stage::NeedsCursor) {
            Stage::Arrived(part) => {
                let (point, members) =
                    (part.point, part.members.as_deref().and_then(Members::decode));
                if machine.import(self.id, part) {
                    **import = Import { floor: point, stage: Stage::Writing(members) };
                    return self.writes.issue_part(cx.tick);
                }
                tracing::error!("Raft group {} was sent a snapshot that it cannot read", self.id);
                // Asked for at once, it would only come again.
                let Some(request) = request(self.id, import, cx, machine) else { return };
                let (again_at, wait) = (cx.tick + PATIENCE, PATIENCE);
                return import.stage = Stage::Asking { request, again_at, wait };
            }
            Stage::NeedsCursor => {
                let Some(request) = request(self.id, import, cx, machine) else { return };
                (request, FIRST_WAIT)
            }
            Stage::Asking { request, again_at, wait } if again_at <= cx.tick => {
                rare!("a part of a snapshot is asked for again");
                (request, PATIENCE.min(2 * wait))
            }
            waiting => return import.stage = waiting,
        };
        let Request { number, floor, cursor } = request.clone();
        import.stage = Stage::Asking { request, again_at: cx.tick + wait, wait };
        if let Standing::Following(leader) = &self.standing {
            self.send((leader.id, leader.address), Body::Fetch { number, floor, cursor }, cx);
        }
    }

    /// A part has been flushed.
    pub(super) fn imported(&mut self, cx: &mut Context) {
        let import = self.import.as_mut().expect("it lasts until its last part is flushed");
        let (stage, point) =
            (std::mem::replace(&mut import.stage, Stage::NeedsCursor), import.floor);
        let Stage::Writing(Some(members)) = stage else { return };
        rare!("a snapshot is installed");
        let hard = HardState { commit: point.index, ..self.hard_state() };
        let leader_id = self.raft.leader_id;
        self.raft = new_raft(self.me(), hard, Log::new(point), cx);
        (self.raft.leader_id, self.import) = (leader_id, None);
        self.adopt(members, cx);
        self.notices.push(Notice::Members);
        if let Standing::Following(leader) = &self.standing {
            self.send((leader.id, leader.address), Body::Appended { index: point.index }, cx);
        }
    }
}

fn request(
    group: GroupId,
    import: &Import,
    cx: &mut Context,
    machine: &mut impl Machine,
) -> Option<Request> {
    let cursor = machine.cursor(group)?.into();
    Some(Request { number: cx.random.u64(..), floor: import.floor, cursor })
}

/// The leader's side.
impl Group {
    pub fn is_asked_for_parts(&self) -> bool {
        matches!(self.standing, Standing::Leading(_))
            && self.contacts.iter().any(|contact| contact.request.is_some())
    }

    /// Answers the requests that it can, and returns how many bytes that took.
    pub fn export(&mut self, cx: &mut Context, machine: &mut impl Machine) -> usize {
        if !self.is_asked_for_parts() {
            return 0;
        }
        let (point, mut bytes) = (self.applied_point(), 0);
        for place in 0..self.contacts.len() {
            let contact = &mut self.contacts[place];
            let request = contact.request.take_if(|request| request.floor.index <= point.index);
            let Some(request) = request else { continue };
            let (data, members) = match machine.export(self.id, &request.cursor, cx.limits.part) {
                Export::Part(data) => (data, None),
                Export::Last(data) => (data, Some(self.members.encode())),
                Export::Refused => continue,
                Export::Pending => {
                    contact.request = Some(request);
                    continue;
                }
            };
            bytes += data.len();
            let (peer, part) = (contact.peer(), Part { point, members, data: data.into() });
            self.send(peer, Body::Part { number: request.number, part }, cx);
        }
        bytes
    }

    pub(super) fn offer_if_needed(&mut self, peer: Peer, cx: &mut Context) {
        let (base, progress) = (self.log().base(), self.raft.prs().get(peer.0.0));
        let is_behind = progress.is_some_and(|progress| progress.next_idx <= base.index);
        if is_behind && matches!(self.standing, Standing::Leading(_)) {
            self.send(peer, Body::Offer { base }, cx);
        }
    }

    pub(super) fn hear_fetch(&mut self, from: ReplicaId, number: u64, floor: Point, cursor: Bytes) {
        // A new leader may not know that much to be committed, nor find out without the laggard.
        self.raft.raft_log.maybe_commit(floor.index, floor.term);
        if let Some(contact) = self.contact(from) {
            contact.request = Some(Box::new(Request { number, floor, cursor }));
        }
    }
}
