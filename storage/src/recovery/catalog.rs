//! What the checkpoints add up to: the latest base, and then each shard's latest chain.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use roaring::RoaringTreemap;

use super::directory::Listing;
use super::restore::unknown;
use crate::blocks::{BlockId, Run};
use crate::checkpoint::{Head, Record, Scope, Start, copies};
use crate::disk::Disk;
use crate::journal::{JournalId, Position};
use crate::keys::Keyring;
use crate::root::{BlockName, checkpoint_paths, draft};
use crate::store::{Annex, Log};
use crate::{Durability, Lost, StreamSeq, Time, files, rare};

#[derive(Default)]
pub(super) struct Catalog {
    pub streams: BTreeMap<u64, Recorded>,
    pub deleted: BTreeSet<u64>,
    pub spared: BTreeSet<BlockName>,
    /// Some record is in neither copy, so a block that none names may still be needed.
    pub has_gaps: bool,
    /// The latest that any checkpoint was written in.
    pub opening: u64,
    base_opening: u64,
    cuts: BTreeMap<JournalId, Position>,
}

pub(super) struct Recorded {
    /// That of the latest checkpoint that has it.
    pub opening: u64,
    pub durability: Durability,
    pub applied: u64,
    pub last: (StreamSeq, Option<Time>),
    pub describe: Vec<u8>,
    pub lost: Lost,
    /// By [`ShelfKind`](crate::checkpoint::ShelfKind).
    pub shelves: [RecordedShelf; 2],
    pub annexes: BTreeMap<u64, Annex>,
    pub replica: Option<RecordedReplica>,
}

/// As [`Record::Replica`].
pub(super) struct RecordedReplica {
    pub log: Box<Log>,
    pub unapplied: u64,
    pub erased: Vec<u64>,
}

#[derive(Default)]
pub(super) struct RecordedShelf {
    /// By their numbers.
    pub blocks: BTreeMap<u64, (BlockId, RoaringTreemap)>,
    pub inline: Vec<Run>,
    pub inline_live: RoaringTreemap,
}

impl Catalog {
    /// `has_logs` if the store's format shows that it has had replicas. Only the second does: a
    /// store may have reached the third without any.
    pub async fn read(
        disk: &dyn Disk,
        path: &Path,
        listing: &Listing,
        keys: &Keyring,
        has_logs: bool,
        damage: &mut Vec<String>,
    ) -> io::Result<Self> {
        let mut catalog = Self::default();
        let (mut needed, mut restarted) = (Vec::new(), BTreeSet::new());
        for &number in listing.checkpoints.iter().rev() {
            let paths = checkpoint_paths(path, number);
            let contents = copies::read(disk, &paths, keys).await?;
            let start = match contents.records.first().and_then(|record| Record::decode(record)) {
                Some(Record::Start(start)) if restarted.contains(&start.journal) => continue,
                Some(Record::Start(start)) => Some(start),
                _ => None,
            };
            for (path, is_sound) in paths.iter().zip(contents.is_sound) {
                if !is_sound && !listing.drafts.contains(&draft(path)) {
                    rare!("the copy of a checkpoint is used" if contents.is_whole);
                    let cost =
                        if contents.is_whole { "its copy is used" } else { "so is its copy" };
                    damage.push(format!("{} is damaged or missing, and {cost}", path.display()));
                }
            }
            rare!("both copies of a checkpoint are damaged" if !contents.is_whole);
            catalog.has_gaps |= !contents.is_whole;
            needed.push((number, contents.records.into_iter().zip(contents.has_next)));
            let Some(Start { scope, journal, cut, previous }) = start else { continue };
            if previous > 0 && !listing.checkpoints.contains(&previous) {
                catalog.has_gaps = true;
                damage.push(format!("Both copies of checkpoint {previous:016x} are missing"));
            }
            catalog.opening = catalog.opening.max(journal.opening);
            catalog.cuts.entry(journal).or_insert(cut);
            match scope {
                Scope::Changes => {}
                Scope::Chain => _ = restarted.insert(journal),
                Scope::Base => {
                    catalog.base_opening = journal.opening;
                    break;
                }
            }
        }
        let (mut opening, mut doubtful) = (0, BTreeSet::new());
        for (number, records) in needed.into_iter().rev() {
            for (record, has_next) in records {
                let record = Record::decode(&record).ok_or_else(|| {
                    let error = unknown("it has a record that this version of midge does not know");
                    files::at(&checkpoint_paths(path, number)[0], error)
                })?;
                match &record {
                    Record::Start(start) => opening = start.journal.opening,
                    Record::Stream(asset, _) if has_next => _ = doubtful.remove(asset),
                    Record::Stream(asset, _) if !catalog.streams.contains_key(asset) => {
                        doubtful.insert(*asset);
                    }
                    _ => {}
                }
                catalog.add(record, opening);
            }
        }
        if has_logs || catalog.streams.values().any(|stream| stream.replica.is_some()) {
            catalog.disown(&doubtful);
        }
        Ok(catalog)
    }

