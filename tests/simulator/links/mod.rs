//! Several servers, linked in every way, over a network that delays, cuts and goes silent.
//!
//! While the faults last a message may be lost, but none comes twice or out of order. Once they
//! stop, each subscriber and each queue group gets every message once, a link carries one copy at
//! most, and no interest outlives its subscription.

mod cable;
mod client;
pub mod layouts;
pub mod server;
pub mod switchboard;
mod verdict;
mod waiting;
mod world;

use super::seeds;
pub use cable::Tampering;
use verdict::Violation;
use world::World;

#[test]
fn links_duplicate_reorder_and_leak_nothing() {
    for seed in seeds(48) {
        if let Err(violation) = World::new(seed, Tampering::None).run() {
            panic!("MIDGE_SEED={seed}: {violation:?}");
        }
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..layouts::COUNT as u64 {
        let [first, second] = [(); 2].map(|()| World::new(seed, Tampering::None).run().unwrap());
        assert!(first == second, "seed {seed}");
    }
}

fn caught(tampering: Tampering) -> Violation {
    (0..100).find_map(|seed| World::new(seed, tampering).run().err()).expect("no seed caught it")
}

#[test]
fn catches_a_message_sent_twice() {
    assert!(matches!(caught(Tampering::RepeatMessages), Violation::Twice { .. }));
}

#[test]
fn catches_a_withdrawal_that_is_never_sent() {
    assert!(matches!(caught(Tampering::DropWithdrawals), Violation::Leaked { .. }));
}

#[test]
fn catches_lanes_that_do_not_wait_for_each_other() {
    assert!(matches!(caught(Tampering::DropWaits), Violation::OutOfOrder { .. }));
}
