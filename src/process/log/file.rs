//! A log file, which is set aside under the time's name when it has outgrown its limit.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use jiff::ZonedDateTime;

use super::line::{Line, Tag};
use crate::options::Rotation;

const STAMP: &str = ".%Y.%m.%d.%H.%M.%S.%N";
/// The same, with a 0 for each digit.
const STAMP_SHAPE: &[u8] = b".0000.00.00.00.00.00.000000000";

pub struct LogFile {
    file: File,
    path: PathBuf,
    rotation: Rotation,
    /// As of the last write, and only if there is a limit.
    size: u64,
    /// The size to rotate beyond. It doubles while rotating fails.
    limit: Option<u64>,
}

impl LogFile {
    pub fn open(path: &Path, rotation: Rotation) -> io::Result<Self> {
        let file = append_to(path).map_err(|error| {
            let text = format!("cannot open log file {}: {error}", path.display());
            io::Error::new(error.kind(), text)
        })?;
        let size = file.metadata()?.len();
        Ok(Self { file, path: path.into(), rotation, size, limit: rotation.size_limit })
    }

    /// The lines that were queued when this was opened may have rotated it away since.
    pub fn catch_up(&mut self) {
        let inode = |metadata: io::Result<fs::Metadata>| metadata.ok().map(|it| it.ino());
        if inode(self.file.metadata()) != inode(fs::metadata(&self.path))
            && let Ok(current) = Self::open(&self.path, self.rotation)
        {
            *self = current;
        }
    }

    pub fn is_outgrown_by(&self, more: usize) -> bool {
        self.limit.is_some_and(|limit| self.size + more as u64 > limit)
    }

    pub fn write(&mut self, lines: &str) -> io::Result<()> {
        self.file.write_all(lines.as_bytes())?;
        if self.limit.is_some() {
            // Asked and not counted, since others may append to the file or truncate it.
            self.size = self.file.metadata()?.len();
        }
        Ok(())
    }

    /// Returns what the log should say of it.
    pub fn rotate(&mut self) -> Vec<Line> {
        let mut backup = self.path.clone().into_os_string();
        backup.push(ZonedDateTime::now().strftime(STAMP).to_string());
        let renamed = match fs::rename(&self.path, &backup) {
            // Somebody has moved it, and has yet to ask for a reopening.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            renamed => renamed.map(|()| true),
        };
        match renamed.and_then(|is_renamed| Ok((is_renamed, append_to(&self.path)?))) {
            Ok((is_renamed, file)) => {
                (self.file, self.size, self.limit) = (file, 0, self.rotation.size_limit);
                let saved =
                    Line::now(Tag::Info, format!("Rotated log, backup saved as {backup:?}"));
                let mut news = Vec::from_iter(is_renamed.then_some(saved));
                if let Err(error) = self.purge(&mut news) {
                    let text = format!("Unable to purge old log files ({error})");
                    news.push(Line::now(Tag::Error, text));
                }
                news
            }
            Err(error) => {
                let limit = *self.limit.insert(self.size.saturating_mul(2));
                let text =
                    format!("Unable to rotate the log ({error}), will try again at {limit} bytes");
                vec![Line::now(Tag::Error, text)]
            }
        }
    }

    fn purge(&self, news: &mut Vec<Line>) -> io::Result<()> {
        let (Some(files_max), Some(name)) = (self.rotation.files_max, self.path.file_name()) else {
            return Ok(());
        };
        let mut backups = Vec::new();
        for entry in fs::read_dir(self.path.with_file_name("."))? {
            let entry = entry?;
            let other = entry.file_name();
            if other.as_bytes().strip_prefix(name.as_bytes()).is_some_and(is_stamp) {
                // Names are in local time, which goes back an hour each autumn.
                backups.push((entry.metadata()?.modified()?, other));
            }
        }
        backups.sort();
        // The file in use counts too.
        backups.truncate((backups.len() + 1).saturating_sub(files_max));
        for (_, oldest) in backups {
            fs::remove_file(self.path.with_file_name(&oldest))?;
            news.push(Line::now(Tag::Info, format!("Purged log file {oldest:?}")));
        }
        Ok(())
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).mode(0o640).open(path)
}

fn is_stamp(text: &[u8]) -> bool {
    let shape = text.iter().map(|byte| if byte.is_ascii_digit() { &b'0' } else { byte });
    shape.eq(STAMP_SHAPE)
}
