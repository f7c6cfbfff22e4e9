//! As much HTTP/1.1 as monitoring needs. Bytes go in and bytes come out; the socket is elsewhere.

use std::borrow::Cow;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimePrinter;
use percent_encoding::percent_decode_str;
use serde::Serialize;

use super::json::{finish, indent};

/// Room for the cookies and tokens that a proxy may pass on.
pub const REQUEST_BYTES_MAX: usize = 32 << 10;
const HEADERS_MAX: usize = 128;
/// A page may load only our own files, and its script cannot turn text into markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
                              img-src 'self'; connect-src 'self'; base-uri 'none'; \
                              form-action 'none'; frame-ancestors 'none'; \
                              require-trusted-types-for 'script'; trusted-types 'none'";

/// One connection. It holds one answer at a time, and takes no input until that has been sent.
#[derive(Default)]
pub struct Session {
    input: Vec<u8>,
    /// Whether `input` may hold a whole request.
    unparsed: bool,
    output: Vec<u8>,
    closing: bool,
}

/// What a session waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// At most this many more bytes.
    Input(usize),
    Answer,
    Send,
    Close,
}

impl Session {
    pub fn need(&self) -> Need {
        if !self.output.is_empty() {
            Need::Send
        } else if self.closing {
            Need::Close
        } else if self.unparsed {
            Need::Answer
        } else {
            Need::Input(REQUEST_BYTES_MAX - self.input.len())
        }
    }

    pub fn receive(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
        self.unparsed = true;
    }

    /// Answers the first request, if all of it has come.
    pub fn answer(&mut self, now: Timestamp, respond: impl FnOnce(&Request) -> Response) {
        let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
        let mut head = httparse::Request::new(&mut headers);
        let (response, length) = match head.parse(&self.input) {
            Ok(httparse::Status::Complete(length)) if length <= REQUEST_BYTES_MAX => {
                self.closing = is_last(&head);
                let response = match (head.method, head.path) {
                    (Some("GET" | "HEAD"), Some(target)) => respond(&Request::new(target)),
                    _ => Response::text(Status::MethodNotAllowed, "only GET and HEAD are served"),
                };
                (response, length)
            }
            Ok(httparse::Status::Partial) if self.input.len() < REQUEST_BYTES_MAX => {
                self.unparsed = false;
                return;
            }
            Ok(_) | Err(httparse::Error::TooManyHeaders) => {
                self.closing = true;
                (Response::text(Status::TooLarge, "the request is too large"), self.input.len())
            }
            Err(error) => {
                self.closing = true;
                (Response::text(Status::BadRequest, &error.to_string()), self.input.len())
            }
        };
        self.output = response.head(now, self.closing).into_bytes();
        if head.method != Some("HEAD") {
            self.output.extend_from_slice(response.body.as_bytes());
        }
        self.input.drain(..length);
        self.unparsed = !self.input.is_empty();
    }

    pub fn take_output(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.output)
    }
}

/// Bodies are never read, so one ends the connection lest it be taken for the next request.
fn is_last(head: &httparse::Request) -> bool {
    let ends = |header: &httparse::Header| match header.name.to_ascii_lowercase().as_str() {
        "connection" => (header.value.split(|&byte| byte == b','))
            .any(|token| token.trim_ascii().eq_ignore_ascii_case(b"close")),
        "content-length" => header.value != b"0",
        "transfer-encoding" => true,
        _ => false,
    };
    head.version != Some(1) || head.headers.iter().any(ends)
}

pub struct Request<'a> {
    pub path: Cow<'a, str>,
    query: &'a str,
}

impl<'a> Request<'a> {
    fn new(target: &'a str) -> Self {
        let (mut path, query) = target.split_once('?').unwrap_or((target, ""));
        // A proxy may send the whole URL.
        if let Some(url) = path.strip_prefix("http://").or(path.strip_prefix("https://")) {
            path = url.find('/').map_or("/", |start| &url[start..]);
        }
        Self { path: percent_decode_str(path).decode_utf8_lossy(), query }
    }

