//! A client's end of a wire. Requests and subscriptions have numbers, which their frames bear.

use serde_json::{Value, json};
use tracing::debug;

use crate::simulator::network::Stream;

pub struct Connection {
    wire: Stream,
    inbox: String,
    unread: String,
    pub frames: Vec<Frame>,
}

#[derive(Debug, Hash)]
pub struct Frame {
    pub number: usize,
    pub reply: String,
    headers: String,
    pub payload: String,
}

impl Connection {
    pub fn new(wire: Stream, number: usize) -> Self {
        Self::named(wire, number, "")
    }

    /// No other connection may have its `number`.
    pub fn named(wire: Stream, number: usize, name: &str) -> Self {
        let inbox = format!("inbox.{number}");
        let connection = Self { wire, inbox, unread: String::new(), frames: Vec::new() };
        let options =
            json!({"name": name, "verbose": false, "headers": true, "no_responders": true});
        connection.write(&format!("CONNECT {options}\r\nSUB inbox.{number}.* inbox\r\n"));
        connection
    }

    /// The reply subject for a request.
    pub fn inbox(&self, number: usize) -> String {
        format!("{}.{number}", self.inbox)
    }

    /// Each of the `headers` ends its line.
    pub fn publish(&self, subject: &str, reply: &str, headers: &str, payload: &str) {
        let address = format!("{subject} {reply}");
        let address = address.trim_end();
        debug!("{} > {address} {headers}{payload}", self.inbox);
        if headers.is_empty() {
            return self.write(&format!("PUB {address} {}\r\n{payload}\r\n", payload.len()));
        }
        let headers = format!("NATS/1.0\r\n{headers}\r\n");
        let (headers_len, len) = (headers.len(), headers.len() + payload.len());
        self.write(&format!("HPUB {address} {headers_len} {len}\r\n{headers}{payload}\r\n"));
    }

    /// For a payload that is no text.
    pub fn upload(&self, subject: &str, reply: &str, payload: &[u8]) {
        debug!("{} > {subject} {reply} {} bytes", self.inbox, payload.len());
        self.write(&format!("PUB {subject} {reply} {}\r\n", payload.len()));
        self.wire.borrow_mut().to_server.extend(payload.iter().chain(b"\r\n"));
    }

    pub fn call(&self, number: usize, verb: &str, request: &str) {
        self.publish(&format!("$JS.API.{verb}"), &self.inbox(number), "", request);
    }

    /// A delivery does not show its inbox, so a pull has a subscription of its own.
    pub fn pull(&self, number: usize, stream: &str, consumer: &str, request: &Value) {
        let reply = format!("pull.{}", self.inbox(number));
        self.subscribe(number, &reply);
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}");
        self.publish(&subject, &reply, "", &request.to_string());
    }

    pub fn subscribe(&self, number: usize, subject: &str) {
        self.write(&format!("SUB {subject} {number}\r\n"));
    }

    pub fn unsubscribe(&self, number: usize) {
        self.write(&format!("UNSUB {number}\r\n"));
    }

    pub fn close(&self) {
        let mut wire = self.wire.borrow_mut();
        (wire.client_has_finished, wire.client_has_gone) = (true, true);
    }

    /// Adds to `frames`. Returns whether the wire had anything.
    pub fn read(&mut self) -> bool {
        if self.wire.borrow().to_client.is_empty() {
            return false;
        }
        let bytes = Vec::from(std::mem::take(&mut self.wire.borrow_mut().to_client));
        self.unread.push_str(str::from_utf8(&bytes).expect("only ASCII was sent"));
        let mut start = 0;
        while let Some((length, frame)) = parse(&self.unread[start..]) {
            let text = &self.unread[start..start + length];
            if text.starts_with("PING") {
                self.write("PONG\r\n");
            } else if frame.is_some() {
                debug!("{} < {text}", self.inbox);
            }
            self.frames.extend(frame);
            start += length;
        }
        self.unread.drain(..start);
        true
    }

    fn write(&self, text: &str) {
        self.wire.borrow_mut().to_server.extend(text.as_bytes());
    }
}

fn parse(text: &str) -> Option<(usize, Option<Frame>)> {
    let (line, rest) = text.split_once('\n')?;
    let words: Vec<_> = line.trim_end().split(' ').collect();
    let (subject, sid, reply, headers_len, len) = match words[..] {
        ["INFO", ..] | ["PING"] => return Some((line.len() + 1, None)),
        ["MSG", subject, sid, ref reply @ .., len] => (subject, sid, reply, "0", len),
        ["HMSG", subject, sid, ref reply @ .., headers_len, len] => {
            (subject, sid, reply, headers_len, len)
        }
        _ => panic!("the server sent {line:?}"),
    };
    let [headers_len, len] = [headers_len, len].map(|word| word.parse::<usize>().unwrap());
    let body = rest.get(..len + 2)?;
    let number = if sid == "inbox" { subject.rsplit('.').next()? } else { sid };
    let frame = Frame {
        number: number.parse().unwrap(),
        reply: reply.concat(),
        headers: body[..headers_len].into(),
        payload: body[headers_len..len].into(),
    };
    Some((line.len() + 1 + body.len(), Some(frame)))
}

impl Frame {
    pub fn is_shutdown(&self) -> bool {
        self.headers.starts_with("NATS/1.0 409 Server Shutdown\r\n")
    }

    pub fn status(&self) -> Option<&str> {
        self.headers.strip_prefix("NATS/1.0 ").map(|rest| &rest[..3])
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    /// Null if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.payload).unwrap_or_default()
    }

    /// Of a delivery: how many its message has had, and the message's sequence.
    pub fn attempt(&self) -> (u64, u64) {
        let mut numbers = self.reply.split('.').skip(4).map(|token| token.parse().unwrap());
        (numbers.next().unwrap(), numbers.next().unwrap())
    }
}
