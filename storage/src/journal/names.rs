//! A journal's files. Each name starts with its opening and its writer, and all numbers are hex.
//!
//! Two kinds of file are empty and say it all in their names, which a full disk can still change.

use std::collections::BTreeMap;
use std::fmt;

use super::{JournalId, Position};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SegmentId {
    pub number: u64,
    /// It never changes, so a file that is shorter has been cut.
    pub size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// `NUMBER-SIZE.segment`: a sector for the file's header, and then room for commits.
    Segment(SegmentId),
    /// `NUMBER-SIZE.made`: that segment was whole, so it is damage if it is not.
    Made(SegmentId),
    /// `POSITION.released`: nothing before this is replayed, or missed.
    Released(Position),
}

pub struct Name(pub JournalId, pub Role);

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:x}-{:016x}-", self.0.opening, self.0.writer)?;
        match self.1 {
            Role::Segment(SegmentId { number, size }) => write!(out, "{number:x}-{size:x}.segment"),
            Role::Made(SegmentId { number, size }) => write!(out, "{number:x}-{size:x}.made"),
            Role::Released(position) => write!(out, "{:x}.released", position.0),
        }
    }
}

fn parse(name: &str) -> Option<Name> {
    let (stem, extension) = name.split_once('.')?;
    let numbers = stem.split('-').map(|number| u64::from_str_radix(number, 16).ok());
    let numbers = numbers.collect::<Option<Vec<_>>>()?;
    let (&[opening, writer], rest) = numbers.split_first_chunk()?;
    let role = match (extension, rest) {
        ("segment", &[number, size]) => Role::Segment(SegmentId { number, size }),
        ("made", &[number, size]) => Role::Made(SegmentId { number, size }),
        ("released", &[position]) => Role::Released(Position(position)),
        _ => return None,
    };
    Some(Name(JournalId { opening, writer }, role)).filter(|parsed| parsed.to_string() == name)
}

/// The files of each journal in a listing. Others are passed over.
pub fn journals(listing: &[String]) -> BTreeMap<JournalId, Vec<Role>> {
    let mut journals = BTreeMap::<_, Vec<_>>::new();
    for Name(id, role) in listing.iter().filter_map(|name| parse(name)) {
        journals.entry(id).or_default().push(role);
    }
    journals
}
