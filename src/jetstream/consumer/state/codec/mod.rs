//! A consumer's records, as its annex keeps them. Every later release must read them.
//!
//! Numbers are unsigned LEB128 in their shortest form, and times are nanoseconds since 1970 in
//! eight little-endian bytes. A position is a stream sequence, then a consumer sequence. A record
//! starts with a version byte and a kind byte.
//!
//! - **State:** the length and JSON of the configuration; a byte for `is_anonymous`; `created`;
//!   `latest_up_to`; `filtered_from`; the delivered position; the floor; runs of pending
//!   deliveries; runs of exhausted messages. Each run starts with its length, and a length of zero
//!   ends the list. A pending run goes on with its first position, count of deliveries, phase and
//!   time, and an exhausted run with its first sequence.
//!   The JSON may also have `reset_after` and `renewed_at`, which a reader can do without.
//! - **Revised state**, only in a cluster: a `revision` above zero, and then a state.
//! - **Changes:** entries to the end, each a tag byte and then its fields in order.

mod read;
mod write;

use super::{Delivery, Phase};
pub use read::{Record, Unreadable, read};
pub use write::{start_changes, write_entry, write_state};

const VERSION: u8 = 1;

const STATE: u8 = 1;
const CHANGES: u8 = 2;
const REVISED_STATE: u8 = 3;

const DELIVERED: u8 = 1;
const REDELIVERED: u8 = 2;
const DONE: u8 = 3;
const DONE_UP_TO: u8 = 4;
const RENEWED: u8 = 5;
const NAKED: u8 = 6;
const EXHAUSTED: u8 = 7;
const GONE_BELOW: u8 = 8;
const SKIPPED: u8 = 9;

/// Each is written as its place here.
const PHASES: [Phase; 3] = [Phase::First, Phase::Renewed, Phase::Naked];

fn later_in_run(first: Delivery, steps: u64) -> Delivery {
    let at = first.position().after(steps);
    Delivery { seq: at.stream, consumer_seq: at.consumer, ..first }
}
