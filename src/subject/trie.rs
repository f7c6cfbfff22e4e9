//! Patterns with wildcards, token by token.
//!
//! Nodes sit in one slab and their literal edges in one table, so a node costs no map of its own,
//! and nothing here recurses: a client chooses the depth.

use ahash::RandomState;
use hashbrown::HashTable;
use slab::Slab;

use super::{ANY, EntryId, Pattern, REST, same, tokens};

type NodeId = u32;

const ROOT: NodeId = 0;

pub struct Trie {
    nodes: Slab<Node>,
    /// The nodes that a literal token leads to, by parent and token.
    edges: HashTable<NodeId>,
    hasher: RandomState,
}

#[derive(Default)]
struct Node {
    parent: NodeId,
    token: Box<[u8]>,
    literal_children: u32,
    any_child: Option<NodeId>,
    /// The pattern that ends here.
    entry: Option<EntryId>,
    /// The pattern that ends in a `>` after this node.
    rest_entry: Option<EntryId>,
}

/// Room for a walk, kept between walks so that they need not allocate.
#[derive(Default)]
pub struct Walk(Vec<NodeId>);

impl Default for Trie {
    fn default() -> Self {
        let nodes = Slab::from_iter([(ROOT as usize, Node::default())]);
        Self { nodes, edges: HashTable::new(), hasher: RandomState::new() }
    }
}

#[inline]
fn edge_hash(hasher: &RandomState, parent: NodeId, token: &[u8]) -> u64 {
    use std::hash::{BuildHasher, Hasher};
    let mut state = hasher.build_hasher();
    state.write_u32(parent);
    state.write(token);
    state.finish()
}

impl Trie {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.nodes.len() == 1 && self.node(ROOT).rest_entry.is_none()
    }

    /// Where the entry for `pattern` belongs. The caller fills the place, or removes it again.
    pub fn place(&mut self, pattern: Pattern) -> &mut Option<EntryId> {
        let (node, ends_in_rest) = self.descend(pattern);
        let node = &mut self.nodes[node as usize];
        if ends_in_rest { &mut node.rest_entry } else { &mut node.entry }
    }

    pub fn remove(&mut self, pattern: Pattern) {
        *self.place(pattern) = None;
        let (mut id, _) = self.descend(pattern);
        while id != ROOT && self.node(id).is_bare() {
            let Node { parent, token, .. } = self.nodes.remove(id as usize);
            if *token == *ANY {
                self.nodes[parent as usize].any_child = None;
            } else {
                let hash = edge_hash(&self.hasher, parent, &token);
                self.edges.find_entry(hash, |&edge| edge == id).expect("it has an edge").remove();
                self.nodes[parent as usize].literal_children -= 1;
            }
            id = parent;
        }
    }

    /// Appends the entries whose patterns match `subject`. One with an empty token matches none.
    #[inline]
    pub fn collect(&self, subject: &[u8], Walk(reached): &mut Walk, found: &mut Vec<EntryId>) {
        let found_before = found.len();
        reached.clear();
        reached.push(ROOT);
        // The nodes that the tokens so far lead to are `reached[level..]`.
        let mut level = 0;
        for token in tokens(subject) {
            let next_level = reached.len();
            if token.is_empty() || level == next_level && found.len() == found_before {
                return found.truncate(found_before);
            }
            for index in level..next_level {
                let node = self.node(reached[index]);
                if let Some(entry) = node.rest_entry {
                    found.push(entry);
                }
                if let Some(child) = node.any_child {
                    reached.push(child);
                }
                if node.literal_children > 0
                    && let Some(child) = self.literal_child(reached[index], token)
                {
                    reached.push(child);
                }
            }
            level = next_level;
        }
        for &id in &reached[level..] {
            if let Some(entry) = self.node(id).entry {
                found.push(entry);
            }
        }
    }

    /// Whether `accept` takes the entry of a pattern that matches `subject`, which must have no
    /// empty token. It needs no room: a dead end is left by way of the node's parent.
    #[inline]
    pub fn any(&self, subject: &[u8], mut accept: impl FnMut(EntryId) -> bool) -> bool {
        let is_dot = |&byte: &u8| byte == b'.';
        // The tokens before `start` lead to `id`. After the last, `start` is past the end.
        let (mut id, mut start) = (ROOT, 0);
        loop {
            let node = self.node(id);
            if let Some(rest) = subject.get(start..) {
                if node.rest_entry.is_some_and(&mut accept) {
                    return true;
                }
                let token = &rest[..rest.iter().position(is_dot).unwrap_or(rest.len())];
                let literal = (node.literal_children > 0).then(|| self.literal_child(id, token));
                if let Some(child) = literal.flatten().or(node.any_child) {
                    (id, start) = (child, start + token.len() + 1);
                    continue;
                }
            } else if node.entry.is_some_and(&mut accept) {
                return true;
            }
            // Back to the nearest `*` that was passed over for a literal.
            loop {
                if id == ROOT {
                    return false;
                }
                let parent = self.node(id).parent;
                if let Some(sibling) = self.node(parent).any_child.filter(|&any| any != id) {
                    id = sibling;
                    break;
                }
                id = parent;
                start = subject[..start - 1].iter().rposition(is_dot).map_or(0, |dot| dot + 1);
            }
        }
    }

    #[inline]
    fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }

    #[inline]
    fn literal_child(&self, parent: NodeId, token: &[u8]) -> Option<NodeId> {
        let is_it =
            |&id: &NodeId| self.node(id).parent == parent && same(&self.node(id).token, token);
        self.edges.find(edge_hash(&self.hasher, parent, token), is_it).copied()
    }

    /// Follows `pattern` up to any `>`, making nodes as needed.
    fn descend(&mut self, pattern: Pattern) -> (NodeId, bool) {
        let mut id = ROOT;
        for token in tokens(pattern.as_bytes()) {
            let child = match token {
                REST => return (id, true),
                ANY => self.node(id).any_child,
                _ => self.literal_child(id, token),
            };
            id = child.unwrap_or_else(|| self.add_child(id, token));
        }
        (id, false)
    }

    fn add_child(&mut self, parent: NodeId, token: &[u8]) -> NodeId {
        let id =
            self.nodes.insert(Node { parent, token: token.into(), ..Node::default() }) as NodeId;
        if token == ANY {
            self.nodes[parent as usize].any_child = Some(id);
        } else {
            self.nodes[parent as usize].literal_children += 1;
            let hash = |&id: &NodeId| {
                let node = &self.nodes[id as usize];
                edge_hash(&self.hasher, node.parent, &node.token)
            };
            self.edges.insert_unique(hash(&id), id, hash);
        }
        id
    }
}

impl Node {
    fn is_bare(&self) -> bool {
        self.literal_children == 0
            && self.any_child.is_none()
            && self.entry.is_none()
            && self.rest_entry.is_none()
    }
}
