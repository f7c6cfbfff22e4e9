//! Bounds on what a configuration may cost, since a few lines can describe a huge tree.

use crate::{Cause, Data, Entry, Value};

/// Bounds every recursion over a tree, its drop included.
pub(crate) const NESTING_MAX: usize = 64;
pub(crate) const INCLUDE_DEPTH_MAX: usize = 32;
pub(crate) const INCLUDES_MAX: usize = 65_536;
/// For all files together, each counted as often as it is included.
pub(crate) const SOURCE_BYTES_MAX: usize = 64 << 20;
pub(crate) const TREE_BYTES_MAX: usize = 256 << 20;

/// What a value takes beside its text, at most.
pub(crate) const VALUE_BYTES: usize = size_of::<(String, Entry)>();

/// What has been used so far. Nothing is given back, so this bounds time as well as memory.
#[derive(Default)]
pub(crate) struct Spent {
    pub includes: usize,
    pub source_bytes: usize,
    tree_bytes: usize,
}

impl Spent {
    pub fn grow_tree(&mut self, bytes: usize) -> Result<(), Cause> {
        self.tree_bytes = self.tree_bytes.saturating_add(bytes);
        if self.tree_bytes > TREE_BYTES_MAX { Err(Cause::TreeTooLarge) } else { Ok(()) }
    }

    /// Pays for a copy of `value` placed at `depth`, before the copy is made.
    pub fn copy(&mut self, value: &Value, depth: usize) -> Result<(), Cause> {
        self.grow_tree(VALUE_BYTES)?;
        match &value.data {
            Data::String(text) => self.grow_tree(text.len()),
            Data::Array(items) => {
                let depth = deeper(depth)?;
                items.iter().try_for_each(|item| self.copy(item, depth))
            }
            Data::Map(map) => {
                let depth = deeper(depth)?;
                map.iter().try_for_each(|(key, entry)| {
                    self.grow_tree(key.len())?;
                    self.copy(&entry.value, depth)
                })
            }
            _ => Ok(()),
        }
    }
}

pub(crate) fn deeper(depth: usize) -> Result<usize, Cause> {
    if depth < NESTING_MAX { Ok(depth + 1) } else { Err(Cause::TooDeep) }
}
