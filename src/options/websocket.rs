//! The `websocket` block.

use std::collections::BTreeMap;
use std::time::Duration;

use midge_conf::Data;

use super::client_port::{ClientPort, ClientPortDraft, HasClientPort, Shared};
use super::draft::Draft;
use super::error::{Problem, Report};
use super::reader::{Field, Key, key, set, unless_zero};
use super::{Limits, Listen, Options, TlsOptions, address};
use crate::access::spec::{LeafLogins, Security};
use crate::protocol::duration;
use crate::transport::websocket::{CookieNames, Origin, Settings};

/// Long enough for a telephone far from its mast.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Those that the upgrade itself depends on, besides any that start with `sec-websocket-`.
const OWN_HEADERS: [&str; 5] =
    ["host", "content-length", "connection", "upgrade", "nats-no-masking"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct WebSocketOptions {
    pub port: ClientPort,
    /// Port 0 stands for the one listened on.
    pub advertise: Option<Listen>,
    /// A `tls` block is used whatever this says.
    pub no_tls: bool,
    pub same_origin: bool,
    /// Each as it was written, too. Empty allows all.
    pub allowed_origins: Vec<(String, Origin)>,
    pub compression: bool,
    pub cookies: CookieNames,
    /// Added to the answer to each upgrade.
    pub headers: BTreeMap<String, String>,
    pub handshake_timeout: Option<Duration>,
    pub ping_interval: Option<Duration>,
}

impl WebSocketOptions {
    /// The time for TLS and the upgrade together.
    pub fn patience(&self) -> Duration {
        let for_tls = self.port.tls.as_ref().map(|tls| tls.timeout).unwrap_or_default();
        self.handshake_timeout.unwrap_or(HANDSHAKE_TIMEOUT.max(for_tls))
    }
}

impl Options {
    /// `None` if the WebSocket port is not open.
    pub(crate) fn upgrade_settings(&self) -> Option<Settings<'_>> {
        self.websocket.as_ref().map(|it| Settings {
            has_tls: it.port.tls.is_some(),
            same_origin: it.same_origin,
            allowed_origins: &it.allowed_origins,
            compression: it.compression,
            cookies: &it.cookies,
            headers: &it.headers,
            takes_leaves: self.links.leaves.port.is_some(),
            takes_mqtt: self.mqtt.is_some(),
        })
    }

    /// The server's, as they apply at the WebSocket port.
    pub(crate) fn websocket_limits(&self) -> Limits {
        let own = self.websocket.as_ref().and_then(|it| it.ping_interval);
        Limits { ping_interval: own.unwrap_or(self.limits.ping_interval), ..self.limits.clone() }
    }

    /// Whether a port with this `tls` asks for a certificate, and the WebSocket port does not.
    pub(crate) fn websocket_skips(&self, tls: &Option<TlsOptions>) -> bool {
        let verifies = |tls: &Option<TlsOptions>| tls.as_ref().is_some_and(|tls| tls.verify);
        verifies(tls) && self.websocket.as_ref().is_some_and(|it| !verifies(&it.port.tls))
    }
}

#[derive(Default)]
pub(super) struct WebSocketDraft {
    port: ClientPortDraft,
    advertise: Option<Listen>,
    no_tls: bool,
    same_origin: bool,
    allowed_origins: Vec<(String, Origin)>,
    compression: bool,
    cookies: CookieNames,
    headers: BTreeMap<String, String>,
    handshake_timeout: Option<Duration>,
    ping_interval: Option<Duration>,
}

pub(super) const KEYS: &[Key<Draft>] = &[key(&["websocket", "ws"], |d, f| {
    d.websocket.port.position = Some(f.key_position.clone());
    f.block_of(&[Shared::KEYS, BLOCK], &mut d.websocket)
})];

const ORIGINS: &[&str] =
    &["allowed_origins", "allowed_origin", "allow_origins", "allow_origin", "origins", "origin"];

const BLOCK: &[Key<WebSocketDraft>] = &[
    key(&["advertise"], |w, f| set(&mut w.advertise, f.string_as(address::advertised)?)),
    key(&["no_tls"], |w, f| set(&mut w.no_tls, f.expect_bool()?)),
    key(&["same_origin"], |w, f| set(&mut w.same_origin, f.expect_bool()?)),
    key(ORIGINS, |w, f| set(&mut w.allowed_origins, f.items(|item| item.string_as(origin)))),
    key(&["compression", "compress"], |w, f| set(&mut w.compression, f.expect_bool()?)),
    key(&["jwt_cookie"], |w, f| set(&mut w.cookies.jwt, f.expect_string()?.into())),
    key(&["user_cookie"], |w, f| set(&mut w.cookies.user, f.expect_string()?.into())),
    key(&["pass_cookie"], |w, f| set(&mut w.cookies.password, f.expect_string()?.into())),
    key(&["token_cookie"], |w, f| set(&mut w.cookies.token, f.expect_string()?.into())),
    key(&["headers"], headers),
    key(&["handshake_timeout"], |w, f| {
        let timeout = match f.value.data {
            Data::Integer(_) => {
                Duration::from_secs(f.integer_in(0..=duration::MAX.as_secs() as i64)?)
            }
            _ => f.duration()?,
        };
        set(&mut w.handshake_timeout, unless_zero(timeout))
    }),
    key(&["ping_interval"], |w, f| {
        set(&mut w.ping_interval, unless_zero(f.duration_or_seconds()?))
    }),
];

