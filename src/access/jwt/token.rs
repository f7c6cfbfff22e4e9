//! The envelope that all claims share: three base64 parts, of which the last signs the others.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use nkeys::KeyPair;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::keys::{self, KeyKind};
use crate::protocol::Secret;

pub const SIZE_MAX: usize = 1 << 20;

const VERSION: u64 = 2;
const ALGORITHM: &str = "ed25519-nkey";
/// Signs the claims alone, without the header.
const ALGORITHM_V1: &str = "ed25519";

/// A token that `issuer` did sign. Whether that key deserves trust is for the caller to find.
#[derive(Clone, Debug)]
pub struct Jwt<C> {
    pub id: String,
    pub issuer: String,
    pub subject: String,
    pub audience: String,
    pub name: String,
    /// In Unix seconds, as are the next two.
    pub issued_at: i64,
    pub expires: Option<i64>,
    pub not_before: Option<i64>,
    pub text: Secret,
    pub(super) claims: C,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JwtError {
    #[error("the JWT is larger than {SIZE_MAX} bytes")]
    TooLarge,
    #[error("the JWT is malformed: {0}")]
    Malformed(String),
    #[error("the JWT's signature does not match its issuer")]
    BadSignature,
    #[error("the JWT is not of type {0}")]
    WrongType(&'static str),
    #[error("the JWT is invalid: {0}")]
    Invalid(String),
    #[error("the JWT is not signed by a trusted operator")]
    Untrusted,
    #[error("the JWT has expired")]
    Expired,
    #[error("the JWT is not valid yet")]
    NotYetValid,
}

/// What a type of token holds under `nats`.
pub trait Claims: DeserializeOwned {
    /// `None` takes a token of any type.
    const TYPE: Option<&'static str>;
    const ISSUERS: &'static [KeyKind];
    const SUBJECT: KeyKind;

    /// Gives the fields of version 1 the names and defaults of version 2.
    fn upgrade(_fields: &mut Map<String, Value>) {}
}

#[derive(Deserialize)]
struct Header {
    typ: String,
    alg: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Payload {
    jti: String,
    iss: String,
    sub: String,
    aud: String,
    name: String,
    iat: i64,
    exp: i64,
    nbf: i64,
    nats: Map<String, Value>,
    // Version 1 has these three here, and version 2 under `nats`.
    r#type: Option<Value>,
    tags: Option<Value>,
    issuer_account: Option<Value>,
}

impl<C: Claims> Jwt<C> {
    /// Checks the form, the signature and the kinds of keys, but not what the claims say.
    pub(super) fn open(text: &str) -> Result<Self, JwtError> {
        let mut payload = signed_payload(text)?;
        if let Some(kind) = payload.r#type {
            C::upgrade(&mut payload.nats);
            let moved = [
                ("type", Some(kind)),
                ("tags", payload.tags),
                ("issuer_account", payload.issuer_account),
            ];
            let present = moved.into_iter().filter_map(|(name, value)| Some((name.into(), value?)));
            payload.nats.extend(present);
        }
        let fields = Value::Object(payload.nats);
        if let Some(kind) = C::TYPE.filter(|kind| fields["type"] != *kind) {
            return Err(JwtError::WrongType(kind));
        }
        let version = fields["version"].as_u64().unwrap_or_default();
        ensure(version <= VERSION, "its version is newer than 2")?;
        let fits = C::ISSUERS.iter().any(|kind| kind.matches(&payload.iss));
        ensure(fits, "its issuer is the wrong kind of key")?;
        ensure(C::SUBJECT.matches(&payload.sub), "its subject is the wrong kind of key")?;
        Ok(Self {
            id: payload.jti,
            issuer: payload.iss,
            subject: payload.sub,
            audience: payload.aud,
            name: payload.name,
            issued_at: payload.iat,
            expires: (payload.exp != 0).then_some(payload.exp),
            not_before: (payload.nbf != 0).then_some(payload.nbf),
            text: text.to_owned().into(),
            claims: typed(fields)?,
        })
    }
}

impl<C> Jwt<C> {
    pub fn check_times(&self, now: SystemTime) -> Result<(), JwtError> {
        let now = unix_seconds(now);
        if self.expires.is_some_and(|expires| expires <= now) {
            Err(JwtError::Expired)
        } else if self.not_before.is_some_and(|start| now < start) {
            Err(JwtError::NotYetValid)
        } else {
            Ok(())
        }
    }

    /// `None` also for a time too far off to be told.
    pub fn expiry(&self) -> Option<SystemTime> {
        let time = jiff::Timestamp::from_second(self.expires?.max(0)).ok()?;
        time.try_into().ok()
    }

    /// Replaces the claims as written with what `check` makes of them.
    pub(super) fn refine<D>(
        self,
        check: impl FnOnce(C) -> Result<D, JwtError>,
    ) -> Result<Jwt<D>, JwtError> {
        let Self { id, issuer, subject, audience, name, issued_at, expires, not_before, .. } = self;
        let (text, claims) = (self.text, check(self.claims)?);
        Ok(Jwt {
            id,
            issuer,
            subject,
            audience,
            name,
            issued_at,
            expires,
            not_before,
            text,
            claims,
        })
    }
}

fn signed_payload(text: &str) -> Result<Payload, JwtError> {
    if text.len() > SIZE_MAX {
        return Err(JwtError::TooLarge);
    }
    let parts: Vec<&str> = text.splitn(4, '.').collect();
    let [header_part, payload_part, signature] = parts[..] else {
        return Err(JwtError::Malformed("it does not have three parts".into()));
    };
    let header: Header = typed(json_part(header_part)?)?;
    let signed = match (&*header.typ.to_ascii_uppercase(), &*header.alg.to_ascii_lowercase()) {
        ("JWT", ALGORITHM) => &text[..header_part.len() + 1 + payload_part.len()],
        ("JWT", ALGORITHM_V1) => payload_part,
        _ => return Err(JwtError::Malformed(format!("its algorithm is not {ALGORITHM}"))),
    };
    let payload: Payload = typed(json_part(payload_part)?)?;
    if !keys::verify(&payload.iss, signed.as_bytes(), &bytes_of(signature)?) {
        return Err(JwtError::BadSignature);
    }
    Ok(payload)
}

fn bytes_of(part: &str) -> Result<Vec<u8>, JwtError> {
    URL_SAFE_NO_PAD.decode(part).map_err(|_| JwtError::Malformed("a part is not base64".into()))
}

fn json_part(part: &str) -> Result<Value, JwtError> {
    super::json::read(&bytes_of(part)?)
}

pub(super) fn typed<T: DeserializeOwned>(value: Value) -> Result<T, JwtError> {
    serde_json::from_value(value).map_err(|error| {
        // The start of serde's message quotes what it found.
        JwtError::Malformed(match error.to_string().rsplit_once(", expected ") {
            Some((_, expected)) => format!("a field should be {expected}"),
            None => "a field is missing or of the wrong type".into(),
        })
    })
}

/// Completes `payload` with its issuer, time, id and version, and signs it.
pub(super) fn encode(mut payload: Value, signer: &KeyPair, now: SystemTime) -> String {
    payload["iss"] = signer.public_key().into();
    payload["iat"] = unix_seconds(now).into();
    payload["nats"]["version"] = VERSION.into();
    payload["jti"] = URL_SAFE_NO_PAD.encode(Sha256::digest(payload.to_string())).into();
    let parts = [json!({"typ": "JWT", "alg": ALGORITHM}), payload];
    let signed = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let signature = signer.sign(signed.as_bytes()).expect("the signer was made with its seed");
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature))
}

/// The token in a file, which may have it between `-----BEGIN` and `-----END` lines.
pub fn undecorated(text: &str) -> &str {
    let mut from_marker = text.lines().map(str::trim).skip_while(|line| !line.starts_with("---"));
    from_marker.find(|line| !line.is_empty() && !line.starts_with("---")).unwrap_or(text.trim())
}

pub(super) fn unix_seconds(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).unwrap_or(Duration::ZERO).as_secs() as i64
}

pub(super) fn ensure(holds: bool, complaint: &str) -> Result<(), JwtError> {
    if holds { Ok(()) } else { Err(JwtError::Invalid(complaint.into())) }
}

impl JwtError {
    /// Says which part of an account is at fault.
    pub(super) fn within(self, part: &str, subject: &str) -> Self {
        let cause = match self {
            Self::Invalid(cause) => cause,
            other => other.to_string(),
        };
        Self::Invalid(format!("{part} {subject:?}: {cause}"))
    }
}
