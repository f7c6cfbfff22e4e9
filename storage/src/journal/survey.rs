//! Reads a segment, and finds the labels of the commits in it.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;

use super::Position;
use super::chores::Folder;
use super::commit::Label;
use super::names::{Name, Role, SegmentId};
use crate::disk::{Buffer, Disk, File, SECTOR};
use crate::files;
use crate::frame::{FileHeader, FileKind, HeaderError};

pub struct Survey {
    pub name: String,
    pub size: u64,
    /// Up to the end of the file, with zeroes where it cannot be read.
    pub bytes: Buffer,
    /// What is missing or cannot be read.
    pub blind: Vec<Range<u64>>,
    /// What is wrong with the file as a whole.
    pub fault: Option<String>,
    pub commits: BTreeMap<Position, Found>,
}

#[derive(Clone, Copy)]
pub struct Found {
    pub label: Label,
    pub has_head: bool,
    pub has_tail: bool,
}

impl Survey {
    /// A segment that is not known to have been `made` may have been caught half made, or half gone.
    pub async fn take(folder: Folder<'_>, segment: SegmentId, is_made: bool) -> io::Result<Self> {
        let (role, size) = (Role::Segment(segment), segment.size);
        let name = Name(folder.id, role).to_string();
        let (bytes, blind, commits) = Default::default();
        let mut survey = Self { name, size, bytes, blind, fault: None, commits };
        let path = folder.path(role);
        let file = files::open(folder.disk, &path).await?;
        if let Some(file) = &file {
            survey.read(folder.disk, &path, &**file).await?;
        }
        let header = FileHeader::decode(&survey.bytes, FileKind::Journal);
        if let Err(error @ (HeaderError::Newer { .. } | HeaderError::Unsupported)) = header {
            return Err(files::at(&path, io::Error::new(ErrorKind::Unsupported, error)));
        }
        let length = survey.bytes.len() as u64;
        if is_made && length < size {
            survey.blind.push(length..size);
            survey.fault = Some(match file.is_none() {
                true => "is missing".into(),
                false => format!("has {length} of its {size} bytes"),
            });
        } else if is_made && header.is_err() {
            survey.fault.get_or_insert("has a damaged header".into());
        }
        survey.find_labels(folder.id.salt());
        Ok(survey)
    }

    async fn read(&mut self, disk: &dyn Disk, path: &Path, file: &dyn File) -> io::Result<()> {
        let length = file.size().await?.min(self.size).next_multiple_of(SECTOR as u64);
        let (bytes, bad) = files::read_sectors(disk, path, file, 0..length).await?;
        self.bytes = bytes;
        self.blind.extend(bad.iter().map(|&offset| offset..offset + SECTOR as u64));
        self.fault = bad.first().map(|offset| format!("cannot be read at byte {offset}"));
        Ok(())
    }

    fn find_labels(&mut self, salt: u64) {
        for sector in (SECTOR..self.bytes.len()).step_by(SECTOR) {
            for (at, is_head) in [(sector, true), (sector + SECTOR - Label::LENGTH, false)] {
                let bytes = self.bytes.get(at..at + Label::LENGTH);
                let Some(label) = bytes.and_then(|bytes| Label::decode(bytes, salt)) else {
                    continue;
                };
                let within = if is_head { 0 } else { label.length() - Label::LENGTH as u64 };
                if label.offset + within == at as u64 && label.offset + label.length() <= self.size
                {
                    let unseen = Found { label, has_head: false, has_tail: false };
                    let found = self.commits.entry(label.start).or_insert(unseen);
                    *(if is_head { &mut found.has_head } else { &mut found.has_tail }) = true;
                }
            }
        }
    }

    pub fn is_blind(&self, range: Range<u64>) -> bool {
        self.blind.iter().any(|blind| blind.start < range.end && range.start < blind.end)
    }
}
