//! Routes and gateways that are slow, frozen or silent, each held to its own block's settings.

use super::shapes::{SHAPES, Shape};
use crate::support::links::{Port, settle, start};
use crate::support::{Connection, KIB, Kind, MIB, Relay, Server, number_in, numbered};

/// A midge that dials nats-server through a relay.
struct Pair {
    ours: Server,
    theirs: Server,
    relay: Relay,
    _port: Port,
}

impl Pair {
    /// `top` and `keys` go at the top of midge's file, and in its block.
    fn start(shape: Shape, top: &str, keys: &str) -> Self {
        eprintln!("=== {shape:?} with {keys:?}");
        let port = Port::reserve();
        let relay = Relay::to(port.address);
        // Or a second dial could go round the relay.
        let block = shape.listening(&port).replace('}', &format!(", advertise: '{relay}'}}"));
        let theirs = start(Kind::NatsServer, &block);
        let ours = start(Kind::Midge(2), &format!("{top}\n{}", shape.dialling(&relay, keys)));
        shape.expect_peers(&ours, 1);
        Self { ours, theirs, relay, _port: port }
    }

    /// A writer on midge, and a reader beyond the relay.
    fn ends(&self) -> (Connection, Connection) {
        let (mut writer, mut reader) = (self.ours.client(), self.theirs.client());
        settle(&mut writer, reader.send("SUB data 1\r\n"));
        (writer, reader)
    }
}

/// What the log and `/varz` call such a link.
fn words(shape: Shape) -> [&'static str; 2] {
    match shape {
        Shape::Routes => ["Router", "routes"],
        Shape::Gateways => ["Gateway", "gateways"],
    }
}

fn flood(writer: &mut Connection, count: usize) {
    (0..count).for_each(|number| _ = writer.publish("data", numbered(number, 64 * KIB)));
}

#[test]
fn a_missed_write_deadline_closes_a_link_that_takes_nothing_or_is_not_to_be_retried() {
    for (shape, policy) in SHAPES.into_iter().flat_map(|it| [(it, "retry"), (it, "close")]) {
        let keys = format!("write_deadline: '500ms', write_timeout: {policy}");
        let pair = Pair::start(shape, "write_deadline: '1h'", &keys);
        let (mut writer, _reader) = pair.ends();
        if policy == "retry" {
            pair.relay.freeze()
        } else {
            pair.relay.slow_to(MIB)
        }
        flood(&mut writer, 128);
        let [noun, _] = words(shape);
        pair.ours.expect_log("Slow Consumer Detected: WriteDeadline of 500ms exceeded");
        pair.ours.expect_log(&format!("{noun} connection closed: Slow Consumer (Write Deadline)"));
    }
}

#[test]
fn a_saturated_link_outlasts_its_write_deadline_and_loses_nothing() {
    for shape in SHAPES {
        let pair = Pair::start(shape, "", "write_deadline: '1s'");
        let (mut writer, mut reader) = pair.ends();
        let dials = pair.relay.dials();
        pair.relay.slow_to(2 * MIB);
        flood(&mut writer, 192);
        pair.ours.expect_log("Slow Consumer Detected: WriteDeadline of 1s exceeded");
        pair.relay.mend();
        (0..192).for_each(|number| assert_eq!(number_in(&reader.message()), number));
        assert_eq!(pair.relay.dials(), dials);
    }
}

#[test]
fn a_frozen_link_is_cut_off_at_max_pending_while_others_are_served() {
    for shape in SHAPES {
        let pair = Pair::start(shape, "max_pending: 4MB", "write_deadline: '1h'");
        let ((mut writer, far), mut near) = (pair.ends(), pair.ours.client());
        near.send("SUB data 1\r\n").sync();
        pair.relay.freeze();
        for _ in 0..40 {
            flood(&mut writer, 4);
            (0..4).for_each(|number| assert_eq!(number_in(&near.message()), number));
        }
        let [noun, field] = words(shape);
        pair.ours.expect_log(&format!("{noun} connection closed: Slow Consumer (Pending Bytes)"));
        assert_eq!(pair.ours.varz()["slow_consumer_stats"][field], 1);

        drop(far);
        pair.relay.cut();
        pair.relay.mend();
        settle(&mut writer, &mut pair.theirs.client());
    }
}

#[test]
fn a_silent_peer_is_found_stale_and_dialled_again() {
    for shape in SHAPES {
        let pair = Pair::start(shape, "ping_interval: '500ms'", "");
        pair.relay.freeze();
        let [noun, field] = words(shape);
        pair.ours.expect_log(&format!("{noun} connection closed: Stale Connection"));
        shape.expect_peers(&pair.ours, 0);
        assert!(pair.ours.varz()["stale_connection_stats"][field].as_u64() > Some(0));
        pair.relay.mend();
        shape.expect_peers(&pair.ours, 1);
    }
}
