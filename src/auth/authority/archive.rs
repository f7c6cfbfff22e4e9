//! The resolver's blocking side: jobs for a directory or an account server, and their results.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use tracing::{debug, warn};

use super::verdict::quoted;
use crate::access::jwt::{AccountClaims, Trust};
use crate::access::spec::Operators;
use crate::auth::resolver::{AccountServer, Directory, StoreError};
use crate::options::Options;

/// Many, since each only waits, and anyone can start a fetch by naming an account.
const URL_WORKERS: usize = 128;

pub enum Archive {
    Directory(Directory),
    Server(Mutex<AccountServer>),
}

#[derive(Debug)]
pub enum StoreJob {
    /// For the authority's own use.
    Load(String),
    /// A preload, which must not undo a later push.
    Keep(Arc<AccountClaims>),
    /// The answer to a lookup, which must not undo a deletion either.
    Adopt(Arc<AccountClaims>),
    /// The hash of all that is stored.
    Digest,
    /// Lines of another server's pack, which nothing has checked yet.
    Merge(Vec<String>, Arc<Trust>),
    /// For a client of the system account, with its reply subject.
    Errand(Errand, Vec<u8>),
}

#[derive(Debug)]
pub enum Errand {
    Update(Arc<AccountClaims>),
    Delete(Vec<String>),
    Lookup(String),
    List,
    /// With the hash of what the asker has.
    Pack(Vec<u8>),
}

#[derive(Debug)]
pub enum Stored {
    Loaded(String, Result<Option<String>, String>),
    /// Whether it was newer than what was there.
    Kept(Arc<AccountClaims>, Result<bool, String>),
    Digest(Result<[u8; 32], String>),
    /// Those that were newer than what was there.
    Merged(Vec<Arc<AccountClaims>>),
    Errand(Done, Vec<u8>),
}

#[derive(Debug)]
pub enum Done {
    Updated(Arc<AccountClaims>, Result<(), String>),
    Deleted {
        keys: Vec<String>,
        errors: Vec<String>,
    },
    Listed(Result<Vec<String>, String>),
    /// The replies to a lookup or a pack request.
    Texts(Result<Vec<String>, String>),
}

impl Archive {
    /// `None` for the memory resolver.
    pub fn open(operators: &Operators) -> Result<Option<Self>, String> {
        if let Some(server) = AccountServer::of(operators) {
            server.probe().map_err(text)?;
            return Ok(Some(Self::Server(server.into())));
        }
        let Some(resolver) = &operators.resolver else { return Ok(None) };
        Ok(Directory::open(resolver, SystemTime::now()).map_err(text)?.map(Self::Directory))
    }

    /// Takes up the `resolver_tls` of a reload.
    pub fn follow(&self, options: &Options) {
        let renewed = options.security.operators.as_ref().and_then(AccountServer::of);
        if let (Self::Server(server), Some(renewed)) = (self, renewed) {
            *lock(server) = renewed;
        }
    }

    /// The most at once. A directory has one, so that results come in the order of the writes.
    pub fn workers(&self) -> usize {
        match self {
            Self::Directory(_) => 1,
            Self::Server(_) => URL_WORKERS,
        }
    }

    pub fn run(&self, job: StoreJob) -> Stored {
        let now = SystemTime::now();
        match (self, job) {
            (Self::Server(server), StoreJob::Load(key)) => {
                let server = lock(server).clone();
                let found = server.fetch(&key).map(Some).map_err(text);
                Stored::Loaded(key, found)
            }
            (Self::Server(_), _) => unreachable!("an account server is only read"),
            (Self::Directory(directory), StoreJob::Load(key)) => {
                let found = directory.load(&key, now).map_err(text);
                Stored::Loaded(key, found)
            }
            (Self::Directory(directory), StoreJob::Keep(account)) => {
                let saved = directory.save_if_newer(&account, now).map_err(text);
                Stored::Kept(account, saved)
            }
            (Self::Directory(directory), StoreJob::Adopt(account)) => {
                let saved = directory.adopt(&account, now).map_err(text);
                Stored::Kept(account, saved)
            }
            (Self::Directory(directory), StoreJob::Digest) => {
                Stored::Digest(directory.digest(now).map_err(text))
            }
            (Self::Directory(directory), StoreJob::Merge(lines, trust)) => {
                let merged = lines.iter().filter_map(|line| {
                    let merged = merge(directory, line, &trust, now);
                    merged.inspect_err(|error| warn!("Skipping a peer's JWT: {error}")).ok()?
                });
                Stored::Merged(merged.collect())
            }
            (Self::Directory(directory), StoreJob::Errand(errand, reply)) => {
                Stored::Errand(errand.run(directory, now), reply)
            }
        }
    }
}

impl Errand {
    fn run(self, directory: &Directory, now: SystemTime) -> Done {
        match self {
            Self::Update(account) => {
                let saved = directory.save(&account, now).map_err(text);
                Done::Updated(account, saved)
            }
            Self::Delete(mut keys) => {
                let mut errors = Vec::new();
                keys.retain(|key| {
                    directory.delete(key).map_err(|it| errors.push(text(it))).is_ok()
                });
                Done::Deleted { keys, errors }
            }
            Self::List => Done::Listed(directory.list(now).map_err(text)),
            // An empty message says "not here" to a lookup, and ends a pack.
            Self::Lookup(key) => {
                let found = directory.load(&key, now).map_err(text);
                Done::Texts(found.map(|jwt| vec![jwt.unwrap_or_default()]))
            }
            Self::Pack(hash) => {
                let lines = directory.pack(&hash, now).map_err(text);
                Done::Texts(lines.map(|lines| lines.into_iter().chain([String::new()]).collect()))
            }
        }
    }
}

pub fn verified(trust: &Trust, key: &str, jwt: &str) -> Result<Arc<AccountClaims>, String> {
    let account = trust.account(jwt).map_err(text)?;
    if account.subject != key {
        return Err("subject does not match jwt content".into());
    }
    Ok(Arc::new(account))
}

/// Returns the account if it was stored.
fn merge(
    directory: &Directory,
    line: &str,
    trust: &Trust,
    now: SystemTime,
) -> Result<Option<Arc<AccountClaims>>, String> {
    let (key, jwt) = line.split_once('|').ok_or("a line of its pack has no key")?;
    let blame = |error: String| format!("account {}: {error}", quoted(key));
    // Most are here already, and need no check.
    if directory.load(key, now).map_err(|error| blame(text(error)))?.as_deref() == Some(jwt) {
        return Ok(None);
    }
    let account = verified(trust, key, jwt).map_err(blame)?;
    match directory.adopt(&account, now) {
        Ok(was_saved) => Ok(was_saved.then_some(account)),
        Err(StoreError::Deleted) => {
            debug!("A peer still has account [{key}], which was deleted");
            Ok(None)
        }
        Err(error) => Err(blame(text(error))),
    }
}

fn lock(server: &Mutex<AccountServer>) -> MutexGuard<'_, AccountServer> {
    server.lock().unwrap_or_else(PoisonError::into_inner)
}

fn text(error: impl ToString) -> String {
    error.to_string()
}
