//! OCSP's request and response (RFC 6960), and the checks that make a response worth believing.

use std::fmt;

use aws_lc_rs::digest::{self, Algorithm};
use serde::{Deserialize, Serialize};
use x509_parser::asn1_rs::{Any, FromDer};
use x509_parser::prelude::{ASN1Time, X509Certificate};

use super::PeerRules;
use crate::transport::tls::certificate::{self, is_signed_by};

const BOOLEAN: u8 = 0x01;
const INTEGER: u8 = 0x02;
const BIT_STRING: u8 = 0x03;
const OCTET_STRING: u8 = 0x04;
const NULL: u8 = 0x05;
const IDENTIFIER: u8 = 0x06;
const ENUMERATED: u8 = 0x0a;
const TIME: u8 = 0x18;
const SEQUENCE: u8 = 0x30;
/// A field that is known by its number, which is added.
const FIELD: u8 = 0xa0;
const EMPTY_FIELD: u8 = 0x80;

const BASIC_RESPONSE: &[u8] = b"\x2b\x06\x01\x05\x05\x07\x30\x01\x01";
/// They only name a certificate, which SHA-1 is good for, and every responder takes that.
static HASHES: [(&[u8], &Algorithm); 4] = [
    (b"\x2b\x0e\x03\x02\x1a", &digest::SHA1_FOR_LEGACY_USE_ONLY),
    (b"\x60\x86\x48\x01\x65\x03\x04\x02\x01", &digest::SHA256),
    (b"\x60\x86\x48\x01\x65\x03\x04\x02\x02", &digest::SHA384),
    (b"\x60\x86\x48\x01\x65\x03\x04\x02\x03", &digest::SHA512),
];
/// Bounds the signatures that one response can have us check.
const DELEGATES_MAX: usize = 4;

/// A certificate whose status is in question, with the one that signed it.
pub struct Question<'a> {
    pub certificate: X509Certificate<'a>,
    issuer: X509Certificate<'a>,
}

/// What a response that has been verified says. Times are in Unix seconds.
#[derive(Clone, Copy, Debug)]
pub struct Answer {
    pub status: Status,
    pub this_update: i64,
    pub next_update: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Good,
    Revoked,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("the response is malformed")]
    Malformed,
    #[error("the responder declined, with status {0}")]
    Declined(u8),
    #[error("the response is not signed by the issuer, or by a responder that it has authorized")]
    Signer,
    #[error("the response is about another certificate")]
    Unrelated,
    #[error("the response has a critical extension that we do not know")]
    Extension,
}

/// The DER values that lie one after the other in a sequence.
#[derive(Clone, Copy)]
struct Values<'a>(&'a [u8]);

impl<'a> Question<'a> {
    pub fn new(certificate: &'a [u8], issuer: &'a [u8]) -> Option<Self> {
        let [certificate, issuer] = [certificate, issuer].map(certificate::parse);
        Some(Self { certificate: certificate.ok()?, issuer: issuer.ok()? })
    }

    /// It has no nonce: responders sign ahead of time, and staples are meant to be replayed.
    pub fn request(&self) -> Vec<u8> {
        let (identifier, hash) = HASHES[0];
        let [name, key] = self.issuer_hashes(hash);
        let id = [
            encode(SEQUENCE, &[encode(IDENTIFIER, identifier), encode(NULL, &[])].concat()),
            encode(OCTET_STRING, name.as_ref()),
            encode(OCTET_STRING, key.as_ref()),
            encode(INTEGER, self.certificate.raw_serial()),
        ];
        // The id, the request for it, the list of one, what could be signed, and the whole.
        (0..5).fold(id.concat(), |contents, _| encode(SEQUENCE, &contents))
    }

    /// Checks all but whether the response is current. `now` is for a delegate's certificate.
    pub fn verify(&self, response: &[u8], now: i64) -> Result<Answer, Flaw> {
        let mut response = Values(response).enter(SEQUENCE)?;
        match *response.take(ENUMERATED)? {
            [0] => {}
            [status] => return Err(Flaw::Declined(status)),
            _ => return Err(Flaw::Malformed),
        }
        let mut typed = response.enter(FIELD)?.enter(SEQUENCE)?;
        if typed.take(IDENTIFIER)? != BASIC_RESPONSE {
            return Err(Flaw::Malformed);
        }
        let mut basic = typed.enter(OCTET_STRING)?.enter(SEQUENCE)?;
        let (signed, algorithm) = (basic.take_whole(SEQUENCE)?, basic.take(SEQUENCE)?);
        let signature = basic.take(BIT_STRING)?.strip_prefix(&[0]).ok_or(Flaw::Malformed)?;
        let has_signed = |signer: &X509Certificate| {
            certificate::has_signed(signer.public_key(), algorithm, signed, signature)
        };
        if !has_signed(&self.issuer) {
            let list = basic.enter(FIELD).and_then(|mut field| field.enter(SEQUENCE));
            let mut list = list.map_err(|_| Flaw::Signer)?;
            let enclosed = (0..DELEGATES_MAX).map_while(|_| list.take_whole(SEQUENCE).ok());
            if !enclosed.filter_map(|der| self.delegate(der, now)).any(|it| has_signed(&it)) {
                return Err(Flaw::Signer);
            }
        }
        self.find_answer(Values(signed).enter(SEQUENCE)?)
    }

