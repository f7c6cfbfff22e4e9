//! The `websocket` section of `/varz`.

use serde::Serialize;
use serde_json::Number;

use super::json::is_zero;
use super::varz::seconds;
use crate::identity::{Identity, host_and_port};
use crate::options::{Listen, Options, TlsOptions};

/// Empty if there is no such port.
#[derive(Default, Serialize)]
pub struct WebSocket<'a> {
    #[serde(skip_serializing_if = "is_zero")]
    host: &'a str,
    #[serde(skip_serializing_if = "is_zero")]
    port: u16,
    #[serde(skip_serializing_if = "is_zero")]
    advertise: Option<String>,
    #[serde(skip_serializing_if = "is_zero")]
    no_auth_user: Option<&'a str>,
    #[serde(skip_serializing_if = "is_zero")]
    jwt_cookie: &'a str,
    /// In nanoseconds.
    #[serde(skip_serializing_if = "is_zero")]
    handshake_timeout: Option<u64>,
    #[serde(skip_serializing_if = "is_zero")]
    auth_timeout: Option<Number>,
    #[serde(skip_serializing_if = "is_zero")]
    no_tls: bool,
    #[serde(skip_serializing_if = "is_zero")]
    tls_map: bool,
    #[serde(skip_serializing_if = "is_zero")]
    tls_pinned_certs: Vec<String>,
    #[serde(skip_serializing_if = "is_zero")]
    same_origin: bool,
    #[serde(skip_serializing_if = "is_zero")]
    allowed_origins: Vec<&'a str>,
    #[serde(skip_serializing_if = "is_zero")]
    compression: bool,
    #[serde(skip_serializing_if = "is_zero")]
    tls_ocsp_peer_verify: bool,
    #[serde(skip_serializing_if = "is_zero")]
    tls_cert_not_after: Option<String>,
}

impl<'a> WebSocket<'a> {
    pub fn new(options: &'a Options, identity: &Identity) -> Self {
        let Some(settings) = &options.websocket else { return Self::default() };
        let (port, tls) = (&settings.port, settings.port.tls.as_ref());
        let as_written = |Listen { host, port }: &Listen| match port {
            0 => host.clone(),
            _ => host_and_port(host, *port),
        };
        Self {
            host: &port.listen.host,
            port: identity.addresses.websocket_port,
            advertise: settings.advertise.as_ref().map(as_written),
            no_auth_user: port.no_auth_user.as_deref(),
            jwt_cookie: &settings.cookies.jwt,
            handshake_timeout: settings.handshake_timeout.map(|it| it.as_nanos() as u64),
            auth_timeout: port.auth_timeout.map(seconds),
            no_tls: settings.no_tls,
            tls_map: tls.is_some_and(|tls| tls.map_users),
            tls_pinned_certs: tls.map(TlsOptions::pins).unwrap_or_default(),
            same_origin: settings.same_origin,
            allowed_origins: settings.allowed_origins.iter().map(|(text, _)| &**text).collect(),
            compression: settings.compression,
            tls_ocsp_peer_verify: tls.is_some_and(TlsOptions::verifies_peers_by_ocsp),
            tls_cert_not_after: tls.and_then(TlsOptions::not_after).map(|time| time.to_string()),
        }
    }
}
