//! Imports one stream, with its consumers.

use std::fmt;
use std::path::Path;

use midge_storage::{StreamSeq, Time};

use super::Result;
use super::keys::{AssetKey, Keys};
use super::progress::{Progress, count};
use super::source::{self, FILE_MAX, Folder};
use super::target::Target;
use crate::accounts::allowance::Tier;
use crate::jetstream::archive::files::{self, Blocks, IndexReader};
use crate::jetstream::archive::{Cursor, Flaw, Item, Loader, Rules};
use crate::options::jetstream::settings::ServerLimits;

const KEY: &str = "meta.key";
const SUM: &str = "meta.sum";
/// Where an atomic batch waits until all of it is in the stream.
const BATCHES: &str = "batches";
/// For one stream.
const NOTES_MAX: usize = 100;

pub struct Import<'a> {
    pub folder: &'a Folder,
    pub keys: &'a Keys<'a>,
    pub skips_damage: bool,
    pub notes: Vec<String>,
}

pub struct Report {
    pub messages: u64,
    pub bytes: u64,
    pub consumers: usize,
    last: StreamSeq,
    notes: Vec<String>,
}

/// Takes items to the target.
struct Sink<'a> {
    target: &'a mut Target,
    loader: Loader,
    rules: Rules<'a>,
    /// The last message is of an atomic batch that it does not end.
    is_amid_batch: bool,
}

