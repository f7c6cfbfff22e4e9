//! The requests that wait for a pull consumer's messages. They take turns, a message each,
//! unless a [priority policy](super::priority) chooses among them.

use std::collections::VecDeque;
use std::time::Duration;

use midge_shards::Instant;

use super::priority::Claim;
use super::request::Request;
use super::send::{Inbox, Remainder, Sender, Status};
use super::state::Position;
use crate::jetstream::context::World;
use crate::subject::is_mapped;

/// Timers are looked at no more often, whatever intervals clients choose.
const TICK: Duration = Duration::from_millis(1);
/// What was published before a pull is in the commit under way, or in the next.
const COMMITS_AWAITED: u64 = 2;
/// A pull that must not wait gives up on those commits after this long.
const LINGER_MAX: Duration = Duration::from_secs(1);
/// A pull can cross a gateway so long before the interest in its inbox does.
const GATEWAY_GRACE: Duration = Duration::from_secs(2);

/// How far the stream is with the publishes that expect no ack.
#[derive(Clone, Copy, Default)]
pub struct Intake {
    /// Counts the turns in which messages were stored.
    pub commits: u64,
    pub has_unacknowledged: bool,
}

struct Pull {
    inbox: Inbox,
    left: Remainder,
    has_delivered: bool,
    came_at: Instant,
    expires_at: Instant,
    heartbeat: Option<Duration>,
    /// When it came, or last got something.
    heard_at: Instant,
    /// If it is to end once there are no messages: the commit that has all published before it.
    ends_after: Option<u64>,
    claim: Option<Box<Claim>>,
}

impl Pull {
    fn is_heard(&self, sender: Sender, world: &mut World) -> bool {
        is_mapped(&self.inbox) && world.now < self.came_at + GATEWAY_GRACE
            || sender.is_heard(&self.inbox, world)
    }

    fn heartbeat_at(&self) -> Instant {
        self.heartbeat.map_or(Instant::NEVER, |interval| self.heard_at + interval)
    }

    fn deadline(&self) -> Instant {
        self.expires_at.min(self.heartbeat_at())
    }
}

pub struct Pulls {
    waiting: VecDeque<Pull>,
    /// No later than any pull's own, but for the tick.
    deadline: Instant,
    pruned_at: Instant,
    /// False only if none ends for want of messages.
    may_end: bool,
    /// The consumer's last turn stopped at its limit on pending messages.
    pub is_at_ack_limit: bool,
}

impl Default for Pulls {
    fn default() -> Self {
        Self {
            waiting: VecDeque::new(),
            deadline: Instant::NEVER,
            pruned_at: Instant::ZERO,
            may_end: false,
            is_at_ack_limit: false,
        }
    }
}

impl Pulls {
    #[inline]
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn inboxes(&self) -> impl Iterator<Item = &[u8]> {
        self.waiting.iter().map(|pull| &pull.inbox[..])
    }

    /// The messages that they still ask for.
    pub fn demand(&self) -> u64 {
        self.waiting
            .iter()
            .fold(0, |sum, pull| sum.saturating_add(pull.left.messages.max(0) as u64))
    }

    /// Whether all of them only ask if there is anything, and have had nothing.
    pub fn only_glance(&self) -> bool {
        self.waiting.iter().all(|pull| {
            pull.ends_after.is_some() && pull.expires_at == Instant::NEVER && !pull.has_delivered
        })
    }

    pub fn deadline(&self) -> Instant {
        if self.waiting.is_empty() { Instant::NEVER } else { self.deadline }
    }

    pub fn add(
        &mut self,
        inbox: &[u8],
        request: &Request,
        claim: Option<Box<Claim>>,
        intake: Intake,
        now: Instant,
    ) {
        let pull = Pull {
            inbox: inbox.into(),
            left: Remainder { messages: request.batch, bytes: request.max_bytes },
            has_delivered: false,
            came_at: now,
            expires_at: match request.expires.0 {
                0 => Instant::NEVER,
                _ => now + request.expires.positive().unwrap_or_default(),
            },
            heartbeat: request.idle_heartbeat.positive(),
            heard_at: now,
            ends_after: request.no_wait.then_some(intake.commits + COMMITS_AWAITED),
            claim,
        };
        self.deadline = self.deadline().min(pull.deadline());
        self.may_end |= request.no_wait;
        self.waiting.push_back(pull);
    }

    /// Gives the turn to the first of the lowest rank, and returns whether any has a rank.
    pub fn choose(&mut self, rank: impl Fn(&Claim) -> Option<u8>) -> bool {
        let (unclaimed, mut best) = (Claim::default(), None);
        for (place, pull) in self.waiting.iter().enumerate() {
            if let Some(rank) = rank(pull.claim.as_deref().unwrap_or(&unclaimed))
                && best.is_none_or(|(lowest, _)| rank < lowest)
            {
                best = Some((rank, place));
                if rank == 0 {
                    break;
                }
            }
        }
        let chosen = best.and_then(|(_, place)| self.waiting.remove(place));
        chosen.map(|pull| self.waiting.push_front(pull)).is_some()
    }

