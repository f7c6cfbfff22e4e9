//! Numbers that cannot be guessed from those before them, and their spelling in a subject.

use sha2::{Digest, Sha256};

const DIGITS: &[u8; 32] = b"0123456789ABCDEFGHIJKLMNOPQRSTUV";
pub const SPELLED_LEN: usize = 13;

/// SHA-256 of the seed and a counter.
pub struct Secrets {
    seed: [u8; 32],
    drawn: u64,
    block: [u8; 32],
}

impl Secrets {
    pub fn new(seed: [u8; 32]) -> Self {
        Self { seed, drawn: 0, block: [0; 32] }
    }

    pub fn draw(&mut self) -> u64 {
        let place = self.drawn as usize % 4;
        if place == 0 {
            let hash = Sha256::new().chain_update(self.seed).chain_update(self.drawn.to_le_bytes());
            self.block = hash.finalize().into();
        }
        self.drawn += 1;
        u64::from_le_bytes(self.block.as_chunks().0[place])
    }
}

pub fn spell(number: u64) -> [u8; SPELLED_LEN] {
    std::array::from_fn(|place| DIGITS[(number >> (5 * (SPELLED_LEN - 1 - place))) as usize % 32])
}

pub fn read(spelled: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(spelled).ok()?, 32).ok()
}
