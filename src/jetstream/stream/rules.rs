//! A stream's configuration, in the form that publishing needs.

use midge_storage::{Durability, Limits};

use crate::jetstream::config::{Discard, PersistMode, Retention, StorageKind, StreamConfig};
use crate::subject::{Transform, overlap, tokens};

pub struct Rules {
    pub durability: Durability,
    pub limits: Limits,
    pub max_message_size: usize,
    pub discards_new: bool,
    pub needs_interest: bool,
    /// It has counters, delete markers or schedules, so a message may not be stored as it came.
    pub revises: bool,
    /// In seconds, if it places delete markers.
    pub marker_ttl: Option<u64>,
    pub transform: Option<Mapping>,
    pub republish: Option<Mapping>,
}

/// Renames the subjects that match a pattern.
pub struct Mapping {
    source: String,
    transform: Transform,
}

pub fn durability(config: &StreamConfig) -> Durability {
    match (config.storage, config.persist_mode) {
        (StorageKind::Memory, _) => Durability::Memory,
        (StorageKind::File, PersistMode::Async) => Durability::Deferred,
        (StorageKind::File, PersistMode::Default) => Durability::File,
    }
}

impl Rules {
    pub fn new(config: &StreamConfig) -> Self {
        let (transform, republish) = (config.subject_transform.as_ref(), config.republish.as_ref());
        let marker_ttl = config.subject_delete_marker_ttl.positive().filter(|_| !config.sealed);
        Self {
            durability: durability(config),
            limits: config.limits(),
            max_message_size: config.max_msg_size.try_into().unwrap_or(usize::MAX),
            discards_new: config.discard == Discard::New,
            needs_interest: config.retention == Retention::Interest,
            revises: config.allow_msg_counter || config.allow_msg_schedules || marker_ttl.is_some(),
            marker_ttl: marker_ttl.map(|ttl| ttl.as_secs()),
            transform: transform.and_then(|it| Mapping::new(&it.src, &it.dest)),
            republish: republish.and_then(|it| Mapping::new(&it.src, &it.dest)),
        }
    }

    #[inline]
    pub fn uses_disk(&self) -> bool {
        self.durability != Durability::Memory
    }
}

impl Mapping {
    /// Both have been validated. Without a destination there is nothing to do.
    pub fn new(source: &str, destination: &str) -> Option<Self> {
        if destination.is_empty() {
            return None;
        }
        let source = if source.is_empty() { ">" } else { source };
        Some(Self { source: source.into(), transform: Transform::new(source, destination).ok()? })
    }

    /// No subscription matches a name with an empty token, so such a name is not given. Consumers
    /// would not hear of its message, and would lose count.
    pub fn apply<'a>(
        &self,
        subject: &[u8],
        random: &mut fastrand::Rng,
        room: &'a mut Vec<u8>,
    ) -> Option<&'a [u8]> {
        room.clear();
        let is_mapped = overlap::contains(self.source.as_bytes(), subject)
            && self.transform.apply(subject, random, room)
            && tokens(room).all(|token| !token.is_empty());
        is_mapped.then_some(room)
    }
}
