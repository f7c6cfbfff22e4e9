//! What a user may publish, subscribe to and receive. Every kind of connection asks here.
//!
//! Queue names are `None` for a plain subscription.

mod entry;
mod list;
mod responses;
#[cfg(test)]
mod tests;

use std::fmt;

use serde_json::{Map, Value, json};

pub use self::entry::Entry;
use self::entry::matches;
use self::list::List;
pub use self::responses::ResponseGrants;
use super::spec::{PermissionsSpec, Rules};
use crate::subject::Pattern;
use crate::subject::overlap::{contains, intersection};

pub struct Permissions {
    spec: PermissionsSpec,
    publish: Lists,
    subscribe: Lists,
}

struct Lists {
    /// `None` allows everything.
    allow: Option<List>,
    deny: List,
}

impl Permissions {
    /// An entry that is not valid allows nothing, and denies everything.
    pub fn new(spec: PermissionsSpec) -> Self {
        // The right to answer replaces the blanket right to publish.
        let answers_only = spec.responses.map(|_| List::default());
        let publish = Lists {
            allow: (spec.publish.allow.as_deref())
                .map(|allow| allowed(allow).filter(|entry| entry.queue.is_none()).collect())
                .or(answers_only),
            deny: denied(&spec.publish.deny).map(|entry| Entry { queue: None, ..entry }).collect(),
        };
        let subscribe = Lists {
            allow: spec.subscribe.allow.as_deref().map(|allow| allowed(allow).collect()),
            deny: denied(&spec.subscribe.deny).collect(),
        };
        Self { spec, publish, subscribe }
    }

    /// What it was made from.
    pub fn spec(&self) -> &PermissionsSpec {
        &self.spec
    }

    /// If not, [`ResponseGrants::spend`] has the last word.
    #[inline]
    pub fn may_publish(&self, subject: &[u8]) -> bool {
        let Lists { allow, deny } = &self.publish;
        if allow.is_none() && deny.is_empty() {
            return true;
        }
        is_well_formed(subject)
            && allow.as_ref().is_none_or(|allow| allow.matches(subject))
            && !deny.matches(subject)
    }

    /// For the subject that a stored message is shown under, to which no allow list applies.
    pub fn forbids_publishing(&self, subject: &[u8]) -> bool {
        !is_well_formed(subject) || self.publish.deny.matches(subject)
    }

    /// One allow entry must cover all of `pattern`. A deny that takes only part of it leaves the
    /// subscription standing, but see [`Self::filters`].
    pub fn may_subscribe(&self, pattern: &[u8], queue: Option<&[u8]>) -> bool {
        Pattern::parse(pattern).is_some()
            && self.subscribe.allow.as_ref().is_none_or(|allow| allows(allow, pattern, queue))
            && self.may_receive(pattern, queue)
    }

    /// Whether each delivery to this subscription must pass [`Self::may_receive`].
    pub fn filters(&self, pattern: &[u8], queue: Option<&[u8]>) -> bool {
        denied(&self.spec.subscribe.deny).any(|entry| {
            denies_queue(entry.queue, queue)
                && intersection(entry.subject.as_bytes(), pattern).is_some()
        })
    }

    /// For a subscription that was allowed, and the subject as the subscriber would see it.
    #[inline]
    pub fn may_receive(&self, subject: &[u8], queue: Option<&[u8]>) -> bool {
        let deny = &self.subscribe.deny;
        deny.is_empty()
            || is_well_formed(subject) && !deny.any(subject, |it| denies_queue(it.queue, queue))
    }

    /// Whether deliveries must be shown to [`ResponseGrants::note`].
    #[inline]
    pub fn grants_responses(&self) -> bool {
        self.spec.responses.is_some()
    }

    /// As `$SYS.REQ.USER.INFO` shows them.
    pub fn to_json(&self) -> Value {
        let PermissionsSpec { publish, subscribe, responses } = &self.spec;
        let mut all = json!({ "publish": rules_json(publish), "subscribe": rules_json(subscribe) });
        if let Some(rule) = responses {
            let limit = |limit: Option<u128>| {
                limit.map_or(-1, |limit| i64::try_from(limit).unwrap_or(i64::MAX))
            };
            all["responses"] = json!({
                "max": limit(rule.max_messages.map(u128::from)),
                "ttl": limit(rule.expires.map(|expires| expires.as_nanos())),
            });
        }
        all
    }
}

impl fmt::Debug for Permissions {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.spec.fmt(out)
    }
}

fn allowed(entries: &[String]) -> impl Iterator<Item = Entry<'_>> {
    entries.iter().filter_map(|text| Entry::parse(text))
}

fn denied(entries: &[String]) -> impl Iterator<Item = Entry<'_>> {
    entries.iter().map(|text| Entry::parse(text).unwrap_or_else(Entry::everything))
}

/// A subject with an empty token matches no pattern, and so would pass every deny.
#[inline]
fn is_well_formed(subject: &[u8]) -> bool {
    let mut previous = b'.';
    let mut empty_token = false;
    for &byte in subject {
        empty_token |= (byte == b'.') & (previous == b'.');
        previous = byte;
    }
    !empty_token && previous != b'.'
}

fn allows(allow: &List, pattern: &[u8], queue: Option<&[u8]>) -> bool {
    let covered = |entry: Entry| contains(entry.subject.as_bytes(), pattern);
    let plainly = || allow.any(pattern, |entry| entry.queue.is_none() && covered(entry));
    let Some(queue) = queue else { return plainly() };
    let names_queue = |entry: Entry| entry.queue.is_some_and(|name| contains(name, queue));
    // Once entries name queues for a subject, those are the only queues that it may be used with.
    if allow.any(pattern, |entry| entry.queue.is_some()) && !allow.any(pattern, names_queue) {
        return false;
    }
    plainly() || allow.any(pattern, |entry| names_queue(entry) && covered(entry))
}

/// A deny without a queue holds for every subscription.
fn denies_queue(denied: Option<&[u8]>, queue: Option<&[u8]>) -> bool {
    denied.is_none_or(|denied| queue.is_some_and(|queue| matches(denied, queue)))
}

fn rules_json(rules: &Rules) -> Map<String, Value> {
    let lists = [("allow", rules.allow.as_deref().unwrap_or_default()), ("deny", &rules.deny)];
    let filled = lists.into_iter().filter(|(_, list)| !list.is_empty());
    filled.map(|(name, list)| (name.to_owned(), json!(list))).collect()
}
