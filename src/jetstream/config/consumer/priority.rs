//! A pull consumer's priority groups (ADR-42).

use serde::{Deserialize, Serialize};

use super::ConsumerConfig;
use super::error::ConsumerConfigError::{self, *};
use crate::jetstream::api::ApiError;
use crate::jetstream::config::ensure;

const GROUP_NAME_LEN_MAX: usize = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PriorityPolicy {
    #[default]
    None,
    Overflow,
    PinnedClient,
    Prioritized,
}

pub fn check_group_name(name: &str) -> Result<(), ApiError> {
    Ok(check_name(name)?)
}

fn check_name(name: &str) -> Result<(), ConsumerConfigError> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_/=".contains(&byte);
    ensure(!name.is_empty(), EmptyGroupName)?;
    ensure(name.len() <= GROUP_NAME_LEN_MAX && name.bytes().all(is_allowed), InvalidGroupName)
}

impl ConsumerConfig {
    pub(super) fn check_priority(&self) -> Result<(), ConsumerConfigError> {
        if self.priority_policy == PriorityPolicy::None {
            ensure(self.priority_groups.is_empty(), GroupsWithoutPolicy)?;
            return ensure(self.priority_timeout.0 == 0, TimeoutWithoutPolicy);
        }
        ensure(!self.is_push(), PushWithPriority)?;
        ensure(!self.priority_groups.is_empty(), PolicyWithoutGroups)?;
        self.priority_groups.iter().try_for_each(|name| check_name(name))
    }
}
