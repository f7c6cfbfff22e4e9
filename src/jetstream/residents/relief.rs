//! A replica that cannot serve still votes, and may be elected: its account has no JetStream on this
//! server, or its stream is being rebuilt. It then makes way for a peer that says it can serve.
//!
//! It asks first, so that a group none of whose replicas can serve keeps one leader, and rests.

use std::collections::BTreeSet;
use std::time::Duration;

use midge_raft::ServerId;
use midge_shards::Instant;
use midge_storage::StreamKey;

use super::Letter;
use crate::jetstream::cluster;
use crate::jetstream::context::Context;

/// Each further wait is twice as long.
const FIRST_WAIT: Duration = Duration::from_millis(100);
const DOUBLINGS_MAX: u32 = 5;
/// So many take a second and a half.
const ASKINGS_ENOUGH: u32 = 4;

#[derive(Default)]
pub struct Relief {
    due: Option<Instant>,
    askings: u32,
}

impl Relief {
    /// For each run of the stream `key`. Returns when the next is due.
    #[inline]
    pub fn seek(&mut self, key: StreamKey, is_idle: bool, cx: &mut Context) -> Instant {
        let led = if is_idle { led(key, true, cx) } else { Vec::new() };
        if led.is_empty() {
            *self = Self::default();
            return Instant::NEVER;
        }
        let due = self.due.get_or_insert(cx.world.now + FIRST_WAIT);
        if *due <= cx.world.now {
            self.askings = self.askings.saturating_add(1);
            *due = cx.world.now + FIRST_WAIT * (1 << self.askings.min(DOUBLINGS_MAX));
            let peers = led.iter().filter_map(|&key| cx.groups.status(key)).flat_map(|it| it.peers);
            for peer in BTreeSet::from_iter(peers.map(|peer| peer.member.server)) {
                post(key, peer, Letter::Unfit(cx.world.cluster.me().id), cx);
            }
        }
        *due
    }

    /// No peer has taken over, and its account has had time to be fetched.
    pub fn is_in_vain(&self) -> bool {
        self.askings >= ASKINGS_ENOUGH
    }
}

/// For a replica whose account has JetStream here.
pub fn offer(key: StreamKey, leader: ServerId, is_serving: bool, cx: &mut Context) {
    if !cx.groups.is_importing(key) {
        post(key, leader, Letter::Fit { server: cx.world.cluster.me().id, is_serving }, cx);
    }
}

pub fn accept(key: StreamKey, server: ServerId, is_serving: bool, cx: &mut Context) {
    for key in led(key, is_serving, cx) {
        // It may have no vote in this one, or another may have answered first.
        _ = cx.groups.hand_over(key, Some(server));
    }
}

/// Those of a stream's groups that are led here.
fn led(stream: StreamKey, with_consumers: bool, cx: &Context) -> Vec<StreamKey> {
    let label = cx.groups.label(stream).filter(|_| with_consumers);
    let consumers = label.map(|label| cx.groups.consumers_of(label.group)).unwrap_or_default();
    consumers.into_iter().chain([stream]).filter(|&key| cx.groups.is_leading(key)).collect()
}

fn post(key: StreamKey, to: ServerId, letter: Letter, cx: &mut Context) {
    if let Some(label) = cx.groups.label(key) {
        cx.world.post(to, cluster::Letter::Stream(label.group, letter));
    }
}
