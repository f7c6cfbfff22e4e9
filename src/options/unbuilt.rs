//! nats-server's keys for features that midge lacks. Each is refused by name, unless all it does
//! is switch its feature off.

use std::collections::BTreeMap;

use midge_conf::Data;

use super::draft::Draft;
use super::error::{Problem, Report};
use super::reader::{Field, Key, key};

pub(super) const KEYS: &[Key<Draft>] = &[
    key(&["syslog"], |d, f| switch(d, f, f.expect_bool()?)),
    key(&["ocsp", "ocsp_cache", "proxy_protocol"], |_, f| only_false(f)),
    key(OFF_WHEN_ZERO, |_, f| only_zero(f)),
    key(ALWAYS_REFUSED, |_, f| Err(refusal(f))),
];

#[rustfmt::skip]
const OFF_WHEN_ZERO: &[&str] = &[
    "prof_port", "prof_block_rate",
    "logfile_size_limit", "log_size_limit", "logfile_max_num", "log_max_num",
];

#[rustfmt::skip]
const ALWAYS_REFUSED: &[&str] = &[
    "proxies",
    "remote_syslog", "feature_flags",
];

/// The features asked for so far, by name. Refusing them waits for the end, since a flag such as
/// `-s=false` overrides the file.
#[derive(Default)]
pub(super) struct Switches(BTreeMap<&'static str, Problem>);

impl Switches {
    /// Switches `feature` on, if there is a `refusal` to give for that, or else off.
    pub fn set(&mut self, feature: &'static str, refusal: Option<Problem>) {
        match refusal {
            Some(problem) => self.0.insert(feature, problem),
            None => self.0.remove(feature),
        };
    }

    pub fn refuse_those_on(&self, report: &mut Report) {
        self.0.values().for_each(|problem| report.error(problem.clone()));
    }
}

fn switch(draft: &mut Draft, field: &Field, on: bool) -> Result<(), Problem> {
    draft.unbuilt.set(field.name, on.then(|| refusal(field)));
    Ok(())
}

pub(super) fn only_false(field: &Field) -> Result<(), Problem> {
    if matches!(field.value.data, Data::Bool(false)) { Ok(()) } else { Err(refusal(field)) }
}

pub(super) fn only_zero(field: &Field) -> Result<(), Problem> {
    if matches!(field.value.data, Data::Integer(0)) { Ok(()) } else { Err(refusal(field)) }
}

pub(super) fn refusal(field: &Field) -> Problem {
    Problem::new(field.key_position, format!("{:?} is not supported yet", field.name))
}
