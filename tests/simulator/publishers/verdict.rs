//! Holds a reading against what the publishers have asked and been told.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::reading::Found;
use super::{Kind, Manner, Message, Name, Publishers, Reading, SETTLING, Stream, Write, id};
use crate::simulator::jetstream::Outcome;

/// One stream's messages.
struct Contents<'a> {
    stream: Stream,
    by_id: BTreeMap<&'a str, &'a Found>,
    by_subject: BTreeMap<&'a str, Vec<&'a Found>>,
    wall: Timestamp,
}

impl Publishers {
    /// Returns the rare things that it has seen.
    pub fn check(&self, reading: &Reading) -> Outcome<Vec<&'static str>> {
        ensure!(reading.is_answered(), Stuck, "the publishers' streams cannot be read");
        let mut sights = Vec::new();
        for (stream, found) in &reading.streams {
            let contents = Contents::of(*stream, found, reading.wall)?;
            if stream.kind == Kind::Counters && !self.may_lose_any {
                contents.recount()?;
            }
            let writes = self.writes.iter().enumerate().filter(|(_, it)| it.stream == *stream);
            for (number, write) in writes {
                let places = 0..write.messages.len();
                let traces =
                    places.map(|place| self.trace((number, place), &contents, &mut sights));
                self.check_write(write, &traces.collect::<Outcome<Vec<_>>>()?)?;
                contents.check_ack(number, write)?;
            }
        }
        Ok(sights)
    }

    /// `traces` say whether each message was stored, as far as that can be told.
    fn check_write(&self, write: &Write, traces: &[Option<bool>]) -> Outcome {
        let last_stored = traces.iter().rposition(|it| *it == Some(true));
        let first_absent = traces.iter().position(|it| *it == Some(false));
        let is_partial = last_stored.is_some() && first_absent.is_some();
        ensure!(write.manner != Manner::Atomic || !is_partial, Torn, "{traces:?} of {write:?}");
        ensure!(!write.is_refused || last_stored.is_none(), Returned, "{write:?}");
        if !self.may_lose_any {
            ensure!(!is_partial || last_stored < first_absent, Torn, "{traces:?} of {write:?}");
            let is_kept = first_absent.is_none_or(|place| place >= write.acknowledged);
            ensure!(is_kept || write.may_be_lost, Lost, "{traces:?} of {write:?}");
        }
        Ok(())
    }

    /// Checks what has come of a message. Returns whether it was stored, if that can be told.
    fn trace(
        &self,
        name: Name,
        contents: &Contents,
        sights: &mut Vec<&'static str>,
    ) -> Outcome<Option<bool>> {
        let (stream, message) = (contents.stream, self.writes[name.0].messages[name.1]);
        let (own, made) = (contents.by_id.get(&*id(name)), contents.on(&stream.target(name)));
        let is_stored = match message {
            Message::Increment { .. } | Message::Lasting | Message::Overwrite(_) => {
                return Ok(Some(own.is_some()));
            }
            Message::Stop(other) => {
                let Some(stop) = own else { return Ok(Some(false)) };
                let later = contents.on(&stream.target(other)).iter().find(|it| it.seq > stop.seq);
                let is_there = contents.by_id.contains_key(&*id(other));
                ensure!(later.is_none() && !is_there, Returned, "{other:?} outlives {stop:?}");
                sights.push("a stopped schedule");
                true
            }
            Message::Fleeting => {
                ensure!(own.is_none(), Returned, "{own:?} has not expired");
                if stream.kind != Kind::Keys {
                    return Ok(None);
                }
                let left = contents.on(&stream.subject(name));
                let is_marked = left.iter().any(|it| it.header("Nats-Marker-Reason").is_some());
                sights.extend(is_marked.then_some("a marker"));
                is_marked
            }
            Message::Once(at) => {
                ensure!(own.is_none(), Stuck, "{own:?} has not fired");
                ensure!(made.len() <= 1, Redelivered, "{name:?} has made {made:?}");
                ensure!(made.iter().all(|it| it.time >= at), WrongAnswer, "{made:?} before {at}");
                sights.extend(made.first().map(|_| "a single firing"));
                !made.is_empty()
            }
            Message::EverySecond => {
                if !self.may_lose_any {
                    contents.check_repeats(own.copied(), made)?;
                }
                sights.extend(made.get(1).map(|_| "a repeated firing"));
                own.is_some()
            }
        };
        // What a hole in the journal leaves of a marker or a firing is not that of its message.
        let is_made_later = matches!(message, Message::Fleeting | Message::Once(_));
        let is_unclear = !is_stored && self.is_followed(name) || is_made_later && self.may_lose_any;
        Ok((!is_unclear).then_some(is_stored))
    }
}

impl<'a> Contents<'a> {
    fn of(stream: Stream, found: &'a [Found], wall: Timestamp) -> Outcome<Self> {
        let (mut by_id, mut by_subject) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for message in found {
            by_subject.entry(&*message.subject).or_default().push(message);
            let twin = message.header("Nats-Msg-Id").and_then(|id| by_id.insert(id, message));
            ensure!(twin.is_none(), IdForgotten, "{message:?} repeats {twin:?}");
        }
        Ok(Self { stream, by_id, by_subject, wall })
    }

    fn on(&self, subject: &str) -> &[&'a Found] {
        self.by_subject.get(subject).map_or(&[], Vec::as_slice)
    }

    fn recount(&self) -> Outcome {
        for messages in self.by_subject.values() {
            let mut sum = 0;
            for message in messages {
                sum += message.header("Nats-Incr").and_then(|it| it.parse::<i128>().ok()).unwrap();
                let expected = format!(r#"{{"val":"{sum}"}}"#);
                ensure!(message.payload == expected, WrongAnswer, "{message:?} is not {sum}");
            }
        }
        Ok(())
    }

    /// An ack names its last message's sequence, and a lone increment's has the value.
    fn check_ack(&self, number: usize, write: &Write) -> Outcome {
        let last = write.acknowledged.checked_sub(1).filter(|_| !write.ack.is_null());
        let Some(found) = last.and_then(|place| self.by_id.get(&*id((number, place)))) else {
            return Ok(());
        };
        let (seq, value) = (&write.ack["seq"], &write.ack["val"]);
        let is_right =
            *seq == found.seq && (value.is_null() || found.payload.contains(&value.to_string()));
        ensure!(is_right, WrongAnswer, "{write:?} has made {found:?}");
        Ok(())
    }

    /// Each firing names the next one's time, and no other comes before that.
    fn check_repeats(&self, schedule: Option<&Found>, made: &[&Found]) -> Outcome {
        // The schedule's own time may be ahead of its leader's clock, since times never fall.
        let mut next = Timestamp::MIN;
        for message in made {
            let after =
                message.header("Nats-Schedule-Next").and_then(|it| it.parse().ok()).unwrap();
            ensure!(message.time >= next && after > next, Redelivered, "{message:?} before {next}");
            next = after;
        }
        let next = schedule.map_or(next, |it| next.max(it.time));
        ensure!(schedule.is_none() || next + SETTLING > self.wall, Stuck, "{schedule:?} at {next}");
        Ok(())
    }
}
