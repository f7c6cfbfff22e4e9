//! A stream's part in its account's and the server's limits on bytes.

use crate::jetstream::meter::Meters;

pub struct Quota {
    meters: Meters,
    /// What the meters have been told.
    counted: u64,
    /// As of the first look in this turn.
    ceilings: Option<Ceilings>,
}

/// The bytes that this stream would have when a limit is reached.
#[derive(Clone, Copy)]
pub struct Ceilings {
    pub account: u64,
    pub server: u64,
}

impl Quota {
    pub fn new(meters: Meters) -> Self {
        Self { meters, counted: 0, ceilings: None }
    }

    #[inline]
    pub fn ceilings(&mut self) -> Ceilings {
        *self.ceilings.get_or_insert_with(|| Ceilings {
            account: self.counted.saturating_add(self.meters.account_room()),
            server: self.counted.saturating_add(self.meters.server.room()),
        })
    }

    /// Ends a turn.
    pub fn report(&mut self, bytes: u64) {
        self.meters.change(self.counted, bytes);
        (self.counted, self.ceilings) = (bytes, None);
    }
}
