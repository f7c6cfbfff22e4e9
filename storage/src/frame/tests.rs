use std::ops::Range;

use super::*;

const FRAMING: Framing = Framing { salt: 7, base: 3 * SECTOR as u64 };

type Placed = (Range<u64>, Vec<u8>);

/// Records of every awkward size with padding between some, and where each one lies.
fn sample(seed: u64) -> (Buffer, Vec<Placed>) {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut buffer, mut records) = (Buffer::default(), Vec::new());
    for _ in 0..60 {
        let to_page_end = FRAMING.page_end(buffer.len()) - buffer.len();
        let mut bytes = match random.u8(..12) {
            0 => vec![0; random.usize(..3 * PAGE)],
            1 => vec![0; to_page_end.saturating_sub(random.usize(..20))],
            _ => vec![0; random.usize(..300)],
        };
        random.fill(&mut bytes);
        let (left, right) = bytes.split_at(bytes.len() / 2);
        let offset = FRAMING.append(&mut buffer, &[left, right]);
        records.push((offset..FRAMING.base + buffer.len() as u64, bytes));
        if random.u8(..8) == 0 {
            FRAMING.pad(&mut buffer);
            assert_eq!(buffer.len() % SECTOR, 0);
        }
    }
    (buffer, records)
}

#[test]
fn records_come_back_from_the_start_from_any_page_and_by_offset() {
    for seed in 0..50 {
        let (buffer, records) = sample(seed);
        let pages = (PAGE as u64..FRAMING.base + buffer.len() as u64).step_by(PAGE);
        for from in pages.chain([FRAMING.base]) {
            let found = FRAMING.records(&buffer, from).map(Result::unwrap);
            let found = found.map(|record| (record.offset..record.end, record.bytes.into_owned()));
            assert!(found.eq(records.iter().filter(|(at, _)| at.start >= from).cloned()));
        }
        for (at, bytes) in &records {
            assert_eq!(FRAMING.record_at(&buffer, at.start).unwrap().bytes, *bytes);
            assert_eq!(FRAMING.trusted_record_at(&buffer, at.start).unwrap().bytes, *bytes);
        }
    }
}

#[test]
fn damage_costs_only_records_on_its_page_and_is_reported() {
    for seed in 0..600 {
        let (mut buffer, records) = sample(seed);
        let mut random = fastrand::Rng::with_seed(seed);
        let target = &records[random.usize(..records.len())].0;
        let hit = if seed % 3 == 0 { target.start + seed % 8 } else { random.u64(target.clone()) };
        let at = (hit - FRAMING.base) as usize;
        match seed % 2 {
            0 => buffer[at] ^= 1 << random.u8(..8),
            _ => buffer[at / SECTOR * SECTOR..].iter_mut().take(SECTOR).for_each(|byte| *byte = 0),
        }
        let found: Vec<_> = FRAMING.records(&buffer, FRAMING.base).collect();
        let page = hit / PAGE as u64 * PAGE as u64;
        for (at, bytes) in &records {
            if let Some(record) = found.iter().flatten().find(|record| record.offset == at.start) {
                assert_eq!(record.bytes, *bytes);
            } else {
                assert!(at.start < page + PAGE as u64 && at.end > page, "seed {seed}");
                let mut extents = found.iter().filter_map(|item| item.as_ref().err());
                assert!(extents.any(|Damage(extent)| extent.contains(&at.start)), "seed {seed}");
            }
        }
    }
}

#[test]
fn stale_and_misplaced_bytes_never_pass() {
    let (buffer, _) = sample(1);
    let moved = Framing { base: FRAMING.base + PAGE as u64, ..FRAMING };
    for framing in [Framing { salt: 8, ..FRAMING }, moved] {
        let found: Vec<_> = framing.records(&buffer, framing.base).collect();
        assert_eq!(found, [Err(Damage(framing.base..framing.base + buffer.len() as u64))]);
    }
}

#[test]
fn a_newer_header_is_told_from_a_damaged_one() {
    let header = FileHeader::new(FileKind::Block, 1, 2);
    let decode = |bytes: &[u8]| FileHeader::decode(bytes, FileKind::Block);
    assert_eq!(decode(&header.encode()), Ok(header));
    assert_eq!(FileHeader::decode(&header.encode(), FileKind::Index), Err(HeaderError::Damaged));
    for (at, error) in [(8, HeaderError::Newer { version: 4 }), (11, HeaderError::Unsupported)] {
        let mut bytes = header.encode();
        bytes[at] += 3;
        assert_eq!(decode(&bytes), Err(HeaderError::Damaged));
        let checksum = crc_fast::crc32_iscsi(&bytes[..60]);
        bytes[60..].copy_from_slice(&checksum.to_le_bytes());
        assert_eq!(decode(&bytes), Err(error));
    }
}
