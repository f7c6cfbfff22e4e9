//! What servers say to each other. The three kinds of link differ in the fields of their lines.

mod parser;
mod writer;

use super::{Message, Quoted};
pub use parser::{Parsed, parse};

/// How many runs a main connection may cue beyond those that it has had its peer wait for.
pub const RUNS_AHEAD_MAX: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Leaf,
    Route {
        /// False on a connection that is pinned to one.
        names_account: bool,
        /// `LS-` has the origin cluster, as `LS+` always does.
        names_origin_in_withdrawal: bool,
    },
    Gateway,
}

/// A message between servers. A field that the dialect leaves out is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Frame<'a> {
    /// The cluster of the leaf that it came from. Only a route says.
    pub origin: &'a [u8],
    pub account: &'a [u8],
    /// The groups to serve, with spaces between.
    pub queues: &'a [u8],
    /// On the wire, `shown` follows an ack subject and an `@`.
    pub message: Message<'a>,
}

/// `RS+`, `RS-`, `LS+` or `LS-`, with empty fields as in a [`Frame`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct InterestLine<'a> {
    pub origin: &'a [u8],
    pub account: &'a [u8],
    /// Not yet known to be a valid one.
    pub pattern: &'a [u8],
    pub queue: Option<&'a [u8]>,
    /// Zero withdraws it. Without a queue it is otherwise one.
    pub weight: u32,
}

/// What keeps a route's lanes in order. Only midge says these, and only if both ends have lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cue<Lane = u64> {
    /// On a lane, around each run of messages.
    Begin,
    End,
    /// On the main connection: the next run of this lane may be read.
    Run(Lane),
    /// And nothing more is read there until so many of those, from the first, have ended.
    Wait(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op<'a> {
    Message(Frame<'a>),
    Interest(InterestLine<'a>),
    Cue(Cue),
    Info(&'a [u8]),
    Connect(&'a [u8]),
    Ping,
    Pong,
    /// Without its quotes.
    Err(&'a [u8]),
    /// `+OK`, or a gateway's `A+` or `A-`, which mean nothing where all interest is told.
    Aside(&'a [u8]),
}

/// What a peer may say.
#[derive(Clone, Copy, Debug)]
pub struct Syntax {
    pub dialect: Dialect,
    /// Its handshake is over, so it may send interest and messages.
    pub is_established: bool,
    pub line_max: usize,
    pub payload_max: usize,
}

/// It never quotes a line that could hold a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("Unknown protocol operation, starting {0}")]
    UnknownOperation(Quoted),
    #[error("Interest or a message came before the end of the handshake")]
    Early,
    #[error("Malformed interest: {0}")]
    Interest(Quoted),
    #[error("Malformed cue: {0}")]
    Cue(Quoted),
    #[error("Malformed message line: {0}")]
    MessageLine(Quoted),
    #[error("Malformed message: no CRLF after the {0} bytes announced")]
    UnterminatedPayload(usize),
    #[error("maximum control line exceeded: longer than {0}")]
    LineTooLong(usize),
    #[error("maximum payload exceeded: {size} vs {limit}")]
    PayloadTooLarge { size: usize, limit: usize },
}

impl Cue {
    pub fn line(self) -> String {
        match self {
            Self::Begin => "BEGIN\r\n".into(),
            Self::End => "END\r\n".into(),
            Self::Run(lane) => format!("RUN {lane}\r\n"),
            Self::Wait(count) => format!("WAIT {count}\r\n"),
        }
    }
}

impl Dialect {
    #[inline]
    fn names_account(self) -> bool {
        matches!(self, Self::Gateway | Self::Route { names_account: true, .. })
    }

    #[inline]
    fn is_route(self) -> bool {
        matches!(self, Self::Route { .. })
    }

    fn names_origin_in_withdrawal(self) -> bool {
        matches!(self, Self::Route { names_origin_in_withdrawal: true, .. })
    }
}

/// If `reply` is a consumer's ack subject, which may be mapped for a gateway: what follows the
/// prefix that says so.
#[inline]
fn ack_tokens(reply: &[u8]) -> Option<&[u8]> {
    const MAPPING_LEN: usize = "_GR_.cccccc.ssssss.".len();
    let bare = if reply.starts_with(b"_GR_.") { reply.get(MAPPING_LEN..)? } else { reply };
    bare.strip_prefix(b"$JS.ACK.")
}

#[cfg(test)]
mod tests;
