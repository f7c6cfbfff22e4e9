//! The directory of a server in a cluster.
//!
//! The metadata, a Raft group of all the servers, has a record of what each stream should be and
//! where. Its [leader] decides on changes. Every server applies them, and brings its own
//! replicas in line. Nothing else is ordered, so whatever is cut short is taken up again from the
//! records.

mod calls;
mod canvass;
mod catalog;
mod gauges;
mod inquiries;
mod leader;
mod letter;
mod log;
mod newcomers;
mod record;
mod replicas;
mod report;
mod roll;
mod siting;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use midge_raft::ServerId;
use midge_shards::Instant;
use midge_storage::StreamKey;
use tracing::{error, info, warn};

use self::calls::Stage;
use self::canvass::{Canvass, Debt};
use self::catalog::Catalog;
use self::gauges::Gauges;
use self::inquiries::{Inquiry, Listing, Purpose};
use self::leader::{Leader, Sequel};
pub use self::letter::Letter;
use self::log::{Changes, Reader};
use self::newcomers::Newcomer;
use self::record::Record;
use self::replicas::{Early, Replica};
use self::roll::Standing;
use super::premises::Premises;
use crate::auth::exchange::Policy;
use crate::jetstream::api::{Call, Tally};
use crate::jetstream::context::{Context, World};
use crate::jetstream::groups::{GroupId, News, Role, Seat};
use crate::jetstream::memo::{Notice, StreamId};
use crate::jetstream::meter::Allowance;

/// How often letters are repeated, and patience is measured.
const TICK: Duration = Duration::from_millis(250);

pub struct Clustered {
    pub(super) premises: Premises,
    /// By name, the accounts that have streams or have made calls.
    tenants: BTreeMap<String, Tenant>,

    /// The metadata's, from the first turn on.
    key: Option<StreamKey>,
    /// Of its group, since it was last followed.
    has_news: bool,
    reader: Reader,
    catalog: Catalog,
    /// The catalog has all that was committed before this server started.
    is_current: bool,
    /// It has been elected, and leads once it has read all.
    is_elected: bool,
    leader: Option<Leader>,

    replicas: BTreeMap<GroupId, Replica>,
    groups: BTreeMap<StreamId, GroupId>,
    /// By account and name.
    newcomers: BTreeMap<(String, String), Newcomer>,
    /// What the streams that are led here have reached.
    seated: BTreeMap<GroupId, Seat>,
    /// Those that have given this server up.
    estranged: BTreeSet<GroupId>,
    /// Those whose only replica was here, and was missing from a damaged store.
    casualties: Vec<GroupId>,
    early: Vec<Early>,
    gauges: Gauges,

    queue: VecDeque<(Box<Call>, Stage)>,
    /// Those that wait for their turn with the leader.
    creates: VecDeque<Box<Call>>,
    inquiries: BTreeMap<u64, Inquiry>,
    listings: BTreeMap<u64, Listing>,
    canvasses: BTreeMap<u64, Canvass>,
    debts: Vec<Debt>,

    last_number: u64,
    next_tick: Instant,
    /// Of the table of servers, at the last tick.
    changes: u64,
    is_stopped: bool,
}

#[derive(Default)]
struct Tenant {
    tally: Arc<Tally>,
    allowance: Arc<Allowance>,
}

impl Tenant {
    fn follow(&self, name: &str, policy: &Policy) {
        let account = policy.accounts.find(name).and_then(|id| policy.accounts.get(id));
        self.allowance.follow(account.and_then(|account| account.jetstream.as_ref()));
    }
}

impl Clustered {
    pub(super) fn new(premises: Premises) -> Self {
        Self {
            premises,
            tenants: BTreeMap::new(),
            key: None,
            has_news: false,
            reader: Reader::new(),
            catalog: Catalog::default(),
            is_current: false,
            is_elected: false,
            leader: None,
            replicas: BTreeMap::new(),
            groups: BTreeMap::new(),
            newcomers: BTreeMap::new(),
            seated: BTreeMap::new(),
            estranged: BTreeSet::new(),
            casualties: Vec::new(),
            early: Vec::new(),
            gauges: Gauges::default(),
            queue: VecDeque::new(),
            creates: VecDeque::new(),
            inquiries: BTreeMap::new(),
            listings: BTreeMap::new(),
            canvasses: BTreeMap::new(),
            debts: Vec::new(),
            last_number: 0,
            next_tick: Instant::ZERO,
            changes: 0,
            is_stopped: false,
        }
    }

    pub(super) fn adopt_policy(&mut self, policy: &Policy) {
        for (name, tenant) in &self.tenants {
            tenant.follow(name, policy);
        }
    }

