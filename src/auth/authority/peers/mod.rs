//! Tells the system account how this server fares, and keeps accounts' limits together with the
//! other servers that share it.
//!
//! Each server tells the others its own counts, and admits by the sum. Nobody asks first, so two
//! can admit at once; the surplus is closed when they hear of each other.

mod bulletin;
mod census;
mod news;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use jiff::Timestamp;
use midge_shards::Instant;
use tracing::{debug, warn};

use self::bulletin::Bulletin;
use self::census::{Census, Headcount};
pub use self::news::subjects;
use self::news::{Crier, News};
use super::Now;
use super::case::Role;
use super::catalog::{Catalog, Entry};
use super::docket::Docket;
use super::outbox::{Action, Outbox};
use crate::accounts::AccountId;
use crate::auth::exchange::Letter;
use crate::options::Options;
use crate::system::{Figures, count_event};

/// The pause between heartbeats doubles from the first to the last, and starts again when a link
/// or a server is new, since nothing says when a link has been told of all interest.
const PAUSE_MIN: Duration = Duration::from_millis(250);
const PAUSE_MAX: Duration = Duration::from_secs(10);
/// Until then, each heartbeat also exchanges the counts of the accounts that have limits.
const PAUSE_GREETING_MAX: Duration = Duration::from_secs(1);
/// A count is repeated this often while it is not zero.
const RECOUNT: Duration = Duration::from_secs(30);
/// How long word from a server whose routes have gone may still be on its way between our shards.
const STRAGGLING: Duration = Duration::from_secs(1);
/// The longest that a surplus is left for another server to close.
const GRACE_MAX: Duration = Duration::from_secs(1);

/// Whether there can be other servers at all.
pub fn are_possible(options: &Options) -> bool {
    let links = &options.links;
    links.cluster.is_some()
        || links.gateway.is_some()
        || links.leaves.port.is_some()
        || !links.leaves.remotes.is_empty()
}

pub struct Peers {
    census: Census,
    start: Timestamp,
    /// Those that routes lead to.
    neighbours: BTreeSet<String>,
    /// Those that were neighbours, and until when they are not listened to.
    departed: BTreeMap<String, Instant>,
    /// Accounts that are over a limit, and when to close the surplus.
    crowded: BTreeMap<(String, Role), Instant>,
    /// Accounts whose counts are to be asked for.
    inquiries: BTreeSet<String>,
    bulletin: Bulletin,
    /// Nothing is said unasked while nobody can hear it, so that an idle server sleeps.
    has_audience: bool,
    last_beat: Instant,
    pause: Duration,
    next_recount: Instant,
    /// The server has said that it shuts down, and must not be heard from again.
    has_resigned: bool,
}

/// What the court lends.
pub struct Desk<'a> {
    pub catalog: &'a Catalog,
    pub docket: &'a mut Docket,
    pub crier: Crier<'a>,
}

impl<'a> Desk<'a> {
    /// `None` for a server that has no system account to speak in.
    pub fn new(
        catalog: &'a Catalog,
        docket: &'a mut Docket,
        outbox: &'a mut Outbox,
        now: Now,
    ) -> Option<Self> {
        Some(Self { catalog, docket, crier: Crier { outbox, system: catalog.system()?, now } })
    }

    fn is_alone(&self) -> bool {
        !are_possible(&self.crier.outbox.options)
    }

    fn has_audience(&self) -> bool {
        let system = self.catalog.system_name().and_then(|name| self.catalog.get(name));
        let exports = system.iter().flat_map(|account| &account.spec.exports);
        !self.is_alone()
            || self.docket.count((self.crier.system, Role::Client)) > 0
            || exports.into_iter().any(|export| export.service.is_none())
    }

    /// Nobody keeps count of `$G`, which has no limits.
    fn counted(&self) -> impl Iterator<Item = &'a Entry> + use<'a> {
        self.catalog.entries().filter(|account| account.id != AccountId::GLOBAL)
    }

    fn here(&self, account: &Entry) -> Headcount {
        let count = |role| self.docket.count((account.id, role));
        Headcount { clients: count(Role::Client), leaves: count(Role::Leaf) }
    }
}

