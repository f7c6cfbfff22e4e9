//! A stream's annexes: logs of opaque entries, such as a consumer's state, that go when it does.

use slab::Slab;

use super::{AnnexKey, Durability, Kind, Storage, Stream, StreamKey};

#[derive(Default)]
pub(crate) struct Annex {
    /// `None` if it is never written.
    pub asset: Option<u64>,
    pub entries: Vec<Box<[u8]>>,
    /// How many of them the checkpoints have.
    pub recorded: usize,
    /// Since the store was opened.
    pub replacements: u64,
    /// The journal's indexes of its last entry that was proposed, and of the last that was applied.
    pub proposed: u64,
    pub applied: u64,
}

impl Annex {
    pub fn exists(&self) -> bool {
        !self.entries.is_empty()
    }

    /// A replacement or an extension.
    pub fn apply(&mut self, kind: Kind, entry: &[u8]) {
        if kind == Kind::Replace {
            self.entries.clear();
            self.recorded = 0;
            self.replacements += 1;
        }
        if kind == Kind::Replace || self.exists() {
            self.entries.push(entry.into());
        }
    }
}

impl Stream {
    /// Gives its annexes new keys from `keys`, which then has `owner` for each.
    pub fn rekey_annexes(&mut self, owner: StreamKey, keys: &mut Slab<StreamKey>) {
        let annexes = std::mem::take(&mut self.annexes).into_values();
        self.annexes = annexes.map(|annex| (AnnexKey(keys.insert(owner) as u32), annex)).collect();
        self.index_annexes();
    }
}

impl Storage {
    /// It exists once a first [`Storage::replace_annex`] is committed, and its key lasts until its
    /// deletion is. One that is not `durable`, or whose stream is not, is never written. A replica's
    /// are all in its log, and so as durable as it is.
    pub fn create_annex(&mut self, stream: StreamKey, durable: bool) -> AnnexKey {
        let key = AnnexKey(self.annexes.insert(stream) as u32);
        let stream = &mut self.streams[stream.0 as usize];
        let durable = durable && stream.state.durability() != Durability::Memory;
        let asset = (durable || stream.replica.is_some()).then(|| self.random.u64(1..));
        if let (Some(replica), Some(id)) = (&mut stream.replica, asset) {
            replica.annexes.insert(id, key);
        }
        stream.annexes.insert(key, Annex { asset, ..Annex::default() });
        key
    }

    /// Proposes an entry that takes the place of all before it.
    pub fn replace_annex(&mut self, annex: AnnexKey, entry: &[u8]) {
        self.write_annex(annex, Kind::Replace, entry);
    }

    /// Proposes one more. They are all kept in memory, so the owner replaces them now and then.
    pub fn extend_annex(&mut self, annex: AnnexKey, entry: &[u8]) {
        self.write_annex(annex, Kind::Extend, entry);
    }

    pub fn delete_annex(&mut self, annex: AnnexKey) {
        self.write_annex(annex, Kind::Delete, &[]);
    }

    pub fn annexes(&self, stream: StreamKey) -> Vec<AnnexKey> {
        let annexes = self.stream(stream).annexes.iter();
        annexes.filter(|(_, annex)| annex.exists()).map(|(key, _)| *key).collect()
    }

    /// Whether the key is that of one of this stream's annexes, which exists.
    pub fn has_annex(&self, stream: StreamKey, annex: AnnexKey) -> bool {
        self.stream(stream).annexes.get(&annex).is_some_and(Annex::exists)
    }

    /// What every replica of its stream knows it by. Zero if it is never written or sent.
    pub fn annex_id(&self, annex: AnnexKey) -> u64 {
        self.annex(annex).asset.unwrap_or(0)
    }

    /// How often it has been replaced since the store was opened, and how many entries it has.
    pub fn annex_version(&self, annex: AnnexKey) -> (u64, usize) {
        (self.annex(annex).replacements, self.annex(annex).entries.len())
    }

    /// The committed entries, from the last replacement on. Damage may have left some out.
    pub fn annex_entries(&self, annex: AnnexKey) -> impl Iterator<Item = &[u8]> {
        self.annex(annex).entries.iter().map(|entry| &**entry)
    }

    fn annex(&self, annex: AnnexKey) -> &Annex {
        &self.stream(self.annexes[annex.0 as usize]).annexes[&annex]
    }
}
