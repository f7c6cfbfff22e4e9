//! Checks every byte of every delivery, by comparing it with the frame that is due.

use anyhow::{Error, Result, anyhow, bail, ensure};

use super::Frames;

/// Compared at once. Small enough for the expected frames to stay in the first-level cache.
const BLOCK_BYTES: usize = 16 * 1024;

pub trait Verify {
    /// Checks some of the whole messages that `input` begins with, and returns the bytes that they
    /// take up: 0 if the first is incomplete.
    fn verify(&mut self, input: &[u8]) -> Result<usize>;
}

/// For a connection that should get no message.
pub struct Nothing;

impl Verify for Nothing {
    fn verify(&mut self, input: &[u8]) -> Result<usize> {
        bail!("a message arrived where none was due: {}", excerpt(input, 0))
    }
}

/// A subscriber that must get messages 0, 1, 2 and so on.
pub struct InOrder {
    frames: Frames,
    received: u64,
}

impl InOrder {
    pub fn new(frames: Frames) -> Self {
        Self { frames, received: 0 }
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    #[cold]
    fn diagnose(&mut self, block: &[u8]) -> Error {
        for (frame, due) in block.chunks(self.frames.length()).zip(self.received..) {
            let claimed = self.frames.sequence_of(frame);
            if frame != self.frames.one(claimed) {
                return corrupted(frame, self.frames.one(due));
            } else if claimed < due {
                return anyhow!("message {claimed} was repeated");
            } else if claimed > due {
                return anyhow!("message {due} was lost or overtaken: {claimed} came in its place");
            }
        }
        unreachable!("the block differs from what was due")
    }
}

impl Verify for InOrder {
    fn verify(&mut self, input: &[u8]) -> Result<usize> {
        let (count, block) = leading_messages(input, self.frames.length());
        if block != self.frames.numbered(count, self.received..) {
            return Err(self.diagnose(block));
        }
        self.received += count as u64;
        Ok(block.len())
    }
}

/// Subscribers that between them must get each message once, each its share in order.
pub struct QueueGroup {
    frames: Frames,
    /// For each member, one past the last message that it got.
    positions: Vec<u64>,
    /// Every message below this one has arrived.
    floor: u64,
    /// Which of the messages from the floor up have arrived, as a ring.
    arrived: Vec<bool>,
    sequences: Vec<u64>,
}

impl QueueGroup {
    /// The publisher must stay within `window` messages of `received`.
    pub fn new(frames: Frames, members: usize, window: usize) -> Self {
        let arrived = vec![false; window.next_power_of_two()];
        Self { frames, positions: vec![0; members], floor: 0, arrived, sequences: Vec::new() }
    }

    /// The messages that have arrived with no gap before them.
    pub fn received(&self) -> u64 {
        self.floor
    }

    pub fn member(&mut self, index: usize) -> impl Verify {
        Member { group: self, index }
    }

    fn record(&mut self, member: usize) -> Result<()> {
        let (mut position, floor) = (self.positions[member], self.floor);
        let mask = self.arrived.len() as u64 - 1;
        for &sequence in &self.sequences {
            ensure!(sequence <= floor + mask, "message {sequence} was never published");
            let arrived = &mut self.arrived[(sequence & mask) as usize];
            ensure!(sequence >= floor && !*arrived, "message {sequence} was repeated");
            ensure!(sequence >= position, "message {sequence} was overtaken by {}", position - 1);
            *arrived = true;
            position = sequence + 1;
        }
        self.positions[member] = position;
        while std::mem::take(&mut self.arrived[(self.floor & mask) as usize]) {
            self.floor += 1;
        }
        Ok(())
    }
}

struct Member<'a> {
    group: &'a mut QueueGroup,
    index: usize,
}

impl Verify for Member<'_> {
    fn verify(&mut self, input: &[u8]) -> Result<usize> {
        let QueueGroup { frames, sequences, .. } = &mut *self.group;
        let (count, block) = leading_messages(input, frames.length());
        sequences.clear();
        sequences.extend(block.chunks_exact(frames.length()).map(|it| frames.sequence_of(it)));
        let expected = frames.numbered(count, sequences.iter().copied());
        if block != expected {
            return Err(corrupted(block, expected));
        }
        self.group.record(self.index)?;
        Ok(block.len())
    }
}