impl Peers {
    pub fn new(now: Now) -> Self {
        Self {
            census: Census::default(),
            start: now.wall,
            neighbours: BTreeSet::new(),
            departed: BTreeMap::new(),
            crowded: BTreeMap::new(),
            inquiries: BTreeSet::new(),
            bulletin: Bulletin::default(),
            has_audience: false,
            last_beat: now.steady,
            pause: PAUSE_MIN,
            next_recount: now.steady + RECOUNT,
            has_resigned: false,
        }
    }

    pub fn count(&self) -> usize {
        self.census.servers()
    }

    /// How many the account may have on this server, if there is a limit.
    pub fn share(&self, account: &Entry, role: Role) -> Option<usize> {
        let elsewhere = || self.census.elsewhere(&account.spec.name).of(role);
        account.limit(role).map(|limit| limit.saturating_sub(elsewhere()))
    }

    /// Ends the start, in which a canvass would have gone unanswered.
    pub fn open(&mut self) {
        self.bulletin = Bulletin::default();
    }

    /// There may be servers that do not know this one, or limits that are new.
    pub fn stir(&mut self) {
        self.pause = PAUSE_MIN;
    }

    /// For an account that has been loaded or changed.
    pub fn inquire(&mut self, account: &str) {
        self.inquiries.insert(account.into());
    }

    pub fn follow(&mut self, neighbours: Vec<String>, now: Now) {
        let neighbours = BTreeSet::from_iter(neighbours);
        self.departed.retain(|id, until| now.steady < *until && !neighbours.contains(id));
        for id in self.neighbours.difference(&neighbours) {
            self.census.forget(id);
            self.departed.insert(id.clone(), now.steady + STRAGGLING);
        }
        if !neighbours.is_subset(&self.neighbours) {
            self.stir();
        }
        self.neighbours = neighbours;
    }

    /// Returns whether the letter, of the system account, was its business.
    pub fn read(&mut self, letter: &Letter, desk: &mut Desk) -> bool {
        let Some(news) = News::read(letter) else { return false };
        match news {
            Err(error) => debug!("Ignoring a server's report: {error}"),
            Ok(News::Gone(server)) => self.census.forget(&server),
            Ok(News::Alive(server)) => _ = self.meet(&server, desk),
            Ok(News::Count { server, account, count }) => {
                if self.meet(&server, desk) {
                    self.census.record(&server, &account, count, desk.crier.now.steady);
                    desk.catalog.get(&account).into_iter().for_each(|it| self.watch(it, desk));
                }
            }
            Ok(News::Request(account)) => {
                let account = desk.catalog.get(&account).filter(|it| it.id != AccountId::GLOBAL);
                if let Some(account) = account.filter(|_| !self.has_resigned)
                    && let count = desk.here(account)
                    && count.total() > 0
                {
                    // A server has logins to judge, and no use for the figures.
                    match news::is_from_server(&letter.reply) {
                        true => desk.crier.tell_server(&letter.reply, &account.spec, count),
                        false => self.bulletin.ask(account.spec.name.clone(), &letter.reply),
                    }
                }
            }
        }
        true
    }

    /// Has the docket recall those for whom an account has had no room for long enough.
    pub fn thin_out(&mut self, desk: &mut Desk) {
        let now = desk.crier.now.steady;
        let due: Vec<_> = self.crowded.extract_if(.., |_, due| *due <= now).collect();
        for ((name, role), _) in due {
            if let Some(account) = desk.catalog.get(&name)
                && let Some(share) = self.share(account, role)
            {
                desk.docket.recall_beyond((account.id, role), share);
            }
        }
    }

    /// Says what is due, and what has changed: once for an account, however many came and went.
    pub fn speak(&mut self, desk: &mut Desk) {
        let (told, asked) = (desk.docket.take_recounted(), mem::take(&mut self.inquiries));
        self.has_audience = desk.has_audience();
        if self.has_resigned {
            return;
        }
        if self.has_audience {
            self.volunteer(told, asked, desk);
        }
        if let Some(canvass) = self.bulletin.next_canvass(desk.crier.now.steady) {
            desk.crier.outbox.push(Action::Canvass(canvass));
        }
    }

