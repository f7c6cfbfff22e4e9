//! The store of the full and cache resolvers: a file `KEY.jwt` for each account, as in nats-server.
//!
//! The files are the only state, so one that is put there by hand is found. A cache keeps the time
//! of a file's last use as its time of modification.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};

use crate::access::jwt::{AccountClaims, KeyKind, SIZE_MAX, Stamp};
use crate::access::spec::{Deletes, Resolver};

const CACHE_LIMIT_DEFAULT: usize = 1000;
const DELETED: &str = "jwt.deleted";

#[derive(Debug)]
pub struct Directory {
    path: PathBuf,
    limit: Option<usize>,
    deletes: Deletes,
    cache: Option<Cache>,
    /// Held through each operation, since most read before they write.
    turn: Mutex<()>,
}

#[derive(Debug)]
struct Cache {
    ttl: Option<Duration>,
    /// Time spent switched off does not count against the ttl.
    opened: SystemTime,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("not an account's public key")]
    NotAKey,
    #[error("jwt store is full")]
    Full,
    #[error("delete must be enabled in server config")]
    DeletesRefused,
    #[error("the account was deleted here, and this JWT is no newer")]
    Deleted,
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> StoreError {
    move |source| StoreError::Io { path: path.into(), source }
}

impl Directory {
    /// Creates it if need be. `None` for a resolver that has no directory.
    pub fn open(resolver: &Resolver, now: SystemTime) -> Result<Option<Self>, StoreError> {
        let (path, limit, deletes, cache) = match *resolver {
            Resolver::Memory | Resolver::Url { .. } => return Ok(None),
            Resolver::Full { ref dir, limit, deletes, .. } => (dir, limit, deletes, None),
            Resolver::Cache { ref dir, limit, ttl, .. } => {
                let cache = Cache { ttl, opened: now };
                (dir, limit.or(Some(CACHE_LIMIT_DEFAULT)), Deletes::Remove, Some(cache))
            }
        };
        if !path.is_dir() {
            DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(at(path))?;
            sync_directory(&path.join(".."))?;
        }
        Ok(Some(Self { path: path.clone(), limit, deletes, cache, turn: Mutex::new(()) }))
    }

    /// The file's text, which nothing has checked yet.
    pub fn load(&self, key: &str, now: SystemTime) -> Result<Option<String>, StoreError> {
        let _turn = self.take_turn();
        let path = self.path_of(key)?;
        if self.cache.is_some()
            && let Some(file) = if_present(File::open(&path)).map_err(at(&path))?
        {
            if self.is_stale(last_use(&path)?, now) {
                fs::remove_file(&path).map_err(at(&path))?;
            } else {
                file.set_modified(now).map_err(at(&path))?;
            }
        }
        read(&path)
    }

    /// Replaces what is stored, as a push does. It is on the disk when this returns.
    pub fn save(&self, account: &AccountClaims, now: SystemTime) -> Result<(), StoreError> {
        let _turn = self.take_turn();
        self.write(account, now)
    }

    /// Keeps a stored JWT that was issued later, so that a preload cannot undo a push. Says whether
    /// it saved.
    pub fn save_if_newer(
        &self,
        account: &AccountClaims,
        now: SystemTime,
    ) -> Result<bool, StoreError> {
        let _turn = self.take_turn();
        let is_newer = is_newer(account, &self.path_of(&account.subject)?)?;
        if is_newer {
            self.write(account, now)?;
        }
        Ok(is_newer)
    }

    /// [`Self::save_if_newer`], for a JWT from a server that may have missed its deletion.
    pub fn adopt(&self, account: &AccountClaims, now: SystemTime) -> Result<bool, StoreError> {
        let path = self.path_of(&account.subject)?;
        if !path.exists() && !is_newer(account, &path.with_extension(DELETED))? {
            return Err(StoreError::Deleted);
        }
        self.save_if_newer(account, now)
    }

    /// Says whether it was there.
    pub fn delete(&self, key: &str) -> Result<bool, StoreError> {
        let _turn = self.take_turn();
        let path = self.path_of(key)?;
        let outcome = match self.deletes {
            Deletes::Refused => return Err(StoreError::DeletesRefused),
            Deletes::Rename => fs::rename(&path, path.with_extension(DELETED)),
            Deletes::Remove => fs::remove_file(&path),
        };
        let was_there = if_present(outcome).map_err(at(&path))?.is_some();
        sync_directory(&self.path)?;
        Ok(was_there)
    }

    /// The keys of the accounts that have not expired, in order.
    pub fn list(&self, now: SystemTime) -> Result<Vec<String>, StoreError> {
        let _turn = self.take_turn();
        let mut keys = Vec::new();
        self.each_current(now, |key, _| keys.push(key))?;
        Ok(keys)
    }

    /// A `KEY|JWT` for each account that has not expired, or none if `their_hash` shows that the
    /// asker has them all.
    pub fn pack(&self, their_hash: &[u8], now: SystemTime) -> Result<Vec<String>, StoreError> {
        let _turn = self.take_turn();
        let (mut lines, mut hash) = (Vec::new(), [0; 32]);
        self.each_current(now, |key, text| {
            add_to(&mut hash, text);
            lines.push(format!("{key}|{text}"));
        })?;
        Ok(if their_hash == hash { Vec::new() } else { lines })
    }

