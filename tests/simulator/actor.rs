//! A client that does random things, and writes down all that it sees.

use std::collections::VecDeque;

use midge_shards::Instant;

use super::history::{Action, Delivery, History, Op, OpId, Record};
use super::network::Stream;

const SUBJECTS: [&str; 3] = ["a.x", "a.y", "b.x"];
const PATTERNS: [&str; 6] = ["a.x", "a.y", "b.x", "a.*", "*.x", "a.>"];
/// Its members never leave and never refuse, so its messages are not exempt from order.
pub const STEADY_QUEUE: &str = "steady";
const QUEUES: [Option<&str>; 6] = [None, None, None, Some("q"), Some("r"), Some(STEADY_QUEUE)];

pub struct Actor {
    index: usize,
    wire: Stream,
    unread: String,
    pings: VecDeque<OpId>,
    /// The subscriptions that it may still end.
    subscriptions: Vec<OpId>,
    must_stay: bool,
    /// It reads nothing until the end, so it may be cut off.
    pub is_a_laggard: bool,
    finished: bool,
    saw_close: bool,
}

impl Actor {
    pub fn connect(wire: Stream, echo: bool, is_a_laggard: bool, history: &mut History) -> Self {
        let index = history.clients.len();
        history.clients.push(Record { echo, ..Record::default() });
        let (unread, pings, subscriptions) = Default::default();
        let actor = Self {
            index,
            wire,
            unread,
            pings,
            subscriptions,
            must_stay: is_a_laggard,
            is_a_laggard,
            finished: false,
            saw_close: false,
        };
        actor.write(&format!(
            "CONNECT {{\"verbose\":false,\"pedantic\":false,\"echo\":{echo},\"headers\":true,\
             \"no_responders\":true}}\r\nSUB inbox.{index}.*.* inbox\r\n"
        ));
        actor
    }

    pub fn is_finished(&self) -> bool {
        self.finished
    }

    /// Whether it has had every answer that it is owed.
    pub fn is_answered(&self) -> bool {
        let has_gone = self.wire.borrow().client_has_gone;
        has_gone || self.saw_close || self.pings.is_empty() && !self.finished
    }

    pub fn can_read(&self) -> bool {
        let wire = self.wire.borrow();
        !wire.client_has_gone
            && !self.saw_close
            && (wire.server_has_closed || !wire.to_client.is_empty())
    }

    pub fn act(&mut self, random: &mut fastrand::Rng, now: Instant, history: &mut History) {
        let id = self.next_id(history);
        let sid = id.index;
        let (action, text) = match random.u8(..100) {
            0..18 if self.subscriptions.len() < 2 || self.is_a_laggard => {
                let pattern = random.choice(PATTERNS).unwrap();
                let is_steady = history.clients[self.index].echo && !self.is_a_laggard;
                let queue = random
                    .choice(QUEUES)
                    .unwrap()
                    .filter(|&name| is_steady || name != STEADY_QUEUE);
                match queue {
                    Some(STEADY_QUEUE) => self.must_stay = true,
                    _ => self.subscriptions.push(id),
                }
                (
                    Action::Subscribe { pattern, queue },
                    format!("SUB {pattern} {} {sid}\r\n", queue.unwrap_or("")),
                )
            }
            0..32 if !self.subscriptions.is_empty() && !self.is_a_laggard => {
                let subscription =
                    self.subscriptions.swap_remove(random.usize(..self.subscriptions.len()));
                let max = if random.u8(..4) == 0 { random.usize(1..5) } else { 0 };
                (
                    Action::Unsubscribe { subscription, max },
                    format!("UNSUB {} {max}\r\n", subscription.index),
                )
            }
            0..55 => {
                self.pings.push_back(id);
                (Action::Ping, "PING\r\n".into())
            }
            55..57 if !self.must_stay => return self.close(random.bool(), now, history),
            _ => {
                let (subject, is_request) = (random.choice(SUBJECTS).unwrap(), random.bool());
                let reply = if is_request {
                    format!("inbox.{}.re.{sid}", self.index)
                } else {
                    String::new()
                };
                let body = format!("{} {sid} {}", self.index, "-".repeat(random.usize(..100)));
                let line =
                    ["PUB", subject, &reply, &body.len().to_string()].join(" ").replace("  ", " ");
                (Action::Publish { subject, is_request }, format!("{line}\r\n{body}\r\n"))
            }
        };
        self.write(&text);
        history.clients[self.index].ops.push(Op { action, sent: now, known: Instant::NEVER });
    }

    /// Ends its input, and if it `vanishes`, stops reading too.
    pub fn close(&mut self, vanishes: bool, now: Instant, history: &mut History) {
        let (mut wire, record) = (self.wire.borrow_mut(), &mut history.clients[self.index]);
        (self.finished, wire.client_has_finished) = (true, true);
        (wire.client_has_gone, record.vanished) = (vanishes, vanishes);
        record.ops.push(Op { action: Action::Close, sent: now, known: Instant::NEVER });
    }

    pub fn read(&mut self, now: Instant, history: &mut History) {
        if !self.can_read() {
            return;
        }
        self.unread.extend(self.wire.borrow_mut().to_client.drain(..).map(char::from));
        while let Some(length) = self.read_frame(now, history) {
            self.unread.drain(..length);
        }
        if self.wire.borrow().server_has_closed {
            self.saw_close = true;
            if self.is_a_laggard {
                history.clients[self.index].cut_off = true;
            } else {
                assert!(self.finished, "the server closed a client that was reading");
                let close = self.next_id(history).index - 1;
                history.learn(OpId { client: self.index, index: close }, now);
            }
            self.finished = true;
        }
    }

    fn read_frame(&mut self, now: Instant, history: &mut History) -> Option<usize> {
        let (line, rest) = self.unread.split_once("\r\n")?;
        let words: Vec<&str> = line.split(' ').collect();
        let number = |word: &str| word.parse::<usize>().unwrap();
        let own = |index| OpId { client: self.index, index };
        let body = match words[0] {
            "MSG" | "HMSG" => rest.get(..number(words[words.len() - 1]) + 2)?,
            _ => "",
        };
        match words[..] {
            ["INFO", ..] | ["PING"] => {}
            ["PONG"] => history.learn(self.pings.pop_front().expect("a PONG for no PING"), now),
            ["HMSG", reply, "inbox", ..] => {
                let request = own(number(reply.rsplit('.').next().unwrap()));
                history.clients[self.index].unanswerable.push(request);
                history.learn(request, now);
            }
            ["MSG", subject, sid, ..] => {
                let mut fields = body.split(' ').map(number);
                let message =
                    OpId { client: fields.next().unwrap(), index: fields.next().unwrap() };
                assert!(
                    matches!(history.op(message).action, Action::Publish { subject: sent, .. } if sent == subject)
                );
                let subscription = own(number(sid));
                history.clients[self.index].deliveries.push(Delivery { subscription, message });
                history.learn(message, now);
                history.learn(subscription, now);
            }
            _ => panic!("the server sent {line:?}"),
        }
        Some(line.len() + 2 + body.len())
    }

    fn next_id(&self, history: &History) -> OpId {
        OpId { client: self.index, index: history.clients[self.index].ops.len() }
    }

    fn write(&self, text: &str) {
        self.wire.borrow_mut().to_server.extend(text.bytes());
    }
}
