//! Asks a server, through its API, for all that it holds.

use std::collections::{BTreeMap, BTreeSet};

use midge_shards::Instant;
use serde_json::{Value, json};

use super::Outcome;
use super::connection::{Connection, Frame};
use super::ledger::{ACK_WAIT, Kind, Stream, identify};
use super::server::Server;

const EVERYTHING: usize = 10_000;

/// By the ids in the ledger.
pub struct Findings {
    pub streams: BTreeMap<usize, FoundStream>,
    pub time: Instant,
}

#[derive(Default)]
pub struct FoundStream {
    pub info: Value,
    /// Their numbers in the ledger, by sequence.
    pub messages: BTreeMap<u64, usize>,
    pub consumers: BTreeMap<usize, FoundConsumer>,
    /// The answers to acknowledged messages that were sent again, by sequence.
    pub repeats: BTreeMap<u64, Value>,
}

pub struct FoundConsumer {
    pub config: Value,
    /// All that it still had to deliver.
    pub delivered: BTreeSet<u64>,
}

#[derive(Clone, Copy)]
enum Question {
    Streams,
    Messages(usize),
    Consumers(usize),
    Deliveries(usize, usize),
    Repeat(usize, u64),
}

pub struct Audit<'a> {
    ledger: &'a [Stream],
    streams: BTreeMap<usize, FoundStream>,
    /// By number.
    questions: Vec<Question>,
    unanswered: usize,
}

/// Nobody else is connected. It acknowledges and stores nothing, so the ledger stays true.
pub fn audit(server: &mut Server, ledger: &[Stream]) -> Outcome<Findings> {
    server.rest()?;
    // Whatever awaits an ack falls due.
    server.clock.skip_to(server.clock.tick() + ACK_WAIT + ACK_WAIT / 10);
    server.connect(usize::MAX);
    server.rest()?;

    let mut audit = Audit::begin(ledger, &server.connections[0]);
    loop {
        server.rest()?;
        if !audit.listen(&mut server.connections[0])? {
            break;
        }
    }
    server.connections.remove(0).close();
    audit.end(server.clock.tick())
}

impl<'a> Audit<'a> {
    pub fn begin(ledger: &'a [Stream], connection: &Connection) -> Self {
        let (streams, questions) = Default::default();
        let mut audit = Self { ledger, streams, questions, unanswered: 0 };
        connection.call(audit.ask(Question::Streams), "STREAM.LIST", "");
        audit
    }

    /// Takes what has been read, and asks on. Returns whether there was anything.
    pub fn listen(&mut self, connection: &mut Connection) -> Outcome<bool> {
        let frames = std::mem::take(&mut connection.frames);
        frames.iter().try_for_each(|frame| self.hear(frame, connection))?;
        Ok(!frames.is_empty())
    }

    /// Push consumers may have more to deliver.
    pub fn is_answered(&self) -> bool {
        self.unanswered == 0
    }

    pub fn end(self, time: Instant) -> Outcome<Findings> {
        ensure!(self.is_answered(), Stuck, "the audit lacks {} answers", self.unanswered);
        Ok(Findings { streams: self.streams, time })
    }

    fn ask(&mut self, question: Question) -> usize {
        self.questions.push(question);
        self.unanswered += 1;
        self.questions.len() - 1
    }

    fn found(&mut self, stream: usize) -> &mut FoundStream {
        self.streams.entry(stream).or_default()
    }

    fn hear(&mut self, frame: &Frame, connection: &Connection) -> Outcome {
        match (self.questions[frame.number], frame.status()) {
            (Question::Messages(id), None) => {
                let seq = frame.header("Nats-Sequence").unwrap().parse().unwrap();
                let (stream, number) = (&self.ledger[id], self.ledger[id].recognize(frame)?);
                let subject = stream.subject(Some(stream.messages[number].key));
                ensure!(frame.header("Nats-Subject") == Some(&subject), WrongAnswer, "{frame:?}");
                self.found(id).messages.insert(seq, number);
                return Ok(());
            }
            (Question::Deliveries(id, consumer), None) => {
                let (stream, (_, seq)) = (&self.ledger[id], frame.attempt());
                stream.check_place(stream.recognize(frame)?, seq)?;
                self.found(id).consumers.get_mut(&consumer).unwrap().delivered.insert(seq);
                return Ok(());
            }
            (Question::Streams, None) => {
                list(frame, "streams")?
                    .into_iter()
                    // Those without one are not the ledger's.
                    .filter(|it| it["config"]["description"].is_string())
                    .for_each(|it| self.follow_stream(it, connection));
            }
            (Question::Consumers(id), None) => {
                for mut info in list(frame, "consumers")? {
                    self.follow_consumer(id, info["config"].take(), connection);
                }
            }
            (Question::Repeat(id, seq), None) => {
                _ = self.found(id).repeats.insert(seq, frame.json())
            }
            (_, status) => {
                ensure!(matches!(status, Some("204" | "404" | "408")), WrongAnswer, "{frame:?}");
            }
        }
        self.unanswered -= 1;
        Ok(())
    }

    fn follow_stream(&mut self, info: Value, connection: &Connection) {
        let (id, _) = identify(&info["config"]);
        self.found(id).info = info;
        let stream = &self.ledger[id];
        let (name, request) =
            (&stream.life.name, json!({"seq": 1, "batch": EVERYTHING}).to_string());
        connection.call(self.ask(Question::Messages(id)), &format!("DIRECT.GET.{name}"), &request);
        connection.call(self.ask(Question::Consumers(id)), &format!("CONSUMER.LIST.{name}"), "");
        for (&seq, &number) in &stream.by_seq {
            if stream.messages[number].has_id && stream.kind != Kind::Aging {
                let reply = connection.inbox(self.ask(Question::Repeat(id, seq)));
                let headers = format!("Nats-Msg-Id: {number}\r\n");
                connection.publish(&stream.subject(Some(0)), &reply, &headers, "");
            }
        }
    }

    fn follow_consumer(&mut self, id: usize, config: Value, connection: &Connection) {
        let (stream, (number, _)) = (&self.ledger[id], identify(&config));
        self.found(id)
            .consumers
            .insert(number, FoundConsumer { config, delivered: BTreeSet::new() });
        let (consumer, question) =
            (&stream.consumers[number], self.ask(Question::Deliveries(id, number)));
        if consumer.is_push {
            // Nothing marks the end of its deliveries.
            self.unanswered -= 1;
            connection.subscribe(question, &stream.deliver_subject(consumer));
        } else {
            let request = json!({"batch": EVERYTHING, "no_wait": true});
            connection.pull(question, &stream.life.name, &consumer.life.name, &request);
        }
    }
}

fn list(frame: &Frame, field: &str) -> Outcome<Vec<Value>> {
    let mut answer = frame.json();
    ensure!(answer["error"].is_null() && answer["missing"].is_null(), WrongAnswer, "{answer}");
    Ok(answer[field].as_array_mut().map(std::mem::take).unwrap_or_default())
}
