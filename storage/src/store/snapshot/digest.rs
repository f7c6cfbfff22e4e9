//! One number for a stream's state, by which replicas can be compared.

use crc_fast::{CrcAlgorithm, Digest};

use crate::fields::Put;
use crate::{Storage, StreamKey, StreamSeq};

impl Storage {
    /// Equal on replicas that have applied the same entries. It covers all of the state but the
    /// messages' bodies, which count by their lengths, and walks the whole index in one go.
    pub fn digest(&self, key: StreamKey) -> u64 {
        let stream = self.stream(key);
        let (state, index) = (&stream.state, stream.state.index());
        let (mut digest, mut fields) = (Digest::new(CrcAlgorithm::Crc64Nvme), Vec::new());
        let mut add = |write: &dyn Fn(&mut Vec<u8>)| {
            fields.clear();
            write(&mut fields);
            digest.update(&(fields.len() as u64).to_le_bytes());
            digest.update(&fields);
        };

        add(&|out| state.describe().encode(out));
        add(&|out| {
            out.number(index.last_seq().0)
                .number(index.messages())
                .optional_time(index.last_time());
        });
        for seq in index.live(StreamSeq::ZERO..=StreamSeq::MAX) {
            add(&|out| {
                out.number(seq.0).number(index.size(seq).unwrap_or_default());
                out.string(index.subject(seq).unwrap_or_default());
                out.optional_time(index.time(seq)).optional_time(index.deadline(seq));
            });
        }
        for (id, seq, at) in state.ids() {
            add(&|out| _ = out.string(id).number(seq.0).optional_time(Some(at)));
        }
        add(&|out| out.lost(&stream.lost));
        let mut annexes: Vec<_> = stream.shared_annexes().collect();
        annexes.sort_unstable_by_key(|(id, _)| *id);
        for (id, annex) in annexes {
            annex.entries.iter().for_each(|entry| add(&|out| _ = out.number(id).string(entry)));
        }
        digest.finalize()
    }
}
