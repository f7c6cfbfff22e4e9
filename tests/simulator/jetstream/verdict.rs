//! Holds what an audit has found against the ledger.

use midge_shards::Instant;
use serde_json::Value;

use super::Outcome;
use super::audit::{Findings, FoundStream};
use super::ledger::{Consumer, Deletion, Kind, Life, MAX_AGE, Message, Stream, identify};

pub fn check(ledger: &[Stream], findings: &Findings) -> Outcome {
    for stream in ledger {
        let (id, found) = (stream.life.id, findings.streams.get(&stream.life.id));
        check_life(
            &stream.life,
            found.map(|found| &found.info["config"]),
            &format!("stream {id}"),
        )?;
        if let Some(found) = found {
            stream.check_messages(found, findings.time)?;
            stream.check_removals(found)?;
            stream.consumers.iter().try_for_each(|it| stream.check_consumer(it, found))?;
        }
    }
    Ok(())
}

fn check_life(life: &Life, config: Option<&Value>, what: &str) -> Outcome {
    ensure!(config.is_some() || !life.must_exist(), Lost, "{what}");
    ensure!(config.is_none() || life.deletion != Deletion::Confirmed, Returned, "{what}");
    if let (Some(config), Some((revision, confirmed))) = (config, &life.confirmed) {
        // Lists leave out the metadata that tells of the server.
        let agrees =
            |(field, value): (&String, &Value)| field == "metadata" || config[field] == *value;
        let is_kept = identify(config).1 > *revision
            || confirmed.as_object().expect("it is a configuration").iter().all(agrees);
        ensure!(is_kept, Lost, "{what} has {config}, after {confirmed}");
    }
    Ok(())
}

impl Stream {
    /// If all that it may have stored had a sequence of its own.
    pub fn last_seq_possible(&self) -> u64 {
        self.last_seq() + self.messages.iter().filter(|it| is_in_doubt(it)).count() as u64
    }

    /// Whether anything explains the absence of a message, from a stream that has got to `last_seq`.
    pub fn may_have_dropped(&self, seq: u64, last_seq: u64, now: Instant) -> bool {
        let message = &self.messages[self.by_seq[&seq]];
        let limit = self.limits.iter().copied().min().expect("it was created with one");
        let is_acked = |consumer: &Consumer| consumer.ack_confirmed_at(seq).is_some();
        self.may_have_removed(seq, message)
            || match self.kind {
                Kind::DiscardOld => last_seq >= seq + limit,
                Kind::DiscardNew => false,
                Kind::Aging => message.sent + MAX_AGE <= now,
                Kind::KeyValue => self.may_have_displaced(seq, message.key, last_seq, limit),
                Kind::WorkQueue => self.consumers.iter().any(is_acked),
                Kind::Interest => self.consumers.iter().all(|consumer| {
                    let was_there =
                        consumer.life.must_exist() && consumer.life.created < message.sent;
                    !was_there || !consumer.wants(message) || is_acked(consumer)
                }),
            }
    }

    fn may_have_removed(&self, seq: u64, message: &Message) -> bool {
        self.removals.iter().any(|it| it.covers(seq, message) && message.sent < it.ended)
    }

    fn may_have_displaced(&self, seq: u64, key: usize, last_seq: u64, limit: u64) -> bool {
        let later = self.by_seq.range(seq + 1..).map(|(_, &number)| &self.messages[number]);
        let untold = last_seq.saturating_sub(seq + later.clone().count() as u64);
        let known = later.filter(|message| message.key == key);
        let possible =
            self.messages.iter().filter(|it| untold > 0 && it.key == key && is_in_doubt(it));
        known.clone().count() as u64 + untold.min(possible.clone().count() as u64) >= limit
            || known.chain(possible).any(|message| message.is_rollup)
    }

