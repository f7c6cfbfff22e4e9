//! How much interest a link has standing, so that one with no limit of its own still has a bound.

use super::party::Fault;
use crate::routing::Advert;
use crate::subject;

pub const LEAF_BYTES_MAX: usize = 256 << 20;
/// A hub, a route or a gateway speaks for many.
pub const NETWORK_BYTES_MAX: usize = 8 * LEAF_BYTES_MAX;
/// What an entry of the index is taken to cost besides its words.
pub const ENTRY_BYTES: usize = 128;

pub const TOO_MUCH_INTEREST: Fault =
    Fault { reason: "Maximum Subscriptions Exceeded", cause: None, told: None };

#[derive(Default)]
pub struct Holdings {
    pub count: usize,
    bytes: usize,
}

impl Holdings {
    /// The router has heard an advert, and now holds `count` of the link's.
    pub fn note(&mut self, count: usize, pattern: &[u8], queue: Option<&[u8]>) {
        // With a wildcard, each token may take an entry.
        let entries =
            if subject::is_literal(pattern) { 1 } else { subject::tokens(pattern).count() };
        let bytes = entries * ENTRY_BYTES + pattern.len() + queue.map_or(0, <[u8]>::len);
        self.bytes = (self.bytes + count.saturating_sub(self.count) * bytes)
            .saturating_sub(self.count.saturating_sub(count) * bytes);
        self.count = count;
    }

    /// The router has let go of it, though the link has not withdrawn it.
    pub fn forget(&mut self, advert: Advert) {
        self.note(self.count.saturating_sub(1), advert.pattern.as_bytes(), advert.queue);
    }

    pub fn exceeds(&self, bytes_max: usize) -> bool {
        self.bytes > bytes_max
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_stands_counts_and_a_deep_wildcard_counts_for_much() {
        let (mut holdings, deep) = (Holdings::default(), "a.".repeat(20_000) + "*");
        for count in 1..=103 {
            // It is told, told again, withdrawn and told.
            for count in [count, count, count - 1, count] {
                holdings.note(count, deep.as_bytes(), None);
            }
        }
        assert!(!holdings.exceeds(LEAF_BYTES_MAX));
        holdings.note(104, deep.as_bytes(), None);
        assert!(holdings.exceeds(LEAF_BYTES_MAX));
    }
}