    /// That of the pull whose turn it is.
    pub fn next_claim(&mut self) -> Option<&mut Claim> {
        self.waiting.front_mut().map(|pull| &mut **pull.claim.get_or_insert_default())
    }

    /// No client is pinned. Ends the pulls that name a pin, so that their clients stand by without one.
    pub fn dismiss_stale(&mut self, sender: Sender, world: &mut World) {
        self.waiting.retain(|pull| {
            let is_stale = pull.claim.as_ref().is_some_and(|claim| !claim.id.is_empty());
            if is_stale {
                sender.status(&pull.inbox, Status::WrongPin(pull.left), world);
            }
            !is_stale
        });
    }

    /// The inbox whose turn it is. `None` if its pull cannot take a message of this size, and has
    /// been ended.
    #[inline]
    pub fn next_for(&mut self, size: usize, sender: Sender, world: &mut World) -> Option<&[u8]> {
        let pull = self.waiting.front()?;
        if (1..size as i64).contains(&pull.left.bytes) {
            sender.status(&pull.inbox, Status::MessageTooLarge(pull.left), world);
        } else if !is_mapped(&pull.inbox) || pull.is_heard(sender, world) {
            // Others are found out by the delivery, but a gateway takes a mapped one unasked.
            return self.waiting.front().map(|pull| &pull.inbox[..]);
        }
        self.drop_next();
        None
    }

    /// The one whose turn it was has had a message.
    #[inline]
    pub fn served(&mut self, size: usize, sender: Sender, world: &mut World) {
        let pull = &mut self.waiting[0];
        (pull.has_delivered, pull.heard_at) = (true, world.now);
        pull.left.messages = pull.left.messages.saturating_sub(1);
        if pull.left.bytes > 0 {
            pull.left.bytes -= size as i64;
            if pull.left.bytes == 0 {
                pull.left.messages = 0;
            } else if pull.left.messages <= 0 {
                sender.status(&pull.inbox, Status::BatchCompleted(pull.left), world);
            }
        }
        if pull.left.messages <= 0 {
            self.drop_next();
        } else if self.waiting.len() > 1 {
            self.waiting.rotate_left(1);
        }
    }

    pub fn drop_next(&mut self) {
        self.waiting.pop_front();
    }

    /// Ends those that have expired, and sends the heartbeats that are due.
    pub fn tend(&mut self, last: Position, sender: Sender, world: &mut World) {
        if world.now < self.deadline() {
            return;
        }
        self.waiting.retain_mut(|pull| {
            if pull.expires_at <= world.now {
                sender.status(&pull.inbox, Status::Timeout(pull.left), world);
                return false;
            }
            if pull.heartbeat_at() > world.now {
                return true;
            }
            // More can come only after an ack, and its client may send none until it has ended.
            if self.is_at_ack_limit && pull.ends_after.is_some() && pull.has_delivered {
                sender.status(&pull.inbox, Status::NoMessages, world);
                return false;
            }
            pull.heard_at = world.now;
            sender.status(&pull.inbox, Status::Heartbeat { last, stalled: None }, world);
            pull.is_heard(sender, world)
        });
        let earliest = self.waiting.iter().map(Pull::deadline).min();
        self.deadline = earliest.unwrap_or(Instant::NEVER).max(world.now + TICK);
    }

    /// There are no messages, so this ends the pulls that would not wait for any. Returns until
    /// when some linger for the stream's next commits.
    pub fn run_dry(
        &mut self,
        intake: Intake,
        sender: Sender,
        world: &mut World,
    ) -> Option<Instant> {
        if !std::mem::take(&mut self.may_end) {
            return None;
        }
        let mut lingers_until = None;
        self.waiting.retain(|pull| {
            let Some(commit) = pull.ends_after else { return true };
            // With an expiry as well, it waits for its first message.
            let is_patient = pull.expires_at != Instant::NEVER && !pull.has_delivered;
            let until = pull.heard_at + LINGER_MAX;
            let lingers = intake.has_unacknowledged && intake.commits < commit && world.now < until;
            if !is_patient && !lingers {
                sender.status(&pull.inbox, Status::NoMessages, world);
                return false;
            }
            if !is_patient {
                lingers_until = Some(until.min(lingers_until.unwrap_or(until)));
            }
            self.may_end = true;
            true
        });
        lingers_until
    }

    /// Forgets those that nobody listens for any more. Once in a turn is enough.
    pub fn prune(&mut self, sender: Sender, world: &mut World) {
        if std::mem::replace(&mut self.pruned_at, world.now) != world.now {
            self.waiting.retain(|pull| pull.is_heard(sender, world));
        }
    }

    /// Ends them all.
    pub fn dismiss(
        &mut self,
        why: fn(Remainder) -> Status<'static>,
        sender: Sender,
        world: &mut World,
    ) {
        self.waiting.drain(..).for_each(|pull| sender.status(&pull.inbox, why(pull.left), world));
    }

    pub fn shrink(&mut self) {
        self.waiting.shrink_to(2 * self.waiting.len());
    }
}
