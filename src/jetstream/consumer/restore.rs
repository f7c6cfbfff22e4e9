//! Reads the consumers that a standalone server, or the restore of a backup, has left in a stream's
//! annexes.

use std::collections::BTreeMap;

use midge_storage::AnnexKey;

use super::state::{State, replay};
use crate::jetstream::context::Context;
use crate::jetstream::stream::{Facts, OwnAnnex};

pub struct Restored {
    pub states: Vec<(AnnexKey, State)>,
    /// A name can be taken again before its last holder's deletion is safe.
    pub superseded: Vec<AnnexKey>,
    pub are_all_read: bool,
}

pub fn restore(annexes: Vec<AnnexKey>, stream: &Facts, cx: &Context) -> Restored {
    let mut states = BTreeMap::<String, (AnnexKey, State)>::new();
    let (mut superseded, mut are_all_read) = (Vec::new(), true);
    for annex in annexes.into_iter().filter(|&annex| OwnAnnex::of(annex, cx.storage).is_none()) {
        let Some(state) = read(annex, stream, cx) else {
            are_all_read = false;
            continue;
        };
        let name = state.config().name.clone();
        let mut found = (annex, state);
        if let Some(mut other) = states.remove(&name) {
            if other.1.terms.created > found.1.terms.created {
                std::mem::swap(&mut other, &mut found);
            }
            superseded.push(other.0);
        }
        states.insert(name, found);
    }
    Restored { states: states.into_values().collect(), superseded, are_all_read }
}

/// One in memory ends with its server, though it may have been written.
pub fn is_forgotten(annex: AnnexKey, state: &State, cx: &Context) -> bool {
    let (replacements, _) = cx.storage.annex_version(annex);
    state.config().is_in_memory() && replacements == 0
}

/// An annex that cannot be read is reported, and left as it is.
fn read(annex: AnnexKey, stream: &Facts, cx: &Context) -> Option<State> {
    let index = cx.storage.index(stream.key);
    let state = replay(cx.storage.annex_entries(annex), |filter, from| index.next(filter, from));
    let (account, name) = (&stream.charter.account, &stream.charter.config.name);
    state
        .inspect_err(|why| {
            tracing::error!("A consumer of stream '{account} > {name}' cannot be restored: {why}");
        })
        .ok()
}
