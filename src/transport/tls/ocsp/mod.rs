//! Revocation by OCSP: staples for our own certificates, and checks on those of peers.
//!
//! None of this is kept in a `tls` block, since a link may hold on to one across reloads. Each
//! handshake is given the [`Ocsp`] of its time instead.

mod cache;
mod fetch;
#[cfg(any(test, fuzzing))]
#[path = "../../../../tests/fuzz/harness/inside/ocsp.rs"]
pub mod fuzz;
mod inquiry;
mod spec;
mod staple;
mod wire;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::thread;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, TryRecvError};
use tracing::{error, info};

use super::{KeyPair, TlsOptions};
use crate::transport::http::Url;
use cache::Cache;
pub use cache::CacheFigures;
pub(super) use inquiry::Method;
pub use inquiry::{Check, Inquiry, Rejection, Report};
pub use spec::{CacheSettings, Mode, PeerRules, Settings};
use staple::Staple;

/// Whom a `tls` block is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Client,
    /// Staples nothing, as in nats-server.
    Leaf,
    Route,
    Gateway,
}

/// The default staples nothing and has no cache.
#[derive(Default)]
pub struct Ocsp {
    staples: Vec<Arc<Staple>>,
    /// Those whose port staples.
    stapling: Vec<Role>,
    responders: Vec<Url>,
    cache: Option<Arc<Cache>>,
    /// Its threads end when these are dropped.
    keepers: Vec<Sender<()>>,
}

impl Ocsp {
    /// Takes the place of `self`, which stays as it is. It may wait for responders.
    ///
    /// Staples are also kept in `folder`. `fatal` is told if the server cannot go on.
    pub fn follow(
        &self,
        settings: &Settings,
        blocks: &[(Role, &TlsOptions)],
        folder: Option<&Path>,
        fatal: &Sender<String>,
    ) -> Result<Self, String> {
        let mut next = Self { responders: settings.responders.clone(), ..Self::default() };
        for &(role, tls) in blocks.iter().filter(|(role, _)| *role != Role::Leaf) {
            let pairs = &tls.built.material.key_pairs;
            for pair in pairs {
                if next.staple_for(pair).is_none()
                    && let Some(staple) = Staple::new(pair, &tls.built, settings, folder)?
                {
                    staple.obtain(&self.staples)?;
                    next.staples.push(Arc::new(staple));
                }
            }
            if pairs.iter().any(|pair| next.staple_for(pair).is_some()) {
                next.stapling.push(role);
            }
        }
        // It may be about to go, or its file to be read again.
        self.save();
        let verifies_peers = blocks.iter().any(|(_, tls)| tls.verifies_peers_by_ocsp());
        if let Some(settings) = settings.cache.as_ref().filter(|_| verifies_peers) {
            let kept = self.cache.clone().filter(|cache| cache.settings == *settings);
            let cache = kept.unwrap_or_else(|| {
                info!("OCSP peer cache online, type [local]");
                Arc::new(Cache::open(settings.clone()))
            });
            next.cache = Some(cache.clone());
            next.spawn(move |stop| {
                while stop.recv_timeout(cache.settings.save_interval)
                    == Err(RecvTimeoutError::Timeout)
                {
                    cache.save();
                }
            })?;
        }
        for staple in next.staples.clone() {
            let fatal = fatal.clone();
            next.spawn(move |stop| keep_current(&staple, &stop, &fatal))?;
        }
        Ok(next)
    }

    /// Writes the cache, if it has changed.
    pub fn save(&self) {
        self.cache.iter().for_each(|cache| cache.save());
    }

    pub fn cache_figures(&self) -> Option<CacheFigures> {
        self.cache.as_deref().map(Cache::figures)
    }

    pub(super) fn staples_for(&self, role: Role) -> bool {
        self.stapling.contains(&role)
    }

    /// The same pairs with their staples, but for any that should have one and has none.
    pub(super) fn stapled(&self, pairs: &[KeyPair]) -> Vec<KeyPair> {
        let staple = |pair: &KeyPair| {
            let mut pair = pair.clone();
            if let Some(staple) = self.staple_for(&pair) {
                pair.certified = staple.stapled()?;
            }
            Some(pair)
        };
        pairs.iter().filter_map(staple).collect()
    }

    fn staple_for(&self, pair: &KeyPair) -> Option<&Arc<Staple>> {
        self.staples.iter().find(|staple| staple.is_for(pair))
    }

    /// Nobody waits for its end, since it may be waiting for a responder.
    fn spawn(&mut self, work: impl FnOnce(Receiver<()>) + Send + 'static) -> Result<(), String> {
        let (keeper, stop) = crossbeam_channel::bounded(0);
        self.keepers.push(keeper);
        let spawned = thread::Builder::new().name("ocsp".into()).spawn(|| work(stop));
        spawned.map(drop).map_err(|error| format!("cannot start a helper thread: {error}"))
    }
}

fn keep_current(staple: &Staple, stop: &Receiver<()>, fatal: &Sender<String>) {
    while stop.recv_timeout(staple.rest()) == Err(RecvTimeoutError::Timeout) {
        let refreshed = staple.refresh();
        // A reload may have replaced the certificate meanwhile.
        if stop.try_recv() == Err(TryRecvError::Disconnected) {
            return;
        }
        if let Err(cause) = refreshed {
            error!("{cause}");
        }
        if let Err(cause) = staple.verdict() {
            error!("{cause}");
            // One cause is enough.
            _ = fatal.try_send(cause);
        }
    }
}

fn unix_now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// What is past `bytes_max` is cut off, so that it fails to parse.
fn read_file(path: &Path, bytes_max: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(bytes_max as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Replaces it whole, or not at all.
fn write_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    let draft = path.with_extension(format!("{:016x}.tmp", fastrand::u64(..)));
    let mut file = File::create_new(&draft)?;
    let written = file.write_all(bytes).and_then(|()| file.sync_all());
    written.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| _ = fs::remove_file(&draft))
}
