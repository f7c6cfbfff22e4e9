//! Ready-made frames of one length, numbered in place.

const NUMBER_BYTES: usize = size_of::<u64>();

/// Copies of one `PUB` or `MSG` frame.
///
/// A payload begins with its sequence number and ends with the complement, so one spliced from two
/// messages is noticed. In the control line, `{group}` stands for the sequence's last two digits
/// and `{item}` for the three before them: together they make 100,000 subjects. `{block}`, for the
/// two before those, makes it 10 million.
pub struct Frames {
    bytes: Vec<u8>,
    length: usize,
    /// Offsets within a frame.
    payload: usize,
    groups: Vec<usize>,
    items: Vec<usize>,
    blocks: Vec<usize>,
}

impl Frames {
    /// `control` is the control line without the payload's size.
    pub fn new(control: &str, payload_bytes: usize) -> Self {
        assert!(payload_bytes >= 2 * NUMBER_BYTES, "the payload has no room for its number");
        let line =
            control.replace("{group}", "##").replace("{item}", "@@@").replace("{block}", "%%");
        let offsets = |marker| line.match_indices(marker).map(|(offset, _)| offset).collect();
        let mut bytes = format!("{line} {payload_bytes}\r\n").into_bytes();
        let payload = bytes.len();
        // The period is prime, so that a payload shifted by some buffer's size does not match.
        bytes.extend((b'!'..=b'y').cycle().take(payload_bytes));
        bytes.extend(b"\r\n");
        let (groups, items, blocks) = (offsets("##"), offsets("@@@"), offsets("%%"));
        Self { length: bytes.len(), bytes, payload, groups, items, blocks }
    }

    /// The length of one frame.
    pub fn length(&self) -> usize {
        self.length
    }

    /// A frame for each sequence number, end to end.
    pub fn numbered(
        &mut self,
        count: usize,
        sequences: impl Iterator<Item = u64> + Clone,
    ) -> &[u8] {
        let (length, payload) = (self.length, self.payload);
        while self.bytes.len() < count * length {
            self.bytes.extend_from_within(..length);
        }
        let bytes = &mut self.bytes[..count * length];
        // A pass for each field keeps the loops free of branches. This is our hottest code.
        let trailer = length - 2 - NUMBER_BYTES;
        for (frame, sequence) in bytes.chunks_exact_mut(length).zip(sequences.clone()) {
            frame[payload..][..NUMBER_BYTES].copy_from_slice(&sequence.to_le_bytes());
            frame[trailer..][..NUMBER_BYTES].copy_from_slice(&(!sequence).to_le_bytes());
        }
        for &offset in &self.groups {
            for (frame, sequence) in bytes.chunks_exact_mut(length).zip(sequences.clone()) {
                frame[offset..][..2].copy_from_slice(&DIGITS[(sequence % 100) as usize][1..]);
            }
        }
        for &offset in &self.items {
            for (frame, sequence) in bytes.chunks_exact_mut(length).zip(sequences.clone()) {
                frame[offset..][..3].copy_from_slice(&DIGITS[(sequence / 100 % 1000) as usize]);
            }
        }
        for &offset in &self.blocks {
            for (frame, sequence) in bytes.chunks_exact_mut(length).zip(sequences.clone()) {
                let block = (sequence / 100_000 % 100) as usize;
                frame[offset..][..2].copy_from_slice(&DIGITS[block][1..]);
            }
        }
        bytes
    }

    pub fn one(&mut self, sequence: u64) -> &[u8] {
        self.numbered(1, sequence..)
    }

    pub fn payload(&mut self, sequence: u64) -> &[u8] {
        let range = self.payload..self.length - 2;
        &self.one(sequence)[range]
    }

    /// The number that a frame of this layout claims to have.
    pub fn sequence_of(&self, frame: &[u8]) -> u64 {
        u64::from_le_bytes(*frame[self.payload..].first_chunk().expect("a whole frame"))
    }
}

/// "000" to "999".
static DIGITS: [[u8; 3]; 1000] = {
    let mut table = [[0; 3]; 1000];
    let mut n = 0;
    while n < table.len() {
        table[n] = [b'0' + (n / 100) as u8, b'0' + (n / 10 % 10) as u8, b'0' + (n % 10) as u8];
        n += 1;
    }
    table
};

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn a_frame_carries_its_number_in_subject_and_payload() {
        let mut frames = Frames::new("MSG a.{group}.{item} 1{group}", 18);
        let expected =
            b"MSG a.45.123 145 18\r\n90\0\0\0\0\0\0)*\xc6\xcf\xff\xff\xff\xff\xff\xff\r\n";
        assert_eq!(frames.one(12_345), expected);
        assert_eq!(frames.sequence_of(expected), 12_345);
    }

    #[test]
    fn subjects_repeat_after_a_hundred_thousand() {
        let mut frames = Frames::new("PUB {group}.{item}", 16);
        let subjects: HashSet<_> = (0..150_000).map(|n| frames.one(n)[4..10].to_vec()).collect();
        assert_eq!(subjects.len(), 100_000);
    }
}
