//! Subjects in byte order: a B+ tree whose leaves hold only ids, at about ten bytes a subject.
//!
//! A radix tree with a node for each subject would take several times that.

use smallvec::SmallVec;

use super::name::{Name, shared_len};
use super::sorted::{Names, Sorted};
use super::subjects::SubjectId;

const NODE_LEN: usize = if cfg!(test) { 4 } else { 128 };

/// Some subjects that are next to each other, each after its head.
pub type Run<'a> = &'a [(u32, SubjectId)];

/// Only the root can be empty. Nodes are not merged: they shrink, and go when they are empty.
pub enum Node {
    Leaf(Sorted<u32, SubjectId>),
    /// There is a bound between each two children, and a name equal to it belongs to the later.
    Branch {
        bounds: Sorted<u64, Name>,
        children: Vec<Node>,
    },
}

impl Default for Node {
    fn default() -> Self {
        Self::Leaf(Sorted::default())
    }
}

impl Node {
    #[inline]
    pub fn find(&self, name: &[u8], names: &impl Names<SubjectId>) -> Option<SubjectId> {
        let mut node = self;
        loop {
            match node {
                Self::Branch { bounds, children } => node = &children[child(bounds, name)],
                Self::Leaf(leaf) => return Some(leaf.items()[leaf.search(name, names).ok()?].1),
            }
        }
    }

    /// Starts with the first at `name` or later, and is empty only if there is none.
    pub fn seek(&self, name: &[u8], names: &impl Names<SubjectId>) -> Run<'_> {
        match self {
            Self::Leaf(leaf) => {
                &leaf.items()[leaf.search(name, names).unwrap_or_else(|place| place)..]
            }
            Self::Branch { bounds, children } => {
                let mut runs =
                    children[child(bounds, name)..].iter().map(|child| child.seek(name, names));
                runs.find(|run| !run.is_empty()).unwrap_or_default()
            }
        }
    }

    /// Brings the way to each of `wanted` into the cache. Going down a level at a time for them all
    /// lets the misses overlap, and they are most of the cost in a large tree.
    pub fn warm(&self, wanted: &[&[u8]]) {
        let mut ways: SmallVec<[_; 32]> = wanted.iter().map(|name| (*name, self)).collect();
        while !ways.is_empty() {
            ways.retain(|(name, node)| {
                let Self::Branch { bounds, children } = node else { return false };
                *node = &children[child(bounds, name)];
                true
            });
            ways.iter().for_each(|(_, node)| _ = std::hint::black_box(node.len()));
            for (_, node) in &ways {
                if let Self::Leaf(leaf) = node {
                    leaf.touch();
                }
            }
        }
    }

    pub fn last(&self) -> Option<SubjectId> {
        match self {
            Self::Leaf(leaf) => Some(leaf.items().last()?.1),
            Self::Branch { children, .. } => children.last()?.last(),
        }
    }

    /// Returns the id that `name` has. If it had none that is `new`, which `names` need not know.
    #[inline]
    pub fn find_or_insert(
        &mut self,
        name: &[u8],
        new: SubjectId,
        names: &impl Names<SubjectId>,
    ) -> SubjectId {
        if let Some((bound, later)) = self.split_if_full(names) {
            let mut bounds = Sorted::default();
            bounds.insert(0, &bound, Name::new(&bound), &());
            *self = Self::Branch { bounds, children: vec![std::mem::take(self), later] };
        }
        let mut node = self;
        loop {
            match node {
                Self::Branch { bounds, children } => {
                    let mut place = child(bounds, name);
                    if let Some((bound, later)) = children[place].split_if_full(names) {
                        bounds.insert(place, &bound, Name::new(&bound), &());
                        children.insert(place + 1, later);
                        place += usize::from(*name >= *bound);
                    }
                    node = &mut children[place];
                }
                Self::Leaf(leaf) => {
                    return match leaf.search(name, names) {
                        Ok(place) => leaf.items()[place].1,
                        Err(place) => {
                            leaf.insert(place, name, new, names);
                            new
                        }
                    };
                }
            }
        }
    }

    pub fn remove(&mut self, name: &[u8], names: &impl Names<SubjectId>) {
        match self {
            Self::Leaf(leaf) => {
                if let Ok(place) = leaf.search(name, names) {
                    leaf.remove(place);
                }
            }
            Self::Branch { bounds, children } => {
                let place = child(bounds, name);
                children[place].remove(name, names);
                if children[place].len() == 0 {
                    children.remove(place);
                    bounds.remove(place.saturating_sub(1));
                    if children.len() == 1 {
                        *self = children.remove(0);
                    }
                }
            }
        }
    }

    #[inline]
    fn len(&self) -> usize {
        match self {
            Self::Leaf(leaf) => leaf.items().len(),
            Self::Branch { children, .. } => children.len(),
        }
    }

    #[inline]
    fn split_if_full(&mut self, names: &impl Names<SubjectId>) -> Option<(Name, Self)> {
        (self.len() >= NODE_LEN).then(|| self.split(names))
    }

    /// Returns the later half, and the bound between them.
    #[cold]
    fn split(&mut self, names: &impl Names<SubjectId>) -> (Name, Self) {
        const HALF: usize = NODE_LEN / 2;
        match self {
            Self::Leaf(leaf) => {
                let [before, after] =
                    [HALF - 1, HALF].map(|place| names.name(&leaf.items()[place].1));
                let bound = Name::new(&after[..=shared_len(before, after)]);
                (bound, Self::Leaf(leaf.split_off(HALF, names)))
            }
            Self::Branch { bounds, children } => {
                let bound = bounds.remove(HALF - 1);
                let bounds = bounds.split_off(HALF - 1, &());
                (bound, Self::Branch { bounds, children: children.split_off(HALF) })
            }
        }
    }
}

#[inline]
fn child(bounds: &Sorted<u64, Name>, name: &[u8]) -> usize {
    bounds.search(name, &()).map_or_else(|place| place, |place| place + 1)
}
