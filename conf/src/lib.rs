//! The NATS configuration language: text in, a tree of values with their positions out.
//!
//! This crate knows no option. Its errors say where and why, but never quote a value, since any
//! value may be a secret.

#![forbid(unsafe_code)]

mod cursor;
mod error;
mod json;
mod limits;
mod parser;
mod scalar;
mod sources;
mod strings;
mod tree;

use std::path::Path;

pub use error::{Cause, Error};
pub use sources::{Sources, System};
pub use tree::{Data, Entry, Map, Position, Value};

/// Reads the file at `path`, and the files and environment variables that it refers to.
pub fn parse(path: &Path, sources: &dyn Sources) -> Result<Map, Error> {
    parser::parse(path, sources)
}