    fn check_messages(&self, found: &FoundStream, now: Instant) -> Outcome {
        let (id, kind, state) = (self.life.id, self.kind, &found.info["state"]);
        let last_seq = state["last_seq"].as_u64().expect("a state has it");
        found.messages.iter().try_for_each(|(&seq, &number)| self.check_place(number, seq))?;
        for &seq in self.by_seq.keys().filter(|seq| !found.messages.contains_key(seq)) {
            let is_explained = self.may_have_dropped(seq, last_seq, now);
            ensure!(is_explained, Lost, "{seq} of stream {id} ({kind:?}): {state}");
        }
        let told = self.last_seq();
        ensure!(last_seq >= told, SequenceReused, "stream {id} is back at {last_seq}, from {told}");
        ensure!(state["lost"].is_null(), Recovery, "stream {id} has {state}");
        let count = found.messages.len();
        ensure!(
            state["messages"] == count,
            WrongAnswer,
            "stream {id} has {count}, but says {state}"
        );
        for (seq, answer) in &found.repeats {
            let is_known = answer["duplicate"] == true && answer["seq"] == *seq;
            ensure!(is_known, IdForgotten, "{seq} of stream {id}, sent again, got {answer}");
        }
        Ok(())
    }

    fn check_removals(&self, found: &FoundStream) -> Outcome {
        let id = self.life.id;
        let present = found.messages.iter().map(|(&seq, &number)| (seq, &self.messages[number]));
        for removal in self.removals.iter().filter(|removal| removal.is_confirmed) {
            let left = present.clone().filter(|&(seq, message)| {
                removal.covers(seq, message) && message.stored.is_some_and(|it| it.1 < removal.sent)
            });
            ensure!(left.count() <= removal.keep, Returned, "stream {id} has undone {removal:?}");
        }

        let limit = self.limits[identify(&found.info["config"]).1] as usize;
        for (seq, message) in present.clone() {
            let later = present.clone().filter(|it| it.0 > seq).map(|it| it.1);
            let is_done = |consumer: &Consumer| consumer.has_confirmed_ack(seq);
            let mut readers = self.consumers.iter().filter(|consumer| consumer.wants(message));
            let is_spent = match self.kind {
                Kind::DiscardOld => later.count() >= limit,
                Kind::DiscardNew | Kind::Aging => false,
                Kind::KeyValue => {
                    let mut later = later.filter(|other| other.key == message.key);
                    later.clone().count() >= limit || later.any(|other| other.is_rollup)
                }
                Kind::WorkQueue => readers.any(is_done),
                Kind::Interest => {
                    readers.all(|it| is_done(it) || it.life.deletion == Deletion::Confirmed)
                }
            };
            ensure!(!is_spent, Returned, "{seq} of stream {id} ({:?}) is still there", self.kind);
        }
        Ok(())
    }

    fn check_consumer(&self, consumer: &Consumer, found: &FoundStream) -> Outcome {
        let what = format!("consumer {} of stream {}", consumer.life.id, self.life.id);
        let own = found.consumers.get(&consumer.life.id);
        check_life(&consumer.life, own.map(|own| &own.config), &what)?;
        let Some(own) = own else { return Ok(()) };
        for &seq in &own.delivered {
            ensure!(!consumer.has_confirmed_ack(seq), Redelivered, "{seq} by {what}");
        }
        for (&seq, &number) in &found.messages {
            let is_due =
                consumer.wants(&self.messages[number]) && consumer.ack_confirmed_at(seq).is_none();
            ensure!(!is_due || own.delivered.contains(&seq), Skipped, "{seq} by {what}");
        }
        Ok(())
    }

    /// No compare-and-set has succeeded over a message that its sender did not know of.
    pub fn check_expectations(&self) -> Outcome {
        for (&seq, &number) in &self.by_seq {
            let Message { key, expects: Some(expected), .. } = self.messages[number] else {
                continue;
            };
            let between = self.by_seq.range(expected + 1..seq);
            let overwritten = between
                .map(|(&seq, &number)| (seq, &self.messages[number]))
                .rfind(|it| it.1.key == key);
            let is_fair =
                overwritten.is_none_or(|(seq, message)| self.may_have_removed(seq, message));
            ensure!(is_fair, WrongAnswer, "{seq} of stream {} expected {expected}", self.life.id);
        }
        Ok(())
    }
}

fn is_in_doubt(message: &Message) -> bool {
    message.stored.is_none() && message.chances > 0
}
