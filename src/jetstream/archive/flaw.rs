//! Why an archive, or one of nats-server's files, cannot be taken.

use midge_storage::StreamSeq;

use crate::transport::s2::S2Error;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    /// While more may come, this only says to wait for it.
    #[error("it is cut short")]
    Truncated,
    #[error("it is not a backup of a stream")]
    Foreign,
    #[error("its compression is damaged: {0}")]
    Packing(#[from] S2Error),
    #[error("{0}")]
    Malformed(&'static str),
    #[error("{what} has {size} bytes, which is over the limit of {limit}")]
    TooLarge { what: &'static str, size: u64, limit: usize },
    #[error("the restores that are under way hold all the memory that they may")]
    Crowded,
    #[error("message {0} {1}")]
    Message(StreamSeq, &'static str),
    #[error("{0:?} cannot be read: {1}")]
    Entry(String, String),
    #[error("consumer {0:?} is refused: {1}")]
    Consumer(String, String),
    #[error("the server that made it reported {0:?}")]
    Reported(String),
}

impl Flaw {
    pub fn in_entry(name: &str, why: impl ToString) -> Self {
        Self::Entry(name.into(), why.to_string())
    }
}

pub fn require(holds: bool, fault: &'static str) -> Result<(), Flaw> {
    if holds { Ok(()) } else { Err(Flaw::Malformed(fault)) }
}

/// A length is checked before its bytes are waited for.
pub fn within(what: &'static str, size: u64, limit: usize) -> Result<usize, Flaw> {
    if size <= limit as u64 { Ok(size as usize) } else { Err(Flaw::TooLarge { what, size, limit }) }
}
