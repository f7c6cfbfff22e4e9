//! A consumer's number within its stream, and the inlets that lead to it.

use midge_storage::StreamKey;

use crate::jetstream::Inlet;

/// Small and dense, and used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub usize);

/// Which of a consumer's subscriptions a message came by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    Pulls,
    Acks,
    Flow,
}

const PORTS: [Port; 3] = [Port::Pulls, Port::Acks, Port::Flow];

impl Key {
    pub fn inlet(self, port: Port, stream: StreamKey) -> Inlet {
        let place = self.0 * PORTS.len() + port as usize;
        Inlet { stream: stream.0, part: Inlet::CONSUMERS + place as u32 }
    }

    #[inline]
    pub fn of_part(part: u32) -> (Self, Port) {
        let place = (part - Inlet::CONSUMERS) as usize;
        (Self(place / PORTS.len()), PORTS[place % PORTS.len()])
    }
}
