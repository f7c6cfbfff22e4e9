//! Applies the entries that the journals have and the checkpoints do not.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use super::Streams;
use super::catalog::Catalog;
use super::replica;
use super::restore::unknown;
use crate::disk::Disk;
use crate::files::{self, Overlap, Writer};
use crate::frame::{FileHeader, FileKind};
use crate::journal::{self, JournalId, Loss, Replayed};
use crate::keys::Keyring;
use crate::log::Health;
use crate::root::JOURNALS;
use crate::store::{Annex, Files, Journalled, Kind, Step, Stream};
use crate::{AnnexKey, Change, Durability, Root, Tuning};

/// The least room that an append takes in a replica's entry.
const APPEND_MIN: u64 = 16;

#[derive(Default)]
pub(super) struct Tails {
    /// The latest that any journal was written in.
    pub opening: u64,
    assets: BTreeMap<u64, Tail>,
    losses: Vec<(JournalId, Loss)>,
}

/// One asset's entries.
struct Tail {
    /// The one that has the last of them.
    journal: JournalId,
    /// By their indexes, since a second copy comes late.
    entries: BTreeMap<u64, Box<[u8]>>,
    /// How many losses came before the last of them.
    losses_before: usize,
}

impl Tails {
    pub async fn read(
        disk: &dyn Disk,
        path: &Path,
        catalog: &Catalog,
        keys: &Keyring,
        damage: &mut Vec<String>,
    ) -> io::Result<Self> {
        let (mut tails, mut is_known) = (Self::default(), true);
        let directory = path.join(JOURNALS);
        tails.opening = journal::last_opening(disk, &directory).await?;
        let visit = |journal: JournalId, replayed: Replayed| {
            let Some(cut) = catalog.cut(journal) else { return };
            let entry = match replayed {
                Replayed::Entry(entry) => entry,
                Replayed::Damage(loss) => {
                    damage.push(loss.description.clone());
                    return tails.losses.push((journal, loss));
                }
            };
            if entry.position < cut {
                return tails.losses.retain(|(damaged, _)| *damaged != journal);
            }
            match Journalled::decode(&entry.bytes) {
                Some(Journalled::Filler) => return,
                // Its annex may have been deleted since, in a journal that has been released.
                Some(Journalled::Replace { stream, .. })
                    if catalog
                        .streams
                        .get(&stream)
                        .is_some_and(|it| it.opening > journal.opening) =>
                {
                    return;
                }
                Some(Journalled::Change(_, change)) => is_known &= Change::decode(change).is_ok(),
                Some(Journalled::Step(step)) => is_known &= Step::decode(step).is_some(),
                other => is_known &= other.is_some(),
            }
            let new = || Tail { journal, entries: BTreeMap::new(), losses_before: 0 };
            let tail = tails.assets.entry(entry.head.asset).or_insert_with(new);
            tail.entries.insert(entry.head.index, entry.bytes.into());
            if tail.entries.last_key_value().is_some_and(|(last, _)| *last == entry.head.index) {
                (tail.journal, tail.losses_before) = (journal, tails.losses.len());
            }
        };
        journal::replay(disk, &directory, keys, visit).await?;
        if !is_known {
            let error = unknown("it has an entry that this version of midge does not know");
            return Err(files::at(&directory, error));
        }
        Ok(tails)
    }

