//! Answers the HTTP request with which a connection to the WebSocket port begins.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use httparse::{EMPTY_HEADER, Request, Status};

use super::http::{HEAD_MAX, HEADERS_MAX, Headers, NO_MASKING, proof};
use super::{Origin, Role, Terms, deflate};
use crate::protocol::Credentials;

const BAD_REQUEST: &str = "400 Bad Request";

pub struct Upgrade {
    pub endpoint: Endpoint,
    pub response: String,
    pub terms: Terms,
    pub visit: Visit,
}

/// What the options say about upgrades.
pub struct Settings<'a> {
    pub has_tls: bool,
    pub same_origin: bool,
    /// Empty allows all.
    pub allowed_origins: &'a [(String, Origin)],
    pub compression: bool,
    pub cookies: &'a CookieNames,
    pub headers: &'a BTreeMap<String, String>,
    pub takes_leaves: bool,
    pub takes_mqtt: bool,
}

/// Empty ones are not looked for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CookieNames {
    pub jwt: String,
    pub user: String,
    pub password: String,
    pub token: String,
}

/// What the connection will speak, by the end of its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Client,
    Leaf,
    Mqtt,
}

/// What a request has said of whoever made it.
#[derive(Default, PartialEq)]
pub struct Visit {
    pub cookies: Credentials,
    /// Anyone can claim any address, so it is only for the log.
    pub forwarded_for: Option<IpAddr>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Refusal {
    status: &'static str,
    /// For the log. It quotes nothing of the request.
    pub cause: &'static str,
}

impl Upgrade {
    /// `input` is all that has come, and `None` asks for more.
    pub fn answer(input: &[u8], settings: &Settings) -> Result<Option<Self>, Refusal> {
        let mut headers = [EMPTY_HEADER; HEADERS_MAX];
        let mut request = Request::new(&mut headers);
        let too_large =
            Refusal { status: "431 Request Header Fields Too Large", cause: "too long" };
        match request.parse(input) {
            _ if Self::is_too_long(input) => return Err(too_large),
            Err(httparse::Error::TooManyHeaders) => return Err(too_large),
            // Empty lines could otherwise go on, and have us start over for each.
            _ if input.first().is_some_and(u8::is_ascii_whitespace) => return bad("not HTTP"),
            Err(_) => return bad("not HTTP"),
            Ok(Status::Partial) => return Ok(None),
            Ok(Status::Complete(length)) if length < input.len() => {
                return bad("client sent data before handshake is complete");
            }
            Ok(Status::Complete(_)) => {}
        }
        let endpoint = endpoint(request.path.unwrap_or_default(), settings)?;
        let key = check(&request, settings)?;
        Ok(Some(Self::grant(endpoint, key, Headers(request.headers), settings)))
    }

    pub fn is_too_long(input: &[u8]) -> bool {
        input.len() > HEAD_MAX
    }

