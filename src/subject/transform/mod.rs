//! Rewrites a subject that matches one pattern into another subject.

mod parse;
#[cfg(test)]
mod tests;

use smallvec::SmallVec;

use super::tokens;
pub use parse::{TransformError, check_pattern};

/// The longest subject that a transform makes.
const OUTPUT_MAX: usize = 64 * 1024;
/// How often a destination may call a function or name a wildcard. Each reads the subject again.
const CALLS_MAX: usize = 256;

#[derive(Clone, Debug)]
pub struct Transform {
    /// The positions of the source's `*` tokens.
    wildcards: Box<[usize]>,
    /// Written one after the other. The dots between tokens are in the text.
    parts: Box<[Part]>,
}

/// Wildcards are counted from 0 here.
#[derive(Clone, Debug)]
enum Part {
    Text(Vec<u8>),
    /// All of the subject but its first bytes.
    Tail {
        skip: usize,
    },
    /// What the `>` matched, which starts at this token.
    Rest {
        position: usize,
    },
    Wildcard(usize),
    Cut {
        wildcard: usize,
        cut: Cut,
        size: usize,
    },
    Split {
        wildcard: usize,
        delimiter: Box<[u8]>,
    },
    /// Of the whole subject, if no wildcard is named.
    Partition {
        count: u32,
        wildcards: Box<[usize]>,
    },
    Random {
        count: u32,
    },
}

#[derive(Clone, Copy, Debug)]
enum Cut {
    SplitFromLeft,
    SplitFromRight,
    SliceFromLeft,
    SliceFromRight,
    Left,
    Right,
}

impl Transform {
    /// Appends the new name of `subject`, which must match the source. Returns false, and
    /// appends nothing, if that is empty or too long.
    #[inline]
    #[must_use]
    pub fn apply(&self, subject: &[u8], random: &mut fastrand::Rng, out: &mut Vec<u8>) -> bool {
        let start = out.len();
        let mut captured = SmallVec::<[&[u8]; 8]>::new();
        let (mut remaining, mut passed) = (tokens(subject), 0);
        for &position in &self.wildcards {
            captured.push(remaining.nth(position - passed).unwrap_or_default());
            passed = position + 1;
        }
        for part in &self.parts {
            match part {
                Part::Text(text) => out.extend_from_slice(text),
                Part::Tail { skip } => out.extend_from_slice(&subject[*skip..]),
                Part::Rest { position } => {
                    let rest = subject.splitn(position + 1, |&byte| byte == b'.').nth(*position);
                    out.extend_from_slice(rest.unwrap_or_default());
                }
                Part::Wildcard(wildcard) => out.extend_from_slice(captured[*wildcard]),
                Part::Cut { wildcard, cut, size } => cut.apply(captured[*wildcard], *size, out),
                Part::Split { wildcard, delimiter } => split(captured[*wildcard], delimiter, out),
                Part::Partition { count, wildcards } => {
                    let hash = match &wildcards[..] {
                        [] => fnv1a(subject),
                        named => fnv1a(named.iter().flat_map(|&wildcard| captured[wildcard])),
                    };
                    write_number(hash % count, out);
                }
                Part::Random { count } => write_number(random.u32(..count), out),
            }
            if out.len() - start > OUTPUT_MAX {
                out.truncate(start);
                return false;
            }
        }
        // `split` leaves nothing of a token that is all delimiters.
        out.len() > start
    }
}

impl Cut {
    fn apply(self, token: &[u8], size: usize, out: &mut Vec<u8>) {
        if size == 0 || size >= token.len() {
            return out.extend_from_slice(token);
        }
        let from_right = token.len() - size;
        match self {
            Self::SplitFromLeft => write_tokens([&token[..size], &token[size..]], out),
            Self::SplitFromRight => write_tokens([&token[..from_right], &token[from_right..]], out),
            Self::SliceFromLeft => write_tokens(token.chunks(size), out),
            Self::SliceFromRight => write_tokens(token.rchunks(size).rev(), out),
            Self::Left => out.extend_from_slice(&token[..size]),
            Self::Right => out.extend_from_slice(&token[from_right..]),
        }
    }
}

fn split(token: &[u8], delimiter: &[u8], out: &mut Vec<u8>) {
    let ends = memchr::memmem::find_iter(token, delimiter).chain([token.len()]);
    let pieces = ends
        .scan(0, |start, end| Some(&token[std::mem::replace(start, end + delimiter.len())..end]));
    write_tokens(pieces.filter(|piece| !piece.is_empty()), out);
}

fn write_tokens<'a>(tokens: impl IntoIterator<Item = &'a [u8]>, out: &mut Vec<u8>) {
    for (position, token) in tokens.into_iter().enumerate() {
        if position > 0 {
            out.push(b'.');
        }
        out.extend_from_slice(token);
    }
}

fn write_number(number: u32, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// 32-bit FNV-1a. Applications depend on which partition a key lands in.
pub fn fnv1a<'a>(bytes: impl IntoIterator<Item = &'a u8>) -> u32 {
    let step = |hash: u32, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    bytes.into_iter().fold(0x811c_9dc5, step)
}
