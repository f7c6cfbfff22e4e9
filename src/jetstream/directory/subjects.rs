//! Which of an account's streams listen to what.
//!
//! Routing's trie finds the patterns that match a subject. This one finds those that meet another
//! pattern. Nothing here recurses, as a client chooses the depth.

use std::collections::BTreeMap;

use slab::Slab;

const ROOT: usize = 0;

#[derive(Clone)]
pub struct Subjects<Id> {
    nodes: Slab<Node<Id>>,
}

#[derive(Clone)]
struct Node<Id> {
    children: BTreeMap<Box<str>, usize>,
    /// Once for each time that a stream has added the pattern that ends here.
    streams: Vec<Id>,
}

impl<Id> Default for Node<Id> {
    fn default() -> Self {
        Self { children: BTreeMap::new(), streams: Vec::new() }
    }
}

impl<Id> Default for Subjects<Id> {
    fn default() -> Self {
        Self { nodes: Slab::from_iter([(ROOT, Node::default())]) }
    }
}

impl<Id: Copy + Eq> Subjects<Id> {
    pub fn add(&mut self, pattern: &str, stream: Id) {
        let mut at = ROOT;
        for token in pattern.split('.') {
            at = self.nodes[at].children.get(token).copied().unwrap_or_else(|| {
                let child = self.nodes.insert(Node::default());
                self.nodes[at].children.insert(token.into(), child);
                child
            });
        }
        self.nodes[at].streams.push(stream);
    }

    /// Undoes one [`Subjects::add`].
    pub fn remove(&mut self, pattern: &str, stream: Id) {
        let (mut at, mut path) = (ROOT, Vec::new());
        for token in pattern.split('.') {
            path.push((at, token));
            at = self.nodes[at].children[token];
        }
        let streams = &mut self.nodes[at].streams;
        streams.swap_remove(streams.iter().position(|&it| it == stream).expect("it was added"));
        for (parent, token) in path.into_iter().rev() {
            if !self.nodes[at].streams.is_empty() || !self.nodes[at].children.is_empty() {
                break;
            }
            self.nodes.remove(at);
            self.nodes[parent].children.remove(token);
            at = parent;
        }
    }

    /// The streams that share a subject with `pattern`, some more than once.
    pub fn meeting<'a>(&'a self, pattern: &'a str) -> impl Iterator<Item = Id> {
        self.search(pattern).flatten().copied()
    }

    /// The same a step at a time, most of which find nothing.
    pub fn search<'a>(&'a self, pattern: &'a str) -> impl Iterator<Item = &'a [Id]> {
        // Each node that is reached, with what is left of the pattern there.
        let mut reached = vec![(ROOT, Some(pattern))];
        std::iter::from_fn(move || {
            let (at, left) = reached.pop()?;
            let Some(left) = left else { return Some(&self.nodes[at].streams[..]) };
            let (token, rest) = left.split_once('.').map_or((left, None), |(a, b)| (a, Some(b)));
            let children = &self.nodes[at].children;
            match token {
                ">" => reached.extend(
                    children.values().flat_map(|&child| [(child, None), (child, Some(">"))]),
                ),
                "*" => reached.extend(
                    children.iter().map(|(own, &child)| (child, rest.filter(|_| &**own != ">"))),
                ),
                _ => reached.extend(
                    [(token, rest), ("*", rest), (">", None)]
                        .into_iter()
                        .filter_map(|(own, rest)| Some((*children.get(own)?, rest))),
                ),
            }
            Some(&[])
        })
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
        let mut subjects = Subjects::default();
        let mut added: Vec<_> = (0..60).map(|id| (pattern(), id)).collect();
        added.iter().for_each(|(pattern, id)| subjects.add(pattern, *id));
        while let Some((last, id)) = added.pop() {
            subjects.remove(&last, id);
            for asked in (0..20).map(|_| pattern()) {
                let meets = |own: &str| intersection(own.as_bytes(), asked.as_bytes()).is_some();
                let expected = added.iter().filter(|(own, _)| meets(own)).map(|(_, id)| *id);
                let found: BTreeSet<_> = subjects.meeting(&asked).collect();
                assert_eq!(found, expected.collect(), "{asked}");
            }
        }
        assert_eq!(subjects.nodes.len(), 1);
    }
}
