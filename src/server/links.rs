//! Brings connections with other servers to the shards, whether accepted or dialled.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use tracing::{info, warn};

use super::acceptor::{Acceptor, Cids};
use super::addresses::{Bound, covered};
use super::dialler::{Call, Connected, Line};
use super::{StartError, entropy, open};
use crate::identity::{Identity, host_and_port};
use crate::links::exchange::{Arrival, Dial, Opening, Purpose, TOPOLOGY, Undialled};
use crate::options::TlsOptions;
use crate::options::links::spec::{Kind, LinkOptions};
use crate::shard::{Mailbox, Word};

/// Bound before the shards start, since the server's identity names their ports.
pub struct Listeners {
    listeners: Vec<(Kind, TcpListener)>,
    pub bound: Bound,
}

/// Places each link on the shard with the fewest. Clients are not counted, since most are idle
/// beside a link, and links are not counted against `max_connections`.
pub struct Harbour {
    shards: Arc<[Mailbox]>,
    cids: Cids,
    /// A link holds a clone of its shard's.
    berths: Mutex<Vec<Arc<()>>>,
    /// A name for all of a cluster's servers leads here too.
    own_route_addresses: Vec<SocketAddr>,
}

impl Listeners {
    pub fn open(options: &LinkOptions) -> Result<Self, StartError> {
        let (mut listeners, mut bound) = (Vec::new(), Bound::default());
        for (kind, word) in
            [(Kind::Gateway, "gateway"), (Kind::Leaf, "leafnode"), (Kind::Route, "router")]
        {
            let Some(port) = options.port(kind) else { continue };
            let (listener, address) =
                open(&format!("Error listening on {word} port"), &port.listen)?;
            listeners.push((kind, listener));
            bound[kind as usize] = Some(address);
        }
        Ok(Self { listeners, bound })
    }

    pub fn accept(
        self,
        harbour: &Arc<Harbour>,
        options: &LinkOptions,
        identity: &Identity,
    ) -> io::Result<Vec<Acceptor>> {
        warn_of_insecure_tls(options);
        let start = |(kind, listener): (Kind, TcpListener)| {
            let name = announce(kind, listener.local_addr()?.port(), options, identity);
            let harbour = harbour.clone();
            Acceptor::start(name, listener, move |group| {
                for (stream, address) in group {
                    harbour.place(stream, address, Opening::Accepted(kind));
                }
            })
        };
        self.listeners.into_iter().map(start).collect()
    }
}

impl Harbour {
    pub fn new(shards: Arc<[Mailbox]>, cids: Cids, bound: &Bound) -> Arc<Self> {
        let berths = Mutex::new(shards.iter().map(|_| Arc::default()).collect());
        let own_route_addresses = bound[Kind::Route as usize].map(covered).unwrap_or_default();
        Arc::new(Self { shards, cids, berths, own_route_addresses })
    }

    pub fn dial(self: &Arc<Self>, dial: Dial, line: &Line) {
        let Dial { host, port, timeout, credentials, purpose } = dial;
        let own_addresses = match purpose {
            Purpose::Route(_) => self.own_route_addresses.clone(),
            _ => Vec::new(),
        };
        let harbour = self.clone();
        let then = Box::new(move |outcome| match outcome {
            Ok(Connected { stream, address, credentials }) => {
                harbour.place(stream, address, Opening::Dialled(purpose, credentials));
            }
            Err(cause) => {
                harbour.shards[TOPOLOGY.index()]
                    .tell(Word::Undialled(Undialled { purpose, cause }));
            }
        });
        line.dial(Call { host, port, timeout, credentials, own_addresses, then });
    }

    fn place(&self, stream: TcpStream, address: SocketAddr, opening: Opening) {
        let berths = self.berths.lock().expect("nothing that holds it can panic");
        let emptiest = berths.iter().enumerate().min_by_key(|(_, berth)| Arc::strong_count(berth));
        let shard = opening.shard().map_or(emptiest.expect("there is a shard").0, |it| it.index());
        let berth = Some(berths[shard].clone());
        drop(berths);
        let arrival = Arrival { cid: self.cids.next(), address, nonce: entropy(), opening, berth };
        self.shards[shard].tell(Word::Link(stream, arrival));
    }
}

/// In nats-server's words, which launchers look for. Returns the kind's name for errors.
fn announce(
    kind: Kind,
    bound_port: u16,
    options: &LinkOptions,
    identity: &Identity,
) -> &'static str {
    let port = options.port(kind).expect("it has a listener");
    let address = host_and_port(&port.listen.host, bound_port);
    let name = options.cluster_name.as_deref().unwrap_or_default();
    match kind {
        Kind::Gateway => {
            let shown = identity.addresses.gateways.as_deref().unwrap_or_default();
            info!("Gateway name is {name}");
            info!("Listening for gateways connections on {address}");
            match port.advertise {
                Some(_) => info!("Advertise address for gateway {name:?} is set to {shown}"),
                None => info!("Address for gateway {name:?} is {shown}"),
            }
            "Gateway"
        }
        Kind::Leaf => {
            info!("Listening for leafnode connections on {address}");
            if let (Some(_), Some(shown)) = (&port.advertise, &identity.addresses.leaves) {
                info!("Advertise address for leafnode is set to {shown}");
            }
            "Leafnode"
        }
        Kind::Route => {
            info!("Listening for route connections on {address}");
            "Route"
        }
    }
}

fn warn_of_insecure_tls(options: &LinkOptions) {
    let is_insecure = |tls: &Option<TlsOptions>| tls.as_ref().is_some_and(TlsOptions::is_insecure);
    let of_port = |kind| options.port(kind).is_some_and(|port| is_insecure(&port.tls));
    let mut gateways = options.gateway.iter().flat_map(|gateway| &gateway.remotes);
    for (kind, applies) in [
        ("routes", of_port(Kind::Route)),
        ("gateways", of_port(Kind::Gateway) || gateways.any(|remote| is_insecure(&remote.tls))),
        ("leafnodes", options.leaves.remotes.iter().any(|remote| is_insecure(&remote.tls))),
    ] {
        if applies {
            warn!("With insecure set, the certificates of solicited {kind} will not be verified");
        }
    }
}
