//! Streams of messages, in memory or on a [`Disk`](disk::Disk). Knows no client and no JSON.
//!
//! Every change is an entry. It is proposed, committed, and only then applied.

#![allow(unused)] // SEAM

mod change;
pub mod disk;
pub mod frame;
mod index;
pub mod jobs;
pub mod journal;
mod memory;
mod numbers;
mod recovery;
mod state;
mod store;

pub use change::{Append, Change, Limits, Rollup};
pub use index::{Filter, Index, Summary};
pub use numbers::{StreamSeq, Time};
pub use recovery::{Recovered, Root, StreamImage, recover};
pub use store::{
    AnnexKey, Durability, Failure, Lost, Observer, Read, Removal, Settings, Storage, Stored,
    StreamKey,
};
