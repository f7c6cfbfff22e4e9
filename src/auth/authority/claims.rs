//! The system account's requests to push, read and delete account JWTs.

use std::sync::Arc;

use serde_json::{Value, json};
use tracing::{debug, error};

use super::Now;
use super::archive::{Done, Errand, StoreJob};
use super::library::Library;
use super::outbox::{Action, Outbox};
use crate::access::jwt::{AccountClaims, DeleteRequest, KeyKind, Stamp};
use crate::access::spec::{Deletes, Resolver};
use crate::accounts::AccountId;
use crate::auth::exchange::Letter;

/// Beyond this many that wait for the disk, a request is answered with an error.
const ERRANDS_MAX: usize = 256;
const PACK_HASH_LEN: usize = 32;

const ACCOUNT_UPDATE: &str = "$SYS.REQ.ACCOUNT.*.CLAIMS.UPDATE";
const ACCOUNT_UPDATE_OLD: &str = "$SYS.ACCOUNT.*.CLAIMS.UPDATE";
const UPDATE: &str = "$SYS.REQ.CLAIMS.UPDATE";
const LIST: &str = "$SYS.REQ.CLAIMS.LIST";
const DELETE: &str = "$SYS.REQ.CLAIMS.DELETE";
const LOOKUP: &str = "$SYS.REQ.ACCOUNT.*.CLAIMS.LOOKUP";
pub const PACK: &str = "$SYS.REQ.CLAIMS.PACK";

pub fn subjects(resolver: &Resolver) -> &'static [&'static str] {
    match resolver {
        Resolver::Memory | Resolver::Url { .. } => &[ACCOUNT_UPDATE, ACCOUNT_UPDATE_OLD],
        Resolver::Cache { .. } => &[ACCOUNT_UPDATE, ACCOUNT_UPDATE_OLD, UPDATE, LIST, DELETE],
        Resolver::Full { .. } => {
            &[ACCOUNT_UPDATE, ACCOUNT_UPDATE_OLD, UPDATE, LIST, DELETE, LOOKUP, PACK]
        }
    }
}

/// Every server answers each of the other requests, but one store's contents are enough.
pub fn queue(subject: &str) -> Option<&'static str> {
    (subject == PACK).then_some("responder")
}

/// Serves one request, or finishes one.
pub struct Counter<'a> {
    pub library: &'a mut Library,
    pub outbox: &'a mut Outbox,
    /// How many requests wait for the disk.
    pub errands: &'a mut usize,
    pub system: AccountId,
    pub system_name: &'a str,
    pub reply: &'a [u8],
    pub now: Now,
}