    fn grant(endpoint: Endpoint, key: &str, asked: Headers, settings: &Settings) -> Self {
        let mut offers = asked.items("Sec-WebSocket-Extensions").filter(|_| settings.compression);
        let extension = offers.find_map(deflate::accept);
        let requires_masks = asked.first(NO_MASKING) != Some("true");
        let is_mqtt = endpoint == Endpoint::Mqtt;
        let names_mqtt = is_mqtt && asked.lists("Sec-WebSocket-Protocol", "mqtt");

        let mut response = "HTTP/1.1 101 Switching Protocols\r\n".to_owned();
        let proof = proof(key);
        let own = [
            Some(("Upgrade", "websocket")),
            Some(("Connection", "Upgrade")),
            Some(("Sec-WebSocket-Accept", &*proof)),
            extension.as_deref().map(|it| ("Sec-WebSocket-Extensions", it)),
            (!requires_masks).then_some((NO_MASKING, "true")),
            names_mqtt.then_some(("Sec-WebSocket-Protocol", "mqtt")),
        ];
        let configured = settings.headers.iter().map(|(name, value)| (&**name, &**value));
        for (name, value) in own.into_iter().flatten().chain(configured) {
            let _ = write!(response, "{name}: {value}\r\n");
        }
        response += "\r\n";

        let role = Role::Server { requires_masks };
        let terms = Terms { role, compresses: extension.is_some(), takes_text: !is_mqtt };
        let forwarded_for = asked.items("X-Forwarded-For").next().and_then(|it| it.parse().ok());
        let visit = Visit { cookies: cookies(asked, settings), forwarded_for };
        Self { endpoint, response, terms, visit }
    }
}

fn bad<T>(cause: &'static str) -> Result<T, Refusal> {
    Err(Refusal { status: BAD_REQUEST, cause })
}

/// A proxy in front may have left its own prefix on the path.
fn endpoint(target: &str, settings: &Settings) -> Result<Endpoint, Refusal> {
    let absent = |cause| Err(Refusal { status: "404 Not Found", cause });
    match target.split('?').next().and_then(|path| path.rsplit('/').next()) {
        Some("leafnode") if !settings.takes_leaves => {
            absent("not configured to accept leaf node connections")
        }
        Some("leafnode") => Ok(Endpoint::Leaf),
        Some("mqtt") if !settings.takes_mqtt => absent("mqtt websocket endpoint not enabled"),
        Some("mqtt") => Ok(Endpoint::Mqtt),
        _ => Ok(Endpoint::Client),
    }
}

/// Returns the client's key.
fn check<'a>(request: &'a Request, settings: &Settings) -> Result<&'a str, Refusal> {
    let headers = Headers(request.headers);
    if request.method != Some("GET") {
        let cause = "request method must be GET";
        return Err(Refusal { status: "405 Method Not Allowed", cause });
    }
    let Some(host) = headers.first("Host").filter(|host| !host.is_empty()) else {
        return bad("'Host' missing in request");
    };
    if !headers.lists("Upgrade", "websocket") {
        return bad("invalid value for header 'Upgrade'");
    }
    if !headers.lists("Connection", "Upgrade") {
        return bad("invalid value for header 'Connection'");
    }
    let Some(key) = headers.first("Sec-WebSocket-Key") else { return bad("key missing") };
    if !STANDARD.decode(key).is_ok_and(|bytes| bytes.len() == 16) {
        return bad("invalid websocket key");
    }
    if !headers.lists("Sec-WebSocket-Version", "13") {
        return bad("invalid version");
    }
    check_origin(headers, host, settings)?;
    Ok(key)
}

/// Only a browser names an origin, and only a browser can be trusted to name it truly.
fn check_origin(headers: Headers, host: &str, settings: &Settings) -> Result<(), Refusal> {
    let mut named = headers.bytes("Origin").chain(headers.bytes("Sec-WebSocket-Origin"));
    let Some(origin) = named.find(|origin| !origin.is_empty()) else { return Ok(()) };
    let origin = str::from_utf8(origin).ok().and_then(Origin::parse);
    let (own, allowed) = (Origin::at(host, settings.has_tls), settings.allowed_origins);
    let forbidden = |cause| Err(Refusal { status: "403 Forbidden", cause });
    if settings.same_origin && (origin.is_none() || origin != own) {
        return forbidden("origin not allowed: not same origin");
    }
    if !allowed.is_empty() && !allowed.iter().any(|(_, it)| Some(it) == origin.as_ref()) {
        return forbidden("origin not allowed: not in the allowed list");
    }
    Ok(())
}

fn cookies(headers: Headers, settings: &Settings) -> Credentials {
    let mut found = Credentials::default();
    // One at a time, since the site's other cookies need not be text.
    let pairs = headers.bytes("Cookie").flat_map(|line| line.split(|&byte| byte == b';'));
    let pairs = pairs.filter_map(|pair| str::from_utf8(pair).ok()?.trim().split_once('='));
    for (name, value) in pairs.filter(|(name, _)| !name.is_empty()) {
        let unquoted = value.strip_prefix('"').and_then(|value| value.strip_suffix('"'));
        let (value, names) = (unquoted.unwrap_or(value).to_owned(), settings.cookies);
        match name {
            _ if name == names.jwt => found.jwt = value.into(),
            _ if name == names.user => found.user = value,
            _ if name == names.password => found.password = value.into(),
            _ if name == names.token => found.token = value.into(),
            _ => {}
        }
    }
    found
}

impl Visit {
    /// A cookie stands in for whatever the client has left out of its login.
    pub fn complete(&self, offered: &mut Credentials) {
        let Credentials { user, password, token, jwt, .. } = &self.cookies;
        if offered.user.is_empty() {
            offered.user.clone_from(user);
        }
        let Credentials { password: its_password, token: its_token, jwt: its_jwt, .. } = offered;
        for (offered, cookie) in [(its_password, password), (its_token, token), (its_jwt, jwt)] {
            if offered.is_empty() {
                offered.clone_from(cookie);
            }
        }
    }
}

impl Refusal {
    pub fn response(&self) -> String {
        let (status, text) = (self.status, &self.status["000 ".len()..]);
        format!(
            "HTTP/1.1 {status}\r\nContent-Type: text/plain; charset=utf-8\r\n\
             Sec-WebSocket-Version: 13\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{text}\n",
            text.len() + 1
        )
    }
}
