//! What the publishers send.

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{Kind, Manner, Message, Name, Publishers, Stream, Write, id};
use crate::simulator::jetstream::connection::Connection;

/// In a stream. They keep every run busy.
const REPEATING_MAX: usize = 2;

impl Publishers {
    /// `wall` is the time on the connection's server.
    pub fn act(
        &mut self,
        connection: &Connection,
        wall: Timestamp,
        may_fail: bool,
        random: &mut Rng,
    ) {
        if let Some((number, sent)) = self.unfinished.take_if(|_| random.bool()) {
            return self.send(number, sent..self.writes[number].messages.len(), connection, random);
        }
        let stream = random.choice(Vec::from_iter(Stream::all())).expect("there are some");
        let manner =
            [Manner::Single, Manner::Single, Manner::Atomic, Manner::Fast][random.usize(..4)];
        let count = match manner {
            _ if !self.created.contains(&stream) => 0,
            Manner::Single => 1,
            Manner::Atomic | Manner::Fast => random.usize(2..7),
        };
        // So that a batch is open as its leader fails.
        let is_paused = count > 1 && may_fail && self.unfinished.is_none() && random.u8(..4) == 0;
        let number = self.writes.len();
        self.writes.push(Write {
            stream,
            manner,
            messages: Vec::new(),
            acknowledged: 0,
            ack: Value::Null,
            is_refused: false,
            may_fail,
            may_be_lost: stream.is_in_memory && self.is_memory_at_risk(),
        });
        for _ in 0..count {
            let message = self.choose(stream, wall, random);
            self.writes[number].messages.push(message);
        }
        self.owed.extend((!may_fail).then_some(number));
        if count == 0 {
            let config = stream.config(self.replicas).to_string();
            return connection.call(number, &format!("STREAM.CREATE.{}", stream.name()), &config);
        }
        let sent = if is_paused { random.usize(1..count) } else { count };
        self.unfinished = self.unfinished.or(is_paused.then_some((number, sent)));
        self.send(number, 0..sent, connection, random);
    }

    fn choose(&self, stream: Stream, wall: Timestamp, random: &mut Rng) -> Message {
        let open = |is_wanted: fn(Message) -> bool| {
            let all = self.messages().filter(move |(name, write, message)| {
                write.stream == stream && is_wanted(*message) && !self.is_followed(*name)
            });
            Vec::from_iter(all.map(|(name, write, _)| (name, name.1 < write.acknowledged)))
        };
        // The latest are those that it can race with.
        let latest = |is_wanted| open(is_wanted).into_iter().rfind(|(_, is_stored)| *is_stored);
        let message = match (stream.kind, random.u8(..8)) {
            (Kind::Counters, _) => {
                Some(Message::Increment { key: random.u8(..3), by: random.i64(..) })
            }
            (Kind::Keys, 0..4) | (Kind::Schedules, 0) => Some(Message::Fleeting),
            (Kind::Keys, 4..6) => {
                latest(|it| it == Message::Fleeting).map(|it| Message::Overwrite(it.0))
            }
            (Kind::Schedules, 1..4) => {
                Some(Message::Once(wall + SignedDuration::from_millis(random.i64(-100..1000))))
            }
            (Kind::Schedules, 4) if open(|it| it == Message::EverySecond).len() < REPEATING_MAX => {
                Some(Message::EverySecond)
            }
            (Kind::Schedules, 4) => {
                let all = open(|it| it == Message::EverySecond).into_iter();
                all.rev().find(|(_, is_stored)| *is_stored).map(|it| Message::Stop(it.0))
            }
            (Kind::Schedules, 5) => {
                latest(|it| matches!(it, Message::Once(_))).map(|it| Message::Stop(it.0))
            }
            _ => None,
        };
        message.unwrap_or(Message::Lasting)
    }

    fn send(
        &self,
        number: usize,
        places: std::ops::Range<usize>,
        connection: &Connection,
        random: &mut Rng,
    ) {
        let Write { stream, manner, ref messages, .. } = self.writes[number];
        let inbox = connection.inbox(number);
        if manner == Manner::Fast {
            connection.subscribe(number, &format!("fast.{inbox}.>"));
        }
        for place in places {
            let (seq, is_last) = (place + 1, place + 1 == messages.len());
            let (subject, mut headers) = address(stream, (number, place), messages[place]);
            // Enough for a batch to lie in several sectors.
            headers += &format!("Padding: {}\r\n", "x".repeat(1 << random.u8(..12)));
            let reply = match manner {
                Manner::Single => inbox.clone(),
                Manner::Atomic => {
                    headers +=
                        &format!("Nats-Batch-Id: {number}\r\nNats-Batch-Sequence: {seq}\r\n");
                    headers += if is_last { "Nats-Batch-Commit: 1\r\n" } else { "" };
                    if is_last { inbox.clone() } else { String::new() }
                }
                Manner::Fast => {
                    let operation = if is_last { 2 } else { place.min(1) };
                    format!("fast.{inbox}.2.fail.{seq}.{operation}.$FI")
                }
            };
            connection.publish(&subject, &reply, &headers, "");
        }
    }
}

/// A message's subject and headers.
fn address(stream: Stream, name: Name, message: Message) -> (String, String) {
    let schedule = |pattern| {
        format!("Nats-Schedule: {pattern}\r\nNats-Schedule-Target: {}\r\n", stream.target(name))
    };
    let subject = match message {
        Message::Increment { key, .. } => format!("{}.{key}", stream.name()),
        Message::Overwrite(other) => stream.subject(other),
        _ => stream.subject(name),
    };
    let headers = match message {
        Message::Increment { by, .. } => format!("Nats-Incr: {by}\r\n"),
        Message::Lasting | Message::Overwrite(_) => String::new(),
        Message::Fleeting => "Nats-TTL: 1\r\n".into(),
        Message::Once(at) => schedule(format!("@at {at}")),
        Message::EverySecond => schedule("@every 1s".into()),
        Message::Stop(other) => {
            format!("Nats-Schedule-Next: purge\r\nNats-Scheduler: {}\r\n", stream.subject(other))
        }
    };
    (subject, format!("Nats-Msg-Id: {}\r\n{headers}", id(name)))
}
