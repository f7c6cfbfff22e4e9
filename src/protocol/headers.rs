//! Reads and rewrites a message's headers.
//!
//! A publisher may send any bytes as headers, and clients differ in what they make of them. So a
//! header is removed under every spelling that some client would accept.

use super::Message;

/// Tells a service who is asking. Only the server may set it.
pub const REQUEST_INFO: &str = "Nats-Request-Info";
const VERSION: &[u8] = b"NATS/1.0";

/// The names and values, in order.
pub fn fields<'a>(message: &Message<'a>) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
    lines(message).skip(1).filter_map(|line| {
        let (name, value) = line.split_at(memchr::memchr(b':', line)?);
        Some((name, value[1..].trim_ascii()))
    })
}

/// The other subjects on which a message has a stream store or remove something.
pub fn destinations<'a>(message: &Message<'a>) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let is_stop = fields(message).any(|it| it == (b"Nats-Schedule-Next", b"purge"));
    let names_one =
        move |name| name == b"Nats-Schedule-Target" || is_stop && name == b"Nats-Scheduler";
    fields(message).filter(move |&(name, _)| names_one(name)).map(|(_, subject)| subject)
}

/// The message without any header called `name`, or `None` if it has none.
#[inline]
pub fn without<'a>(
    message: &Message<'a>,
    name: &str,
    room: &'a mut Vec<u8>,
) -> Option<Message<'a>> {
    if message.headers_len == 0 || !lines(message).any(|line| sets(line, name)) {
        return None;
    }
    copy_others(message, name, room);
    Some(finish(message, room))
}

/// The message with `value` as the only one of the header `name`.
pub fn with<'a>(
    message: &Message<'a>,
    name: &str,
    value: &[u8],
    room: &'a mut Vec<u8>,
) -> Message<'a> {
    copy_others(message, name, room);
    for part in [name.as_bytes(), b": ", value, b"\r\n"] {
        room.extend_from_slice(part);
    }
    finish(message, room)
}

/// Those that are not blank, without their endings.
fn lines<'a>(message: &Message<'a>) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let lines = message.body[..message.headers_len].split(|&byte| byte == b'\n');
    let lines = lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    lines.filter(|line| !line.trim_ascii().is_empty())
}

fn sets(line: &[u8], name: &str) -> bool {
    line.len() > name.len()
        && line.split(|&byte| byte == b'\r').any(|piece| {
            let found = piece.split(|&byte| byte == b':').next().unwrap_or_default();
            found.trim_ascii().eq_ignore_ascii_case(name.as_bytes())
        })
}

fn copy_others(message: &Message, name: &str, room: &mut Vec<u8>) {
    room.clear();
    let mut lines = lines(message).peekable();
    let status = lines.next_if(|line| line.starts_with(VERSION) && !sets(line, name));
    room.extend_from_slice(status.unwrap_or(VERSION));
    room.extend_from_slice(b"\r\n");
    let mut is_dropped = false;
    for line in lines {
        let is_continuation = matches!(line[0], b' ' | b'\t');
        is_dropped = sets(line, name) || is_dropped && is_continuation;
        if !is_dropped {
            room.extend_from_slice(line);
            room.extend_from_slice(b"\r\n");
        }
    }
}

fn finish<'a>(message: &Message<'a>, room: &'a mut Vec<u8>) -> Message<'a> {
    room.extend_from_slice(b"\r\n");
    let headers_len = room.len();
    room.extend_from_slice(&message.body[message.headers_len..]);
    Message { body: room, headers_len, owner: None, ..*message }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `body` ends in a payload of two bytes.
    fn message(body: &str) -> Message<'_> {
        Message { body: body.as_bytes(), headers_len: body.len() - 2, ..Message::default() }
    }

    #[test]
    fn a_header_is_removed_under_every_spelling() {
        for body in [
            "NATS/1.0\r\nWho: me\r\nA: b\r\n\r\nhi",
            "NATS/1.0\r\nwHO:me\r\nA: b\r\nWho: again\r\n\r\nhi",
            "NATS/1.0\r\nA: b\nWho : me\r\n and more\r\n\r\nhi",
            "NATS/1.0\r\nA: b\r\n\r\n Who: me\r\n\r\nhi",
            "NATS/1.0\r\nA: b\r\nC: d\rWho: me\r\n\r\nhi",
            "Who: me\r\nA: bhi",
        ] {
            let expected = message("NATS/1.0\r\nA: b\r\n\r\nhi");
            assert_eq!(without(&message(body), "Who", &mut Vec::new()), Some(expected), "{body:?}");
        }
        let others = message("NATS/1.0\r\nWhom: me\r\nA: Who: me\r\n\r\nhi");
        assert_eq!(without(&others, "Who", &mut Vec::new()), None);
    }

    #[test]
    fn a_header_is_set_once_where_clients_will_find_it() {
        for (body, expected) in [
            ("hi", "NATS/1.0\r\nWho: you\r\n\r\nhi"),
            ("NATS/1.0 100\r\nwho: me\r\n\r\nhi", "NATS/1.0 100\r\nWho: you\r\n\r\nhi"),
            ("NATS/1.0\r\n\r\nA: b\r\n\r\nhi", "NATS/1.0\r\nA: b\r\nWho: you\r\n\r\nhi"),
        ] {
            assert_eq!(with(&message(body), "Who", b"you", &mut Vec::new()), message(expected));
        }
    }
}
