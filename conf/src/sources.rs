//! Where text comes from. The parser does no I/O of its own.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

pub trait Sources {
    /// The start of a file, up to `bytes_max`.
    fn file(&self, path: &Path, bytes_max: usize) -> io::Result<Vec<u8>>;
    fn environment(&self, name: &str) -> Option<Vec<u8>>;
}

/// The file system and this process's environment.
pub struct System;

impl Sources for System {
    fn file(&self, path: &Path, bytes_max: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        File::open(path)?.take(bytes_max as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn environment(&self, name: &str) -> Option<Vec<u8>> {
        std::env::var_os(name).map(|value| value.into_encoded_bytes())
    }
}

/// The file that `include target` means in the file `from`.
///
/// As in nats-server, `..` undoes the name before it, even if that is a symbolic link.
pub(crate) fn included_path(from: &Path, target: &str) -> PathBuf {
    let mut path = PathBuf::new();
    for component in from.parent().unwrap_or(from).join(target).components() {
        match (component, path.components().next_back()) {
            (Component::CurDir, _) | (Component::ParentDir, Some(Component::RootDir)) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => _ = path.pop(),
            _ => path.push(component),
        }
    }
    path
}
