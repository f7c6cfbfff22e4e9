//! Finds a peer's first operation in some bytes, without copying them or keeping any state.

use memchr::{memchr, memchr_iter};

use super::{Cue, Dialect, Frame, InterestLine, Malformed, Op, Syntax, ack_tokens};
use crate::protocol::Message;
use crate::protocol::parser::{is_blank, size};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parsed<'a> {
    /// An operation, and its length.
    Op(Op<'a>, usize),
    NeedsLineEnd,
    /// The operation is this long in all.
    NeedsLength(usize),
}

#[derive(Clone, Copy)]
enum Verb {
    Message { has_origin: bool, has_headers_len: bool },
    Interest { has_origin: bool, is_wanted: bool },
    Cue(Cue),
    NumberedCue(fn(u64) -> Cue),
    Info,
    Connect,
    Ping,
    Pong,
    Err,
    Aside,
}

const PLAIN: Verb = Verb::Message { has_origin: false, has_headers_len: false };
const HEADED: Verb = Verb::Message { has_origin: false, has_headers_len: true };
/// `CONNECT`.
const VERB_LEN_MAX: usize = 7;

#[inline(always)]
pub fn parse<'a>(input: &'a [u8], syntax: &Syntax) -> Result<Parsed<'a>, Malformed> {
    let (verb, verb_len) = match (input.first_chunk(), syntax.dialect) {
        (Some(b"LMSG "), Dialect::Leaf) => (PLAIN, 4),
        (Some(b"RMSG "), Dialect::Route { .. } | Dialect::Gateway) => (PLAIN, 4),
        _ => match verb(input, syntax.dialect)? {
            Some(found) => found,
            None => return Ok(Parsed::NeedsLineEnd),
        },
    };
    if !syntax.is_established && matches!(verb, Verb::Message { .. } | Verb::Interest { .. }) {
        return Err(Malformed::Early);
    }
    let rest = &input[verb_len..];
    let line_end = memchr(b'\n', rest);
    let line = &rest[..line_end.unwrap_or(rest.len())];
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    if line.len() > syntax.line_max {
        return Err(Malformed::LineTooLong(syntax.line_max));
    }
    let Some(line_end) = line_end else { return Ok(Parsed::NeedsLineEnd) };
    let line_len = verb_len + line_end + 1;

    let op = match verb {
        Verb::Message { has_origin, has_headers_len } => {
            let (frame, body_len) = head(Words(line), has_origin, has_headers_len, syntax.dialect)
                .ok_or_else(|| Malformed::MessageLine(line.trim_ascii().into()))?;
            return with_body(frame, body_len, input, line_len, syntax);
        }
        Verb::Interest { has_origin, is_wanted } => {
            let interest = interest(Words(line), has_origin, is_wanted, syntax.dialect);
            Op::Interest(interest.ok_or_else(|| Malformed::Interest(line.trim_ascii().into()))?)
        }
        Verb::Cue(cue) => Op::Cue(cue),
        Verb::NumberedCue(cue) => {
            let number = str::from_utf8(line.trim_ascii()).ok().and_then(|it| it.parse().ok());
            Op::Cue(cue(number.ok_or_else(|| Malformed::Cue(line.trim_ascii().into()))?))
        }
        Verb::Info => Op::Info(line.trim_ascii()),
        Verb::Connect => Op::Connect(line.trim_ascii()),
        Verb::Ping => Op::Ping,
        Verb::Pong => Op::Pong,
        Verb::Err => match line.trim_ascii() {
            [b'\'', text @ .., b'\''] | text => Op::Err(text),
        },
        Verb::Aside => Op::Aside(input[..line_len].trim_ascii()),
    };
    Ok(Parsed::Op(op, line_len))
}

/// `None` if it may not all be here yet.
fn verb(input: &[u8], dialect: Dialect) -> Result<Option<(Verb, usize)>, Malformed> {
    let start = &input[..input.len().min(VERB_LEN_MAX + 1)];
    // No more than a verb is quoted: what follows a mistyped CONNECT is a password.
    let unknown = |word: &[u8]| Malformed::UnknownOperation(word.into());
    let Some(length) = start.iter().position(|byte| b" \t\r\n{".contains(byte)) else {
        return if start.len() > VERB_LEN_MAX { Err(unknown(start)) } else { Ok(None) };
    };
    let mut name = [0; VERB_LEN_MAX];
    name[..length].copy_from_slice(&start[..length]);
    name.make_ascii_uppercase();
    let (is_leaf, is_route) = (dialect == Dialect::Leaf, dialect.is_route());
    let verb = match &name[..length] {
        b"HMSG" => HEADED,
        b"RMSG" if !is_leaf => PLAIN,
        b"LMSG" if is_leaf => PLAIN,
        b"LMSG" if is_route => Verb::Message { has_origin: true, has_headers_len: true },
        b"RS+" if !is_leaf => Verb::Interest { has_origin: false, is_wanted: true },
        b"RS-" if !is_leaf => Verb::Interest { has_origin: false, is_wanted: false },
        b"LS+" if is_leaf || is_route => Verb::Interest { has_origin: is_route, is_wanted: true },
        b"LS-" if is_leaf || is_route => {
            Verb::Interest { has_origin: dialect.names_origin_in_withdrawal(), is_wanted: false }
        }
        b"BEGIN" if is_route => Verb::Cue(Cue::Begin),
        b"END" if is_route => Verb::Cue(Cue::End),
        b"RUN" if is_route => Verb::NumberedCue(Cue::Run),
        b"WAIT" if is_route => Verb::NumberedCue(Cue::Wait),
        b"INFO" => Verb::Info,
        b"CONNECT" => Verb::Connect,
        b"PING" => Verb::Ping,
        b"PONG" => Verb::Pong,
        b"-ERR" => Verb::Err,
        b"+OK" => Verb::Aside,
        b"A+" | b"A-" if !is_leaf => Verb::Aside,
        _ => return Err(unknown(&start[..length])),
    };
    Ok(Some((verb, length)))
}

