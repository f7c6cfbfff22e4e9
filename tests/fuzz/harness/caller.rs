//! A client that sends what its script says, and holds the server to the protocol.

use memchr::memmem;
use serde_json::Value;

use super::script::line;
use super::server::Server;
use super::wire::Wire;
use crate::access::spec::Entrance;

pub struct Caller {
    pub wire: Wire,
    unread: Vec<u8>,
    /// Those of the messages that it has had.
    replies: Vec<Vec<u8>>,
    /// Every line and message, but for INFO and PING.
    pub transcript: Vec<u8>,
    login: &'static str,
}

pub struct Delivery {
    pub subject: Vec<u8>,
    pub payload: Vec<u8>,
}

impl Caller {
    /// It has said nothing.
    pub fn silent(server: &mut Server) -> Self {
        let (unread, replies, transcript) = Default::default();
        Self { wire: server.connect(Entrance::Client), unread, replies, transcript, login: "" }
    }

    /// It listens to everything. A user's password is its name.
    pub fn new(server: &mut Server, login: &'static str) -> Self {
        let mut caller = Self { login, ..Self::silent(server) };
        let options = r#""verbose":false,"pedantic":false,"echo":false,"headers":true"#;
        let login = format!(r#""no_responders":true,"user":"{login}","pass":"{login}""#);
        caller.wire.write(format!("CONNECT {{{options},{login}}}\r\nSUB > all\r\n").as_bytes());
        caller.read(server);
        caller
    }

    /// Comes back, if it was closed.
    pub fn send(&mut self, server: &mut Server, bytes: &[u8]) -> Vec<Delivery> {
        if self.wire.is_closed() && !self.login.is_empty() {
            *self = Self::new(server, self.login);
        }
        self.wire.write(bytes);
        self.read(server)
    }

    /// `text` is a subject and perhaps a reply subject, a line feed, and a body.
    pub fn publish(&mut self, server: &mut Server, text: &[u8]) -> Vec<Delivery> {
        let (address, body) = line(text);
        let verb: &[u8] = if body.starts_with(b"NATS/") { b"HPUB " } else { b"PUB " };
        let reply: &[u8] = if address.contains(&b' ') { b"" } else { b" inbox" };
        self.send(server, &sized(&[verb, address, reply].concat(), body))
    }

    /// To the reply subject of a message, counted from the latest.
    pub fn answer(&mut self, server: &mut Server, back: usize, body: &[u8]) -> Vec<Delivery> {
        let Some(subject) = self.replies.iter().rev().nth(back) else { return Vec::new() };
        self.publish(server, &[subject, &b"\n"[..], body].concat())
    }

    /// Null if no JSON comes back.
    pub fn call(&mut self, server: &mut Server, verb: &str, request: &str) -> Value {
        let text = format!("$JS.API.{verb}\n{request}");
        json(&self.publish(server, text.as_bytes()))
    }

    /// Panics unless what has come is lines and messages that a client could read.
    pub fn read(&mut self, server: &mut Server) -> Vec<Delivery> {
        server.settle();
        self.unread.extend(self.wire.take());
        let (mut rest, mut deliveries) = (&self.unread[..], Vec::new());
        while let Some(end) = memchr::memchr(b'\n', rest) {
            let shown = || rest[..=end].escape_ascii();
            let line = rest[..end].strip_suffix(b"\r").unwrap_or_else(|| panic!("{}", shown()));
            let words = line.split(|byte| b" \t".contains(byte));
            let size = |word| str::from_utf8(word).ok().and_then(|it| it.parse::<usize>().ok());
            let (subject, reply, sizes) = match words.collect::<Vec<_>>()[..] {
                [b"INFO" | b"PING", ..] => {
                    rest = &rest[end + 1..];
                    continue;
                }
                [b"PONG" | b"+OK" | b"-ERR", ..] => {
                    self.transcript.extend(rest.split_off(..=end).expect("it is there"));
                    continue;
                }
                [b"MSG", subject, _, all] => (subject, None, Some(0).zip(size(all))),
                [b"MSG", subject, _, to, all] => (subject, Some(to), Some(0).zip(size(all))),
                [b"HMSG", subject, _, head, all] => (subject, None, size(head).zip(size(all))),
                [b"HMSG", subject, _, to, head, all] => {
                    (subject, Some(to), size(head).zip(size(all)))
                }
                _ => panic!("the server sent the line {}", shown()),
            };
            let sizes = sizes.filter(|(head, all)| head <= all && !subject.is_empty());
            let (head, all) = sizes.unwrap_or_else(|| panic!("the server sent {}", shown()));
            let Some(body) = rest.get(end + 1..end + all + 3) else { break };
            assert!(body.ends_with(b"\r\n"), "a message outruns its line, {}", shown());
            self.replies.extend(reply.filter(|it| !it.is_empty()).map(Vec::from));
            deliveries.push(Delivery { subject: subject.into(), payload: body[head..all].into() });
            self.transcript.extend(rest.split_off(..end + all + 3).expect("it is there"));
        }
        self.unread = rest.into();
        deliveries
    }
}

/// The answer among them.
pub fn json(deliveries: &[Delivery]) -> Value {
    let answer = deliveries.iter().rfind(|it| it.subject == b"inbox");
    answer.and_then(|it| serde_json::from_slice(&it.payload).ok()).unwrap_or_default()
}

/// A message of any protocol, whose line lacks its sizes. Those that start with H have two.
pub fn sized(line: &[u8], body: &[u8]) -> Vec<u8> {
    let headers_len = memmem::find(body, b"\r\n\r\n").map_or(body.len(), |end| end + 4);
    let sizes = match line.first() {
        Some(b'H') => format!(" {headers_len} {}\r\n", body.len()),
        _ => format!(" {}\r\n", body.len()),
    };
    [line, sizes.as_bytes(), body, b"\r\n"].concat()
}
