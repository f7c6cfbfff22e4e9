//! What the `websocket` and `mqtt` blocks have in common: a further port for clients, with its own
//! TLS and perhaps its own login.

use std::marker::PhantomData;
use std::time::Duration;

use midge_conf::Position;

use super::address::{self, Address};
use super::error::{Problem, Report};
use super::reader::{Field, Key, key, name, set, unless_zero};
use super::tls::{Block, Side};
use super::{DEFAULT_HOST, Listen, Options, TlsOptions, security};
use crate::access::spec::{Entrance, Proof, Security, SharedLogin, User};
use crate::protocol::Secret;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ClientPort {
    pub listen: Listen,
    /// The handshake always comes first.
    pub tls: Option<TlsOptions>,
    /// If either of these is set, the two replace the server's.
    pub shared_login: Option<SharedLogin>,
    pub no_auth_user: Option<String>,
    /// `None` is the server's.
    pub auth_timeout: Option<Duration>,
}

impl Options {
    /// `None` if it is not open, and for the main port.
    pub(crate) fn client_port(&self, entrance: Entrance) -> Option<&ClientPort> {
        match entrance {
            Entrance::Client => None,
            Entrance::WebSocket => self.websocket.as_ref().map(|it| &it.port),
            Entrance::Mqtt => self.mqtt.as_ref().map(|it| &it.port),
        }
    }

    pub(crate) fn tls_at(&self, entrance: Entrance) -> Option<&TlsOptions> {
        match entrance {
            Entrance::Client => self.tls.as_ref(),
            _ => self.client_port(entrance)?.tls.as_ref(),
        }
    }
}

impl ClientPort {
    /// All that a reload cannot change, which leaves the contents of the `tls` block.
    pub(super) fn fixed_part(&self) -> (Self, bool) {
        (Self { tls: None, ..self.clone() }, self.tls.is_some())
    }
}

#[derive(Default)]
pub(super) struct ClientPortDraft {
    /// Of the block.
    pub position: Option<Position>,
    listen: Address,
    tls: Option<TlsOptions>,
    login: Login,
    no_auth_user: Option<String>,
}

#[derive(Default)]
struct Login {
    user: String,
    password: Secret,
    token: Secret,
    timeout: Option<Duration>,
}

/// A block with such a port.
pub(super) trait HasClientPort: Sized + 'static {
    /// For a `tls` block that gives none.
    const TLS_TIMEOUT: Duration = TlsOptions::DEFAULT_TIMEOUT;

    fn port(&mut self) -> &mut ClientPortDraft;
}

pub(super) struct Shared<T>(PhantomData<T>);

impl<T: HasClientPort> Shared<T> {
    pub const KEYS: &[Key<T>] = &[
        key(&["listen"], |b, f| b.port().listen.read(f)),
        key(&["host", "net"], |b, f| set(&mut b.port().listen.host, f.string_as(name)?)),
        key(&["port"], |b, f| set(&mut b.port().listen.port, f.integer_as(address::port)?)),
        key(&["tls"], |b, f| {
            let block = Block::read(f, Side::Accepting)?.or_timeout(T::TLS_TIMEOUT);
            block.advise_if_bare(f.report());
            set(&mut b.port().tls, Some(block.load()?))
        }),
        key(&["authorization", "authentication"], |b, f| b.port().login.read(f)),
        key(&["no_auth_user"], |b, f| {
            set(&mut b.port().no_auth_user, unless_zero(f.expect_string()?).map(Into::into))
        }),
    ];
}

const LOGIN: &[Key<Login>] = &[
    key(&["user", "username"], |l, f| set(&mut l.user, f.expect_string()?.into())),
    key(&["password", "pass"], |l, f| set(&mut l.password, f.secret()?)),
    key(&["token"], |l, f| set(&mut l.token, f.secret()?)),
    key(&["timeout"], |l, f| {
        let timeout = f.seconds()?;
        // Only here does nats-server's `-t` pass any length.
        if let Some(doubt) = security::doubt_timeout(timeout) {
            f.advise(doubt);
        }
        set(&mut l.timeout, unless_zero(timeout))
    }),
];

impl Login {
    fn read(&mut self, field: &mut Field) -> Result<(), Problem> {
        field.whole_block(LOGIN, self)?;
        match (self.user.is_empty(), self.password.is_empty(), self.token.is_empty()) {
            // nats-server would let everyone in.
            (true, false, true) => Err(field.invalid("has a password, which needs a user")),
            (false, _, false) => {
                field.advise("has a token, so its user cannot log in");
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

impl ClientPortDraft {
    /// `None` if no port is given, and then nothing else in the block counts. `block` is its name.
    pub fn finish(
        self,
        block: &str,
        security: &Security,
        report: &mut Report,
    ) -> Option<ClientPort> {
        let Self { position, listen, tls, login, no_auth_user } = self;
        let host = listen.host.unwrap_or_else(|| DEFAULT_HOST.into());
        let listen = Listen { host, port: listen.port? };
        let problem = |text: &str| Problem::new(position.as_ref(), format!("{block} {text}"));

        let Login { user, password, token, timeout: auth_timeout } = login;
        let (shared_login, what) = match (user.is_empty(), token.is_empty()) {
            (_, false) => (Some(SharedLogin::Token(token)), "token"),
            (false, true) => (Some(SharedLogin::Password { user, password }), "username"),
            (true, true) => (None, ""),
        };
        if shared_login.is_some() && !security.users.is_empty() {
            let text = format!("authentication {what} not compatible with presence of users/nkeys");
            report.bar_start(problem(&text));
        } else if shared_login.is_some() && security.operators.is_some() {
            report.advise(problem("authorization lets nobody in, since an operator decides"));
        }
        let is_guest = |user: &User| match &user.proof {
            Proof::Password { user: name, .. } | Proof::Nkey(name) => {
                no_auth_user.as_ref() == Some(name)
            }
        };
        if no_auth_user.is_some() && security.operators.is_some() {
            report.bar_start(problem("no_auth_user not compatible with Trusted Operator"));
        } else if no_auth_user.is_some() && !security.users.iter().any(is_guest) {
            report.bar_start(problem(
                "no_auth_user not present as user or nkey in authorization block or account \
                 configuration",
            ));
        }
        Some(ClientPort { listen, tls, shared_login, no_auth_user, auth_timeout })
    }
}
