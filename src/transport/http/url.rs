//! The address of an account server or an OCSP responder.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;

use crate::protocol::Secret;

/// Shows only its scheme, host and port, since any other part may hold a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    pub is_https: bool,
    /// The host and perhaps the port, as written.
    pub(super) authority: String,
    pub(super) host: String,
    pub(super) port: u16,
    /// Ends with `/`.
    pub(super) path: Secret,
    /// The user and password, in base64.
    pub(super) login: Option<Secret>,
}

impl Url {
    /// The error continues a sentence about the URL, and quotes none of it.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("must be percent-encoded");
        }
        let (is_https, rest) = match text.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, rest),
            _ => return Err("must start with http:// or https://"),
        };
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        // What was taken for the host would be part of a password.
        if path.contains('@') {
            return Err("must have a / in its password, or an @ in its path, percent-encoded");
        }
        let (login, authority) = match authority.rsplit_once('@') {
            Some((login, authority)) => (Some(login), authority),
            None => (None, authority),
        };
        let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            Some((host, port)) => (host, port.parse().map_err(|_| "has an invalid port")?),
            None => (authority, if is_https { 443 } else { 80 }),
        };
        let host = host.trim_start_matches('[').trim_end_matches(']');
        if host.is_empty() || host.contains(['?', '#']) {
            return Err("has an invalid host");
        }
        let slash = if path.is_empty() || path.ends_with('/') { "" } else { "/" };
        Ok(Self {
            is_https,
            authority: authority.into(),
            host: host.into(),
            port,
            path: format!("/{path}{slash}").into(),
            login: login.map(basic_login),
        })
    }
}

fn basic_login(written: &str) -> Secret {
    let (user, password) = written.split_once(':').unwrap_or((written, ""));
    let login: Vec<u8> = percent_decode_str(&format!("{user}:{password}")).collect();
    STANDARD.encode(login).into()
}

impl fmt::Display for Url {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}://{}", if self.is_https { "https" } else { "http" }, self.authority)
    }
}
