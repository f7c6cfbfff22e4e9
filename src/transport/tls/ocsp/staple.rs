//! A responder's word on one of our own certificates, kept current for handshakes to show.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rustls::sign::CertifiedKey;
use sha2::{Digest, Sha256};
use tracing::{info, warn};

use super::wire::{Answer, Question, Status, must_staple};
use super::{Mode, PeerRules, Settings, fetch, read_file, unix_now, write_file};
use crate::protocol::format_duration;
use crate::transport::http::Url;
use crate::transport::tls::certificate::{is_signed_by, parse};
use crate::transport::tls::config::Built;
use crate::transport::tls::{KeyPair, names};

const FETCH_TIMEOUT: Duration = Duration::from_secs(30);
/// However long a staple lasts, a revocation shows within this.
const REFRESH_SECONDS_MAX: i64 = 24 * 3600;
/// Once it has lapsed.
const RETRY_SECONDS: i64 = 5;

pub struct Staple {
    bare: Arc<CertifiedKey>,
    issuer: Vec<u8>,
    /// The certificate's subject.
    name: String,
    responders: Vec<Url>,
    /// The server stops unless its status is good.
    is_vital: bool,
    /// Spares the next start the responder.
    file: Option<PathBuf>,
    current: Mutex<Option<(Arc<CertifiedKey>, Answer)>>,
}

impl Staple {
    /// `None` if the certificate is not to be stapled. It has no response yet.
    pub fn new(
        pair: &KeyPair,
        built: &Built,
        settings: &Settings,
        folder: Option<&Path>,
    ) -> Result<Option<Self>, String> {
        let chain = &pair.certified.cert;
        let leaf = parse(&chain[0]).expect("a key pair has checked it");
        let name = names::printed(leaf.subject());
        match (settings.mode, must_staple(&leaf)) {
            (Mode::Never, true) => {
                warn!("Certificate {name:?} has MustStaple but OCSP is disabled");
                return Ok(None);
            }
            (Mode::Never | Mode::Auto | Mode::Must, false) => return Ok(None),
            _ => {}
        }
        let roots = built.roots();
        let is_issuer = |der: &[u8]| {
            parse(der).is_ok_and(|issuer| {
                issuer.subject().as_raw() == leaf.issuer().as_raw()
                    && is_signed_by(&chain[0], issuer.public_key())
            })
        };
        let Some(issuer) = chain[1..].iter().chain(roots.certificates()).find(|it| is_issuer(it))
        else {
            return Err(format!(
                "OCSP stapling needs the issuer of certificate {name:?}, in its file or in ca_file"
            ));
        };
        let hash: String = Sha256::digest(&chain[0]).iter().map(|it| format!("{it:02x}")).collect();
        Ok(Some(Self {
            bare: pair.certified.clone(),
            issuer: issuer.to_vec(),
            name,
            responders: match &settings.responders[..] {
                [] => fetch::responders(&leaf),
                configured => configured.into(),
            },
            is_vital: settings.mode != Mode::Auto,
            file: folder.map(|folder| folder.join(hash)),
            current: Mutex::default(),
        }))
    }

    pub fn is_for(&self, pair: &KeyPair) -> bool {
        self.bare.cert == pair.certified.cert
    }

    /// Takes a good response from before a reload or a restart, or else asks for one.
    pub fn obtain(&self, earlier: &[Arc<Self>]) -> Result<(), String> {
        let earlier = earlier.iter().find(|it| it.bare.cert == self.bare.cert);
        let kept = earlier.and_then(|it| it.stapled()?.ocsp.clone());
        let kept = kept.or_else(|| read_file(self.file.as_ref()?, fetch::RESPONSE_BYTES_MAX).ok());
        let answer = kept.as_ref().and_then(|it| self.question().verify(it, unix_now()).ok());
        // One with no end could be years old.
        let is_fit = |answer: &Answer| {
            answer.status == Status::Good
                && is_current(answer)
                && answer.is_current(&PeerRules::DEFAULT, unix_now())
        };
        match kept.zip(answer.filter(is_fit)) {
            Some((response, answer)) => self.adopt(response, answer),
            None => self.refresh()?,
        }
        self.verdict()
    }

    /// After an error it keeps the response that it has.
    pub fn refresh(&self) -> Result<(), String> {
        let bad =
            |cause| format!("Bad OCSP status update for certificate {:?}: {cause}", self.name);
        let asked = fetch::ask(&self.question(), &self.responders, FETCH_TIMEOUT);
        let (response, answer) = asked.map_err(|failure| bad(failure.to_string()))?;
        if !is_current(&answer) {
            return Err(bad("the response is not current".into()));
        }
        if let Some(file) = &self.file
            && let Err(error) = write_file(file, &response)
        {
            warn!("Could not write the OCSP status to {}: {error}", file.display());
        }
        self.adopt(response, answer);
        Ok(())
    }

    /// An error if the server cannot go on with it.
    pub fn verdict(&self) -> Result<(), String> {
        match self.current().as_ref().map(|(_, answer)| answer.status) {
            Some(status) if self.is_vital && status != Status::Good => {
                Err(format!("The OCSP status of certificate {:?} is {status}", self.name))
            }
            _ => Ok(()),
        }
    }

    /// `None` if it has lapsed, or is not to be shown.
    pub fn stapled(&self) -> Option<Arc<CertifiedKey>> {
        let (stapled, answer) = self.current().clone()?;
        (is_current(&answer) && (answer.status == Status::Good || !self.is_vital))
            .then_some(stapled)
    }

    /// Until the next refresh: half of the time that is left, so that several can fail.
    pub fn rest(&self) -> Duration {
        let lifetime = PeerRules::DEFAULT.lifetime.as_secs() as i64;
        let left = |answer: &Answer| answer.next_update.map_or(lifetime, |end| end - unix_now());
        let seconds = match self.current().as_ref().map(|(_, answer)| left(answer)) {
            Some(left @ 0..) => (left / 2).clamp(1, REFRESH_SECONDS_MAX),
            _ => RETRY_SECONDS,
        };
        Duration::from_secs(seconds as u64)
    }

    fn adopt(&self, response: Vec<u8>, answer: Answer) {
        let stapled = CertifiedKey { ocsp: Some(response), ..(*self.bare).clone() };
        *self.current() = Some((Arc::new(stapled), answer));
        let (name, rest) = (&self.name, format_duration(self.rest()));
        match answer.status {
            Status::Good => {
                info!("OCSP status for certificate {name:?}: good, checking again in {rest}")
            }
            status => warn!("OCSP status for certificate {name:?}: {status}"),
        }
    }

    fn question(&self) -> Question<'_> {
        Question::new(&self.bare.cert[0], &self.issuer).expect("both have been parsed before")
    }

    fn current(&self) -> MutexGuard<'_, Option<(Arc<CertifiedKey>, Answer)>> {
        self.current.lock().expect("a panic ends the process")
    }
}

/// The responder's clock may be ahead, but we show nothing that has ended by ours.
fn is_current(answer: &Answer) -> bool {
    let (now, skew) = (unix_now(), PeerRules::DEFAULT.clock_skew.as_secs() as i64);
    answer.this_update <= now + skew && answer.next_update.is_none_or(|end| now <= end)
}
