//! S2 in every mode, with nats-server reading what midge writes and the reverse.

use super::{Linked, STORED, Settings, across, readings};
use crate::support::{KIB, Kind, Server, Toward, pattern};

const MIDGE: Kind = Kind::Midge(2);

fn linked(hub: Kind, leaf: Kind, hubs: &str, leafs: &str) -> Linked {
    let [hubs, leafs] = [hubs, leafs].map(|mode| match mode {
        "s2_uncompressed" => STORED.into(),
        _ => format!("compression: {mode}"),
    });
    Linked::start(hub, leaf, Settings { hub: &hubs, remote: &leafs, ..Settings::default() })
}

fn expect_mode(server: &Server, mode: &str) {
    server.expect_page("/leafz", |page| page["leafs"][0]["compression"] == mode);
}

#[test]
fn every_level_is_understood_both_ways_and_saves_what_it_should() {
    let mut payloads: Vec<_> =
        [0, 1, 70, 5 * KIB, 40 * KIB, 150 * KIB].map(|size| readings(size, size)).into();
    payloads.extend((0..200).map(|seed| readings(seed, 100)));
    // Long repeats, which S2 spells as Snappy does not.
    payloads.extend([vec![b'x'; 70 * KIB], pattern(70 * KIB)]);
    let plain: usize = payloads.iter().map(Vec::len).sum();

    let (mut sizes, mut chunk_sizes) = (Vec::new(), Vec::new());
    for (mode, midge_is_hub) in
        [("s2_uncompressed", true), ("s2_fast", false), ("s2_better", true), ("s2_best", false)]
    {
        let [hub, leaf] =
            if midge_is_hub { [MIDGE, Kind::NatsServer] } else { [Kind::NatsServer, MIDGE] };
        let Linked { hub, leaf, relay, .. } = &linked(hub, leaf, mode, mode);
        for (from, to) in [(hub, leaf), (leaf, hub)] {
            let (mut writer, mut reader) = across(from, to);
            payloads.iter().for_each(|payload| _ = writer.publish("data", payload));
            payloads.iter().for_each(|payload| assert!(reader.message().payload == *payload));
            expect_mode(from, mode);
        }
        assert_eq!(relay.dials(), 1);
        let (ours, theirs, toward) =
            if midge_is_hub { (hub, leaf, Toward::Dialler) } else { (leaf, hub, Toward::Acceptor) };
        sizes.push(relay.bytes(toward));

        // Timing decides how traffic falls into chunks, so levels are compared by a single one.
        let (mut writer, mut reader) = across(ours, theirs);
        let before = relay.bytes(toward);
        writer.publish("data", readings(0, 15 * KIB));
        reader.message();
        chunk_sizes.push(relay.bytes(toward) - before);
    }
    assert!(sizes[0] > plain && sizes[1..].iter().all(|&size| size < plain / 3), "{sizes:?}");
    assert!(chunk_sizes[3] < chunk_sizes[1], "{chunk_sizes:?}");
}

#[test]
fn the_two_modes_decide_what_each_side_writes() {
    for (hubs, leafs, at_hub, at_leaf) in [
        ("off", "s2_fast", "off", "off"),
        ("s2_fast", "off", "off", "off"),
        ("accept", "accept", "off", "off"),
        ("accept", "s2_better", "s2_better", "s2_better"),
        ("s2_uncompressed", "s2_fast", "s2_uncompressed", "s2_fast"),
    ] {
        for (hub, leaf) in [(MIDGE, Kind::NatsServer), (Kind::NatsServer, MIDGE)] {
            eprintln!("=== {hub:?} {hubs}, {leaf:?} {leafs}");
            let is_hub = matches!(hub, Kind::Midge(_));
            let Linked { hub, leaf, relay, .. } = &linked(hub, leaf, hubs, leafs);
            across(hub, leaf);
            across(leaf, hub);
            if is_hub {
                expect_mode(hub, at_hub)
            } else {
                expect_mode(leaf, at_leaf)
            }
            assert_eq!(relay.record(Toward::Dialler).contains("S2sTwO"), at_hub != "off");
        }
    }
}

#[test]
fn auto_follows_the_round_trip() {
    let auto = r#"compression: {mode: s2_auto, rtt_thresholds: ["300ms", "1h"]}"#;
    let settings = Settings {
        both: "ping_interval: \"100ms\", ping_max: 1000",
        hub: auto,
        ..Settings::default()
    };
    let Linked { hub, leaf, relay, .. } = &Linked::start(MIDGE, Kind::NatsServer, settings);
    let (mut writer, mut reader) = across(hub, leaf);
    expect_mode(hub, "s2_uncompressed");
    relay.slow_to(100);
    expect_mode(hub, "s2_fast");
    writer.publish("data", readings(1, 1000));
    relay.mend();
    assert!(reader.message().payload == readings(1, 1000));
    expect_mode(hub, "s2_uncompressed");
}