    pub(super) fn hear(&mut self, notice: Notice, cx: &mut Context) {
        let world = &mut cx.world;
        match notice {
            Notice::Call(call) => self.admit(call, world),
            Notice::Answered { to, number, outcome } => {
                Letter::Answered(number, outcome).post(to, world)
            }
            Notice::Seated(id, seat) => self.hear_seated(id, seat, cx),
            Notice::Restored(id, is_whole) => {
                if let Some(&group) = self.groups.get(&id) {
                    self.tell_leader(Letter::Restored(group, is_whole), cx);
                }
            }
            Notice::Left(id) => self.hear_left(id, world),
            // A newcomer that has been purged.
            Notice::Changed(id, Ok(None)) => self.forget_newcomer(id),
            Notice::Changed(..) | Notice::Listed(..) | Notice::Traffic(..) => {}
        }
    }

    pub fn hear_letter(&mut self, from: ServerId, letter: Letter, cx: &mut Context) {
        let world = &mut cx.world;
        match letter {
            Letter::Call(relayed) => {
                self.queue.extend(relayed.into_call(world).map(|it| (it.into(), Stage::Arrived)));
            }
            Letter::Seated(seat) => {
                if self.catalog.streams.contains_key(&seat.group) {
                    self.gauges.leaders.insert(seat.group, from);
                }
                self.leader.iter_mut().for_each(|leader| leader.settle(&seat, cx));
            }
            Letter::Vacated(seat) => {
                self.leader.iter_mut().for_each(|leader| leader.pardon(from, &seat, cx));
            }
            Letter::Adopt { charter, applied } => {
                if let Some(leader) = &mut self.leader {
                    leader.adopt(from, *charter, applied, cx);
                }
            }
            Letter::Restored(group, is_whole) => {
                self.leader.iter_mut().for_each(|leader| leader.restored(group, is_whole, cx));
            }
            Letter::Answered(number, outcome) => self.hear_answer(from, number, outcome, cx),
            Letter::Question(number, question) => self.hear_question(from, number, question, world),
            Letter::Statement(number, it) => self.hear_statement(from, number, it, world),
            Letter::Reading(reading) => self.hear_reading(from, reading),
        }
    }

    /// Of the metadata group.
    pub fn hear_news(&mut self, news: News, cx: &mut Context) {
        self.has_news = true;
        match news {
            News::Role(role) => {
                self.resign(&mut cx.world);
                self.is_elected = role == Role::Leading;
                if let Role::Following(leader) = role
                    && let Some(leader) = cx.world.cluster.server(leader)
                {
                    info!(
                        "JetStream cluster new metadata leader: {}/{}",
                        leader.name, leader.cluster
                    );
                }
            }
            News::HandoverFailed => self.leader.iter_mut().for_each(|it| it.stay(&mut cx.world)),
            _ => {}
        }
    }

    /// Follows the storage's poll.
    #[inline]
    pub fn follow_metadata(&mut self, cx: &mut Context) {
        (self.has_news, self.reader.has_more) = (false, false);
        let Some(key) = self.key.filter(|_| !self.is_stopped) else { return };
        self.reader.follow_rebuild(key, cx.storage);
        if self.reader.is_behind(key, cx.storage)
            && !cx.groups.is_importing(key)
            && let Some(changes) = self.reader.read(key, cx.storage)
        {
            self.apply(key, changes, cx);
        }
        if self.is_elected && cx.groups.is_leading(key) && !self.reader.is_behind(key, cx.storage) {
            self.take_lead(key, cx);
        }
        while let Some(sequel) =
            self.leader.as_mut().and_then(|it| it.next_due(self.reader.applied, cx))
        {
            self.proceed(sequel, &mut cx.world);
        }
        if !self.creates.is_empty() {
            self.take_creates(cx);
        }
        if !self.debts.is_empty() {
            self.pay_debts(&mut cx.world);
        }
    }

    #[inline]
    pub(super) fn work(&mut self, cx: &mut Context) {
        if self.key.is_none() {
            self.key = cx.groups.metadata();
            // An answer to an earlier run is not to be taken for one to this.
            self.last_number += cx.world.random.u64(..1 << 62);
        }
        if self.changes != cx.world.cluster.changes() {
            (self.changes, self.next_tick) = (cx.world.cluster.changes(), Instant::ZERO);
            self.gauges.next_refresh = Instant::ZERO;
        }
        if self.next_tick <= cx.world.now {
            self.tick(cx);
        }
        if !self.queue.is_empty() {
            self.take_calls(cx);
        }
    }

