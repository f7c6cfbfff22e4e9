//! A client that keeps many publishes, deletes and acks in flight, and notes each answer.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::{Value, json};

use super::ledger::{Ledger, Stream, payload};
use crate::jetstream::Api;
use crate::support::{Connection, Message, eventually, number_in};

const WINDOW: usize = 100;
const CONSUMED: [Stream; 2] = [Stream::Log, Stream::Work];

pub fn set_up(api: &mut Api) {
    for stream in Stream::ALL {
        api.add_stream(json!({
            "name": stream.name(),
            "subjects": [format!("{}.*", stream.name())],
            "retention": if stream == Stream::Work { "workqueue" } else { "limits" },
            "max_msgs_per_subject": if stream == Stream::Keys { 1 } else { -1 },
            "duplicate_window": 3_600_000_000_000_u64,
            "allow_direct": true,
        }));
    }
    for name in CONSUMED.map(Stream::name) {
        let config = json!({
            "durable_name": "reader", "ack_policy": "explicit",
            "ack_wait": 300_000_000, "max_ack_pending": -1,
        });
        let request = json!({"stream_name": name, "config": config});
        api.ok(&format!("CONSUMER.CREATE.{name}.reader"), request);
    }
}

enum Question {
    Publish(Stream, usize),
    Delete(u64),
    Ack(Stream, u64),
}

pub struct Load<'a> {
    connection: Connection,
    rng: Rng,
    ledger: &'a mut Ledger,
    /// By the last token of the reply subject.
    in_flight: BTreeMap<usize, Question>,
    asked: usize,
    /// By stream. Any later confirmation may cross a redelivery.
    confirmed_at_start: [BTreeSet<u64>; 3],
}

impl<'a> Load<'a> {
    pub fn new(mut connection: Connection, rng: Rng, ledger: &'a mut Ledger) -> Self {
        connection.send("SUB answer.* answer\r\nSUB pulled pulled\r\n").sync();
        let confirmed_at_start = ledger.streams.each_ref().map(|it| it.confirmed.clone());
        Self { connection, rng, ledger, in_flight: BTreeMap::new(), asked: 0, confirmed_at_start }
    }

    /// Returns with a full window in flight.
    pub fn run(&mut self, questions: usize) {
        loop {
            while self.in_flight.len() < WINDOW {
                self.ask_something();
            }
            if self.asked >= questions {
                return;
            }
            let message = self.connection.message();
            // Some are left to be redelivered.
            if let Some(delivery) = self.hear(message).filter(|_| self.rng.u8(..8) > 0) {
                self.ack(delivery);
            }
        }
    }

    /// What a server sent before it died binds it too.
    pub fn hear_last_answers(mut self) {
        while let Some(message) = self.connection.try_message() {
            self.hear(message);
        }
    }

    /// No crash may have made a consumer pass over a message.
    pub fn consume_the_rest(mut self) {
        for stream in CONSUMED {
            eventually("every message to be delivered", || {
                self.pull(stream, 200);
                for message in self.connection.messages() {
                    self.hear(message).into_iter().for_each(|delivery| self.ack(delivery));
                }
                let it = self.ledger.of(stream);
                let is_done = |seq| it.acked.contains(seq) || it.doomed.contains(seq);
                it.stored.keys().all(is_done) && self.in_flight.is_empty()
            });
        }
        while !self.in_flight.is_empty() {
            let message = self.connection.message();
            self.hear(message);
        }
    }

    fn ask_something(&mut self) {
        let stream = self.rng.choice(Stream::ALL).unwrap();
        match self.rng.u8(..100) {
            0..5 if stream != Stream::Keys => self.pull(stream, 20),
            5..8 => {
                let log = self.ledger.of(Stream::Log);
                let last = log.stored.keys().last().copied().unwrap_or(0);
                let seq = self.rng.u64(..=last);
                if log.stored.contains_key(&seq) && log.doomed.insert(seq) {
                    let request =
                        json!({"seq": seq, "no_erase": self.rng.u8(..10) > 0}).to_string();
                    let subject = "$JS.API.STREAM.MSG.DELETE.LOG";
                    self.ask(Question::Delete(seq), subject, "", request.as_bytes());
                }
            }
            _ => {
                self.ledger.published += 1;
                let number = self.ledger.published;
                let headers = match stream {
                    Stream::Work => format!("NATS/1.0\r\nNats-Msg-Id: {number}\r\n\r\n"),
                    _ => String::new(),
                };
                let question = Question::Publish(stream, number);
                self.ask(question, &stream.subject(number), &headers, &payload(number));
            }
        }
    }

    fn pull(&mut self, stream: Stream, batch: usize) {
        let request = json!({"batch": batch, "no_wait": true}).to_string();
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{}.reader", stream.name());
        self.connection.send(format!("PUB {subject} pulled {}\r\n{request}\r\n", request.len()));
    }

    fn ack(&mut self, (stream, seq, subject): (Stream, u64, String)) {
        self.ledger.of(stream).acked.insert(seq);
        if stream == Stream::Work {
            self.ledger.of(stream).doomed.insert(seq);
        }
        self.ask(Question::Ack(stream, seq), &subject, "", b"+ACK");
    }

    fn ask(&mut self, question: Question, subject: &str, headers: &str, payload: &[u8]) {
        self.asked += 1;
        self.in_flight.insert(self.asked, question);
        let (reply, total) = (format!("answer.{}", self.asked), headers.len() + payload.len());
        let head = match headers.len() {
            0 => format!("PUB {subject} {reply} {total}\r\n"),
            length => format!("HPUB {subject} {reply} {length} {total}\r\n{headers}"),
        };
        self.connection.send([head.as_bytes(), payload, b"\r\n"].concat());
    }

    /// For a delivery, returns its stream, its sequence and where to acknowledge it.
    fn hear(&mut self, message: Message) -> Option<(Stream, u64, String)> {
        assert!(!message.is_no_responders(), "{message:?}");
        if message.sid == "answer" {
            self.note_answer(&message);
            return None;
        }
        let reply = message.reply.clone()?;
        let stream =
            CONSUMED.into_iter().find(|it| message.subject.starts_with(it.name())).unwrap();
        let seq = reply.rsplit('.').nth(3).unwrap().parse().unwrap();
        let is_repeated = self.confirmed_at_start[stream as usize].contains(&seq);
        assert!(!is_repeated, "{stream:?} {seq} was delivered after its ack was confirmed");
        self.ledger.of(stream).record(seq, number_in(&message));
        Some((stream, seq, reply))
    }

    fn note_answer(&mut self, message: &Message) {
        let token = message.subject.strip_prefix("answer.").unwrap().parse().unwrap();
        let answer: Value = serde_json::from_slice(&message.payload).unwrap_or_default();
        assert!(answer.get("error").is_none(), "{answer}");
        match self.in_flight.remove(&token).expect("one answer to each question") {
            Question::Publish(stream, number) => {
                self.ledger.of(stream).record(answer["seq"].as_u64().unwrap(), number);
            }
            Question::Delete(seq) => {
                self.ledger.of(Stream::Log).removed.insert(seq);
            }
            Question::Ack(stream, seq) => {
                self.ledger.of(stream).confirmed.insert(seq);
                if stream == Stream::Work {
                    self.ledger.of(stream).removed.insert(seq);
                }
            }
        }
    }
}
