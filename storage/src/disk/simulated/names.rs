//! The simulated directories: as they read now, and as a power cut might leave them.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::path::{Path, PathBuf};

use ahash::AHashSet;
use fastrand::Rng;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Node {
    Directory,
    File(u64),
}

type Tree = BTreeMap<PathBuf, Node>;

/// A creation, a removal or, with both paths, a rename. It happens whole or not at all.
#[derive(Clone)]
pub struct Move {
    pub from: Option<PathBuf>,
    pub to: Option<PathBuf>,
    pub node: Node,
}

impl Move {
    fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.from.iter().chain(&self.to)
    }

    fn shares_a_name_with(&self, others: &[Move]) -> bool {
        others.iter().flat_map(Move::paths).any(|other| self.paths().any(|path| path == other))
    }

    fn apply(&self, tree: &mut Tree) {
        if let Some(from) = &self.from {
            let moved: Vec<_> = under(tree, from).cloned().collect();
            tree.remove(from);
            for path in moved {
                let node = tree.remove(&path).expect("it was just listed");
                if let (Some(to), Ok(rest)) = (&self.to, path.strip_prefix(from)) {
                    tree.insert(to.join(rest), node);
                }
            }
        }
        if let Some(to) = &self.to {
            tree.insert(to.clone(), self.node);
        }
    }
}

#[derive(Clone, Default)]
pub struct Names {
    pub current: Tree,
    durable: Tree,
    /// What lies between the two, each with the I/O point at which it happened.
    dirty: Vec<(u64, Move)>,
}

impl Names {
    pub fn get(&self, path: &Path) -> Option<Node> {
        if path.parent().is_none() {
            Some(Node::Directory)
        } else {
            self.current.get(path).copied()
        }
    }

    pub fn children(&self, directory: &Path) -> Vec<String> {
        let children =
            under(&self.current, directory).filter(|path| path.parent() == Some(directory));
        children.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect()
    }

    pub fn change(&mut self, point: u64, change: Move) {
        change.apply(&mut self.current);
        self.dirty.push((point, change));
    }

    /// Makes durable what happened in `directory` before `point`, and what led up to that.
    pub fn flush(&mut self, directory: &Path, point: u64) {
        let mut flushed = Vec::new();
        for index in (0..self.dirty.len()).rev() {
            let (at, change) = &self.dirty[index];
            let is_here = change.paths().any(|path| path.parent() == Some(directory));
            if (is_here && *at < point) || change.shares_a_name_with(&flushed) {
                flushed.push(self.dirty.remove(index).1);
            }
        }
        flushed.iter().rev().for_each(|change| change.apply(&mut self.durable));
    }

    /// Changes to one name keep their order. No others do.
    pub fn cut_power(&mut self, random: &mut Rng) {
        let mut undone = Vec::new();
        for (_, change) in self.dirty.drain(..) {
            if random.bool() || change.shares_a_name_with(&undone) {
                undone.push(change);
            } else {
                change.apply(&mut self.durable);
            }
        }
        self.current.clear();
        for (path, node) in std::mem::take(&mut self.durable) {
            if path.parent().and_then(|parent| self.get(parent)) == Some(Node::Directory) {
                self.current.insert(path, node);
            }
        }
        self.durable = self.current.clone();
    }

    /// All that has a name, or could have one after a power cut.
    pub fn held(&self) -> AHashSet<Node> {
        let nodes = self.dirty.iter().map(|(_, change)| &change.node);
        nodes.chain(self.durable.values()).copied().collect()
    }
}

/// At any depth.
fn under<'a>(tree: &'a Tree, directory: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
    let later = tree.range::<Path, _>((Excluded(directory), Unbounded)).map(|(path, _)| path);
    later.take_while(move |path| path.starts_with(directory))
}