    /// Any certificate of the issuer's could sign for itself, were this not asked.
    fn delegate<'b>(&self, der: &'b [u8], now: i64) -> Option<X509Certificate<'b>> {
        let delegate = certificate::parse(der).ok()?;
        let may_sign = delegate.extended_key_usage().ok()??.value.ocsp_signing;
        let validity = delegate.validity();
        let is_valid =
            (validity.not_before.timestamp()..=validity.not_after.timestamp()).contains(&now);
        (may_sign && is_valid && is_signed_by(der, self.issuer.public_key())).then_some(delegate)
    }

    fn find_answer(&self, mut data: Values) -> Result<Answer, Flaw> {
        // The version, and the responder by name or by key. The signature has said who that is.
        _ = data.take(FIELD);
        data.take(FIELD + 1).or_else(|_| data.take(FIELD + 2))?;
        data.take(TIME)?;
        let mut list = data.enter(SEQUENCE)?;
        data.refuse_critical_extensions()?;
        while !list.0.is_empty() {
            let mut single = list.enter(SEQUENCE)?;
            if !self.is_named_by(single.enter(SEQUENCE)?)? {
                continue;
            }
            let statuses = [
                (EMPTY_FIELD, Status::Good),
                (FIELD + 1, Status::Revoked),
                (EMPTY_FIELD + 2, Status::Unknown),
            ];
            let status = statuses.into_iter().find(|&(tag, _)| single.take(tag).is_ok());
            let (status, this_update) = (status.ok_or(Flaw::Malformed)?.1, single.take_time()?);
            let next_update = single.enter(FIELD).ok().map(|mut it| it.take_time()).transpose()?;
            single.refuse_critical_extensions()?;
            return Ok(Answer { status, this_update, next_update });
        }
        Err(Flaw::Unrelated)
    }

    fn is_named_by(&self, mut id: Values) -> Result<bool, Flaw> {
        let identifier = id.enter(SEQUENCE)?.take(IDENTIFIER)?;
        let (name, key) = (id.take(OCTET_STRING)?, id.take(OCTET_STRING)?);
        let hash = HASHES.iter().find(|(known, _)| *known == identifier);
        let hashes = hash.map(|(_, hash)| self.issuer_hashes(hash));
        Ok(id.take(INTEGER)? == self.certificate.raw_serial()
            && hashes.is_some_and(|[ours, own]| (ours.as_ref(), own.as_ref()) == (name, key)))
    }

    fn issuer_hashes(&self, hash: &'static Algorithm) -> [digest::Digest; 2] {
        let key = &self.issuer.public_key().subject_public_key.data;
        [self.certificate.issuer().as_raw(), key].map(|bytes| digest::digest(hash, bytes))
    }
}

impl Answer {
    pub fn is_current(&self, rules: &PeerRules, now: i64) -> bool {
        let [skew, lifetime] = [rules.clock_skew, rules.lifetime].map(|it| it.as_secs() as i64);
        let end = self.next_update.unwrap_or(self.this_update + lifetime);
        (self.this_update - skew..=end + skew).contains(&now)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Good => "good",
            Self::Revoked => "revoked",
            Self::Unknown => "unknown",
        })
    }
}

impl<'a> Values<'a> {
    /// The next value and its contents. Nothing is taken unless it has this tag.
    fn next(&mut self, tag: u8) -> Result<(&'a [u8], &'a [u8]), Flaw> {
        let parsed = Any::from_der(self.0).ok().filter(|_| self.0.first() == Some(&tag));
        let (rest, value) = parsed.ok_or(Flaw::Malformed)?;
        let whole = &self.0[..self.0.len() - rest.len()];
        self.0 = rest;
        Ok((whole, value.data))
    }

    fn take(&mut self, tag: u8) -> Result<&'a [u8], Flaw> {
        Ok(self.next(tag)?.1)
    }

    fn take_whole(&mut self, tag: u8) -> Result<&'a [u8], Flaw> {
        Ok(self.next(tag)?.0)
    }

    fn enter(&mut self, tag: u8) -> Result<Self, Flaw> {
        self.take(tag).map(Self)
    }

    fn take_time(&mut self) -> Result<i64, Flaw> {
        let time = ASN1Time::from_der(self.take_whole(TIME)?);
        time.map(|(_, time)| time.timestamp()).map_err(|_| Flaw::Malformed)
    }

    /// For the field that may end a response, or its part about one certificate.
    fn refuse_critical_extensions(mut self) -> Result<(), Flaw> {
        if self.0.is_empty() {
            return Ok(());
        }
        let mut extensions = self.enter(FIELD + 1)?.enter(SEQUENCE)?;
        while !extensions.0.is_empty() {
            let mut extension = extensions.enter(SEQUENCE)?;
            extension.take(IDENTIFIER)?;
            if extension.take(BOOLEAN).is_ok_and(|is_critical| is_critical != [0]) {
                return Err(Flaw::Extension);
            }
        }
        Ok(())
    }
}

/// Whether a certificate has RFC 7633's TLS feature `status_request`.
pub fn must_staple(certificate: &X509Certificate) -> bool {
    const TLS_FEATURE: &[u8] = b"\x2b\x06\x01\x05\x05\x07\x01\x18";
    const STATUS_REQUEST: &[u8] = &[5];
    let extension = certificate.extensions().iter().find(|it| it.oid.as_bytes() == TLS_FEATURE);
    let features = extension.and_then(|it| Values(it.value).enter(SEQUENCE).ok());
    features.is_some_and(|mut features| {
        std::iter::from_fn(|| features.take(INTEGER).ok()).any(|it| it == STATUS_REQUEST)
    })
}

fn encode(tag: u8, contents: &[u8]) -> Vec<u8> {
    let length = contents.len().to_be_bytes();
    let length = &length[contents.len().leading_zeros() as usize / 8..];
    match contents.len() {
        short @ ..0x80 => [&[tag, short as u8], contents].concat(),
        _ => [&[tag, 0x80 | length.len() as u8], length, contents].concat(),
    }
}
