//! What the options say about OCSP.

use std::path::PathBuf;
use std::time::Duration;

use crate::transport::http::Url;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub mode: Mode,
    /// Asked about our own certificates, in place of the responders that they name.
    pub responders: Vec<Url>,
    /// For what responders have said of peers.
    pub cache: Option<CacheSettings>,
}

/// Which of our certificates are stapled, and whether the server can go on once one is revoked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Those that say that they must be. It can.
    Auto,
    /// The same. It cannot.
    Must,
    /// All. It cannot.
    Always,
    Never,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CacheSettings {
    pub folder: PathBuf,
    /// A revocation is remembered past its time, until the responder says otherwise.
    pub preserves_revoked: bool,
    pub save_interval: Duration,
}

/// A `tls` block's `ocsp_peer`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PeerRules {
    /// For each responder.
    pub timeout: Duration,
    pub clock_skew: Duration,
    /// Of a response that does not say when the next is due.
    pub lifetime: Duration,
    pub only_warns: bool,
    pub allows_unknown: bool,
    pub allows_unreachable: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { mode: Mode::Auto, responders: Vec::new(), cache: Some(CacheSettings::default()) }
    }
}

impl Default for CacheSettings {
    fn default() -> Self {
        let save_interval = Duration::from_secs(300);
        Self { folder: "_rc_".into(), preserves_revoked: false, save_interval }
    }
}

impl PeerRules {
    pub const DEFAULT: Self = Self {
        timeout: Duration::from_secs(2),
        clock_skew: Duration::from_secs(30),
        lifetime: Duration::from_secs(3600),
        only_warns: false,
        allows_unknown: false,
        allows_unreachable: false,
    };
}
