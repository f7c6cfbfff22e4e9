//! Checks a subscriber of several publishers, whose messages may mix but must each keep their order.

use anyhow::{Context, Result};

use super::{Frames, InOrder, Verify};

const DIGITS: usize = 3;
/// Bounds the search for a run's end, which would otherwise be repeated for each block of it.
const RUN_MAX: usize = 100;

pub struct Interleaved {
    sources: Vec<InOrder>,
    /// Where a frame has its publisher's number.
    offset: usize,
    length: usize,
}

impl Interleaved {
    /// For a subscription with the sid 1.
    pub fn new(prefix: &str, sources: usize, payload_bytes: usize) -> Self {
        let frames =
            |it| Frames::new(&format!("MSG {} 1", Self::subject(prefix, it)), payload_bytes);
        Self {
            sources: (0..sources).map(frames).map(InOrder::new).collect(),
            offset: "MSG ".len() + prefix.len(),
            length: frames(0).length(),
        }
    }

    pub fn subject(prefix: &str, source: usize) -> String {
        assert!(source < 1000, "the publisher's number has three digits");
        format!("{prefix}{source:0DIGITS$}")
    }

    /// From each publisher.
    pub fn received(&self) -> impl Iterator<Item = u64> {
        self.sources.iter().map(InOrder::received)
    }
}

impl Verify for Interleaved {
    fn verify(&mut self, input: &[u8]) -> Result<usize> {
        if let [only] = &mut self.sources[..] {
            return only.verify(input);
        }
        let mut numbers = input.chunks_exact(self.length).map(|it| &it[self.offset..][..DIGITS]);
        let Some(number) = numbers.next() else { return Ok(0) };
        let run = 1 + numbers.take(RUN_MAX).take_while(|&it| it == number).count();
        let index = str::from_utf8(number).ok().and_then(|it| it.parse::<usize>().ok());
        let source = index.and_then(|index| self.sources.get_mut(index));
        let source =
            source.with_context(|| format!("no publisher is {}", number.escape_ascii()))?;
        source.verify(&input[..run * self.length])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives a subscriber of two publishers each `(publisher, sequence)` in turn.
    fn deliver(messages: &[(usize, u64)]) -> Result<Vec<u64>, String> {
        let frame = |&(source, sequence): &(usize, u64)| {
            Frames::new(&format!("MSG a.{source:03} 1"), 16).one(sequence).to_vec()
        };
        let input: Vec<_> = messages.iter().flat_map(frame).collect();
        let (mut subscriber, mut used) = (Interleaved::new("a.", 2, 16), 0);
        while let count @ 1.. = subscriber.verify(&input[used..]).map_err(|it| it.to_string())? {
            used += count;
        }
        Ok(subscriber.received().collect())
    }

    #[test]
    fn publishers_may_mix_but_each_keeps_its_order() {
        assert_eq!(deliver(&[(1, 0), (0, 0), (0, 1), (1, 1), (0, 2)]), Ok(vec![3, 2]));
        assert_eq!(deliver(&[(0, 0), (1, 0), (0, 0)]).unwrap_err(), "message 0 was repeated");
        assert!(deliver(&[(0, 0), (1, 1)]).unwrap_err().contains("message 0 was lost"));
        assert_eq!(deliver(&[(0, 0), (2, 0)]).unwrap_err(), "no publisher is 002");
    }
}
