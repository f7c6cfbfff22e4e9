//! What the `cluster`, `gateway` and `leafnodes` blocks have in common.

use std::marker::PhantomData;
use std::time::Duration;

use crate::access::spec::PermissionsSpec;
use crate::options::address::{self, Address};
use crate::options::error::Problem;
use crate::options::links::spec::{Patience, Port};
use crate::options::reader::{Field, Key, key, name, set, unless_zero};
use crate::options::tls::{Block, Side};
use crate::options::{DEFAULT_HOST, Limits, Listen, TlsOptions, WriteTimeout, limits, security};
use crate::protocol::Secret;

const AUTH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct PortDraft {
    pub listen: Address,
    pub advertise: Option<Listen>,
    pub auth_timeout: Option<Duration>,
    tls: Option<TlsOptions>,
    checks_known_urls: bool,
    write_deadline: Option<Duration>,
    write_timeout: Option<WriteTimeout>,
}

/// A block with a port.
pub(super) trait Listens: Sized + 'static {
    const SIDE: Side;

    fn port(&mut self) -> &mut PortDraft;
}

pub(super) struct Shared<T>(PhantomData<T>);

impl<T: Listens> Shared<T> {
    pub const KEYS: &[Key<T>] = &[
        key(&["listen"], |b, f| b.port().listen.read(f)),
        key(&["host", "net"], |b, f| set(&mut b.port().listen.host, f.string_as(name)?)),
        key(&["port"], |b, f| set(&mut b.port().listen.port, f.integer_as(address::port)?)),
        key(&["tls"], |b, f| {
            let block = Block::read(f, T::SIDE)?;
            block.advise_if_bare(f.report());
            b.port().checks_known_urls = block.checks_known_urls;
            set(&mut b.port().tls, Some(block.load()?))
        }),
        key(&["write_deadline"], |b, f| {
            set(&mut b.port().write_deadline, unless_zero(f.duration_or_seconds()?))
        }),
        key(&["write_timeout"], |b, f| set(&mut b.port().write_timeout, limits::write_timeout(f)?)),
    ];
}

impl PortDraft {
    pub fn read_advertise(&mut self, field: &Field) -> Result<(), Problem> {
        set(&mut self.advertise, field.string_as(address::advertised)?)
    }

    pub fn patience(&self, limits: &Limits) -> Patience {
        Patience {
            ping_interval: limits.ping_interval,
            ping_max: limits.ping_max,
            write_deadline: self.write_deadline.unwrap_or(limits.write_deadline),
            write_timeout: self.write_timeout.unwrap_or(WriteTimeout::Retry),
        }
    }

    /// `None` if no port is given.
    pub fn finish(self) -> Option<Port> {
        let Self { listen, advertise, auth_timeout, tls, checks_known_urls, .. } = self;
        let host = listen.host.unwrap_or_else(|| DEFAULT_HOST.into());
        let after_tls = tls.as_ref().map(|tls| tls.timeout + Duration::from_secs(1));
        Some(Port {
            listen: Listen { host, port: listen.port? },
            advertise,
            tls,
            checks_known_urls,
            auth_timeout: auth_timeout.or(after_tls).unwrap_or(AUTH_TIMEOUT),
        })
    }
}

/// The `authorization` block of a cluster or a gateway, where all peers share one login.
#[derive(Default)]
pub(super) struct Authorization {
    user: String,
    password: Secret,
    pub timeout: Option<Duration>,
    pub permissions: Option<PermissionsSpec>,
}

const AUTHORIZATION: &[Key<Authorization>] = &[
    key(&["user", "username"], |a, f| set(&mut a.user, f.expect_string()?.into())),
    key(&["password", "pass"], |a, f| set(&mut a.password, f.secret()?)),
    key(&["timeout"], |a, f| set(&mut a.timeout, unless_zero(security::read_timeout(f)?))),
    key(&["permissions", "default_permissions", "default_permission"], |a, f| {
        set(&mut a.permissions, Some(security::read_permissions(f)?))
    }),
    key(&["token", "users", "auth_callout", "auth_hook"], |_, f| match f.expect_string() {
        Ok("") => Ok(()),
        _ => Err(f.invalid("cannot be used for routes or gateways, which share one user")),
    }),
    key(&["proxy_required"], |_, f| match f.expect_bool()? {
        true => Err(f.invalid("cannot be used for routes or gateways, which no proxy signs for")),
        false => Ok(()),
    }),
];

impl Authorization {
    pub fn read(field: &mut Field) -> Result<Self, Problem> {
        let mut block = Self::default();
        field.whole_block(AUTHORIZATION, &mut block)?;
        // nats-server would let everyone in.
        if block.user.is_empty() && !block.password.is_empty() {
            return Err(field.invalid("has a password, which needs a user"));
        }
        Ok(block)
    }

    pub fn login(&self) -> Option<(String, Secret)> {
        (!self.user.is_empty()).then(|| (self.user.clone(), self.password.clone()))
    }
}

/// Less than none is none.
pub(in crate::options) fn retries(number: i64) -> u32 {
    number.clamp(0, u32::MAX.into()) as u32
}
