//! The messages that one replica asks another for.

use std::ops::RangeInclusive;

use roaring::RoaringTreemap;

use crate::StreamSeq;
use crate::fields::{Fields, Put, seal, unseal};

/// Each costs the peer a look in its index, all in one turn.
const MESSAGES_MAX: usize = 8192;

/// One or more ranges, in order. Each is sent as its distance from the one before, and its length.
pub(super) struct Request(Vec<RangeInclusive<u64>>);

impl Request {
    /// For the first of `seqs` from `from` on, if there are any.
    pub fn new(seqs: &RoaringTreemap, from: u64) -> Option<Self> {
        let (mut ranges, mut seqs) = (Vec::<RangeInclusive<u64>>::new(), seqs.iter());
        seqs.advance_to(from);
        for seq in seqs.take(MESSAGES_MAX) {
            match ranges.last_mut() {
                Some(range) if range.end() + 1 == seq => *range = *range.start()..=seq,
                _ => ranges.push(seq..=seq),
            }
        }
        (!ranges.is_empty()).then_some(Self(ranges))
    }

    pub fn span(&self) -> RangeInclusive<u64> {
        *self.0[0].start()..=*self.0[self.0.len() - 1].end()
    }

    pub fn seqs(&self) -> impl Iterator<Item = u64> {
        self.0.iter().cloned().flatten()
    }

    pub fn ranges(&self) -> impl Iterator<Item = RangeInclusive<StreamSeq>> {
        self.0.iter().map(|range| StreamSeq(*range.start())..=StreamSeq(*range.end()))
    }

    pub fn encode(&self) -> Vec<u8> {
        let (mut out, mut last) = (Vec::new(), 0);
        for range in &self.0 {
            out.number(range.start() - last - 1).number(range.end() - range.start());
            last = *range.end();
        }
        seal(out)
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (mut last, mut room) = (0u64, MESSAGES_MAX as u64);
        let ranges = Fields(unseal(bytes)?).list(|input| {
            let (first, more) =
                (last.checked_add(input.number()?)?.checked_add(1)?, input.number()?);
            (last, room) = (first.checked_add(more)?, room.checked_sub(more)?.checked_sub(1)?);
            Some(first..=last)
        })?;
        (!ranges.is_empty()).then_some(Self(ranges))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_for_a_bounded_number_of_messages() {
        let seqs: RoaringTreemap = (1..5).chain(7..20_000).collect();
        let request = Request::decode(&Request::new(&seqs, 3).unwrap().encode()).unwrap();
        assert_eq!(request.0, [3..=4, 7..=8196]);
        for ranges in [vec![], vec![1..=8193], vec![1..=1, 3..=u64::MAX]] {
            assert!(Request::decode(&Request(ranges).encode()).is_none());
        }
    }
}
