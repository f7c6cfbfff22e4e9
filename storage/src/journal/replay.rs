//! Puts the commits of old journals back in order, and accounts for those that are not whole.
//!
//! A commit starts only once the one before it has ended, and its label says which succeeded last. So
//! only the newest can be torn, and anything amiss before it is damage to what was acknowledged.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::path::Path;

use super::chores::{self, EVERYTHING, Folder};
use super::commit::{ENTRY_MIN, Label};
use super::names::{self, Role};
use super::segments::FIRST;
use super::survey::{Found, Survey};
use super::{Entry, Head, JournalId, Position};
use crate::disk::{Disk, SECTOR};
use crate::frame::{Damage, Decoder, Framing};
use crate::keys::{KeyError, Keyring};
use crate::{files, rare};

pub enum Replayed<'a> {
    Entry(Entry<'a>),
    /// It comes where the lost entries would have.
    Damage(Loss),
}

/// Damage to a journal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    /// No more acknowledged entries than this are lost, of any asset. It may be zero.
    pub entries_max: u64,
    /// Nor more bytes.
    pub bytes_max: u64,
    /// A sentence for the operator.
    pub description: String,
}

/// Reads every journal in `directory`, each from where it was released, and changes nothing.
///
/// A commit that was torn was never acknowledged, and is dropped whole. A newer format is an error
/// of the kind [`io::ErrorKind::Unsupported`]. An entry that `keys` do not open is an error too.
pub async fn replay(
    disk: &dyn Disk,
    directory: &Path,
    keys: &Keyring,
    mut visit: impl FnMut(JournalId, Replayed<'_>),
) -> io::Result<()> {
    for (id, roles) in names::journals(&disk.list(directory).await?) {
        let released = chores::released(&roles);
        if released == EVERYTHING {
            continue;
        }
        let segments = roles.iter().filter_map(|role| match *role {
            Role::Segment(segment) | Role::Made(segment) => Some(segment),
            Role::Released(_) => None,
        });
        let mut surveys = Vec::new();
        for segment in segments.collect::<BTreeSet<_>>() {
            let is_made = roles.contains(&Role::Made(segment));
            let mut survey = Survey::take(Folder { disk, directory, id }, segment, is_made).await?;
            survey.commits.retain(|start, _| *start >= released);
            if survey.commits.is_empty() {
                survey.bytes = Default::default();
            }
            surveys.push(survey);
        }
        replay_one(id, released, &surveys, keys, &mut |replayed| visit(id, replayed))
            .map_err(|error| files::at(directory, error.into()))?;
    }
    Ok(())
}

/// The latest that any journal in `directory` was made in, or zero.
pub async fn last_opening(disk: &dyn Disk, directory: &Path) -> io::Result<u64> {
    let journals = names::journals(&disk.list(directory).await?);
    Ok(journals.last_key_value().map_or(0, |(id, _)| id.opening))
}

/// Makes what a kill left unflushed durable, so that nothing made from it outlives it in a power cut.
///
/// A segment that cannot be flushed is no reason not to start: its entries are about to be copied.
pub async fn flush(disk: &dyn Disk, directory: &Path) -> io::Result<()> {
    for (id, roles) in names::journals(&disk.list(directory).await?) {
        for role in roles.iter().filter(|role| matches!(role, Role::Segment(_))) {
            let path = Folder { disk, directory, id }.path(*role);
            if let Some(segment) = files::open(disk, &path).await?
                && let Err(error) = segment.flush().await
            {
                tracing::warn!("Cannot flush {}: {error}", path.display());
            }
        }
    }
    Ok(())
}

/// Removes the journals from before `opening`, once what was replayed is durable elsewhere. After a
/// crash in here each is replayed whole or not at all.
pub async fn discard(disk: &dyn Disk, directory: &Path, opening: u64) -> io::Result<()> {
    let journals = names::journals(&disk.list(directory).await?);
    for id in journals.into_keys().filter(|id| id.opening < opening) {
        Folder { disk, directory, id }.remove_journal().await?;
    }
    Ok(())
}

/// Removes the segments that are sound and hold nothing to replay, to make room on a full disk.
/// Flushes the rest, since a kill may have left what was replayed in the page cache alone.
pub async fn trim(disk: &dyn Disk, directory: &Path) -> io::Result<()> {
    // A release that a kill left unflushed must not be undone once its segments have gone.
    disk.flush_directory(directory).await?;
    for (id, roles) in names::journals(&disk.list(directory).await?) {
        let (folder, released) = (Folder { disk, directory, id }, chores::released(&roles));
        for role in &roles {
            let Role::Segment(segment) = *role else { continue };
            let survey =
                Survey::take(folder, segment, roles.contains(&Role::Made(segment))).await?;
            if survey.fault.is_none() && survey.commits.range(released..).next().is_none() {
                folder.remove_segment(segment).await?;
            } else if let Some(file) = files::open(disk, &folder.path(*role)).await? {
                file.flush().await?;
            }
        }
    }
    Ok(())
}

fn replay_one(
    id: JournalId,
    released: Position,
    surveys: &[Survey],
    keys: &Keyring,
    visit: &mut impl FnMut(Replayed<'_>),
) -> Result<(), KeyError> {
    let found = surveys.iter().flat_map(|survey| {
        survey.commits.iter().map(move |(start, found)| (*start, (survey, found)))
    });
    let found: BTreeMap<_, _> = found.collect();
    let released = found.values().map(|(_, found)| found.label.released).fold(released, Ord::max);
    // From the newest back, since each one says which before it are void.
    let mut chain = Vec::<(&Survey, &Found)>::new();
    for (_, &(survey, found)) in found.range(released..).rev() {
        if chain.last().is_none_or(|(_, next)| found.label.tip().end <= next.label.after.end) {
            chain.push((survey, found));
        }
    }

    let (mut end, mut entries) = (released, 0);
    for (index, &(survey, found)) in chain.iter().enumerate().rev() {
        let Label { after, .. } = found.label;
        if after.end > end {
            let description = format!(
                "Journal {:x}-{:016x} has lost its commits from position {} to {}",
                id.opening, id.writer, end.0, after.end.0
            );
            rare!("whole commits are missing from a journal");
            visit(loss(after.end.0 - end.0, after.entries.saturating_sub(entries), description));
        }
        replay_commit(id, survey, found, index == 0, keys, visit)?;
        (end, entries) = (found.label.tip().end, found.label.tip().entries);
    }

    for survey in surveys {
        let Some(fault) = &survey.fault else { continue };
        // Commits after the newest that we know would follow it, or else start another segment.
        let next = match chain.first() {
            Some((newest, Found { label, .. })) if newest.name == survey.name => {
                label.offset + label.length()
            }
            _ => FIRST,
        };
        // With none known they would follow one that was released, which may be cut off too.
        let cut = survey.blind.iter().find(|blind| chain.is_empty() && blind.end == survey.size);
        let next = cut.map_or(next, |cut| cut.start.max(FIRST));
        let is_older = next == FIRST && chain.iter().any(|(it, _)| it.name == survey.name);
        let may_hide = !is_older && survey.is_blind(next..next + SECTOR as u64);
        let bytes = if may_hide { survey.size.saturating_sub(next) } else { 0 };
        rare!("a segment is damaged as a whole");
        visit(loss(bytes, u64::MAX, format!("Journal segment {} {fault}", survey.name)));
    }
    Ok(())
}

fn replay_commit(
    id: JournalId,
    survey: &Survey,
    found: &Found,
    is_newest: bool,
    keys: &Keyring,
    visit: &mut impl FnMut(Replayed<'_>),
) -> Result<(), KeyError> {
    let Label { start, offset, used, count, .. } = found.label;
    let present = |at: u64| (at as usize).min(survey.bytes.len());
    let bytes = &survey.bytes[present(offset)..present(offset + used)];
    let first = start.0 + Label::LENGTH as u64;
    let cut = first.max(start.0 + bytes.len() as u64)..start.0 + used;
    let framing = Framing { salt: id.salt(), base: start.0 };
    let records = || {
        let records = framing.records(bytes, first);
        records.chain((!cut.is_empty()).then(|| Err(Damage(cut.clone()))))
    };
    let within = |Damage(extent): Damage| extent.start - start.0..extent.end - start.0;
    let starts = || records().flatten().map(|record| record.offset - start.0);
    if is_newest
        && !survey.is_blind(offset..offset + found.label.length())
        && records()
            .filter_map(Result::err)
            .any(|damage| may_be_torn(found, within(damage), starts()))
    {
        rare!("a torn commit is dropped");
        let name = &survey.name;
        tracing::warn!(
            "Journal segment {name} ends in a torn commit, as after a power cut: \
             its {count} entries are dropped"
        );
        return Ok(());
    }
    let (mut decoder, mut entries) = (Decoder::new(keys, framing), Vec::new());
    for record in records() {
        entries.extend(match record {
            Ok(record) => {
                Entry::decode(decoder.decode(record).ok_or(KeyError::Unauthentic)?).map(Ok)
            }
            Err(damage) => Some(Err(damage)),
        });
    }
    let entries = without_broken_groups(entries.into_iter());
    let lost = count.saturating_sub(entries.iter().flatten().count() as u64);
    for entry in entries {
        match entry {
            Ok(entry) => visit(Replayed::Entry(entry)),
            Err(damage) => {
                let Range { start, end } = within(damage);
                let (name, from, to) = (&survey.name, offset + start, offset + end);
                let description =
                    format!("Journal segment {name} is damaged from byte {from} to {to}");
                rare!("a commit is damaged");
                visit(loss(end - start + ENTRY_MIN, lost, description));
            }
        }
    }
    Ok(())
}

/// Widens each damage over the groups that touch it, since it may have taken a part of them.
fn without_broken_groups<'a>(
    entries: impl Iterator<Item = Result<Entry<'a>, Damage>>,
) -> Vec<Result<Entry<'a>, Damage>> {
    let group_of = |entry: &Entry| Some(entry.head.term).filter(|term| term & Head::GROUPED != 0);
    let (mut kept, mut entries) = (Vec::<Result<_, Damage>>::new(), entries.peekable());
    while let Some(entry) = entries.next() {
        let Err(Damage(mut extent)) = entry else {
            kept.push(entry);
            continue;
        };
        let before = kept.last().and_then(|it| group_of(it.as_ref().ok()?));
        let after = entries.peek().and_then(|it| group_of(it.as_ref().ok()?));
        let is_in = |group: Option<u64>, entry: &Result<Entry, Damage>| {
            entry.as_ref().is_ok_and(|entry| Some(entry.head.term) == group)
        };
        while let Some(Ok(entry)) = kept.pop_if(|entry| is_in(before, entry)) {
            extent.start = entry.position.0;
        }
        while let Some(Ok(entry)) = entries.next_if(|entry| is_in(after, entry)) {
            extent.end = entry.position.0 + ENTRY_MIN + entry.bytes.len() as u64;
        }
        kept.push(Err(Damage(extent)));
    }
    kept
}

/// A write tears between sectors. So it did not, if each sector shows a label or the start of a good
/// record. The end of one proves nothing: the sector may have had those bytes before, such as zeroes.
fn may_be_torn(found: &Found, damage: Range<u64>, starts: impl Iterator<Item = u64>) -> bool {
    const SIZE: u64 = SECTOR as u64;
    let last = found.label.length() - SIZE;
    let written: BTreeSet<_> = starts.map(|start| start / SIZE * SIZE).collect();
    (damage.start / SIZE * SIZE..damage.end).step_by(SECTOR).any(|sector| {
        let has_label = (sector == 0 && found.has_head) || (sector == last && found.has_tail);
        !has_label && !written.contains(&sector)
    })
}

fn loss(bytes_max: u64, entries_max: u64, description: String) -> Replayed<'static> {
    let entries_max = entries_max.min(bytes_max / ENTRY_MIN);
    Replayed::Damage(Loss { entries_max, bytes_max, description })
}
