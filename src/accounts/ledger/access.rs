//! An account's exports, and who may import them.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::accounts::spec::{
    Access, AccountSpec, Export, Import, Kind, Latency, ResponseType, Sampling, Service,
};
use crate::subject::{Search, Selector, check_pattern, is_literal, overlap};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("no export covers it")]
    NotExported,
    #[error("the export is for other accounts")]
    NotListed,
    #[error("token {0} of the subject must be the importer's name")]
    WrongAccountToken(usize),
    #[error("it needs an activation token")]
    NoActivation,
    #[error("its activation token is for another {0}")]
    ForAnother(&'static str),
    #[error("the exporter did not sign its activation token")]
    UnknownSigner,
    #[error("its activation token has expired")]
    Expired,
    #[error("its activation token is revoked")]
    Revoked,
}

/// Those that are valid.
pub struct Exports(Selector<Offer>);

pub struct Offer {
    /// Its place in the account's description.
    pub place: usize,
    pub service: Option<Arc<Service>>,
    /// The accounts that it is for, if it names them.
    listed: BTreeSet<String>,
}

impl Exports {
    /// Leaves out a bad export, or just its latency tracking, and says why.
    pub fn new(exports: &[Export], mut refuse: impl FnMut(String)) -> Self {
        let mut offers = Vec::new();
        for (place, export) in exports.iter().enumerate() {
            let mut refuse =
                |error: &str| refuse(format!("export of {:?}: {error}", export.subject));
            if let Err(error) = check_subject(export) {
                refuse(&error);
                continue;
            }
            let service = export.service.clone().map(|mut service| {
                service.latency = service.latency.take().filter(|latency| {
                    check_latency(latency, service.response_type, exports)
                        .map_err(&mut refuse)
                        .is_ok()
                });
                Arc::new(service)
            });
            let listed = match &export.access {
                Access::Accounts(names) => names.iter().cloned().collect(),
                Access::Public | Access::Activation => BTreeSet::new(),
            };
            offers.push((&*export.subject, Offer { place, service, listed }));
        }
        Self(Selector::new(offers))
    }

    /// The export that lets `importer` have `import`, and until when.
    pub fn admit(
        &self,
        exporter: &AccountSpec,
        importer: &str,
        import: &Import,
        unix_now: i64,
    ) -> Result<(&Offer, Option<i64>), Denial> {
        let mut covering: Vec<_> =
            (self.0.select(import.subject.as_bytes(), &mut Search::default()))
                .map(|offer| (offer, &exporter.exports[offer.place]))
                .filter(|(offer, export)| {
                    offer.service.is_some() == (import.kind == Kind::Service)
                        && overlap::contains(export.subject.as_bytes(), import.subject.as_bytes())
                })
                .collect();
        // An export of the very subject overrules wider ones, and a private one a public twin.
        let rank = |export: &Export| {
            let is_exact = export.subject == import.subject;
            (is_exact, is_exact && export.access != Access::Public)
        };
        let best = covering.iter().map(|(_, export)| rank(export)).max();
        covering.retain(|(_, export)| Some(rank(export)) == best);

        let mut denial = Denial::NotExported;
        for (offer, export) in covering {
            match check_access(exporter, export, &offer.listed, importer, import, unix_now) {
                Ok(expiry) => return Ok((offer, expiry)),
                Err(reason) => denial = reason,
            }
        }
        Err(denial)
    }
}

fn check_subject(export: &Export) -> Result<(), String> {
    check_pattern(&export.subject).map_err(|error| error.to_string())?;
    match export.account_token_position {
        Some(position) if token_at(&export.subject, position) != Some("*") => {
            Err(format!("invalid subject: account_token_position {position} is not a `*`"))
        }
        _ => Ok(()),
    }
}

fn check_latency(
    latency: &Latency,
    response_type: ResponseType,
    exports: &[Export],
) -> Result<(), &'static str> {
    let subject = latency.subject.as_bytes();
    let is_served = |export: &Export| {
        export.service.is_some() && overlap::contains(export.subject.as_bytes(), subject)
    };
    if matches!(latency.sampling, Sampling::Percent(0 | 101..)) {
        Err("latency sampling must be from 1 to 100 percent")
    } else if check_pattern(&latency.subject).is_err() || !is_literal(subject) {
        Err("latency results need a literal subject")
    } else if exports.iter().any(is_served) {
        Err("latency results cannot go to an exported service")
    } else if response_type != ResponseType::Singleton {
        Err("latency is tracked only for singleton responses")
    } else {
        Ok(())
    }
}

/// Counts from 1.
fn token_at(subject: &str, position: usize) -> Option<&str> {
    subject.split('.').nth(position.checked_sub(1)?)
}

fn check_access(
    exporter: &AccountSpec,
    export: &Export,
    listed: &BTreeSet<String>,
    importer: &str,
    import: &Import,
    unix_now: i64,
) -> Result<Option<i64>, Denial> {
    if let Some(position) = export.account_token_position
        && (token_at(&import.subject, position) != Some(importer) || importer == "*")
    {
        return Err(Denial::WrongAccountToken(position));
    }
    match &export.access {
        Access::Public => Ok(None),
        Access::Accounts(_) if listed.contains(importer) => Ok(None),
        Access::Accounts(_) => Err(Denial::NotListed),
        Access::Activation => check_activation(exporter, export, importer, import, unix_now),
    }
}

fn check_activation(
    exporter: &AccountSpec,
    export: &Export,
    importer: &str,
    import: &Import,
    unix_now: i64,
) -> Result<Option<i64>, Denial> {
    let token = import.activation.as_ref().ok_or(Denial::NoActivation)?;
    let revokes =
        |name| export.revocations.get(name).is_some_and(|&up_to| token.issued_at <= up_to);
    if token.exporter != exporter.name {
        Err(Denial::ForAnother("exporter"))
    } else if token.signer != exporter.name && !exporter.signing_keys.contains(&token.signer) {
        Err(Denial::UnknownSigner)
    } else if token.importer != importer {
        Err(Denial::ForAnother("importer"))
    } else if token.kind != import.kind {
        Err(Denial::ForAnother("kind of import"))
    } else if check_pattern(&token.subject).is_err()
        || !overlap::contains(token.subject.as_bytes(), import.subject.as_bytes())
    {
        Err(Denial::ForAnother("subject"))
    } else if token.expires.is_some_and(|expires| expires <= unix_now) {
        Err(Denial::Expired)
    } else if revokes(importer) || revokes("*") {
        Err(Denial::Revoked)
    } else {
        Ok(token.expires)
    }
}
