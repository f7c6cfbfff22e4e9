use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const SYNTAX: Syntax = Syntax { max_control_line: 40, max_payload: 100_000, headers: true };

/// Notes each operation, and pauses after every `pause_every`th.
struct Recorder {
    ops: Vec<String>,
    pause_every: usize,
}

impl Handler for Recorder {
    fn syntax(&self) -> &Syntax {
        &SYNTAX
    }

    fn publish(&mut self, message: &Message) -> Flow {
        self.handle(Op::Publish(Message { owner: None, ..*message }))
    }

    fn handle(&mut self, op: Op) -> Flow {
        self.ops.push(describe(op));
        if self.ops.len().is_multiple_of(self.pause_every) { Flow::Pause } else { Flow::Continue }
    }
}

fn describe(op: Op) -> String {
    match op {
        Op::Publish(Message { subject, reply, body, headers_len, .. }) => {
            let [subject, reply, body] = [subject, reply, body].map(String::from_utf8_lossy);
            format!("{subject}|{reply}|{headers_len}|{body}")
        }
        other => format!("{other:?}"),
    }
}

type Outcome = (Vec<String>, Option<ClientError>);

fn read_in_pieces(mut input: &[u8], sizes: &[usize], pause_every: usize) -> Outcome {
    let (mut reader, mut recorder) = (Reader::default(), Recorder { ops: vec![], pause_every });
    let mut flow = Flow::Continue;
    for &size in sizes.iter().cycle() {
        if input.is_empty() && flow == Flow::Continue {
            break;
        }
        let piece = input.split_off(..size.min(input.len())).unwrap();
        match reader.read(piece, &mut recorder) {
            Ok(next) => flow = next,
            Err(error) => return (recorder.ops, Some(error)),
        }
    }
    assert!(reader.backlog() > 0 || reader.held.capacity() == 0, "an idle reader kept a buffer");
    (recorder.ops, None)
}

/// The general parser alone, on the whole input.
fn read_plainly(mut input: &[u8]) -> Outcome {
    let mut ops = Vec::new();
    loop {
        match parse(input, &SYNTAX) {
            Ok(Parsed::Op(op, length)) => {
                ops.push(describe(op));
                input = &input[length..];
            }
            other => return (ops, other.err()),
        }
    }
}

/// A valid operation as bytes, and what it means.
fn operation() -> impl Strategy<Value = (Vec<u8>, String)> {
    let word = || "[a-c0-9.*é]{1,5}";
    let body = prop_oneof![
        30 => "[a-z \r\n]{0,20}",
        1 => (SHARED_BODY_MIN - 30..SHARED_BODY_MIN + 30).prop_map(|length| "x".repeat(length)),
    ];
    let style = (prop_oneof![4 => " ", 1 => "[ \t]{1,2}"], prop_oneof![4 => "\r\n", 1 => "\n"]);
    (0..6, word(), word(), body, style).prop_map(|(kind, first, second, body, (blank, end))| {
        let (size, half) = (body.len().to_string(), (body.len() / 2).to_string());
        let line = |words: &[&str]| words.join(&blank) + &end;
        let (subject, sid) = (first.as_bytes(), second.as_bytes());
        let (text, meaning) = match kind {
            0 => (line(&["PUB", &first, &size]), format!("{first}||0|{body}")),
            1 => (line(&["PUB", &first, &second, &size]), format!("{first}|{second}|0|{body}")),
            2 => (line(&["hpub", &first, &half, &size]), format!("{first}||{half}|{body}")),
            3 => (
                line(&["Sub", &first, &second]),
                describe(Op::Subscribe { subject, queue: None, sid }),
            ),
            4 => (line(&["UNSUB", &second, "7"]), describe(Op::Unsubscribe { sid, max: 7 })),
            _ => (line(&["PING"]), describe(Op::Ping)),
        };
        (if kind < 3 { text + &body + "\r\n" } else { text }.into_bytes(), meaning)
    })
}

fn piece_sizes() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(prop_oneof![1..4usize, 1..60usize, 1..80_000usize], 1..6)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..Default::default() })]

    #[test]
    fn valid_operations_survive_any_split_and_any_pauses(
        operations in prop::collection::vec(operation(), 0..12),
        sizes in piece_sizes(),
        pause_every in 1..8usize,
    ) {
        let (bytes, meanings): (Vec<_>, Vec<_>) = operations.into_iter().unzip();
        prop_assert_eq!(read_in_pieces(&bytes.concat(), &sizes, pause_every), (meanings, None));
    }

    #[test]
    fn damaged_input_means_the_same_however_it_is_split(
        operations in prop::collection::vec(operation(), 1..6),
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>(), 0..3), 1..4),
        sizes in piece_sizes(),
    ) {
        let mut bytes: Vec<u8> = operations.into_iter().flat_map(|(bytes, _)| bytes).collect();
        for (place, byte, kind) in damage {
            let (at, byte) = (place.index(bytes.len()), if byte < 128 { b" \t\r\n0"[byte as usize % 5] } else { byte });
            match kind {
                0 => bytes[at] = byte,
                1 => bytes.insert(at, byte),
                _ => drop(bytes.remove(at)),
            }
        }
        prop_assert_eq!(read_in_pieces(&bytes, &sizes, 3), read_plainly(&bytes));
    }
}

#[test]
fn nothing_without_a_line_end_is_held_beyond_the_limit() {
    for (start, filler) in [("PUB ", "a"), ("PUB ", " "), ("PING", "x"), ("CONNECT", "\r")] {
        let input = start.to_owned() + &filler.repeat(42);
        let (_, error) = read_in_pieces(input.as_bytes(), &[1], 9);
        assert_eq!(error, Some(ClientError::ControlLineTooLong(40)), "{input:?}");
    }
}

#[test]
fn the_control_line_limit_is_exact_on_both_paths() {
    for verb in ["PUB", "pub"] {
        let error = |subject_len| {
            let input = format!("{verb} {} 1\r\nx\r\n", "a".repeat(subject_len));
            read_in_pieces(input.as_bytes(), &[999], 9).1
        };
        assert_eq!((error(38), error(39)), (None, Some(ClientError::ControlLineTooLong(40))));
    }
}
