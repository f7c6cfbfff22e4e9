//! One connection's hold on its session, from its CONNECT until all is stored and its will is out.

mod changes;
mod feed;
mod inbound;
mod interests;
mod journal;
mod opening;
mod outbound;
mod replay;
mod shares;
mod stages;
mod steps;
mod will;
mod window;

use std::time::Duration;

use midge_shards::Instant;

use super::answer::Pushed;
use super::host::{Context, Port, Tap};
use super::names;
use super::record::{Expiry, RENEWAL, Record, VERSION};
use crate::auth::exchange::Letter;
use crate::mqtt::Qos;
use crate::mqtt::exchange::{Opening, Request};
use changes::{Change, Changes};
use feed::{Feed, Tuning, Wish};
use inbound::Inbound;
use interests::Interests;
use journal::Journal;
use outbound::{Outbound, Supplies};
use replay::Replays;
use shares::Shares;
use stages::Stage;
pub use steps::Step;
use will::Estate;

/// For what fails while no client is waiting for it.
const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Successor {
    Resumes,
    StartsAfresh,
}

/// Whose session it is, and on what terms.
struct Own {
    client_id: String,
    user: String,
    key: String,
    session: String,
    holder: String,
    is_clean: bool,
    is_v5: bool,
    expiry: Expiry,
    receive_max: u16,
}

impl Own {
    fn consumer(&self, session: &str) -> String {
        format!("{}_{session}", self.key)
    }
}

pub struct Session {
    own: Own,
    stage: Stage,
    is_connected: bool,
    is_resumed: bool,
    holder_tap: Option<Tap>,
    successor: Option<Successor>,
    claims: u8,
    /// The latest claim that was announced while ours was under way.
    rival_claim: u64,
    /// Calls that remove a session.
    removals: u8,
    renews_at: Instant,
    estate: Estate,
    journal: Journal,
    interests: Interests,
    changes: Changes,
    feed: Feed,
    shares: Shares,
    replays: Replays,
    inbound: Inbound,
    outbound: Outbound,
}

impl Session {
    pub fn new(opening: Opening, random: u64, now: Instant) -> Self {
        let (expiry, holder) = (Expiry(opening.session_expiry), format!("{random:016x}"));
        Self {
            own: Own {
                key: names::session_key(opening.grant.session_owner(), &opening.client_id),
                client_id: opening.client_id,
                user: opening.grant.user.clone(),
                session: holder.clone(),
                holder,
                is_clean: opening.clean_start || opening.is_assigned,
                is_v5: opening.is_v5,
                expiry,
                receive_max: opening.receive_max,
            },
            stage: Stage::Evicting { since: now, next_at: now },
            is_connected: true,
            is_resumed: false,
            holder_tap: None,
            successor: None,
            claims: 0,
            rival_claim: 0,
            removals: 0,
            renews_at: Instant::NEVER,
            estate: Estate::default(),
            journal: Journal::new(!expiry.is_at_once()),
            interests: Interests::default(),
            changes: Changes::default(),
            feed: Feed::default(),
            shares: Shares::default(),
            replays: Replays::default(),
            inbound: Inbound::default(),
            outbound: Outbound::default(),
        }
    }

    pub fn handle_request(&mut self, request: Request, cx: &mut Context) {
        let Self { own, journal, inbound, outbound, changes, .. } = self;
        match request {
            Request::Close { will, session_expiry } => {
                own.expiry = session_expiry.map_or(own.expiry, Expiry);
                self.is_connected = false;
                will.into_iter().for_each(|will| self.estate.bequeath(*will, own, cx));
            }
            _ if self.stage != Stage::Open => {}
            Request::Open(_) => {}
            Request::Publish { ticket, packet_id, publication } => {
                inbound.publish(ticket, packet_id, publication, own, cx);
            }
            Request::Release { ticket, packet_id } => inbound.release(ticket, packet_id),
            Request::Subscribe(asked) => changes.push(Change::Subscribe(asked)),
            Request::Unsubscribe { filters, is_awaited } => {
                changes.push(Change::Unsubscribe { filters, is_awaited });
            }
            Request::Acknowledged(id) => outbound.window.acknowledge(id, false, journal, cx),
            Request::Received(id) => outbound.window.receive(id, journal, cx),
            Request::Completed(id) => outbound.window.acknowledge(id, true, journal, cx),
        }
    }

