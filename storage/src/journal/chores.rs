//! Makes, zeroes and removes a journal's files, in an order that no crash makes look like damage.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::names::{self, Name, Role, SegmentId};
use super::{JournalId, Position};
use crate::disk::{Buffer, Disk, File, Open, SECTOR};
use crate::frame::{FileHeader, FileKind, Stamp};

/// Small enough that a commit does not wait long behind one.
pub const ZEROES: u64 = 512 * 1024;
/// As a released position: the whole journal is on its way out.
pub const EVERYTHING: Position = Position(u64::MAX);

/// Where one journal's files are.
#[derive(Clone, Copy)]
pub struct Folder<'a> {
    pub disk: &'a dyn Disk,
    pub directory: &'a Path,
    pub id: JournalId,
}

impl Folder<'_> {
    pub fn path(self, role: Role) -> PathBuf {
        self.directory.join(Name(self.id, role).to_string())
    }

    pub async fn make_segment(
        self,
        segment: SegmentId,
        stamp: Option<Stamp>,
        direct: bool,
    ) -> io::Result<Rc<dyn File>> {
        let made = self.try_make_segment(segment, stamp, direct).await;
        if made.is_err() {
            // If this fails too, what stays holds no commit, and goes with the journal.
            let _ = self.remove_segment(segment).await;
        }
        made
    }

    async fn try_make_segment(
        self,
        segment: SegmentId,
        stamp: Option<Stamp>,
        direct: bool,
    ) -> io::Result<Rc<dyn File>> {
        let path = self.path(Role::Segment(segment));
        let file = self.disk.open(&path, Open { create: true, direct }).await?;
        let header = FileHeader::new(FileKind::Journal, self.id.opening, self.id.salt());
        let mut sector = Buffer::with_capacity(SECTOR);
        sector.extend(&FileHeader { stamp, ..header }.encode());
        sector.pad();
        file.write(0, Rc::new(sector)).await?;
        if segment.number == 0 {
            // A full disk may refuse a new file, and still allow a rename.
            self.create(Role::Released(Position(0))).await?;
        }
        zero(&*file, SECTOR as u64..segment.size).await?;
        file.flush().await?;
        self.flush().await?;
        self.create(Role::Made(segment)).await?;
        // Without that name, a segment that was cut short would pass for one that is half made.
        self.flush().await?;
        Ok(file)
    }

    pub async fn remove_segment(self, segment: SegmentId) -> io::Result<()> {
        self.remove(Role::Made(segment)).await?;
        self.flush().await?;
        self.remove(Role::Segment(segment)).await?;
        self.flush().await
    }

    pub async fn save_released(self, old: Position, new: Position) -> io::Result<()> {
        let (from, to) = (self.path(Role::Released(old)), self.path(Role::Released(new)));
        if self.disk.rename(&from, &to).await.is_err() {
            self.create(Role::Released(new)).await?;
        }
        self.flush().await
    }

    pub async fn remove_journal(self) -> io::Result<()> {
        let listing = self.disk.list(self.directory).await?;
        let Some(roles) = names::journals(&listing).remove(&self.id) else { return Ok(()) };
        let last = Role::Released(EVERYTHING);
        self.save_released(released(&roles), EVERYTHING).await?;
        for role in roles.into_iter().filter(|role| *role != last) {
            self.remove(role).await?;
        }
        self.flush().await?;
        self.remove(last).await?;
        self.flush().await
    }

    async fn create(self, role: Role) -> io::Result<()> {
        self.disk.open(&self.path(role), Open { create: true, direct: false }).await.map(drop)
    }

    async fn remove(self, role: Role) -> io::Result<()> {
        match self.disk.remove(&self.path(role)).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    async fn flush(self) -> io::Result<()> {
        self.disk.flush_directory(self.directory).await
    }
}

/// How far a journal's names say that it is released.
pub fn released(roles: &[Role]) -> Position {
    let positions = roles.iter().filter_map(|role| match role {
        Role::Released(position) => Some(*position),
        _ => None,
    });
    positions.max().unwrap_or_default()
}

pub async fn zero(file: &dyn File, range: Range<u64>) -> io::Result<()> {
    let mut zeroes = Rc::new(Buffer::default());
    for offset in range.clone().step_by(ZEROES as usize) {
        let length = ZEROES.min(range.end - offset) as usize;
        if zeroes.len() != length {
            zeroes = Rc::new(Buffer::zeroed(length));
        }
        file.write(offset, zeroes.clone()).await?;
    }
    Ok(())
}
