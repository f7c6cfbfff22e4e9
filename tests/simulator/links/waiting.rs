//! A route with lanes whose peer, played here, leaves a connection unread while it reads another.

use std::time::Duration;

use fastrand::Rng;

use super::client::Client;
use super::server::Server;
use crate::links::exchange::Opening;
use crate::options::links::spec::Kind;
use crate::simulator::network::{Clock, Stream};

const CONFIG: &str = "max_payload: 1KB, max_pending: 64KB, no_system_account: true
    cluster {name: C, listen: '127.0.0.1:6222', pool_size: -1, lanes: 1GB}";
const STEP: Duration = Duration::from_millis(50);

struct Rig {
    server: Server,
    clock: Clock,
    random: Rng,
}

impl Rig {
    fn new() -> Self {
        let (clock, mut random) = (Clock::default(), Rng::with_seed(1));
        Self { server: Server::start(0, CONFIG, &clock, &mut random), clock, random }
    }

    /// A main connection for lane zero. Its socket holds a few thousand bytes.
    fn join(&mut self, lane: u64) -> Stream {
        let (opening, peer) = (Opening::Accepted(Kind::Route), ([127, 0, 0, 2], 50_000).into());
        let wire = self.server.place(opening, peer, 4000, &mut self.random);
        let names = r#""server_id":"S","server_name":"S","midge_lanes":true"#;
        send(&wire, "CONNECT {\"name\":\"S\",\"cluster\":\"C\"}\r\n");
        send(&wire, &format!("INFO {{{names},\"midge_lane\":{lane}}}\r\n"));
        self.pass(1);
        wire
    }

    fn pass(&mut self, steps: u32) {
        for _ in 0..steps {
            while self.server.shards.move_all(&mut self.random) {
                self.server.run_errands();
            }
            self.clock.skip_to(self.clock.tick() + STEP);
        }
    }
}

fn send(wire: &Stream, text: &str) {
    wire.borrow_mut().to_server.extend(text.bytes());
}

#[test]
fn a_connection_that_waits_says_so_until_its_turn_comes() {
    let mut rig = Rig::new();
    let [main, first, second] = [0, 1, 2].map(|lane| rig.join(lane));
    let oks = |wire: &Stream| {
        let sent = Vec::from(std::mem::take(&mut wire.borrow_mut().to_client));
        String::from_utf8(sent).unwrap().matches("+OK\r\n").count()
    };
    send(&main, "RUN 1\r\nWAIT 1\r\nRUN 2\r\n");
    send(&second, "BEGIN\r\nEND\r\n");
    rig.pass(40);
    assert!(matches!([&main, &first, &second].map(oks), [6..=8, 0, 6..=8]));
    send(&first, "BEGIN\r\nEND\r\n");
    rig.pass(40);
    assert!(matches!([&main, &first, &second].map(oks), [..=2, 0, ..=2]));
}

#[test]
fn publishers_wait_for_a_peer_that_says_so_and_not_for_one_that_is_frozen() {
    let is_up = [true, false].map(|says_so| {
        let mut rig = Rig::new();
        let main = rig.join(0);
        send(&main, "RS+ $G a\r\n");
        let writer = Client::new(0, rig.server.shards.connect(usize::MAX));
        rig.pass(1);
        (0..10_000).for_each(|number| writer.publish("a", "", 0, number));
        for _ in 0..20 {
            send(&main, if says_so { "+OK\r\n" } else { "" });
            rig.pass(5);
        }
        !rig.server.links().is_empty()
    });
    assert_eq!(is_up, [true, false]);
}
