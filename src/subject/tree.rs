//! Finds the patterns that meet another pattern, where the index finds those that match a subject.
//!
//! Nothing here recurses, as a client chooses the depth.

use std::collections::BTreeMap;

use slab::Slab;

use super::{ANY, REST, tokens};

const ROOT: usize = 0;

#[derive(Clone)]
pub struct PatternTree<Id> {
    nodes: Slab<Node<Id>>,
}

#[derive(Clone)]
struct Node<Id> {
    children: Children,
    /// Once for each time that the pattern which ends here has been added.
    ids: Vec<Id>,
}

/// Most nodes have one, and a map would take four times their room for it.
#[derive(Clone, Default)]
struct Children {
    one: Option<(Box<[u8]>, usize)>,
    others: BTreeMap<Box<[u8]>, usize>,
}

impl<Id> Default for Node<Id> {
    fn default() -> Self {
        Self { children: Children::default(), ids: Vec::new() }
    }
}

impl<Id> Default for PatternTree<Id> {
    fn default() -> Self {
        Self { nodes: Slab::from_iter([(ROOT, Node::default())]) }
    }
}

impl<Id: Copy + Eq> PatternTree<Id> {
    pub fn add(&mut self, pattern: &[u8], id: Id) {
        let mut at = ROOT;
        for token in tokens(pattern) {
            at = self.nodes[at].children.get(token).unwrap_or_else(|| {
                let child = self.nodes.insert(Node::default());
                self.nodes[at].children.add(token, child);
                child
            });
        }
        self.nodes[at].ids.push(id);
    }

    /// Undoes one [`PatternTree::add`].
    pub fn remove(&mut self, pattern: &[u8], id: Id) {
        let (mut at, mut path) = (ROOT, Vec::new());
        for token in tokens(pattern) {
            path.push((at, token));
            at = self.nodes[at].children.get(token).expect("it was added");
        }
        let ids = &mut self.nodes[at].ids;
        ids.swap_remove(ids.iter().position(|&it| it == id).expect("it was added"));
        for (parent, token) in path.into_iter().rev() {
            if !self.nodes[at].ids.is_empty() || self.nodes[at].children.iter().next().is_some() {
                break;
            }
            self.nodes.remove(at);
            self.nodes[parent].children.remove(token);
            at = parent;
        }
    }

    /// Those whose patterns share a subject with `pattern`, some more than once.
    pub fn meeting<'a>(&'a self, pattern: &'a [u8]) -> impl Iterator<Item = Id> {
        self.search(pattern).flatten().copied()
    }

    /// The same a step at a time, most of which find nothing. A wildcard takes one for each token
    /// that it could stand for.
    pub fn search<'a>(&'a self, pattern: &'a [u8]) -> impl Iterator<Item = &'a [Id]> {
        // Each node that is reached, with what is left of the pattern there.
        let mut reached = vec![(ROOT, Some(pattern))];
        std::iter::from_fn(move || {
            let (at, left) = reached.pop()?;
            let Some(left) = left else { return Some(&self.nodes[at].ids[..]) };
            let (token, rest) = match memchr::memchr(b'.', left) {
                Some(dot) => (&left[..dot], Some(&left[dot + 1..])),
                None => (left, None),
            };
            let children = &self.nodes[at].children;
            match token {
                REST => reached.extend(
                    children.iter().flat_map(|(_, child)| [(child, None), (child, Some(REST))]),
                ),
                ANY => reached.extend(
                    children.iter().map(|(own, child)| (child, rest.filter(|_| own != REST))),
                ),
                _ => reached.extend(
                    [(token, rest), (ANY, rest), (REST, None)]
                        .into_iter()
                        .filter_map(|(own, rest)| Some((children.get(own)?, rest))),
                ),
            }
            Some(&[])
        })
    }
}

impl Children {
    fn get(&self, token: &[u8]) -> Option<usize> {
        let one = self.one.as_ref().filter(|(own, _)| **own == *token);
        one.map(|(_, child)| child).or_else(|| self.others.get(token)).copied()
    }

    fn iter(&self) -> impl Iterator<Item = (&[u8], usize)> {
        let one = self.one.iter().map(|(token, child)| (token, child));
        one.chain(&self.others).map(|(token, &child)| (&token[..], child))
    }

    fn add(&mut self, token: &[u8], child: usize) {
        match self.one {
            None => self.one = Some((token.into(), child)),
            Some(_) => _ = self.others.insert(token.into(), child),
        }
    }

    fn remove(&mut self, token: &[u8]) {
        if self.one.take_if(|(own, _)| **own == *token).is_none() {
            self.others.remove(token);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::subject::overlap::intersection;

    #[test]
    fn it_finds_what_comparing_each_pair_would() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut pattern = || {
            let mut tokens: Vec<_> =
                (0..random.usize(0..3)).map(|_| ["a", "b", "*"][random.usize(..3)]).collect();
            tokens.push(["a", "b", "*", ">"][random.usize(..4)]);
            tokens.join(".")
        };
        let mut subjects = PatternTree::default();
        let mut added: Vec<_> = (0..60).map(|id| (pattern(), id)).collect();
        added.iter().for_each(|(pattern, id)| subjects.add(pattern.as_bytes(), *id));
        while let Some((last, id)) = added.pop() {
            subjects.remove(last.as_bytes(), id);
            for asked in (0..20).map(|_| pattern()) {
                let meets = |own: &str| intersection(own.as_bytes(), asked.as_bytes()).is_some();
                let expected = added.iter().filter(|(own, _)| meets(own)).map(|(_, id)| *id);
                let found: BTreeSet<_> = subjects.meeting(asked.as_bytes()).collect();
                assert_eq!(found, expected.collect(), "{asked}");
            }
        }
        assert_eq!(subjects.nodes.len(), 1);
    }
}
