//! Finds the first operation in some bytes, without copying them or keeping any state.

use memchr::memchr;

use super::{ClientError, Message};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op<'a> {
    Publish(Message<'a>),
    Subscribe {
        subject: &'a [u8],
        queue: Option<&'a [u8]>,
        sid: &'a [u8],
    },
    /// Ends the subscription once it has had `max` messages in all.
    Unsubscribe {
        sid: &'a [u8],
        max: u64,
    },
    Connect(&'a [u8]),
    Info(&'a [u8]),
    Ping,
    Pong,
    Ok,
    Err(&'a [u8]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parsed<'a> {
    /// An operation, and its length.
    Op(Op<'a>, usize),
    NeedsLineEnd,
    /// The operation is this long in all.
    NeedsLength(usize),
}

/// What a connection may say.
#[derive(Clone, Copy, Debug)]
pub struct Syntax {
    pub max_control_line: usize,
    pub max_payload: usize,
    pub headers: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Pub,
    Hpub,
    Sub,
    Unsub,
    Ping,
    Pong,
    Connect,
    Info,
    Ok,
    Err,
}

/// A trailing space stands for a blank that must follow.
const VERBS: [(&[u8], Verb); 10] = [
    (b"PUB ", Verb::Pub),
    (b"HPUB ", Verb::Hpub),
    (b"SUB ", Verb::Sub),
    (b"UNSUB ", Verb::Unsub),
    (b"PING", Verb::Ping),
    (b"PONG", Verb::Pong),
    (b"CONNECT", Verb::Connect),
    (b"INFO", Verb::Info),
    (b"+OK", Verb::Ok),
    (b"-ERR ", Verb::Err),
];
const SIZE_DIGITS_MAX: usize = 9;

/// Parses any operation. Wrong input is refused as soon as it is wrong, line end or not.
pub fn parse<'a>(input: &'a [u8], syntax: &Syntax) -> Result<Parsed<'a>, ClientError> {
    let Some((verb, verb_len)) = verb(input)? else { return Ok(Parsed::NeedsLineEnd) };
    let rest = &input[verb_len..];
    let line_end = memchr(b'\n', rest);
    let line = &rest[..line_end.unwrap_or(rest.len())];
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    let (blanks, arguments) =
        line.split_at(line.iter().take_while(|&&byte| is_blank(byte)).count());
    if arguments.len().max(blanks.len()) > syntax.max_control_line {
        return Err(ClientError::ControlLineTooLong(syntax.max_control_line));
    }
    let Some(line_end) = line_end else { return Ok(Parsed::NeedsLineEnd) };
    let line_len = verb_len + line_end + 1;

    let op = match verb {
        Verb::Pub | Verb::Hpub => return publish(verb, arguments, input, line_len, syntax),
        Verb::Sub => match words(arguments, is_blank_or_return) {
            ([subject, sid, ..], 2) => Op::Subscribe { subject, queue: None, sid },
            ([subject, queue, sid, _], 3) => Op::Subscribe { subject, queue: Some(queue), sid },
            _ => return Err(ClientError::ArgumentCount("SUB")),
        },
        Verb::Unsub => match words(arguments, is_blank_or_return) {
            // To nats-server a maximum that is no number is no maximum.
            ([sid, max, ..], 1 | 2) => Op::Unsubscribe { sid, max: size(max).unwrap_or(0) as u64 },
            _ => return Err(ClientError::ArgumentCount("UNSUB")),
        },
        Verb::Ping => Op::Ping,
        Verb::Pong => Op::Pong,
        Verb::Connect => Op::Connect(arguments),
        Verb::Info => Op::Info(arguments),
        Verb::Ok => Op::Ok,
        Verb::Err => Op::Err(arguments),
    };
    Ok(Parsed::Op(op, line_len))
}

fn verb(input: &[u8]) -> Result<Option<(Verb, usize)>, ClientError> {
    let fold = |byte: &u8| if *byte == b'\t' { b' ' } else { byte.to_ascii_uppercase() };
    let mut longest = 0;
    for (name, verb) in VERBS {
        let agreed = name.iter().zip(input).take_while(|(want, got)| **want == fold(got)).count();
        if agreed == name.len() {
            return Ok(Some((verb, agreed)));
        }
        longest = longest.max(agreed);
    }
    // Only the first wrong byte is quoted: what follows a mistyped CONNECT is a password.
    match input.get(..=longest) {
        Some(wrong) => Err(ClientError::UnknownOperation(wrong.into())),
        None => Ok(None),
    }
}

fn publish<'a>(
    verb: Verb,
    arguments: &'a [u8],
    input: &'a [u8],
    line_len: usize,
    syntax: &Syntax,
) -> Result<Parsed<'a>, ClientError> {
    let name = if verb == Verb::Pub { "PUB" } else { "HPUB" };
    if verb == Verb::Hpub && !syntax.headers {
        return Err(ClientError::HeadersNotSupported);
    }
    let (none, zero): (&[u8], &[u8]) = (b"", b"0");
    let (subject, reply, headers_len, body_len) = match (verb, words(arguments, is_blank)) {
        (Verb::Pub, ([subject, body, ..], 2)) => (subject, none, zero, body),
        (Verb::Pub, ([subject, reply, body, _], 3)) => (subject, reply, zero, body),
        (Verb::Hpub, ([subject, headers, body, _], 3)) => (subject, none, headers, body),
        (Verb::Hpub, ([subject, reply, headers, body], 4)) => (subject, reply, headers, body),
        _ => return Err(ClientError::ArgumentCount(name)),
    };
    let (headers_len, body_len) =
        size(headers_len).zip(size(body_len)).ok_or(ClientError::BadSize(name))?;
    if headers_len > body_len {
        return Err(ClientError::HeadersTooLong);
    }
    if body_len > syntax.max_payload {
        return Err(ClientError::PayloadTooLarge { size: body_len, limit: syntax.max_payload });
    }
    let body_end = line_len + body_len;
    match input.get(body_end..).unwrap_or_default() {
        [b'\r', b'\n', ..] => {
            let body = &input[line_len..body_end];
            let message = Message { subject, reply, body, headers_len, ..Message::default() };
            Ok(Parsed::Op(Op::Publish(message), body_end + 2))
        }
        [] | [b'\r'] => Ok(Parsed::NeedsLength(body_end + 2)),
        _ => Err(ClientError::UnterminatedPayload(body_len)),
    }
}

/// Parses a whole, valid PUB as client libraries write it, and leaves all else to [`parse`].
#[inline(always)]
pub fn parse_common_publish<'a>(input: &'a [u8], syntax: &Syntax) -> Option<(Message<'a>, usize)> {
    let arguments = input.strip_prefix(b"PUB ")?;
    let (subject, rest) = spaced_word(arguments)?;
    let (reply, (body_len, rest)) = match last_size(rest) {
        Some(size) => (&[][..], size),
        None => {
            let (reply, rest) = spaced_word(rest)?;
            (reply, last_size(rest)?)
        }
    };
    if arguments.len() - rest.len() - 2 > syntax.max_control_line || body_len > syntax.max_payload {
        return None;
    }
    let (body, rest) = rest.split_at_checked(body_len)?;
    let rest = rest.strip_prefix(b"\r\n")?;
    Some((Message { subject, reply, body, ..Message::default() }, input.len() - rest.len()))
}

