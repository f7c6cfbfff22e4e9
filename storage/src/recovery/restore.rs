//! Makes a stream what its checkpoints say it was, from its blocks' indexes.

use std::borrow::Cow;
use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use roaring::RoaringTreemap;

use super::catalog::{Recorded, RecordedReplica, RecordedShelf};
use crate::blocks::{self, Block, BlockFile, BlockId, Indexed, Live, Run, Shelf};
use crate::checkpoint::ShelfKind;
use crate::disk::Disk;
use crate::files::{self, Overlap};
use crate::frame::{FileHeader, FileKind, HeaderError};
use crate::log::Health;
use crate::root::BLOCKS;
use crate::state::State;
use crate::store::{Files, Replica, Stream};
use crate::{AnnexKey, Change, Root, Stored, StreamSeq, rare};

pub(super) type Indexes = Vec<(BlockId, Vec<Vec<u8>>)>;

pub(super) struct Restorer<'a> {
    disk: &'a dyn Disk,
    root: &'a Root,
    damage: &'a mut Vec<String>,
    /// For some streams, messages that an index has and its block does not. They are needed to
    /// replay the journal, which may well remove them, and are lost if it does not.
    pub unreadable: Vec<(BlockId, RangeInclusive<u64>)>,
    /// Those that had to be made again.
    pub indexes: Indexes,
}

impl<'a> Restorer<'a> {
    pub fn new(disk: &'a dyn Disk, root: &'a Root, damage: &'a mut Vec<String>) -> Self {
        Self { disk, root, damage, unreadable: Vec::new(), indexes: Vec::new() }
    }

    pub async fn stream(&mut self, asset: u64, recorded: Recorded) -> io::Result<Stream> {
        let Recorded { durability, applied, last, describe, lost, shelves, annexes, .. } = recorded;
        let mut stream = Stream::new(durability, Files { applied, ..Files::new(asset) });
        if !describe.is_empty() {
            stream.replay(&Change::decode(&describe).map_err(unknown)?, false, self.root.tuning());
        }
        if let Some(RecordedReplica { log, unapplied, erased }) = recorded.replica {
            let is_whole = log.entries.len() as u64 == unapplied;
            (stream.replica, stream.files.erased) = (Some(Replica::with(*log)), erased);
            stream.impair(if is_whole { Health::Sound } else { Health::Forgetful });
        }
        stream.lost = lost;
        stream.annexes = (0..).map(AnnexKey).zip(annexes.into_values()).collect();
        let [messages, ids] = shelves;
        stream.files.messages = self.shelf(&mut stream, ShelfKind::Messages, messages).await?;
        stream.files.ids = self.shelf(&mut stream, ShelfKind::Ids, ids).await?;
        stream.state.restore_last(last.0, last.1);
        Ok(stream)
    }

    async fn shelf(
        &mut self,
        stream: &mut Stream,
        kind: ShelfKind,
        recorded: RecordedShelf,
    ) -> io::Result<Shelf> {
        let RecordedShelf { blocks, inline, inline_live: mut missing } = recorded;
        let mut shelf = Shelf::default();
        let mut blocks: Vec<_> = blocks.into_values().collect();
        blocks.sort_by_key(|(id, _)| (id.first, std::cmp::Reverse(id.name.number)));
        for (id, live) in blocks {
            // Blocks overlap only if the record of a merge is lost.
            if shelf.blocks.last().is_none_or(|block| block.file.id.name.last < id.first) {
                shelf
                    .blocks
                    .push(self.block(&mut stream.state, kind, id, live, &mut missing).await?);
            }
        }
        let inline = inline.iter().flat_map(Run::messages);
        let inline = inline.filter(|message| missing.remove(message.seq.0)).map(|message| {
            shelf.push(&message, self.root.tuning());
            let Stored { seq, time, subject, deadline, .. } = message;
            Indexed { seq, time, subject, size: blocks::size(&message), deadline }
        });
        restore(&mut stream.state, kind, inline);
        if !missing.is_empty() {
            rare!("messages are in neither block nor index");
            stream.impair(Health::Broken);
        }
        if kind == ShelfKind::Messages {
            missing.iter().for_each(|seq| stream.lost.add(StreamSeq(seq)..=StreamSeq(seq), 0));
        } else if !missing.is_empty() {
            let (count, asset) = (missing.len(), stream.files.asset);
            self.damage.push(format!("The stream with the id {asset:016x} has lost {count} ids"));
        }
        Ok(shelf)
    }

