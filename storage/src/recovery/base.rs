//! Writes what was recovered as one checkpoint, and removes the files that it came from.

use std::collections::BTreeSet;
use std::io;

use fastrand::Rng;

use super::Streams;
use super::catalog::Catalog;
use crate::blocks::{Built, Spoilt};
use crate::checkpoint::{
    Capture, Garbage, Plan, Postponed, Record, Scope, ShelfKind, Start, Unwritten,
};
use crate::disk::Disk;
use crate::journal::{self, JournalId, Position};
use crate::root::{CHECKPOINTS, JOURNALS, Opening};
use crate::{Change, Root, StreamSeq, files, rare};

pub(super) struct Base<'a> {
    pub disk: &'a dyn Disk,
    pub root: &'a Root,
    pub catalog: &'a Catalog,
    pub garbage: Garbage,
    pub random: Rng,
}

impl Base<'_> {
    pub async fn write(mut self, streams: &mut Streams) -> io::Result<()> {
        let (disk, root) = (self.disk, self.root);
        let (mut plan, written) = loop {
            let mut plan = self.plan(streams, true);
            let written = plan.write(disk, root).await;
            let spoilt = written.as_ref().err().and_then(|unwritten| Spoilt::of(&unwritten.error));
            let Some(Spoilt { block, seqs }) = spoilt else { break (plan, written) };
            streams.get_mut(&block.name.asset).expect("it was captured").spoil(*block, seqs, root);
        };
        match written {
            Ok(built) => {
                install(streams, built, root);
                self.garbage.blocks.append(&mut plan.replaced);
                journal::discard(disk, &root.directory(JOURNALS), root.opening().count).await?;
                self.garbage.remove(disk, root).await?;
            }
            Err(Unwritten { error, may_count: false }) if files::is_full(&error) => {
                rare!("a store opens on a full disk");
                drop(plan);
                self.postpone(streams).await?;
            }
            Err(Unwritten { error, .. }) => {
                let reason = format!("what was recovered cannot be written: {error}");
                return Err(io::Error::new(error.kind(), reason));
            }
        }
        for stream in streams.values_mut() {
            let has_entries = stream.log().is_some_and(|log| !log.entries.is_empty());
            let files = &mut stream.files;
            (files.is_unrecorded, files.is_in_base) = (true, true);
            files.is_inline_in_base = files.messages.inline_last > 0 || has_entries;
        }
        Ok(())
    }

    async fn postpone(mut self, streams: &mut Streams) -> io::Result<()> {
        let (disk, root) = (self.disk, self.root);
        let plan = self.plan(streams, false);
        // What was read is about to be built on, and a kill may have left it unflushed.
        disk.flush_directory(&root.directory(CHECKPOINTS)).await?;
        journal::trim(disk, &root.directory(JOURNALS)).await?;
        // They hold nothing live, and their removal can be replayed with just their indexes.
        files::remove_all(disk, self.garbage.blocks.iter().map(|name| root.block(*name))).await?;

        let claim = root.claim_base().expect("no shard has started");
        claim.postpone(Some(Postponed::new(plan, self.garbage)));
        match Postponed::settle(disk, root, &claim).await {
            Err(error) if files::is_full(&error) => {
                tracing::warn!("The store is opened on a full disk: {error}");
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// The blocks that it finds empty become garbage.
    fn plan(&mut self, streams: &mut Streams, may_build: bool) -> Plan {
        let Self { root, catalog, garbage, random, .. } = self;
        let Opening { count, base } = root.opening();
        let journal = JournalId { opening: count, writer: 0 };
        let start = Start { scope: Scope::Base, journal, cut: Position(0), previous: 0 };
        let mut plan = Plan::new(base, random.u64(..), start);
        let mut capture = Capture {
            plan: &mut plan,
            root,
            random,
            is_whole: true,
            is_erasing: may_build,
            inline_bytes: if may_build { root.tuning().inline_bytes } else { u64::MAX },
            allowance: &mut 0,
        };
        streams.values_mut().for_each(|stream| _ = capture.stream(stream));
        garbage.blocks.append(&mut plan.emptied);
        // Their files are removed after this, and must not be unexplained if that is cut short.
        let assets: BTreeSet<_> = garbage.blocks.iter().map(|name| name.asset).collect();
        for asset in assets.intersection(&catalog.deleted) {
            plan.record(&Record::Deleted(*asset));
        }
        catalog.spared.iter().for_each(|name| plan.record(&Record::Spared(*name)));
        plan
    }
}

fn install(streams: &mut Streams, built: Vec<(ShelfKind, Built)>, root: &Root) {
    for (kind, built) in built {
        let stream = streams.get_mut(&built.file.id.name.asset).expect("it was captured");
        if kind == ShelfKind::Ids {
            stream.files.ids.install(&built);
        } else {
            stream.files.messages.install(&built);
            let missing = built.missing.iter().map(|seq| StreamSeq(seq)..=StreamSeq(seq));
            stream.replay(&Change::Remove(missing.collect()), true, root.tuning());
        }
    }
    streams.values_mut().for_each(|stream| stream.files.erased.clear());
}