    pub fn handle_letter(&mut self, port: Port, letter: Letter, cx: &mut Context) {
        let is_served = self.stage == Stage::Open && self.is_connected;
        match port {
            Port::Answers => {}
            Port::Holder => self.handle_rival(&letter.body, cx),
            Port::Retained => {
                let qos = Qos::try_from(letter.body[0]).unwrap_or_default();
                self.replays.note_live(&letter.subject, qos);
            }
            Port::Feed => {
                if let Some(pushed) =
                    Pushed::read(letter).filter(|it| is_served && self.feed.admits(it))
                {
                    self.outbound.take_fed(pushed, &self.own, cx);
                }
            }
            Port::Share => {
                let filter = self.shares.filter_of(&letter.subject).filter(|_| is_served);
                match (Pushed::read(letter), filter) {
                    (Some(pushed), Some(filter)) => {
                        self.outbound.take_shared(pushed, filter, cx.at.now)
                    }
                    (Some(pushed), None) => Outbound::hand_back(&pushed, cx),
                    (None, _) => {}
                }
            }
        }
    }

    fn serve(&mut self, cx: &mut Context) -> Instant {
        if self.renews_at <= cx.at.now {
            self.renews_at = cx.at.now + RENEWAL;
            self.journal.insist();
            self.shares.renew();
            // This also keeps alive a consumer that a slow client has had stopped.
            if self.feed.may_exist() {
                self.feed.doubt();
            }
        }
        self.inbound.advance(&self.own, cx);
        let mut deadline;
        loop {
            deadline = self.deliver(cx);
            if self.interests.drained_below(self.outbound.window.first_needed()) {
                self.journal.change_at_leisure(cx.at.now);
            }
            deadline = deadline.min(self.advance_consumers(self.outbound.wants_more(), cx));
            if !self.advance_change(cx) {
                break;
            }
        }
        deadline.min(self.advance_journal(cx)).min(self.renews_at)
    }

    fn deliver(&mut self, cx: &mut Context) -> Instant {
        self.interests.refresh();
        loop {
            let Self { own, interests, replays, journal, outbound, .. } = self;
            // Nothing for a new subscription may overtake its SUBACK, nor any go to one that is ending.
            if self.changes.is_idle() {
                outbound.admit(&mut Supplies { own, interests, replays, journal }, cx);
            }
            let load = outbound.window.load();
            let deadline = outbound.window.send(own, journal, cx);
            if outbound.window.load() == load {
                return deadline;
            }
        }
    }

    fn advance_consumers(&mut self, wants_deliveries: bool, cx: &mut Context) -> Instant {
        self.interests.refresh();
        let wish = Wish { filters: self.interests.consumer_filters(), tuning: self.tuning(cx) };
        let deadline = self.feed.advance(&wish, wants_deliveries, &self.own, cx);
        deadline.min(self.shares.advance(self.own.expiry, self.is_connected, wants_deliveries, cx))
    }

    fn is_feed_settled(&self, cx: &Context) -> bool {
        let wish = Wish { filters: self.interests.consumer_filters(), tuning: self.tuning(cx) };
        self.feed.is_settled(&wish)
    }

    fn tuning(&self, cx: &Context) -> Tuning {
        Tuning::new(self.own.expiry, self.is_connected, cx.at.options)
    }

    fn advance_journal(&mut self, cx: &mut Context) -> Instant {
        if self.journal.deadline() <= cx.at.now {
            let record = self.record(cx);
            self.journal.advance(&record, cx);
        }
        self.journal.deadline()
    }

    fn record(&self, cx: &Context) -> Record {
        let mut record = Record {
            version: VERSION,
            client_id: self.own.client_id.clone(),
            user: self.own.user.clone(),
            session: self.own.session.clone(),
            holder: self.own.holder.clone(),
            server: cx.at.server_name.into(),
            written: cx.at.time,
            connected: self.is_connected,
            expiry: self.own.expiry,
            subscriptions: self.interests.all().cloned().collect(),
            ..Record::default()
        };
        if self.journal.is_kept {
            record.last_id = self.outbound.window.last_id;
            record.draining = self.interests.draining();
            (record.cursor, record.in_flight) =
                (self.outbound.cursor, self.outbound.window.to_record());
        }
        record
    }
}
