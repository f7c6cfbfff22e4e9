//! What a configuration parses to.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;

/// A place in a file. Lines and columns start at 1, and columns count characters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub file: Arc<Path>,
    pub line: u32,
    pub column: u32,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file.display(), self.line, self.column)
    }
}

#[derive(Clone, Debug)]
pub struct Value {
    pub data: Data,
    /// Where the value starts or, if it came from a variable, where that was referred to.
    pub position: Position,
}

#[derive(Clone, Debug)]
pub enum Data {
    String(String),
    Bool(bool),
    Integer(i64),
    Float(f64),
    Datetime(jiff::Timestamp),
    Array(Vec<Value>),
    Map(Map),
}

impl Data {
    /// The type, for messages that must not show the value: "a string", "an integer".
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::String(_) => "a string",
            Self::Bool(_) => "a boolean",
            Self::Integer(_) => "an integer",
            Self::Float(_) => "a decimal number",
            Self::Datetime(_) => "a datetime",
            Self::Array(_) => "an array",
            Self::Map(_) => "a block",
        }
    }
}

/// Entries in the order in which their keys first appeared. A repeated key holds its last value.
#[derive(Clone, Debug, Default)]
pub struct Map(IndexMap<String, Entry>);

#[derive(Clone, Debug)]
pub struct Entry {
    pub key_position: Position,
    pub value: Value,
    /// Some `$key` refers to this entry, so it is no mistake if the key names no option.
    pub used_as_variable: bool,
}

impl Map {
    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.0.get(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Entry)> {
        self.0.iter().map(|(key, entry)| (key.as_str(), entry))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn get_mut(&mut self, key: &str) -> Option<&mut Entry> {
        self.0.get_mut(key)
    }

    pub(crate) fn insert(&mut self, key: String, entry: Entry) {
        self.0.insert(key, entry);
    }

    pub(crate) fn merge(&mut self, later: Map) {
        self.0.extend(later.0);
    }
}
