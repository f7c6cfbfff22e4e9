//! What responders have said of peers' certificates, in memory and in nats-server's `cache.json`.
//!
//! A response from the file is verified before its first use, so the file needs no trust.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tracing::{error, warn};

use super::fetch::RESPONSE_BYTES_MAX;
use super::wire::{Answer, Question, Status};
use super::{CacheSettings, read_file, unix_now, write_file};
use crate::transport::s2::{self, Chunk};

/// Tens of thousands of responses. Past it the older half goes, and revocations go last.
const BYTES_MAX: usize = 64 << 20;
/// What an entry takes besides its texts.
const ENTRY_BYTES: usize = 256;
/// Go's zero time, which stands for none.
const NO_TIME: &str = "0001-01-01T00:00:00Z";

pub struct Cache {
    pub settings: CacheSettings,
    state: Mutex<State>,
    /// Held while the file is written, so that an older copy cannot replace a newer one.
    saving: Mutex<()>,
}

#[derive(Default)]
struct State {
    /// By the certificate's fingerprint.
    entries: BTreeMap<String, Entry>,
    bytes: usize,
    hits: u64,
    misses: u64,
    has_changed: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    #[serde(default)]
    subject: String,
    cached_at: String,
    resp_status: Status,
    #[serde(default)]
    resp_expires: String,
    /// The response as an S2 stream, in base64.
    resp: String,
    /// Once it has been verified.
    #[serde(skip)]
    answer: Option<Answer>,
}

/// As `/varz` has them.
#[derive(Serialize)]
pub struct CacheFigures {
    cache_type: &'static str,
    /// Those that are zero are left out.
    #[serde(flatten)]
    counts: BTreeMap<&'static str, u64>,
}

impl Cache {
    pub fn open(settings: CacheSettings) -> Self {
        let cache = Self { settings, state: Mutex::default(), saving: Mutex::default() };
        let read = read_file(&cache.file(), 2 * BYTES_MAX);
        match read.and_then(|json| Ok(serde_json::from_slice::<BTreeMap<_, _>>(&json)?)) {
            Ok(entries) => {
                let mut state = cache.state();
                entries.into_iter().for_each(|(key, entry)| state.insert(key, entry));
                state.has_changed = false;
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => warn!("Unable to load OCSP peer cache: {error}"),
        }
        cache
    }

    /// It need not be current.
    pub fn get(&self, fingerprint: &str, question: &Question) -> Option<Answer> {
        let mut state = self.state();
        let entry = state.entries.get_mut(fingerprint)?;
        if entry.answer.is_none() {
            entry.answer = entry.verify(question);
        }
        let answer = entry.answer;
        if answer.is_none() {
            state.remove(fingerprint);
        }
        answer
    }

    pub fn count_hit(&self) {
        self.state().hits += 1;
    }

    /// What it has on this certificate, if anything, is out of date.
    pub fn count_miss(&self, fingerprint: &str) {
        let mut state = self.state();
        state.misses += 1;
        let status = state.entries.get(fingerprint).map(|entry| entry.resp_status);
        if !(self.settings.preserves_revoked && status == Some(Status::Revoked)) {
            state.remove(fingerprint);
        }
    }

    pub fn put(&self, fingerprint: String, subject: String, response: &[u8], answer: Answer) {
        let spell = |seconds: Option<i64>| {
            let time = seconds.and_then(|seconds| Timestamp::from_second(seconds).ok());
            time.map_or(NO_TIME.into(), |time| time.to_string())
        };
        let mut packed = s2::STREAM_MARK.to_vec();
        s2::Packer::default().pack_plain(response, &mut packed);
        let entry = Entry {
            subject,
            cached_at: spell(Some(unix_now())),
            resp_status: answer.status,
            resp_expires: spell(answer.next_update),
            resp: STANDARD.encode(packed),
            answer: Some(answer),
        };
        self.state().insert(fingerprint, entry);
    }

    pub fn save(&self) {
        let _turn = self.saving.lock().expect("a panic ends the process");
        let mut state = self.state();
        if !std::mem::take(&mut state.has_changed) {
            return;
        }
        let entries = state.entries.clone();
        drop(state);
        let json = serde_json::to_vec_pretty(&entries).map_err(io::Error::from);
        if let Err(error) = json.and_then(|json| write_file(&self.file(), &json)) {
            error!("Unable to save OCSP peer cache: {error}");
            self.state().has_changed = true;
        }
    }

    pub fn figures(&self) -> CacheFigures {
        let state = self.state();
        let with = |status| state.entries.values().filter(|it| it.resp_status == status).count();
        let counts = [
            ("cache_hits", state.hits),
            ("cache_misses", state.misses),
            ("cached_responses", state.entries.len() as u64),
            ("cached_revoked_responses", with(Status::Revoked) as u64),
            ("cached_good_responses", with(Status::Good) as u64),
            ("cached_unknown_responses", with(Status::Unknown) as u64),
        ];
        let counts = counts.into_iter().filter(|&(_, count)| count > 0).collect();
        CacheFigures { cache_type: "local", counts }
    }

    fn file(&self) -> PathBuf {
        self.settings.folder.join("cache.json")
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the process")
    }
}

impl State {
    fn insert(&mut self, fingerprint: String, entry: Entry) {
        self.remove(&fingerprint);
        self.bytes += entry.bytes();
        self.entries.insert(fingerprint, entry);
        self.has_changed = true;
        if self.bytes > BYTES_MAX {
            let rank = |(key, entry): (&String, &Entry)| {
                (entry.resp_status == Status::Revoked, entry.cached_at.clone(), key.clone())
            };
            let mut ranks: Vec<_> = self.entries.iter().map(rank).collect();
            ranks.sort_unstable();
            ranks[..ranks.len().div_ceil(2)].iter().for_each(|(.., key)| self.remove(key));
        }
    }

    fn remove(&mut self, fingerprint: &str) {
        if let Some(entry) = self.entries.remove(fingerprint) {
            self.bytes -= entry.bytes();
            self.has_changed = true;
        }
    }
}

impl Entry {
    fn bytes(&self) -> usize {
        ENTRY_BYTES + self.subject.len() + self.resp.len()
    }

    fn verify(&self, question: &Question) -> Option<Answer> {
        let response = self.response()?;
        question.verify(&response, unix_now()).ok().or_else(|| {
            // Delegates' certificates are short-lived, and a revocation must outlast them.
            let then = self.cached_at.parse::<Timestamp>().ok()?.as_second();
            question.verify(&response, then).ok().filter(|it| it.status == Status::Revoked)
        })
    }

    fn response(&self) -> Option<Vec<u8>> {
        let packed = STANDARD.decode(&self.resp).ok()?;
        let (mut rest, mut response, mut room) = (&packed[..], Vec::new(), Vec::new());
        while !rest.is_empty() && response.len() <= RESPONSE_BYTES_MAX {
            let Ok(Chunk::Whole(plain, length)) = s2::unpack(rest, RESPONSE_BYTES_MAX, &mut room)
            else {
                return None;
            };
            response.extend_from_slice(plain);
            rest = &rest[length..];
        }
        Some(response)
    }
}
