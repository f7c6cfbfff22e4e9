//! The addresses that this server dials, and when.
//!
//! A call makes one connection at a time, for as long as the server that it leads to has a vacant
//! slot. Which slot is decided only when that server has said who it is.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use midge_shards::{Instant, ShardId};
use tracing::{debug, error, info};

use super::forms::{Gossip, Info};
use super::pool::Slot;
use super::{Ending, LanePlan, Purpose};
use crate::auth::is_bcrypt;
use crate::links::exchange::{self, Dial};
use crate::links::party::World;
use crate::links::topology::Desk;
use crate::options::links::spec::{Cluster, ROUTE_PORT, Url};

const DIAL_TIMEOUT: Duration = Duration::from_secs(1);
/// After a dial that nobody answered. With `connect_backoff` it doubles.
const REDIAL: Duration = Duration::from_secs(1);
const REDIAL_MAX: Duration = Duration::from_secs(30);
/// After a connection that ended. It doubles for each that ends in its handshake.
const RECONNECT: Duration = Duration::from_millis(100);
const RECONNECT_MAX: Duration = Duration::from_secs(8);
/// How many handshakes may fail in a row before an address that was only heard of is forgotten.
const REFUSALS_MAX: u32 = 16;
/// These two bound what gossip can cause.
const UNCONFIGURED_MAX: usize = 1024;
const UNCONFIGURED_AT_ONCE: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallId(u64);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Configured,
    Rumour(Gossip),
    /// A neighbour that dialled us, and has a vacant slot. The call ends when it leaves.
    Vacancy,
}

#[derive(Default)]
pub struct Calls {
    all: BTreeMap<CallId, Call>,
    count: u64,
}

struct Call {
    /// One that is not configured has no credentials in it.
    url: Url,
    source: Source,
    needs_login: bool,
    /// The id of the server that it is thought to lead to. It may be empty.
    server: String,
    /// Where that server answered. A name may stand for several, and the pool needs the same one.
    address: Option<IpAddr>,
    /// A dial or a handshake is under way.
    is_busy: bool,
    due: Instant,
    /// Each in a row: dials that nobody answered, and handshakes that failed.
    failures: u32,
    refusals: u32,
    leads_here: bool,
    has_connected: bool,
    /// The certificate at an IP address is to show the name of a configured route.
    borrows_name: bool,
}

/// What the server at the end of a call lacks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Nothing,
    Slots,
    Everything,
}

impl Calls {
    /// Returns the servers that only removed routes led to.
    pub fn configure(&mut self, routes: &[Url]) -> Vec<String> {
        let mut dropped = Vec::new();
        self.all.retain(|_, call| {
            if call.source != Source::Configured || routes.contains(&call.url) {
                return true;
            }
            let Some(url) = routes.iter().find(|url| is_same_place(url, &call.url)) else {
                info!("Removed route {}", call.url);
                dropped.push(call.server.clone());
                return false;
            };
            // Only its credentials are new, which is no reason to end what works.
            (call.url, call.refusals, call.due) = (url.clone(), 0, Instant::ZERO);
            true
        });
        for url in routes {
            if !self.configured().any(|call| is_same_place(&call.url, url)) {
                self.add(url.clone(), Source::Configured);
            }
        }
        dropped.retain(|server| !self.is_configured(server));
        dropped
    }

