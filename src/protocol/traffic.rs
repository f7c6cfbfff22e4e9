//! A count of messages and their bytes, as events and pages give it.

use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Traffic {
    pub msgs: u64,
    pub bytes: u64,
}

impl Traffic {
    #[inline]
    pub fn add(&mut self, bytes: usize) {
        self.msgs += 1;
        self.bytes += bytes as u64;
    }
}