    #[inline]
    pub(super) fn deadline(&self) -> Instant {
        let has_work = !self.queue.is_empty() || self.has_news || self.reader.has_more;
        if has_work { Instant::ZERO } else { self.next_tick }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.queue.is_empty()
            && self.creates.is_empty()
            && self.canvasses.is_empty()
            && self.inquiries.is_empty()
            && self.leader.as_ref().is_none_or(Leader::is_idle)
    }

    /// The store is about to be closed.
    pub fn stop(&mut self, world: &mut World) {
        self.resign(world);
        self.queue.extend(self.creates.drain(..).map(|call| (call, Stage::Arrived)));
        self.is_stopped = true;
    }

    fn tick(&mut self, cx: &mut Context) {
        self.next_tick = cx.world.now + TICK;
        if self.is_stopped {
            return;
        }
        self.gauge(&mut cx.world);
        self.tend_inquiries(cx);
        self.tend_canvasses(&mut cx.world);
        self.deliver_early(&mut cx.world);
        self.repeat_seated(cx);
        if self.is_current {
            self.offer_newcomers(cx);
            self.tell_vacated(cx);
        }
        if let Some(leader) = &mut self.leader {
            leader.tend(&self.gauges, cx);
        }
    }

    fn apply(&mut self, key: StreamKey, Changes { removed, records }: Changes, cx: &mut Context) {
        for &group in &removed {
            self.catalog.remove(group);
            self.gauges.forget(group);
        }
        let (was_current, was_removed) = (self.is_current, self.is_removed(&cx.world));
        let (mut changed, mut has_new_roll) = (BTreeSet::from_iter(removed), false);
        for record in records {
            match &record {
                Record::Stream(record) => _ = changed.insert(record.group()),
                Record::Roll(_) => has_new_roll = true,
                Record::Mark => {}
            }
            self.catalog.put(record);
        }

        let me = cx.world.cluster.me();
        let own = self.catalog.roll.servers.get(&me.name);
        self.is_current |= own.is_some_and(|own| own.boot == me.boot);
        if has_new_roll && own.is_some_and(|own| own.standing != Standing::Removed) {
            cx.groups.assign(key, &self.catalog.roll.seat());
        }
        if self.is_removed(&cx.world) && !was_removed {
            warn!("This server has been removed from the JetStream cluster, until it is restarted");
        }
        let becomes_current = self.is_current && !was_current;
        if becomes_current {
            self.casualties = self.find_casualties(&cx.world);
            changed.extend(self.catalog.streams.keys().chain(self.replicas.keys()));
            self.next_tick = Instant::ZERO;
        }
        changed.into_iter().for_each(|group| self.follow(group, &mut cx.world));
        if becomes_current {
            self.stream_troubles().for_each(|trouble| error!("{}", trouble.sentence));
        }
        self.deliver_early(&mut cx.world);
    }

    /// By the operator, since it started.
    fn is_removed(&self, world: &World) -> bool {
        self.is_current && !self.catalog.roll.is_active(&world.cluster.me().name)
    }

    fn take_lead(&mut self, key: StreamKey, cx: &mut Context) {
        self.is_elected = false;
        let mut leader = Leader::new(key, &self.reader, self.catalog.clone(), cx);
        leader.tend(&self.gauges, cx);
        self.leader = Some(leader);
        cx.world.serve_api(true);
        let unconfirmed = self.catalog.streams.values().filter(|record| record.former.is_some());
        for record in unconfirmed.cloned().collect::<Vec<_>>() {
            self.inquire(record, Purpose::Confirm(None), &mut cx.world);
        }
    }

    fn resign(&mut self, world: &mut World) {
        if let Some(leader) = self.leader.take() {
            world.serve_api(false);
            leader.resign(world);
        }
    }

    /// What the leader decided on has been committed, and what it read was current.
    fn proceed(&mut self, sequel: Sequel, world: &mut World) {
        match sequel {
            Sequel::Read(call) => self.queue.push_back((call, Stage::Confirmed)),
            Sequel::Answer(call, outcome) => call.answer(world, outcome),
            Sequel::Show(call, record) => self.inquire(record, Purpose::Show(call), world),
            Sequel::Confirm(call, record) => {
                self.inquire(record, Purpose::Confirm(Some(call)), world)
            }
            Sequel::Updated(call, outcome) => inquiries::show(call, outcome, world),
            Sequel::Canvass(call, question, servers) => {
                self.canvass(call, question, servers, world)
            }
        }
    }

    fn tenant(&mut self, account: &str) -> &Tenant {
        if !self.tenants.contains_key(account) {
            self.tenants.insert(account.into(), Tenant::default());
        }
        &self.tenants[account]
    }

    /// Numbers replicas, inquiries, listings and canvasses.
    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }
}
