//! Whether the certificates of a peer whose handshake has ended are still good.

use std::sync::{Arc, OnceLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::{CertificateDer, UnixTime};
use serde::Serialize;
use sha2::{Digest, Sha256};
use tracing::warn;

use super::fetch::{self, Failure};
use super::wire::{Answer, Flaw, Question, Status};
use super::{Ocsp, PeerRules, Role, unix_now};
use crate::transport::http::Url;
use crate::transport::tls::config::Built;
use crate::transport::tls::path::{self, Purpose};
use crate::transport::tls::{certificate, names};

/// How a handshake's peer is to be checked.
pub struct Check {
    pub(in crate::transport::tls) ocsp: Arc<Ocsp>,
    pub(in crate::transport::tls) built: Arc<Built>,
    pub(in crate::transport::tls) role: Role,
    pub(in crate::transport::tls) purpose: Purpose,
    pub(in crate::transport::tls) method: Method,
}

pub enum Method {
    /// A route or a gateway that we dialled must staple a good response, which comes here.
    Staple(Arc<OnceLock<Vec<u8>>>),
    /// For one that dialled us we ask its responder, since rustls takes no staple from a client.
    Responder,
    /// By `ocsp_peer`: each certificate that names a responder.
    Chain(PeerRules),
}

pub struct Inquiry {
    check: Check,
    /// The peer's own certificate.
    peer: Vec<u8>,
    /// From that to a root, or empty. The issuers that a peer sends could be of its own making.
    path: Vec<Vec<u8>>,
}

pub struct Rejection {
    pub role: Role,
    /// For the log.
    pub cause: String,
    /// What `ocsp_peer` tells the system account.
    pub report: Option<Report>,
}

pub struct Report {
    pub peer: Described,
    pub reason: &'static str,
    /// The certificate at fault, and what is wrong with it.
    pub link: Option<(Described, String)>,
}

/// A certificate, as events have it.
#[derive(Serialize)]
pub struct Described {
    subject: String,
    issuer: String,
    fingerprint: String,
    raw: String,
}

/// One certificate of the path.
struct Link<'a> {
    der: &'a [u8],
    question: Question<'a>,
    responders: Vec<Url>,
}

impl Check {
    /// `chain` is as the peer sent it.
    pub fn apply_to(self, chain: &[Vec<u8>]) -> Inquiry {
        let (peer, others) = chain.split_first().map_or((&[][..], chain), |(it, rest)| (it, rest));
        let others: Vec<_> = others.iter().map(|der| CertificateDer::from(&der[..])).collect();
        let roots = self.built.roots().certificates();
        let path = path::find(peer, &others, roots, self.purpose, UnixTime::now());
        let path = path.unwrap_or_default().into_iter().map(Vec::from).collect();
        Inquiry { peer: peer.into(), path, check: self }
    }
}

impl Inquiry {
    /// Whether [`Inquiry::settle`] has to wait for a responder.
    pub fn is_slow(&self) -> bool {
        let (rules, now) = (self.rules(), unix_now());
        let is_known = |link: &Link| self.cached(link).is_some_and(|it| it.is_current(rules, now));
        !matches!(self.check.method, Method::Staple(_)) && !self.links().all(|link| is_known(&link))
    }

    pub fn settle(&self) -> Result<(), Box<Rejection>> {
        let Check { role, purpose, ref method, .. } = self.check;
        let first = || self.links().next().ok_or("its certificate leads to no trusted issuer");
        let (cause, link) = match method {
            Method::Staple(staple) => {
                let staple = staple.get().filter(|staple| !staple.is_empty());
                let judged = match (staple, first()) {
                    (None, _) => Err("missing OCSP Staple".into()),
                    (_, Err(cause)) => Err(cause.into()),
                    (Some(staple), Ok(link)) => self.judge_staple(&link, staple),
                };
                let Err(cause) = judged else { return Ok(()) };
                (cause, None)
            }
            Method::Responder => {
                let judged = first().map_err(String::from).and_then(|it| self.judge(&it));
                let Err(cause) = judged else { return Ok(()) };
                (cause, None)
            }
            Method::Chain(_) if self.path.is_empty() => {
                ("its certificate leads to no trusted issuer".into(), None)
            }
            Method::Chain(rules) => {
                let fault = self.links().find_map(|link| {
                    let cause = self.judge(&link).err()?;
                    if rules.only_warns {
                        warn!(
                            "OCSP verify fail for [{}] but WarnOnly is true so allowing",
                            link.name()
                        );
                    }
                    (!rules.only_warns).then(|| (cause, Some(Described::new(link.der))))
                });
                let Some(fault) = fault else { return Ok(()) };
                fault
            }
        };
        let reason = match purpose {
            Purpose::Client => "client not OCSP valid",
            Purpose::Server => "server not OCSP valid",
        };
        let report = matches!(method, Method::Chain(_)).then(|| Report {
            peer: Described::new(&self.peer),
            reason,
            link: link.map(|link| (link, cause.clone())),
        });
        Err(Box::new(Rejection { role, cause: format!("{reason}: {cause}"), report }))
    }