impl Import<'_> {
    pub fn run(mut self, target: &mut Target, progress: &mut Progress) -> Result<Report> {
        let Folder { account, name, path, .. } = self.folder;
        let key = self.keys.open(&path.join(KEY), account, name)?;
        let sealed = source::read(&path.join(files::CONFIG))?.ok_or("its meta.inf is missing")?;
        let sum = source::read(&path.join(SUM))?.unwrap_or_default();
        if !files::has_sum(name, &sealed, &sum) {
            self.damage(&path.join(files::CONFIG), "it does not match its checksum")?;
        }
        let config = unseal(sealed, key.as_ref(), files::CONFIG)?;
        let (charter, replicas) = files::charter(account, name, &config)?;
        if replicas > 1 {
            self.notes.push(format!("it had {replicas} replicas, and has one now"));
        }

        let loader = Loader::create(&charter, &mut target.storage);
        // As at any start, no limit of the server or the account applies to what is there already.
        let (server, account) = (&ServerLimits::default(), &Tier::default());
        let now = Time(jiff::Timestamp::now().as_nanosecond() as i64);
        let rules = Rules { charter: &charter, server, account, now };
        let mut sink = Sink { target, loader, rules, is_amid_batch: false };
        sink.target.settle(&mut sink.loader)?;
        self.messages(key.as_ref(), &mut sink, progress)?;
        self.consumers(&mut sink)?;

        let mut loader = sink.loader;
        loader.finish(&charter, &mut target.storage);
        loader.unveil(&charter, &mut target.storage);
        target.settle(&mut loader)?;
        let index = target.storage.index(loader.key());
        let (messages, bytes, last) = (index.messages(), index.bytes(), index.last_seq());
        Ok(Report { messages, bytes, consumers: loader.consumers(), last, notes: self.notes })
    }

    fn messages(
        &mut self,
        key: Option<&AssetKey>,
        sink: &mut Sink,
        progress: &mut Progress,
    ) -> Result<()> {
        let Folder { account, name, path, messages, blocks: numbers, .. } = self.folder;
        let (mut blocks, mut torn) = (Blocks::new(name), None);
        for (&number, &(size, _)) in numbers {
            let file = messages.join(format!("{number}.blk"));
            let mut block = source::read(&file)?.unwrap_or_default();
            let asset = format!("{name}:{number}");
            if !block.is_empty() {
                match self.keys.open(&file.with_extension("key"), account, &asset) {
                    Ok(key) => key.into_iter().for_each(|key| key.decrypt_block(&mut block)),
                    Err(why) => {
                        self.damage(&file, why)?;
                        block.clear();
                    }
                }
            }
            if let Some((file, _)) = torn.take_if(|_| !block.is_empty()) {
                self.damage(&messages.join(file), Flaw::Truncated)?;
            }
            blocks.open(number)?;
            match self.block(&file, files::inflate(block, FILE_MAX), &mut blocks, sink)? {
                0 => {}
                left => torn = Some((format!("{number}.blk"), left)),
            }
            progress.advance(size);
        }

        let index = source::read(&messages.join(files::INDEX))?.map(|file| match key {
            Some(key) => {
                let contents = key.open(files::without_checksum(&file));
                IndexReader::read_plain(name, &contents.unwrap_or_default())
            }
            None => IndexReader::read_all(name, &file),
        });
        let index = index.transpose().unwrap_or_else(|flaw| {
            self.notes.push(format!("its index is ignored, as nats-server would: {flaw}"));
            None
        });
        if index.as_ref().is_some_and(|index| index.is_ahead_of(&blocks)) {
            self.damage(messages, "its index has messages that its blocks lack")?;
        }
        let has = |number: &u32| numbers.get(number).is_some_and(|&(size, _)| size > 0);
        let first = numbers.keys().copied().find(has);
        for number in index.iter().flat_map(|it| it.expected(&blocks)).filter(|it| !has(it)) {
            if first.is_some_and(|first| *number < first) {
                self.notes.push(format!("{number}.blk is gone, as when its messages have expired"));
            } else {
                self.damage(&messages.join(format!("{number}.blk")), "it is missing or empty")?;
            }
        }
        if let Some((file, left)) = torn {
            self.notes
                .push(format!("the last {left} bytes of {file} are a torn write, and dropped"));
        }
        if sink.is_amid_batch && !source::names(&path.join(BATCHES))?.is_empty() {
            return Err("it ends within an atomic batch: start nats-server to finish that".into());
        }
        index.into_iter().flat_map(|it| it.removals(&blocks)).try_for_each(|item| sink.take(item))
    }

    /// Returns how many bytes at its end are a record that was never finished.
    fn block(
        &mut self,
        file: &Path,
        block: Result<Vec<u8>, Flaw>,
        blocks: &mut Blocks,
        sink: &mut Sink,
    ) -> Result<usize> {
        let block = match block {
            Ok(block) => block,
            Err(flaw) => return self.damage(file, flaw).map(|()| 0),
        };
        let mut input = Cursor(&block);
        while let rest @ [_, ..] = input.0 {
            match blocks.read(&mut input, FILE_MAX) {
                Ok(item) => item.map_or(Ok(()), |item| sink.take(item))?,
                Err(flaw @ Flaw::Message(..)) => self.damage(file, flaw)?,
                Err(_) if rest.iter().all(|&byte| byte == 0) => return Ok(rest.len()),
                Err(flaw) => {
                    // A write that was torn has no sound record after it.
                    let next = (1..rest.len()).find_map(|skipped| {
                        input = Cursor(&rest[skipped..]);
                        Some((skipped, blocks.read(&mut input, FILE_MAX).ok()?))
                    });
                    let (skipped, item) = match next {
                        None if matches!(flaw, Flaw::Truncated) => return Ok(rest.len()),
                        None => (rest.len(), None),
                        Some(next) => next,
                    };
                    self.damage(file, format!("{skipped} bytes cannot be read: {flaw}"))?;
                    if skipped == rest.len() {
                        return Ok(0);
                    }
                    item.map_or(Ok(()), |item| sink.take(item))?;
                }
            }
        }
        Ok(0)
    }

    fn consumers(&mut self, sink: &mut Sink) -> Result<()> {
        let Folder { account, name: stream, path, consumers, .. } = self.folder;
        for name in consumers.keys() {
            let folder = path.join(files::CONSUMERS).join(name);
            let key = match self.keys.open(&folder.join(KEY), account, &format!("{stream}.{name}"))
            {
                Ok(key) => key,
                Err(why) => {
                    self.damage(&folder, why)?;
                    continue;
                }
            };
            let read = |file| -> Result<_> {
                let contents = source::read(&folder.join(file))?.unwrap_or_default();
                Ok(unseal(contents, key.as_ref(), file))
            };
            let (config, state) = (read(files::CONFIG)?, read(files::CONSUMER_STATE)?);
            match config.and_then(|config| files::consumer(name, &config, &state?)) {
                Ok(consumer) => sink.take(consumer)?,
                Err(flaw) => self.damage(&folder, flaw)?,
            }
        }
        Ok(())
    }

    fn damage(&mut self, path: &Path, why: impl fmt::Display) -> Result<()> {
        let path = path.strip_prefix(&self.folder.path).unwrap_or(path).display();
        if !self.skips_damage {
            return Err(format!("{path}: {why}; --skip-damage imports all the rest").into());
        }
        match self.notes.len() {
            ..NOTES_MAX => self.notes.push(format!("damage is skipped in {path}: {why}")),
            NOTES_MAX => self.notes.push("more damage is skipped".into()),
            _ => {}
        }
        Ok(())
    }
}

fn unseal(contents: Vec<u8>, key: Option<&AssetKey>, file: &str) -> Result<Vec<u8>, Flaw> {
    match key.filter(|_| !contents.is_empty()) {
        Some(key) => {
            key.open(&contents).ok_or_else(|| Flaw::in_entry(file, "its key does not fit"))
        }
        None => Ok(contents),
    }
}

impl Sink<'_> {
    fn take(&mut self, item: Item) -> Result<()> {
        if let Item::Message(message) = &item {
            self.is_amid_batch = files::is_amid_batch(message);
        }
        self.loader.take(item, &self.rules, &mut self.target.storage)?;
        self.target.keep_up(&mut self.loader)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (messages, bytes) = (count(self.messages, "message"), count(self.bytes, "byte"));
        let (consumers, last) = (count(self.consumers as u64, "consumer"), self.last);
        write!(out, "{messages}, {bytes}, last sequence {last}, {consumers}")?;
        self.notes.iter().try_for_each(|note| write!(out, "\n  Note: {note}"))
    }
}
