//! Reads the backups of nats-server up to 2.14, which are a tar of one stream's [files].

use std::mem;

use super::Item;
use super::cursor::Cursor;
use super::files::{self, Blocks, CONSUMERS, DOCUMENT_MAX, IndexReader, Removals};
use super::flaw::{Flaw, require, within};

const PAGE: usize = 512;
/// For entries that hold no more than a name, or a configuration.
const SMALL_MAX: usize = 1 << 20;

#[derive(Default)]
pub struct Tar {
    entry: Entry,
    name: String,
    /// The bytes that the entry has yet to give, and those that fill its last page.
    left: u64,
    padding: u64,
    /// For the next entry.
    long_name: Option<String>,
    /// From the stream's configuration on.
    blocks: Option<Blocks>,
    removals: Removals,
    /// One whose state has yet to come, with its name.
    consumer: Option<(String, Vec<u8>)>,
}

#[derive(Default)]
enum Entry {
    /// A header comes next, after any padding.
    #[default]
    None,
    Block,
    Index(Box<IndexReader>),
    Whole(Document),
    /// It says nothing that the others do not.
    Needless,
    /// So many zeroes have come in place of a header.
    End(usize),
}

#[derive(Clone)]
enum Document {
    /// PAX attributes of the next entry.
    Attributes,
    Stream,
    ConsumerConfig(String),
    ConsumerState(String),
    Error,
}

impl Tar {
    pub fn has_ended(&self) -> bool {
        matches!(self.entry, Entry::End(zeroes) if zeroes >= 2 * PAGE)
    }

    /// The bytes that it keeps of earlier input.
    pub fn held(&self) -> usize {
        let index = if let Entry::Index(index) = &self.entry { index.held() } else { 0 };
        index + self.removals.held() + self.consumer.as_ref().map_or(0, |(_, config)| config.len())
    }

