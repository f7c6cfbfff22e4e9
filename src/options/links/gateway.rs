//! The `gateway` block.

use std::time::Duration;

use midge_conf::Position;

use super::port::{Authorization, Listens, PortDraft, Shared, retries};
use super::urls;
use crate::options::Options;
use crate::options::error::Problem;
use crate::options::links::spec::{GATEWAY_PORT, Gateways, RemoteGateway, Retries};
use crate::options::reader::{Field, Key, key, name, set};
use crate::options::tls::{Side, read_dialling};
use crate::protocol::Secret;

const PING_INTERVAL_MAX: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct GatewayDraft {
    pub position: Option<Position>,
    name: Option<String>,
    port: PortDraft,
    login: Option<(String, Secret)>,
    remotes: Vec<RemoteGateway>,
    rejects_unknown: bool,
    retries: Retries,
}

const KEYS: &[Key<GatewayDraft>] = &[
    key(&["name"], |g, f| set(&mut g.name, f.string_as(name)?)),
    key(&["advertise"], |g, f| g.port.read_advertise(f)),
    key(&["connect_retries"], |g, f| set(&mut g.retries.count, retries(f.expect_integer()?))),
    key(&["connect_backoff"], |g, f| set(&mut g.retries.backs_off, f.expect_bool()?)),
    key(&["reject_unknown_cluster", "reject_unknown"], |g, f| {
        set(&mut g.rejects_unknown, f.expect_bool()?)
    }),
    key(&["authorization"], |g, f| {
        let block = Authorization::read(f)?;
        if block.permissions.is_some() {
            f.advise("has permissions, which have no effect on gateways");
        }
        g.port.auth_timeout = block.timeout;
        set(&mut g.login, block.login())
    }),
    key(&["gateways"], |g, f| {
        g.remotes.clear();
        f.array(|item| g.read_remote(item)).map(drop)
    }),
];

const REMOTE: &[Key<RemoteGateway>] = &[
    key(&["name"], |r, f| set(&mut r.name, f.string_as(name)?.unwrap_or_default())),
    key(&["urls", "url"], |r, f| {
        r.urls.extend(urls(f, GATEWAY_PORT));
        Ok(())
    }),
    key(&["tls"], |r, f| set(&mut r.tls, Some(read_dialling(f)?))),
];

impl Listens for GatewayDraft {
    const SIDE: Side = Side::Mutual;

    fn port(&mut self) -> &mut PortDraft {
        &mut self.port
    }
}

impl GatewayDraft {
    pub fn read(&mut self, field: &mut Field) -> Result<(), Problem> {
        let errors = field.report().error_count();
        self.position = Some(field.key_position.clone());
        field.block_of(&[Shared::KEYS, KEYS], self)?;
        match (&self.name, self.port.listen.port) {
            // One that was refused would seem to be missing.
            _ if field.report().error_count() > errors => {}
            (None, Some(_)) => return Err(field.invalid("has no name").for_start()),
            (Some(_), None) => {
                return Err(field.invalid("has no port (-1 picks a free one)").for_start());
            }
            (None, None) => field.advise("has neither a name nor a port, so it has no effect"),
            (Some(_), Some(_)) => {}
        }
        Ok(())
    }

    fn read_remote(&mut self, field: &mut Field) -> Result<(), Problem> {
        let mut remote = RemoteGateway { name: String::new(), urls: Vec::new(), tls: None };
        field.whole_block(REMOTE, &mut remote)?;
        if remote.name.is_empty() || remote.urls.is_empty() {
            return Err(field.invalid("must each have a name and a URL").for_start());
        }
        if let Some(earlier) = self.remotes.iter().position(|it| it.name == remote.name) {
            field.advise(format!("has {:?} twice, and only the last counts", remote.name));
            self.remotes.remove(earlier);
        }
        self.remotes.push(remote);
        Ok(())
    }

    pub fn finish(self, options: &Options) -> Option<Gateways> {
        let Self { name, port, login, mut remotes, rejects_unknown, retries, .. } = self;
        let name = name?;
        // All clusters can then share one list.
        remotes.retain(|remote| remote.name != name);
        let mut patience = port.patience(&options.limits);
        patience.ping_interval = patience.ping_interval.min(PING_INTERVAL_MAX);
        let port = port.finish()?;
        Some(Gateways { name, port, login, remotes, rejects_unknown, retries, patience })
    }
}
