//! Takes a connection to the WebSocket port through its HTTP request, to whatever it will speak.

use midge_shards::SocketId;
use tracing::{debug, error};

use super::clients::client;
use super::{Clients, Closed, Dispatch, Greeting, Standing};
use crate::access::spec::ConnectionType;
use crate::links::exchange::{Arrival, Opening};
use crate::options::links::spec::Kind;
use crate::transport::websocket::{Endpoint, Refusal, Upgrade, Visit};

impl Clients {
    /// Handles input that comes before the first frame.
    pub(super) fn upgrade(&mut self, socket: SocketId, input: &[u8]) {
        let (client, options) = (client(&mut self.slots, socket.slot), &self.policy.options);
        let settings = options.upgrade_settings().expect("a reload cannot close the port");
        let link = &mut client.link;
        let is_first = std::mem::take(&mut link.paused) || link.reader.backlog() == 0;
        link.reader.hold(input);
        // Each look starts from the top, so one who sends a byte at a time gets one for each line.
        if !is_first && !input.contains(&b'\n') && !Upgrade::is_too_long(link.reader.held()) {
            return;
        }
        let Upgrade { endpoint, response, terms, visit } =
            match Upgrade::answer(link.reader.held(), &settings) {
                Ok(Some(upgrade)) => upgrade,
                Ok(None) => return,
                Err(refusal) => return self.refuse_upgrade(socket, &refusal),
            };
        link.reader.take_rest();
        link.output.append(&mut self.outbox.pool, response.as_bytes());
        link.start_framing(terms, &self.limits);
        link.list(&mut self.outbox);
        client.visit = (visit != Visit::default()).then(|| Box::new(visit));
        client.kind = match endpoint {
            Endpoint::Client => ConnectionType::Websocket,
            Endpoint::Mqtt => ConnectionType::MqttWs,
            Endpoint::Leaf => {
                (client.standing, link.paused) =
                    (Standing::Applicant { has_connected: false }, true);
                return self.leaves.push(socket);
            }
        };
        client.greeting = Greeting::AwaitsConnect;
        self.counters.total_connections += 1;
        self.begin(socket);
    }

    fn refuse_upgrade(&mut self, socket: SocketId, refusal: &Refusal) {
        error!("{} - websocket handshake error: {}", self.client(socket).address, refusal.cause);
        self.queue(socket, refusal.response().as_bytes());
        self.close(socket, Closed::AtFault("Protocol Violation"));
    }

    /// Load balancers' probes do this all day.
    pub(super) fn miss_upgrade_deadline(&mut self, socket: SocketId) {
        debug!("{} - websocket handshake error: timed out", self.client(socket).address);
        self.close(socket, Closed::AtFault("Handshake Timeout"));
    }
}

impl Dispatch {
    /// Makes links of the connections that have asked for `/leafnode` in this turn.
    pub(super) fn hand_over_leaves(&mut self) {
        while let Some(socket) = self.clients.leaves.pop() {
            let Some(client) = self.clients.give_up(socket) else { continue };
            let (cid, address, nonce) = (client.cid, client.address, client.nonce);
            let opening = Opening::Accepted(Kind::Leaf);
            let arrival = Arrival { cid, address, nonce, opening, berth: None };
            self.clients.links.adopt(client.link, client.tls, arrival, &mut self.router);
        }
    }
}
