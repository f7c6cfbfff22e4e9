//! The reply subject of a message in a fast batch: `PREFIX.ID.FLOW.GAPS.SEQ.OPERATION.$FI`.

use crate::jetstream::stream::publish::decimal;
use crate::protocol::FAST_BATCH_SUFFIX;

/// For a flow that is no positive number.
const FLOW_DEFAULT: u16 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Control<'a> {
    pub id: &'a [u8],
    /// The most messages that the publisher lets one acknowledgement stand for.
    pub flow: u16,
    pub allows_gaps: bool,
    /// Neither zero nor the largest.
    pub seq: u64,
    pub operation: Operation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// A batch's first message, or a later one.
    Append,
    AppendLast,
    /// It is not stored, though it has a sequence in the batch.
    End,
    /// It is not stored, and repeats the sequence of the latest message.
    Ping,
}

impl<'a> Control<'a> {
    pub fn parse(reply: &'a [u8]) -> Option<Self> {
        let mut tokens = reply.strip_suffix(FAST_BATCH_SUFFIX)?.rsplit(|&byte| byte == b'.');
        let (operation, seq) = (decimal(tokens.next()?)?, decimal(tokens.next()?)?);
        let operation = match (operation, seq) {
            (_, 0 | u64::MAX) => return None,
            (0, 1) | (1, 2..) => Operation::Append,
            (2, _) => Operation::AppendLast,
            (3, 2..) => Operation::End,
            (4, _) => Operation::Ping,
            _ => return None,
        };
        let allows_gaps = match tokens.next()? {
            b"ok" => true,
            b"fail" => false,
            _ => return None,
        };
        let flow = match decimal(tokens.next()?) {
            None | Some(0) => FLOW_DEFAULT,
            Some(flow) => flow.try_into().unwrap_or(u16::MAX),
        };
        let (id, _prefix) = (tokens.next()?, tokens.next()?);
        Some(Self { id, flow, allows_gaps, seq, operation })
    }
}
