//! Directories that are refused, and what a start costs.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use midge_storage::disk::{Buffer, Disk, Open, Simulated};
use midge_storage::{Change, StreamImage};

use crate::rig::{self, PATH, Rig, Setup};

pub fn contents(disk: &Simulated) -> Vec<(Vec<u8>, PathBuf)> {
    disk.files().into_iter().map(|path| (disk.bytes(&path), path)).collect()
}

#[track_caller]
pub fn assert_refused(disk: &Simulated, setup: Setup, kind: ErrorKind, words: &str) {
    let before = contents(disk);
    let error = disk.run(rig::recovery(disk, setup)).err().expect("it is refused");
    assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
    assert!(contents(disk) == before);
}

#[test]
fn a_store_that_is_open_is_refused() {
    let mut rig = Rig::new(1);
    rig.stream();
    rig.rest();
    assert_refused(&rig.disk, Setup::default(), ErrorKind::WouldBlock, "another server");
}

#[test]
fn a_newer_format_is_refused() {
    let mut rig = Rig::new(2);
    let stream = rig.stream();
    rig.fill(stream, 100);
    let whole = rig.close();
    for kind in ["store", "b", "index"] {
        let disk = whole.crash();
        disk.tamper(&rig::files(&disk, kind)[0], |bytes| {
            bytes[8] = 4;
            let checksum = crc_fast::crc32_iscsi(&bytes[..60]);
            bytes[60..64].copy_from_slice(&checksum.to_le_bytes());
        });
        assert_refused(&disk, Setup::default(), ErrorKind::Unsupported, "newer midge");
    }
}

#[test]
fn a_directory_of_nats_servers_is_refused() {
    for stream in ["$G/streams/ORDERS", "jetstream/APP/streams/ORDERS"] {
        let (disk, stream) = (Simulated::new(3), Path::new(PATH).join(stream));
        disk.run(disk.make_directory(&stream)).unwrap();
        let file =
            disk.run(disk.open(&stream.join("meta.inf"), Open { create: true, direct: true }));
        disk.run(file.unwrap().write(0, Rc::new(Buffer::zeroed(4096)))).unwrap();
        assert_refused(&disk, Setup::default(), ErrorKind::Unsupported, "nats-server");
    }
}

#[test]
fn with_no_stream_a_store_is_one_sector() {
    let disk = Rig::open(Rig::new(4).close(), Setup { shards: 8, ..Setup::default() }).close();
    assert_eq!((disk.files().len(), disk.used()), (1, 4096));
}

#[test]
fn a_stream_that_no_shard_adopts_is_kept() {
    fn is_sent<T: Send>() {}
    is_sent::<StreamImage>();

    let mut rig = Rig::new(5);
    for _ in 0..2 {
        let stream = rig.stream();
        rig.fill(stream, 100);
    }
    let mut rig = rig.crashed();
    rig.commit(rig.adopted[0], Change::Delete);
    let disk = rig.close();
    drop(disk.run(rig::recovery(&disk, Setup::default())).unwrap());
    let mut rig = Rig::open(disk, Setup::default());
    assert_eq!((rig.adopted.len(), rig.readable(rig.adopted[0]).len()), (1, 100));
}
