//! The scrub finds damage that nobody reads, and costs little.

use std::time::Duration;

use fastrand::Rng;
use midge_storage::Durability::File;
use midge_storage::disk::Disk;
use midge_storage::{Append, Change, Limits, Pace};

use super::{KEY, PLACE, Peer, flip, group};
use crate::{model, rig, seeds};

const MINUTE: Duration = Duration::from_secs(60);

impl Peer {
    fn scrub(&mut self) {
        let now = self.rig.now;
        self.storage().start_scrub(now, Pace::default());
        self.wait(MINUTE);
    }
}

#[test]
fn a_pass_is_slow_evicts_nothing_and_is_followed_by_a_long_rest() {
    let [mut peer] = group(1000);
    peer.rig.read(PLACE, 7);
    let (cached, pace) = (peer.storage().cached_bytes(), Pace::default());
    peer.scrub();
    let blocks = rig::files(&peer.rig.disk, "block").len() as u32;
    let next = peer.storage().deadline().unwrap();
    assert!(blocks > 10 && next >= pace.delay + blocks * pace.pause + pace.rest);
    assert_eq!((peer.storage().cached_bytes(), peer.storage().damaged().count()), (cached, 0));

    flip(&peer.rig.disk, 900);
    peer.rig.now = next;
    peer.wait(MINUTE);
    assert!(peer.storage().damaged().eq([KEY]));
}

#[test]
fn any_damage_to_blocks_and_indexes_is_found_and_repaired() {
    for seed in seeds(6) {
        let peer = |at| Peer::tuned(2 * seed + at, File, rig::Setup::varied(seed + at));
        let [mut peer, mut other] = [1, 2].map(peer);
        let is_compressed = seed % 3 == 0;
        let limits = Limits { duplicate_window: MINUTE, is_compressed, ..Limits::default() };
        peer.commit(rig::describe(b"stream", limits), &mut [&mut other]);
        for seq in 1..=400 {
            let (id, body) = (&model::id(seq), rig::body(seq));
            peer.storage()
                .propose(KEY, &Change::Append(Append { id, ..rig::append(seq, "key", &body) }));
        }
        peer.lead(&mut [&mut other]);
        peer.rig.rest();

        let (disk, mut random) = (peer.rig.disk.clone(), Rng::with_seed(seed));
        let mut harmed = [rig::files(&disk, "block"), rig::files(&disk, "index")].concat();
        harmed.retain(|_| random.bool());
        for path in &harmed {
            let offset = random.u64(64..100);
            match random.u8(..4) {
                0 => disk.run(disk.remove(path)).unwrap(),
                1 => disk.truncate(path, offset),
                2 => disk.spoil(path, offset),
                _ => disk.flip_bit(path, offset, 3),
            }
        }
        peer.scrub();
        peer.repair(&mut [&mut other]);
        assert!(harmed.iter().all(|path| !disk.files().contains(path)), "seed {seed}");
        peer.assert_holds(1..=400);
        assert_eq!(peer.crashed().digest(), other.digest());
    }
}
