//! Reads the retained messages that a new subscription is owed, a page at a time.
//!
//! The stream's leader says which is the newest. Pages come from any replica, and the leader fills
//! in whatever a replica that lags has left out.

use std::collections::{BTreeSet, VecDeque};

use serde_json::json;

use super::Step;
use crate::mqtt::Qos;
use crate::mqtt::exchange::Subscription;
use crate::mqtt::headers::Marks;
use crate::mqtt::topic::Filter;
use crate::mqtt_store::answer::{Answer, Stored};
use crate::mqtt_store::host::{Context, Port, Tap};
use crate::mqtt_store::names::{RETAINED_PREFIX, Stream};
use crate::subject::is_literal;
use crate::subject::overlap::contains;

const PAGE_MESSAGES: usize = 256;
const PAGE_BYTES: usize = 1 << 20;
/// A larger one is read again when its turn comes, as a SUBSCRIBE may name thousands.
const KEPT_BYTES_MAX: usize = 4096;
const OVERTAKEN_MAX: usize = 1024;

#[derive(Default)]
pub struct Replays {
    /// In order of number.
    queue: VecDeque<Replay>,
    last_number: u32,
    last_asked: u32,
    /// How many have yet to hear of their newest message.
    unmeasured: usize,
    /// Subjects on which the client has had a newer message, live.
    overtaken: BTreeSet<Vec<u8>>,
}

struct Replay {
    number: u32,
    subscription: Subscription,
    filter: Filter,
    /// In the stream.
    pattern: String,
    tap: Option<Tap>,
    /// The sequences that are left to read.
    from: u64,
    until: u64,
    state: State,
    page: VecDeque<Stored>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Measuring,
    Idle,
    Paging,
    /// The last page was empty.
    Behind,
    Stepping,
}

/// A retained message, and how it is to be sent.
pub struct Replayed {
    pub stored: Stored,
    pub qos: Qos,
    pub identifier: u32,
}

impl Replays {
    pub fn start(&mut self, subscription: &Subscription, cx: &mut Context) {
        let Ok(filter) = Filter::parse(&subscription.filter) else { return };
        for live in filter.patterns().map(String::from_utf8_lossy) {
            let pattern = format!("{RETAINED_PREFIX}{live}");
            self.last_number += 1;
            self.unmeasured += 1;
            self.queue.push_back(Replay {
                number: self.last_number,
                subscription: subscription.clone(),
                filter: filter.clone(),
                pattern,
                tap: Some(cx.listen(Port::Retained, &live)),
                from: 1,
                until: 0,
                state: State::Measuring,
                page: VecDeque::new(),
            });
        }
    }

    /// For once the consumer has the new filters, so that a message comes by one way or the other.
    pub fn measure(&mut self, cx: &mut Context) {
        for replay in self.queue.iter().rev().take_while(|it| it.number > self.last_asked) {
            let call = cx.site.names.get_last(Stream::Retained, &replay.pattern);
            cx.ask(Step::Replay(replay.number), call);
        }
        self.last_asked = self.last_number;
    }

    pub fn stop(&mut self, is_ended: impl Fn(&str) -> bool, cx: &mut Context) {
        self.queue.retain_mut(|replay| {
            let ends = is_ended(&replay.subscription.filter);
            if ends {
                self.unmeasured -= usize::from(replay.state == State::Measuring);
                cx.hang_up(&mut replay.tap);
            }
            !ends
        });
    }

    /// Whether a message that is retained from now on is sure not to be replayed as well.
    pub fn are_measured(&self) -> bool {
        self.unmeasured == 0
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// One has been published. If it has gone to the client live, no older one may follow it.
    pub fn note_live(&mut self, subject: &[u8], qos: Qos) {
        let is_live = |replay: &Replay| {
            qos.min(replay.subscription.qos) == Qos::AtMostOnce
                && replay.filter.patterns().any(|pattern| contains(pattern, subject))
        };
        if self.overtaken.len() < OVERTAKEN_MAX && self.queue.iter().any(is_live) {
            self.overtaken.insert(subject.into());
        }
    }

    pub fn handle_answer(&mut self, number: u32, answer: Answer) {
        let Ok(place) = self.queue.binary_search_by_key(&number, |it| it.number) else { return };
        let replay = &mut self.queue[place];
        match (std::mem::replace(&mut replay.state, State::Idle), answer.message) {
            (State::Measuring, newest) => {
                self.unmeasured -= 1;
                replay.until = newest.as_ref().map_or(0, |it| it.seq);
                let is_only = is_literal(replay.pattern.as_bytes());
                replay.take(newest.filter(|it| is_only && it.body.len() <= KEPT_BYTES_MAX));
            }
            (State::Paging, _) if answer.batch.is_empty() => replay.state = State::Behind,
            (State::Paging, _) => replay.take(answer.batch),
            (_, None) => replay.from = u64::MAX,
            (_, next) => replay.take(next),
        }
    }

    /// The next to send, if it is at hand and `can_take` its QoS.
    pub fn next(&mut self, can_take: impl Fn(Qos) -> bool, cx: &mut Context) -> Option<Replayed> {
        while let Some(replay) = self.queue.front_mut() {
            let Some(stored) = replay.page.front() else {
                if replay.state == State::Measuring || replay.from <= replay.until {
                    replay.read_on(cx);
                    return None;
                }
                cx.hang_up(&mut replay.tap);
                self.queue.pop_front();
                continue;
            };
            let subject = stored.published(RETAINED_PREFIX).subject;
            let is_owed = !stored.payload().is_empty()
                && !replay.filter.hides(subject)
                && !self.overtaken.contains(subject);
            let qos = published_qos(stored).min(replay.subscription.qos);
            if is_owed && !can_take(qos) {
                return None;
            }
            let stored = replay.page.pop_front()?;
            if is_owed {
                return Some(Replayed { stored, qos, identifier: replay.subscription.identifier });
            }
        }
        self.queue.shrink_to_fit();
        self.overtaken.clear();
        None
    }
}

impl Replay {
    fn take(&mut self, messages: impl IntoIterator<Item = Stored>) {
        for stored in messages {
            self.from = stored.seq.saturating_add(1);
            // A later one has come, or will come, by the subscription.
            if stored.seq <= self.until {
                self.page.push_back(stored);
            }
        }
    }

    fn read_on(&mut self, cx: &mut Context) {
        let mut request = json!({ "seq": self.from, "next_by_subj": self.pattern });
        let call = match self.state {
            State::Idle => {
                (request["batch"], request["max_bytes"]) =
                    (PAGE_MESSAGES.into(), PAGE_BYTES.into());
                self.state = State::Paging;
                cx.site.names.get_batch(Stream::Retained, &request)
            }
            State::Behind => {
                self.state = State::Stepping;
                cx.site.names.get(Stream::Retained, &request)
            }
            State::Measuring | State::Paging | State::Stepping => return,
        };
        cx.ask(Step::Replay(self.number), call);
    }
}

/// nats-server keeps the flags of the PUBLISH, in hexadecimal.
fn published_qos(stored: &Stored) -> Qos {
    match stored.field("Nmqtt-RFlags").and_then(|it| char::from(*it.last()?).to_digit(16)) {
        Some(flags) if flags & 4 != 0 => Qos::ExactlyOnce,
        Some(flags) if flags & 2 != 0 => Qos::AtLeastOnce,
        _ => Marks::of(&stored.published(RETAINED_PREFIX)).qos,
    }
}