    /// Says what has waited for these.
    pub fn publish(&mut self, Figures { stats, accounts }: Figures, desk: &mut Desk) {
        let topics = self.bulletin.finish();
        if self.has_resigned {
            return;
        }
        if topics.heartbeat {
            desk.crier.heartbeat(stats, self.start, self.count() + 1);
        }
        let heard = topics.changed.into_iter().filter(|name| accounts.contains_key(name));
        let events = heard.map(|name| (count_event(&name).into_bytes(), name));
        for (subject, name) in events.chain(topics.questions.into_iter().map(|it| (it.1, it.0))) {
            if let Some(account) = desk.catalog.get(&name) {
                let count = desk.here(account);
                desk.crier.tell_tool(&subject, &account.spec, count, accounts.get(&name));
            }
        }
    }

    fn volunteer(
        &mut self,
        mut told: BTreeSet<String>,
        mut asked: BTreeSet<String>,
        desk: &mut Desk,
    ) {
        let now = desk.crier.now.steady;
        if self.last_beat + self.pause <= now {
            if self.census.sweep(now) {
                warn!("Too many servers or accounts are reported: some do not count for limits");
            }
            self.bulletin.due.heartbeat = true;
            if self.pause <= PAUSE_GREETING_MAX && !desk.is_alone() {
                // Also a count of zero, which may have been lost while a link was down.
                for account in desk.counted().filter(|account| account.has_limit()) {
                    told.insert(account.spec.name.clone());
                    asked.insert(account.spec.name.clone());
                }
            }
            (self.last_beat, self.pause) = (now, PAUSE_MAX.min(2 * self.pause));
        }
        if self.next_recount <= now {
            let busy = desk.counted().filter(|account| desk.here(account).total() > 0);
            told.extend(busy.map(|account| account.spec.name.clone()));
            self.next_recount = now + RECOUNT;
        }
        for account in told.iter().filter_map(|name| desk.catalog.get(name)) {
            if account.id != AccountId::GLOBAL {
                desk.crier.announce(&account.spec, desk.here(account));
                self.bulletin.due.changed.insert(account.spec.name.clone());
            }
        }
        if desk.is_alone() {
            return;
        }
        let limited = |name: &&String| desk.catalog.get(name).is_some_and(Entry::has_limit);
        asked.iter().filter(limited).for_each(|name| desk.crier.inquire(name));
    }

    pub fn resign(&mut self, desk: &mut Desk) {
        self.has_resigned = true;
        desk.crier.shutdown();
    }

    pub fn deadline(&self) -> Instant {
        let beat = self.next_recount.min(self.last_beat + self.pause);
        let speech =
            self.has_audience.then_some(beat).into_iter().chain([self.bulletin.deadline()]);
        let speech = speech.filter(|_| !self.has_resigned);
        self.crowded.values().copied().chain(speech).min().unwrap_or(Instant::NEVER)
    }

    /// Returns whether the server is one to listen to.
    fn meet(&mut self, id: &str, desk: &Desk) -> bool {
        let now = desk.crier.now.steady;
        let has_departed = self.departed.get(id).is_some_and(|until| now < *until);
        let is_heeded = !has_departed && id != desk.crier.outbox.identity.id;
        if is_heeded && self.census.meet(id, now) {
            self.stir();
        }
        is_heeded
    }

    /// Every server sees a surplus. Each waits as long as its newest connection is old, so that the
    /// one that admitted last closes that, and the others then have nothing to close.
    fn watch(&mut self, account: &Entry, desk: &Desk) {
        let now = desk.crier.now;
        for role in [Role::Client, Role::Leaf] {
            let (bench, key) = ((account.id, role), || (account.spec.name.clone(), role));
            let Some(share) = self.share(account, role) else { continue };
            match desk.docket.newest(bench).filter(|_| desk.docket.count(bench) > share) {
                Some(newest) => {
                    let age = Duration::try_from(now.wall.duration_since(newest.start));
                    let grace = age.unwrap_or_default().min(GRACE_MAX);
                    self.crowded.entry(key()).or_insert(now.steady + grace);
                }
                None => _ = self.crowded.remove(&key()),
            }
        }
    }
}