    /// Returns the entries of streams that have no description, each after its head.
    pub fn replay(
        self,
        streams: &mut Streams,
        deleted: &mut BTreeSet<u64>,
        tuning: &Tuning,
        damage: &mut Vec<String>,
    ) -> Vec<Vec<u8>> {
        let mut orphans = Vec::new();
        let mut unplaced = sum(self.losses.iter());
        for (&asset, tail) in &self.assets {
            if !deleted.contains(&asset) {
                let missing = replay_stream(asset, tail, streams, tuning, &mut orphans, damage);
                unplaced = unplaced.saturating_sub(missing);
            }
        }
        bury(streams, deleted);

        // A replica's annexes are written in its log.
        let mut owners = BTreeMap::new();
        for (&asset, stream) in streams.iter().filter(|(_, stream)| stream.replica.is_none()) {
            owners.extend(stream.annexes.iter().map(|(key, annex)| (annex.asset, (asset, *key))));
        }
        for (&asset, tail) in &self.assets {
            replay_annex(asset, tail, owners.get(&Some(asset)).copied(), streams, damage);
        }

        let unlogged = streams.iter().filter(|(_, stream)| stream.replica.is_none());
        let unlogged: BTreeSet<_> = unlogged.map(|(asset, _)| *asset).collect();
        let mut unexplained = BTreeSet::new();
        for (&asset, tail) in self.assets.iter().filter(|(asset, _)| !deleted.contains(asset)) {
            let Some(gaps) = replay_replica(asset, tail, streams, tuning, &mut orphans) else {
                continue;
            };
            unexplained.extend(gaps.is_unexplained.then_some(asset));
            if streams[&asset].state.durability() == Durability::File {
                unplaced = unplaced.saturating_sub(gaps.missing);
            }
        }
        bury(streams, deleted);

        // Entries at the end of a stream's log leave no gap when they are lost. Their sequences may
        // have been acknowledged, so as many as no gap accounts for are never used.
        for (asset, stream) in streams {
            let tail = self.assets.get(asset);
            let later = self.losses.iter().skip(tail.map_or(0, |tail| tail.losses_before));
            let own = later.filter(|(journal, _)| {
                tail.is_none_or(|it| it.journal == *journal || it.journal.opening < journal.opening)
            });
            let lost = sum(own).min(unplaced);
            if unlogged.contains(asset) && sum(self.losses.iter()) > 0 {
                // What it was before it had a log, and its peers have copied, may be harmed too.
                stream.impair(Health::Broken);
            }
            if let Some(log) = stream.log_mut() {
                if lost > 0 || unexplained.contains(asset) {
                    let bytes = self.losses.iter().map(|(_, loss)| loss.bytes_max);
                    let doubt = bytes.fold(0, u64::saturating_add) / APPEND_MIN;
                    log.doubt = log.doubt.saturating_add(doubt);
                    stream.impair(Health::Forgetful);
                }
                continue;
            }
            let skipped = stream.state.skip(lost);
            if tail.is_some() && !skipped.is_empty() {
                stream.lost.add(skipped, 0);
            }
        }
        orphans
    }
}

impl Tail {
    fn entries(&self) -> impl Iterator<Item = (u64, Journalled<'_>)> {
        self.entries.iter().filter_map(|(index, bytes)| Some((*index, Journalled::decode(bytes)?)))
    }

    /// An entry after its head.
    fn orphan(&self, asset: u64, index: u64) -> Vec<u8> {
        [[asset, 0, index].map(u64::to_le_bytes).as_flattened(), &self.entries[&index]].concat()
    }
}

fn bury(streams: &mut Streams, deleted: &mut BTreeSet<u64>) {
    deleted.extend(streams.extract_if(.., |_, it| it.state.is_deleted()).map(|(asset, _)| asset));
}

/// `None` if the asset has no steps, or no stream to take them.
fn replay_replica(
    asset: u64,
    tail: &Tail,
    streams: &mut Streams,
    tuning: &Tuning,
    orphans: &mut Vec<Vec<u8>>,
) -> Option<replica::Gaps> {
    let steps = tail.entries().filter_map(|(index, entry)| {
        let Journalled::Step(step) = entry else { return None };
        Step::decode(step).map(|(applied, step)| (index, applied, step))
    });
    let mut steps = steps.peekable();
    while streams.get(&asset).is_none_or(|stream| stream.replica.is_none()) {
        let (index, _, step) = steps.peek()?;
        if let Step::Open { durability, .. } = step {
            streams.entry(asset).or_insert_with(|| Stream::new(*durability, Files::new(asset)));
            break;
        }
        orphans.push(tail.orphan(asset, *index));
        steps.next();
    }
    steps.peek()?;
    Some(replica::replay(streams.get_mut(&asset)?, steps, tuning))
}

