//! Bounds the direct gets that a stream has taken on, in whichever queue they wait.

use std::cell::Cell;
use std::rc::Rc;

const BYTES_MAX: usize = 32 << 20;
/// From here on, those who ask are held back.
const CROWDED_BYTES: usize = 1 << 20;
/// About what a request takes beside its own bytes.
const OVERHEAD: usize = 192;

#[derive(Default)]
pub struct Allowance {
    taken: Rc<Cell<usize>>,
}

/// One request's share, which returns when this is dropped.
pub struct Ticket {
    taken: Rc<Cell<usize>>,
    bytes: usize,
}

impl Allowance {
    pub fn take(&self, bytes: usize) -> Option<Ticket> {
        (self.taken.get() < BYTES_MAX).then(|| {
            let bytes = bytes + OVERHEAD;
            self.taken.update(|taken| taken + bytes);
            Ticket { taken: self.taken.clone(), bytes }
        })
    }

    pub fn is_crowded(&self) -> bool {
        self.taken.get() > CROWDED_BYTES
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.taken.update(|taken| taken - self.bytes);
    }
}