    /// An empty value counts as none.
    pub fn parameter(&self, name: &str) -> Option<Cow<'a, str>> {
        let (_, value) =
            form_urlencoded::parse(self.query.as_bytes()).find(|(key, _)| key == name)?;
        (!value.is_empty()).then_some(value)
    }

    /// Empty unless it is given.
    pub fn text(&self, name: &str) -> String {
        self.parameter(name).unwrap_or_default().into()
    }

    /// Whether `subs` asks for subjects, and whether for details.
    pub fn listing(&self) -> Result<(bool, bool), String> {
        let is_detailed = self.text("subs").eq_ignore_ascii_case("detail");
        Ok((!is_detailed && self.switch("subs")?, is_detailed))
    }

    /// Spelled as Go allows, and off unless it is given. The error is for the client.
    pub fn switch(&self, name: &str) -> Result<bool, String> {
        match self.parameter(name).as_deref() {
            Some("1" | "t" | "T" | "true" | "True" | "TRUE") => Ok(true),
            Some("0" | "f" | "F" | "false" | "False" | "FALSE") | None => Ok(false),
            Some(value) => Err(format!("Error decoding boolean for '{name}': {value:?}")),
        }
    }

    /// Zero unless it is given.
    pub fn number(&self, name: &str) -> Result<i64, String> {
        let Some(value) = self.parameter(name) else { return Ok(0) };
        value.parse().map_err(|_| format!("Error decoding int for '{name}': {value:?}"))
    }

    /// For a number that cannot be negative, and whose zero is not its default.
    pub fn count(&self, name: &str) -> Result<Option<u64>, String> {
        let Some(value) = self.parameter(name) else { return Ok(None) };
        let count =
            value.parse().map_err(|_| format!("'{name}' must be a whole number: {value:?}"))?;
        Ok(Some(count))
    }
}

pub struct Response {
    status: Status,
    content_type: &'static str,
    body: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Ok,
    BadRequest,
    NotFound,
    MethodNotAllowed,
    TooLarge,
    InternalError,
    Unavailable,
}

impl Response {
    pub const JSON: &str = "application/json";
    pub const HTML: &str = "text/html; charset=utf-8";

    pub fn text(status: Status, line: &str) -> Self {
        Self { status, content_type: "text/plain; charset=utf-8", body: format!("{line}\n") }
    }

    pub fn of(content_type: &'static str, body: String) -> Self {
        Self { status: Status::Ok, content_type, body }
    }

    pub fn json(status: Status, value: &impl Serialize) -> Self {
        Self { status, content_type: Self::JSON, body: finish(value).to_string() }
    }

    pub fn indented_json(value: &impl Serialize) -> Self {
        let compact = serde_json::to_string(value).expect("every key is a string");
        Self { status: Status::Ok, content_type: Self::JSON, body: indent(&compact) }
    }

    /// As JSONP, if it is JSON. Only a name will do as the callback, or a link could make the port
    /// serve any script.
    pub fn padded(self, callback: &str) -> Self {
        if self.content_type != Self::JSON {
            self
        } else if callback.bytes().all(|it| it.is_ascii_alphanumeric() || b"_$.".contains(&it)) {
            let body = format!("{callback}({})", self.body);
            Self { content_type: "application/javascript", body, ..self }
        } else {
            Self::text(Status::BadRequest, "'callback' must be the name of a function")
        }
    }

