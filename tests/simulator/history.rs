//! What the clients did and saw, and what each could therefore know to have come first.

use midge_shards::Instant;

/// The `index`th operation of a client. It also names the subscription or message that it made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OpId {
    pub client: usize,
    pub index: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Subscribe {
        pattern: &'static str,
        queue: Option<&'static str>,
    },
    /// With a `max` of zero, at once.
    Unsubscribe {
        subscription: OpId,
        max: usize,
    },
    Publish {
        subject: &'static str,
        is_request: bool,
    },
    Ping,
    Close,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Op {
    pub action: Action,
    pub sent: Instant,
    /// When any client first saw a sign that it had been handled.
    pub known: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub subscription: OpId,
    pub message: OpId,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub echo: bool,
    pub ops: Vec<Op>,
    pub deliveries: Vec<Delivery>,
    /// The requests that were answered "no responders".
    pub unanswerable: Vec<OpId>,
    /// It went without reading all that it was sent.
    pub vanished: bool,
    /// The server closed it as slow, and may have dropped its input.
    pub cut_off: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    pub clients: Vec<Record>,
}

impl History {
    pub fn op(&self, id: OpId) -> &Op {
        &self.clients[id.client].ops[id.index]
    }

    pub fn ops(&self) -> impl Iterator<Item = (OpId, &Action)> {
        self.clients.iter().enumerate().flat_map(|(client, record)| {
            record
                .ops
                .iter()
                .enumerate()
                .map(move |(index, op)| (OpId { client, index }, &op.action))
        })
    }

    /// A sign of one operation is a sign of all that its client sent before.
    pub fn learn(&mut self, id: OpId, now: Instant) {
        for op in self.clients[id.client].ops[..=id.index].iter_mut().rev() {
            if op.known <= now {
                break;
            }
            op.known = now;
        }
    }

    /// Whether every server must put `first` before `second`.
    pub fn precedes(&self, first: OpId, second: OpId) -> bool {
        first.client == second.client && first.index < second.index
            || self.op(first).known < self.op(second).sent
    }
}
