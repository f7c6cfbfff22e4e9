//! The other servers that share JetStream with this one, and the way to them.
//!
//! All that they say rides the system account, as [frames](frame) on subjects of our own. So it goes
//! wherever routes, gateways and leaf links lead, by way of nats-server too, which never joins in.

mod frame;
mod letter;
mod pacing;
mod post;
mod servers;
#[cfg(test)]
mod tests;
mod window;
#[cfg(test)]
pub mod wire;

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use midge_raft::{Address, GroupId, Lane, Limits, ServerId};
use midge_shards::{Instant, ShardId};
use tracing::debug;

use self::frame::{Frame, Kind, Partials};
pub use self::letter::{Letter, base64};
use self::pacing::Pacing;
pub use self::post::PREFIX;
use self::post::Post;
use self::servers::Servers;
pub use self::servers::{Server, account_mark, boot_of, server_id};
use self::window::Window;
use super::api::{Foreign, Homeward, Relays};
use super::memo::DIRECTORY;
use super::{Host, Inbox, Inlet, Signal};
use crate::auth::exchange::Policy;
use crate::identity::Identity;

/// How long a link that lags is spared all but small frames, unless it says so again.
const SPARING: Duration = Duration::from_millis(50);

/// The default is that of a standalone server.
#[derive(Default)]
pub struct Cluster {
    is_on: bool,
    /// The simulator shrinks these, so that a few messages take every path.
    pub limits: Limits,
    post: Post,
    servers: Servers,
    partials: Partials,
    window: Window,
    pacing: Pacing,
    /// By the part of their inlet, the servers whose links lag, and until when.
    lagging: Vec<(u32, Instant)>,
    batches: VecDeque<Bytes>,
    letters: VecDeque<(ServerId, Letter)>,
    pub(super) relays: Relays,
    pub(super) foreign: Foreign,
    now: Instant,
}

impl Cluster {
    pub fn new(policy: &Policy, identity: &Identity, shard: ShardId) -> Self {
        let settings = policy.options.jetstream.as_ref();
        let Some(settings) = settings.filter(|it| it.cluster.is_on) else { return Self::default() };
        let me = Server::this(identity, &policy.options);
        Self {
            is_on: true,
            post: Post::new(&settings.domain, me.id, shard),
            servers: Servers::new(me, shard == DIRECTORY),
            ..Self::default()
        }
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.is_on
    }

    pub fn shard(&self) -> ShardId {
        self.post.shard
    }

    pub fn me(&self) -> &Server {
        &self.servers.me
    }

    /// This one, or any that has been heard since the start.
    pub fn server(&self, id: ServerId) -> Option<&Server> {
        self.servers.get(id)
    }

    /// All of those, this one first.
    pub fn servers(&self) -> impl Iterator<Item = &Server> {
        self.servers.iter()
    }

    pub fn is_online(&self, id: ServerId) -> bool {
        self.server(id).is_some_and(|server| server.is_online)
    }

    /// It is online, and is not about to stop.
    pub fn is_staying(&self, id: ServerId) -> bool {
        self.server(id).is_some_and(|server| server.is_online && !server.is_leaving)
    }

    /// Rises whenever anything in [`Cluster::servers`] changes.
    pub fn changes(&self) -> u64 {
        self.servers.changes
    }

    /// Sends a batch of the groups. It may be lost.
    pub fn send(&mut self, host: &mut dyn Host, to: Address, lane: Lane, batch: &[u8]) {
        let part = post::inlet_part(to.server);
        if lane != Lane::Control && self.lagging.iter().any(|&(lagging, _)| lagging == part) {
            return;
        }
        let kind = if lane == Lane::CatchUp { Kind::Part } else { Kind::Batch };
        if self.pace(host, (to, kind, batch), lane == Lane::Control) && kind == Kind::Part {
            self.window.open(to.server, batch.len(), self.now);
        }
    }

    /// Whether more parts of snapshots may be sent. Few are under way at a time, since heartbeats
    /// and entries wait behind them in the links.
    pub fn may_catch_up(&self) -> bool {
        self.window.has_room()
    }

    pub fn next_batch(&mut self) -> Option<Bytes> {
        self.batches.pop_front()
    }

    /// A server to which no link leads any more. Take the batches first.
    pub fn next_lost(&mut self) -> Option<ServerId> {
        self.servers.lost.pop_front()
    }

    /// With its sender.
    pub fn next_letter(&mut self) -> Option<(ServerId, Letter)> {
        self.letters.pop_front()
    }

    pub(super) fn send_letter(&mut self, host: &mut dyn Host, server: ServerId, letter: &Letter) {
        let text = serde_json::to_vec(letter).expect("it is plain data");
        self.transmit(host, Address { server, shard: letter.shard() }, Kind::Letter, &text);
    }

    pub(super) fn send_home(&mut self, host: &mut dyn Host, to: Address, word: &Homeward) {
        let text = serde_json::to_vec(word).expect("it is plain data");
        self.transmit(host, to, Kind::Homeward, &text);
    }

