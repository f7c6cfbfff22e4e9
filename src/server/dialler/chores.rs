//! The parts of a dial that can only block, and cannot be cancelled.
//!
//! Each gets a thread, which nobody waits for. All who want the same name or file share one, so a
//! chore that hangs holds one thread however often it is asked for.

use std::collections::HashSet;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::{fmt, io, thread};

use midge_conf::{Sources, System};

use super::{Line, News};
use crate::protocol::Secret;

pub const THREADS_MAX: usize = 64;
const FILE_BYTES_MAX: usize = 1 << 20;

pub type Perform = fn(&Chore) -> io::Result<Finding>;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Chore {
    LookUp(String),
    Read(PathBuf),
}

pub enum Finding {
    /// Their ports mean nothing.
    Addresses(Vec<SocketAddr>),
    Text(Secret),
}

pub struct Chores {
    running: HashSet<Chore>,
    perform: Perform,
    line: Line,
}

impl Chores {
    pub fn new(perform: Perform, line: Line) -> Self {
        Self { running: HashSet::new(), perform, line }
    }

    /// Starts those that are not running, as far as there are threads.
    pub fn start<'a>(&mut self, wanted: impl Iterator<Item = &'a Chore>) {
        for chore in wanted {
            if self.running.len() == THREADS_MAX {
                return;
            }
            if !self.running.insert(chore.clone()) {
                continue;
            }
            let (perform, line, theirs) = (self.perform, self.line.clone(), chore.clone());
            let started = thread::Builder::new().name("dial chore".into()).spawn(move || {
                let finding = perform(&theirs).map_err(|error| error.to_string());
                line.send(News::Done(theirs, finding));
            });
            if let Err(error) = started {
                self.line.send(News::Done(chore.clone(), Err(error.to_string())));
            }
        }
    }

    pub fn end(&mut self, chore: &Chore) {
        self.running.remove(chore);
    }
}

impl Chore {
    pub fn perform(&self) -> io::Result<Finding> {
        match self {
            Self::LookUp(host) => Ok(Finding::Addresses((&**host, 0).to_socket_addrs()?.collect())),
            Self::Read(path) => {
                let bytes = System.file(path, FILE_BYTES_MAX + 1)?;
                if bytes.len() > FILE_BYTES_MAX {
                    return Err(io::ErrorKind::FileTooLarge.into());
                }
                Ok(Finding::Text(String::from_utf8_lossy(&bytes).into_owned().into()))
            }
        }
    }
}

impl fmt::Display for Chore {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::LookUp(host) => write!(out, "lookup for host {host:?}"),
            Self::Read(path) => write!(out, "reading credentials file {path:?}"),
        }
    }
}
