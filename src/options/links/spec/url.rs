//! Where another server is, as a config file or a peer writes it.

use std::fmt;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::protocol::Secret;

/// The longest name that DNS has.
const HOST_BYTES_MAX: usize = 255;
const NOT_IN_PATH: &AsciiSet = &CONTROLS.add(b' ');

/// It displays without its credentials.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Url {
    /// Its scheme is `tls` or `wss`.
    pub wants_tls: bool,
    /// Present if its scheme is `ws` or `wss`. It does not end with a slash.
    pub websocket_path: Option<String>,
    /// With no password, a token.
    pub user: Secret,
    pub password: Option<Secret>,
    pub host: String,
    pub port: u16,
}

impl Url {
    /// Reads `[scheme://][user[:password]@]host[:port]`. The error quotes none of it, and continues
    /// a sentence that starts with what was read.
    pub fn parse(text: &str, default_port: u16) -> Result<Self, String> {
        match Self::parse_any(text, default_port)? {
            Self { websocket_path: Some(_), .. } => Err("can use WebSocket only for a leaf".into()),
            url => Ok(url),
        }
    }

    /// The same, with WebSocket allowed.
    pub fn parse_any(text: &str, default_port: u16) -> Result<Self, String> {
        const FORM: &str = "must be like nats://user:password@host:port, an IPv6 host in brackets";
        let text = text.trim();
        let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
        let scheme = scheme.to_ascii_lowercase();
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, password) = login.split_once(':').map_or((login, None), |(u, p)| (u, Some(p)));
        let address = rest.split(['/', '?', '#']).next().unwrap_or_default();
        let (host, port) = match address.strip_prefix('[') {
            Some(bracketed) => bracketed.split_once(']').ok_or(FORM)?,
            None => address.split_at(address.find(':').unwrap_or(address.len())),
        };
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:%".contains(&byte);
        let is_whole = !address.is_empty() && !scheme.contains([':', '@']);
        if !is_whole || host.len() > HOST_BYTES_MAX || !host.bytes().all(is_plain) {
            return Err(FORM.into());
        }
        let port = match port {
            "" => default_port,
            _ => (port.strip_prefix(':').ok_or(FORM)?.parse().ok())
                .filter(|&port| port != 0)
                .ok_or("needs a port from 1 to 65535")?,
        };
        let path = rest[address.len()..].split(['?', '#']).next().unwrap_or_default();
        let path = matches!(&*scheme, "ws" | "wss").then(|| path.trim_end_matches('/'));
        let decode = |part| match percent_decode_str(part).decode_utf8() {
            Ok(text) => Ok(Secret::from(text.into_owned())),
            Err(_) => Err("has credentials that are not UTF-8"),
        };
        Ok(Self {
            wants_tls: matches!(&*scheme, "tls" | "wss"),
            websocket_path: path.map(|path| utf8_percent_encode(path, NOT_IN_PATH).to_string()),
            user: decode(user)?,
            password: password.map(decode).transpose()?,
            // A zone's `%` is the only thing that a host escapes.
            host: if host.is_empty() { "localhost".into() } else { host.replace("%25", "%") },
            port,
        })
    }

    /// Whether its credentials hold only what RFC 3986 allows there, or `@`. nats-server takes no others.
    pub fn has_escaped_login(text: &str) -> bool {
        let rest = text.split_once("://").map_or(text, |(_, rest)| rest).trim();
        let login = rest.rsplit_once('@').map_or("", |(login, _)| login);
        login
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-._~!$&'()*+,;=:%@".contains(&byte))
    }
}

impl fmt::Display for Url {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&crate::identity::host_and_port(&self.host, self.port))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_part_is_optional_but_the_address() {
        for (text, address, user, password) in [
            ("hub", "hub:7", "", None),
            (" nats-route://10.0.0.1:9/ ", "10.0.0.1:9", "", None),
            ("nats://:9", "localhost:9", "", None),
            ("nats://[::1]", "[::1]:7", "", None),
            ("[fe80::1%25eth0]:9", "[fe80::1%eth0]:9", "", None),
            ("nats://token@hub/path?a=b", "hub:7", "token", None),
            ("nats://a:@hub", "hub:7", "a", Some("")),
            ("nats://a%40b:p:@/%20%zz@hub:9", "hub:9", "a@b", Some("p:@/ %zz")),
        ] {
            let url = Url::parse(text, 7).unwrap();
            let login = (url.user.expose(), url.password.as_ref().map(Secret::expose));
            assert_eq!((&*url.to_string(), login), (address, (user, password)), "{text}");
            assert!(!url.wants_tls);
        }
        assert!(Url::parse("TLS://hub", 7).unwrap().wants_tls);
    }

    #[test]
    fn a_refusal_quotes_nothing() {
        for text in [
            "",
            "nats://",
            "nats://a:secret",
            "nats://a:secret@",
            "nats://a:secret@hub:0",
            "nats://a:secret@hub:65536",
            "nats://a:secret@h b",
            "nats://a:secret@h\r\nb",
            "nats://a:secret@::1",
            "nats://a:secret@[::1",
            "nats://a:secret@[::1]9",
            "nats://a:secret%ff@hub",
            "a:secret://x@hub",
            "wss://a:secret@hub",
        ] {
            let error = Url::parse(text, 7).expect_err(text);
            assert!(!error.contains("secret"), "{error}");
        }
    }
}
