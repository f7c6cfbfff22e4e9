//! All that the publishers' streams hold, as direct gets give it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::json;

use super::{Publishers, SETTLING, Stream};
use crate::simulator::jetstream::connection::{Connection, Frame};
use crate::simulator::jetstream::server::Server;
use crate::simulator::jetstream::{Fault, Outcome, Violation};

pub struct Reading {
    /// By the number of the request.
    pub(super) streams: Vec<(Stream, Vec<Found>)>,
    unanswered: usize,
    may_lack_streams: bool,
    /// When it was asked for.
    pub(super) wall: Timestamp,
}

#[derive(Debug)]
pub(super) struct Found {
    pub seq: u64,
    pub subject: String,
    pub time: Timestamp,
    pub payload: String,
    headers: BTreeMap<&'static str, String>,
}

impl Found {
    fn of(frame: &Frame) -> Self {
        let names =
            ["Nats-Msg-Id", "Nats-Incr", "Nats-Marker-Reason", "Nats-Schedule-Next"].into_iter();
        let header = |name| frame.header(name).expect("a direct get has it");
        Self {
            seq: header("Nats-Sequence").parse().unwrap(),
            subject: header("Nats-Subject").into(),
            time: header("Nats-Time-Stamp").parse().unwrap(),
            payload: frame.payload.clone(),
            headers: names.filter_map(|name| Some((name, frame.header(name)?.into()))).collect(),
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }
}

impl Publishers {
    /// Nobody has published for [`SETTLING`].
    pub fn read(&self, with_memory: bool, connection: &Connection, wall: Timestamp) -> Reading {
        let streams = self.created.iter().filter(|stream| with_memory || !stream.is_in_memory);
        let streams: Vec<_> = streams.map(|&stream| (stream, Vec::new())).collect();
        let request = json!({"seq": 1, "batch": 100_000}).to_string();
        for (number, (stream, _)) in streams.iter().enumerate() {
            connection.call(number, &format!("DIRECT.GET.{}", stream.name()), &request);
        }
        Reading { unanswered: streams.len(), may_lack_streams: self.may_lose_any, streams, wall }
    }

    /// For a server that is in no cluster, and to which nobody is connected.
    pub fn audit(&self, server: &mut Server, with_memory: bool) -> Outcome<Vec<&'static str>> {
        for _ in 0..4 {
            server.clock.skip_to(server.clock.tick() + SETTLING / 4);
            server.rest()?;
        }
        server.connect(usize::MAX);
        let mut reading = self.read(with_memory, &server.connections[0], server.clock.wall());
        server.rest()?;
        let mut connection = server.connections.remove(0);
        reading.listen(&mut connection)?;
        connection.close();
        self.check(&reading)
    }
}

impl Reading {
    pub fn listen(&mut self, connection: &mut Connection) -> Outcome {
        for frame in std::mem::take(&mut connection.frames) {
            let (stream, found) = &mut self.streams[frame.number];
            match frame.status() {
                None => found.push(Found::of(&frame)),
                Some("204" | "404") => self.unanswered -= 1,
                Some("503") if self.may_lack_streams => self.unanswered -= 1,
                Some(_) => {
                    return Err(Violation(Fault::Lost, format!("{stream:?} gives {frame:?}")));
                }
            }
        }
        Ok(())
    }

    pub fn is_answered(&self) -> bool {
        self.unanswered == 0
    }
}
