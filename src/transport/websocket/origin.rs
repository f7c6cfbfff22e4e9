//! Where the page that opens a connection came from.

/// Two are the same site if their scheme, host and port are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    is_secure: bool,
    host: String,
    port: u16,
}

impl Origin {
    /// Reads an `http` or `https` URL. Any path is ignored.
    pub fn parse(url: &str) -> Option<Self> {
        let (scheme, rest) = url.split_once("://")?;
        let is_secure = scheme.eq_ignore_ascii_case("https");
        if !is_secure && !scheme.eq_ignore_ascii_case("http") {
            return None;
        }
        Self::at(rest.split(['/', '?']).next()?, is_secure)
    }

    /// `authority` is `host` or `host:port`.
    pub(super) fn at(authority: &str, is_secure: bool) -> Option<Self> {
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !authority.ends_with(']') => (host, port.parse().ok()?),
            _ => (authority, if is_secure { 443 } else { 80 }),
        };
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_[:]".contains(&byte);
        let is_host = !host.is_empty() && host.bytes().all(is_plain);
        is_host.then(|| Self { is_secure, host: host.to_ascii_lowercase(), port })
    }
}
