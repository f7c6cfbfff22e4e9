//! A delivered message, and payloads that show loss and damage.

use std::str;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    pub subject: String,
    pub sid: String,
    pub reply: Option<String>,
    pub headers: String,
    pub payload: Vec<u8>,
}

impl Message {
    /// `frame` is a whole MSG or HMSG.
    #[track_caller]
    pub(super) fn parse(frame: &[u8]) -> Self {
        let line_length = frame.iter().position(|&byte| byte == b'\n').unwrap() + 1;
        let (line, body) = frame.split_at(line_length);
        let line = String::from_utf8_lossy(line);
        let words: Vec<&str> = line.split_ascii_whitespace().collect();
        let (subject, sid, reply, header_size) = match words[..] {
            ["MSG", subject, sid, _] => (subject, sid, None, "0"),
            ["MSG", subject, sid, reply, _] => (subject, sid, Some(reply), "0"),
            ["HMSG", subject, sid, size, _] => (subject, sid, None, size),
            ["HMSG", subject, sid, reply, size, _] => (subject, sid, Some(reply), size),
            _ => panic!("expected a message, got {line:?}"),
        };
        let body = body.strip_suffix(b"\r\n").expect("a message ends with CRLF");
        let (headers, payload) = body.split_at(header_size.parse().unwrap());
        Self {
            subject: subject.into(),
            sid: sid.into(),
            reply: reply.map(String::from),
            headers: String::from_utf8_lossy(headers).into_owned(),
            payload: payload.to_vec(),
        }
    }

    /// The value of a header that it must have.
    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        let value = self.headers.lines().find_map(|it| it.strip_prefix(name)?.strip_prefix(": "));
        value.unwrap_or_else(|| panic!("no {name} in {:?}", self.headers))
    }

    pub fn is_no_responders(&self) -> bool {
        self.headers.starts_with("NATS/1.0 503\r\n")
    }
}

/// A payload of `size` bytes, or as few more as it takes, that starts with `number`.
pub fn numbered(number: usize, size: usize) -> Vec<u8> {
    let mut payload = number.to_string().into_bytes();
    payload.extend_from_slice(&vec![b'.'; size.saturating_sub(payload.len())]);
    payload
}

/// The number that [`numbered`] put in a message.
#[track_caller]
pub fn number_in(message: &Message) -> usize {
    let digits = message.payload.split(|&byte| byte == b'.').next().unwrap();
    str::from_utf8(digits).unwrap().parse().expect("a numbered payload")
}

/// Bytes whose period is prime, so that a misplaced buffer shows.
pub fn pattern(size: usize) -> Vec<u8> {
    (0..=250).cycle().take(size).collect()
}
