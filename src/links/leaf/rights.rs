//! What permissions let across a leaf link. Both ends apply the same ones, those of the user that
//! the dialler logged in as: what it may publish goes up, and what it may subscribe to comes down.

use std::sync::Arc;

use midge_shards::Instant;

use crate::access::spec::{PermissionsSpec, Rules};
use crate::access::{PermissionEntry, Permissions, ResponseGrants};
use crate::accounts::REPLY_PREFIX;
use crate::links::forms::Subjects;
use crate::options::links::spec::Remote;
use crate::protocol::Message;
use crate::subject::overlap::{contains, intersection};
use crate::subject::{self, Pattern, bare};

/// Where the answers that `allow_responses` permits can be expected to go.
const INBOXES: [&[u8]; 2] = [b"_INBOX.", REPLY_PREFIX];
/// nats-server lets these past permissions, even when they come from one of its clients. We do not,
/// but hold them against nobody.
const EXCUSED: [&[u8]; 6] = [REPLY_PREFIX, b"$JS.ACK.", b"$MQTT.", b"$LDS.", b"_GR_.", b"$GR."];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ruling {
    Allowed,
    Dropped,
    /// It breaks what the peer was told.
    Violation,
}

pub enum Rights {
    /// We accepted the link, and trust nothing.
    Granted {
        user: Option<Arc<Permissions>>,
        /// The peer's `deny_imports`, as rules for subscribing.
        unwanted: Option<Box<Permissions>>,
        responses: ResponseGrants,
    },
    /// We dialled, and keep to what we were told and to the remote's own denies.
    Announced(Option<Box<Permissions>>),
}

impl Rights {
    pub fn granted(user: Option<Arc<Permissions>>, deny: Vec<String>) -> Self {
        let subscribe = Rules { allow: None, deny };
        let unwanted = compile(PermissionsSpec { subscribe, ..PermissionsSpec::default() });
        Self::Granted { user, unwanted, responses: ResponseGrants::default() }
    }

    pub fn announced(export: Option<Subjects>, import: Option<Subjects>, remote: &Remote) -> Self {
        Self::Announced(compile(PermissionsSpec {
            publish: export.unwrap_or_default().into_rules(&remote.deny_exports),
            subscribe: import.unwrap_or_default().into_rules(&remote.deny_imports),
            responses: None,
        }))
    }

    pub fn spec(&self) -> Option<&PermissionsSpec> {
        match self {
            Self::Granted { user, .. } => user.as_deref().map(Permissions::spec),
            Self::Announced(rules) => rules.as_deref().map(Permissions::spec),
        }
    }

    /// INFO's `export` and `import`.
    pub fn announcement(&self) -> (Option<Subjects>, Option<Subjects>) {
        let Some(spec) = self.spec() else { return (None, None) };
        // There is no way to announce the right to answer, so a peer with it must be free to try.
        let answering = spec.responses.map(|_| Rules { allow: None, ..spec.publish.clone() });
        let export = announced_as(answering.as_ref().unwrap_or(&spec.publish));
        (export, announced_as(&spec.subscribe))
    }

    /// A message from the peer.
    #[inline]
    pub fn receive(&mut self, message: &mut Message, now: Instant) -> Ruling {
        let subject = message.subject;
        match self {
            Self::Granted { user: None, .. } | Self::Announced(None) => Ruling::Allowed,
            Self::Granted { user: Some(user), responses, .. } => {
                if !message.shown.is_empty() && !vet_stored(message, user) {
                    Ruling::Dropped
                } else if user.may_publish(bare(subject)) || responses.spend(user, subject, now) {
                    Ruling::Allowed
                } else if user.grants_responses() {
                    Ruling::Dropped
                } else {
                    refusal(bare(subject))
                }
            }
            Self::Announced(Some(rules)) if rules.may_subscribe(bare(subject), None) => {
                Ruling::Allowed
            }
            Self::Announced(Some(_)) => Ruling::Dropped,
        }
    }

    /// Whether the peer could publish to `subject` at any time.
    pub fn may_name(&self, subject: &[u8]) -> bool {
        match self {
            Self::Granted { user, .. } => user.as_ref().is_none_or(|it| it.may_publish(subject)),
            Self::Announced(rules) => {
                rules.as_ref().is_none_or(|rules| rules.may_subscribe(subject, None))
            }
        }
    }

    /// Whether a message may go to the peer, for this group or for its plain subscribers.
    #[inline]
    pub fn may_send(&self, message: &Message, queue: Option<&[u8]>) -> bool {
        match self {
            Self::Granted { user: None, unwanted: None, .. } | Self::Announced(None) => true,
            Self::Granted { user, unwanted, .. } => {
                let subject = bare(message.subject);
                let permits = |user: &Arc<Permissions>| {
                    user.may_subscribe(subject, queue)
                        && (message.shown.is_empty() || user.may_receive(message.shown, queue))
                };
                user.as_ref().is_none_or(permits)
                    && unwanted.as_ref().is_none_or(|rules| rules.may_receive(subject, queue))
            }
            Self::Announced(Some(rules)) => rules.may_publish(bare(message.subject)),
        }
    }

    /// A message with this reply subject is going to the peer.
    #[inline]
    pub fn note_request(&mut self, reply: &[u8], now: Instant) {
        if let Self::Granted { user: Some(user), responses, .. } = self {
            responses.note(user, reply, now);
        }
    }

