//! All of MQTT that outlives a connection: sessions, QoS 1 and 2, retained messages and wills.
//!
//! It is kept in JetStream, and reached only as a client would, so that it makes no difference
//! whether that is on this shard, in the cluster or behind a leaf link. docs/mqtt-sessions.md has the
//! design and the stored forms.

mod answer;
mod calls;
mod host;
mod names;
mod record;
mod session;
mod site;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use jiff::Timestamp;
use midge_shards::{Alarm, Instant, SocketId, Timers};

use crate::accounts::AccountId;
use crate::auth::exchange::{Letter, Policy};
use crate::identity::Identity;
use crate::mqtt::exchange::Request;
use calls::Asker;
use host::{Context, Moment};
pub use host::{Host, Inbox, MEMBERS, Port, Tap};
use session::Session;
use site::Site;

/// One shard's sessions. Each is known by its connection, which it may outlast.
pub struct Store {
    seats: BTreeMap<SocketId, Seat>,
    sites: BTreeMap<AccountId, Site>,
    timers: Timers<SocketId>,
    /// The sessions that something has happened to in this turn.
    stirred: BTreeSet<SocketId>,
    /// The sites that have calls under way.
    busy: BTreeSet<AccountId>,
    /// When its first turn was, in milliseconds since 1970.
    started: Option<i64>,
    deadline: Instant,
}

/// What the shard brings to one of the store's turns.
pub struct Turn {
    pub requests: Vec<(SocketId, Request)>,
    pub inbox: Inbox,
    pub policy: Arc<Policy>,
    pub identity: Arc<Identity>,
    pub now: Instant,
    pub time: Timestamp,
}

struct Seat {
    account: AccountId,
    session: Box<Session>,
    alarm: Alarm,
}

impl Default for Store {
    fn default() -> Self {
        Self {
            seats: BTreeMap::new(),
            sites: BTreeMap::new(),
            timers: Timers::default(),
            stirred: BTreeSet::new(),
            busy: BTreeSet::new(),
            started: None,
            deadline: Instant::ZERO,
        }
    }
}

impl Store {
    #[inline]
    pub fn deadline(&self, inbox: &Inbox) -> Instant {
        if inbox.is_empty() { self.deadline } else { Instant::ZERO }
    }

    #[inline(never)]
    pub fn turn(&mut self, turn: Turn, host: &mut dyn Host) {
        let Turn { requests, inbox: Inbox(letters), policy, identity, now, time } = turn;
        self.deadline = Instant::NEVER;
        let Some(options) = &policy.options.mqtt else { return };
        let at = Moment {
            now,
            time: time.as_millisecond(),
            started: *self.started.get_or_insert(time.as_millisecond()),
            server_name: if identity.name == identity.id { "" } else { &identity.name },
            options,
        };
        // A client's last acks count before the word that another has taken its place.
        for (socket, request) in requests {
            self.take_request(socket, request, &policy, host, at);
        }
        for (socket, port, letter) in letters {
            self.take_letter(socket, port, letter, host, at);
        }
        self.take_outcomes(host, at);
        while let Some(socket) = self.timers.pop_due(at.now) {
            self.stirred.insert(socket);
        }
        for socket in mem::take(&mut self.stirred) {
            self.advance(socket, host, at);
        }
        self.deadline = self.timers.earliest();
        self.busy.retain(|account| {
            let site = self.sites.get_mut(account).expect("sites stay");
            site.calls.timeout = options.js_api_timeout();
            site.run(host, at.now);
            let deadline = site.calls.deadline();
            self.deadline = self.deadline.min(deadline);
            deadline != Instant::NEVER
        });
    }

    fn take_request(
        &mut self,
        socket: SocketId,
        request: Request,
        policy: &Policy,
        host: &mut dyn Host,
        at: Moment,
    ) {
        let Request::Open(opening) = request else {
            return self.stir(socket, host, at, |session, cx| session.handle_request(request, cx));
        };
        let account = opening.grant.account;
        self.sites.entry(account).or_insert_with(|| Site::new(account, policy, host));
        let session = Box::new(Session::new(*opening, host.random(), at.now));
        self.seats.insert(socket, Seat { account, session, alarm: Alarm::UNSET });
        self.stirred.insert(socket);
    }

    fn take_letter(
        &mut self,
        socket: SocketId,
        port: Port,
        letter: Letter,
        host: &mut dyn Host,
        at: Moment,
    ) {
        if port != Port::Answers {
            self.stir(socket, host, at, |session, cx| session.handle_letter(port, letter, cx));
        } else if let Some(site) = self.sites.get_mut(&letter.account) {
            site.calls.take_answer(letter, at.now);
        }
    }

    fn take_outcomes(&mut self, host: &mut dyn Host, at: Moment) {
        for account in self.busy.clone() {
            let site = self.sites.get_mut(&account).expect("sites stay");
            site.calls.handle_timeouts(at.now);
            for (asker, outcome) in mem::take(&mut site.calls.ended) {
                match asker {
                    Asker::Founder(stream) => {
                        let site = self.sites.get_mut(&account).expect("sites stay");
                        site.handle_outcome(stream, outcome, at.now);
                    }
                    Asker::Session(socket, step) => self.stir(socket, host, at, |session, cx| {
                        session.handle_outcome(step, outcome, cx);
                    }),
                }
            }
        }
    }

    /// Tells a session of something, if it is still there. It acts on all it has heard in `advance`.
    fn stir(
        &mut self,
        socket: SocketId,
        host: &mut dyn Host,
        at: Moment,
        tell: impl FnOnce(&mut Session, &mut Context),
    ) {
        let Some(seat) = self.seats.get_mut(&socket) else { return };
        let site = self.sites.get_mut(&seat.account).expect("sites stay");
        tell(&mut seat.session, &mut Context { socket, host, site, at });
        self.stirred.insert(socket);
    }

    fn advance(&mut self, socket: SocketId, host: &mut dyn Host, at: Moment) {
        let Some(seat) = self.seats.get_mut(&socket) else { return };
        let site = self.sites.get_mut(&seat.account).expect("sites stay");
        self.busy.insert(seat.account);
        self.timers.cancel(socket, &mut seat.alarm);
        match seat.session.advance(&mut Context { socket, host, site, at }) {
            Some(deadline) => self.timers.ring_by(socket, &mut seat.alarm, deadline),
            None => drop(self.seats.remove(&socket)),
        }
    }
}