/// Stops at anything else that a server may send between messages, such as a `PING`.
fn leading_messages(input: &[u8], length: usize) -> (usize, &[u8]) {
    let frames = input.chunks_exact(length).take(BLOCK_BYTES.div_ceil(length));
    let count = frames.take_while(|frame| frame[0] == b'M').count();
    (count, &input[..count * length])
}

#[cold]
fn corrupted(actual: &[u8], expected: &[u8]) -> Error {
    let same = actual.iter().zip(expected).take_while(|(a, b)| a == b).count();
    let (actual, expected) = (excerpt(actual, same), excerpt(expected, same));
    anyhow!("a message was corrupted: got {actual} in place of {expected}")
}

fn excerpt(bytes: &[u8], around: usize) -> String {
    format!("\"{}\"", bytes[around.saturating_sub(24)..bytes.len().min(around + 24)].escape_ascii())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frames() -> Frames {
        Frames::new("MSG a.{group} 1", 24)
    }

    fn wire(sequences: &[u64]) -> Vec<u8> {
        frames().numbered(sequences.len(), sequences.iter().copied()).to_vec()
    }

    #[test]
    fn a_subscriber_stops_at_a_partial_frame_and_at_a_ping() {
        let (input, length) = (wire(&[0, 1, 2]), frames().length());
        let mut subscriber = InOrder::new(frames());
        assert_eq!(subscriber.verify(&input[..length - 1]).unwrap(), 0);
        assert_eq!(subscriber.verify(&input[..3 * length - 1]).unwrap(), 2 * length);
        let input = [wire(&[2]), b"PING\r\n".to_vec(), wire(&[3, 4])].concat();
        assert_eq!(subscriber.verify(&input).unwrap(), length);
        assert_eq!(subscriber.received(), 3);
    }

    #[test]
    fn a_subscriber_refuses_a_lost_repeated_or_reordered_message() {
        for (sequences, expected) in [
            ([0, 1, 3], "message 2 was lost or overtaken: 3 came in its place"),
            ([0, 1, 1], "message 1 was repeated"),
            ([0, 2, 1], "message 1 was lost or overtaken: 2 came in its place"),
        ] {
            let error = InOrder::new(frames()).verify(&wire(&sequences)).unwrap_err();
            assert_eq!(error.to_string(), expected);
        }
    }

    #[test]
    fn a_change_to_any_byte_is_corruption() {
        // A frame that does not begin with `M` is for the connection to refuse.
        for offset in frames().length() + 1..2 * frames().length() {
            let mut input = wire(&[0, 1, 2]);
            input[offset] ^= 1;
            let plain = InOrder::new(frames()).verify(&input);
            let queued = QueueGroup::new(frames(), 1, 8).member(0).verify(&input);
            for error in [plain.unwrap_err(), queued.unwrap_err()] {
                assert!(error.to_string().contains("corrupted"), "byte {offset}: {error}");
            }
        }
    }

    /// Gives a group of two, with a window of four, each `(member, messages)` in turn.
    fn queue(deliveries: &[(usize, &[u64])]) -> Result<u64, String> {
        let mut group = QueueGroup::new(frames(), 2, 4);
        for (member, sequences) in deliveries {
            group.member(*member).verify(&wire(sequences)).map_err(|error| error.to_string())?;
        }
        Ok(group.received())
    }

    #[test]
    fn a_queue_group_counts_up_to_the_first_lost_message() {
        assert_eq!(queue(&[(0, &[1, 3]), (1, &[0, 2]), (1, &[5, 6, 7]), (0, &[4])]), Ok(8));
        assert_eq!(queue(&[(0, &[0, 3]), (1, &[2])]), Ok(1));
    }

    #[test]
    fn a_queue_group_refuses_a_repeated_reordered_or_invented_message() {
        assert_eq!(queue(&[(0, &[0]), (1, &[0])]).unwrap_err(), "message 0 was repeated");
        assert_eq!(queue(&[(0, &[2]), (1, &[2])]).unwrap_err(), "message 2 was repeated");
        assert_eq!(queue(&[(0, &[2, 1])]).unwrap_err(), "message 1 was overtaken by 2");
        assert_eq!(queue(&[(0, &[4])]).unwrap_err(), "message 4 was never published");
    }
}
