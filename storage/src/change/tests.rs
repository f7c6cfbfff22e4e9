use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::codec::DecodeError;
use super::*;

fn encode(change: &Change) -> Vec<u8> {
    let mut bytes = Vec::new();
    change.encode(&mut bytes);
    bytes
}

fn plain() -> Append<'static> {
    Append {
        seq: StreamSeq(300),
        time: Time(0x0102),
        subject: b"a.b",
        body: b"Hp",
        headers_len: 0,
        id: b"",
        rollup: Rollup::None,
        deadline: None,
        is_unwanted: false,
    }
}

/// Stores hold these bytes, so no line here may ever change.
fn stored() -> Vec<(Change<'static>, &'static [u8])> {
    let limits = Limits {
        max_messages: Some(1),
        max_bytes: Some(2),
        max_per_subject: Some(3),
        max_age: Some(Duration::new(4, 5)),
        duplicate_window: Duration::new(6, 7),
        is_compressed: false,
    };
    let describe =
        |limits| Change::Describe { description: b"{}", limits, first_seq: StreamSeq(9) };
    let ranges = vec![StreamSeq(1)..=StreamSeq(2), StreamSeq(5)..=StreamSeq::MAX];
    vec![
        (describe(Limits::default()), b"\x01\0\x09\0\0{}"),
        (describe(limits), b"\x01\x0f\x09\x06\x07\x01\x02\x03\x04\x05{}"),
        (Change::Append(plain()), b"\x02\0\xac\x02\x02\x01\0\0\0\0\0\0\x03a.bHp"),
        (
            Change::Append(Append {
                headers_len: 1,
                id: b"id",
                rollup: Rollup::Subject,
                ..plain()
            }),
            b"\x02\x07\xac\x02\x02\x01\0\0\0\0\0\0\x03a.b\x01\x02idHp",
        ),
        (
            Change::Append(Append { rollup: Rollup::All, is_unwanted: true, ..plain() }),
            b"\x02\x18\xac\x02\x02\x01\0\0\0\0\0\0\x03a.bHp",
        ),
        (
            Change::Append(Append { deadline: Some(Time(0x0304)), ..plain() }),
            b"\x02\x20\xac\x02\x02\x01\0\0\0\0\0\0\x03a.b\x04\x03\0\0\0\0\0\0Hp",
        ),
        (
            Change::Remove(ranges.into()),
            b"\x03\x01\x02\x05\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
        ),
        (Change::Erase(StreamSeq(7)), b"\x04\x07"),
        (Change::Purge { filter: b"a.*", below: StreamSeq(8), keep: 2 }, b"\x05\x08\x02a.*"),
        (Change::Expire(Time(-2)), b"\x06\xfe\xff\xff\xff\xff\xff\xff\xff"),
        (Change::Delete, b"\x07"),
    ]
}

#[test]
fn the_format_is_stable() {
    for (change, bytes) in stored() {
        assert_eq!(encode(&change), bytes, "{change:?}");
        assert_eq!(Change::decode(bytes), Ok(change));
    }
}

#[test]
fn what_a_later_version_adds_is_told_from_damage() {
    for unknown in [&b"\0"[..], b"\x08", b"\x01\x40\0\0\0", b"\x02\x40\x01\0\0\0\0\0\0\0\0\x01a"] {
        assert_eq!(Change::decode(unknown), Err(DecodeError::Unknown), "{unknown:?}");
    }
    for (what, malformed) in [
        ("empty", &b""[..]),
        ("trailing byte", b"\x07\0"),
        ("padded number", b"\x04\x81\0"),
        ("65 bits", b"\x04\xff\xff\xff\xff\xff\xff\xff\xff\xff\x02"),
        ("half a range", b"\x03\x01"),
        ("a second of nanoseconds", b"\x01\0\x01\0\x80\x94\xeb\xdc\x03"),
        ("both rollups", b"\x02\x0c\x01\0\0\0\0\0\0\0\0\x01a"),
        ("more headers than body", b"\x02\x01\x01\0\0\0\0\0\0\0\0\x01a\x02H"),
        ("empty id", b"\x02\x02\x01\0\0\0\0\0\0\0\0\x01a\0"),
    ] {
        assert_eq!(Change::decode(malformed), Err(DecodeError::Malformed), "{what}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn appends_come_back_as_they_were(
        (seq, shift, time, deadline) in (any::<u64>(), 0..64, any::<i64>(), any::<Option<i64>>()),
        [subject, id, body] in [vec(any::<u8>(), 0..200), vec(any::<u8>(), 0..3), vec(any::<u8>(), 0..200)],
        (headers_len, rollup, is_unwanted) in (0..200usize, 0..3usize, any::<bool>()),
    ) {
        let change = Change::Append(Append {
            seq: StreamSeq(seq >> shift),
            time: Time(time),
            subject: &subject,
            body: &body,
            headers_len: headers_len.min(body.len()),
            id: &id,
            rollup: [Rollup::None, Rollup::Subject, Rollup::All][rollup],
            deadline: deadline.map(Time),
            is_unwanted,
        });
        let bytes = encode(&change);
        prop_assert_eq!(Change::decode(&bytes), Ok(change));
    }

    #[test]
    fn only_what_would_be_written_is_read(
        sample in 0..stored().len(),
        edits in vec((0..32usize, any::<u8>()), 0..3),
        length in 0..40usize,
    ) {
        let mut bytes = stored()[sample].1.to_vec();
        for (place, byte) in edits {
            let place = place % bytes.len();
            bytes[place] = byte;
        }
        bytes.truncate(length);
        if let Ok(change) = Change::decode(&bytes) {
            prop_assert_eq!(encode(&change), &bytes[..]);
        }
    }
}
