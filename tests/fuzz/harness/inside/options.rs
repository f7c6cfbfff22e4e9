//! Reads options in a world that has no files but those that are given.

use std::cell::RefCell;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::Path;

use midge_conf::Sources;

use super::{Invocation, OptionsError, invocation};

/// A name that starts with `$` is a variable's.
type Files = Vec<(&'static str, Vec<u8>)>;

thread_local! {
    static FILES: RefCell<Option<Files>> = RefCell::default();
}

/// The real one, except within [`invoke`].
pub(super) struct System;

pub fn invoke(
    args: impl Iterator<Item = OsString>,
    files: Files,
) -> Result<Invocation, OptionsError> {
    FILES.set(Some(files));
    let invocation = invocation(args);
    FILES.set(None);
    invocation
}

fn find(wanted: &Path) -> Option<Option<Vec<u8>>> {
    FILES.with_borrow(|files| {
        let file = files.as_ref()?.iter().find(|(name, _)| Path::new(name) == wanted);
        Some(file.map(|(_, contents)| contents.clone()))
    })
}

impl Sources for System {
    fn file(&self, path: &Path, bytes_max: usize) -> io::Result<Vec<u8>> {
        match find(path) {
            Some(file) => file.ok_or(ErrorKind::NotFound.into()),
            None => midge_conf::System.file(path, bytes_max),
        }
    }

    fn environment(&self, name: &str) -> Option<Vec<u8>> {
        find(format!("${name}").as_ref()).unwrap_or_else(|| midge_conf::System.environment(name))
    }
}
