//! Makes the messages of the schedules that are due.

use std::borrow::Cow;

use midge_storage::{Change, Rollup, StreamSeq, Time};

use super::plan::Terms;
use crate::jetstream::context::Context;
use crate::jetstream::stream::Stream;
use crate::jetstream::stream::chores::{Outcome, SLICE};
use crate::jetstream::stream::pipeline::Step;
use crate::jetstream::stream::publish::{Draft, header_lines};
use crate::jetstream::stream::stash::Stash;
use crate::protocol::Message;

/// A chore makes no more once it has made this much.
const SLICE_BYTES: u64 = 1 << 20;
/// The headers that start so were about the message that is copied.
const DROPPED: [&str; 5] =
    ["Nats-Schedule", "Nats-Expected-", "Nats-Msg-Id:", "Nats-TTL:", "Nats-Rollup:"];

impl Stream {
    /// In the order that they are due.
    pub(super) fn fire_schedules(&mut self, stash: &mut Stash, cx: &mut Context) -> Outcome {
        let due = self.schedules.table.due().take_while(|(due, _)| *due <= cx.world.time);
        let slice: Vec<_> = due.take(SLICE).collect();
        for (at, &(due, seq)) in slice.iter().enumerate() {
            if self.overlay.bytes >= SLICE_BYTES {
                return Outcome::Unfinished;
            }
            if let Err(outcome) = self.fire(due, seq, stash, cx) {
                if let Outcome::AwaitsRead = outcome {
                    for &(_, seq) in &slice[at + 1..] {
                        stash.read(self.facts.key, seq, cx.storage);
                    }
                }
                return outcome;
            }
        }
        if slice.len() == SLICE { Outcome::Unfinished } else { Outcome::Done }
    }

    fn fire(
        &mut self,
        due: Time,
        seq: StreamSeq,
        stash: &mut Stash,
        cx: &mut Context,
    ) -> Result<(), Outcome> {
        let (key, now, max_age) = (self.facts.key, cx.world.time, self.rules.limits.max_age);
        let stored = stash.read(key, seq, cx.storage).ok_or(Outcome::AwaitsRead)?;
        let aged = max_age.filter(|_| stored.deadline != Some(Time::NEVER));
        let end = aged.map(|age| stored.time.after(age)).into_iter().chain(stored.deadline).min();
        let (scheduler, body) = (stored.subject.to_vec(), stored.body.to_vec());
        let (headers, payload) = body.split_at(stored.headers_len);
        // One that has outlived its time, as while its server was down, is about to go.
        let Some(terms) = Terms::read(headers).ok().filter(|_| end.is_none_or(|end| now < end))
        else {
            self.schedules.table.retire(due, seq);
            return Ok(());
        };

        let next = terms.timing.next(due, now);
        let added = added_headers(&terms, &scheduler, next);
        let (body, headers_len) = match cx.storage.index(key).last_on(terms.source, StreamSeq::MAX)
        {
            Some(sample) => {
                let sample = stash.read(key, sample, cx.storage).ok_or(Outcome::AwaitsRead)?;
                let (headers, payload) = sample.body.split_at(sample.headers_len);
                compose(headers, &added, payload)
            }
            None => compose(headers, &added, payload),
        };
        let (transform, mut room) = (self.rules.transform.as_ref(), Vec::new());
        let mapped = transform.and_then(|it| it.apply(terms.target, cx.world.random, &mut room));
        let subject = mapped.unwrap_or(terms.target);
        let made = Message { subject, body: &body, headers_len, ..Message::default() };
        let mut draft = Draft::default();
        let ttl = self.draft_ttl(&mut draft, &made, terms.ttl);
        let made = draft.message(&made);
        let has_room = self.judge(&made, cx).has_room() && self.has_seq_left(cx);
        if !has_room || self.check_disk(cx).is_err() {
            return Err(Outcome::AwaitsRoom);
        }

        cx.storage.begin_group();
        if let Some(next) = next {
            self.schedules.set(&scheduler, seq, next, cx);
        } else {
            self.schedules.table.retire(due, seq);
            self.propose(&Change::Remove(Cow::Borrowed(&[seq..=seq])), Step::Unschedule, cx);
        }
        self.append_own(&made, terms.rollup, ttl, cx);
        cx.storage.end_group();
        Ok(())
    }
}

fn added_headers(terms: &Terms, scheduler: &[u8], next: Option<Time>) -> Vec<u8> {
    let next = next.map_or("purge".into(), |next| terms.timing.show(next));
    let rollup: &[u8] = if terms.rollup == Rollup::Subject { b"sub" } else { b"" };
    let fields = [
        ("Nats-Scheduler: ", scheduler),
        ("Nats-Schedule-Next: ", next.as_bytes()),
        ("Nats-TTL: ", terms.ttl_text),
        ("Nats-Rollup: ", rollup),
    ];
    let fields = fields.into_iter().filter(|(_, value)| !value.is_empty());
    fields.flat_map(|(name, value)| [name.as_bytes(), value, b"\r\n"]).flatten().copied().collect()
}

/// Returns a body, and the length of its headers.
fn compose(headers: &[u8], added: &[u8], payload: &[u8]) -> (Vec<u8>, usize) {
    let mut body = b"NATS/1.0\r\n".to_vec();
    for line in header_lines(headers) {
        if !DROPPED.iter().any(|start| line.starts_with(start.as_bytes())) {
            body.extend_from_slice(line);
            body.extend_from_slice(b"\r\n");
        }
    }
    body.extend_from_slice(added);
    body.extend_from_slice(b"\r\n");
    let headers_len = body.len();
    body.extend_from_slice(payload);
    (body, headers_len)
}
