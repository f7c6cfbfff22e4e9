//! The messages of one origin: asks for a consumer there, and queues what comes from it in order.
//!
//! Whatever goes wrong, it hangs up and asks again from its position. So there is one way to
//! recover, from a lost message as from a lost link or a new leader at either end.

use std::mem;
use std::time::Duration;

use midge_shards::Instant;
use midge_storage::{StreamSeq, rare};
use tracing::{debug, warn};

use super::ledger::Position;
use super::terms::{Start, Terms};
use super::wire::{Answer, Delivered, Delivery, Sent};
use crate::jetstream::api::{ApiError, REQUIRED_LEVEL};
use crate::jetstream::context::World;
use crate::jetstream::stream::Facts;
use crate::jetstream::stream::error::StreamError;
use crate::jetstream::stream::queue::Queue;
use crate::jetstream::{Inlet, Tap, Want, Watch};
use crate::protocol::Message;

/// Before it asks again. It doubles with each failure in a row, and is not waited for once the
/// origin's API comes within reach.
const PAUSE_MIN: Duration = Duration::from_millis(50);
const PAUSE_MAX: Duration = Duration::from_secs(4);
/// For an answer, or for any of the heartbeats that come each second. It doubles each time it runs
/// out, or a link that is slower than that would never get anything through.
const PATIENCE_MIN: Duration = Duration::from_secs(4);
const PATIENCE_MAX: Duration = Duration::from_secs(32);
/// How a server before 2.14 refuses `sourcing`: by its level, or as an unknown field.
const TOO_NEW: [u16; 2] = [10185, 10025];
const TOKEN_LEN: usize = 12;

pub struct Feed {
    pub terms: Terms,
    /// What has come in order, and has yet to be stored.
    pub queue: Queue<Arrival>,
    /// Of the last message that has left the queue. Whoever tends it sets this first.
    pub position: Position,
    /// How many the origin has yet to send.
    pub pending: u64,
    pub heard: Option<Instant>,
    /// Why it is not flowing, or is of no use.
    pub error: Option<ApiError>,
    /// Why the first in the queue cannot be stored.
    pub obstacle: Option<ApiError>,
    inlet: Inlet,
    link: Link,
    /// The subject of its call, and the interest in that.
    watched: (String, Watch),
    pause: Duration,
    patience: Duration,
    /// The origin has fewer sequences than we have taken, so only times compare.
    is_origin_behind: bool,
    /// Its consumer ignores the start that we ask for, unless it has to be made again.
    is_durable: bool,
    /// The next call is to be one that a server before 2.14 takes.
    is_origin_old: bool,
}

pub enum Arrival {
    /// Its bytes are the subject and the body.
    Message { at: Position, subject_len: u32, headers_len: u32 },
    /// Its bytes are the subject to answer on.
    FlowRequest(Delivered),
    /// A mirror's origin has nothing for it up to here.
    Skip(StreamSeq),
}

enum Link {
    Idle { since: Instant, until: Instant },
    Asking { since: Instant, tap: Tap, inbox: String, deliver_subject: String, is_plain: bool },
    Flowing { tap: Tap, consumer: String, last: Delivered, has_interest: bool },
}

impl Feed {
    /// Deliveries come to `inlet`, and answers to the one after it.
    pub fn new(terms: Terms, inlet: Inlet, stream: &Facts, world: &mut World) -> Self {
        let call = terms.call(&terms.consumer);
        let watch = world.host.watch(stream.account, call.as_bytes(), inlet);
        Self {
            terms,
            queue: Queue::default(),
            position: Position::default(),
            pending: 0,
            heard: None,
            error: None,
            obstacle: None,
            inlet,
            link: Link::Idle { since: world.now, until: world.now },
            watched: (call, watch),
            pause: PAUSE_MIN,
            patience: PATIENCE_MIN,
            is_origin_behind: false,
            is_durable: false,
            is_origin_old: false,
        }
    }

