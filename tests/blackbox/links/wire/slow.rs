//! Links that are saturated, frozen or silent.

use std::thread;

use super::{Linked, STORED, Settings, across};
use crate::support::{Connection, KIB, Kind, MIB, Toward, eventually, number_in, numbered};

const MIDGE: Kind = Kind::Midge(2);
const PLAIN: &str = "compression: off";

fn flood(writer: &mut Connection, count: usize, size: usize) {
    (0..count).for_each(|number| _ = writer.publish("data", numbered(number, size)));
}

fn expect_all(reader: &mut Connection, count: usize) {
    (0..count).for_each(|number| assert_eq!(number_in(&reader.message()), number));
}

#[test]
fn a_saturated_link_stays_up_whichever_end_is_midge() {
    // The backlog takes twice as long as either end would wait for a PONG that was behind it.
    let both = r#"ping_interval: "1s", ping_max: 2, write_deadline: "60s""#;
    let settings = Settings { both, hub: STORED, remote: STORED, leaf: "" };
    thread::scope(|scope| {
        for (hub, leaf) in [(MIDGE, Kind::NatsServer), (Kind::NatsServer, MIDGE), (MIDGE, MIDGE)] {
            scope.spawn(move || {
                let Linked { hub, leaf, relay, .. } = &Linked::start(hub, leaf, settings);
                let (mut writer, mut reader) = across(hub, leaf);
                relay.slow_to(2 * MIB);
                // Clients are pinged too, so the writer leaves and the reader keeps answering.
                scope.spawn(move || {
                    flood(&mut writer, 1536, 8 * KIB);
                    // With a PING unread, its close is a reset, which would take the rest along.
                    writer.sync();
                });
                for number in 0..1536 {
                    assert_eq!(number_in(&reader.message()), number);
                    reader.send("PONG\r\n");
                }
                assert_eq!(relay.dials(), 1);
            });
        }
    });
}

#[test]
fn a_lagging_link_holds_its_publisher_back_and_loses_nothing() {
    let settings = Settings { both: "max_pending: 16MB", hub: PLAIN, ..Settings::default() };
    let Linked { hub, leaf, relay, .. } = &Linked::start(MIDGE, Kind::NatsServer, settings);
    let (mut writer, mut reader) = across(hub, leaf);
    relay.slow_to(12 * MIB);
    thread::scope(|scope| {
        scope.spawn(|| flood(&mut writer, 1600, 16 * KIB));
        expect_all(&mut reader, 1600);
    });
    assert!(hub.varz()["stalled_clients"].as_u64() > Some(0));
    assert_eq!(relay.dials(), 1);
}

#[test]
fn a_frozen_link_is_cut_off_at_max_pending_while_others_are_served() {
    let both = r#"max_pending: 4MB, write_deadline: "1h""#;
    let Linked { hub, leaf, relay, .. } = &Linked::start(
        MIDGE,
        Kind::NatsServer,
        Settings { both, hub: PLAIN, ..Settings::default() },
    );
    let (mut writer, _far) = across(hub, leaf);
    let mut near = hub.client();
    near.send("SUB data 1\r\n").sync();
    relay.freeze();
    for _ in 0..40 {
        flood(&mut writer, 16, 16 * KIB);
        expect_all(&mut near, 16);
    }
    hub.expect_log("Slow Consumer Detected: MaxPending of 4194304 Exceeded");
    hub.expect_log("Leafnode connection closed: Slow Consumer (Pending Bytes)");
    assert_eq!(hub.varz()["slow_consumer_stats"]["leafs"], 1);
    hub.expect_leaves(0);

    relay.cut();
    relay.mend();
    across(hub, leaf);
}

#[test]
fn a_missed_write_deadline_closes_a_link_that_takes_nothing_or_is_not_to_be_retried() {
    for (policy, is_frozen, is_hub) in [
        ("retry", true, true),
        ("close", false, true),
        ("retry", true, false),
        ("close", false, false),
    ] {
        let keys = format!("{PLAIN}, write_deadline: \"500ms\", write_timeout: {policy}");
        let settings = Settings { hub: &keys, leaf: &keys, ..Settings::default() };
        let kinds = if is_hub { [MIDGE, Kind::NatsServer] } else { [Kind::NatsServer, MIDGE] };
        let Linked { hub, leaf, relay, .. } = &Linked::start(kinds[0], kinds[1], settings);
        let (ours, theirs) = if is_hub { (hub, leaf) } else { (leaf, hub) };
        let (mut writer, _reader) = across(ours, theirs);
        if is_frozen {
            relay.freeze()
        } else {
            relay.slow_to(MIB)
        }
        flood(&mut writer, 128, 64 * KIB);
        ours.expect_log("Slow Consumer Detected: WriteDeadline of 500ms exceeded");
        ours.expect_log("Leafnode connection closed: Slow Consumer (Write Deadline)");
    }
}

#[test]
fn a_link_that_moves_outlasts_its_write_deadline() {
    let keys = format!("{PLAIN}, write_deadline: \"1s\"");
    let settings = Settings { hub: &keys, ..Settings::default() };
    let Linked { hub, leaf, relay, .. } = &Linked::start(MIDGE, Kind::NatsServer, settings);
    let (mut writer, mut reader) = across(hub, leaf);
    relay.slow_to(2 * MIB);
    flood(&mut writer, 192, 64 * KIB);
    hub.expect_log("Slow Consumer Detected: WriteDeadline of 1s exceeded");
    relay.mend();
    expect_all(&mut reader, 192);
    hub.expect_log("Slow Consumer Recovered");
    assert_eq!(relay.dials(), 1);
}

#[test]
fn a_silent_peer_is_found_stale_and_dialled_again() {
    let settings =
        Settings { both: r#"ping_interval: "400ms""#, hub: PLAIN, ..Settings::default() };
    let Linked { hub, leaf, relay, .. } = &Linked::start(MIDGE, MIDGE, settings);
    eventually("pings to go on", || relay.record(Toward::Acceptor).matches("PONG").count() > 2);
    relay.freeze();
    for server in [hub, leaf] {
        server.expect_log("Leafnode connection closed: Stale Connection");
        server.expect_leaves(0);
        assert!(server.varz()["stale_connection_stats"]["leafs"].as_u64() > Some(0));
    }
    relay.mend();
    hub.expect_leaves(1);
}
