//! The `cluster` block, and the flags that stand for parts of it.

use std::time::Duration;

use midge_conf::{Data, Position};

use super::port::{Authorization, Listens, PortDraft, Shared, retries};
use super::{check_account, compression, count, urls};
use crate::access::spec::PermissionsSpec;
use crate::options::address::Address;
use crate::options::error::{Problem, Report};
use crate::options::links::spec::{Cluster, Compression, Level, ROUTE_PORT, Retries, Url};
use crate::options::reader::{Field, Key, key, name, set, unless_zero};
use crate::options::tls::Side;
use crate::options::{Listen, Options, security};
use crate::protocol::Secret;

const PING_INTERVAL_MAX: Duration = Duration::from_secs(30);
const POOL_SIZE: u32 = 3;
const POOL_SIZE_MAX: i64 = 256;
const LANE_BULK: usize = 16 * 1024;

#[derive(Default)]
pub(super) struct ClusterDraft {
    pub position: Option<Position>,
    pub name: Option<String>,
    port: PortDraft,
    login: Option<(String, Secret)>,
    routes: Vec<Url>,
    has_routes_flag: bool,
    no_advertise: bool,
    retries: Retries,
    permissions: Option<PermissionsSpec>,
    /// Those in `authorization`, which yield to the others.
    old_permissions: Option<PermissionsSpec>,
    /// Zero is the default, and less is no pool.
    pool_size: i64,
    lanes: Option<usize>,
    pinned_accounts: Vec<String>,
    compression: Option<Compression>,
    ping_interval: Option<Duration>,
    ping_max: Option<u32>,
}

#[derive(Clone, Debug)]
pub(in crate::options) enum ClusterFlag {
    /// With no port, there is no cluster.
    Listen(Address, Option<(String, Secret)>),
    Routes(Vec<Url>),
    Name(Option<String>),
    Advertise(Option<Listen>),
    NoAdvertise(bool),
    Retries(u32),
}

const KEYS: &[Key<ClusterDraft>] = &[
    key(&["name"], |c, f| set(&mut c.name, f.string_as(name)?)),
    key(&["routes"], |c, f| set(&mut c.routes, urls(f, ROUTE_PORT))),
    key(&["advertise", "cluster_advertise"], |c, f| c.port.read_advertise(f)),
    key(&["no_advertise"], |c, f| set(&mut c.no_advertise, f.expect_bool()?)),
    key(&["connect_retries"], |c, f| set(&mut c.retries.count, retries(f.expect_integer()?))),
    key(&["connect_backoff"], |c, f| set(&mut c.retries.backs_off, f.expect_bool()?)),
    key(&["authorization"], |c, f| {
        let block = Authorization::read(f)?;
        (c.login, c.port.auth_timeout) = (block.login(), block.timeout);
        if block.permissions.is_some() {
            f.warn("should not hold permissions: that is deprecated, so move them to cluster");
        }
        set(&mut c.old_permissions, block.permissions.map(|it| for_routes(it, f)).transpose()?)
    }),
    key(&["permissions"], |c, f| {
        set(&mut c.permissions, Some(for_routes(security::read_permissions(f)?, f)?))
    }),
    key(&["pool_size"], |c, f| match f.expect_integer()? {
        size @ ..=POOL_SIZE_MAX => set(&mut c.pool_size, size),
        _ => Err(f.invalid(format!("must be at most {POOL_SIZE_MAX}"))),
    }),
    key(&["lanes"], |c, f| match f.value.data {
        Data::Bool(on) => set(&mut c.lanes, on.then_some(LANE_BULK)),
        Data::Integer(_) => set(&mut c.lanes, Some(f.integer_in(1..=1 << 30)?)),
        _ => Err(f.wrong_type("true, false or a size")),
    }),
    key(&["accounts"], pinned_accounts),
    key(&["compression"], |c, f| {
        set(&mut c.compression, compression::read(f, Compression::Fixed(Level::Fast))?)
    }),
    key(&["ping_interval"], |c, f| {
        let interval = f.duration_or_seconds()?;
        if interval > PING_INTERVAL_MAX {
            f.warn(format!("is cut to {PING_INTERVAL_MAX:?}, the longest for routes"));
        }
        set(&mut c.ping_interval, unless_zero(interval))
    }),
    key(&["ping_max"], |c, f| set(&mut c.ping_max, count(f)?)),
];

impl Listens for ClusterDraft {
    const SIDE: Side = Side::Mutual;

    fn port(&mut self) -> &mut PortDraft {
        &mut self.port
    }
}

impl ClusterDraft {
    pub fn read(&mut self, field: &mut Field) -> Result<(), Problem> {
        self.position = Some(field.key_position.clone());
        field.block_of(&[Shared::KEYS, KEYS], self)
    }

