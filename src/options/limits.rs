//! The keys that fill `Limits`.

use super::draft::Draft;
use super::error::Problem;
use super::reader::{Field, Key, key, set, unless_zero};
use super::{Limits, WriteTimeout};

pub(super) const I32_MAX: i64 = i32::MAX as i64;
const ADVISED_PAYLOAD_MAX: usize = 8 << 20;

pub(super) const KEYS: &[Key<Draft>] = &[
    key(&["max_payload"], |d, f| {
        d.sizes_position = Some(f.value.position.clone());
        or_default(d, f.integer_in(0..=I32_MAX)?, |limits| &mut limits.max_payload)
    }),
    key(&["max_pending"], |d, f| {
        d.sizes_position = Some(f.value.position.clone());
        or_default(d, f.integer_in(0..=i64::MAX)?, |limits| &mut limits.max_pending)
    }),
    key(&["max_control_line"], |d, f| {
        or_default(d, f.integer_in(0..=I32_MAX)?, |limits| &mut limits.max_control_line)
    }),
    // Unlike the other limits, zero or less really means none.
    key(&["max_connections", "max_conn"], |d, f| {
        set(&mut d.options.limits.max_connections, if_positive(f.expect_integer()?).unwrap_or(0))
    }),
    key(&["max_subscriptions", "max_subs"], |d, f| {
        set(&mut d.options.limits.max_subscriptions, if_positive(f.integer_in(-1..=i64::MAX)?))
    }),
    key(&["max_sub_tokens", "max_subscription_tokens"], |d, f| {
        set(&mut d.options.limits.max_sub_tokens, Some(f.integer_in(1..=255)?))
    }),
    key(&["max_closed_clients"], |d, f| {
        or_default(d, f.integer_in(0..=I32_MAX)?, |limits| &mut limits.max_closed_clients)
    }),
    key(&["write_deadline"], |d, f| {
        or_default(d, f.duration_or_seconds()?, |limits| &mut limits.write_deadline)
    }),
    key(&["write_timeout"], |d, f| {
        set(&mut d.options.limits.write_timeout, write_timeout(f)?.unwrap_or(WriteTimeout::Close))
    }),
    key(&["ping_interval"], |d, f| {
        or_default(d, f.duration_or_seconds()?, |limits| &mut limits.ping_interval)
    }),
    key(&["ping_max"], |d, f| {
        or_default(d, f.integer_in(0..=I32_MAX)?, |limits| &mut limits.ping_max)
    }),
    key(&["no_fast_producer_stall"], |d, f| {
        set(&mut d.options.limits.stall_fast_producers, !f.expect_bool()?)
    }),
];

impl Limits {
    /// A warning about limits that are valid but unwise.
    pub(super) fn advice(&self) -> Option<String> {
        (self.max_payload > ADVISED_PAYLOAD_MAX).then(|| {
            "max_payload is over 8 MB: messages that large hold up the others on their way".into()
        })
    }
}

pub(super) fn if_positive(number: i64) -> Option<usize> {
    usize::try_from(number).ok().and_then(unless_zero)
}

/// Sets a limit for which zero means the default.
fn or_default<T: Copy + Default + PartialEq>(
    draft: &mut Draft,
    value: T,
    limit: fn(&mut Limits) -> &mut T,
) -> Result<(), Problem> {
    let default = *limit(&mut Limits::default());
    set(limit(&mut draft.options.limits), unless_zero(value).unwrap_or(default))
}

/// `None` is the default, which depends on the kind of connection.
pub(super) fn write_timeout(field: &Field) -> Result<Option<WriteTimeout>, Problem> {
    match field.expect_string()? {
        "default" => Ok(None),
        "close" => Ok(Some(WriteTimeout::Close)),
        "retry" => Ok(Some(WriteTimeout::Retry)),
        _ => Err(field.invalid("must be 'default', 'close' or 'retry'")),
    }
}
