//! Imports a store, and checks the result.

use std::path::Path;

use midge_storage::disk::ReadOnly;
use midge_storage::jobs::block_on;

use super::Arguments;
use crate::jetstream::Findings;

/// From `home/from` to `home/to`.
pub fn import(home: &Path, skips_damage: bool) {
    let (source, target) = (home.join("from"), home.join("to"));
    if super::import(Arguments { config: None, skips_damage, source, target }).is_ok() {
        let store = home.join("to/jetstream");
        let findings =
            Findings::of(block_on(midge_storage::check(&ReadOnly, &store, None)).unwrap());
        assert!(findings.is_sound(), "{findings}");
    }
}
