//! The client port's TLS, from the file and the flags, and HTTPS for monitoring.

mod block;
mod ocsp;

use std::path::PathBuf;

use self::block::File;
pub(super) use self::block::{Block, Side, read_dialling};
use super::address::{self, Address};
use super::draft::Draft;
use super::error::{Problem, Report};
use super::reader::{Key, key, set};
use crate::transport::tls::TlsOptions;

pub(super) const KEYS: &[Key<Draft>] = &[
    key(&["tls"], |d, f| set(&mut d.tls.block, Some(Block::read(f, Side::Accepting)?))),
    key(&["allow_non_tls"], |d, f| set(&mut d.options.allow_non_tls, f.expect_bool()?)),
    key(&["ocsp"], ocsp::read_stapling),
    key(&["ocsp_cache"], ocsp::read_cache),
    key(&["https"], |d, f| d.tls.https.read(f)),
    key(&["https_port"], |d, f| set(&mut d.tls.https.port, f.integer_as(address::port)?)),
];

/// The files are read last, since a flag may name others.
#[derive(Default)]
pub(super) struct TlsDraft {
    block: Option<Block>,
    /// `--tls=false`.
    off: bool,
    pub https: Address,
}

#[derive(Clone, Debug)]
pub(super) enum TlsFlag {
    Enable(bool),
    Verify(bool),
    Certificate(Option<PathBuf>),
    Key(Option<PathBuf>),
    Authority(Option<PathBuf>),
    HttpsPort(Option<u16>),
}

impl TlsDraft {
    /// A flag changes its own setting and keeps the block's others, so that naming a certificate
    /// never turns `verify` off.
    pub fn apply(&mut self, flag: TlsFlag) {
        let file = |name, path: Option<PathBuf>| path.map(|path| File::from_flag(name, path));
        match flag {
            TlsFlag::HttpsPort(port) => self.https.port = port,
            TlsFlag::Enable(false) => self.off = true,
            TlsFlag::Enable(true) => (self.off, _) = (false, self.block()),
            TlsFlag::Verify(false) => self.block.iter_mut().for_each(|it| it.verify = false),
            TlsFlag::Verify(true) => self.block().verify = true,
            TlsFlag::Certificate(path) => {
                self.block().pairs.clear();
                self.block().pair.certificate = file("--tlscert", path);
            }
            TlsFlag::Key(path) => self.block().pair.key = file("--tlskey", path),
            TlsFlag::Authority(path) => self.block().authority = file("--tlscacert", path),
        }
    }

    fn block(&mut self) -> &mut Block {
        let block = self.block.get_or_insert_default();
        block.is_demanded = true;
        block
    }

    /// Moves an HTTPS port into `monitor`, and returns whether there was one.
    pub fn claim_monitor(&self, monitor: &mut Address, report: &mut Report) -> bool {
        let Some(port) = self.https.port else { return false };
        if monitor.port.is_some() {
            report.bar_start(Problem::new(None, "can't specify both HTTP and HTTPS ports"));
        }
        if self.off || self.block.is_none() {
            report.bar_start(Problem::new(None, "TLS cert and key required for HTTPS"));
        }
        *monitor =
            Address { host: self.https.host.clone().or(monitor.host.take()), port: Some(port) };
        true
    }

    pub fn finish(&mut self, is_optional: bool, report: &mut Report) -> Option<TlsOptions> {
        let block = self.block.as_mut()?;
        block.has_flags = true;
        if !self.off {
            // Behind a proxy that ends TLS, an empty block only tells clients that they may use it.
            if !is_optional {
                block.advise_if_bare(report);
            }
            return block.load().map_err(|problem| report.error(problem)).ok();
        }
        if block.map_users {
            // Its users have no passwords, so their names alone would let them in.
            report.error(Problem::new(None, "--tls=false cannot be used with verify_and_map"));
        }
        None
    }
}

/// The text of `--help_tls`.
pub(crate) const HELP: &str = r#"TLS goes in the tls block of the config file:

    tls {
        cert_file: "server.pem"       # The certificate, then any intermediates
        key_file: "server-key.pem"    # PKCS#1, PKCS#8 or SEC1
        ca_file: "ca.pem"             # Who may sign clients' certificates
        verify: true                  # Demand a certificate of each client
        verify_and_map: true          # The same, and it names the user
        ocsp_peer: true               # Ask whether it has been revoked
        min_version: "1.2"            # Or "1.3"
        timeout: 2                    # Seconds for the handshake
        handshake_first: false        # Or true, "auto" or a duration
    }

cipher_suites, which narrows TLS 1.2, takes:
    TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256
    TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384
    TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256
    TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256
    TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384
    TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256

curve_preferences takes:
    X25519MLKEM768
    X25519
    CurveP256
    CurveP384"#;