    /// The hash that [`Self::pack`] takes.
    pub fn digest(&self, now: SystemTime) -> Result<[u8; 32], StoreError> {
        let (_turn, mut hash) = (self.take_turn(), [0; 32]);
        self.each_current(now, |_, text| add_to(&mut hash, text))?;
        Ok(hash)
    }

    fn take_turn(&self) -> MutexGuard<'_, ()> {
        self.turn.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A key has only capitals and digits, so it cannot lead out of the directory.
    fn path_of(&self, key: &str) -> Result<PathBuf, StoreError> {
        if !KeyKind::Account.matches(key) {
            return Err(StoreError::NotAKey);
        }
        Ok(self.path.join(format!("{key}.jwt")))
    }

    fn keys(&self) -> Result<Vec<String>, StoreError> {
        let mut keys = Vec::new();
        for entry in fs::read_dir(&self.path).map_err(at(&self.path))? {
            let name = entry.map_err(at(&self.path))?.file_name();
            let key = name.to_str().and_then(|name| name.strip_suffix(".jwt"));
            keys.extend(key.filter(|key| KeyKind::Account.matches(key)).map(String::from));
        }
        keys.sort();
        Ok(keys)
    }

    fn each_current(
        &self,
        now: SystemTime,
        mut visit: impl FnMut(String, &str),
    ) -> Result<(), StoreError> {
        for key in self.keys()? {
            let path = self.path_of(&key)?;
            let Some(text) = read(&path)? else { continue };
            match Stamp::of_account(&text) {
                Ok(stamp) if stamp.expiry.is_some_and(|expiry| expiry <= now) => {}
                Ok(_) if self.is_stale(last_use(&path)?, now) => {}
                Ok(_) => visit(key, &text),
                Err(error) => tracing::warn!("Skipping {}: {error}", path.display()),
            }
        }
        Ok(())
    }

    fn is_stale(&self, last_use: SystemTime, now: SystemTime) -> bool {
        let Some(Cache { ttl: Some(ttl), opened }) = self.cache else { return false };
        now.duration_since(last_use.max(opened)).is_ok_and(|idle| idle >= ttl)
    }

    fn write(&self, account: &AccountClaims, now: SystemTime) -> Result<(), StoreError> {
        let path = self.path_of(&account.subject)?;
        if !path.exists() {
            self.make_room(now)?;
        }
        let draft = path.with_extension("jwt.new");
        let replace = || {
            let mut options = OpenOptions::new();
            let mut file =
                options.write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
            file.write_all(account.text.expose().as_bytes())?;
            file.set_modified(now)?;
            file.sync_all()?;
            fs::rename(&draft, &path)
        };
        replace().inspect_err(|_| _ = fs::remove_file(&draft)).map_err(at(&path))?;
        sync_directory(&self.path)
    }

    fn make_room(&self, now: SystemTime) -> Result<(), StoreError> {
        let Some(limit) = self.limit else { return Ok(()) };
        let keys = self.keys()?;
        if keys.len() < limit {
            return Ok(());
        }
        if self.cache.is_none() {
            // Expired JWTs take no place, but stay: a wrong clock must not erase accounts.
            let mut current = 0;
            self.each_current(now, |_, _| current += 1)?;
            return if current < limit { Ok(()) } else { Err(StoreError::Full) };
        }
        let mut by_use = Vec::new();
        for key in &keys {
            let path = self.path_of(key)?;
            by_use.push((last_use(&path)?, path));
        }
        by_use.sort();
        let mut surplus = by_use.iter().take(keys.len() + 1 - limit);
        surplus.try_for_each(|(_, path)| fs::remove_file(path).map_err(at(path)))
    }
}

/// A store's hash is the XOR of its JWTs' SHA-256.
fn add_to(hash: &mut [u8; 32], jwt: &str) {
    hash.iter_mut().zip(Sha256::digest(jwt)).for_each(|(sum, byte)| *sum ^= byte);
}

/// Times are whole seconds, and a push can follow within the same one, so a tie is not newer.
fn is_newer(account: &AccountClaims, than: &Path) -> Result<bool, StoreError> {
    let stamp = read(than)?.and_then(|text| Stamp::of_account(&text).ok());
    Ok(stamp.is_none_or(|stored| stored.issued_at < account.issued_at))
}

/// Reads no more than it takes to see that a JWT is too large.
fn read(path: &Path) -> Result<Option<String>, StoreError> {
    let Some(file) = if_present(File::open(path)).map_err(at(path))? else { return Ok(None) };
    let mut bytes = Vec::new();
    file.take(SIZE_MAX as u64 + 1).read_to_end(&mut bytes).map_err(at(path))?;
    Ok(Some(String::from_utf8_lossy(bytes.trim_ascii()).into_owned()))
}

fn last_use(path: &Path) -> Result<SystemTime, StoreError> {
    fs::metadata(path).and_then(|metadata| metadata.modified()).map_err(at(path))
}

fn sync_directory(path: &Path) -> Result<(), StoreError> {
    File::open(path).and_then(|directory| directory.sync_all()).map_err(at(path))
}

fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
