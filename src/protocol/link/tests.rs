//! Lines as nats-server spells them, round trips, splits and garbage.

use bytes::Bytes;
use fastrand::Rng;

use super::*;
use crate::protocol::{Consumer, Flow, Reader, Stop};

const POOLED: Dialect = Dialect::Route { names_account: true, names_origin_in_withdrawal: true };
const PINNED: Dialect = Dialect::Route { names_account: false, names_origin_in_withdrawal: true };
const OLD: Dialect = Dialect::Route { names_account: true, names_origin_in_withdrawal: false };
const DIALECTS: [Dialect; 4] = [Dialect::Leaf, POOLED, PINNED, Dialect::Gateway];

fn syntax(dialect: Dialect) -> Syntax {
    Syntax { dialect, is_established: true, line_max: 200, payload_max: 50_000 }
}

fn spell(op: &Op, dialect: Dialect) -> Vec<u8> {
    let mut room;
    let length = match op {
        Op::Message(frame) => {
            room = vec![0; frame.head_len_max() + frame.message.body.len() + 2];
            frame.write(dialect, &mut room).unwrap()
        }
        Op::Interest(line) => {
            room = vec![0; line.len_max()];
            line.write(dialect, &mut room)
        }
        _ => unreachable!("the wire spells the others"),
    };
    room[..length].into()
}

/// Its fields, with slashes between.
fn describe(op: &Op) -> String {
    let join = |fields: &[&[u8]]| String::from_utf8_lossy(&fields.join(&b'/')).into_owned();
    match *op {
        Op::Message(Frame { origin, account, queues, message }) => {
            let Message { subject, reply, shown, body, headers_len, .. } = message;
            let (headers, payload) = body.split_at(headers_len);
            join(&[origin, account, subject, reply, shown, queues, headers, payload])
        }
        Op::Interest(InterestLine { origin, account, pattern, queue, weight }) => {
            format!("{}/{weight}", join(&[origin, account, pattern, queue.unwrap_or_default()]))
        }
        Op::Info(text) | Op::Connect(text) | Op::Err(text) | Op::Aside(text) => join(&[text]),
        Op::Ping | Op::Pong | Op::Cue(_) => format!("{op:?}"),
    }
}

#[track_caller]
fn whole(input: &str, dialect: Dialect) -> Op<'_> {
    match parse(input.as_bytes(), &syntax(dialect)) {
        Ok(Parsed::Op(op, length)) if length == input.len() => op,
        other => panic!("{input:?} gave {other:?}"),
    }
}

#[test]
fn each_dialect_is_read_and_written_as_nats_server_spells_it() {
    for (dialect, line, fields) in [
        (Dialect::Leaf, "LMSG a 2\r\nhi", "//a/////hi"),
        (Dialect::Leaf, "LMSG a + 0\r\n", "//a/+////"),
        (Dialect::Leaf, "LMSG a + r q1 q2 2\r\nhi", "//a/r//q1 q2//hi"),
        (Dialect::Leaf, "HMSG a | q 1 3\r\nHhi", "//a///q/H/hi"),
        (POOLED, "RMSG $G a r 2\r\nhi", "/$G/a/r////hi"),
        (POOLED, "LMSG edge $G a 0 2\r\nhi", "edge/$G/a/////hi"),
        (PINNED, "LMSG edge a + r q 1 3\r\nHhi", "edge//a/r//q/H/hi"),
        (Dialect::Gateway, "HMSG A a r 1 1\r\nH", "/A/a/r///H/"),
        (Dialect::Leaf, "LS+ a.*", "//a.*//1"),
        (Dialect::Leaf, "LS+ a q 7", "//a/q/7"),
        (Dialect::Leaf, "LS- a q", "//a/q/0"),
        (POOLED, "RS+ $G a q 7", "/$G/a/q/7"),
        (POOLED, "LS+ edge $G a", "edge/$G/a//1"),
        (PINNED, "LS- edge a q", "edge//a/q/0"),
        (Dialect::Gateway, "RS- A a", "/A/a//0"),
    ] {
        let line = format!("{line}\r\n");
        let op = whole(&line, dialect);
        assert_eq!(describe(&op), fields, "{line:?}");
        assert_eq!(spell(&op, dialect), line.as_bytes(), "{line:?}");
    }
}