    async fn block(
        &mut self,
        state: &mut State,
        kind: ShelfKind,
        id: BlockId,
        live: RoaringTreemap,
        missing: &mut RoaringTreemap,
    ) -> io::Result<Block> {
        let path = self.root.index(id.name);
        let index = files::read_whole(self.disk, &path).await?;
        if let Err(error @ (HeaderError::Newer { .. } | HeaderError::Unsupported)) =
            FileHeader::decode(&index, FileKind::Index)
        {
            return Err(files::at(&path, unknown(error)));
        }
        let records = match blocks::index_records(id, &index, self.root.keys()) {
            Some(records) => records,
            None => self.rebuild_index(id).await?.into_iter().map(Cow::Owned).collect(),
        };

        let (mut found, mut bytes) = (Live::default(), 0);
        let (mut extents, mut messages) = (Vec::new(), Vec::<Indexed>::new());
        let (mut end, mut last) = (0, 0);
        for record in &records {
            messages.clear();
            let extent = blocks::visit_index_record(record, |message| messages.push(message));
            // What a record that makes no sense describes is missing, and so reported lost.
            let Some(extent) = extent.filter(|it| end <= it.start && last < it.first) else {
                continue;
            };
            (end, last) = (extent.end, messages.last().map_or(last, |message| message.seq.0));
            extents.push(extent);
            bytes += messages.iter().map(|message| message.size).sum::<u64>();
            messages.retain(|message| live.contains(message.seq.0));
            messages.iter().for_each(|message| found.push(message.seq.0, message.size));
            restore(state, kind, messages.drain(..));
        }
        let extents = extents.into();
        let file = Arc::new(BlockFile { id, extents, bytes });
        if found.seqs().len() < live.len() {
            *missing |= &live - found.seqs();
        }

        let size = match files::open(self.disk, &self.root.block(id.name)).await? {
            Some(block) => block.size().await?,
            None => 0,
        };
        let whole = file.extents.partition_point(|extent| u64::from(extent.end) <= size);
        if let Some(cut) = file.extents.get(whole).filter(|_| kind == ShelfKind::Messages) {
            rare!("a block is found short at a start");
            self.unreadable.push((id, cut.first..=id.name.last));
        }
        Ok(Block { file, live: found, is_changed: false })
    }

    async fn rebuild_index(&mut self, id: BlockId) -> io::Result<Vec<Vec<u8>>> {
        let path = self.root.index(id.name);
        self.damage
            .push(format!("{} is damaged or missing, and its block is used", path.display()));
        rare!("an index is made again from its block");
        let block = files::read_whole(self.disk, &self.root.block(id.name)).await?;
        let runs = blocks::runs(id, &block, self.root.keys());
        let records: Vec<_> = runs.map(|(run, place)| blocks::index_record(&run, place)).collect();
        self.indexes.push((id, records.clone()));
        Ok(records)
    }
}

fn restore<'a>(state: &mut State, kind: ShelfKind, messages: impl Iterator<Item = Indexed<'a>>) {
    let messages = messages.map(|it| (it.seq, it.time, it.subject, it.size, it.deadline));
    match kind {
        ShelfKind::Messages => state.restore_messages(messages),
        ShelfKind::Ids => messages.for_each(|(seq, time, id, ..)| state.restore_id(id, seq, time)),
    }
}

pub(super) async fn write_indexes(
    disk: &dyn Disk,
    root: &Root,
    indexes: Indexes,
) -> io::Result<()> {
    let mut flushes = Overlap::default();
    for (id, records) in indexes {
        let (path, header) =
            (root.index(id.name), id.header(FileKind::Index, root.opening().count));
        files::remove_all(disk, [path.clone()]).await?;
        blocks::write_index(disk, path, header, root.keys(), &records, &mut flushes).await?;
        flushes.add(disk.flush_directory(&root.directory(BLOCKS))).await?;
    }
    flushes.finish().await
}

pub(super) fn unknown(error: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, error.to_string())
}
