//! Frames and hellos between servers, over a network that is only a list.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::wire::Wire;
use super::*;
use crate::accounts::{Ledger, SYSTEM_NAME, spec::AccountSpec};
use crate::options::Options;

const TURN: Duration = Duration::from_millis(10);

struct Node {
    cluster: Cluster,
    wire: Wire,
    inbox: Inbox,
    is_frozen: bool,
}

#[derive(Default)]
struct Network {
    nodes: Vec<Node>,
    now: Instant,
}

impl Network {
    fn start(&mut self, name: &str) {
        let args = ["-js", "-n", name, "--cluster", "nats://h:1", "--cluster_name", "C"];
        let mut options = Options::from_args(args).unwrap();
        options.limits.max_payload = 200;
        let mut ledger = Ledger::new(Some(SYSTEM_NAME));
        ledger.insert(AccountSpec { name: SYSTEM_NAME.into(), ..AccountSpec::default() });
        let policy = Policy { accounts: ledger.snapshot(0).0, ..Policy::open(options.into()) };
        let (id, name) = (format!("{:?}{}", self.now, self.nodes.len()), name.into());
        let (host, port, addresses, sequence) =
            (String::new(), 0, Default::default(), Arc::default());
        let identity = Identity { id, name, host, port, addresses, sequence };
        let (mut cluster, mut wire) =
            (Cluster::new(&policy, &identity, DIRECTORY), Wire::default());
        cluster.adopt_policy(&policy, &mut wire);
        self.nodes.push(Node { cluster, wire, inbox: Inbox::default(), is_frozen: false });
    }

    fn run(&mut self, time: Duration) {
        let until = self.now + time;
        while self.now < until {
            self.now = self.now + TURN;
            let all: BTreeSet<_> =
                self.nodes.iter().flat_map(|it| it.wire.listens.clone()).collect();
            let sent: Vec<_> =
                self.nodes.iter_mut().flat_map(|it| it.wire.sent.drain(..)).collect();
            for Node { cluster, wire, inbox, .. } in
                self.nodes.iter_mut().filter(|it| !it.is_frozen)
            {
                if std::mem::replace(&mut wire.reaches, all.clone()) != all {
                    inbox
                        .signals
                        .push((Inlet { stream: Inlet::CLUSTER, part: 1 }, Signal::InterestChanged));
                }
                let heard = sent.iter().filter(|(subject, _)| wire.listens.contains(subject));
                inbox.frames.extend(heard.map(|(_, body)| body.clone()));
                cluster.receive(inbox, self.now, wire);
            }
        }
    }

    fn send(&mut self, from: usize, to: &str, lane: Lane, batch: &[u8]) {
        let Node { cluster, wire, .. } = &mut self.nodes[from];
        cluster.send(wire, Address { server: server_id(to), shard: Some(0) }, lane, batch);
    }

    fn sees(&self, node: usize, name: &str) -> bool {
        self.nodes[node].cluster.is_online(server_id(name))
    }
}

fn pair() -> Network {
    let mut network = Network::default();
    network.start("a");
    network.start("b");
    network.run(10 * TURN);
    assert!(network.sees(0, "b") && network.sees(1, "a"));
    network
}

#[test]
fn a_closed_link_is_news_at_once_and_silence_after_some_seconds() {
    let mut network = pair();
    network.nodes[1].is_frozen = true;
    network.run(Duration::from_secs(3));
    assert!(network.sees(0, "b"));
    network.run(Duration::from_secs(3));
    assert!(!network.sees(0, "b"));
    network.nodes[1].is_frozen = false;
    network.run(3 * TURN);
    assert!(network.sees(0, "b") && network.sees(1, "a"), "its own pause counts against nobody");
    assert_eq!(network.nodes[0].cluster.next_lost(), None);

    network.nodes.pop();
    network.run(TURN);
    assert!(!network.sees(0, "b"));
    assert_eq!(network.nodes[0].cluster.next_lost(), Some(server_id("b")));
}

#[test]
fn a_long_batch_arrives_whole_or_not_at_all() {
    let mut network = pair();
    let batch: Vec<_> = (0..1000).map(|at| at as u8).collect();
    for lost in 0..6 {
        network.send(0, "b", Lane::Entries, &[lost; 1000]);
        assert!(network.nodes[0].wire.sent.iter().all(|(_, body)| body.len() <= 200));
        let sent = &mut network.nodes[0].wire.sent;
        sent.remove(sent.len() - 1 - lost as usize);
        network.send(0, "b", Lane::Entries, &batch);
        network.run(TURN);
        assert_eq!(network.nodes[1].cluster.batches.drain(..).collect::<Vec<_>>(), [&batch]);
    }
}

