//! A `tls` block, with its files read and its rustls configuration built.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoClientAuth, NoServerSessionStorage};
use rustls::{CipherSuite, ClientConfig, NamedGroup, ServerConfig, SupportedProtocolVersion};
use sha2::{Digest, Sha256};

use super::keys::{Chooser, KeyPair};
use super::ocsp::PeerRules;
use super::throttle::Throttle;
use super::trust::{ClientVerifier, Roots};
use super::{algorithms, certificate};

/// Cheap to clone. The default has no certificate, so it serves only for dialling.
#[derive(Clone)]
pub struct TlsOptions {
    /// For the whole handshake.
    pub timeout: Duration,
    pub handshake_first: HandshakeFirst,
    /// Clients must show a trusted certificate.
    pub verify: bool,
    /// That certificate names the user.
    pub map_users: bool,
    pub(super) built: Arc<Built>,
}

/// Whether the handshake comes before the server's INFO.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HandshakeFirst {
    #[default]
    No,
    Always,
    /// INFO goes in the clear to a client that has sent nothing for this long.
    Fallback(Duration),
}

/// What handshakes are made from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Material {
    pub key_pairs: Vec<KeyPair>,
    /// `None` trusts the system's.
    pub roots: Option<Roots>,
    /// SHA-256 of each public key that is let in. Empty lets in all.
    pub pins: Vec<[u8; 32]>,
    /// Empty allows all.
    pub suites: Vec<CipherSuite>,
    /// Empty allows all.
    pub curves: Vec<NamedGroup>,
    pub tls13_only: bool,
    /// Handshakes a second.
    pub rate_limit: Option<u64>,
    /// When dialling, take any server's certificate.
    pub insecure: bool,
    pub ocsp_peer: Option<PeerRules>,
}

pub(super) struct Built {
    pub material: Material,
    pub server: Arc<ServerConfig>,
    /// Asks for no client certificate.
    pub anonymous: Arc<ServerConfig>,
    pub throttle: Option<Throttle>,
    /// Built when first needed, as that may read the system's roots.
    pub client: OnceLock<Arc<ClientConfig>>,
    system_roots: OnceLock<Roots>,
}

impl Built {
    pub fn roots(&self) -> &Roots {
        self.material
            .roots
            .as_ref()
            .unwrap_or_else(|| self.system_roots.get_or_init(Roots::of_system))
    }
}

impl TlsOptions {
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);

    pub fn new(material: Material, verify: bool) -> Result<Self, rustls::Error> {
        let provider = Arc::new(algorithms::provider(&material.suites, &material.curves));
        // The first draw seeds aws-lc from CPU jitter, at the price of thirty handshakes. Left to
        // their threads' low priority, that can outlast the first clients' timeout.
        if !material.key_pairs.is_empty() {
            provider.secure_random.fill(&mut [0])?;
        }
        let build = |verifier: Arc<dyn ClientCertVerifier>| {
            let mut config = ServerConfig::builder_with_provider(provider.clone())
                .with_protocol_versions(material.versions())?
                .with_client_cert_verifier(verifier)
                .with_cert_resolver(Arc::new(Chooser(material.key_pairs.clone())));
            config.ignore_client_order = true;
            // Without resumption every connection is verified by the roots and dates of its own
            // time. Connections last long, so it would save little.
            config.session_storage = Arc::new(NoServerSessionStorage {});
            config.send_tls13_tickets = 0;
            Ok::<_, rustls::Error>(Arc::new(config))
        };
        let anonymous = build(Arc::new(NoClientAuth))?;
        let server = match verify {
            true => build(Arc::new(ClientVerifier::new(material.roots())))?,
            false => anonymous.clone(),
        };
        let throttle = material.rate_limit.map(Throttle::new);
        Ok(Self {
            timeout: Self::DEFAULT_TIMEOUT,
            handshake_first: HandshakeFirst::No,
            verify,
            map_users: false,
            built: Arc::new(Built {
                material,
                server,
                anonymous,
                throttle,
                client: OnceLock::new(),
                system_roots: OnceLock::new(),
            }),
        })
    }

    pub fn is_insecure(&self) -> bool {
        self.built.material.insecure
    }

    /// In hexadecimal.
    pub fn pins(&self) -> Vec<String> {
        let hex = |pin: &[u8; 32]| pin.iter().map(|byte| format!("{byte:02x}")).collect();
        self.built.material.pins.iter().map(hex).collect()
    }

    pub fn verifies_peers_by_ocsp(&self) -> bool {
        self.built.material.ocsp_peer.is_some()
    }

    pub fn has_pins(&self) -> bool {
        !self.built.material.pins.is_empty()
    }

    /// True if there are no pins. For a peer without a certificate, pass no bytes.
    pub fn is_pinned(&self, leaf_der: &[u8]) -> bool {
        self.built.material.is_pinned(leaf_der)
    }

    /// When the first certificate expires.
    pub fn not_after(&self) -> Option<Timestamp> {
        self.built.material.key_pairs.first().map(|pair| pair.not_after)
    }

    fn settings(&self) -> impl PartialEq + fmt::Debug {
        (self.timeout, self.handshake_first, self.verify, self.map_users, &self.built.material)
    }
}

impl Material {
    pub(super) fn versions(&self) -> &'static [&'static SupportedProtocolVersion] {
        static TLS13: [&SupportedProtocolVersion; 1] = [&rustls::version::TLS13];
        if self.tls13_only { &TLS13 } else { rustls::ALL_VERSIONS }
    }

    pub(super) fn roots(&self) -> Roots {
        self.roots.clone().unwrap_or_else(Roots::of_system)
    }

    pub(super) fn is_pinned(&self, leaf_der: &[u8]) -> bool {
        self.pins.is_empty()
            || certificate::parse(leaf_der)
                .is_ok_and(|leaf| self.pins.contains(&Sha256::digest(leaf.public_key().raw).into()))
    }
}

impl Default for TlsOptions {
    fn default() -> Self {
        Self::new(Material::default(), false).expect("the default algorithms work together")
    }
}

/// By what the files held, not by their names.
impl PartialEq for TlsOptions {
    fn eq(&self, other: &Self) -> bool {
        self.settings() == other.settings()
    }
}

impl fmt::Debug for TlsOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TlsOptions{:?}", self.settings())
    }
}