    /// The peer's interest. A wildcard stands if any message under it could be sent.
    pub fn hear(&self, pattern: Pattern, queue: Option<&[u8]>) -> Ruling {
        let is_useful = match self {
            Self::Announced(rules) => rules.as_ref().is_none_or(|it| may_go_up(it, pattern)),
            Self::Granted { user, unwanted, .. } => {
                if let Some(user) = user.as_ref().filter(|it| !may_come_down(it, pattern, queue)) {
                    // nats-server checks its own interest without the queue.
                    let is_flagrant = subject::is_literal(pattern.as_bytes())
                        && !may_come_down(user, pattern, None);
                    return if is_flagrant { refusal(pattern.as_bytes()) } else { Ruling::Dropped };
                }
                unwanted.as_ref().is_none_or(|rules| may_come_down(rules, pattern, queue))
            }
        };
        if is_useful { Ruling::Allowed } else { Ruling::Dropped }
    }

    /// Whether the peer is to hear of our interest: whether it could send anything for it.
    pub fn may_tell(&self, pattern: Pattern, queue: Option<&[u8]>) -> bool {
        match self {
            Self::Granted { user: None, .. } | Self::Announced(None) => true,
            Self::Granted { user: Some(user), .. } => {
                may_go_up(user, pattern)
                    || user.grants_responses() && starts_with_any(pattern.as_bytes(), &INBOXES)
            }
            // nats-server closes a link whose interest only a rule for queues allows.
            Self::Announced(Some(rules)) => {
                may_come_down(rules, pattern, None) && may_come_down(rules, pattern, queue)
            }
        }
    }
}

/// A consumer's delivery names the subject that it was stored under, and a stream would store it
/// under that again. So a subject that the user may not publish is kept only on the way to an
/// inbox, or to a mirror or source. Returns whether the message may pass at all.
fn vet_stored(message: &mut Message, user: &Permissions) -> bool {
    let is_denied = user.forbids_publishing(message.shown);
    if !starts_with_any(message.subject, &[b"_", b"$JS."]) && !user.may_publish(message.shown) {
        message.shown = b"";
    }
    !is_denied
}

fn announced_as(rules: &Rules) -> Option<Subjects> {
    // nats-server would take an empty list for none.
    if rules.allow.as_ref().is_some_and(Vec::is_empty) {
        return Subjects::new(&Rules { allow: None, deny: vec![">".into()] });
    }
    Subjects::new(rules)
}

fn compile(spec: PermissionsSpec) -> Option<Box<Permissions>> {
    (spec != PermissionsSpec::default()).then(|| Box::new(Permissions::new(spec)))
}

fn starts_with_any(subject: &[u8], prefixes: &[&[u8]]) -> bool {
    prefixes.iter().any(|prefix| subject.starts_with(prefix))
}

fn refusal(subject: &[u8]) -> Ruling {
    if starts_with_any(subject, &EXCUSED) { Ruling::Dropped } else { Ruling::Violation }
}

fn may_go_up(permissions: &Permissions, pattern: Pattern) -> bool {
    let (pattern, PermissionsSpec { publish, responses, .. }) =
        (pattern.as_bytes(), permissions.spec());
    if subject::is_literal(pattern) {
        return permissions.may_publish(pattern);
    }
    (publish.allow.is_some() || responses.is_none()) && leaves_room(publish, pattern, None)
}

fn may_come_down(permissions: &Permissions, pattern: Pattern, queue: Option<&[u8]>) -> bool {
    let pattern = pattern.as_bytes();
    if subject::is_literal(pattern) {
        return permissions.may_subscribe(pattern, queue);
    }
    leaves_room(&permissions.spec().subscribe, pattern, queue)
}

/// Whether some allow entry meets the pattern, and no one deny entry takes all of it.
fn leaves_room(rules: &Rules, pattern: &[u8], queue: Option<&[u8]>) -> bool {
    let subjects = |text| {
        let entry = PermissionEntry::parse(text)?;
        let applies = entry.queue.is_none_or(|name| queue.is_some_and(|it| contains(name, it)));
        applies.then_some(entry.subject.as_bytes())
    };
    let meets = |allowed| intersection(allowed, pattern).is_some();
    let allow = rules.allow.as_ref();
    allow.is_none_or(|allow| allow.iter().map(String::as_str).filter_map(subjects).any(meets))
        && !rules
            .deny
            .iter()
            .map(String::as_str)
            .filter_map(subjects)
            .any(|it| contains(it, pattern))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(allow: &[&str], deny: &[&str]) -> Rules {
        let list = |list: &[&str]| list.iter().map(|&it| it.to_owned()).collect();
        Rules { allow: Some(list(allow)), deny: list(deny) }
    }

    #[test]
    fn a_hub_keeps_interest_that_it_could_serve_and_faults_what_it_forbade() {
        let subscribe = rules(&["a.*", "*.z", "jobs crew"], &["a.no", "a.* idle", "b.>"]);
        let user = Permissions::new(PermissionsSpec { subscribe, ..Default::default() });
        let rights = Rights::granted(Some(Arc::new(user)), vec!["a.unwanted".into()]);
        for (pattern, queue, ruling) in [
            ("a.b", None, Ruling::Allowed),
            ("a.b", Some("any"), Ruling::Allowed),
            (">", None, Ruling::Allowed),
            ("c.*", None, Ruling::Allowed),
            ("jobs", Some("crew"), Ruling::Allowed),
            ("c.*.d", None, Ruling::Dropped),
            ("b.*", None, Ruling::Dropped),
            ("a.b", Some("idle"), Ruling::Dropped),
            ("a.unwanted", None, Ruling::Dropped),
            ("$MQTT.sub.1", None, Ruling::Dropped),
            ("a.no", None, Ruling::Violation),
            ("jobs", None, Ruling::Violation),
        ] {
            let parsed = Pattern::parse(pattern.as_bytes()).unwrap();
            assert_eq!(
                rights.hear(parsed, queue.map(str::as_bytes)),
                ruling,
                "{pattern} {queue:?}"
            );
        }
    }
}
