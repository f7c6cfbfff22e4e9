//! What servers say to each other. The three kinds of link differ in the fields of their lines.

use super::Message;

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
