//! Copies of the messages that a chore has had to wait for.
//!
//! The cache keeps what it has read only until the next poll, for certain, and a chore takes its turn
//! later than that. Without a copy it could wait for the same message for ever.

use std::collections::BTreeMap;

use midge_storage::{Read, Storage, Stored, StreamKey, StreamSeq};

const WANTED_MAX: usize = 256;
const WANTED_BYTES_MAX: u64 = 2 << 20;

#[derive(Default)]
pub struct Stash {
    wanted: Vec<StreamSeq>,
    wanted_bytes: u64,
    /// Of the last two waits, since a schedule may need its own message and then another.
    kept: [BTreeMap<StreamSeq, Kept>; 2],
}

struct Kept {
    /// Without its subject and body.
    stored: Stored<'static>,
    subject: Box<[u8]>,
    body: Box<[u8]>,
}

impl Stash {
    /// For a message that the index has. Without it, the chore is to end with a wait. It may first
    /// ask for more, to have them read at the same time.
    pub fn read<'a>(
        &'a mut self,
        key: StreamKey,
        seq: StreamSeq,
        storage: &'a mut Storage,
    ) -> Option<Stored<'a>> {
        if let Some(kept) = self.kept.iter().find_map(|kept| kept.get(&seq)) {
            return Some(Stored { subject: &kept.subject, body: &kept.body, ..kept.stored });
        }
        if self.wanted.len() >= WANTED_MAX || self.wanted_bytes >= WANTED_BYTES_MAX {
            return None;
        }
        let size = storage.index(key).size(seq).unwrap_or(0);
        if let Read::Ready(stored) = storage.read(key, seq) {
            return Some(stored);
        }
        self.wanted.push(seq);
        self.wanted_bytes += size;
        None
    }

    /// The chore has ended with a wait.
    pub fn begin_wait(&mut self) {
        self.kept = [BTreeMap::new(), std::mem::take(&mut self.kept[0])];
        self.wanted_bytes = 0;
    }

    /// Copies what has come. Returns whether that is all.
    pub fn collect(&mut self, key: StreamKey, storage: &mut Storage) -> bool {
        self.wanted.retain(|&seq| match storage.read(key, seq) {
            Read::Ready(Stored { time, subject, body, headers_len, deadline, .. }) => {
                let stored = Stored { seq, time, subject: &[], body: &[], headers_len, deadline };
                self.kept[0]
                    .insert(seq, Kept { stored, subject: subject.into(), body: body.into() });
                false
            }
            Read::Pending => true,
            Read::Gone => false,
        });
        self.wanted.is_empty()
    }
}
