//! A base checkpoint that recovery found no room for.
//!
//! The store opens without it: the files that it would replace stay, and recovery reads them along
//! with whatever the shards add. Its number is below all of theirs, so it can be written at any time.

use std::io;

use super::{Garbage, Plan, Record, copies};
use crate::disk::Disk;
use crate::files::{self, Overlap};
use crate::frame::{FileHeader, FileKind};
use crate::root::{BaseClaim, JOURNALS, draft};
use crate::{Root, journal};

pub(crate) struct Postponed {
    salt: u64,
    records: Vec<Vec<u8>>,
    garbage: Garbage,
}

impl Postponed {
    /// The plan must build no block, which the streams would never hear of.
    pub fn new(mut plan: Plan, garbage: Garbage) -> Self {
        assert!(plan.builds.is_empty(), "a postponed base has its messages inline");
        plan.record(&Record::End);
        Self { salt: plan.salt, records: plan.records, garbage }
    }

    /// Writes the store's, if it has one, and removes what that replaces.
    pub async fn settle(disk: &dyn Disk, root: &Root, claim: &BaseClaim) -> io::Result<()> {
        let Some(base) = root.postponed() else { return Ok(()) };
        let (opening, mut flushes) = (root.opening(), Overlap::default());
        let paths = root.checkpoint(opening.base);
        let header = FileHeader::new(FileKind::Checkpoint, opening.count, base.salt);
        let written =
            copies::write_drafts(disk, &paths, header, root.keys(), &base.records, &mut flushes)
                .await;
        if written.is_err() {
            _ = flushes.finish().await;
            _ = files::remove_all(disk, paths.iter().map(|path| draft(path))).await;
            return written;
        }
        copies::publish(disk, root, &paths).await?;
        journal::discard(disk, &root.directory(JOURNALS), opening.count).await?;
        base.garbage.remove(disk, root).await?;
        claim.postpone(None);
        Ok(())
    }
}
