//! Pauses one consumer and resets another, each time to a value of its own.
//!
//! An info must never show an order that had been answered before a later one was sent, once that
//! later one has been answered too.

use serde_json::json;

use super::{Heard, Purpose, Requests, granted};
use crate::simulator::jetstream::connection::{Connection, Frame};

/// The year 2100.
const FAR_OFF: i64 = 4_102_444_800;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Pause,
    Reset,
}

#[derive(Clone, Copy)]
pub enum Request {
    Give(Kind, usize),
    /// With the latest order that had been answered.
    Look(Kind, usize),
    Pull,
}

#[derive(Default)]
pub struct Orders {
    histories: [History; 2],
    is_draining: bool,
}

struct History {
    /// For each order that has been answered, how many there were by then. The first is the create.
    answered: Vec<Option<usize>>,
    latest_answered: usize,
    has_been_seen: bool,
}

impl Default for History {
    fn default() -> Self {
        Self { answered: vec![Some(1)], latest_answered: 0, has_been_seen: false }
    }
}

pub fn pause(order: usize) -> String {
    jiff::Timestamp::from_second(FAR_OFF + order as i64).unwrap().to_string()
}

impl Orders {
    pub fn give(&mut self, kind: Kind, requests: &mut Requests, connection: &Connection) {
        let history = &mut self.histories[kind as usize];
        let order = history.answered.len();
        history.answered.push(None);
        // Some are within the stream, and some beyond its end.
        let (verb, request) = match kind {
            Kind::Pause => ("CONSUMER.PAUSE.TASKS.paused", json!({"pause_until": pause(order)})),
            Kind::Reset => ("CONSUMER.RESET.TASKS.reset", json!({"seq": 3 * order + 1})),
        };
        let number = requests.open(Purpose::Order(Request::Give(kind, order)));
        connection.call(number, verb, &request.to_string());
    }

    pub fn look(&mut self, kind: Kind, requests: &mut Requests, connection: &Connection) {
        let request = Request::Look(kind, self.histories[kind as usize].latest_answered);
        let number = requests.open(Purpose::Order(request));
        match kind {
            Kind::Reset => connection.call(number, "CONSUMER.INFO.TASKS.reset", ""),
            Kind::Pause => {
                connection.call(number, "CONSUMER.INFO.TASKS.paused", "");
                let number = requests.open(Purpose::Order(Request::Pull));
                connection.pull(number, "TASKS", "paused", &json!({"no_wait": true}));
            }
        }
    }

    pub fn drain(&mut self, requests: &mut Requests, connection: &Connection) {
        self.is_draining = true;
        self.look(Kind::Pause, requests, connection);
        self.look(Kind::Reset, requests, connection);
    }

    pub fn is_done(&self) -> bool {
        self.histories.iter().all(|history| history.has_been_seen)
    }

    pub fn hear(&mut self, request: Request, frame: &Frame) -> Heard {
        match (request, granted(frame)) {
            (Request::Pull, _) => {
                ensure!(frame.status().is_some(), WrongAnswer, "it is paused: {frame:?}");
            }
            (_, None) => {}
            (Request::Give(kind, order), Some(_)) => {
                let history = &mut self.histories[kind as usize];
                history.answered[order] = Some(history.answered.len());
                history.latest_answered = history.latest_answered.max(order);
                return Ok(Some(["a pause", "a reset"][kind as usize]));
            }
            (Request::Look(kind, latest), Some(info)) => {
                let history = &mut self.histories[kind as usize];
                let shown = (0..history.answered.len()).find(|&order| match kind {
                    Kind::Pause => info["config"]["pause_until"] == pause(order),
                    Kind::Reset => info["delivered"]["stream_seq"] == 3 * order,
                });
                let holds = |order: usize| history.answered[order].is_none_or(|by| by > latest);
                ensure!(shown.is_some_and(holds), Lost, "{kind:?} {latest} is not in {info}");
                history.has_been_seen |= self.is_draining;
            }
        }
        Ok(None)
    }
}
