//! The leaf clusters that an older peer's interest comes from, as its withdrawals do not name them.

use std::collections::BTreeMap;

use crate::links::holdings::{ENTRY_BYTES, LEAF_BYTES_MAX};
use crate::protocol::link::InterestLine;

/// It has a bound of its own, since it also holds lines that the router has passed over.
#[derive(Default)]
pub struct Origins {
    /// By the rest of the line.
    given: BTreeMap<Vec<u8>, Vec<u8>>,
    bytes: usize,
}

impl Origins {
    /// Returns the origin that the line's pattern had. Such a peer has one entry for a pattern, so
    /// the latest origin replaces the one before.
    pub fn note(&mut self, line: InterestLine) -> Option<Vec<u8>> {
        let key = [line.account, line.pattern, line.queue.unwrap_or_default()].join(&b' ');
        let key_bytes = ENTRY_BYTES + key.len();
        let former = if line.weight > 0 && !line.origin.is_empty() {
            self.bytes += key_bytes + line.origin.len();
            self.given.insert(key, line.origin.into())
        } else {
            self.given.remove(&key)
        };
        former.inspect(|origin| self.bytes -= key_bytes + origin.len())
    }

    pub fn is_too_large(&self) -> bool {
        self.bytes > LEAF_BYTES_MAX
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_stands_counts_towards_the_bound() {
        let (mut origins, origin) = (Origins::default(), vec![b'L'; LEAF_BYTES_MAX / 16]);
        let line = |pattern, weight| InterestLine {
            origin: &origin,
            account: b"absent",
            pattern,
            queue: None,
            weight,
        };
        for pattern in b"abcdefghijklmno".chunks(1) {
            let had = [1, 1, 0, 1].map(|weight| origins.note(line(pattern, weight)).is_some());
            assert_eq!(had, [false, true, true, false]);
        }
        assert!(!origins.is_too_large());
        origins.note(line(b"p", 1));
        assert!(origins.is_too_large());
    }
}
