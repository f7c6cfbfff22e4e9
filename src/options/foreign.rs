//! nats-server's settings for what is not part of midge: Go's runtime, Windows, its own Raft.
//!
//! One that promises a service or a safeguard is refused. One that only tunes gets a notice.

use std::collections::BTreeMap;

use midge_conf::Data;

use super::Options;
use super::draft::Draft;
use super::error::Problem;
use super::reader::{Field, Key, key};

const LONG_ACK_SUBJECTS: &str = "js_ack_fc_v2";
pub(super) const NO_PROFILER: &str = "it serves Go's profiler, and midge has no Go runtime";

/// Of the top level.
pub(super) const KEYS: &[Key<Draft>] = &[
    key(&["prof_port"], |d, f| {
        let is_off = matches!(f.value.data, Data::Integer(0));
        d.profiler = (!is_off).then(|| refused(f, NO_PROFILER));
        Ok(())
    }),
    key(&["prof_block_rate"], |_, f| {
        idle_if(f.expect_integer()? > 0, f, "it tunes Go's profiler, and midge has no Go runtime")
    }),
    key(&["feature_flags"], feature_flags),
];

pub(super) fn refused(field: &Field, reason: &str) -> Problem {
    Problem::new(field.key_position, format!("{:?} is not supported: {reason}", field.name))
}

/// Accepts a setting, with a notice if it `is_set` to anything but its default.
pub(super) fn idle_if(is_set: bool, field: &mut Field, reason: &str) -> Result<(), Problem> {
    if is_set {
        field.advise(format!("has no effect: {reason}"));
    }
    Ok(())
}

impl Options {
    /// Those that have an effect here.
    pub(crate) fn feature_flags(&self) -> BTreeMap<&'static str, bool> {
        [(LONG_ACK_SUBJECTS, self.has_long_ack_subjects)].into()
    }
}

fn feature_flags(draft: &mut Draft, field: &mut Field) -> Result<(), Problem> {
    for (name, entry) in field.expect_map()?.iter() {
        field.part(&entry.value, |flag| {
            let is_on = flag.expect_bool().map_err(|_| flag.wrong_type("made of switches"))?;
            match name {
                LONG_ACK_SUBJECTS => draft.options.has_long_ack_subjects = is_on,
                "js_raft_delete_range" if !is_on => {}
                "js_raft_delete_range" => flag.advise(format!(
                    "{name:?} has no effect: it chooses among nats-server's own Raft entries"
                )),
                _ => flag.advise(format!("{name:?} has no effect: there is no such flag")),
            }
            Ok(())
        });
    }
    Ok(())
}