fn origin(text: &str) -> Result<(String, Origin), String> {
    let origin = Origin::parse(text).ok_or("must be absolute URLs with http or https scheme")?;
    Ok((text.into(), origin))
}

fn headers(draft: &mut WebSocketDraft, field: &mut Field) -> Result<(), Problem> {
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    for (name, entry) in field.expect_map()?.iter() {
        let lower = name.to_ascii_lowercase();
        let value = field.part(&entry.value, |part| {
            let value = part.expect_string().map_err(|_| part.wrong_type("made of strings"))?;
            if OWN_HEADERS.contains(&&*lower) || lower.starts_with("sec-websocket-") {
                Err(part.invalid(format!("cannot have {name:?}, which is the server's to set")))
            } else if name.is_empty() || !name.bytes().all(is_token) {
                Err(part.invalid(format!("cannot have {name:?}, which is no name for a header")))
            } else if value.contains(|it: char| it.is_control() && it != '\t') {
                Err(part.invalid("cannot contain control characters"))
            } else {
                Ok(value.to_owned())
            }
        });
        draft.headers.extend(value.map(|value| (name.to_owned(), value)));
    }
    Ok(())
}

impl HasClientPort for WebSocketDraft {
    const TLS_TIMEOUT: Duration = HANDSHAKE_TIMEOUT;

    fn port(&mut self) -> &mut ClientPortDraft {
        &mut self.port
    }
}

impl WebSocketDraft {
    pub fn finish(self, security: &Security, report: &mut Report) -> Option<WebSocketOptions> {
        let position = self.port.position.clone();
        let port = self.port.finish("websocket", security, report)?;
        // A `tls` block that was refused is missing here, and would be blamed a second time.
        if port.tls.is_none() && !self.no_tls && !report.has_errors() {
            let text = "websocket requires TLS configuration, or no_tls";
            report.bar_start(Problem::new(position.as_ref(), text));
        }
        if !self.cookies.jwt.is_empty() && security.operators.is_none() {
            let text = "trusted operators or trusted keys configuration is required for jwt_cookie";
            report.bar_start(Problem::new(position.as_ref(), text));
        }
        Some(WebSocketOptions {
            port,
            advertise: self.advertise,
            no_tls: self.no_tls,
            same_origin: self.same_origin,
            allowed_origins: self.allowed_origins,
            compression: self.compression,
            cookies: self.cookies,
            headers: self.headers,
            handshake_timeout: self.handshake_timeout,
            ping_interval: self.ping_interval,
        })
    }
}

/// A login of the port's own looks as if it guarded all that the port leads to.
pub(super) fn advise(options: &Options, report: &mut Report) {
    let security = &options.security;
    let is_open = security.shared_login.is_none()
        && security.users.is_empty()
        && security.callout.is_none()
        && security.operators.is_none();
    if !is_open || options.websocket.as_ref().is_none_or(|it| it.port.shared_login.is_none()) {
        return;
    }
    let for_leaves = matches!(security.leaves, LeafLogins::AsClients(_))
        && options.links.leaves.port.as_ref().is_some_and(|it| !options.websocket_skips(&it.tls));
    let for_devices = options
        .mqtt
        .as_ref()
        .is_some_and(|it| it.port.shared_login.is_none() && !options.websocket_skips(&it.port.tls));
    for (path, is_open) in [("/leafnode", for_leaves), ("/mqtt", for_devices)] {
        if is_open {
            let text =
                format!("websocket authorization does not cover {path}, where all may enter");
            report.advise(Problem::new(None, text));
        }
    }
}

/// Whether a reload can go from one to the other.
pub(super) fn may_follow(old: Option<&WebSocketOptions>, new: Option<&WebSocketOptions>) -> bool {
    let fixed_part = |it: &WebSocketOptions| {
        let (port, has_tls) = it.port.fixed_part();
        (WebSocketOptions { port, ..it.clone() }, has_tls)
    };
    old.map(fixed_part) == new.map(fixed_part)
}
