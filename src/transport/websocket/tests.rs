//! One end against the other, through a network that splits bytes anywhere.

use fastrand::Rng;
use midge_shards::{ChunkPool, Output};

use super::frame::Mask;
use super::{Close, Entropy, Flow, Framing, Role, Terms};
use crate::transport::Limits;

fn end(role: Role, compresses: bool) -> Framing {
    let terms = Terms { role, compresses, takes_text: true };
    Framing::new(terms, &Limits::default(), Output::default())
}

/// All that `from` sends for `bytes`, up to its close, to a socket that takes what it likes.
fn send(from: &mut Framing, bytes: &[u8], random: &mut Rng) -> Vec<u8> {
    let (mut plain, pool, mut sent) = (Output::default(), &mut ChunkPool::default(), Vec::new());
    bytes.chunks(random.usize(1..100_000)).for_each(|piece| plain.append(pool, piece));
    from.close_with(Close::because("Client Closed"));
    loop {
        from.outgoing.stage(&mut plain, pool, true);
        let Some(parcel) = from.outgoing.wire.take_parcel(pool) else { break };
        let offered = parcel.slices().collect::<Vec<_>>().concat();
        let taken = offered.len().min(random.usize(1..200_000));
        sent.extend_from_slice(&offered[..taken]);
        from.outgoing.wire.settle(pool, parcel, taken);
    }
    assert_eq!(plain.pending(), 0);
    sent
}

#[test]
fn what_one_end_frames_the_other_unframes() {
    for seed in 0..24 {
        let random = &mut Rng::with_seed(seed);
        let (compresses, is_masked) = (seed % 2 == 0, seed % 3 != 0);
        let masks = is_masked.then(|| Entropy::new([seed as u8; 11]));
        let mut from = end(Role::Client { masks }, compresses);
        let mut to = end(Role::Server { requires_masks: is_masked }, compresses);
        let (length, variety) = (random.usize(..1 << (seed % 20)), random.u8(..));
        let bytes: Vec<_> = (0..length).map(|_| random.u8(..=variety)).collect();

        let (sent, mut got, mut flow) = (send(&mut from, &bytes, random), Vec::new(), Flow::Open);
        for piece in sent.chunks(random.usize(1..=sent.len().min(5000))) {
            flow = to.unframe(piece, &mut got, random.usize(..2000)).unwrap();
        }
        while to.is_behind() {
            flow = to.unframe(&[], &mut got, 50_000).unwrap();
        }
        assert!(got == bytes && flow == Flow::Closed, "seed {seed}");
    }
}

#[test]
fn no_input_panics_or_is_kept_beyond_a_control_frame() {
    let random = &mut Rng::with_seed(1);
    for _ in 0..3000 {
        let mut server = end(Role::Server { requires_masks: false }, true);
        loop {
            let first = random.u8(..3) | random.u8(..4) << 6 | u8::from(random.u8(..4) == 0) << 3;
            let mut input = vec![first, random.u8(..8) | random.u8(..2) << 7];
            input.extend((0..random.usize(..12)).map(|_| random.u8(..)));
            if server.unframe(&input, &mut Vec::new(), 1 << 20) != Ok(Flow::Open) {
                break;
            }
            assert!(server.backlog() < 140);
            if random.u8(..20) == 0 {
                break;
            }
        }
    }
}

#[test]
fn a_mask_goes_on_from_where_it_stopped() {
    let key = [1, 2, 3, 4];
    for split in 0..40 {
        let (mut bytes, mut mask) = ([0; 40], Mask(key));
        let (front, back) = bytes.split_at_mut(split);
        mask.apply(front);
        mask.apply(back);
        assert_eq!(bytes[..], key.repeat(10));
    }
}
