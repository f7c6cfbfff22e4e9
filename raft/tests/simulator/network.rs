//! Carries batches late, twice, damaged or not at all.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use fastrand::Rng;
use midge_raft::{Address, Lane, ServerId};

pub struct Packet {
    pub from: ServerId,
    pub to: Address,
    pub bytes: Vec<u8>,
    pub is_damaged: bool,
}

#[derive(Default)]
pub struct Network {
    /// The share of batches that is lost. A third as many are repeated, much later, or damaged.
    pub loss: f64,
    /// From the first to the second.
    pub cuts: BTreeSet<(ServerId, ServerId)>,
    /// By lane.
    pub batches: [u64; 3],
    pub bytes: [u64; 3],
    /// Of all that was ever sent, and when.
    pub trace: DefaultHasher,
    underway: BTreeMap<(Duration, u64), Packet>,
    count: u64,
}

impl Network {
    pub fn send(&mut self, packet: Packet, lane: Lane, now: Duration, random: &mut Rng) {
        self.batches[lane as usize] += 1;
        self.bytes[lane as usize] += packet.bytes.len() as u64;
        (now, &packet.bytes).hash(&mut self.trace);
        if self.cuts.contains(&(packet.from, packet.to.server)) {
            return;
        }
        if random.f64() < self.loss / 3.0 {
            let mut copy = Packet { bytes: packet.bytes.clone(), ..packet };
            if random.bool() {
                copy.bytes[random.usize(..packet.bytes.len())] ^= 1 << random.u8(..8);
                copy.is_damaged = true;
            }
            self.carry(copy, now + Duration::from_millis(random.u64(..8000)));
        }
        if random.f64() >= self.loss {
            let most = if self.loss > 0.0 { 40 } else { 1 };
            self.carry(packet, now + Duration::from_millis(random.u64(1..=most)));
        }
    }

    pub fn take(&mut self, now: Duration) -> Option<Packet> {
        Some(self.underway.first_entry().filter(|first| first.key().0 <= now)?.remove())
    }

    /// Its connections have closed.
    pub fn drop_from(&mut self, server: ServerId) {
        self.underway.retain(|_, packet| packet.from != server);
    }

    pub fn deadline(&self) -> Option<Duration> {
        Some(self.underway.first_key_value()?.0.0)
    }

    pub fn digest(&self) -> u64 {
        self.trace.finish()
    }

    fn carry(&mut self, packet: Packet, until: Duration) {
        self.count += 1;
        self.underway.insert((until, self.count), packet);
    }
}
