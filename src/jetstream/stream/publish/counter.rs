//! Counters: a message says by how much its subject's value changes, and is stored with the sum.
//!
//! The values that are in flight are kept here, so that an increment need not wait for the last.

use std::collections::BTreeMap;
use std::rc::Rc;

use ahash::AHashMap;
use midge_storage::{Stored, StreamSeq};
use num_bigint::BigInt;
use serde::Deserialize;

use super::directives::{header, is_integer};
use super::{Directives, Draft, Objection};
use crate::jetstream::context::Context;
use crate::jetstream::stream::Stream;
use crate::jetstream::stream::error::StreamError::{self, *};
use crate::protocol::Message;

/// Reading and writing a number takes time by the square of its length.
const DIGITS_MAX: usize = 1000;
/// So many values are kept before any that has been committed is looked for.
const KEPT_MIN: usize = 4096;
const INCREMENT: &str = "Nats-Incr";
const SOURCES: &str = "Nats-Counter-Sources";
const STREAM_SOURCE: &str = "Nats-Stream-Source";

/// The last value that was seen of each source, by its stream and its subject there.
type Sources = BTreeMap<String, BTreeMap<String, String>>;

#[derive(Clone, Default)]
pub struct Count {
    value: BigInt,
    /// The same, in decimal.
    pub text: Rc<str>,
    /// [`Sources`] in JSON, if it has any.
    sources: Option<Rc<[u8]>>,
}

#[derive(Default)]
pub struct Counters {
    /// Each holds only while its message is the last on its subject.
    latest: AHashMap<Box<[u8]>, (StreamSeq, Count)>,
    /// How many were left when they were last thinned out.
    kept: usize,
}

impl Counters {
    pub fn note(&mut self, subject: &[u8], seq: StreamSeq, count: Count) {
        match self.latest.get_mut(subject) {
            Some(latest) => *latest = (seq, count),
            None => _ = self.latest.insert(subject.into(), (seq, count)),
        }
    }
}

/// For a publisher's. A source's comes with its value.
pub fn check_increment(sent: &Message, directives: &Directives) -> Result<(), StreamError> {
    match directives.increment {
        [] => Err(IncrementMissing),
        text if !is_integer(text) => Err(IncrementInvalid),
        _ if sent.body.len() > sent.headers_len => Err(IncrementWithPayload),
        _ if directives.depends_on_order() => Err(IncrementInvalid),
        _ => Ok(()),
    }
}

impl Stream {
    /// `before` is the subject's count, if that has not been proposed yet.
    pub(super) fn draft_count(
        &mut self,
        draft: &mut Draft,
        sent: &Message,
        directives: &Directives,
        before: Option<&Count>,
        cx: &mut Context,
    ) -> Result<(), Objection> {
        let Count { value, mut sources, .. } = match before {
            Some(count) => count.clone(),
            None => self.count_of(sent, cx)?,
        };
        let increment = match header(&sent.body[..sent.headers_len], STREAM_SOURCE) {
            None | Some([]) => number(directives.increment, IncrementInvalid)?,
            Some(origin) => {
                let increment = follow_source(&mut sources, origin, sent)?;
                draft.set_header(sent, INCREMENT, Some(increment.to_string().as_bytes()));
                increment
            }
        };
        let value = value + increment;
        let text = value.to_string();
        check_length(text.as_bytes())?;
        draft.set_header(sent, SOURCES, sources.as_deref());
        draft.set_payload(sent, [br#"{"val":""#, text.as_bytes(), br#""}"#]);
        if draft.message(sent).body.len() > cx.world.policy.options.limits.max_payload {
            return Err(MessageTooLarge.into());
        }
        draft.count = Some(Count { value, text: text.into(), sources });
        Ok(())
    }

    /// That of the message's subject, once all in flight is applied.
    fn count_of(&mut self, sent: &Message, cx: &mut Context) -> Result<Count, Objection> {
        let last = self.judge(sent, cx).last_on(sent.subject)?;
        if last == StreamSeq::ZERO {
            return Ok(Count::default());
        }
        if let Some((_, count)) = self.counters.latest.get(sent.subject).filter(|it| it.0 == last) {
            return Ok(count.clone());
        }
        let Stored { body, headers_len, .. } = self.consult(last, cx)?;
        let (headers, payload) = body.split_at(headers_len);
        let sources = header(headers, SOURCES).filter(|it| !it.is_empty()).map(Rc::from);
        let count = Count { value: value_of(payload)?, sources, ..Count::default() };
        // Or a batch that needs more than the cache of blocks holds would never have it all.
        self.counters.note(sent.subject, last, count.clone());
        Ok(count)
    }

    /// Forgets the values that can be read from the stream.
    #[inline]
    pub(in crate::jetstream::stream) fn tidy_counters(&mut self, cx: &Context) {
        let Counters { latest, kept } = &mut self.counters;
        if latest.is_empty() || self.batches.has_undecided() {
            return;
        }
        if self.overlay.is_empty() || latest.len() > KEPT_MIN.max(2 * *kept) {
            let committed = cx.storage.index(self.facts.key).last_seq();
            latest.retain(|_, (seq, _)| *seq > committed && !self.overlay.is_empty());
            *kept = latest.len();
            latest.shrink_to(2 * *kept);
        }
    }
}

/// Notes a source's value, and returns how far that has moved. Its increments are not trusted to
/// add up, since some may have gone before they could be sourced.
fn follow_source(
    known: &mut Option<Rc<[u8]>>,
    origin: &[u8],
    sent: &Message,
) -> Result<BigInt, StreamError> {
    let mut sources: Sources = match known {
        Some(json) => serde_json::from_slice(json).map_err(|_| CounterBroken)?,
        None => Sources::new(),
    };
    let mut fields = origin.split(|&byte| byte == b' ');
    let (stream, subject) =
        (fields.next().unwrap_or(origin), fields.nth(3).unwrap_or(sent.subject));
    let [stream, subject] = [stream, subject].map(|it| String::from_utf8_lossy(it).into_owned());
    let value = value_of(&sent.body[sent.headers_len..])?;
    let seen = sources.entry(stream).or_default().insert(subject, value.to_string());
    let seen = seen.map_or(Ok(BigInt::ZERO), |seen| number(seen.as_bytes(), CounterBroken))?;
    *known = Some(serde_json::to_vec(&sources).expect("it is plain data").into());
    Ok(value - seen)
}

fn value_of(payload: &[u8]) -> Result<BigInt, StreamError> {
    #[derive(Deserialize)]
    struct Payload<'a> {
        val: &'a str,
    }
    let Payload { val } = serde_json::from_slice(payload).map_err(|_| CounterBroken)?;
    number(val.as_bytes(), CounterBroken)
}

fn number(text: &[u8], otherwise: StreamError) -> Result<BigInt, StreamError> {
    check_length(text)?;
    is_integer(text).then(|| BigInt::parse_bytes(text, 10)).flatten().ok_or(otherwise)
}

fn check_length(text: &[u8]) -> Result<(), StreamError> {
    let ([b'+' | b'-', digits @ ..] | digits) = text;
    if digits.len() <= DIGITS_MAX { Ok(()) } else { Err(CounterTooLong(DIGITS_MAX)) }
}
