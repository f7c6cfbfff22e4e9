//! Writes a backup in the form that [`records`](super::records) reads.

use midge_storage::{Stored, StreamSeq, Time};

use super::records::{CONSUMERS, MAGIC, STATE};
use crate::jetstream::StreamState;
use crate::jetstream::consumer::Portable;
use crate::transport::s2::{self, Packer};

const BLOCK: usize = 64 << 10;

/// The state counts the consumers, which follow it. Then come the messages, in order.
pub struct Writer {
    plain: Vec<u8>,
    packer: Packer,
    packed: Vec<u8>,
}

impl Writer {
    pub fn new(state: &StreamState, now: Time) -> Self {
        let (plain, packed) = (MAGIC.into(), s2::STREAM_MARK.into());
        let mut writer = Self { plain, packer: Packer::default(), packed };
        let state = serde_json::to_vec(state).expect("it is plain data");
        writer.record(STATE.as_bytes(), now, StreamSeq::ZERO, 0, &state);
        writer
    }

    /// Returns the length of its record.
    pub fn consumer(&mut self, consumer: &Portable, now: Time) -> usize {
        let name = format!("{CONSUMERS}{}", consumer.name());
        let body = serde_json::to_vec(consumer).expect("it is plain data");
        self.record(name.as_bytes(), now, StreamSeq::ZERO, 0, &body);
        body.len()
    }

    pub fn message(&mut self, message: &Stored) {
        self.record(message.subject, message.time, message.seq, message.headers_len, message.body);
    }

    pub fn end(&mut self) {
        self.record(&[], Time(0), StreamSeq::ZERO, 0, &[]);
        self.packer.pack_plain(&self.plain, &mut self.packed);
        self.plain.clear();
    }

    /// What is ready to be sent.
    pub fn output(&self) -> &[u8] {
        &self.packed
    }

    pub fn consume(&mut self, length: usize) {
        self.packed.drain(..length);
    }

    fn record(&mut self, name: &[u8], time: Time, seq: StreamSeq, headers_len: usize, body: &[u8]) {
        let time = (time.0 << 1 ^ time.0 >> 63) as u64;
        let payload_len = body.len() - headers_len;
        for mut number in [name.len() as u64, time, seq.0, headers_len as u64, payload_len as u64] {
            while number >= 0x80 {
                self.plain.push(number as u8 | 0x80);
                number >>= 7;
            }
            self.plain.push(number as u8);
        }
        self.plain.extend_from_slice(name);
        for piece in body.chunks(BLOCK) {
            self.plain.extend_from_slice(piece);
            self.pack();
        }
        self.pack();
    }

    fn pack(&mut self) {
        if self.plain.len() >= BLOCK {
            self.packer.pack_plain(&self.plain, &mut self.packed);
            self.plain.clear();
        }
    }
}
