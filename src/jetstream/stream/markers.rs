//! Delete markers: when time takes a subject's last message, one that says so takes its place.
//!
//! The leader decides, so the replicas get the same. A marker rolls up its subject, which makes it
//! and the removal one entry.

use std::time::Duration;

use ahash::AHashMap;
use midge_storage::{Change, Index, Rollup, StreamSeq, Time};

use super::Stream;
use super::chores::{Outcome, SLICE};
use super::pipeline::Step;
use super::publish::{Ttl, header};
use super::stash::Stash;
use crate::jetstream::context::Context;
use crate::protocol::{Message, format_duration};

/// A subject that is left empty.
struct Emptied {
    at: Time,
    last: StreamSeq,
}

impl Stream {
    pub(super) fn expire_with_markers(&mut self, stash: &mut Stash, cx: &mut Context) -> Outcome {
        let Some(ttl) = self.rules.marker_ttl else { return Outcome::Done };
        let (key, now) = (self.facts.key, cx.world.time);
        let (emptied, mut until) = foresee(cx.storage.index(key), self.rules.limits.max_age, now);
        let mut outcome = if until < now { Outcome::Unfinished } else { Outcome::Done };
        let headers = format!(
            "NATS/1.0\r\nNats-Marker-Reason: MaxAge\r\nNats-TTL: {}\r\nNats-Rollup: sub\r\n\r\n",
            format_duration(Duration::from_secs(ttl))
        );
        let (body, headers_len) = (headers.as_bytes(), headers.len());

        cx.storage.begin_group();
        for Emptied { at, last } in emptied {
            // Those behind one that is pending are read only to have them ready next time.
            let Some(stored) = stash.read(key, last, cx.storage) else {
                (outcome, until) = (Outcome::AwaitsRead, until.min(Time(at.0 - 1)));
                continue;
            };
            if !is_marker(&stored.body[..stored.headers_len])
                && at <= until
                && self.has_seq_left(cx)
            {
                let subject = &cx.storage.index(key).subject(last).unwrap_or_default().to_vec();
                let marker = Message { subject, body, headers_len, ..Message::default() };
                self.append_own(&marker, Rollup::Subject, Some(Ttl::Seconds(ttl)), cx);
            }
        }
        if cx.storage.next_expiry(key).is_some_and(|next| next <= until) {
            self.propose(&Change::Expire(until), Step::Expire { removes: true }, cx);
        }
        cx.storage.end_group();
        outcome
    }
}

/// Looks at a slice of what is due by `now`. Also returns the time up to which it has seen all.
fn foresee(index: &Index, max_age: Option<Duration>, now: Time) -> (Vec<Emptied>, Time) {
    let (mut emptied, mut gone, mut seen) = (Vec::new(), AHashMap::new(), Time(i64::MIN));
    for (count, (at, seq)) in index.expiries(max_age).take_while(|(at, _)| *at <= now).enumerate() {
        if count >= SLICE && at > seen {
            return (emptied, seen);
        }
        seen = at;
        let Some(subject) = seq.and_then(|seq| index.subject(seq)) else { continue };
        let gone = gone.entry(subject).and_modify(|gone| *gone += 1).or_insert(1);
        let summary = index.summary(subject).filter(|summary| summary.count == *gone);
        emptied.extend(summary.map(|summary| Emptied { at, last: summary.last }));
    }
    (emptied, now)
}

/// A key-value client's purge leaves one of its own.
fn is_marker(headers: &[u8]) -> bool {
    header(headers, "Nats-Marker-Reason").is_some_and(|reason| !reason.is_empty())
        || header(headers, "KV-Operation") == Some(b"PURGE")
}