impl Counter<'_> {
    pub fn serve(&mut self, letter: &Letter) {
        let subject = String::from_utf8_lossy(&letter.subject);
        let payload = &letter.body[letter.headers_len..];
        let text = String::from_utf8_lossy(payload.trim_ascii());
        let mut served = subjects(&self.library.resolver).iter();
        match served.find_map(|&pattern| Some((pattern, capture(pattern, &subject)?))) {
            Some((ACCOUNT_UPDATE | ACCOUNT_UPDATE_OLD | UPDATE, key)) => self.update(key, &text),
            Some((DELETE, _)) => self.delete(&text),
            _ if self.reply.is_empty() => {}
            Some((LIST, _)) => self.send(Errand::List),
            Some((LOOKUP, Some(key))) if KeyKind::Account.matches(key) => {
                self.send(Errand::Lookup(key.into()));
            }
            Some((PACK, _)) if payload.len() == PACK_HASH_LEN => {
                self.send(Errand::Pack(payload.into()));
            }
            Some((PACK, _)) => self.send(Errand::Pack(Vec::new())),
            _ => {}
        }
    }

    pub fn finish(&mut self, done: Done) {
        *self.errands -= 1;
        match done {
            Done::Updated(account, saved) => self.updated(account, saved),
            Done::Deleted { keys, errors } => {
                keys.iter().for_each(|key| self.library.remove(key, self.now));
                let deleted = format!("deleted {} accounts", keys.len());
                match errors.len() {
                    0 => self.succeed("", &deleted),
                    failed => {
                        self.fail("", &format!("{deleted}, failed for {failed}"), errors.join("\n"))
                    }
                }
            }
            Done::Listed(Ok(keys)) => self.respond(json!({"data": keys})),
            Done::Texts(Ok(texts)) => {
                for text in texts {
                    self.outbox.publish(self.system, self.reply, text.into());
                }
            }
            // Silence lets another server answer.
            Done::Listed(Err(error)) | Done::Texts(Err(error)) => {
                error!("Cannot read the resolver's directory: {error}");
            }
        }
    }

    /// `named` is the account that the subject names, if it names one.
    fn update(&mut self, named: Option<&str>, text: &str) {
        let failed = format!("jwt update{} resulted in error", self.cache_word());
        let account = match self.library.trust.account(text) {
            Ok(account) => Arc::new(account),
            Err(error) => {
                let key = Stamp::of_account(text).map_or("n/a".into(), |stamp| stamp.subject);
                return self.fail(&key, &failed, error);
            }
        };
        let key = &account.subject;
        if let Some(named) = named.filter(|named| named != key) {
            return self.fail(named, &failed, "subject does not match jwt content");
        }
        match self.library.resolver {
            Resolver::Full { .. } => self.send(Errand::Update(account)),
            _ if !self.library.is_needed(key) => {
                self.succeed(key, &format!("jwt update{} skipped", self.cache_word()));
            }
            Resolver::Cache { .. } => self.send(Errand::Update(account)),
            Resolver::Memory | Resolver::Url { .. } => self.updated(account, Ok(())),
        }
    }

    fn updated(&mut self, account: Arc<AccountClaims>, saved: Result<(), String>) {
        let (key, cache) = (&account.subject.clone(), self.cache_word());
        if let Err(error) = saved {
            return self.fail(key, &format!("jwt update{cache} resulted in error"), error);
        }
        self.library.saved(account, self.now);
        self.succeed(key, &format!("jwt updated{cache}"));
    }

    fn delete(&mut self, text: &str) {
        let request = DeleteRequest::decode(text);
        let asker = request.as_ref().map_or("", |request| &request.subject);
        let keys = request.as_ref().map_err(ToString::to_string).and_then(|it| self.deletions(it));
        match keys {
            Ok(keys) => self.send(Errand::Delete(keys)),
            Err(error) => {
                self.fail("", &format!("delete accounts request by {asker} failed"), error)
            }
        }
    }

    fn deletions(&self, request: &DeleteRequest) -> Result<Vec<String>, String> {
        if matches!(self.library.resolver, Resolver::Full { deletes: Deletes::Refused, .. }) {
            return Err("delete must be enabled in server config".into());
        }
        let keys = self.library.trust.deletions(request, self.now.system());
        let keys = keys.map_err(|error| error.to_string())?;
        if keys.iter().any(|key| key == self.system_name) {
            return Err("not allowed to delete system account".into());
        }
        Ok(keys.into())
    }

    fn send(&mut self, errand: Errand) {
        if *self.errands == ERRANDS_MAX {
            return self.fail("", "claims request refused", "too many are waiting for the disk");
        }
        *self.errands += 1;
        self.outbox.push(Action::Store(StoreJob::Errand(errand, self.reply.into())));
    }

    fn cache_word(&self) -> &'static str {
        if matches!(self.library.resolver, Resolver::Cache { .. }) { " cache" } else { "" }
    }

    fn succeed(&mut self, account: &str, message: &str) {
        debug!("{}", log_line(&[message, account]));
        self.respond(json!({"data": status(account, json!({"code": 200, "message": message}))}));
    }

    fn fail(&mut self, account: &str, message: &str, cause: impl ToString) {
        let cause = cause.to_string();
        error!("{}", log_line(&[message, account, &cause]));
        let error = json!({"code": 500, "description": format!("{message} - {cause}")});
        self.respond(json!({"error": status(account, error)}));
    }

    fn respond(&mut self, content: Value) {
        self.outbox.report(self.system, self.reply, content, self.now);
    }
}

/// `None` if `subject` does not match; otherwise the token under the wildcard, if there is one.
pub fn capture<'a>(pattern: &str, subject: &'a str) -> Option<Option<&'a str>> {
    match pattern.split_once('*') {
        Some((start, end)) => subject.strip_prefix(start)?.strip_suffix(end).map(Some),
        None => (pattern == subject).then_some(None),
    }
}

fn status(account: &str, mut fields: Value) -> Value {
    if !account.is_empty() {
        fields["account"] = account.into();
    }
    fields
}

fn log_line(parts: &[&str]) -> String {
    let parts: Vec<&str> = parts.iter().copied().filter(|part| !part.is_empty()).collect();
    parts.join(" - ").replace(char::is_control, " ")
}
