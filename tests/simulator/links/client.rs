//! A client that remembers what it has asked for, and what it was sent.

use std::mem;

use crate::simulator::network::Stream;

pub struct Client {
    pub server: usize,
    wire: Stream,
    unread: String,
    /// By sid.
    pub subscriptions: Vec<Subscription>,
    pub awaits_pong: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Subscription {
    pub pattern: String,
    pub queue: Option<&'static str>,
    pub is_live: bool,
    pub received: Vec<Delivery>,
}

/// Messages are numbered in the order that they were published, whoever did.
#[derive(Clone, Debug, PartialEq)]
pub struct Delivery {
    pub publisher: usize,
    pub number: usize,
    pub reply: Option<String>,
}

impl Client {
    pub fn new(server: usize, wire: Stream) -> Self {
        let (unread, subscriptions) = Default::default();
        let client = Self { server, wire, unread, subscriptions, awaits_pong: false };
        client.write("CONNECT {\"verbose\":false,\"pedantic\":false}\r\n");
        client
    }

    pub fn is_open(&self) -> bool {
        !self.wire.borrow().client_has_finished
    }

    pub fn subscribe(&mut self, pattern: &str, queue: Option<&'static str>) -> usize {
        let sid = self.subscriptions.len();
        self.write(&format!("SUB {pattern} {} {sid}\r\n", queue.unwrap_or_default()));
        let (pattern, received) = (pattern.into(), Vec::new());
        self.subscriptions.push(Subscription { pattern, queue, is_live: true, received });
        sid
    }

    pub fn unsubscribe(&mut self, sid: usize) {
        self.subscriptions[sid].is_live = false;
        self.write(&format!("UNSUB {sid}\r\n"));
    }

    pub fn publish(&self, subject: &str, reply: &str, publisher: usize, number: usize) {
        let payload = format!("{publisher} {number}");
        self.write(&format!("PUB {subject} {reply} {}\r\n{payload}\r\n", payload.len()));
    }

    pub fn ping(&mut self) {
        self.awaits_pong = true;
        self.write("PING\r\n");
    }

    pub fn close(&mut self) {
        self.subscriptions.iter_mut().for_each(|it| it.is_live = false);
        self.wire.borrow_mut().client_has_finished = true;
    }

    /// Returns whether there was anything to read.
    pub fn read(&mut self) -> bool {
        let bytes = Vec::from(mem::take(&mut self.wire.borrow_mut().to_client));
        self.unread.push_str(str::from_utf8(&bytes).expect("only ASCII was sent"));
        let unread = mem::take(&mut self.unread);
        let mut rest = &*unread;
        while let Some((line, mut after)) = rest.split_once("\r\n") {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["MSG", _, sid, ref reply @ .., _] => {
                    let Some(body) = after.split_once("\r\n") else { break };
                    let (publisher, number) = body.0.split_once(' ').unwrap();
                    let [sid, publisher, number] =
                        [sid, publisher, number].map(str::parse::<usize>);
                    self.subscriptions[sid.unwrap()].received.push(Delivery {
                        publisher: publisher.unwrap(),
                        number: number.unwrap(),
                        reply: reply.first().map(|&it| it.into()),
                    });
                    after = body.1;
                }
                ["PING"] if self.is_open() => self.write("PONG\r\n"),
                ["PONG"] => self.awaits_pong = false,
                ["PING" | "INFO", ..] => {}
                _ => panic!("a client was sent {line:?}"),
            }
            rest = after;
        }
        self.unread = rest.into();
        !bytes.is_empty()
    }

    fn write(&self, text: &str) {
        self.wire.borrow_mut().to_server.extend(text.bytes());
    }
}
