//! Streams of messages, in memory or on a [`Disk`](disk::Disk). Knows no client and no JSON.
//!
//! Every change is an entry. It is proposed, committed, and only then applied.

#![forbid(unsafe_code)]

mod blocks;
mod change;
mod checkpoint;
pub mod disk;
mod fields;
mod files;
pub mod frame;
mod index;
pub mod jobs;
pub mod journal;
mod keys;
pub mod log;
mod memory;
mod numbers;
pub mod rare;
mod recovery;
mod root;
mod state;
mod store;
mod tuning;

pub use change::{Append, Change, Limits, Rollup};
pub use index::{Filter, Index, Summary, Tally, Unfinished};
pub use keys::{Cipher, Encryption, Key, Keyring};
pub use numbers::{StreamSeq, Time};
pub use recovery::{
    Checked, CheckedStream, Recovered, StreamImage, check, recover, recover_with,
    refuse_nats_servers,
};
pub use root::Root;
pub use store::{
    AnnexKey, Durability, Failure, Lost, Nobody, Observer, Pace, Read, Removal, Settings, Storage,
    Stored, StreamKey, Supply,
};
pub use tuning::Tuning;
