//! Bounds the direct gets that a stream has taken on, in whichever queue they wait.

use std::cell::Cell;
use std::rc::Rc;

use crate::jetstream::limits::ServerLimits;

const BYTES_MAX: usize = 32 << 20;

#[derive(Default)]
pub struct Allowance(Rc<Taken>);

#[derive(Default)]
struct Taken {
    requests: Cell<usize>,
    bytes: Cell<usize>,
}

/// One request's share, which returns when this is dropped.
pub struct Ticket {
    taken: Rc<Taken>,
    bytes: usize,
}

impl Allowance {
    pub fn take(&self, bytes: usize, limits: &ServerLimits) -> Option<Ticket> {
        let taken = &self.0;
        if taken.requests.get() >= limits.max_queued_requests || taken.bytes.get() >= BYTES_MAX {
            return None;
        }
        taken.requests.update(|requests| requests + 1);
        taken.bytes.update(|total| total + bytes);
        Some(Ticket { taken: taken.clone(), bytes })
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.taken.requests.update(|requests| requests - 1);
        self.taken.bytes.update(|total| total - self.bytes);
    }
}
