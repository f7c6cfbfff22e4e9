//! One replica: a `raft::Raft`, and all that it leaves to its user.
//!
//! `raft` is never ticked, so its own random timeouts decide nothing, and its loyalty to a leader
//! lasts until it is told to forget that leader. Nor does it hold anything for long: after each step
//! [`Group::absorb`] takes its new entries and its messages.

mod barriers;
mod catch_up;
mod contact;
mod election;
mod following;
mod founding;
mod handover;
mod input;
mod leading;
mod membership;
mod output;
mod report;
#[cfg(test)]
mod tests;
mod writes;

use fastrand::Rng;
use midge_storage::rare;
use raft::{Config, Raft, eraftpb};

use self::catch_up::Import;
use self::contact::Contact;
use self::election::Election;
use self::following::Leader;
use self::leading::Lead;
use self::writes::Writes;
use crate::limits::{AUDIT, LAG};
use crate::log::Log;
use crate::members::Members;
use crate::neighbours::Neighbours;
use crate::outbox::Outbox;
use crate::wire::Body;
use crate::{
    Address, EntryKind, GroupId, HardState, Limits, Machine, Notice, Point, ReplicaId, Role, Saved,
    ServerId,
};

/// How many messages with entries may be on their way to one follower.
const IN_FLIGHT_MAX: usize = 64;

/// What a shard's groups share.
pub(crate) struct Context {
    pub server: ServerId,
    pub limits: Limits,
    pub tick: u64,
    pub random: Rng,
    pub outbox: Outbox,
    pub neighbours: Neighbours,
    /// The weight of all their entries, as of each one's last advance.
    pub unapplied: usize,
    pub retained: usize,
    /// Some group has gained or lost a server.
    pub is_roster_stale: bool,
    pub is_abstaining: bool,
    pub logger: slog::Logger,
}

pub(crate) struct Group {
    id: GroupId,
    raft: Raft<Log>,
    standing: Standing,
    /// As applied.
    members: Members,
    /// The members but for this one.
    contacts: Vec<Contact>,
    /// Empty until it is told.
    assigned: Vec<ServerId>,
    /// Assigned too, but never to vote.
    learners: Vec<ServerId>,
    banned: Vec<ServerId>,
    /// It starts no election of its own.
    is_hesitant: bool,
    writes: Writes,
    import: Option<Box<Import>>,
    /// No member needs the entries up to here.
    floor: u64,
    /// What it counts for in the context.
    unapplied: usize,
    retained: usize,
    /// What the machine last heard, and what it has yet to.
    role: Role,
    is_current: bool,
    notices: Vec<Notice>,
    /// Set as it goes quiet. Being stirred does not put it off, as a stranger can do that.
    audit_at: Option<u64>,
}

enum Standing {
    Electing(Election),
    Following(Leader),
    Leading(Box<Lead>),
    /// See [`Notice::Lost`].
    Lost,
}

impl Group {
    /// `None` if `saved` makes no sense.
    pub fn open(id: GroupId, saved: Saved, cx: &mut Context) -> Option<Self> {
        let Saved { id: replica, hard, applied, members, entries, importing } = saved;
        let is_point = |point: Point| (point.index == 0) == (point.term == 0);
        let mut log = Log::new(applied);
        for entry in entries {
            let (last, point) = (log.last(), entry.point);
            let follows = point.index == last.index + 1 && point.term >= last.term.max(1);
            let is_readable =
                entry.kind == EntryKind::Data || Members::decode(&entry.data).is_some();
            (follows && is_readable).then(|| log.put(entry))?;
        }
        let is_sound = replica.0 != 0
            && is_point(applied)
            && (applied.index > 0 || members.is_empty())
            && hard.commit <= log.last().index
            && importing.is_none_or(|floor| is_point(floor) && floor.term <= hard.term);
        if !is_sound {
            return None;
        }
        let members =
            if members.is_empty() { Members::default() } else { Members::decode(&members)? };
        rare!("a snapshot goes on after a restart" if importing.is_some());
        // A state from before the group had a log is the only one that no write has given a term.
        let hard = HardState { term: hard.term.max(log.last().term), ..hard };
        let mut group = Self {
            id,
            raft: new_raft(replica, hard, log, cx),
            standing: Standing::Electing(Election::default()),
            members: Members::default(),
            contacts: Vec::new(),
            assigned: Vec::new(),
            learners: Vec::new(),
            banned: Vec::new(),
            is_hesitant: false,
            writes: Writes::new(hard),
            import: importing.map(Import::new),
            floor: 0,
            unapplied: 0,
            retained: 0,
            role: Role::Leaderless,
            is_current: false,
            notices: Vec::new(),
            audit_at: None,
        };
        group.adopt(members, cx);
        group.await_turn(None, 1, cx);
        Some(group)
    }

