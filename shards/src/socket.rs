//! Sockets as a shard's logic sees them. The reactor implements this, and so does a simulator.

use std::io;
use std::ops::Range;

use crate::Parcel;

/// Names a socket on one shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SocketId {
    /// Small and dense, for use as an index.
    pub slot: u32,
    /// Slots are reused; word about one occupant must not reach the next.
    pub generation: u32,
}

impl SocketId {
    /// Stands for the server itself, where a sender must be named.
    pub const NONE: Self = Self { slot: u32::MAX, generation: 0 };
}

/// What one look at the sockets found.
#[derive(Default)]
pub struct Completions {
    pub sent: Vec<Sent>,
    pub inputs: Vec<(SocketId, Input)>,
}

pub struct Sent {
    pub socket: SocketId,
    pub parcel: Parcel,
    pub written: io::Result<usize>,
}

pub enum Input {
    Bytes(Span),
    /// Nothing more will come. This follows the last of the bytes.
    End(io::Result<()>),
}

/// Received bytes, which can be read until the sockets next go to the kernel.
#[derive(Clone, Debug)]
pub struct Span {
    pub(crate) range: Range<usize>,
    pub(crate) epoch: Epoch,
}

/// One reactor's time between two returns of its buffers to the kernel. The default is nobody's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Epoch {
    pub reactor: u64,
    pub count: u64,
}

impl Span {
    /// For an implementation of [`Sockets`] that keeps its own bytes.
    pub fn new(range: Range<usize>) -> Self {
        Self { range, epoch: Epoch::default() }
    }

    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }
}

pub trait Sockets {
    /// An open connection that no shard has yet.
    type Stream;

    /// Starts receiving from `stream`.
    fn adopt(&mut self, stream: Self::Stream) -> SocketId;
    fn reap(&mut self, into: &mut Completions);
    fn bytes(&self, span: &Span) -> &[u8];
    /// Stops or resumes receiving. Bytes already under way still arrive.
    fn set_receiving(&mut self, socket: SocketId, receiving: bool);
    /// Sends as much as the socket will take. The parcel comes back in a [`Sent`], and there must
    /// be no other send on this socket until then.
    fn send(&mut self, socket: SocketId, parcel: Parcel);
    /// Has the socket take no more while it holds this much that has yet to leave.
    fn limit_unsent(&mut self, socket: SocketId, bytes: usize);
    /// Ends the output, and returns how much of it the peer has yet to acknowledge.
    fn finish(&mut self, socket: SocketId) -> usize;
    /// Closes at once. Nothing more is reported about the socket.
    fn close(&mut self, socket: SocketId);
}