/// Splits off a word that one space ends, looking at eight bytes at a time.
#[inline(always)]
fn spaced_word(input: &[u8]) -> Option<(&[u8], &[u8])> {
    const EACH: u64 = u64::from_ne_bytes([1; 8]);
    let mut end = 0;
    loop {
        let bytes = u64::from_le_bytes(*input.get(end..)?.first_chunk()?);
        // The lowest set bit marks the first byte that is a space or below.
        let stops = bytes.wrapping_sub(EACH * 0x21) & !bytes & (EACH * 0x80);
        if stops != 0 {
            end += stops.trailing_zeros() as usize / 8;
            let (word, rest) = input.split_at(end);
            return rest.strip_prefix(b" ").filter(|_| end > 0).map(|rest| (word, rest));
        }
        end += 8;
    }
}

/// Splits off a size and the CRLF after it.
#[inline(always)]
fn last_size(input: &[u8]) -> Option<(usize, &[u8])> {
    let mut size = 0;
    for (index, &byte) in input.iter().enumerate().take(SIZE_DIGITS_MAX + 1) {
        if !byte.is_ascii_digit() {
            return input[index..]
                .strip_prefix(b"\r\n")
                .filter(|_| index > 0)
                .map(|rest| (size, rest));
        }
        size = size * 10 + usize::from(byte - b'0');
    }
    None
}

#[inline]
pub(super) fn size(word: &[u8]) -> Option<usize> {
    let valid = (1..=SIZE_DIGITS_MAX).contains(&word.len()) && word.iter().all(u8::is_ascii_digit);
    valid.then(|| word.iter().fold(0, |size, digit| size * 10 + usize::from(digit - b'0')))
}

/// The first four words, and how many there are in all.
fn words(line: &[u8], separates: impl Fn(u8) -> bool) -> ([&[u8]; 4], usize) {
    let (mut words, mut count) = ([&[][..]; 4], 0);
    for word in line.split(|&byte| separates(byte)).filter(|word| !word.is_empty()) {
        if let Some(place) = words.get_mut(count) {
            *place = word;
        }
        count += 1;
    }
    (words, count)
}

#[inline]
pub(super) fn is_blank(byte: u8) -> bool {
    byte == b' ' || byte == b'\t'
}

fn is_blank_or_return(byte: u8) -> bool {
    is_blank(byte) || byte == b'\r'
}
