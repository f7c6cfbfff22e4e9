//! A client that restores streams, and what may be left of each after any fault: all or nothing.

use std::collections::VecDeque;

use fastrand::Rng;
use midge_storage::{Stored, StreamSeq, Time};
use serde_json::{Value, json};

use super::Outcome;
use super::connection::{Connection, Frame};
use crate::jetstream::StreamState;
use crate::jetstream::archive::{Portable, Writer};

/// Each attempt has this many questions in an audit.
const QUESTIONS: usize = 3;
/// Below any `max_payload` here.
const CHUNK_MAX: usize = 16_000;

#[derive(Default)]
pub struct Restorer {
    /// By the number of their requests.
    pub attempts: Vec<Attempt>,
}

pub struct Attempt {
    messages: Vec<(u64, String)>,
    last_seq: u64,
    /// With the empty one.
    chunks: VecDeque<Vec<u8>>,
    subject: Option<String>,
    is_cut_short: bool,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Open,
    Acknowledged,
    Refused,
    /// The disk has failed what may be there all the same.
    InDoubt,
}

impl Restorer {
    pub fn begin(&mut self, replicas: usize, connection: &Connection, random: &mut Rng) {
        let (number, mut seq) = (self.attempts.len(), 0);
        let message = |_| {
            seq += random.u64(1..4);
            (seq, (0..random.usize(..1500)).map(|_| random.alphanumeric()).collect())
        };
        let messages: Vec<(u64, String)> = (0..8 + number % 3 * 50).map(message).collect();
        let (last_seq, name) = (seq + random.u64(..3), format!("R{number}"));

        let state = StreamState { last_seq, consumer_count: 1, ..StreamState::default() };
        let mut writer = Writer::new(&state, Time(1));
        let pair = |at: usize| json!({"consumer_seq": at + 1, "stream_seq": messages[at].0});
        let pending = json!({messages[3].0.to_string(): {"Sequence": 4, "Timestamp": 1}});
        let consumer = json!({
            "config": {"durable_name": "C", "ack_policy": "explicit"},
            "state": {"delivered": pair(5), "ack_floor": pair(2), "pending": pending},
        });
        writer.consumer(&Portable::decode("C", consumer.to_string().as_bytes()).unwrap(), Time(1));
        for (seq, text) in &messages {
            let (seq, time, subject, body) = (StreamSeq(*seq), Time(1), b"a", text.as_bytes());
            writer.message(&Stored { seq, time, subject, body, headers_len: 0, deadline: None });
        }
        writer.end();

        let (archive, is_cut_short) = (writer.output(), number % 5 == 2);
        let archive = &archive[..archive.len() - usize::from(is_cut_short)];
        let chunks = archive.chunks(CHUNK_MAX.min(archive.len() / random.usize(1..5)));
        let chunks = chunks.map(Vec::from);
        let chunks = chunks.chain([Vec::new()]).collect();
        let config = json!({"name": name, "num_replicas": replicas, "allow_direct": true});
        let request = json!({ "config": config }).to_string();
        connection.call(number, &format!("STREAM.RESTORE.{name}"), &request);
        let (subject, fate) = (None, Fate::Open);
        self.attempts.push(Attempt { messages, last_seq, chunks, subject, is_cut_short, fate });
    }

    /// Sends the next chunk of each attempt that has had an answer.
    pub fn hear(&mut self, connection: &mut Connection, is_clustered: bool) -> Outcome {
        for frame in std::mem::take(&mut connection.frames) {
            let (attempt, answer) = (&mut self.attempts[frame.number], frame.json());
            if frame.status().is_some() || answer["error"].is_object() {
                let is_in_doubt = !is_clustered && attempt.chunks.is_empty();
                attempt.fate = if is_in_doubt { Fate::InDoubt } else { Fate::Refused };
            } else if let Some(chunk) = attempt.chunks.pop_front() {
                let invited = || answer["deliver_subject"].as_str().unwrap().to_owned();
                let subject = attempt.subject.get_or_insert_with(invited);
                connection.upload(subject, &connection.inbox(frame.number), &chunk);
            } else {
                let is_right = answer["state"]["messages"] == attempt.messages.len();
                ensure!(is_right && !attempt.is_cut_short, WrongAnswer, "{answer}");
                attempt.fate = Fate::Acknowledged;
            }
        }
        Ok(())
    }

    pub fn is_idle(&self) -> bool {
        self.attempts.iter().all(|attempt| attempt.fate != Fate::Open)
    }

    /// Once no restore is under way, on a connection that has nothing else to hear.
    pub fn ask(&self, connection: &Connection) {
        for number in 0..self.attempts.len() {
            let first = QUESTIONS * number;
            connection.call(first, &format!("STREAM.INFO.R{number}"), "");
            connection.call(first + 1, &format!("CONSUMER.INFO.R{number}.C"), "");
            connection.call(
                first + 2,
                &format!("DIRECT.GET.R{number}"),
                r#"{"seq":1,"batch":999}"#,
            );
        }
        connection.call(QUESTIONS * self.attempts.len(), "INFO", "");
        connection.call(QUESTIONS * self.attempts.len() + 1, "STREAM.NAMES", "");
    }

    /// A batch ends with a status, and so does the lack of one.
    pub fn is_answered(&self, frames: &[Frame]) -> bool {
        (0..self.attempts.len()).all(|number| {
            frames.iter().any(|it| it.number == QUESTIONS * number + 2 && it.status().is_some())
        })
    }

    /// Holds the answers to [`Restorer::ask`] against what it was told.
    pub fn check(&self, frames: &[Frame]) -> Outcome {
        let answers = |number| frames.iter().filter(move |frame| frame.number == number);
        let answer = |number| answers(number).next().map_or(Value::Null, Frame::json);

        for (number, attempt) in self.attempts.iter().enumerate() {
            let (first, fate) = (QUESTIONS * number, attempt.fate);
            let (info, consumer) = (answer(first), answer(first + 1));
            if info["error"]["err_code"] == 10059 {
                ensure!(fate != Fate::Acknowledged, Lost, "R{number}");
                continue;
            }

            ensure!(info["state"].is_object(), Stuck, "R{number}, which is {fate:?}: {info}");
            let may_exist = attempt.chunks.is_empty() && !attempt.is_cut_short;
            ensure!(may_exist && fate != Fate::Refused, Returned, "R{number}, which is {fate:?}");
            let seq = |frame: &Frame| frame.header("Nats-Sequence").unwrap().parse().unwrap();
            let messages = answers(first + 2).filter(|frame| frame.status().is_none());
            let messages: Vec<(u64, _)> =
                messages.map(|it| (seq(it), it.payload.clone())).collect();
            let is_whole = messages == attempt.messages
                && info["state"]["last_seq"] == attempt.last_seq
                && consumer["delivered"]["stream_seq"] == attempt.messages[5].0
                && consumer["num_ack_pending"] == 1;
            ensure!(is_whole, Lost, "R{number} has {} messages: {info} {consumer}", messages.len());
        }
        // The account counts those that are hidden too.
        let [account, names] = [0, 1].map(|at| answer(QUESTIONS * self.attempts.len() + at));
        let is_all = names["total"].is_u64() && account["streams"] == names["total"];
        ensure!(is_all, Returned, "{names} are shown of {account}");
        Ok(())
    }
}