    /// Adds a call to the server that `info` describes, unless there is one.
    pub fn learn(&mut self, info: &Info, source: Source) {
        let Ok(Url { host, port, .. }) = Url::parse(&info.ip, ROUTE_PORT) else {
            return debug!("Heard of server {:?}, but of no URL to dial it by", info.server_id);
        };
        let url = Url { host, port, ..Url::default() };
        let listener = Url { host: info.host.clone(), port: info.port, ..Url::default() };
        let leads_there = |call: &Call| {
            call.server == info.server_id
                || is_same_place(&call.url, &url)
                || call.source == Source::Configured && is_same_place(&call.url, &listener)
        };
        if let Some(call) = self.all.values_mut().find(|call| leads_there(call)) {
            // The server that was there may have died without a word, and still hold its slots.
            call.server.clone_from(&info.server_id);
            // One is there again, so the tries that were spent on its absence do not count.
            if call.source != Source::Configured {
                (call.failures, call.needs_login) = (0, info.auth_required);
            }
        } else if self.all.len() - self.configured().count() < UNCONFIGURED_MAX {
            let call = self.add(url, source);
            (call.server, call.needs_login) = (info.server_id.clone(), info.auth_required);
        }
    }

    fn add(&mut self, url: Url, source: Source) -> &mut Call {
        self.count += 1;
        self.all.entry(CallId(self.count)).or_insert(Call {
            url,
            source,
            needs_login: false,
            server: String::new(),
            address: None,
            is_busy: false,
            due: Instant::ZERO,
            failures: 0,
            refusals: 0,
            leads_here: false,
            has_connected: false,
            borrows_name: source != Source::Configured,
        })
    }

    /// Notes who answered. Returns `None` if the call has been removed.
    pub fn answered(&mut self, id: CallId, server: &str, address: IpAddr) -> Option<Source> {
        let call = self.all.get_mut(&id)?;
        (call.server, call.address) = (server.into(), Some(address));
        let source = call.source;
        self.all.retain(|&other, call| {
            other == id
                || call.server != server
                || call.is_busy
                || call.source == Source::Configured
        });
        Some(source)
    }

    pub fn succeeded(&mut self, id: CallId) {
        if let Some(call) = self.all.get_mut(&id) {
            (call.is_busy, call.has_connected, call.failures, call.refusals) = (false, true, 0, 0);
        }
    }

    pub fn undialled(&mut self, id: CallId, cause: &str, cluster: &Cluster, world: &World) {
        let Some(call) = self.all.get_mut(&id) else { return };
        (call.is_busy, call.address, call.failures) =
            (false, None, call.failures.saturating_add(1));
        let (links, attempt, url) = (&world.policy.options.links, call.failures, &call.url);
        if links.reports(attempt, call.has_connected) {
            error!("Error trying to connect to route (attempt {attempt}): {url}: {cause}");
        } else {
            debug!("Error trying to connect to route (attempt {attempt}): {url}: {cause}");
        }
        let doublings = if cluster.retries.backs_off { attempt - 1 } else { 0 };
        call.due = world.now + doubled(REDIAL, doublings).min(REDIAL_MAX);
        if call.source != Source::Configured && attempt > cluster.retries.count {
            self.all.remove(&id);
        }
    }

    /// The call's connection has ended before it was confirmed.
    pub fn failed(&mut self, id: CallId, ending: Ending, world: &mut World) {
        let Some(call) = self.all.get_mut(&id) else { return };
        (call.is_busy, call.failures) = (false, 0);
        call.refusals =
            if ending == Ending::Superfluous { 0 } else { call.refusals.saturating_add(1) };
        call.borrows_name ^= ending == Ending::Unsecured;
        call.due = reconnect_at(call.refusals, world);
        if ending == Ending::Ourselves {
            debug!("Detected route to self, ignoring {}", call.url);
            call.leads_here = true;
        }
        if call.source != Source::Configured && (call.refusals > REFUSALS_MAX || call.leads_here) {
            self.all.remove(&id);
        }
    }

    /// A working connection to `server` has ended.
    pub fn lost(&mut self, server: &str, world: &mut World) {
        for call in self.all.values_mut().filter(|call| call.server == server) {
            call.due = reconnect_at(0, world);
            if let Source::Rumour(gossip) = &mut call.source {
                *gossip = Gossip::Usual;
            }
        }
    }

