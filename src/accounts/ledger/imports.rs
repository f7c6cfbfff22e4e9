//! Turns one import into a link, or says why it cannot be one.

use std::collections::BTreeSet;

use super::Ledger;
use super::access::Denial;
use super::cycles::Trail;
use crate::accounts::snapshot::Link;
use crate::accounts::spec::{Import, Kind, LocalSubject};
use crate::accounts::{AccountId, CHAIN_MAX};
use crate::subject::{Transform, TransformError, check_pattern, is_literal};

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("account not defined")]
    NoExporter,
    #[error("{0} import not authorized: {1}")]
    Denied(&'static str, Denial),
    #[error("{0}")]
    Subject(#[from] TransformError),
    #[error("import prefix can not contain wildcard tokens")]
    WildPrefix,
    #[error("stream import already exists")]
    DuplicateStream,
    #[error("duplicate service import subject {0:?}")]
    DuplicateService(String),
    #[error("import forms a cycle")]
    Cycle,
    #[error("it starts a chain of more than {CHAIN_MAX} service imports")]
    TooLong,
}

/// What no two of an account's imports may share: the exporter, whether it is a service, and the
/// local subject of a service or the remote one of a stream.
pub type Claims = BTreeSet<(AccountId, bool, String)>;

impl Ledger {
    /// Also returns when the link's activation runs out.
    pub(super) fn resolve(
        &self,
        importer: AccountId,
        importer_name: &str,
        import: &Import,
        claims: &mut Claims,
        unix_now: i64,
    ) -> Result<(Link, Option<i64>), Refusal> {
        let (local, to_local, to_remote) = rename(import)?;
        let exporter = self.ids[&import.account];
        let source = self.entries[exporter.index()].source.as_ref().ok_or(Refusal::NoExporter)?;
        let kind = if import.kind == Kind::Stream { "stream" } else { "service" };
        let admitted = source.exports.admit(&source.spec, importer_name, import, unix_now);
        let (offer, expiry) = admitted.map_err(|denial| Refusal::Denied(kind, denial))?;
        let link = Link {
            importer,
            exporter,
            local,
            remote: import.subject.clone(),
            to_local,
            to_remote,
            export: offer.place,
            service: offer.service.clone(),
            share: import.share,
            allows_trace: offer.service.as_ref().map_or(import.allows_trace, |it| it.allows_trace),
            serial: 0,
        };
        let is_service = link.service.is_some();
        let claim =
            (exporter, is_service, if is_service { &link.local } else { &link.remote }.clone());
        if claims.contains(&claim) {
            let service = Refusal::DuplicateService(link.local);
            return Err(if is_service { service } else { Refusal::DuplicateStream });
        }
        match self.follow(&link) {
            Trail::Ends => {
                claims.insert(claim);
                Ok((link, expiry))
            }
            Trail::Cycle => Err(Refusal::Cycle),
            Trail::TooLong => Err(Refusal::TooLong),
        }
    }
}

/// The local pattern, the transform to it, and the transform from it.
fn rename(import: &Import) -> Result<(String, Transform, Transform), Refusal> {
    let remote = &import.subject;
    check_pattern(remote)?;
    let prefixed = |prefix: &str| {
        (
            format!("{prefix}{remote}"),
            Transform::prefix(0, prefix),
            Transform::prefix(prefix.len(), ""),
        )
    };
    match &import.local {
        LocalSubject::Same => Ok(prefixed("")),
        LocalSubject::Renamed(local) if local == remote => Ok(prefixed("")),
        LocalSubject::Prefixed(prefix) => {
            let prefix = prefix.strip_suffix('.').unwrap_or(prefix);
            check_pattern(prefix)?;
            if !is_literal(prefix.as_bytes()) {
                return Err(Refusal::WildPrefix);
            }
            Ok(prefixed(&format!("{prefix}.")))
        }
        // Many subjects may lead to one service, but a stream's message can have only one.
        LocalSubject::Renamed(local)
            if is_literal(remote.as_bytes())
                && (import.kind == Kind::Service || is_literal(local.as_bytes())) =>
        {
            check_pattern(local)?;
            Ok((local.clone(), Transform::constant(local), Transform::constant(remote)))
        }
        LocalSubject::Renamed(local) => Ok(Transform::both_ways(remote, local)?),
    }
}