    pub fn apply(&mut self, flag: ClusterFlag) {
        match flag {
            ClusterFlag::Listen(address, login) => {
                self.port.listen = address;
                // nats-server drops the file's login, and so lets everyone in.
                self.login = login.or(self.login.take());
            }
            ClusterFlag::Routes(routes) => (self.routes, self.has_routes_flag) = (routes, true),
            ClusterFlag::Name(name) => self.name = name,
            ClusterFlag::Advertise(address) => self.port.advertise = address,
            ClusterFlag::NoAdvertise(on) => self.no_advertise = on,
            ClusterFlag::Retries(count) => self.retries.count = count,
        }
    }

    pub fn finish(self, options: &Options, report: &mut Report) -> Option<Cluster> {
        let problem = |message: &str| Problem::new(self.position.as_ref(), message);
        if self.pool_size < 0 && !self.pinned_accounts.is_empty() {
            report.bar_start(problem(
                "pool_size cannot be negative if pinned accounts are specified",
            ));
        }
        for account in &self.pinned_accounts {
            if let Err(complaint) = check_account(account, &options.security) {
                report.advise(problem(&format!("cluster accounts {complaint}")));
            }
        }
        let mut patience = self.port.patience(&options.limits);
        patience.ping_interval =
            self.ping_interval.unwrap_or(patience.ping_interval).min(PING_INTERVAL_MAX);
        patience.ping_max = self.ping_max.unwrap_or(patience.ping_max);
        let Some(port) = self.port.finish() else {
            let message = "solicited routes require cluster capabilities, e.g. --cluster";
            match (self.routes.is_empty(), self.has_routes_flag) {
                (true, _) => {}
                (false, true) => report.error(Problem::new(None, message)),
                (false, false) => report.advise(problem("cluster has no port, so makes no routes")),
            }
            return None;
        };
        Some(Cluster {
            name: self.name,
            port,
            login: self.login,
            routes: self.routes,
            advertises: !self.no_advertise,
            retries: self.retries,
            permissions: self.permissions.or(self.old_permissions),
            pool_size: self
                .pool_size
                .try_into()
                .ok()
                .map(|it| unless_zero(it).unwrap_or(POOL_SIZE)),
            lanes: self.lanes,
            pinned_accounts: self.pinned_accounts,
            compression: self.compression.unwrap_or(Compression::Accept),
            patience,
        })
    }
}

impl ClusterFlag {
    /// Unlike a URL to dial, it may have no host, and port -1.
    pub fn listen(text: &str) -> Result<Self, String> {
        if text.is_empty() {
            return Ok(Self::Listen(Address::default(), None));
        }
        let text = text.trim_end_matches('/');
        let any_port = text.strip_suffix(":-1").map(|rest| format!("{rest}:1"));
        let url = Url::parse(any_port.as_deref().unwrap_or(text), 0)?;
        if url.port == 0 {
            return Err("needs a port, or -1 for any free port".into());
        }
        let login = match (url.user.expose(), url.password) {
            ("", None) => None,
            ("", Some(_)) | (_, None) => return Err("needs both a user and a password".into()),
            (user, Some(password)) => Some((user.to_owned(), password)),
        };
        let has_host = !text.rsplit(['/', '@']).next().is_some_and(|it| it.starts_with(':'));
        let port = if any_port.is_some() { 0 } else { url.port };
        Ok(Self::Listen(Address { host: has_host.then_some(url.host), port: Some(port) }, login))
    }

    pub fn routes(text: &str) -> Result<Self, String> {
        let mut routes = Vec::new();
        for text in text.split(',').filter(|text| !text.trim().is_empty()) {
            let url = Url::parse(text, ROUTE_PORT)?;
            if !routes.contains(&url) {
                routes.push(url);
            }
        }
        Ok(Self::Routes(routes))
    }
}

/// Routes have no use for what a user's permissions say of responses and queues.
fn for_routes(permissions: PermissionsSpec, field: &Field) -> Result<PermissionsSpec, Problem> {
    let exports = &permissions.subscribe;
    let mut subjects = exports.allow.iter().flatten().chain(&exports.deny);
    if permissions.responses.is_some() {
        Err(field.invalid("of a cluster do not support dynamic responses"))
    } else if subjects.any(|subject| security::subject(subject).is_err()) {
        Err(field.invalid("of a cluster cannot name a queue"))
    } else {
        Ok(permissions)
    }
}

fn pinned_accounts(cluster: &mut ClusterDraft, field: &mut Field) -> Result<(), Problem> {
    let accounts = &mut cluster.pinned_accounts;
    accounts.clear();
    field.items(|item| match item.string_as(name)? {
        None => Err(item.invalid("cannot have an empty name")),
        Some(name) if accounts.contains(&name) => {
            Err(item.invalid(format!("has {name:?} twice")).for_start())
        }
        Some(name) => {
            accounts.push(name);
            Ok(())
        }
    });
    Ok(())
}
