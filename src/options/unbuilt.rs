//! nats-server's keys for features that midge lacks. Each is refused by name, unless all it does
//! is switch its feature off.

use midge_conf::Data;

use super::draft::Draft;
use super::error::Problem;
use super::reader::{Field, Key, key};

pub(super) const KEYS: &[Key<Draft>] = &[
    key(&["ocsp", "ocsp_cache"], |_, f| only_false(f)),
];

pub(super) fn only_false(field: &Field) -> Result<(), Problem> {
    if matches!(field.value.data, Data::Bool(false)) { Ok(()) } else { Err(refusal(field)) }
}

pub(super) fn refusal(field: &Field) -> Problem {
    Problem::new(field.key_position, format!("{:?} is not supported yet", field.name))
}