#[test]
fn catch_up_waits_for_receipts_and_not_for_ever() {
    let mut network = pair();
    network.nodes[0].cluster.window.limit(Some(10), 1);
    network.send(0, "b", Lane::CatchUp, &[0; 11]);
    assert!(!network.nodes[0].cluster.may_catch_up());
    network.run(2 * TURN);
    assert!(network.nodes[0].cluster.may_catch_up());

    network.nodes[1].is_frozen = true;
    network.send(0, "b", Lane::CatchUp, &[0; 11]);
    network.run(Duration::from_secs(1));
    assert!(!network.nodes[0].cluster.may_catch_up());
    network.run(Duration::from_secs(2));
    assert!(network.nodes[0].cluster.may_catch_up());
}

#[test]
fn more_than_a_link_holds_goes_in_bursts_that_heartbeats_overtake() {
    let mut network = pair();
    network.nodes[0].cluster.pacing.limit(4000, 1);
    let long: Vec<_> = (0..5500).map(|at| (at % 251) as u8).collect();
    network.nodes[1].is_frozen = true;
    network.send(0, "b", Lane::Entries, &long);
    network.send(0, "b", Lane::Entries, b"next");
    network.run(TURN);
    let sent: usize = network.nodes[0].wire.sent.iter().map(|(_, body)| body.len()).sum();
    assert!((1000..1500).contains(&sent), "{sent}");
    // The next burst waits for the echo of this one, which nobody will send.
    network.run(10 * TURN);
    assert!(network.nodes[0].wire.sent.iter().all(|(_, body)| body[0] == Kind::Hello as u8));
    network.nodes[1].is_frozen = false;
    network.run(Duration::from_secs(3));
    assert_eq!(network.nodes[1].cluster.batches.drain(..).collect::<Vec<_>>(), [&b"next"[..]]);

    network.send(0, "b", Lane::Entries, &long);
    network.send(0, "b", Lane::Entries, b"next");
    network.run(3 * TURN);
    network.send(0, "b", Lane::Control, b"beat");
    network.run(15 * TURN);
    assert_eq!(Vec::from_iter(&network.nodes[1].cluster.batches), [b"beat", &long[..], b"next"]);
}

#[test]
fn a_server_with_other_metadata_is_no_peer_until_it_has_none() {
    let mut network = pair();
    network.nodes[0].cluster.belong(Some(GroupId(1)));
    for (metadata, is_peer) in [(Some(1), true), (Some(2), false), (None, true)] {
        network.nodes[1].cluster.belong(metadata.map(GroupId));
        network.run(10 * TURN);
        assert_eq!([network.sees(0, "b"), network.sees(1, "a")], [is_peer; 2], "{metadata:?}");
    }
}

#[test]
fn the_younger_of_two_namesakes_keeps_out() {
    let mut network = pair();
    network.run(Duration::from_secs(5));
    network.start("b");
    network.run(Duration::from_secs(10));
    let elder = network.nodes[1].cluster.me().boot;
    assert_eq!(network.nodes[0].cluster.server(server_id("b")).unwrap().boot, elder);
    network.send(0, "b", Lane::Control, b"to b");
    network.send(2, "a", Lane::Control, b"from the younger");
    network.run(TURN);
    assert_eq!([0, 1, 2].map(|at| network.nodes[at].cluster.batches.len()), [0, 1, 0]);
}

#[test]
fn noise_is_ignored() {
    let (mut network, mut random) = (pair(), fastrand::Rng::with_seed(1));
    for _ in 0..5000 {
        let (from, data) = (server_id("a"), vec![random.u8(..); random.usize(..9)]);
        let (whole_len, offset) = (random.usize(..12), random.usize(..4));
        let mut bytes = Vec::new();
        Frame { kind: Kind::Hello, from, shard: 0, whole_len, offset, data: &data[..] }
            .encode(&mut bytes);
        bytes[0] = random.u8(..10);
        bytes.truncate(random.usize(..40));
        network.nodes[1].inbox.frames.push(bytes.into());
    }
    network.run(TURN);
    assert_eq!(network.nodes[1].cluster.servers().count(), 2);
    assert!(network.nodes[1].cluster.next_letter().is_none());
}