/// A frame that lacks its body, and the length of that.
#[inline(always)]
fn head(
    mut words: Words<'_>,
    has_origin: bool,
    has_headers_len: bool,
    dialect: Dialect,
) -> Option<(Frame<'_>, usize)> {
    let body_len = size(words.pop_last()?)?;
    let headers_len = if has_headers_len { size(words.pop_last()?)? } else { 0 };
    let origin = words.pop_if(has_origin)?;
    let account = words.pop_if(dialect.names_account())?;
    let subject = words.pop()?;
    let (reply, queues) = match (words.pop().unwrap_or_default(), words.rest()) {
        (reply, []) => (reply, &[][..]),
        (b"+", _) => (words.pop()?, words.rest()),
        (b"|", queues) => (&[][..], queues),
        _ => return None,
    };
    let (reply, shown) = ack_tokens(reply).and_then(|it| cut(reply, it)).unwrap_or((reply, &[]));
    let message = Message { subject, shown, reply, headers_len, ..Message::default() };
    (headers_len <= body_len).then_some((Frame { origin, account, queues, message }, body_len))
}

/// Parts an ack subject from the stored subject behind it.
fn cut<'a>(reply: &'a [u8], tokens: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    // Names may hold an `@`. In both forms of the subject, they are over by the seventh token.
    let numbers = &tokens[memchr_iter(b'.', tokens).nth(5)?..];
    let shown = &numbers[memchr(b'@', numbers)? + 1..];
    (!shown.is_empty()).then(|| (&reply[..reply.len() - shown.len() - 1], shown))
}

#[inline(always)]
fn with_body<'a>(
    mut frame: Frame<'a>,
    body_len: usize,
    input: &'a [u8],
    line_len: usize,
    syntax: &Syntax,
) -> Result<Parsed<'a>, Malformed> {
    if body_len > syntax.payload_max {
        return Err(Malformed::PayloadTooLarge { size: body_len, limit: syntax.payload_max });
    }
    let body_end = line_len + body_len;
    match input.get(body_end..).unwrap_or_default() {
        [b'\r', b'\n', ..] => {
            frame.message.body = &input[line_len..body_end];
            Ok(Parsed::Op(Op::Message(frame), body_end + 2))
        }
        [] | [b'\r'] => Ok(Parsed::NeedsLength(body_end + 2)),
        _ => Err(Malformed::UnterminatedPayload(body_len)),
    }
}

fn interest(
    mut words: Words<'_>,
    has_origin: bool,
    is_wanted: bool,
    dialect: Dialect,
) -> Option<InterestLine<'_>> {
    let origin = words.pop_if(has_origin)?;
    let account = words.pop_if(dialect.names_account())?;
    let (pattern, queue) = (words.pop()?, words.pop());
    let weight = if is_wanted && queue.is_some() { size(words.pop()?)? } else { is_wanted.into() };
    let line = InterestLine { origin, account, pattern, queue, weight: weight as u32 };
    words.rest().is_empty().then_some(line)
}

/// What is left of a line.
struct Words<'a>(&'a [u8]);

impl<'a> Words<'a> {
    #[inline(always)]
    fn pop(&mut self) -> Option<&'a [u8]> {
        let line = &self.0[self.0.iter().position(|&byte| !is_blank(byte))?..];
        let end = line.iter().position(|&byte| is_blank(byte)).unwrap_or(line.len());
        self.0 = &line[end..];
        Some(&line[..end])
    }

    /// An empty word for a field that the line is not meant to have.
    #[inline(always)]
    fn pop_if(&mut self, is_expected: bool) -> Option<&'a [u8]> {
        if is_expected { self.pop() } else { Some(&[]) }
    }

    #[inline(always)]
    fn pop_last(&mut self) -> Option<&'a [u8]> {
        let line = &self.0[..=self.0.iter().rposition(|&byte| !is_blank(byte))?];
        let start = line.iter().rposition(|&byte| is_blank(byte))?;
        self.0 = &line[..start];
        Some(&line[start + 1..])
    }

    #[inline(always)]
    fn rest(&self) -> &'a [u8] {
        self.0.trim_ascii()
    }
}