    /// Tells the others whose metadata this server has.
    pub fn belong(&mut self, metadata: Option<GroupId>) {
        if self.me().metadata != metadata {
            self.servers.revise(|me| me.metadata = metadata);
            self.servers.stir();
        }
    }

    /// Tells the others that this server is about to stop.
    pub fn resign(&mut self) {
        self.servers.revise(|me| me.is_leaving = true);
    }

    pub(super) fn set_stranded(&mut self, accounts: &[u64]) {
        if self.servers.me.stranded != accounts {
            self.servers.revise(|me| me.stranded = accounts.into());
        }
    }

    pub(super) fn set_full(&mut self, is_full: bool) {
        if self.servers.me.is_full != is_full {
            self.servers.revise(|me| me.is_full = is_full);
        }
    }

    pub(super) fn set_obstructed(&mut self, is_obstructed: bool) {
        if self.is_on {
            self.servers.revise(|me| me.is_obstructed = is_obstructed);
        }
    }

    pub(super) fn adopt_policy(&mut self, policy: &Policy, host: &mut dyn Host) {
        let Some(settings) = policy.options.jetstream.as_ref().filter(|_| self.is_on) else {
            return;
        };
        self.post.adopt_policy(policy, host);
        self.window.limit(settings.cluster.max_outstanding_catchup, host.shard_count());
        self.pacing.limit(policy.options.limits.max_pending, host.shard_count());
        self.servers.revise(|me| me.tags.clone_from(&policy.options.tags));
    }

    /// Starts a turn, by taking from `inbox` what is for it.
    pub(super) fn receive(&mut self, inbox: &mut Inbox, now: Instant, host: &mut dyn Host) {
        self.now = now;
        for bytes in inbox.frames.drain(..) {
            let Some(frame) = Frame::decode(bytes) else { continue };
            let is_known = self.servers.get(frame.from).is_some();
            if let Some(whole) = self.partials.complete(frame, is_known) {
                self.take(whole, host);
            }
        }
        self.lagging.retain(|&(_, until)| now < until);
        let is_ours = |(to, _): &mut (Inlet, Signal)| to.stream == Inlet::CLUSTER;
        for (Inlet { part, .. }, signal) in inbox.signals.extract_if(.., is_ours) {
            self.lagging.retain(|&(lagging, _)| lagging != part);
            match signal {
                Signal::InterestChanged if part == post::ANSWERS => self.relays.stir(),
                Signal::InterestChanged => self.servers.stir(),
                Signal::Hold => self.lagging.push((part, now + SPARING)),
                Signal::Release => {}
            }
        }
        if self.servers.me.is_leaf && host.is_apart_from_hub() {
            self.servers.revise(|me| me.is_leaf = false);
        }
        self.servers.tend(now, &mut self.post, host);
        for &server in &self.servers.lost {
            self.partials.forget(server);
            self.pacing.forget(server);
        }
        self.pacing.tend(now, &mut self.post, host);
        self.window.expire(now);
    }

    pub(super) fn deadline(&self) -> Instant {
        if !self.is_on {
            return Instant::NEVER;
        }
        self.servers.deadline().min(self.relays.deadline()).min(self.pacing.deadline())
    }

    fn take(&mut self, Frame { kind, from, shard, data, .. }: Frame, host: &mut dyn Host) {
        let sender = Address { server: from, shard: Some(shard) };
        let read = match kind {
            Kind::Hello => serde_json::from_slice(&data)
                .map(|hello| self.servers.hear(hello, self.now, &self.post, host)),
            _ if self.servers.is_usurper() => Ok(()),
            Kind::Batch | Kind::Part => {
                if kind == Kind::Part {
                    self.transmit(host, sender, Kind::Receipt, &(data.len() as u32).to_le_bytes());
                }
                self.batches.push_back(data);
                Ok(())
            }
            Kind::Receipt => {
                let length = data.first_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes));
                self.window.close(from, length as usize);
                Ok(())
            }
            Kind::Probe => {
                self.transmit(host, sender, Kind::Echo, b"!");
                Ok(())
            }
            Kind::Echo => {
                self.pacing.hear_echo(from);
                Ok(())
            }
            Kind::Letter => {
                serde_json::from_slice(&data).map(|it| self.letters.push_back((from, it)))
            }
            Kind::Homeward => serde_json::from_slice(&data).map(|word| self.relays.hear(word)),
        };
        if let Err(error) = read {
            debug!("JetStream ignores what another server has sent: {error}");
        }
    }

    fn transmit(&mut self, host: &mut dyn Host, to: Address, kind: Kind, data: &[u8]) {
        self.pace(host, (to, kind, data), true);
    }

    /// Returns whether it is on its way.
    fn pace(
        &mut self,
        host: &mut dyn Host,
        whole: (Address, Kind, &[u8]),
        is_urgent: bool,
    ) -> bool {
        !self.servers.is_usurper() && self.pacing.send(whole, is_urgent, &mut self.post, host)
    }
}

/// Hears of changes in the interest that answers wait for.
pub(super) const ANSWERS: Inlet = Inlet { stream: Inlet::CLUSTER, part: post::ANSWERS };
