//! A handshake, at either end.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use rustls::client::UnbufferedClientConnection;
use rustls::pki_types::ServerName;
use rustls::server::UnbufferedServerConnection;
use rustls::{CommonState, ProtocolVersion, ServerConfig};

use super::algorithms::suite_name;
use super::config::Built;
use super::keys::Chooser;
use super::ocsp::{Check, Method, Ocsp, Role};
use super::path::Purpose;
use super::records::{End, Records};
use super::{Flow, Session, TlsError, TlsOptions};

/// The first byte of a handshake record.
const HANDSHAKE_RECORD: u8 = 22;

pub struct Handshake {
    built: Arc<Built>,
    /// Takes all comers: no client certificate, pin or rate limit.
    anonymous: bool,
    /// When dialling: the name or address that the peer's certificate must be for.
    server_name: Option<Box<str>>,
    /// Made when the first bytes come.
    records: Option<Box<Records>>,
    /// If there are staples for this kind of connection.
    stapler: Option<Arc<Ocsp>>,
    /// For the peer's, if it must show one.
    staple: Option<Arc<OnceLock<Vec<u8>>>>,
}

pub enum Progress {
    Pending(Handshake),
    Done {
        session: Box<Session>,
        facts: TlsFacts,
        /// What came right behind the handshake.
        plaintext: Vec<u8>,
    },
}

#[derive(Clone, Debug)]
pub struct TlsFacts {
    /// `1.2` or `1.3`.
    pub version: &'static str,
    /// As Go names it.
    pub cipher: &'static str,
    /// The peer's certificates in DER, its own first. That one is verified; the rest are as it sent
    /// them. Empty if it was not asked for any.
    pub chain: Vec<Vec<u8>>,
}

impl Handshake {
    /// Cheap enough for a shard.
    pub fn accept(options: &TlsOptions) -> Self {
        Self {
            built: options.built.clone(),
            anonymous: false,
            server_name: None,
            records: None,
            stapler: None,
            staple: None,
        }
    }

    /// As cheap.
    pub fn dial(options: &TlsOptions, server_name: &str) -> Self {
        Self { server_name: Some(server_name.into()), ..Self::accept(options) }
    }

    /// Whether it has something to send before any input.
    pub fn speaks_next(&self) -> bool {
        self.server_name.is_some() && self.records.is_none()
    }

    /// Shows the same certificates, and demands nothing of the client.
    pub fn accept_anyone(options: &TlsOptions) -> Self {
        Self { anonymous: true, ..Self::accept(options) }
    }

    /// Comes before a step. Returns what the peer has yet to pass, if that step is the last.
    pub fn heed(&mut self, ocsp: &Arc<Ocsp>, role: Role) -> Option<Check> {
        let (material, is_dialled) = (&self.built.material, self.server_name.is_some());
        if self.records.is_none() && ocsp.staples_for(role) {
            self.stapler = Some(ocsp.clone());
        }
        let method = match role {
            _ if self.anonymous => return None,
            Role::Client | Role::Leaf => Method::Chain(material.ocsp_peer?),
            Role::Route | Role::Gateway if self.stapler.is_none() => return None,
            _ if is_dialled => Method::Staple(self.staple.get_or_insert_default().clone()),
            _ => Method::Responder,
        };
        let purpose = if is_dialled { Purpose::Server } else { Purpose::Client };
        Some(Check { ocsp: ocsp.clone(), built: self.built.clone(), role, purpose, method })
    }

    /// Takes all of `input`, and appends what to send, which after an error is the alert. It may
    /// take a millisecond or more.
    pub fn advance(mut self, input: &[u8], output: &mut Vec<u8>) -> Result<Progress, TlsError> {
        let mut records = match (self.records.take(), input.first()) {
            (Some(records), _) => records,
            (None, _) if let Some(name) = &self.server_name => self.say_hello(name)?,
            (None, None) => return Ok(Progress::Pending(self)),
            (None, Some(&HANDSHAKE_RECORD)) => self.begin()?,
            (None, Some(_)) => return Err(TlsError::NotTls),
        };
        let mut plaintext = Vec::new();
        let flow = records.receive(input, &mut plaintext);
        output.extend(std::mem::take(&mut records.owed));
        match (flow?, records.connection.is_handshaking()) {
            (Flow::Closed, true) => return Err(TlsError::Abandoned),
            (Flow::Open, true) => {
                return Ok(Progress::Pending(Self { records: Some(records), ..self }));
            }
            (_, false) => {}
        }
        let facts = facts(&records.connection);
        let leaf = facts.chain.first().map_or(&[][..], Vec::as_slice);
        if !self.anonymous && !self.built.material.is_pinned(leaf) {
            records.close();
            output.append(&mut records.owed);
            return Err(TlsError::NotPinned);
        }
        Ok(Progress::Done { session: Box::new(Session::new(*records)), facts, plaintext })
    }

    fn begin(&self) -> Result<Box<Records>, TlsError> {
        let Built { server, anonymous, throttle, .. } = &*self.built;
        if !self.anonymous && throttle.as_ref().is_some_and(|it| !it.admits(Instant::now())) {
            return Err(TlsError::Throttled);
        }
        let mut config = if self.anonymous { anonymous } else { server }.clone();
        if let Some(ocsp) = &self.stapler {
            let pairs = ocsp.stapled(&self.built.material.key_pairs);
            if pairs.is_empty() {
                return Err(TlsError::NoStaple);
            }
            Arc::<ServerConfig>::make_mut(&mut config).cert_resolver = Arc::new(Chooser(pairs));
        }
        Ok(Box::new(Records::new(End::Server(UnbufferedServerConnection::new(config)?))))
    }

    fn say_hello(&self, name: &str) -> Result<Box<Records>, TlsError> {
        let name = ServerName::try_from(name).map_err(|_| TlsError::BadName(name.into()))?;
        let config = match &self.staple {
            Some(staple) => self.built.client_keeping(staple.clone())?,
            None => self.built.client(),
        };
        let connection = UnbufferedClientConnection::new(config, name.to_owned())?;
        let mut records = Box::new(Records::new(End::Client(connection)));
        records.process(&mut Vec::new())?;
        Ok(records)
    }
}

fn facts(connection: &CommonState) -> TlsFacts {
    let chain = connection.peer_certificates().unwrap_or_default();
    TlsFacts {
        version: match connection.protocol_version() {
            Some(ProtocolVersion::TLSv1_2) => "1.2",
            _ => "1.3",
        },
        cipher: connection.negotiated_cipher_suite().map_or("", |it| suite_name(it.suite())),
        chain: chain.iter().map(|der| der.to_vec()).collect(),
    }
}
