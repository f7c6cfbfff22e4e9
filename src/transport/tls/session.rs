//! A connection after its handshake.

use std::mem;

use midge_shards::{ChunkPool, Output};

use super::records::Records;
use super::{Flow, TlsError};

/// The most plaintext in one record.
const RECORD: usize = 16 * 1024;
/// A record's header, nonce and tag, and two key updates that rustls may put before it.
const OVERHEAD_MAX: usize = 96;

pub struct Session {
    records: Records,
    /// We have sent close_notify.
    closed: bool,
}

impl Session {
    pub(super) fn new(records: Records) -> Self {
        Self { records, closed: false }
    }

    /// Takes all of `input`, and appends the contents of each whole record to `plaintext`, even if
    /// a later one is bad. After an error, only the alert is left to send.
    pub fn decrypt(&mut self, input: &[u8], plaintext: &mut Vec<u8>) -> Result<Flow, TlsError> {
        self.records.receive(input, plaintext)
    }

    /// Whether [`Session::encrypt`] has something to send even without plaintext.
    pub fn wants_write(&self) -> bool {
        !self.records.owed.is_empty()
    }

    /// Fills records across the slices, as each costs the peer a call too. A session that has
    /// failed or closed drops the plaintext.
    pub fn encrypt<'a>(
        &mut self,
        plaintext: impl Iterator<Item = &'a [u8]>,
        wire: &mut Output,
        pool: &mut ChunkPool,
    ) {
        self.pay(wire, pool);
        let mut slices = plaintext.peekable();
        let mut gathered = Vec::new();
        while let Some(mut slice) = slices.next() {
            let is_last = slices.peek().is_none();
            while !slice.is_empty() {
                let (piece, rest) = slice.split_at(slice.len().min(RECORD - gathered.len()));
                slice = rest;
                if gathered.is_empty() && (piece.len() == RECORD || is_last) {
                    self.seal(piece, wire, pool);
                    continue;
                }
                gathered.reserve_exact(RECORD - gathered.len());
                gathered.extend_from_slice(piece);
                if gathered.len() == RECORD {
                    self.seal(&gathered, wire, pool);
                    gathered.clear();
                }
            }
        }
        if !gathered.is_empty() {
            self.seal(&gathered, wire, pool);
        }
    }

    /// Sends close_notify, once.
    pub fn close(&mut self, wire: &mut Output, pool: &mut ChunkPool) {
        if !mem::replace(&mut self.closed, true) {
            self.records.close();
        }
        self.pay(wire, pool);
    }

    #[cfg(test)]
    pub(super) fn buffer_bytes(&self) -> usize {
        self.records.held.capacity() + self.records.owed.capacity()
    }

    fn pay(&mut self, wire: &mut Output, pool: &mut ChunkPool) {
        wire.append(pool, &mem::take(&mut self.records.owed));
    }

    fn seal(&mut self, plaintext: &[u8], wire: &mut Output, pool: &mut ChunkPool) {
        if self.closed {
            return;
        }
        let Some(mut writer) = self.records.writer() else { return };
        let mut exhausted = false;
        let mut write = |room: &mut [u8]| {
            writer.encrypt(plaintext, room).inspect_err(|_| exhausted = true).unwrap_or(0)
        };
        let length_max = plaintext.len() + OVERHEAD_MAX;
        if let Some(room) = wire.room(pool, length_max) {
            let length = write(room);
            wire.commit(length);
        } else {
            let mut record = vec![0; length_max];
            let length = write(&mut record);
            wire.append(pool, &record[..length]);
        }
        if exhausted {
            // The keys are spent, and rustls has a close_notify ready.
            self.records.fail();
            self.pay(wire, pool);
        }
    }
}
