//! The imports in an account's JWT, and the activation tokens in those.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::exports::kind;
use crate::access::jwt::keys::KeyKind;
use crate::access::jwt::subjects;
use crate::access::jwt::token::{Claims, Jwt, JwtError, ensure};
use crate::accounts::spec::{Activation, Import, Kind, LocalSubject};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WrittenImport {
    subject: String,
    account: String,
    token: String,
    /// The older form: a stream's prefix, or the exporter's name for a service.
    to: String,
    local_subject: String,
    r#type: String,
    share: bool,
    allow_trace: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WrittenActivation {
    subject: String,
    kind: String,
    issuer_account: String,
}

impl Claims for WrittenActivation {
    const TYPE: Option<&str> = Some("activation");
    const ISSUERS: &[KeyKind] = &[KeyKind::Account, KeyKind::Operator];
    const SUBJECT: KeyKind = KeyKind::Account;

    fn upgrade(fields: &mut Map<String, Value>) {
        if let Some(kind) = fields.remove("type") {
            fields.insert("kind".into(), kind);
        }
    }
}

pub fn imports(written: &[WrittenImport], importer: &str) -> Result<Vec<Import>, JwtError> {
    let mut services = BTreeMap::<&str, Vec<String>>::new();
    for import in written.iter().filter(|import| import.r#type == "service") {
        services.entry(&import.account).or_default().push(import.claimed_pattern());
    }
    for patterns in services.values() {
        let patterns = Vec::from_iter(patterns.iter().map(String::as_str));
        if let Some(at) = subjects::first_nested(&patterns) {
            let overlap = JwtError::Invalid("it overlaps another from the same account".into());
            return Err(overlap.within("import", patterns[at]));
        }
    }
    let spec = |import: &WrittenImport| {
        import.spec(importer).map_err(|error| error.within("import", &import.subject))
    };
    written.iter().map(spec).collect()
}

impl WrittenImport {
    fn spec(&self, importer: &str) -> Result<Import, JwtError> {
        let kind = kind(&self.r#type)?;
        ensure(!self.account.is_empty(), "it names no account")?;
        ensure(kind == Kind::Service || !self.share, "only a service can be shared with")?;
        ensure(kind == Kind::Stream || !self.allow_trace, "only a stream has allow_trace")?;
        subjects::check(&self.subject)?;
        let (subject, local) = match (&*self.to, &*self.local_subject, kind) {
            ("", "", _) => (&self.subject, LocalSubject::Same),
            ("", local, _) => {
                check_renaming(&self.subject, local)?;
                (&self.subject, LocalSubject::Renamed(local.into()))
            }
            (prefix, "", Kind::Stream) => {
                let prefix = prefix.strip_suffix('.').unwrap_or(prefix);
                (&self.subject, LocalSubject::Prefixed(prefix.into()))
            }
            (_, "", Kind::Service) => (&self.to, LocalSubject::Renamed(self.subject.clone())),
            _ => return Err(JwtError::Invalid("it has both to and local_subject".into())),
        };
        let mut import = Import {
            kind,
            account: self.account.clone(),
            subject: subject.clone(),
            local,
            share: self.share,
            allows_trace: self.allow_trace,
            activation: None,
        };
        if !self.token.is_empty() {
            import.activation = Some(activation(&self.token, &import, importer)?);
        }
        Ok(import)
    }

    /// The pattern by which two services from one account must differ.
    fn claimed_pattern(&self) -> String {
        let names = [&self.to, &self.local_subject];
        let name = names.into_iter().find(|name| !name.is_empty()).unwrap_or(&self.subject);
        let tokens = name.split('.').map(|token| reference(token).map_or(token, |_| "*"));
        Vec::from_iter(tokens).join(".")
    }
}

/// The number in `$1` and the like.
fn reference(token: &str) -> Option<usize> {
    token.strip_prefix('$')?.parse().ok()
}

fn check_renaming(subject: &str, local: &str) -> Result<(), JwtError> {
    subjects::check(local)?;
    let is_open = |pattern: &str| pattern.rsplit('.').next() == Some(">");
    let stars = |pattern: &str| pattern.split('.').filter(|&token| token == "*").count();
    let references = Vec::from_iter(local.split('.').filter_map(reference));
    let fits = is_open(subject) == is_open(local)
        && stars(subject) == stars(local) + references.len()
        && references.iter().all(|&number| number <= stars(subject));
    ensure(fits, "its local_subject does not have the subject's wildcards")
}

/// Its expiry, its revocation and its signer are checked when the exporter is at hand.
fn activation(token: &str, import: &Import, importer: &str) -> Result<Activation, JwtError> {
    let jwt = Jwt::<WrittenActivation>::open(token)?;
    let WrittenActivation { subject, kind: kind_name, issuer_account } = jwt.claims;
    let exporter = if issuer_account.is_empty() { jwt.issuer.clone() } else { issuer_account };
    subjects::check(&subject)?;
    ensure(exporter == import.account, "its activation is from another account")?;
    ensure(jwt.subject == importer, "its activation is for another account")?;
    ensure(kind(&kind_name) == Ok(import.kind), "its activation is for another type")?;
    ensure(subjects::covers(&subject, &import.subject), "its activation is for another subject")?;
    Ok(Activation {
        exporter,
        signer: jwt.issuer,
        importer: jwt.subject,
        kind: import.kind,
        subject,
        issued_at: jwt.issued_at,
        expires: jwt.expires,
    })
}
