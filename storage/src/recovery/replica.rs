//! Takes a replica through the steps that the journals have and the checkpoints do not.
//!
//! Each step says what had been applied by then, so the stream passes through the states that it had.
//! After a step that is missing nothing more is applied, since that may have overwritten any entry.

use slab::Slab;

use crate::log::Health;
use crate::store::{Log, LogStart, Replica, Step, Stream, Work, last_append};
use crate::{StreamKey, Tuning, rare};

/// The steps that damage has taken from between others.
#[derive(Default)]
pub(super) struct Gaps {
    pub missing: u64,
    /// No append that came later shows which sequences they used.
    pub is_unexplained: bool,
}

/// Each step comes with its index in the journal, and the index of the entry that had been applied.
pub(super) fn replay(
    stream: &mut Stream,
    steps: impl Iterator<Item = (u64, u64, Step)>,
    tuning: &Tuning,
) -> Gaps {
    let (mut gaps, mut annexes) = (Gaps::default(), Slab::new());
    // As on a shard that has no other stream.
    stream.rekey_annexes(StreamKey(0), &mut annexes);
    for (index, applied, step) in steps {
        if index <= stream.files.applied {
            continue;
        }
        let gap = index - std::mem::replace(&mut stream.files.applied, index) - 1;
        gaps.missing = gaps.missing.saturating_add(gap);
        rare!("a step is missing from the middle of a log" if gap > 0);
        gaps.is_unexplained |= gap > 0;
        if gaps.missing == 0 {
            catch_up(stream, applied, &mut annexes, tuning);
        } else {
            stream.impair(Health::Forgetful);
        }
        if let Step::Open { label, id, start, .. } = &step {
            let is_first = stream.replica.is_none();
            if is_first {
                stream.replica = Some(Replica::with(Log::blank(*id)));
                stream.index_annexes();
            }
            relabel(stream, label);
            if gaps.missing > 0 {
                // Peers may have copied a state that is not to be had from what is left.
                let is_prefix = *start == LogStart::Keep && !is_first;
                stream.impair(if is_prefix { Health::Forgetful } else { Health::Broken });
                continue;
            }
        }
        match &step {
            Step::Write(write) if gaps.is_unexplained => {
                gaps.is_unexplained = write.entries.iter().find_map(last_append).is_none();
            }
            Step::Import(_) if gaps.missing > 0 => continue,
            _ => {}
        }
        if let Some(work) = stream.replica.as_mut().and_then(|replica| replica.take_step(step)) {
            stream.replay_work(work, &mut annexes, tuning);
        }
    }
    gaps
}

fn relabel(stream: &mut Stream, label: &bytes::Bytes) {
    if let Some(replica) = &mut stream.replica {
        replica.label = label.clone();
        replica.log.iter_mut().for_each(|log| log.label = label.clone());
    }
}

/// Applies the entries up to `index`.
fn catch_up(stream: &mut Stream, index: u64, annexes: &mut Slab<StreamKey>, tuning: &Tuning) {
    while let Some(log) = stream.log_mut().filter(|log| log.applied.index < index) {
        let next = log.entries.front().filter(|entry| entry.point.index == log.applied.index + 1);
        let Some(entry) = next.cloned() else { return stream.impair(Health::Forgetful) };
        log.pass(&entry);
        if let Some(work) = Work::of(&entry, false) {
            stream.replay_work(work, annexes, tuning);
        }
    }
}
