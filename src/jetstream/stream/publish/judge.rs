//! Decides about a publish, exactly as if everything before it had been applied.
//!
//! The checks come in nats-server's order, since a publisher hears only of the first to fail.

use midge_storage::{Filter, Index, Rollup, Storage, StreamKey, StreamSeq, Time};

use super::directives::Directives;
use super::is_filter;
use super::overlay::Overlay;
use crate::jetstream::config::StreamConfig;
use crate::jetstream::stream::error::StreamError;
use crate::jetstream::stream::quota::Ceilings;
use crate::jetstream::stream::rules::Rules;
use crate::protocol::Message;
use crate::subject::{Pattern, is_literal};

/// nats-server stores nothing larger in a file.
const RECORD_SIZE_MAX: u64 = 32 << 20;
/// For a memory stream in a cluster, whose entries and letters can hold little more.
const LOGGED_SIZE_MAX: u64 = 72 << 20;
const HEADERS_LEN_MAX: usize = u16::MAX as usize;
/// How many appends in flight a wildcard is tried on, before waiting is the cheaper way.
const SCAN_MAX: usize = 256;

/// Why a publish is not appended.
pub enum Objection {
    /// The verdict turns on what the entries in flight will do.
    TooEarly,
    Duplicate(StreamSeq),
    Refused(StreamError),
}

impl From<StreamError> for Objection {
    fn from(error: StreamError) -> Self {
        Self::Refused(error)
    }
}

/// What a message's atomic batch will have added before it.
#[derive(Clone, Copy)]
pub struct Ahead {
    pub messages: u64,
    pub bytes: u64,
    pub on_subject: u64,
}

pub struct Judge<'a> {
    pub config: &'a StreamConfig,
    pub rules: &'a Rules,
    pub key: StreamKey,
    pub storage: &'a Storage,
    pub index: &'a Index,
    pub overlay: &'a mut Overlay,
    pub ceilings: Ceilings,
    pub time: Time,
    /// As it would be stored.
    pub message: &'a Message<'a>,
    pub size: u64,
}