#[test]
fn an_older_route_withdraws_without_naming_the_origin() {
    assert_eq!(spell(&whole("LS- edge $G a\r\n", POOLED), OLD), b"LS- $G a\r\n");
    assert_eq!(describe(&whole("LS- $G a\r\n", OLD)), "/$G/a//0");
}

#[test]
fn the_stored_subject_follows_the_numbers_of_an_ack_subject() {
    for (reply, shown) in [
        ("$JS.ACK.S@1.C@2.1.2.3.4.5", "mail.ann@b.c"),
        ("$JS.ACK.hub.hash.S@1.C@2.1.2.3.4.5", "a"),
        ("$JS.ACK.hub.hash.S.C.1.2.3.4.5.token", "a"),
        ("_GR_.cccccc.ssssss.$JS.ACK.S.C.1.2.3.4.5", "a"),
        ("$JS.ACK.S@1.C.1.2.3.4.5", ""),
        ("in.b.o.x.1.2.3.4.5@a", ""),
    ] {
        let at = if shown.is_empty() { "" } else { "@" };
        let line = format!("LMSG in {reply}{at}{shown} 0\r\n\r\n");
        let op = whole(&line, Dialect::Leaf);
        assert_eq!(describe(&op), format!("//in/{reply}/{shown}///"));
        assert_eq!(spell(&op, Dialect::Leaf), line.as_bytes());
    }
}

#[test]
fn control_lines_may_be_loosely_spelled() {
    for (line, fields) in [
        ("INFO {\"a\":1} \r\n", "{\"a\":1}"),
        ("connect{}\n", "{}"),
        ("ping\r\n", "Ping"),
        ("-ERR 'it's over'\r\n", "it's over"),
        ("+OK\r\n", "+OK"),
        ("A- ACME\r\n", "A- ACME"),
        ("rmsg\tA  a\t0 \r\n\r\n", "/A/a/////"),
    ] {
        assert_eq!(describe(&whole(line, Dialect::Gateway)), fields);
    }
}