    pub fn close(mut self, cx: &mut Context) {
        self.writes = Writes::new(self.hard_state());
        self.tell_all(Body::Farewell, cx);
        cx.unapplied -= self.unapplied;
        cx.retained -= self.retained;
        cx.is_roster_stale = true;
    }

    /// Does what its input has made due, and tells the machine.
    pub fn advance(&mut self, cx: &mut Context, machine: &mut impl Machine) {
        // A leader that has been deposed must hear so before it is given its successor's entries.
        self.announce(machine);
        if !matches!(self.standing, Standing::Lost) {
            self.apply(cx, machine);
            self.campaign_if_due(cx);
            self.lead(cx);
            self.write(cx, machine);
            self.fetch(cx, machine);
            self.announce(machine);
        }
        let spare = self.floor.min(self.applied());
        self.raft.mut_store().truncate_while(|_, index| index <= spare);
        self.weigh(cx);
    }

    pub fn tick(&mut self, cx: &mut Context) {
        match self.standing {
            Standing::Electing(_) => self.outlive_partner(cx),
            Standing::Following(_) => self.watch_leader(cx),
            Standing::Leading(_) => self.tick_lead(cx),
            Standing::Lost => {}
        }
    }

    /// Asked after a tick. If it returns true, it needs no more until something stirs it.
    pub fn fall_quiet(&mut self, cx: &mut Context) -> bool {
        // A follower waits longer, as its leader's audit serves for both.
        let audits = match &self.standing {
            Standing::Lost => return true,
            _ if !self.writes.is_idle() || self.import.is_some() => return false,
            Standing::Following(leader) if leader.is_resting => 2,
            Standing::Leading(_) if self.may_rest(cx) => 1,
            _ => return false,
        };
        self.audit_at.get_or_insert_with(|| cx.tick + audits * AUDIT + cx.random.u64(..AUDIT / 2));
        self.raft.maybe_free_inflight_buffers();
        self.raft.mut_store().shrink();
        true
    }

    /// Returns whether it was due, and has woken.
    pub fn audit(&mut self, cx: &Context) -> bool {
        let is_due = self.audit_at.take_if(|at| *at <= cx.tick).is_some();
        if is_due {
            rare!("a quiet group is audited");
            self.doubt(|_| true, cx);
        }
        is_due
    }

    /// Expects a sign of life from the peers on these servers, if they rest.
    fn doubt(&mut self, is_doubted: impl Fn(ServerId) -> bool, cx: &Context) {
        let doubted = self.contacts.iter_mut().filter(|contact| is_doubted(contact.address.server));
        doubted.for_each(|contact| contact.wake(cx.tick));
        if let Standing::Following(leader) = &mut self.standing
            && leader.is_resting
            && is_doubted(leader.address.server)
        {
            leader.expect(cx.tick);
        }
    }

    /// A shard, or all of a server's, is no longer what it was. Returns whether that matters here.
    pub fn lose(&mut self, lost: Address, cx: &mut Context) -> bool {
        let is_there = |address: Address| address == lost || Address::all(address.server) == lost;
        let contact = self.contacts.iter_mut().find(|contact| is_there(contact.address));
        let id = contact.map(|contact| contact.lose(cx.tick));
        match (&self.standing, id) {
            (Standing::Following(leader), _) if is_there(leader.address) => self.forget_leader(cx),
            (Standing::Leading(_), Some(id)) => self.stop_streaming(id, cx),
            _ => return false,
        }
        true
    }

    /// A shard of this server is heard, which was not. Returns whether that matters here.
    pub fn regain(&mut self, server: ServerId, cx: &mut Context) -> bool {
        let is_missed =
            |contact: &Contact| contact.address == Address::all(server) && !contact.is_resting;
        let is_missed = self.contacts.iter().any(is_missed);
        match self.standing {
            Standing::Electing(_) if is_missed => self.try_again_soon(cx),
            Standing::Leading(_) if is_missed || self.missing().any(|it| it == server) => {}
            _ => return false,
        }
        true
    }

