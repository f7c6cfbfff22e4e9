//! Changes an input by its steps, clauses, words and numbers, so that more of it stays well formed.

use std::ops::Range;

use fastrand::Rng;

use super::script::{SEPARATOR, pieces};

/// Where arithmetic goes wrong. Each is also tried one higher and one lower, and negated.
const EDGES: [i128; 14] = [
    0,
    1,
    100,
    1 << 7,
    1 << 8,
    1 << 16,
    1_000_000_000,
    1 << 31,
    1 << 32,
    i64::MAX as i128 / 1_000_000_000,
    1 << 61,
    1 << 62,
    1 << 63,
    1 << 64,
];

const ODDITIES: [&str; 28] = [
    "",
    " ",
    "\t",
    "\r",
    "\r\n",
    "\0",
    ".",
    "..",
    "*",
    ">",
    "*.*",
    "a.>",
    "+",
    "#",
    "/",
    "@",
    "$",
    "é",
    "\u{1f980}",
    "\\\"",
    "\\r\\n",
    "\\u0000",
    "null",
    "true",
    "[]",
    "{}",
    "1e400",
    "0.0000000001",
];

pub fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_-$".contains(&byte)
}

/// `seeds` lend their parts.
pub fn mutate(input: &[u8], seeds: &[Vec<u8>], random: &mut Rng) -> Vec<u8> {
    let donor = &seeds[random.usize(..seeds.len())];
    let Some((head, body)) = input.split_at_checked(2).filter(|(_, body)| !body.is_empty()) else {
        return donor.clone();
    };
    let (mut steps, donor) = (pieces(body), pieces(&donor[2..]));
    let (at, gift) = (random.usize(..steps.len()), donor[random.usize(..donor.len())]);
    // The longer of two, as most of the short ones have nothing to change.
    let other = random.usize(..steps.len());
    let long = if steps[other].len() > steps[at].len() { other } else { at };
    let changed;
    match random.u8(..16) {
        0 | 1 => steps.insert(at + 1, gift),
        2 => steps.insert(at + 1, steps[other]),
        3 if at > 0 => _ = steps.remove(at),
        _ if steps[long].len() < 2 => steps.push(gift),
        _ => {
            changed = [&steps[long][..1], &change(&steps[long][1..], gift, random)].concat();
            steps[long] = &changed;
        }
    }
    [head, &steps.join(SEPARATOR)].concat()
}

fn change(bytes: &[u8], donor: &[u8], random: &mut Rng) -> Vec<u8> {
    let at = random.usize(..bytes.len());
    let up_to = |length: usize| at..bytes.len().min(at + length);
    let word = span(bytes, is_in_word, random).unwrap_or(at..at);
    let is_in_clause = |byte: u8| !b",{}\n".contains(&byte);
    let (place, new): (_, Vec<u8>) = match random.u8(..16) {
        0..4 => match span(bytes, |byte| byte.is_ascii_digit(), random) {
            Some(digits) => (digits, number(random).to_string().into()),
            None => (up_to(1), vec![bytes[at].wrapping_add(random.u8(..5)).wrapping_sub(2)]),
        },
        4 | 5 => (word, span(donor, is_in_word, random).map_or(vec![], |it| donor[it].into())),
        6 => (word, ODDITIES[random.usize(..ODDITIES.len())].into()),
        7 => (word.end..word.end, ODDITIES[random.usize(..ODDITIES.len())].into()),
        8 | 9 => {
            let start = span(bytes, is_in_clause, random).map_or(at, |clause| clause.start);
            let clause = span(donor, is_in_clause, random).map_or(&[][..], |it| &donor[it]);
            let is_line = bytes[..start].ends_with(b"\n");
            (start..start, [clause, if is_line { b"\n" } else { b"," }].concat())
        }
        10 => {
            let clause = span(bytes, is_in_clause, random).unwrap_or(at..at);
            (clause.start..bytes.len().min(clause.end + 1), Vec::new())
        }
        11 => (word.clone(), bytes[word].repeat(1 << random.u8(1..9))),
        12 => (up_to(1), vec![random.u8(..)]),
        13 => (up_to(1), vec![random.u8(..8)]),
        14 => {
            let place = up_to(1 << random.u8(1..4));
            (place.clone(), number(random).to_le_bytes()[..place.len()].into())
        }
        _ => {
            let length = bytes[at..].iter().take_while(|&&byte| byte >= 0x80).count();
            (up_to(length + 1), leb128(number(random) as u64))
        }
    };
    let mut changed = [&bytes[..place.start], &new, &bytes[place.end..]].concat();
    if random.u8(..4) > 0 {
        mend_lengths(&mut changed, place, new.len(), bytes.len());
    }
    changed
}

/// A whole run of the bytes that belong.
fn span(bytes: &[u8], belongs: fn(u8) -> bool, random: &mut Rng) -> Option<Range<usize>> {
    let is_start = |&at: &usize| belongs(bytes[at]) && (at == 0 || !belongs(bytes[at - 1]));
    let start = random.choice(Vec::from_iter((0..bytes.len()).filter(is_start)))?;
    Some(start..start + bytes[start..].iter().take_while(|&&byte| belongs(byte)).count())
}

fn number(random: &mut Rng) -> i128 {
    match random.u8(..8) {
        0 | 1 => random.i128(0..12),
        2 => -EDGES[random.usize(..EDGES.len())],
        _ => EDGES[random.usize(..EDGES.len())] + random.i128(-2..=1),
    }
}

pub fn leb128(number: u64) -> Vec<u8> {
    let last = number.max(1).ilog2() / 7;
    (0..=last).map(|at| (number >> (7 * at)) as u8 & 0x7f | u8::from(at < last) << 7).collect()
}

/// Adjusts whatever looks like the length of a field that held the `place` that was replaced: four
/// bytes in little-endian order, as ours are, or two in big-endian, as MQTT's.
fn mend_lengths(bytes: &mut [u8], place: Range<usize>, new_len: usize, old_total: usize) {
    let mended = |start: usize, length: usize| {
        let covers = length > 0 && (place.end..=old_total).contains(&(start + length));
        covers.then(|| length + new_len - place.len())
    };
    for start in 2..=place.start {
        if let Some(field) = bytes[..start].last_chunk_mut()
            && let Some(length) = mended(start, u32::from_le_bytes(*field) as usize)
        {
            *field = (length as u32).to_le_bytes();
        } else if bytes[start - 2] == 0
            && bytes[start..place.start].iter().all(u8::is_ascii_graphic)
            && let Some(length) = mended(start, bytes[start - 1].into())
        {
            bytes[start - 2..start].copy_from_slice(&(length as u16).to_be_bytes());
        }
    }
}
