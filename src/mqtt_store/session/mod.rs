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
mod will;

use std::time::Duration;

use midge_shards::Instant;

use super::answer::{Failure, NO_CONSUMER, Outcome, Pushed};
use super::host::{Context, Port, Tap};
use super::names;
use super::record::{Expiry, RENEWAL, Record, VERSION};
use crate::auth::exchange::Letter;
use crate::mqtt::exchange::{Opening, Request, Ticket};
use crate::mqtt::{Qos, Reason};
use changes::{Change, Changes};
use feed::{Feed, News, Tuning, Wish};
use inbound::Inbound;
use interests::Interests;
use journal::Journal;
use outbound::{Outbound, Supplies};
use replay::Replays;
use shares::Shares;
use will::Estate;

/// For what fails while no client is waiting for it.
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// What a call to JetStream is for.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Read,
    Remove,
    Claim,
    Write,
    Check,
    Erase,
    Feed,
    Share(u32),
    Date,
    Replay(u32),
    Reread(u64),
    Store(Ticket),
    Stage(u16),
    FindStaged,
    Forward(Ticket),
    ForwardRetained(Ticket),
    Unstage(Ticket),
    Will,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Evicting {
        since: Instant,
        next_at: Instant,
    },
    Reading,
    /// Removes the session that this one replaces.
    Clearing,
    Claiming,
    Open,
    /// The connection has gone, and what it began is being finished.
    Closing,
    /// Removes a session that ends with its connection, and then its record.
    Ending,
    Erasing,
    /// Nothing more is stored.
    Over,
}