    fn head(&self, now: Timestamp, closing: bool) -> String {
        let status = match self.status {
            Status::Ok => "200 OK",
            Status::BadRequest => "400 Bad Request",
            Status::NotFound => "404 Not Found",
            Status::MethodNotAllowed => "405 Method Not Allowed",
            Status::TooLarge => "431 Request Header Fields Too Large",
            Status::InternalError => "500 Internal Server Error",
            Status::Unavailable => "503 Service Unavailable",
        };
        let mut head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {}\r\nContent-Length: {}\r\n\
             Access-Control-Allow-Origin: *\r\nX-Content-Type-Options: nosniff\r\n",
            self.content_type,
            self.body.len()
        );
        if let Ok(date) = DateTimePrinter::new().timestamp_to_rfc9110_string(&now) {
            head += &format!("Date: {date}\r\n");
        }
        if self.content_type == Self::HTML {
            head += &format!("Content-Security-Policy: {CONTENT_POLICY}\r\n");
        }
        if self.status == Status::MethodNotAllowed {
            head += "Allow: GET, HEAD\r\n";
        }
        if closing {
            head += "Connection: close\r\n";
        }
        head + "\r\n"
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Feeds `input` in pieces to a session that echoes paths. Returns its output, and whether it
    /// closed.
    fn exchange(mut input: &[u8], piece: usize) -> (String, bool) {
        let (mut session, mut output) = (Session::default(), Vec::new());
        loop {
            match session.need() {
                Need::Input(room) if !input.is_empty() => {
                    assert!(room > 0);
                    session.receive(input.split_off(..room.min(piece).min(input.len())).unwrap());
                }
                Need::Answer => session.answer(Timestamp::UNIX_EPOCH, |request| {
                    Response::text(Status::Ok, &request.path)
                }),
                Need::Send => output.extend(session.take_output()),
                need => return (String::from_utf8(output).unwrap(), need == Need::Close),
            }
        }
    }

    #[test]
    fn pipelined_requests_are_answered_in_order_however_they_are_split() {
        let head = "HTTP/1.1 200 OK\r\nContent-Type: text/plain; charset=utf-8\r\n\
                    Content-Length: 3\r\nAccess-Control-Allow-Origin: *\r\n\
                    X-Content-Type-Options: nosniff\r\nDate: Thu, 01 Jan 1970 00:00:00 GMT\r\n\r\n";
        let input = b"GET /%61?x HTTP/1.1\r\n\r\nHEAD /b HTTP/1.1\r\n\r\n\
                      GET http://host/c HTTP/1.1\r\nHost: host\r\n\r\n";
        for piece in 1..=input.len() {
            assert_eq!(exchange(input, piece), (format!("{head}/a\n{head}{head}/c\n"), false));
        }
    }

    #[test]
    fn each_kind_of_request_gets_one_answer_and_keeps_or_ends_the_connection() {
        let long = format!("GET /{}", "a".repeat(REQUEST_BYTES_MAX));
        let crowded = format!("GET / HTTP/1.1\r\n{}\r\n", "A: b\r\n".repeat(HEADERS_MAX + 1));
        for (request, status, closes) in [
            ("GET / HTTP/1.1\r\nContent-Length: 0\r\n\r\n", "200", false),
            ("GET / HTTP/1.0\r\n\r\n", "200", true),
            ("GET / HTTP/1.1\r\nCONNECTION: TE, Close\r\n\r\n", "200", true),
            ("GET / HTTP/1.1\r\nContent-Length: 18\r\n\r\nGET / HTTP/1.1\r\n\r\n", "200", true),
            ("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", "405", true),
            ("DELETE / HTTP/1.1\r\n\r\n", "405", false),
            ("CONNECT {}\r\nPING\r\n", "400", true),
            (&long, "431", true),
            (&crowded, "431", true),
        ] {
            let (output, closed) = exchange(request.as_bytes(), 4096);
            assert_eq!((&output[9..12], closed), (status, closes), "{request:.60}");
            assert_eq!(output.matches("HTTP/1.1").count(), 1);
            assert_eq!(output.contains("Connection: close"), closes);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn splitting_never_changes_the_answers(
            input in r"(GET /[a%?é]{0,4} HTTP/1\.[01]\r\n(A: b\r\n|\r\n|[\x00-\x7f]){1,3}){1,4}",
            piece in 1..9usize,
        ) {
            prop_assert_eq!(exchange(input.as_bytes(), piece), exchange(input.as_bytes(), 4096));
        }
    }
}