    /// Dials a neighbour as its call would, and leaves that as it is: whoever wants a lane asks again.
    pub fn lane(
        &mut self,
        neighbour: &Info,
        slot: Slot,
        shard: ShardId,
        cluster: &Cluster,
    ) -> Option<Dial> {
        let server = neighbour.server_id.clone();
        if self.all.values().all(|call| call.server != server) {
            self.learn(neighbour, Source::Vacancy);
        }
        let (&id, call) = self.all.iter().find(|(_, call)| call.server == server)?;
        let plan = LanePlan { shard, server, slot, borrows_name: call.borrows_name };
        Some(call.dial(id, Need::Slots, Some(plan), cluster))
    }

    /// Lanes that were dialled together fail together, and must not undo each other's change.
    pub fn lane_unsecured(&mut self, id: CallId, borrowed_name: bool) {
        if let Some(call) = self.all.get_mut(&id) {
            call.borrows_name = !borrowed_name;
        }
    }

    /// A reload may have put right whatever was refused.
    pub fn forgive(&mut self) {
        for call in self.all.values_mut().filter(|call| call.refusals > 0) {
            (call.refusals, call.due) = (0, Instant::ZERO);
        }
    }

    pub fn unreached(&self, is_neighbour: impl Fn(&str) -> bool) -> Vec<String> {
        let calls = self.configured().filter(|it| !it.leads_here && !is_neighbour(&it.server));
        calls.map(|call| call.url.to_string()).collect()
    }

    pub fn is_configured(&self, server: &str) -> bool {
        self.configured().any(|call| call.server == server)
    }

    fn configured(&self) -> impl Iterator<Item = &Call> {
        self.all.values().filter(|call| call.source == Source::Configured)
    }

    /// Dials what is due. Returns when to look again, if nothing else happens first.
    pub fn place(
        &mut self,
        need_of: impl Fn(&str) -> Need,
        cluster: &Cluster,
        desk: &mut Desk,
    ) -> Instant {
        self.all.retain(|_, it| {
            it.source != Source::Vacancy || need_of(&it.server) != Need::Everything
        });
        let is_limited = |call: &Call| call.source != Source::Configured;
        let mut busy = self.all.values().filter(|call| call.is_busy && is_limited(call)).count();
        let mut next = Instant::NEVER;
        for (&id, call) in &mut self.all {
            let is_held = call.is_busy || is_limited(call) && busy >= UNCONFIGURED_AT_ONCE;
            if is_held || call.leads_here {
                continue;
            }
            match need_of(&call.server) {
                Need::Nothing => {}
                _ if call.due > desk.world.now => next = next.min(call.due),
                need => {
                    busy += usize::from(is_limited(call));
                    call.is_busy = true;
                    desk.dials.push(call.dial(id, need, None, cluster));
                }
            }
        }
        next
    }
}

impl Call {
    fn dial(&self, call: CallId, need: Need, lane: Option<LanePlan>, cluster: &Cluster) -> Dial {
        debug!("Trying to connect to route on {}", self.url);
        let from_url = |url: &Url| (url.user.clone(), url.password.clone().unwrap_or_default());
        let (user, password) = match &cluster.login {
            // A hash opens nothing, but a configured route has the password in the clear.
            Some((_, password)) if self.needs_login && is_bcrypt(password) => {
                let url = cluster.routes.iter().find(|url| url.password.is_some());
                url.map(from_url).unwrap_or_default()
            }
            Some((user, password)) if self.needs_login => (user.clone().into(), password.clone()),
            _ => from_url(&self.url),
        };
        let named = cluster.routes.iter().find(|url| url.host.parse::<IpAddr>().is_err());
        let borrowed = named.filter(|_| self.borrows_name && self.has_ip_address());
        let tls_name = borrowed.unwrap_or(&self.url).host.clone();
        let gossip = match self.source {
            Source::Rumour(gossip) => gossip,
            Source::Configured | Source::Vacancy => Gossip::Usual,
        };
        let address = self.address.filter(|_| need == Need::Slots);
        let purpose = Purpose { call, user, password, tls_name, gossip, lane: lane.map(Box::new) };
        Dial {
            host: address.map_or_else(|| self.url.host.clone(), |address| address.to_string()),
            port: self.url.port,
            timeout: DIAL_TIMEOUT,
            credentials: None,
            purpose: exchange::Purpose::Route(purpose),
        }
    }