impl Stage {
    fn is_opening(self) -> bool {
        matches!(self, Self::Evicting { .. } | Self::Reading | Self::Clearing | Self::Claiming)
    }
}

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
            Request::Acknowledged(id) => outbound.acknowledge(id, false, journal, cx),
            Request::Received(id) => outbound.receive(id, journal, cx),
            Request::Completed(id) => outbound.acknowledge(id, true, journal, cx),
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

    pub fn handle_outcome(&mut self, step: Step, outcome: Outcome, cx: &mut Context) {
        if let Step::Will = step {
            self.estate.handle_stored(outcome, &self.own);
        } else if self.stage != Stage::Over
            && let Err(failure) = self.proceed(step, outcome, cx)
        {
            self.fail(step, &failure, cx);
        }
    }

    fn proceed(&mut self, step: Step, outcome: Outcome, cx: &mut Context) -> Result<(), Failure> {
        let Self { own, journal, inbound, outbound, .. } = self;
        let now = cx.at.now;
        match step {
            Step::Read => self.handle_record(outcome?.message, cx),
            Step::Remove => {
                self.removals -= 1;
                return outcome.err().filter(|it| !it.is(NO_CONSUMER)).map_or(Ok(()), Err);
            }
            Step::Claim => self.handle_claimed(outcome, cx)?,
            Step::Write => journal.handle_written(outcome, now)?,
            Step::Check => {
                if let Some(session) = journal.handle_checked(outcome, &own.holder, now)? {
                    self.yield_to(self.successor_with(session.as_bytes()), true, cx);
                }
            }
            Step::Erase => self.stage = Stage::Over,
            Step::Feed => match self.feed.handle_outcome(outcome, now)? {
                News::None => {}
                News::Vanished => {
                    if outbound.cursor > 0 {
                        journal.change_at_leisure(now);
                    }
                    outbound.start_afresh();
                    self.interests.forget_dates();
                }
                News::Refused(failure) => self.handle_refusal(None, &failure, cx),
            },
            Step::Share(number) => {
                if let Some((filter, failure)) = self.shares.handle_outcome(number, outcome, now)? {
                    self.handle_refusal(Some(&filter), &failure, cx);
                }
            }
            Step::Date => self.changes.handle_date(outcome?.state.last_seq),
            Step::Replay(number) => self.replays.handle_answer(number, outcome?),
            Step::Reread(place) => outbound.handle_reread(place, outcome?.message, journal, cx),
            Step::Store(ticket) => inbound.handle_stored(ticket, outcome, cx)?,
            Step::Stage(id) => inbound.handle_staged(id, outcome, cx)?,
            Step::FindStaged => inbound.handle_found(outcome?.message, own, cx),
            Step::Forward(ticket) => {
                inbound.handle_forwarded(ticket, outcome?.duplicate, own, cx);
            }
            Step::ForwardRetained(ticket) => {
                outcome?;
                inbound.count_write(ticket, own, cx);
            }
            Step::Unstage(ticket) => inbound.handle_unstaged(ticket, outcome, cx)?,
            Step::Will => {}
        }
        Ok(())
    }

    fn handle_refusal(&mut self, share: Option<&str>, failure: &Failure, cx: &mut Context) {
        if !self.take_back(share, failure, cx) {
            let cause = format!("The session cannot have its consumer: {failure}");
            self.lose(Reason::QUOTA_EXCEEDED, &cause, cx);
        }
    }

    /// A client that is not waiting for JetStream stays connected while that is away.
    fn fail(&mut self, step: Step, failure: &Failure, cx: &mut Context) {
        let is_repeated = matches!(step, Step::Write | Step::Check | Step::Feed | Step::Share(_));
        let is_open = self.stage == Stage::Open;
        if is_open && is_repeated && failure.is_passing() && self.changes.is_idle() {
            return;
        }
        let cause = format!("The session cannot be stored: {failure}");
        let reason = if failure.is_passing() || !is_open {
            Reason::SERVER_UNAVAILABLE
        } else {
            Reason::QUOTA_EXCEEDED
        };
        if is_open {
            // Closing in the usual way still stores what it can.
            self.changes = Changes::default();
            self.inbound.abandon();
            cx.host.dismiss(cx.socket, reason, &cause);
        } else {
            self.lose(reason, &cause, cx);
        }
    }

    fn lose(&mut self, reason: Reason, cause: &str, cx: &mut Context) {
        cx.host.dismiss(cx.socket, reason, cause);
        self.stop_deliveries(cx);
        self.stage = Stage::Over;
    }

    fn stop_deliveries(&mut self, cx: &mut Context) {
        self.feed.stop_listening(cx);
        self.shares.stop_listening(cx);
        self.replays.stop(|_| true, cx);
        self.outbound.close(cx);
    }

    /// Does all that can be done now. Returns when to come again, or `None` if nothing is left.
    pub fn advance(&mut self, cx: &mut Context) -> Option<Instant> {
        let mut deadline;
        loop {
            let stage = self.stage;
            deadline = self.advance_stage(cx);
            if self.stage == stage {
                break;
            }
        }
        // A will follows what its client has released.
        if self.stage != Stage::Closing || self.inbound.is_settled() {
            deadline = deadline.min(self.estate.advance(self.successor, &self.own, cx));
        }
        if self.stage == Stage::Over {
            // It may stay long, for its will.
            (self.interests, self.inbound, self.outbound) = Default::default();
        }
        if self.stage == Stage::Over && !self.is_connected && self.estate.is_settled() {
            cx.hang_up(&mut self.holder_tap);
            return None;
        }
        Some(deadline)
    }

    fn advance_stage(&mut self, cx: &mut Context) -> Instant {
        match self.stage {
            Stage::Evicting { .. } | Stage::Reading if !self.is_connected => {
                self.stage = Stage::Over
            }
            Stage::Evicting { since, next_at } => return self.evict(since, next_at, cx),
            Stage::Clearing | Stage::Ending => {
                self.shares.advance(self.own.expiry, false, false, cx);
                match self.stage {
                    _ if self.removals > 0 || !self.shares.is_settled() => {}
                    Stage::Clearing => self.claim(cx),
                    _ => {
                        self.stage = Stage::Erasing;
                        self.journal.erase(Step::Erase, cx);
                    }
                }
            }
            Stage::Open if self.is_connected => return self.serve(cx),
            Stage::Open => {
                self.stop_deliveries(cx);
                self.stage = Stage::Closing;
                if !self.own.expiry.is_at_once() {
                    self.journal.insist();
                    self.shares.renew();
                }
            }
            Stage::Closing => return self.close(cx),
            Stage::Reading | Stage::Claiming | Stage::Erasing | Stage::Over => {}
        }
        Instant::NEVER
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
            if self.interests.drained_below(self.outbound.first_needed()) {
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
            let load = outbound.load();
            let deadline = outbound.send(own, journal, cx);
            if outbound.load() == load {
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

    fn close(&mut self, cx: &mut Context) -> Instant {
        self.inbound.advance(&self.own, cx);
        if self.own.expiry.is_at_once() {
            let deadline = self.advance_journal(cx);
            if self.inbound.is_settled() && self.journal.is_settled() && !self.feed.is_asking() {
                let (session, all) = (self.own.session.clone(), self.interests.all().cloned());
                let (all, has_staged): (Vec<_>, _) =
                    (all.collect(), self.inbound.may_have_staged());
                self.discard(&session, &all, self.feed.may_exist(), has_staged, cx);
                self.stage = Stage::Ending;
            }
            return deadline;
        }
        // A client need not wait for its SUBACK to have subscribed.
        let mut deadline = self.advance_consumers(false, cx);
        while self.advance_change(cx) {
            self.replays.stop(|_| true, cx);
            deadline = self.advance_consumers(false, cx);
        }
        deadline = deadline.min(self.advance_journal(cx));
        if self.inbound.is_settled()
            && self.changes.is_idle()
            && self.journal.is_settled()
            && self.shares.is_settled()
            && self.is_feed_settled(cx)
        {
            self.stage = Stage::Over;
        }
        deadline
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
            record.last_id = self.outbound.last_id;
            record.draining = self.interests.draining();
            (record.cursor, record.in_flight) = (self.outbound.cursor, self.outbound.to_record());
        }
        record
    }
}
