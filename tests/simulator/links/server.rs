//! One of the servers, with stand-ins for its authority and its acceptor.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use fastrand::Rng;

use super::layouts::{host, port};
use crate::accounts::AccountId;
use crate::auth::exchange::{Grant, Order, Policy, Request};
use crate::client::Errand;
use crate::identity::{Addresses, Identity};
use crate::links::exchange::{Arrival, Dial, Opening};
use crate::links::report::LinkReport;
use crate::options::Options;
use crate::options::links::spec::Kind;
use crate::shard::Word;
use crate::simulator::network::{Clock, Stream, Wire};
use crate::simulator::shards::Shards;

pub const KINDS: [Kind; 3] = [Kind::Leaf, Kind::Route, Kind::Gateway];

/// A client of this name is let into the system account.
pub const OPERATOR: &str = "operator";

pub struct Server {
    pub shards: Shards,
    system: Option<AccountId>,
    links: u64,
}

/// For one run of a server.
pub fn identity(number: usize, options: &Options, random: &mut Rng) -> Identity {
    let at = |kind| format!("{}:{}", host(number), port(kind));
    let addresses = Addresses {
        is_withdrawn: false,
        clients: vec![format!("{}:4222", host(number))],
        leaves: Some(at(Kind::Leaf)),
        gateways: options.links.gateway.as_ref().map(|_| at(Kind::Gateway)),
        routes: options.links.cluster.as_ref().map(|_| (host(number), port(Kind::Route))),
        ..Addresses::default()
    };
    Identity {
        id: format!("N{:016X}", random.u64(..)),
        name: format!("s{number}"),
        host: host(number),
        port: 4222,
        addresses,
        sequence: Arc::default(),
    }
}

impl Server {
    pub fn new(shards: Shards, policy: &Policy) -> Self {
        Self { shards, system: policy.accounts.system(), links: 0 }
    }

    /// Without JetStream.
    pub fn start(number: usize, config: &str, clock: &Clock, random: &mut Rng) -> Self {
        let options = Options::from_config(config);
        let identity = identity(number, &options, random);
        let policy = Arc::new(Policy::open(Arc::new(options)));
        let jetstreams = (0..random.usize(1..=4)).map(|_| None).collect();
        let credit = 1 << random.u8(4..14);
        let shards =
            Shards::named(identity, jetstreams, &policy, credit, clock.clone(), random, |_| {});
        Self::new(shards, &policy)
    }

    /// Puts a connection with `peer` on any shard. `capacity` is what its socket holds.
    pub fn place(
        &mut self,
        opening: Opening,
        peer: SocketAddr,
        capacity: usize,
        random: &mut Rng,
    ) -> Stream {
        let wire = Rc::new(RefCell::new(Wire { capacity, ..Wire::default() }));
        self.links += 1;
        let cid = 1_000_000 + self.links;
        let shard = opening.shard().map_or(random.usize(..self.shards.count()), |it| it.index());
        let arrival = Arrival { cid, address: peer, nonce: [0; 11], opening, berth: None };
        self.shards.tell(shard, Word::Link(wire.clone(), arrival));
        wire
    }

    /// Lets everybody in, and returns the dials that are asked for.
    pub fn run_errands(&mut self) -> Vec<Dial> {
        let mut dials = Vec::new();
        for errand in self.shards.take_errands() {
            match errand {
                Errand::Dial(dial) => dials.push(dial),
                Errand::Authority(Request::Login(login)) => {
                    let system = self.system.filter(|_| login.name == OPERATOR);
                    let account = system.unwrap_or(AccountId::GLOBAL);
                    let grant = Grant { account, ..Grant::anonymous() };
                    let answer = Order::Answer(login.peer.socket, Ok(grant.into()));
                    self.shards.tell(login.peer.shard.index(), Word::Order(answer));
                }
                Errand::Authority(_) | Errand::System(_) => {}
                Errand::Handshake(_) => unreachable!("there is no TLS"),
            }
        }
        dials
    }

    /// While its shards sleep.
    pub fn links(&mut self) -> Vec<LinkReport> {
        let mut links = Vec::new();
        for (shard, kind) in (0..self.shards.count()).flat_map(|it| KINDS.map(|kind| (it, kind))) {
            let dispatch = self.shards.get(shard).dispatch();
            links.extend(dispatch.clients.links.list(kind, 0, &dispatch.router).0);
        }
        links
    }

    /// The patterns that its links have standing.
    pub fn wanted(&mut self) -> Vec<String> {
        let mut patterns = Vec::new();
        for link in self.links() {
            let heard = self.shards.get(link.shard).dispatch().router.heard(link.socket);
            patterns.extend(heard.map(|it| String::from_utf8_lossy(it.pattern.as_bytes()).into()));
        }
        patterns
    }
}
