//! Brings clients to the shards, from each of the ports that take them.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tracing::{info, warn};

use super::acceptor::{Acceptor, Cids};
use super::shards::await_input_handled;
use super::{StartError, entropy, open};
use crate::access::spec::Entrance;
use crate::client::{Arrival, Seating};
use crate::identity::host_and_port;
use crate::options::Options;
use crate::shard::{Mailbox, Word};

/// How long a shard that is stuck may keep newcomers from the others. Clients give up on a server
/// after two seconds.
const PATIENCE: Duration = Duration::from_millis(500);

/// Bound before the shards start, since the server's identity names their ports.
pub struct Entrances {
    listeners: Vec<(Entrance, TcpListener)>,
    pub bound: Bound,
}

#[derive(Clone, Copy)]
pub struct Bound {
    pub client: SocketAddr,
    pub websocket: Option<SocketAddr>,
    pub mqtt: Option<SocketAddr>,
}

impl Entrances {
    pub fn open(options: &Options) -> Result<Self, StartError> {
        let (main, client) = open("Error listening on port", &options.listen)?;
        let mut listeners = Vec::new();
        let mut further = |entrance, failure| {
            let Some(port) = options.client_port(entrance) else { return Ok(None) };
            let (listener, address) = open(failure, &port.listen)?;
            listeners.push((entrance, listener));
            Ok::<_, StartError>(Some(address))
        };
        let websocket = further(Entrance::WebSocket, "Unable to listen for websocket connections")?;
        let mqtt = further(Entrance::Mqtt, "Unable to listen for MQTT connections")?;
        // Last, since launchers take its line in the log to mean that all are open.
        listeners.push((Entrance::Client, main));
        Ok(Self { listeners, bound: Bound { client, websocket, mqtt } })
    }

    pub fn accept(
        self,
        options: &Options,
        shards: &Arc<[Mailbox]>,
        seating: Seating,
        cids: &Cids,
    ) -> io::Result<Vec<Acceptor>> {
        let seating = Arc::new(Mutex::new(seating));
        let start = |(entrance, listener): (Entrance, TcpListener)| {
            let (shards, seating, cids) = (shards.clone(), seating.clone(), cids.clone());
            let port = listener.local_addr()?.port();
            let name = match entrance {
                Entrance::Client => "Client",
                Entrance::WebSocket => "Websocket",
                Entrance::Mqtt => "MQTT",
            };
            let acceptor = Acceptor::start(name, listener, move |group| {
                let seating = || seating.lock().expect("seating does not panic");
                // Programs subscribe without a PING, then connect again and publish. On a busy
                // machine the newcomer's shard could do all that before the other's gets a CPU.
                if shards.len() > 1 {
                    let occupied = seating().occupied();
                    await_input_handled(occupied.iter().map(|id| &shards[id.index()]), PATIENCE);
                }
                for (stream, address) in group {
                    let (shard, seat) = seating().seat();
                    let (cid, nonce) = (cids.next(), entropy());
                    let arrival = Arrival { cid, address, entrance, seat, nonce };
                    shards[shard.index()].tell(Word::Place(stream, arrival));
                }
            })?;
            announce(entrance, port, options);
            Ok(acceptor)
        };
        self.listeners.into_iter().map(start).collect()
    }
}

/// In nats-server's words, which launchers look for.
fn announce(entrance: Entrance, bound_port: u16, options: &Options) {
    let listen = options.client_port(entrance).map_or(&options.listen, |port| &port.listen);
    let address = host_and_port(&listen.host, bound_port);
    match (entrance, options.tls_at(entrance).is_some()) {
        (Entrance::Client, _) => {
            info!("Listening for client connections on {address}");
            if options.proxy_protocol {
                info!("PROXY protocol enabled for client connections");
            }
        }
        (Entrance::WebSocket, true) => info!("Listening for websocket clients on wss://{address}"),
        (Entrance::WebSocket, false) => {
            info!("Listening for websocket clients on ws://{address}");
            warn!("Websocket not configured with TLS. DO NOT USE IN PRODUCTION!");
        }
        (Entrance::Mqtt, true) => info!("Listening for MQTT clients on tls://{address}"),
        (Entrance::Mqtt, false) => info!("Listening for MQTT clients on mqtt://{address}"),
    }
}
