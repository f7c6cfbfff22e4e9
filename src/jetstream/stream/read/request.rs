//! What a read asks for, and which message that is.

use std::borrow::Cow;

use midge_storage::{Filter, Index, StreamSeq, Time};
use serde::Deserialize;

use crate::jetstream::api::{ApiError, Call, Moment};
use crate::jetstream::context::World;
use crate::subject::{Pattern, is_literal};

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct GetRequest {
    pub seq: u64,
    pub last_by_subj: String,
    pub next_by_subj: String,
    pub batch: i64,
    pub max_bytes: i64,
    pub start_time: Option<Moment>,
    pub multi_last: Vec<String>,
    pub up_to_seq: u64,
    pub up_to_time: Option<Moment>,
    pub no_hdr: bool,
}

#[derive(Clone, Copy)]
pub enum Start {
    Seq(StreamSeq),
    Time(Time),
}

/// One message. It is found again for each attempt to read it, as the stream moves on.
pub enum Lookup<'a> {
    At(Start),
    Next(Vec<u8>, Start),
    Last(Cow<'a, [u8]>),
}

impl GetRequest {
    /// That of a `STREAM.MSG.GET`, which is for one message.
    pub fn read(call: &Call, world: &World) -> Result<Self, ApiError> {
        let is_sound = |it: &Self| {
            it.names_a_message() && !it.names_it_twice() && it.batch <= 0 && it.max_bytes <= 0
        };
        call.request(world)?.filter(is_sound).ok_or(ApiError::BAD_REQUEST)
    }

    /// Whether it says which single message it means, or where to start.
    pub fn names_a_message(&self) -> bool {
        let has_subject = !self.last_by_subj.is_empty() || !self.next_by_subj.is_empty();
        has_subject || self.seq > 0 || self.start_time.is_some()
    }

    pub fn names_it_twice(&self) -> bool {
        let starts = usize::from(self.seq > 0) + usize::from(self.start_time.is_some());
        starts > 1 || !self.last_by_subj.is_empty() && (starts > 0 || !self.next_by_subj.is_empty())
    }

    pub fn has_conflicting_batch(&self) -> bool {
        let (is_last, is_next) = (!self.last_by_subj.is_empty(), !self.next_by_subj.is_empty());
        is_last && self.batch > 0
            || !self.multi_last.is_empty() && (is_last || is_next)
            || self.up_to_seq > 0 && self.up_to_time.is_some()
    }

    pub fn start(&self) -> Start {
        self.start_time.map_or(Start::Seq(StreamSeq(self.seq)), |it| Start::Time(it.time()))
    }

    pub fn into_lookup(self) -> Lookup<'static> {
        let start = self.start();
        if !self.last_by_subj.is_empty() {
            Lookup::Last(self.last_by_subj.into_bytes().into())
        } else if !self.next_by_subj.is_empty() {
            Lookup::Next(self.next_by_subj.into(), start)
        } else {
            Lookup::At(start)
        }
    }
}

impl Start {
    pub fn seq(self, index: &Index) -> StreamSeq {
        match self {
            Self::Seq(seq) => seq,
            Self::Time(time) => index.seq_at(time),
        }
    }
}

impl Lookup<'_> {
    pub fn find(&self, index: &Index) -> Option<StreamSeq> {
        match self {
            Self::At(start) => Some(start.seq(index)).filter(|&seq| index.contains(seq)),
            Self::Next(pattern, start) => index.next(&filter([pattern])?, start.seq(index)),
            Self::Last(subject) if is_literal(subject) => index.last_on(subject, StreamSeq::MAX),
            Self::Last(pattern) => index.last(&filter([pattern])?, StreamSeq::MAX),
        }
    }

    pub fn into_owned(self) -> Lookup<'static> {
        match self {
            Self::At(start) => Lookup::At(start),
            Self::Next(pattern, start) => Lookup::Next(pattern, start),
            Self::Last(subject) => Lookup::Last(subject.into_owned().into()),
        }
    }
}

/// What is no pattern matches nothing. `None` if that leaves nothing to match.
pub fn filter(patterns: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Option<Filter> {
    let valid = patterns.into_iter().filter(|it| Pattern::parse(it.as_ref()).is_some());
    let mut valid = valid.peekable();
    valid.peek().is_some().then(|| Filter::new(valid))
}