    /// Damage has taken the record that would say whether these are replicas. With its description
    /// one would pass for a stream that is yet to join the cluster, and come back once it is deleted.
    fn disown(&mut self, doubtful: &BTreeSet<u64>) {
        let streams = self.streams.iter_mut().filter(|(asset, _)| doubtful.contains(asset));
        streams.filter(|(_, it)| it.replica.is_none()).for_each(|(_, it)| it.describe.clear());
    }

    pub fn salt(&self, block: BlockName) -> Option<u64> {
        let shelves = &self.streams.get(&block.asset)?.shelves;
        shelves.iter().find_map(|shelf| shelf.blocks.get(&block.number)).map(|(id, _)| id.salt)
    }

    /// Where a journal's entries start to matter. `None` if none do.
    pub fn cut(&self, journal: JournalId) -> Option<Position> {
        let cut = self.cuts.get(&journal).copied().unwrap_or_default();
        (journal.opening >= self.base_opening).then_some(cut)
    }

    /// `None` if it is of a stream that has no head.
    fn add(&mut self, record: Record, opening: u64) -> Option<()> {
        match record {
            Record::Start(_) | Record::End | Record::Blank => {}
            Record::Stream(asset, head) => {
                let Head { is_whole, is_deferred, applied, last_seq, last_time, lost, .. } = head;
                let mut earlier = self.streams.remove(&asset);
                // Should damage have taken the next record, it is still known to be a replica.
                let replica = earlier.as_mut().and_then(|earlier| earlier.replica.take());
                let earlier = earlier.filter(|_| !is_whole);
                let (shelves, annexes) =
                    earlier.map(|it| (it.shelves, it.annexes)).unwrap_or_default();
                let durability = if is_deferred { Durability::Deferred } else { Durability::File };
                let (last, describe) = ((last_seq, last_time), head.describe.to_vec());
                let recorded = Recorded {
                    opening,
                    durability,
                    applied,
                    last,
                    describe,
                    lost,
                    shelves,
                    annexes,
                    replica,
                };
                self.streams.insert(asset, recorded);
            }
            Record::Deleted(asset) => {
                self.streams.remove(&asset);
                self.deleted.insert(asset);
            }
            Record::Block { shelf, id, live } => {
                let shelf = &mut self.streams.get_mut(&id.name.asset)?.shelves[shelf as usize];
                match live.is_empty() {
                    true => shelf.blocks.remove(&id.name.number),
                    false => shelf.blocks.insert(id.name.number, (id, live)),
                };
            }
            Record::Inline { asset, shelf, live, run } => {
                let shelf = &mut self.streams.get_mut(&asset)?.shelves[shelf as usize];
                shelf.inline.retain(|run| live.min().is_some_and(|first| run.last() >= first));
                shelf.inline.extend(Run::parse(run.to_vec()));
                shelf.inline_live = live;
            }
            Record::Annex { asset, annex: id, applied, kept, entries, .. } => {
                let annexes = &mut self.streams.get_mut(&asset)?.annexes;
                let annex = annexes.entry(id).or_default();
                (annex.asset, annex.applied) = (Some(id), applied);
                annex.entries.truncate(kept as usize);
                annex.entries.extend(entries.into_iter().map(Box::from));
                if !annex.exists() {
                    annexes.remove(&id);
                }
            }
            Record::Spared(name) => _ = self.spared.insert(name),
            Record::Replica { asset, log, unapplied, erased } => {
                self.streams.get_mut(&asset)?.replica =
                    Some(RecordedReplica { log, unapplied, erased });
            }
            Record::Entries(asset, entries) => {
                self.streams.get_mut(&asset)?.replica.as_mut()?.log.entries = entries.into();
            }
        }
        Some(())
    }
}