    pub fn read<'a>(
        &mut self,
        input: &mut Cursor<'a>,
        body_max: usize,
    ) -> Result<Option<Item<'a>>, Flaw> {
        if let Some(item) = self.removals.next() {
            return Ok(Some(item));
        }
        // The entry ends where the tar says, whatever its contents claim.
        let is_all_here = input.0.len() as u64 >= self.left;
        let given = input.0.len().min(self.left.try_into().unwrap_or(usize::MAX));
        let mut part = Cursor(&input.0[..given]);
        let item = match &mut self.entry {
            Entry::None => return self.between(input).map(|()| None),
            Entry::End(zeroes) => {
                let more = input.take_some(PAGE as u64)?;
                *zeroes = zeroes.saturating_add(more.len());
                return require(more.iter().all(|&it| it == 0), "more follows its end")
                    .map(|()| None);
            }
            Entry::Whole(_) if !is_all_here => return Err(Flaw::Truncated),
            Entry::Whole(document) => {
                let (document, contents) = (document.clone(), part.take(given)?);
                self.entry = Entry::None;
                self.document(document, contents)
            }
            _ if self.left == 0 => self.close().map(|()| None),
            Entry::Block => self.blocks.as_mut().expect("it was opened").read(&mut part, body_max),
            Entry::Index(index) => index.read(&mut part).map(|()| None),
            Entry::Needless => part.take_some(self.left).map(|_| None),
        };
        let item = item.map_err(|flaw| match flaw {
            Flaw::Truncated if !is_all_here => flaw,
            Flaw::Consumer(..) | Flaw::Reported(_) => flaw,
            flaw => Flaw::in_entry(&self.name, flaw),
        })?;
        self.left -= input.take(given - part.0.len())?.len() as u64;
        Ok(item)
    }

    fn between(&mut self, input: &mut Cursor) -> Result<(), Flaw> {
        if self.padding > 0 {
            self.padding -= input.take_some(self.padding)?.len() as u64;
            return Ok(());
        }
        let page = input.take(PAGE)?;
        if page.iter().all(|&byte| byte == 0) {
            require(self.blocks.is_some(), "it lacks the stream's configuration")?;
            self.entry = Entry::End(PAGE);
            return self.expect_no_consumer();
        }
        let header = Header::parse(page).ok_or(match self.name.is_empty() {
            true => Flaw::Foreign,
            false => Flaw::Malformed("a header of its tar is damaged"),
        })?;
        self.name = self.long_name.take().unwrap_or(header.name);
        (self.left, self.padding) = (header.size, header.size.wrapping_neg() % PAGE as u64);
        self.entry = match header.kind {
            b'x' => Entry::Whole(Document::Attributes),
            b'0' | 0 => self.open().map_err(|flaw| Flaw::in_entry(&self.name, flaw))?,
            b'5' | b'g' => Entry::Needless,
            _ => return Err(Flaw::in_entry(&self.name, "it is not a plain file")),
        };
        if let Entry::Whole(document) = &self.entry {
            let is_state = matches!(document, Document::ConsumerState(_));
            within("an entry", self.left, if is_state { DOCUMENT_MAX } else { SMALL_MAX })?;
        }
        Ok(())
    }

    fn open(&mut self) -> Result<Entry, Flaw> {
        let path: Vec<_> = self.name.split('/').filter(|&part| part != ".").collect();
        require(!path.iter().any(|part| matches!(*part, "" | "..")), "it lies outside the stream")?;
        Ok(match (&path[..], &mut self.blocks) {
            (["errors.txt"], _) => Entry::Whole(Document::Error),
            ([files::CONFIG], None) => Entry::Whole(Document::Stream),
            (_, None) => return Err(Flaw::Malformed("the stream's configuration must come first")),
            ([files::MESSAGES, files::INDEX], Some(blocks)) => {
                Entry::Index(IndexReader::new(blocks.stream(), self.left).into())
            }
            ([files::MESSAGES, name], Some(blocks)) => match files::block_number(name) {
                Some(number) => blocks.open(number).map(|()| Entry::Block)?,
                None => Entry::Needless,
            },
            (&[CONSUMERS, name, files::CONFIG], _) => {
                Entry::Whole(Document::ConsumerConfig(name.into()))
            }
            (&[CONSUMERS, name, files::CONSUMER_STATE], _) => {
                Entry::Whole(Document::ConsumerState(name.into()))
            }
            _ => Entry::Needless,
        })
    }

    fn close(&mut self) -> Result<(), Flaw> {
        if let (Entry::Index(index), Some(blocks)) = (mem::take(&mut self.entry), &self.blocks) {
            self.removals = index.finish()?.removals(blocks);
        }
        Ok(())
    }

    fn document<'a>(&mut self, kind: Document, contents: &[u8]) -> Result<Option<Item<'a>>, Flaw> {
        match kind {
            Document::Attributes => self.long_name = path_among(contents)?,
            Document::Stream => self.blocks = Some(Blocks::new(&files::stream_name(contents)?)),
            Document::ConsumerConfig(name) => {
                self.expect_no_consumer()?;
                self.consumer = Some((name, contents.into()));
            }
            Document::ConsumerState(name) => {
                let config = self.consumer.take_if(|(other, _)| *other == name);
                let (_, config) = config.ok_or(Flaw::Malformed("its configuration is missing"))?;
                return files::consumer(&name, &config, contents).map(Some);
            }
            Document::Error => {
                let start = &contents[..contents.len().min(PAGE)];
                return Err(Flaw::Reported(String::from_utf8_lossy(start).into()));
            }
        }
        Ok(None)
    }

    fn expect_no_consumer(&mut self) -> Result<(), Flaw> {
        let refuse = |(name, _)| Err(Flaw::Consumer(name, "its state is missing".into()));
        self.consumer.take().map_or(Ok(()), refuse)
    }
}

struct Header {
    name: String,
    size: u64,
    kind: u8,
}

impl Header {
    /// A page in the ustar form.
    fn parse(page: &[u8]) -> Option<Self> {
        let text = |field: &[u8]| {
            let end = memchr::memchr(0, field).unwrap_or(field.len());
            String::from_utf8_lossy(&field[..end]).into_owned()
        };
        let octal = |field| u64::from_str_radix(text(field).trim(), 8).ok();
        let summed = page[..148].iter().chain(&[b' '; 8]).chain(&page[156..]);
        if octal(&page[148..156])? != summed.map(|&byte| u64::from(byte)).sum::<u64>() {
            return None;
        }
        let (name, folder) = (text(&page[..100]), text(&page[345..500]));
        let has_folder = page[257..].starts_with(b"ustar\0") && !folder.is_empty();
        let name = if has_folder { format!("{folder}/{name}") } else { name };
        Some(Self { name, size: octal(&page[124..136])?, kind: page[156] })
    }
}

/// Each attribute is `LENGTH key=value\n`, where the length is of all that.
fn path_among(mut attributes: &[u8]) -> Result<Option<String>, Flaw> {
    let mut path = None;
    while !attributes.is_empty() {
        let attribute = memchr::memchr(b' ', attributes).and_then(|space| {
            let length: usize = str::from_utf8(&attributes[..space]).ok()?.parse().ok()?;
            attributes.split_off(..length)?.get(space + 1..)?.strip_suffix(b"\n")
        });
        let attribute = attribute.ok_or(Flaw::Malformed("an attribute is malformed"))?;
        if let Some(value) = attribute.strip_prefix(b"path=") {
            within("a name", value.len() as u64, PAGE)?;
            path = Some(String::from_utf8_lossy(value).into());
        }
    }
    Ok(path)
}