impl Judge<'_> {
    #[cold]
    fn fits_in_memory(&self) -> bool {
        !self.rules.uses_disk()
            && (self.size <= LOGGED_SIZE_MAX || self.storage.label(self.key).is_none())
    }

    /// The checks for any message, whether or not it will be kept.
    #[inline]
    pub fn admit(&mut self, directives: Option<&Directives>) -> Result<Rollup, Objection> {
        require(self.size <= RECORD_SIZE_MAX || self.fits_in_memory(), || {
            StreamError::RecordTooLarge
        })?;
        require(!self.config.sealed, || StreamError::Sealed)?;
        require(self.message.body.len() <= self.rules.max_message_size, || {
            StreamError::MessageTooLarge
        })?;
        require(self.message.headers_len <= HEADERS_LEN_MAX, || StreamError::HeadersTooLarge)?;
        let rollup = directives.map_or(Ok(Rollup::None), |it| self.follow(it))?;
        if self.bytes() >= self.ceilings.server {
            return Err(self.refuse_by_totals(StreamError::ServerFull));
        }
        Ok(rollup)
    }

    /// The checks for one that will be kept.
    #[inline]
    pub fn find_room(&mut self, rollup: Rollup) -> Result<(), Objection> {
        if self.bytes() + self.size > self.ceilings.account {
            return Err(self.refuse_by_totals(StreamError::AccountFull));
        }
        if self.rules.discards_new { self.fit_without_discarding(rollup) } else { Ok(()) }
    }

    /// The same in an atomic batch. As in nats-server, it must fit even if it displaced nothing.
    pub fn find_room_behind(&self, ahead: Ahead, rollup: Rollup) -> Result<(), Objection> {
        let (limits, bytes) = (&self.rules.limits, self.bytes() + ahead.bytes);
        let exceeds = |max: Option<u64>, total: u64| {
            self.rules.discards_new && max.is_some_and(|max| total > max)
        };
        let error = if bytes >= self.ceilings.server {
            StreamError::ServerFull
        } else if bytes + self.size > self.ceilings.account {
            StreamError::AccountFull
        } else if exceeds(limits.max_messages, self.messages() + ahead.messages + 1) {
            StreamError::MaxMessages
        } else if exceeds(limits.max_bytes, bytes + self.size) {
            StreamError::MaxBytes
        } else if self.config.discard_new_per_subject && rollup == Rollup::None {
            let committed = self.index.summary(self.message.subject).map_or(0, |it| it.count);
            let at_most = committed + self.overlay.messages + ahead.on_subject + 1;
            if !exceeds(limits.max_per_subject, at_most) {
                return Ok(());
            }
            StreamError::MaxPerSubject
        } else {
            return Ok(());
        };
        Err(if self.overlay.is_empty() { error.into() } else { Objection::TooEarly })
    }

    /// For a message of the stream's own, which only the account's and the server's limits hold up.
    pub fn has_room(&self) -> bool {
        self.bytes() < self.ceilings.server && self.bytes() + self.size <= self.ceilings.account
    }

    pub fn refuse_duplicate(&mut self, id: &[u8]) -> Result<(), Objection> {
        self.duplicate(id).map_or(Ok(()), |seq| Err(Objection::Duplicate(seq)))
    }

    fn follow(&mut self, directives: &Directives) -> Result<Rollup, Objection> {
        // Where counters or schedules are allowed, the message's draft has seen to their headers.
        if !self.config.allow_msg_counter {
            directives.refuse_counters()?;
        }
        let stream = directives.expected_stream;
        require(stream.is_empty() || stream == self.config.name.as_bytes(), || {
            StreamError::WrongStream
        })?;
        // One that makes no sense is refused later than one that does.
        let ttl = directives.ttl();
        require(self.config.allow_msg_ttl || !matches!(ttl, Ok(Some(_))), || {
            StreamError::TtlDisabled
        })?;
        if let Some(expected) = directives.expected_subject_seq() {
            let last = match directives.expected_subject {
                [] if is_filter(self.message.subject) => {
                    self.last_matching(self.message.subject)?
                }
                [] => self.last_on(self.message.subject)?,
                subject if is_literal(subject) => self.last_on(subject)?,
                pattern => self.last_matching(pattern)?,
            };
            require(last == expected, || StreamError::WrongLastSeq(last))?;
        } else {
            require(directives.expected_subject.is_empty(), || StreamError::SubjectWithoutSeq)?;
        }
        if let Some(expected) = directives.expected_last_seq() {
            let (last, _) = self.overlay.last(self.index);
            require(last == expected, || StreamError::WrongLastSeq(last))?;
        }
        if !self.config.allow_msg_schedules {
            directives.refuse_schedules(self.message.subject)?;
        }
        self.refuse_duplicate(directives.id)?;
        self.expect_last_id(directives.expected_last_id)?;
        require(self.config.may_roll_up() || directives.rollup.is_empty(), || {
            StreamError::RollupDenied
        })?;
        let rollup = directives.rollup()?;
        ttl?;
        Ok(rollup)
    }

    fn duplicate(&mut self, id: &[u8]) -> Option<StreamSeq> {
        if id.is_empty() || self.rules.limits.duplicate_window.is_zero() {
            return None;
        }
        let Some(group) = self.overlay.with_id(id) else {
            return self.storage.duplicate(self.key, id, self.time);
        };
        let is_recent = group.last.time.after(self.rules.limits.duplicate_window) > self.time;
        is_recent.then_some(group.last.seq)
    }

    fn expect_last_id(&self, expected: &[u8]) -> Result<(), Objection> {
        if expected.is_empty() {
            return Ok(());
        }
        // After a restart, only the duplicate window knows that of a message which has gone.
        let last = self.overlay.last_id().unwrap_or_else(|| {
            let seq = self.storage.duplicate(self.key, expected, self.time);
            if seq == Some(self.index.last_seq()) { expected } else { &[] }
        });
        require(last == expected, || StreamError::WrongLastId(String::from_utf8_lossy(last).into()))
    }

    /// Zero if there is none.
    pub fn last_on(&mut self, subject: &[u8]) -> Result<StreamSeq, Objection> {
        let in_flight = self.overlay.on_subject(subject).map(|group| group.last.seq);
        self.if_it_stays(in_flight.or_else(|| self.index.last_on(subject, StreamSeq::MAX)))
    }

    fn last_matching(&self, pattern: &[u8]) -> Result<StreamSeq, Objection> {
        if Pattern::parse(pattern).is_none() {
            return Ok(StreamSeq::ZERO);
        }
        let (filter, mut in_flight) = (Filter::new([pattern]), self.overlay.subjects());
        let mut latest = in_flight.by_ref().take(SCAN_MAX);
        match latest.find(|(_, subject)| !subject.is_empty() && filter.matches(subject)) {
            Some((seq, _)) => self.if_it_stays(Some(seq)),
            None if in_flight.len() > 0 => Err(Objection::TooEarly),
            None => self.if_it_stays(self.index.last(&filter, StreamSeq::MAX)),
        }
    }

    /// `last` is the last on its subject, so no limit or rollup of one subject removes it.
    fn if_it_stays(&self, last: Option<StreamSeq>) -> Result<StreamSeq, Objection> {
        match last {
            Some(seq) if self.may_lose_any() && !self.is_safe_from_limits(seq) => {
                Err(Objection::TooEarly)
            }
            last => Ok(last.unwrap_or_default()),
        }
    }

    /// Limits take the oldest first, so a full stream still keeps a message that is recent enough.
    fn is_safe_from_limits(&self, seq: StreamSeq) -> bool {
        let (limits, committed) = (&self.rules.limits, self.index.last_seq());
        let later = self.overlay.last(self.index).0.0 - seq.0;
        let bytes_from_it = if seq > committed {
            self.overlay.bytes
        } else {
            let older = self.index.messages().saturating_sub(committed.0 - seq.0 + 1);
            self.bytes().saturating_sub(older * self.rules.durability.size(0, 0, 0))
        };
        self.overlay.removals == 0
            && limits.max_messages.is_none_or(|max| later < max)
            && limits.max_bytes.is_none_or(|max| bytes_from_it <= max)
    }

    /// A full stream still takes a message that displaces one on its subject, and no smaller one.
    fn fit_without_discarding(&mut self, rollup: Rollup) -> Result<(), Objection> {
        let limits = &self.rules.limits;
        let has_too_many = limits.max_messages.is_some_and(|max| self.messages() >= max);
        let is_too_large = limits.max_bytes.is_some_and(|max| self.bytes() + self.size > max);
        let guards_subject = self.config.discard_new_per_subject && rollup == Rollup::None;
        if !(has_too_many || is_too_large || guards_subject) {
            return Ok(());
        }
        let displaces = self.is_subject_full()?;
        require(!(displaces && guards_subject), || StreamError::MaxPerSubject)?;
        if has_too_many && !displaces {
            return Err(self.refuse_by_totals(StreamError::MaxMessages));
        }
        if is_too_large && !(displaces && self.size_of_displaced()? >= self.size) {
            return Err(self.refuse_by_totals(StreamError::MaxBytes));
        }
        Ok(())
    }

    fn is_subject_full(&mut self) -> Result<bool, Objection> {
        let Some(max) = self.rules.limits.max_per_subject else { return Ok(false) };
        let committed = self.index.summary(self.message.subject).map_or(0, |it| it.count);
        let in_flight = self.overlay.on_subject(self.message.subject);
        if committed + in_flight.map_or(0, |group| group.count) < max {
            Ok(false)
        } else if self.may_lose_any() || in_flight.is_some_and(|group| group.has_rollup) {
            Err(Objection::TooEarly)
        } else {
            Ok(true)
        }
    }

    fn size_of_displaced(&mut self) -> Result<u64, Objection> {
        if self.overlay.on_subject(self.message.subject).is_some() {
            return Err(Objection::TooEarly);
        }
        let summary = self.index.summary(self.message.subject);
        Ok(summary.and_then(|summary| self.index.size(summary.first)).unwrap_or(0))
    }

    /// No fewer than there will be.
    #[inline]
    fn messages(&self) -> u64 {
        self.index.messages() + self.overlay.messages
    }

    /// No fewer than there will be.
    #[inline]
    fn bytes(&self) -> u64 {
        self.index.bytes() + self.overlay.bytes
    }

    /// Whether what is in flight may remove messages on subjects other than its own.
    fn may_lose_any(&self) -> bool {
        let limits = &self.rules.limits;
        let may_overflow = limits.max_messages.is_some_and(|max| self.messages() > max)
            || limits.max_bytes.is_some_and(|max| self.bytes() > max);
        let may_discard = may_overflow && !self.rules.discards_new && !self.overlay.is_empty();
        may_discard || self.overlay.removals > 0
    }

    /// The totals justify a refusal only if they are exact.
    fn refuse_by_totals(&self, error: StreamError) -> Objection {
        let may_displace = self.rules.limits.max_per_subject.is_some() && self.overlay.messages > 0;
        if may_displace || self.overlay.rollups > 0 || self.may_lose_any() {
            Objection::TooEarly
        } else {
            error.into()
        }
    }
}

#[inline(always)]
fn require(holds: bool, error: impl FnOnce() -> StreamError) -> Result<(), Objection> {
    if holds { Ok(()) } else { Err(error().into()) }
}
