use std::collections::BTreeSet;
use std::io::ErrorKind;

use super::*;
use crate::disk::{Buffer, Disk, File, Open};

fn sectors(count: usize, byte: u8) -> Rc<Buffer> {
    let mut buffer = Buffer::zeroed(count * SECTOR);
    buffer.fill(byte);
    Rc::new(buffer)
}

/// `/a`, durably two sectors of ones.
fn disk_with_file(seed: u64) -> (Simulated, Rc<dyn File>) {
    let disk = Simulated::new(seed);
    let file = disk.run(disk.open("/a".as_ref(), Open { create: true, direct: true })).unwrap();
    disk.run(file.write_and_flush(0, sectors(2, 1))).unwrap();
    disk.run(disk.flush_directory("/".as_ref())).unwrap();
    (disk, file)
}

/// The first byte of each sector of `/a`, on each of many disks.
fn outcomes(disk: impl Fn(u64) -> Simulated) -> Vec<Vec<u8>> {
    let firsts = |seed| disk(seed).bytes("/a".as_ref()).into_iter().step_by(SECTOR).collect();
    (0..200).map(firsts).collect::<BTreeSet<_>>().into_iter().collect()
}

#[test]
fn a_power_cut_tears_what_is_not_flushed_and_a_kill_keeps_it() {
    let (disk, file) = disk_with_file(1);
    disk.run(file.write(0, sectors(2, 2))).unwrap();
    assert_eq!(outcomes(|_| disk.crash()), [[1, 1], [1, 2], [2, 1], [2, 2]]);
    assert_eq!(outcomes(|_| disk.kill()), [[2, 2]]);
    assert_eq!(outcomes(|_| disk.kill().crash()).len(), 4);
    disk.run(file.flush()).unwrap();
    assert_eq!(outcomes(|_| disk.crash()), [[2, 2]]);
}

#[test]
fn a_flush_does_not_cover_a_write_that_it_overlaps() {
    let (disk, file) = disk_with_file(1);
    drop((file.write(0, sectors(1, 2)), file.flush()));
    while disk.step() {}
    assert_eq!(outcomes(|_| disk.crash()), [[1, 1], [2, 1]]);
}

#[test]
fn a_second_flush_does_not_make_up_for_a_failed_one() {
    let after_two_flushes = |seed| {
        let (disk, file) = disk_with_file(seed);
        disk.fail_next(Operation::Flush);
        disk.run(file.write_and_flush(0, sectors(1, 2))).unwrap_err();
        disk.run(file.flush()).unwrap();
        disk.crash()
    };
    assert_eq!(outcomes(after_two_flushes), [[1, 1], [2, 1]]);
}

#[test]
fn a_rename_is_whole_or_undone_until_its_directory_is_flushed() {
    let (disk, _) = disk_with_file(1);
    let names = || (0..50).map(|_| disk.crash().files()).collect::<BTreeSet<_>>();
    disk.run(disk.rename("/a".as_ref(), "/b".as_ref())).unwrap();
    assert_eq!(names(), [vec!["/a".into()], vec!["/b".into()]].into());
    disk.run(disk.flush_directory("/".as_ref())).unwrap();
    assert_eq!(names(), [vec!["/b".into()]].into());
}

#[test]
fn a_full_disk_takes_only_overwrites() {
    let (disk, file) = disk_with_file(1);
    disk.set_capacity(Some(disk.used()));
    disk.run(file.write(0, sectors(2, 2))).unwrap();
    assert_eq!(disk.run(file.write(0, sectors(3, 2))).unwrap_err().kind(), ErrorKind::StorageFull);
}
