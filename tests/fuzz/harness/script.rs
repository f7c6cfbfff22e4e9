//! Every input is a script: a byte that picks a variant of its target, one that shapes the server,
//! and steps. A step is `~~`, a letter that says what to do, and the bytes to do it with.

use std::time::Duration;

use memchr::memmem;

pub const SEPARATOR: &[u8] = b"~~";

#[derive(Clone, Copy)]
pub struct Script<'a> {
    pub variant: usize,
    pub shape: Shape,
    steps: &'a [u8],
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub shards: usize,
    /// The most that a socket gives at a time.
    pub piece_max: usize,
}

impl Shape {
    pub const PLAIN: Self = Self { shards: 1, piece_max: usize::MAX };
}

impl<'a> Script<'a> {
    pub fn new(input: &'a [u8]) -> Option<Self> {
        let (&[variant, shape], steps) = input.split_first_chunk()?;
        let piece_max = if let most @ 1..32 = shape & 0x7f { most.into() } else { usize::MAX };
        let shape = Shape { shards: 1 + usize::from(shape >> 7), piece_max };
        Some(Self { variant: variant.wrapping_sub(b'0').into(), shape, steps })
    }

    pub fn steps(self) -> impl Iterator<Item = (u8, &'a [u8])> {
        let steps = pieces(self.steps).into_iter().filter_map(<[u8]>::split_first);
        steps.map(|(&letter, bytes)| (letter, bytes))
    }

    pub fn pick<T: Copy>(self, choices: &[T]) -> T {
        choices[self.variant % choices.len()]
    }
}

/// What lies between separators.
pub fn pieces(bytes: &[u8]) -> Vec<&[u8]> {
    let mut start = 0;
    let ends = memmem::find_iter(bytes, SEPARATOR).chain([bytes.len()]);
    ends.map(|end| &bytes[std::mem::replace(&mut start, end + SEPARATOR.len())..end]).collect()
}

/// Takes a digit from the front, or else any byte.
pub fn digit(bytes: &mut &[u8]) -> usize {
    bytes.split_off_first().map_or(0, |byte| byte.wrapping_sub(b'0').into())
}

/// For a step that waits.
pub fn period(mut bytes: &[u8]) -> Duration {
    const MILLIS: [u64; 7] = [1, 100, 1000, 3000, 40_000, 180_000, 7_200_000];
    Duration::from_millis(MILLIS[digit(&mut bytes) % MILLIS.len()])
}

/// The first line, and what follows it.
pub fn line(bytes: &[u8]) -> (&[u8], &[u8]) {
    memchr::memchr(b'\n', bytes).map_or((bytes, &[]), |end| (&bytes[..end], &bytes[end + 1..]))
}

pub fn replace(bytes: &[u8], mark: &str, with: &[u8]) -> Vec<u8> {
    let (mut replaced, mut start) = (Vec::new(), 0);
    for at in memmem::find_iter(bytes, mark) {
        replaced.extend([&bytes[start..at], with].concat());
        start = at + mark.len();
    }
    [&replaced, &bytes[start..]].concat()
}

/// An input whose first step may be left to `rest`.
pub fn script(variant: usize, rest: &[u8]) -> Vec<u8> {
    [&[b'0' + variant as u8, 0], rest].concat()
}

pub fn step(letter: u8, parts: &[&[u8]]) -> Vec<u8> {
    [SEPARATOR, &[letter], &parts.concat()].concat()
}

/// Reads a file of seeds. Each starts with `=` and its variant, and has a step in each line: its
/// letter, a space and its bytes. An indented line continues the one before.
pub fn seeds(file: &str) -> Vec<Vec<u8>> {
    let mut seeds: Vec<Vec<u8>> = Vec::new();
    for line in file.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (first, rest) = (line.as_bytes()[0], unescape(line[1..].trim_start()));
        let shape = [0, 0x80, 7][seeds.len() % 3];
        match (first, seeds.last_mut()) {
            (b'=', _) => seeds.push(vec![rest[0], shape]),
            (b' ', Some(seed)) => seed.extend(rest),
            (_, seed) => seed.expect("a seed starts with =").extend(step(first, &[&rest])),
        }
    }
    seeds
}

/// Knows `\r`, `\n`, `\0`, `\xNN` and `\\`, and `\.` for the end of a protocol's line.
fn unescape(text: &str) -> Vec<u8> {
    let (mut bytes, mut rest) = (Vec::new(), text);
    while let Some((plain, escape)) = rest.split_once('\\') {
        bytes.extend(plain.bytes());
        rest = &escape[1..];
        match escape.as_bytes()[0] {
            b'r' => bytes.push(b'\r'),
            b'n' => bytes.push(b'\n'),
            b'0' => bytes.push(0),
            b'.' => bytes.extend(b"\r\n"),
            b'x' => {
                bytes.push(u8::from_str_radix(&rest[..2], 16).expect("two hex digits"));
                rest = &rest[2..];
            }
            other => bytes.push(other),
        }
    }
    [&bytes, rest.as_bytes()].concat()
}
