//! A push consumer's subscriber: whether it is there, and whether it keeps up.

use midge_shards::Instant;

use super::ack_subject::flow_prefix;
use super::send::{Sender, Status};
use super::state::Position;
use crate::jetstream::config::ConsumerConfig;
use crate::jetstream::context::World;
use crate::jetstream::{Inlet, Want, Watch};

/// The bytes that may be on their way. The window doubles with each answer.
const WINDOW_MIN: usize = 2 << 20;
const WINDOW_MAX: usize = 32 << 20;
const TOKEN_LEN: usize = 4;

pub struct Push {
    watch: Watch,
    is_bound: bool,
    /// When it was last sent anything, or was bound.
    heard_at: Instant,
    flow: Option<Flow>,
}

struct Flow {
    /// Of the subjects that requests are answered on.
    prefix: String,
    window: usize,
    /// Sent, and not known to have been read.
    unread: usize,
    /// The request that is out: its reply subject, and the bytes before it.
    request: Option<(String, usize)>,
    /// Since when deliveries have awaited an answer as their ack, with none asked for.
    unasked_since: Option<Instant>,
}

impl Push {
    /// It is unbound until [`Push::check_interest`].
    pub fn new(
        config: &ConsumerConfig,
        qualified: &str,
        inlet: Inlet,
        sender: Sender,
        world: &mut World,
    ) -> Self {
        let flow = config.flow_control.then(|| Flow {
            prefix: flow_prefix(qualified, &config.name),
            window: WINDOW_MIN,
            unread: 0,
            request: None,
            unasked_since: None,
        });
        let watch = world.host.watch(sender.0, config.deliver_subject.as_bytes(), inlet);
        Self { watch, is_bound: false, heard_at: world.now, flow }
    }

    pub fn end(self, world: &mut World) {
        world.host.unwatch(self.watch);
    }

    pub fn is_bound(&self) -> bool {
        self.is_bound
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.is_bound && self.flow.as_ref().is_none_or(|flow| flow.unread <= flow.window)
    }

    /// Returns whether it is bound.
    pub fn check_interest(
        &mut self,
        config: &ConsumerConfig,
        sender: Sender,
        world: &mut World,
    ) -> bool {
        let want = match config.deliver_group.as_bytes() {
            [] => Want::Plain,
            group => Want::Queue(group),
        };
        if !self.is_bound {
            self.heard_at = world.now;
        }
        self.is_bound = world.host.has_interest(sender.0, config.deliver_subject.as_bytes(), want);
        self.is_bound
    }

    /// A message of `size` bytes has gone to `subject`.
    #[inline]
    pub fn served(&mut self, subject: &[u8], size: usize, sender: Sender, world: &mut World) {
        self.heard_at = world.now;
        if let Some(flow) = &mut self.flow {
            flow.unread += size;
            flow.ask_if_due(subject, sender, world);
        }
    }

    /// The subscriber has published on `reply`. Returns whether that answers the request that is out.
    pub fn answered(
        &mut self,
        reply: &[u8],
        subject: &[u8],
        sender: Sender,
        world: &mut World,
    ) -> bool {
        let Some(flow) = &mut self.flow else { return false };
        let Some((_, read)) = flow.request.take_if(|(asked, _)| asked.as_bytes() == reply) else {
            return false;
        };
        flow.unread -= read;
        flow.window = (2 * flow.window).min(WINDOW_MAX);
        flow.ask_if_due(subject, sender, world);
        true
    }

    /// Nothing that has been sent is waited for any more.
    pub fn start_over(&mut self) {
        if let Some(flow) = &mut self.flow {
            (flow.unread, flow.request, flow.unasked_since) = (0, None, None);
        }
    }

    /// Under the ack policy `flow_control`, asks for an answer if deliveries have stopped for want of
    /// one, or have waited for a heartbeat's length. Returns when that is next due.
    pub fn seek_acks(
        &mut self,
        pending: usize,
        config: &ConsumerConfig,
        sender: Sender,
        world: &mut World,
    ) -> Instant {
        let Some(flow) = &mut self.flow else { return Instant::NEVER };
        if pending == 0 || flow.request.is_some() || !self.is_bound {
            flow.unasked_since = None;
            return Instant::NEVER;
        }
        let since = *flow.unasked_since.get_or_insert(world.now);
        let due = since + config.idle_heartbeat.positive().unwrap_or_default();
        // If nothing has been sent since the last answer, the next would say the same.
        let is_full = pending as i64 >= config.max_ack_pending && flow.unread > 0;
        if !is_full && world.now < due {
            return due;
        }
        flow.ask(config.deliver_subject.as_bytes(), sender, world);
        Instant::NEVER
    }

    pub fn heartbeat_at(&self, config: &ConsumerConfig) -> Instant {
        let interval = config.idle_heartbeat.positive().filter(|_| self.is_bound);
        interval.map_or(Instant::NEVER, |interval| self.heard_at + interval)
    }

    /// Sends a heartbeat if one is due.
    pub fn tend(
        &mut self,
        config: &ConsumerConfig,
        last: Position,
        sender: Sender,
        world: &mut World,
    ) {
        if self.heartbeat_at(config) <= world.now {
            self.heard_at = world.now;
            let request = self.flow.as_ref().and_then(|flow| flow.request.as_ref());
            let status = Status::Heartbeat { last, stalled: request.map(|(reply, _)| &reply[..]) };
            sender.push(config.deliver_subject.as_bytes(), b"", status, world);
        }
    }
}

impl Flow {
    /// Asks at half the window, so that a subscriber that keeps up never waits.
    #[inline]
    fn ask_if_due(&mut self, subject: &[u8], sender: Sender, world: &mut World) {
        if self.request.is_none() && self.unread > self.window / 2 {
            self.ask(subject, sender, world);
        }
    }

    fn ask(&mut self, subject: &[u8], sender: Sender, world: &mut World) {
        let mut reply = self.prefix.clone();
        reply.extend((0..TOKEN_LEN).map(|_| world.random.alphanumeric()));
        sender.push(subject, reply.as_bytes(), Status::FlowControl, world);
        (self.request, self.unasked_since) = (Some((reply, self.unread)), None);
    }
}
