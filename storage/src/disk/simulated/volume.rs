//! What each operation does to the simulated filesystem.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::rc::Rc;

use fastrand::Rng;
use libc::{EEXIST, EISDIR, ENOENT, ENOSPC, ENOTEMPTY};

use super::contents::{Contents, Edit};
use super::names::{Move, Names, Node};
use crate::disk::SECTOR;

#[derive(Clone)]
pub struct Volume {
    pub names: Names,
    /// Each with the number that its open handles share.
    files: BTreeMap<u64, (Rc<u64>, Contents)>,
    files_made: u64,
    pub capacity: Option<u64>,
    /// Each a file and an offset.
    pub bad_sectors: Vec<(u64, u64)>,
    /// The operations that have ended.
    pub points: u64,
    pub random: Rng,
    pub watcher: Option<Watcher>,
}

type Watcher = Rc<dyn Fn(u64, &[u8])>;

pub fn error<T>(code: i32) -> io::Result<T> {
    Err(io::Error::from_raw_os_error(code))
}

impl Volume {
    pub fn new(random: Rng) -> Self {
        let (names, files, bad_sectors, watcher) = Default::default();
        Self {
            names,
            files,
            bad_sectors,
            watcher,
            files_made: 0,
            capacity: None,
            points: 0,
            random,
        }
    }

    pub fn contents(&mut self, file: u64) -> &mut Contents {
        &mut self.files.get_mut(&file).expect("a file stays while it is named or open").1
    }

    pub fn used(&self) -> u64 {
        let files = self.names.current.values().filter_map(|node| match node {
            Node::File(file) => Some(self.files[file].1.current.allocated() as u64),
            Node::Directory => None,
        });
        files.sum()
    }

    pub fn open_files(&self) -> usize {
        self.files.values().filter(|(open, _)| Rc::strong_count(open) > 1).count()
    }

    pub fn open(&mut self, path: &Path, create: bool) -> io::Result<Rc<u64>> {
        match self.names.get(path) {
            Some(Node::File(file)) => Ok(self.files[&file].0.clone()),
            Some(Node::Directory) => error(EISDIR),
            None if create => {
                self.directory(path.parent().unwrap_or(path))?;
                self.files_made += 1;
                let file = Rc::new(self.files_made);
                self.files.insert(*file, (file.clone(), Contents::default()));
                self.change(None, Some(path), Node::File(*file));
                Ok(file)
            }
            None => error(ENOENT),
        }
    }

    pub fn directory(&self, path: &Path) -> io::Result<()> {
        if self.names.get(path) == Some(Node::Directory) { Ok(()) } else { error(ENOENT) }
    }

    pub fn make_directory(&mut self, path: &Path) -> io::Result<()> {
        match self.names.get(path) {
            Some(Node::Directory) => Ok(()),
            Some(Node::File(_)) => error(EEXIST),
            None => {
                path.parent().map_or(Ok(()), |parent| self.make_directory(parent))?;
                self.change(None, Some(path), Node::Directory);
                Ok(())
            }
        }
    }

    pub fn flush_directory(&mut self, path: &Path, asked: u64) -> io::Result<()> {
        self.directory(path)?;
        self.names.flush(path, asked);
        let held = self.names.held();
        self.files.retain(|&file, (open, _)| {
            Rc::strong_count(open) > 1 || held.contains(&Node::File(file))
        });
        Ok(())
    }

    /// Without `to`, removes it.
    pub fn rename(&mut self, from: &Path, to: Option<&Path>) -> io::Result<()> {
        let Some(node) = self.names.get(from) else { return error(ENOENT) };
        to.and_then(Path::parent).map_or(Ok(()), |parent| self.directory(parent))?;
        if !self.names.children(to.unwrap_or(from)).is_empty() {
            return error(ENOTEMPTY);
        }
        self.change(Some(from), to, node);
        Ok(())
    }

    fn change(&mut self, from: Option<&Path>, to: Option<&Path>, node: Node) {
        let change = Move { from: from.map(Into::into), to: to.map(Into::into), node };
        self.names.change(self.points, change);
    }

    /// A write that is torn leaves out some of its sectors.
    pub fn write(&mut self, file: u64, offset: u64, bytes: &[u8], is_torn: bool) -> io::Result<()> {
        self.watcher.iter().for_each(|watch| watch(offset, bytes));
        let mut room = self.capacity.map_or(u64::MAX, |total| total.saturating_sub(self.used()));
        let point = self.points;
        for (index, sector) in (offset as usize / SECTOR..).zip(bytes.chunks(SECTOR)) {
            if is_torn && self.random.bool() {
                continue;
            }
            let contents = self.contents(file);
            if !contents.current.has_sector(index) {
                let Some(left) = room.checked_sub(SECTOR as u64) else { return error(ENOSPC) };
                room = left;
            }
            contents.edit(point, Edit::Sector(index, sector.into()));
        }
        Ok(())
    }

    pub fn fail_flush(&mut self, file: u64) {
        let mut random = self.random.fork();
        self.contents(file).fail_flush(&mut random);
    }

    pub fn cut_power(&mut self) {
        self.names.cut_power(&mut self.random);
        self.files.values_mut().for_each(|(_, contents)| contents.cut_power(&mut self.random));
    }
}