    /// Those that may count on hearing from this shard.
    pub fn servers(&self) -> impl Iterator<Item = ServerId> {
        let members = self.members.list.iter().map(|member| member.server);
        members.chain(self.assigned.iter().chain(&self.learners).copied())
    }

    pub fn retained(&self) -> usize {
        self.retained
    }

    /// Drops applied entries, though a peer may need them, until they weigh no more than this.
    pub fn retain(&mut self, weight: usize, cx: &mut Context) {
        let applied = self.applied();
        self.raft.mut_store().truncate_while(|log, _| log.weight(0..applied) > weight);
        self.weigh(cx);
    }

    fn apply(&mut self, cx: &mut Context, machine: &mut impl Machine) {
        while self.import.is_none()
            && self.applied() < self.committed().min(self.raft.raft_log.persisted)
        {
            let index = self.applied() + 1;
            let entry = self.log().get(index).expect("what is not applied is kept").clone();
            machine.apply(self.id, &entry);
            self.raft.commit_apply(index);
            if entry.kind == EntryKind::Members {
                self.adopt(Members::decode(&entry.data).expect("it was checked as it came"), cx);
                self.notices.push(Notice::Members);
                // So that a restart does not forget who votes.
                self.writes.owe();
            }
        }
    }

    fn announce(&mut self, machine: &mut impl Machine) {
        let role = match &self.standing {
            Standing::Leading(_) if self.is_established() => Role::Leading,
            Standing::Following(leader) => Role::Following(leader.address.server),
            _ => Role::Leaderless,
        };
        if std::mem::replace(&mut self.role, role) != role {
            machine.notice(self.id, Notice::Role(role));
        }
        let is_current = match &self.standing {
            Standing::Following(leader) if self.import.is_none() => match leader.commit {
                Some(commit) => commit <= self.applied() + if self.is_current { LAG } else { 0 },
                None => self.is_current,
            },
            _ => role == Role::Leading,
        };
        if std::mem::replace(&mut self.is_current, is_current) != is_current {
            machine.notice(self.id, Notice::Current(is_current));
        }
        self.notices.drain(..).for_each(|notice| machine.notice(self.id, notice));
    }

    fn weigh(&mut self, cx: &mut Context) {
        let (log, applied) = (self.log(), self.applied());
        let (unapplied, retained) = (log.weight(applied..u64::MAX), log.weight(0..applied));
        cx.unapplied = cx.unapplied + unapplied - std::mem::replace(&mut self.unapplied, unapplied);
        cx.retained = cx.retained + retained - std::mem::replace(&mut self.retained, retained);
    }

    fn me(&self) -> ReplicaId {
        ReplicaId(self.raft.id)
    }

    fn log(&self) -> &Log {
        self.raft.store()
    }

    fn applied(&self) -> u64 {
        self.raft.raft_log.applied
    }

    fn applied_point(&self) -> Point {
        self.log().point(self.applied()).expect("nothing after it is dropped")
    }

    fn committed(&self) -> u64 {
        self.raft.raft_log.committed
    }

    fn hard_state(&self) -> HardState {
        let vote = Some(self.raft.vote).filter(|vote| *vote != raft::INVALID_ID).map(ReplicaId);
        HardState { term: self.raft.term, vote, commit: self.committed() }
    }
}

/// It has no members yet. All of `log` counts as flushed, and its base as applied.
fn new_raft(id: ReplicaId, hard: HardState, log: Log, cx: &Context) -> Raft<Log> {
    let config = Config {
        id: id.0,
        max_size_per_msg: cx.limits.batch as u64,
        max_inflight_msgs: IN_FLIGHT_MAX,
        check_quorum: true,
        pre_vote: true,
        // A heartbeat that wants no answer is cheaper.
        skip_bcast_commit: true,
        ..Config::default()
    };
    let (vote, commit) = (hard.vote.map_or(0, |id| id.0), hard.commit.max(log.base().index));
    let mut raft = Raft::new(&config, log, &cx.logger).expect("the configuration is valid");
    raft.load_state(&eraftpb::HardState { term: hard.term, vote, commit, ..Default::default() });
    raft
}