/// Returns how many entries it is sure that damage has taken.
fn replay_stream(
    asset: u64,
    tail: &Tail,
    streams: &mut Streams,
    tuning: &Tuning,
    orphans: &mut Vec<Vec<u8>>,
    damage: &mut Vec<String>,
) -> u64 {
    // Entries that are missing: in all, and since the last append.
    let (mut missing, mut unexplained) = (0u64, 0u64);
    for (index, entry) in tail.entries() {
        let Journalled::Change(durability, change) = entry else { break };
        let Ok(change) = Change::decode(change) else { continue };
        if let Change::Describe { .. } = change {
            streams.entry(asset).or_insert_with(|| Stream::new(durability, Files::new(asset)));
        }
        let Some(stream) = streams.get_mut(&asset) else {
            orphans.push(tail.orphan(asset, index));
            continue;
        };
        if index <= stream.files.applied {
            continue;
        }
        let gap = index - stream.files.applied - 1;
        (missing, unexplained) = (missing.saturating_add(gap), unexplained.saturating_add(gap));
        let next = stream.state.index().last_seq().next();
        if let Change::Append(append) = &change
            && std::mem::take(&mut unexplained) > 0
            && next < append.seq
        {
            // Their sizes are lost with them: this one's is a guess.
            let size = durability.size(append.subject.len(), append.headers_len, append.body.len());
            stream
                .lost
                .add(next..=append.seq.previous(), size.saturating_mul(append.seq.0 - next.0));
        }
        stream.replay(&change, false, tuning);
        stream.files.applied = index;
    }
    let Some(stream) = streams.get_mut(&asset) else { return 0 };
    let skipped = stream.state.skip(unexplained);
    if !skipped.is_empty() {
        stream.lost.add(skipped, 0);
    }
    if missing > 0 {
        damage.push(format!("The stream with the id {asset:016x} has lost {missing} entries"));
    }
    // A deferred entry's commit may have failed instead.
    if stream.state.durability() == Durability::File { missing } else { 0 }
}

fn replay_annex(
    asset: u64,
    tail: &Tail,
    mut owner: Option<(u64, AnnexKey)>,
    streams: &mut Streams,
    damage: &mut Vec<String>,
) {
    for (index, entry) in tail.entries() {
        if let (None, Journalled::Replace { stream: id, .. }) = (owner, entry)
            && let Some(stream) = streams.get_mut(&id).filter(|stream| stream.replica.is_none())
        {
            let key = AnnexKey(stream.annexes.last_key_value().map_or(0, |(key, _)| key.0 + 1));
            stream.annexes.insert(key, Annex { asset: Some(asset), ..Annex::default() });
            owner = Some((id, key));
        }
        let Some((id, key)) = owner else { continue };
        let Some(annexes) = streams.get_mut(&id).map(|stream| &mut stream.annexes) else { return };
        let Some(annex) = annexes.get_mut(&key).filter(|annex| index > annex.applied) else {
            continue;
        };
        match entry {
            Journalled::Replace { entry, .. } => annex.apply(Kind::Replace, entry),
            Journalled::Extend(entry) => {
                if index > annex.applied + 1 {
                    damage.push(format!("A consumer of the stream {id:016x} has lost entries"));
                }
                annex.apply(Kind::Extend, entry);
            }
            _ => {
                annexes.remove(&key);
                return;
            }
        }
        annex.applied = index;
    }
}

/// The journals are about to go, and nothing is deleted for want of metadata.
pub(super) async fn keep_orphans(
    disk: &dyn Disk,
    root: &Root,
    orphans: &[Vec<u8>],
    salt: u64,
    damage: &mut Vec<String>,
) -> io::Result<()> {
    if orphans.is_empty() {
        return Ok(());
    }
    let (path, count) = (root.unexplained(), orphans.len());
    damage.push(format!("{count} entries of unknown streams are kept in {}", path.display()));
    let header = FileHeader::new(FileKind::Journal, root.opening().count, salt);
    let (mut file, mut flushes) =
        (Writer::create(disk, &[path], header, root.keys(), 0).await?, Overlap::default());
    for orphan in orphans {
        file.append(&[orphan]).await?;
    }
    file.finish(&mut flushes).await?;
    flushes.add(disk.flush_directory(root.path())).await?;
    flushes.finish().await
}

fn sum<'a>(losses: impl Iterator<Item = &'a (JournalId, Loss)>) -> u64 {
    losses.map(|(_, loss)| loss.entries_max).fold(0, u64::saturating_add)
}