    pub fn end(mut self, world: &mut World) {
        self.hang_up(world);
        world.host.unwatch(self.watched.1);
    }

    pub fn is_flowing(&self) -> bool {
        matches!(self.link, Link::Flowing { .. })
    }

    pub fn lag(&self) -> u64 {
        self.pending.saturating_add(self.queue.len() as u64)
    }

    /// A message at `at` has left the queue, and is not to be taken again.
    #[inline]
    pub fn advance(&mut self, at: Position) {
        self.position = Position { seq: at.seq, time: at.time.max(self.position.time) };
        if mem::take(&mut self.is_origin_behind) && self.is_flowing() {
            self.error = None;
        }
    }

    /// When [`Feed::tend`] is due. It asks only once its position is known, with the queue empty.
    pub fn deadline(&self) -> Instant {
        match self.link {
            Link::Idle { until, .. } if self.queue.is_empty() => until,
            Link::Idle { .. } => Instant::NEVER,
            Link::Asking { since, .. } => since + self.patience,
            Link::Flowing { .. } => self.heard.unwrap_or_default() + self.patience,
        }
    }

    pub fn tend(&mut self, stream: &Facts, world: &mut World) {
        if matches!(self.link, Link::Idle { .. }) {
            return self.ask(stream, world);
        }
        self.patience = (2 * self.patience).min(PATIENCE_MAX);
        self.pause = PAUSE_MIN;
        rare!("an origin falls silent" if self.is_flowing());
        let why = if self.is_flowing() { "has fallen silent" } else { "does not answer" };
        self.fail(self.failure(&format!("the origin {why}")), stream, world);
    }

    /// The way to the origin's API may have come or gone.
    pub fn interest_changed(&mut self, stream: &Facts, world: &mut World) {
        let is_in_reach = self.has_interest(stream, world);
        if is_in_reach {
            (self.pause, self.patience) = (PAUSE_MIN, PATIENCE_MIN);
        }
        match &mut self.link {
            Link::Idle { since, until } if is_in_reach => {
                *until = (*until).min(*since + PAUSE_MIN);
            }
            Link::Asking { .. } | Link::Flowing { has_interest: true, .. }
                if !is_in_reach && self.terms.source.external.is_some() =>
            {
                self.fail(self.out_of_reach(), stream, world);
            }
            _ => {}
        }
    }

    fn ask(&mut self, stream: &Facts, world: &mut World) {
        let token: String = (0..TOKEN_LEN).map(|_| world.random.alphanumeric()).collect();
        let (inbox, deliver_subject) =
            (format!("$JSC.R.{token}"), self.terms.deliver_subject(&token));
        let is_plain = mem::take(&mut self.is_origin_old);
        let mut name = self.terms.consumer.clone();
        let (headers, payload) = if self.terms.source.consumer.is_some() {
            Default::default()
        } else if is_plain {
            name = format!("{name}_{token}");
            (String::new(), self.terms.creation(&name, &deliver_subject, self.start()).to_string())
        } else {
            let mut request = self.terms.creation(&name, &deliver_subject, self.start());
            request["config"]["sourcing"] = true.into();
            (format!("NATS/1.0\r\n{REQUIRED_LEVEL}: 4\r\n\r\n"), request.to_string())
        };
        let (subject, body) = (self.terms.call(&name), [&*headers, &payload].concat());
        let call = Message {
            subject: subject.as_bytes(),
            reply: inbox.as_bytes(),
            body: body.as_bytes(),
            headers_len: headers.len(),
            ..Message::default()
        };
        let tap = world.host.subscribe(stream.account, call.reply, self.inlet.for_answers());
        let is_taken = world.host.request(stream.account, &call);
        self.link = Link::Asking { since: world.now, tap, inbox, deliver_subject, is_plain };
        if !is_taken {
            self.fail(self.out_of_reach(), stream, world);
        }
    }

