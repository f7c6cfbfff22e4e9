//! Batches between every pair of shards: their stamps, their credit and their way home.
//!
//! A [`Port`] is one shard's end of it. It does no I/O and reads no clock, so one thread can drive
//! all the ports of a mesh in any interleaving.

use std::sync::Arc;

use crate::Instant;
use crate::ring::{Consumer, Producer, ring};
use crate::signal::Signal;

/// What a batch costs beyond its cargo, so that credit also bounds a run of tiny ones.
const BATCH_OVERHEAD: usize = 256;
/// Emptied batches kept for reuse, beyond one for each peer.
const SPARE_BATCHES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShardId(pub u16);

impl ShardId {
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// What batches carry.
pub trait Cargo: Default {
    /// What it costs in credit: at least the bytes that it keeps alive.
    fn weight(&self) -> usize;
    /// Whether it is worth waking its destination for.
    fn is_urgent(&self) -> bool;
    /// Frees spare room, but for enough to take cargo of that weight.
    fn trim(&mut self, weight: usize);
    fn clear(&mut self);
}

/// All that one shard had for another in one turn.
#[derive(Default)]
pub struct Batch<C> {
    pub cargo: C,
    pub stamp: Instant,
    /// The sender knew what the destination had done up to this stamp, and nothing later.
    pub cutoff: Instant,
    /// Nothing in it can have been caused by a turn, on another shard, that was stamped after this.
    pub horizon: Instant,
    source: u16,
    charged: usize,
    /// The sender has run out of credit, and may be asleep until this comes back.
    awaited: bool,
}

impl<C> Batch<C> {
    pub fn source(&self) -> ShardId {
        ShardId(self.source)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Sizing {
    /// Batches that a ring holds before it chains.
    pub ring_capacity: usize,
    /// Bytes that may be on their way to one destination.
    pub credit: usize,
}

type Handle<C> = Box<Batch<C>>;

/// The sender's ends of a pair of rings: batches go out by one, and return by the other once read.
struct Sending<C> {
    batches: Producer<Handle<C>>,
    returns: Consumer<Handle<C>>,
}

/// The reader's ends of the same.
struct Reading<C> {
    batches: Consumer<Handle<C>>,
    returns: Producer<Handle<C>>,
}

struct Peer<C> {
    ours: Sending<C>,
    theirs: Reading<C>,
    open: Option<Handle<C>>,
    cutoff: Instant,
    bytes_away: usize,
    batches_away: usize,
}

pub struct Port<C> {
    id: ShardId,
    sizing: Sizing,
    signals: Arc<[Signal]>,
    /// By shard id. Our own place is empty.
    peers: Vec<Option<Peer<C>>>,
    stamp: Instant,
    horizon: Instant,
    opened: bool,
    spare: Vec<Handle<C>>,
    /// Of the batches since the last trim.
    heaviest: usize,
    read: Vec<Handle<C>>,
    to_wake: Vec<ShardId>,
}

/// Connects `count` shards to each other.
pub fn mesh<C: Cargo>(count: usize, sizing: Sizing) -> Vec<Port<C>> {
    let signals: Arc<[Signal]> = (0..count).map(|_| Signal::default()).collect();
    let mut ports: Vec<Port<C>> = (0..count)
        .map(|id| Port {
            id: ShardId(id.try_into().expect("options limit the number of shards")),
            sizing,
            signals: signals.clone(),
            peers: (0..count).map(|_| None).collect(),
            stamp: Instant::ZERO,
            horizon: Instant::ZERO,
            opened: false,
            spare: Vec::new(),
            heaviest: 0,
            read: Vec::new(),
            to_wake: Vec::new(),
        })
        .collect();
    let ends = || {
        let (outgoing, incoming) = ring(sizing.ring_capacity);
        let (returning, returned) = ring(sizing.ring_capacity);
        let sending = Sending { batches: outgoing, returns: returned };
        (sending, Reading { batches: incoming, returns: returning })
    };
    for low in 0..count {
        for high in low + 1..count {
            let ((low_sends, high_reads), (high_sends, low_reads)) = (ends(), ends());
            ports[low].peers[high] = Some(Peer::new(low_sends, low_reads));
            ports[high].peers[low] = Some(Peer::new(high_sends, high_reads));
        }
    }
    ports
}

impl<C: Cargo> Peer<C> {
    fn new(ours: Sending<C>, theirs: Reading<C>) -> Self {
        Self { ours, theirs, open: None, cutoff: Instant::ZERO, bytes_away: 0, batches_away: 0 }
    }
}

#[inline]
fn peer<C>(peers: &mut [Option<Peer<C>>], id: ShardId) -> &mut Peer<C> {
    peers[id.index()].as_mut().expect("a shard has no ring to itself")
}

impl<C: Cargo> Port<C> {
    pub fn id(&self) -> ShardId {
        self.id
    }

    pub fn set_credit(&mut self, credit: usize) {
        self.sizing.credit = credit;
    }

    /// Every shard but this one.
    pub fn peer_ids(&self) -> impl Iterator<Item = ShardId> + use<C> {
        let own = self.id;
        (0..self.peers.len() as u16).map(ShardId).filter(move |&id| id != own)
    }

    /// Takes back the batches that their destinations have read, and with them their credit.
    pub fn reclaim(&mut self) {
        let spare_max = SPARE_BATCHES + self.peers.len();
        for peer in self.peers.iter_mut().flatten() {
            while peer.batches_away > 0
                && let Some(mut batch) = peer.ours.returns.pop()
            {
                peer.batches_away -= 1;
                peer.bytes_away -= batch.charged;
                if self.spare.len() < spare_max {
                    batch.cargo.clear();
                    self.spare.push(batch);
                }
            }
        }
    }

    /// Frees the room in spare batches that none has needed since the last call.
    pub fn trim(&mut self) {
        let weight = std::mem::take(&mut self.heaviest);
        self.spare.iter_mut().for_each(|batch| batch.cargo.trim(weight));
    }

    /// Takes what `source` has released, up to `horizon`.
    ///
    /// `released` hides a turn until its batches are in *all* their rings. The horizon, read before
    /// any source was looked at, keeps out a batch whose cause we passed by in an earlier ring.
    #[inline]
    pub fn collect(&mut self, source: ShardId, horizon: Instant, into: &mut Vec<Handle<C>>) {
        let cutoff = horizon.min(self.signals[source.index()].released());
        let peer = peer(&mut self.peers, source);
        (peer.cutoff, self.horizon) = (cutoff, horizon);
        while let Some(batch) = peer.theirs.batches.pop_if(|batch| batch.stamp <= cutoff) {
            into.push(batch);
        }
    }

    /// Keeps a batch that has been read, to send it home after this turn's release.
    pub fn finish(&mut self, batch: Handle<C>) {
        self.read.push(batch);
    }

    /// This turn's cargo for `destination`.
    #[inline]
    pub fn cargo(&mut self, destination: ShardId) -> &mut C {
        self.opened = true;
        let open = &mut peer(&mut self.peers, destination).open;
        &mut open.get_or_insert_with(|| self.spare.pop().unwrap_or_default()).cargo
    }

    /// Whether work that adds to the cargo for `destination` should wait.
    #[inline]
    pub fn is_overdrawn(&self, destination: ShardId) -> bool {
        self.peers[destination.index()].as_ref().is_some_and(|peer| {
            let open = peer.open.as_ref().map_or(0, |batch| batch.cargo.weight());
            peer.bytes_away + open >= self.sizing.credit
        })
    }

    /// Whether this turn has anything to push, and so needs a stamp.
    pub fn has_cargo(&self) -> bool {
        self.opened
    }

    /// Takes this turn's stamp from `clock`.
    pub fn take_stamp(&mut self, mut clock: impl FnMut() -> Instant) -> Instant {
        // A stamp that tied with the last would count as released before it was pushed.
        let last = self.stamp;
        while self.stamp <= last {
            self.stamp = clock();
        }
        self.opened = false;
        self.stamp
    }

    /// Pushes this turn's batch for `destination`, if there is one. Never fails or waits.
    #[inline]
    pub fn push(&mut self, destination: ShardId) {
        let peer = peer(&mut self.peers, destination);
        let Some(mut batch) = peer.open.take() else { return };
        batch.source = self.id.0;
        batch.stamp = self.stamp;
        (batch.cutoff, batch.horizon) = (peer.cutoff, self.horizon);
        batch.charged = batch.cargo.weight() + BATCH_OVERHEAD;
        self.heaviest = self.heaviest.max(batch.charged);
        peer.bytes_away += batch.charged;
        peer.batches_away += 1;
        batch.awaited = peer.bytes_away >= self.sizing.credit;

        let backlog_is_large = peer.bytes_away >= self.sizing.credit / 2
            || peer.batches_away >= self.sizing.ring_capacity;
        if batch.cargo.is_urgent() || backlog_is_large {
            self.to_wake.push(destination);
        } else {
            // It may wait long in the ring.
            batch.cargo.trim(0);
        }
        peer.ours.batches.push(batch);
    }

    /// Lets the destinations see this turn's batches, and sends home those that we have read.
    ///
    /// In that order, so that whoever regains credit also finds what we had to say about its use.
    pub fn release(&mut self) {
        let signal = &self.signals[self.id.index()];
        // A store would take the line from every other shard, even with the same value.
        if signal.released() != self.stamp {
            signal.release(self.stamp);
        }
        for batch in self.read.drain(..) {
            let source = batch.source();
            if batch.awaited {
                self.to_wake.push(source);
            }
            peer(&mut self.peers, source).theirs.returns.push(batch);
        }
    }

    /// Calls `ring_bell` for each shard that is asleep and now has something to do.
    pub fn wake(&mut self, mut ring_bell: impl FnMut(ShardId)) {
        for shard in self.to_wake.drain(..) {
            if self.signals[shard.index()].claim_wake_up() {
                ring_bell(shard);
            }
        }
    }

    /// Whether a turn would find a batch to read, or credit that we ran out of.
    pub fn has_work(&mut self) -> bool {
        has_work(&mut self.peers, &self.signals, self.sizing.credit)
    }

    /// Returns whether this shard may sleep. If it does, it calls [`Port::get_up`] afterwards.
    pub fn fall_asleep(&mut self) -> bool {
        self.signals[self.id.index()]
            .fall_asleep(|| has_work(&mut self.peers, &self.signals, self.sizing.credit))
    }

    pub fn get_up(&self) {
        self.signals[self.id.index()].get_up();
    }

    /// Batches, and their bytes, that we have pushed and not yet had back.
    pub fn away(&self) -> (usize, usize) {
        let peers = self.peers.iter().flatten();
        peers.fold((0, 0), |sum, peer| (sum.0 + peer.batches_away, sum.1 + peer.bytes_away))
    }
}

fn has_work<C>(peers: &mut [Option<Peer<C>>], signals: &[Signal], credit: usize) -> bool {
    peers.iter_mut().zip(signals).any(|(peer, signal)| {
        let Some(peer) = peer else { return false };
        peer.theirs.batches.peek().is_some_and(|batch| batch.stamp <= signal.released())
            || peer.bytes_away >= credit && peer.ours.returns.peek().is_some()
    })
}

#[cfg(test)]
mod tests;
