//! An offline check finds what a server would, and changes nothing.

use std::path::Path;

use midge_storage::disk::{Disk, Simulated};
use midge_storage::{Checked, Durability, check};

use crate::opening::contents;
use crate::rig::{PATH, Rig, Setup};
use crate::seeds;
use crate::workload::Workload;

fn checked(disk: &Simulated, setup: Setup) -> Checked {
    let before = contents(disk);
    let checked = disk.run(check(disk, Path::new(PATH), setup.encryption())).unwrap();
    assert!(contents(disk) == before);
    checked
}

#[test]
fn no_crash_leaves_anything_to_report() {
    for seed in seeds(2) {
        let setup = Setup::varied(seed);
        let mut workload = Workload::new(seed, setup, &[Durability::File]);
        for _ in 0..150 {
            (0..15).for_each(|_| workload.step());
            let Checked { streams, damage } = checked(&workload.rig.disk.crash(), setup);
            assert_eq!(damage, [""; 0]);
            assert!(streams.iter().all(|it| it.lost.is_empty() && it.unreadable.is_empty()));
        }
    }
}

#[test]
fn harm_to_any_file_is_reported_with_the_sequences_that_it_costs() {
    for setup in [0, 1].map(Setup::varied) {
        let mut rig = Rig::open(Simulated::new(1), setup);
        let stream = rig.stream();
        rig.fill(stream, 200);
        let whole = rig.close();
        for (path, harm) in whole.files().iter().flat_map(|path| [0, 1, 2].map(|it| (path, it))) {
            let disk = whole.crash();
            match harm {
                0 => disk.flip_bit(path, if path.ends_with("midge.store") { 20 } else { 80 }, 0),
                1 => disk.truncate(path, 60),
                _ => disk.run(disk.remove(path)).unwrap(),
            }
            if path.extension().unwrap() == "reserve" {
                continue;
            }
            let Checked { streams, damage } = checked(&disk, setup);
            let ranges = streams[0].lost.iter().chain(&streams[0].unreadable);
            let seqs: Vec<_> = ranges.flat_map(|it| it.start().0..=it.end().0).collect();
            assert!(!damage.is_empty() || !seqs.is_empty(), "{path:?} {harm}");
            let mut rig = Rig::open(disk, setup);
            rig.readable(stream);
            assert_eq!(seqs, rig.lost(stream), "{path:?} {harm}");
        }
    }
}