    fn has_ip_address(&self) -> bool {
        self.url.host.parse::<IpAddr>().is_ok()
    }
}

/// Partly random, or two ends that each closed the other's connection could do so for ever.
fn reconnect_at(refusals: u32, world: &mut World) -> Instant {
    let pause = doubled(RECONNECT, refusals).min(RECONNECT_MAX);
    world.now + pause + RECONNECT.mul_f32(world.random.f32())
}

fn doubled(pause: Duration, times: u32) -> Duration {
    pause.saturating_mul(2u32.saturating_pow(times))
}

fn is_same_place(first: &Url, second: &Url) -> bool {
    first.port == second.port && first.host.eq_ignore_ascii_case(&second.host)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hear_of(calls: &mut Calls, server: &str, ip: &str) {
        let info = Info { server_id: server.into(), ip: ip.into(), ..Info::default() };
        calls.learn(&info, Source::Rumour(Gossip::Usual));
    }

    fn servers(calls: &Calls) -> Vec<&str> {
        calls.all.values().map(|call| &*call.server).collect()
    }

    #[test]
    fn gossip_is_remembered_within_a_bound_that_spares_configured_routes() {
        let mut calls = Calls::default();
        for port in 1..3000 {
            hear_of(&mut calls, &format!("S{port}"), &format!("nats-route://a:{port}/"));
        }
        calls.configure(&[Url::parse("b", ROUTE_PORT).unwrap()]);
        assert_eq!((calls.all.len(), calls.configured().count()), (UNCONFIGURED_MAX + 1, 1));
    }

    #[test]
    fn a_server_or_an_address_has_one_call() {
        let mut calls = Calls::default();
        calls.configure(&[Url::parse("A:1", ROUTE_PORT).unwrap()]);
        for (server, ip) in [("S", "a:1"), ("T", "b:1"), ("T", "c:1"), ("U", "b:1"), ("V", ":x")] {
            hear_of(&mut calls, server, ip);
        }
        assert_eq!(servers(&calls), ["S", "U"]);
    }

    #[test]
    fn lanes_that_fail_together_try_the_other_name_next() {
        let options = crate::Options::from_config("cluster {port: 1, routes: ['nats://named:1']}");
        let (cluster, mut calls) = (options.links.cluster.unwrap(), Calls::default());
        let info = Info { server_id: "S".into(), ip: "10.0.0.1:1".into(), ..Info::default() };
        for expected in ["named", "10.0.0.1", "named"] {
            let purposes = [0, 1].map(|shard| {
                match calls.lane(&info, Slot::Sole, ShardId(shard), &cluster).unwrap().purpose {
                    exchange::Purpose::Route(purpose) => purpose,
                    other => panic!("{other:?}"),
                }
            });
            for purpose in purposes {
                assert_eq!(purpose.tls_name, expected);
                calls.lane_unsecured(purpose.call, purpose.lane.unwrap().borrows_name);
            }
        }
    }

    #[test]
    fn a_server_is_dropped_with_the_last_route_that_leads_to_it() {
        let routes = ["a", "b", "u:new@b"].map(|url| Url::parse(url, ROUTE_PORT).unwrap());
        let mut calls = Calls::default();
        calls.configure(&routes[..2]);
        calls.all.values_mut().for_each(|call| call.server = "S".into());
        assert_eq!(calls.configure(&routes[2..]), [""; 0]);
        assert_eq!(calls.configure(&[]), ["S"]);
    }
}
