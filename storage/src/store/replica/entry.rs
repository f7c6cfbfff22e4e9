//! The data of a Raft entry: what a leader proposed, in order. It is stored, and sent to peers.
//!
//! It is a byte of flags, and then items. An item is a tag, a length (4 bytes, little-endian) and:
//!
//! | Tag | | |
//! |--:|---|---|
//! | 1 | a change | the [`Change`] |
//! | 2, 3, 4 | an annex's replacement, extension or deletion | its id (8 bytes), and the entry |
//! | 5 | the loss of messages that no replica can read | a [`Change::Remove`] |

use crate::log::{Entry, EntryKind};
use crate::store::Kind;
use crate::{Change, StreamSeq};

/// The flag of an entry that a [`Durability::Deferred`](crate::Durability::Deferred) stream need not
/// wait for.
pub(super) const MAY_BE_DEFERRED: u8 = 1;
/// Where the first item starts.
pub(super) const START: usize = 1;

const CHANGE: u8 = 1;
const REPLACE: u8 = 2;
const EXTEND: u8 = 3;
const DELETE: u8 = 4;
const LOSS: u8 = 5;
const HEAD: usize = 5;

pub(super) enum Item<'a> {
    Change(Change<'a>),
    Annex { id: u64, kind: Kind, entry: &'a [u8] },
    Loss(Change<'a>),
}

#[inline]
pub(super) fn put_change(data: &mut Vec<u8>, change: &Change) {
    put(data, CHANGE, |data| change.encode(data));
}

pub(super) fn put_loss(data: &mut Vec<u8>, removal: &Change) {
    put(data, LOSS, |data| removal.encode(data));
}

pub(super) fn put_annex(data: &mut Vec<u8>, id: u64, kind: Kind, entry: &[u8]) {
    let tag = match kind {
        Kind::Replace => REPLACE,
        Kind::Extend => EXTEND,
        _ => DELETE,
    };
    put(data, tag, |data| {
        data.extend_from_slice(&id.to_le_bytes());
        data.extend_from_slice(entry);
    });
}

#[inline]
fn put(data: &mut Vec<u8>, tag: u8, write: impl FnOnce(&mut Vec<u8>)) {
    data.extend_from_slice(&[tag, 0, 0, 0, 0]);
    let start = data.len();
    write(data);
    let length = (data.len() - start) as u32;
    data[start - 4..start].copy_from_slice(&length.to_le_bytes());
}

/// The item that starts at `at`, and where it ends. `None` if no leader could have written it.
#[inline]
pub(super) fn item(data: &[u8], at: usize) -> Option<(Item<'_>, usize)> {
    let (&[tag, length @ ..], rest) = data.get(at..)?.split_first_chunk::<HEAD>()?;
    let bytes = rest.get(..u32::from_le_bytes(length) as usize)?;
    let annex = |kind| {
        let (id, entry) = bytes.split_first_chunk()?;
        Some(Item::Annex { id: u64::from_le_bytes(*id), kind, entry })
    };
    let item = match tag {
        CHANGE => match Change::decode(bytes).ok()? {
            Change::Delete => return None,
            change => Item::Change(change),
        },
        REPLACE => annex(Kind::Replace)?,
        EXTEND => annex(Kind::Extend)?,
        DELETE => annex(Kind::Delete)?,
        LOSS => {
            Item::Loss(Change::decode(bytes).ok().filter(|it| matches!(it, Change::Remove(_)))?)
        }
        _ => return None,
    };
    Some((item, at + HEAD + bytes.len()))
}

/// As far as they make sense.
pub(super) fn items(entry: &Entry) -> impl Iterator<Item = Item<'_>> {
    let data = if entry.kind == EntryKind::Data { &entry.data[..] } else { &[] };
    let mut at = START;
    std::iter::from_fn(move || {
        let (item, end) = item(data, at)?;
        at = end;
        Some(item)
    })
}

pub(super) fn may_be_deferred(entry: &Entry) -> bool {
    entry.kind == EntryKind::Data && entry.data.first() == Some(&MAY_BE_DEFERRED)
}

pub(crate) fn last_append(entry: &Entry) -> Option<StreamSeq> {
    let seq = |item| match item {
        Item::Change(Change::Append(append)) => Some(append.seq),
        _ => None,
    };
    items(entry).filter_map(seq).last()
}
