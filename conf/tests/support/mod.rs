//! Files and an environment held in memory.

use std::io;
use std::path::Path;

use midge_conf::{Error, Map, Sources};

/// Names that start with `$` are environment variables. The first entry is the file to parse.
pub struct Memory<'a, T>(pub &'a [(&'a str, T)]);

impl<T: AsRef<[u8]>> Memory<'_, T> {
    pub fn parse(&self) -> Result<Map, Error> {
        midge_conf::parse(Path::new(self.0[0].0), self)
    }

    fn find(&self, wanted: &str) -> Option<&[u8]> {
        self.0.iter().find(|(name, _)| *name == wanted).map(|(_, text)| text.as_ref())
    }
}

impl<T: AsRef<[u8]>> Sources for Memory<'_, T> {
    fn file(&self, path: &Path, bytes_max: usize) -> io::Result<Vec<u8>> {
        let text = self.find(&path.to_string_lossy()).ok_or(io::ErrorKind::NotFound)?;
        Ok(text[..text.len().min(bytes_max)].to_vec())
    }

    fn environment(&self, name: &str) -> Option<Vec<u8>> {
        self.find(&format!("${name}")).map(Vec::from)
    }
}

pub fn parse(text: impl AsRef<[u8]>) -> Result<Map, Error> {
    Memory(&[("a.conf", text)]).parse()
}