#[test]
fn what_is_wrong_is_named() {
    for (input, cause) in [
        ("RMSG $G a 0\r\n", r#"Unknown protocol operation, starting "RMSG""#),
        ("CONECT{\"pass\":", r#"Unknown protocol operation, starting "CONECT""#),
        ("LMSG 0\r\n", r#"Malformed message line: "0""#),
        ("LMSG a -1\r\n", r#"Malformed message line: "a -1""#),
        ("LMSG a b c 0\r\n", r#"Malformed message line: "a b c 0""#),
        ("HMSG a 2 1\r\n", r#"Malformed message line: "a 2 1""#),
        ("LMSG a 1\r\nab", "Malformed message: no CRLF after the 1 bytes announced"),
        ("LMSG a 50001\r\n", "maximum payload exceeded: 50001 vs 50000"),
        ("LS+ a q\r\n", r#"Malformed interest: "a q""#),
        ("LS- a q 1\r\n", r#"Malformed interest: "a q 1""#),
        (&format!("INFO {}", "x".repeat(200)), "maximum control line exceeded: longer than 200"),
    ] {
        assert_eq!(parse(input.as_bytes(), &syntax(Dialect::Leaf)).unwrap_err().to_string(), cause);
    }
    let stranger = Syntax { is_established: false, ..syntax(Dialect::Leaf) };
    for start in ["LMSG ", "HMSG ", "LS+ "] {
        assert_eq!(parse(start.as_bytes(), &stranger), Err(Malformed::Early));
    }
}

#[test]
fn a_subject_that_a_peer_would_split_is_not_written() {
    for (subject, reply) in [(&b"a\rb"[..], &b""[..]), (b"a", b"b\rc"), (b"a\tb", b"")] {
        let message = Message { subject, reply, ..Message::default() };
        assert_eq!(Frame { message, ..Frame::default() }.write(Dialect::Leaf, &mut [0; 99]), None);
    }
}

/// Notes each operation, and pauses after some.
struct Recorder(Syntax, Vec<String>, Rng);

impl Consumer for Recorder {
    type Error = Malformed;

    fn run(&mut self, input: &mut &[u8]) -> Result<Stop, Malformed> {
        loop {
            match parse(input, &self.0)? {
                Parsed::NeedsLineEnd => return Ok(Stop::NeedsLineEnd),
                Parsed::NeedsLength(length) => return Ok(Stop::NeedsLength(length)),
                Parsed::Op(op, length) => {
                    self.1.push(describe(&op));
                    *input = &input[length..];
                }
            }
            if self.2.u8(..4) == 0 {
                return Ok(Stop::Paused);
            }
        }
    }

    fn take_large(&mut self, unit: &Bytes) -> Result<Flow, Malformed> {
        self.run(&mut &unit[..]).map(|_| Flow::Continue)
    }
}

/// The operations up to the first fault, and whether there was one.
fn read(mut input: &[u8], dialect: Dialect, piece_max: usize, seed: u64) -> (Vec<String>, bool) {
    let mut recorder = Recorder(syntax(dialect), Vec::new(), Rng::with_seed(seed));
    let mut reader = Reader::default();
    loop {
        let length = recorder.2.usize(..=piece_max).min(input.len());
        match reader.feed(input.split_off(..length).unwrap(), &mut recorder) {
            Ok(Flow::Continue) if input.is_empty() => return (recorder.1, false),
            Ok(_) => {}
            Err(_) => return (recorder.1, true),
        }
    }
}

/// Some operations as bytes, and what they mean.
fn transcript(random: &mut Rng, dialect: Dialect) -> (Vec<u8>, Vec<String>) {
    const WORDS: [&[u8]; 7] = [b"a", b"+", b"|", b"7", b"q@1", "é.*".as_bytes(), b"a.longer.word"];
    let (mut bytes, mut meanings) = (Vec::new(), Vec::new());
    for _ in 0..8 {
        let [has_origin, has_reply, has_queue] = [(); 3].map(|()| random.bool());
        let mut word = |is_there| if is_there { WORDS[random.usize(..7)] } else { b"" };
        let (origin, account) =
            (word(has_origin && dialect.is_route()), word(dialect.names_account()));
        let (subject, reply, queues) = (word(true), word(has_reply), word(has_queue));
        let body = b"\r\n1 ".repeat(if random.u8(..100) == 0 { 10_000 } else { random.usize(..9) });
        let op = if random.bool() {
            let headers_len = random.usize(..=body.len());
            let message =
                Message { subject, reply, body: &body, headers_len, ..Message::default() };
            Op::Message(Frame { origin, account, queues, message })
        } else {
            let (queue, weight) =
                (has_queue.then_some(queues), random.u32(..=1 + 2 * u32::from(has_queue)));
            Op::Interest(InterestLine { origin, account, pattern: subject, queue, weight })
        };
        bytes.extend(spell(&op, dialect));
        meanings.push(describe(&op));
    }
    (bytes, meanings)
}

#[test]
fn what_is_written_is_read_back_through_any_split_and_any_pauses() {
    for (seed, dialect) in (0..600).zip(DIALECTS.into_iter().cycle()) {
        let (bytes, meanings) = transcript(&mut Rng::with_seed(seed), dialect);
        assert!(read(&bytes, dialect, 1 << (2 + seed % 9), seed) == (meanings, false), "{seed}");
    }
}

#[test]
fn garbage_is_read_the_same_however_it_is_split() {
    for (seed, dialect) in (0..2000).zip(DIALECTS.into_iter().cycle()) {
        let mut random = Rng::with_seed(seed);
        let (mut bytes, _) = transcript(&mut random, dialect);
        for _ in 0..random.usize(1..4) {
            let place = random.usize(..bytes.len());
            bytes[place] = *random.choice(b" \t\r\n09+|@{\0\xff").unwrap();
        }
        let (in_pieces, at_once) =
            (read(&bytes, dialect, 9, seed), read(&bytes, dialect, 1 << 30, seed));
        assert!(in_pieces == at_once, "{seed}");
    }
}