    fn start(&self) -> Start {
        match self.position {
            last if last.seq == StreamSeq::ZERO => Start::AsConfigured,
            // A durable consumer that is gone may have gone with its stream.
            last if (self.is_origin_behind || self.is_durable) && self.goes_by_time() => {
                Start::AfterTime(last)
            }
            last => Start::AfterSeq(last),
        }
    }

    /// A mirror could not keep the sequences of an origin that uses them again.
    fn goes_by_time(&self) -> bool {
        !self.terms.is_mirror && self.position.has_time()
    }

    pub fn take_answer(&mut self, message: &Message, stream: &Facts, world: &mut World) {
        let Link::Asking { inbox, is_plain, .. } = &self.link else { return };
        if message.subject != inbox.as_bytes() {
            return;
        }
        let may_fall_back = !is_plain && self.terms.source.consumer.is_none();
        match self.read_answer(message) {
            Ok(answer) => self.accept(answer, stream, world),
            Err(error) if may_fall_back && TOO_NEW.contains(&error.err_code) => {
                self.hang_up(world);
                self.is_origin_old = true;
            }
            Err(error) => self.fail(error, stream, world),
        }
    }

    fn read_answer(&self, message: &Message) -> Result<Answer, ApiError> {
        let answer = serde_json::from_slice::<Answer>(&message.body[message.headers_len..]);
        let answer = answer.unwrap_or_default();
        if let Some(error) = answer.error {
            Err(error)
        } else if answer.name.is_empty() {
            Err(self.failure("invalid consumer create response"))
        } else if self.terms.source.consumer.is_some() && answer.config.ack_policy != "flow_control"
        {
            let role = self.terms.role();
            let words = format!("stream {role} consumer requires flow control ack policy");
            Err(ApiError::new(400, if self.terms.is_mirror { 10214 } else { 10217 }, words))
        } else {
            Ok(answer)
        }
    }

    fn accept(&mut self, answer: Answer, stream: &Facts, world: &mut World) {
        let Answer { name: consumer, config, delivered, num_pending, .. } = answer;
        let start = StreamSeq(delivered.stream_seq);
        // A durable consumer goes back to what we have confirmed. Any other starts where it was
        // asked to, unless its stream ends before that.
        let is_behind = config.ack_policy == "none" && start < self.position.seq;
        if !mem::replace(&mut self.is_origin_behind, is_behind) && is_behind && self.goes_by_time()
        {
            return self.hang_up(world);
        }
        self.is_durable = config.ack_policy == "flow_control";
        let is_new = delivered.consumer_seq == 0
            && config.opt_start_seq == self.position.seq.0.saturating_add(1);
        if self.is_durable
            && is_new
            && self.terms.source.consumer.is_none()
            && self.position.seq > StreamSeq::ZERO
        {
            let (origin, last) = (&self.terms.source.name, self.position.seq);
            warn!(
                "Stream '{}' has a new consumer on '{origin}'. If that stream was made again, its \
                 messages up to {last} are passed over",
                stream.charter.title()
            );
        }
        let Link::Asking { deliver_subject, .. } = &self.link else { return };
        let tap = world.host.subscribe(stream.account, deliver_subject.as_bytes(), self.inlet);
        let (last, has_interest) = (Delivered::default(), self.has_interest(stream, world));
        self.relink(Link::Flowing { tap, consumer, last, has_interest }, world);
        (self.heard, self.pending) = (Some(world.now), num_pending);
        if is_behind && !self.goes_by_time() {
            let last = self.position.seq;
            let words = format!("the origin ends at sequence {start}, and we have had {last}");
            self.report(self.failure(&words), stream);
        } else {
            self.error = None;
        }
        if self.terms.is_mirror && delivered.consumer_seq == 0 && start > self.position.seq {
            self.queue.push(Arrival::Skip(start), []);
        }
    }