    /// Those that are to be checked, from the peer's own up.
    fn links(&self) -> impl Iterator<Item = Link<'_>> {
        let is_whole_chain = matches!(self.check.method, Method::Chain(_));
        let pairs = self.path.windows(2).take(if is_whole_chain { usize::MAX } else { 1 });
        pairs.filter_map(move |pair| {
            let question = Question::new(&pair[0], &pair[1]).expect("a path has been parsed");
            let mut responders = fetch::responders(&question.certificate);
            if !is_whole_chain {
                // Its server would have asked these for its staple, if it is configured as we are.
                responders.splice(..0, self.check.ocsp.responders.iter().cloned());
            }
            let is_checked = !is_whole_chain || !responders.is_empty();
            is_checked.then(|| Link { der: &pair[0], question, responders })
        })
    }

    fn rules(&self) -> &PeerRules {
        match &self.check.method {
            Method::Chain(rules) => rules,
            Method::Staple(_) | Method::Responder => &PeerRules::DEFAULT,
        }
    }

    fn cached(&self, link: &Link) -> Option<Answer> {
        self.check.ocsp.cache.as_ref()?.get(&fingerprint(link.der), &link.question)
    }

    fn judge_staple(&self, link: &Link, staple: &[u8]) -> Result<(), String> {
        let now = unix_now();
        match link.question.verify(staple, now) {
            Err(flaw) => Err(format!("bad OCSP Staple: {flaw}")),
            Ok(answer) if !answer.is_current(self.rules(), now) => {
                Err("OCSP Staple not current".into())
            }
            Ok(Answer { status: Status::Good, .. }) => Ok(()),
            Ok(Answer { status, .. }) => Err(format!("bad status for OCSP Staple: {status}")),
        }
    }

    /// An error is in the words of nats-server's events.
    fn judge(&self, link: &Link) -> Result<(), String> {
        let (rules, cache) = (self.rules(), self.check.ocsp.cache.as_ref());
        let known = self.cached(link);
        let status = if let Some(answer) = known.filter(|it| it.is_current(rules, unix_now())) {
            cache.inspect(|cache| cache.count_hit());
            answer.status
        } else {
            cache.inspect(|cache| cache.count_miss(&fingerprint(link.der)));
            let asked = fetch::ask(&link.question, &link.responders, rules.timeout);
            if let Err(failure) = &asked {
                warn!("Attempt to obtain OCSP response for [{}] failed: {failure}", link.name());
            }
            let was_revoked = known.is_some_and(|answer| answer.status == Status::Revoked);
            match asked {
                Ok((response, answer)) if answer.is_current(rules, unix_now()) => {
                    cache.inspect(|it| {
                        it.put(fingerprint(link.der), link.name(), &response, answer)
                    });
                    answer.status
                }
                Ok(_) => return Err("OCSP response not in effectivity window".into()),
                Err(Failure::Unreachable(_)) if rules.allows_unreachable && !was_revoked => {
                    return Ok(());
                }
                Err(Failure::Unreachable(_)) => return Err("Failed OCSP response fetch".into()),
                Err(Failure::Flawed(Flaw::Signer)) => {
                    return Err(format!("Invalid OCSP response delegation: {}", link.name()));
                }
                Err(Failure::Flawed(_)) => return Err("Failed OCSP response parse".into()),
            }
        };
        if status == Status::Good || status == Status::Unknown && rules.allows_unknown {
            return Ok(());
        }
        warn!("OCSP verify fail for [{}] with CA status [{status}]", link.name());
        Err(format!("Invalid OCSP response status: {status}"))
    }
}

impl Link<'_> {
    fn name(&self) -> String {
        names::printed(self.question.certificate.subject()).replace(char::is_control, "?")
    }
}

impl Described {
    fn new(der: &[u8]) -> Self {
        let names =
            certificate::parse(der).map(|it| [it.subject(), it.issuer()].map(names::printed));
        let [subject, issuer] = names.unwrap_or_default();
        Self { subject, issuer, fingerprint: fingerprint(der), raw: STANDARD.encode(der) }
    }
}

fn fingerprint(der: &[u8]) -> String {
    STANDARD.encode(Sha256::digest(der))
}
