//! Opens a store, however it was left and by however many shards.

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::Index;
use crate::disk::Disk;

/// An open store's directory. Each shard's [`Storage`](crate::Storage) has a copy, and no other
/// server can open it until the last is dropped.
#[derive(Clone, Debug)]
pub struct Root {
    path: PathBuf,
}

/// A stream that belongs to no shard yet. It can be sent to one.
pub struct StreamImage {}

impl StreamImage {
    pub fn description(&self) -> &[u8] {
        todo!()
    }

    pub fn index(&self) -> &Index {
        todo!()
    }
}

pub struct Recovered {
    pub root: Root,
    /// In an order that depends only on what is stored.
    pub streams: Vec<StreamImage>,
    /// What was found damaged and cannot be laid to any stream's `lost`, a sentence each.
    pub damage: Vec<String>,
    /// The filesystem has no O_DIRECT.
    pub is_buffered: bool,
}

/// Makes the directory if there is none. The error is for the operator.
pub async fn recover(disk: Rc<dyn Disk>, path: &Path, seed: u64) -> io::Result<Recovered> {
    Ok(Recovered {
        root: Root { path: path.into() },
        streams: Vec::new(),
        damage: Vec::new(),
        is_buffered: false,
    })
}