    /// Without `has_room` a message is left for the next consumer to bring.
    #[inline]
    pub fn take(&mut self, message: &Message, has_room: bool, stream: &Facts, world: &mut World) {
        let Link::Flowing { consumer, last, .. } = &mut self.link else { return };
        let is_in_order = match Sent::read(message) {
            None => return,
            Some(Sent::Delivery(Delivery { stream, consumer: sender, .. }))
                if stream != self.terms.source.name.as_bytes() || sender != consumer.as_bytes() =>
            {
                return;
            }
            Some(_) if !has_room && !self.queue.is_empty() => false,
            Some(Sent::Delivery(it)) if it.consumer_seq == last.consumer_seq + 1 => {
                *last = Delivered { consumer_seq: it.consumer_seq, stream_seq: it.at.seq.0 };
                let subject = message.subject_shown();
                let (subject_len, headers_len) = (subject.len() as u32, message.headers_len as u32);
                let arrival = Arrival::Message { at: it.at, subject_len, headers_len };
                self.queue.push(arrival, [subject, message.body]);
                self.pending = it.pending;
                true
            }
            Some(Sent::FlowRequest(reply)) => {
                self.queue.push(Arrival::FlowRequest(*last), [reply]);
                true
            }
            Some(Sent::Heartbeat { consumer_seq, stalled })
                if consumer_seq == last.consumer_seq =>
            {
                match stalled {
                    None => self.pending = 0,
                    // The request or our answer was lost.
                    Some(reply) if self.queue.is_empty() => {
                        self.queue.push(Arrival::FlowRequest(*last), [reply]);
                    }
                    Some(_) => {}
                }
                self.patience = PATIENCE_MIN;
                true
            }
            Some(Sent::Delivery(_) | Sent::Heartbeat { .. } | Sent::End) => false,
        };
        self.heard = Some(world.now);
        if is_in_order {
            self.pause = PAUSE_MIN;
        } else {
            rare!("a mirror or a source finds a gap");
            debug!("Stream '{}' asks '{}' again", stream.charter.title(), self.terms.source.name);
            self.hang_up(world);
        }
    }

    fn fail(&mut self, error: ApiError, stream: &Facts, world: &mut World) {
        self.report(error, stream);
        self.hang_up(world);
    }

    /// Each trouble is logged once, however often it is met.
    fn report(&mut self, error: ApiError, stream: &Facts) {
        if self.error.as_ref() != Some(&error) {
            self.warn(&error, stream);
            self.error = Some(error);
        }
    }

    pub fn obstruct(&mut self, why: StreamError, stream: &Facts) {
        use StreamError::{MaxBytes, MaxMessages, MaxPerSubject};
        // That is how a work queue takes only as much as its workers do.
        let is_usual = matches!(why, MaxBytes | MaxMessages | MaxPerSubject);
        let error = why.into();
        if self.obstacle.as_ref() != Some(&error) && !is_usual {
            self.warn(&error, stream);
        }
        self.obstacle = Some(error);
    }

    fn warn(&self, error: &ApiError, stream: &Facts) {
        let (role, origin) = (self.terms.role(), &self.terms.source.name);
        let why = error.description.escape_debug();
        warn!("Stream '{}' cannot {role} '{origin}': {why}", stream.charter.title());
    }

    /// What it has queued stays good.
    fn hang_up(&mut self, world: &mut World) {
        self.relink(Link::Idle { since: world.now, until: world.now + self.pause }, world);
        self.pause = (2 * self.pause).min(PAUSE_MAX);
    }

    fn relink(&mut self, link: Link, world: &mut World) {
        if let Link::Asking { tap, .. } | Link::Flowing { tap, .. } =
            mem::replace(&mut self.link, link)
        {
            world.host.unsubscribe(tap);
        }
    }

    fn has_interest(&self, stream: &Facts, world: &mut World) -> bool {
        world.host.has_interest(stream.account, self.watched.0.as_bytes(), Want::Any)
    }

    fn out_of_reach(&self) -> ApiError {
        self.failure(&format!("no responders for {}", self.terms.source.api()))
    }

    fn failure(&self, words: &str) -> ApiError {
        ApiError::new(500, if self.terms.is_mirror { 10029 } else { 10045 }, words.to_owned())
    }
}
