//! Subscribers that read slowly or not at all, and the publishers that feed them.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use serde_json::json;

use crate::support::{
    Connection, KIB, Kind, Launch, MIB, assert_fields, eventually, number_in, numbered, on_each,
    on_every_server,
};

/// Well beyond what the kernel buffers for one socket, which is 4 MiB as a rule.
const FLOOD: usize = 16 * MIB;
const SIZE: usize = 64 * KIB;
const COUNT: usize = FLOOD / SIZE;

fn flood(writer: &mut Connection, subject: &str) {
    for number in 0..COUNT {
        writer.publish(subject, numbered(number, SIZE));
    }
    writer.sync();
}

#[test]
fn a_subscriber_that_never_reads_is_cut_off_and_its_neighbours_lose_nothing() {
    for (config, notice) in [
        ("max_pending: 2MB, write_deadline: '1h'", "MaxPending of 2097152 Exceeded"),
        ("write_deadline: '500ms'", "WriteDeadline of 500ms exceeded"),
    ] {
        on_every_server(config, |server| {
            let [mut writer, mut reader] = server.clients();
            let mut stuck = server.narrow_client();
            stuck.send("SUB a 1\r\n").sync();
            reader.send("SUB a 1\r\n").sync();
            for number in 0..COUNT {
                writer.publish("a", numbered(number, SIZE));
                assert_eq!(number_in(&reader.message()), number);
            }

            let line = server.expect_log(&format!("Slow Consumer Detected: {notice}"));
            assert!(line.contains(&format!("cid:{}", stuck.info["client_id"])), "{line}");
            stuck.expect_close_after_backlog();
            server.expect_count("connections", 2);
            assert_eq!(server.varz()["slow_consumers"], 1);
            writer.sync();
            reader.sync();
        });
    }
}

#[test]
fn a_backlog_within_the_limits_waits_for_its_reader() {
    on_every_server("write_deadline: '1h'", |server| {
        let (mut writer, mut late) = (server.client(), server.narrow_client());
        late.send("SUB a 1\r\n").sync();
        flood(&mut writer, "a");
        server.expect_serving();
        for number in 0..COUNT {
            assert!(late.message().payload == numbered(number, SIZE), "message {number}");
        }
        late.sync();
    });
}

#[test]
fn a_client_that_floods_itself_is_cut_off() {
    // Not nats-server, which keeps such a connection open until the write deadline.
    on_each([Kind::Midge(1)], "max_pending: 2MB, write_deadline: '1h'", |server| {
        let mut client = server.narrow_client();
        client.send("SUB a 1\r\n").sync();
        let publish = format!("PUB a {SIZE}\r\n{}\r\n", ".".repeat(SIZE));
        eventually("the server to hang up", || client.try_send(&publish).is_err());
        server.expect_count("slow_consumers", 1);
    });
}

#[test]
fn a_fast_publisher_is_held_back_so_that_a_slow_reader_loses_nothing() {
    slow_reader_loses_nothing(16 * MIB, 32 * KIB);
}

#[test]
fn a_slow_reader_loses_nothing_with_a_small_max_pending() {
    slow_reader_loses_nothing(MIB, KIB);
}

#[test]
fn a_slow_reader_loses_nothing_with_a_max_pending_of_four_messages() {
    slow_reader_loses_nothing(64 * KIB, 16 * KIB);
}

fn slow_reader_loses_nothing(max_pending: usize, size: usize) {
    let config = format!("max_pending: {max_pending}, max_payload: {size}");
    on_each([Kind::Midge(1), Kind::Midge(3)], &config, |server| {
        let (mut writer, mut reader) = (server.client(), server.narrow_client());
        reader.send("SUB a 1\r\nSUB end 2\r\n").sync();
        let pause_ms = Arc::new(AtomicU64::new(1));
        let readers_pause_ms = pause_ms.clone();
        let reading = thread::spawn(move || {
            for number in 0.. {
                let message = reader.message();
                if message.subject == "end" {
                    return number;
                }
                assert_eq!(number_in(&message), number);
                if (number * size).is_multiple_of(32 * KIB) {
                    // This is what makes it slow.
                    thread::sleep(Duration::from_millis(readers_pause_ms.load(Relaxed)));
                }
            }
            unreachable!()
        });

        let mut sent = 0;
        let mut send = |bytes: usize| {
            for _ in 0..bytes / size {
                writer.publish("a", numbered(sent, size));
                sent += 1;
            }
        };
        eventually("the publisher to be held back", || {
            send(FLOOD / 2);
            // On a busy machine the server may be the slower of the two.
            pause_ms.store(8.min(pause_ms.load(Relaxed) * 2), Relaxed);
            server.varz()["stalled_clients"] != 0
        });
        pause_ms.store(1, Relaxed);
        send(FLOOD / 2);
        writer.publish("end", "").sync();
        assert_eq!(reading.join().unwrap(), sent);
        assert_eq!(server.varz()["slow_consumers"], 0);
    });
}

#[test]
fn no_fast_producer_stall_drops_messages_instead() {
    let config = "no_fast_producer_stall: true, max_pending: 2MB, write_deadline: '1h'";
    on_every_server(config, |server| {
        let (mut writer, mut late) = (server.client(), server.narrow_client());
        late.send("SUB a 1\r\n").sync();
        flood(&mut writer, "a");

        let numbers: Vec<usize> = late.messages().iter().map(number_in).collect();
        assert!(numbers.is_sorted_by(|a, b| a < b), "{numbers:?}");
        assert!((MIB / SIZE..COUNT).contains(&numbers.len()), "{numbers:?}");
        assert_fields(&server.varz(), json!({"stalled_clients": 0, "slow_consumers": 0}));
        writer.publish("a", "again");
        late.expect("MSG a 1 5\r\nagain\r\n");
    });
}

#[test]
fn subscribers_that_never_read_cost_no_more_than_max_pending_each() {
    const STUCK: usize = 6;
    for stall in ["no_fast_producer_stall: false", "no_fast_producer_stall: true"] {
        let config = format!("max_pending: 2MB, write_deadline: '1h', {stall}");
        on_each([Kind::Midge(1), Kind::Midge(3)], &config, |server| {
            let mut writer = server.client();
            let mut stuck = [(); STUCK].map(|()| server.narrow_client());
            for (index, client) in stuck.iter_mut().enumerate() {
                client.send(format!("SUB own.{index} 1\r\nSUB all 2\r\n")).sync();
            }
            let before = server.process.peak_memory();
            for index in 0..STUCK {
                flood(&mut writer, &format!("own.{index}"));
                flood(&mut writer, "all");
            }
            // The rest is for buffers that the server had yet to touch.
            let growth = server.process.peak_memory() - before;
            assert!(growth < STUCK * 2 * MIB + 24 * MIB, "grew by {} MiB", growth / MIB);
            server.expect_serving();
        });
    }
}

#[test]
fn endless_input_does_not_grow_the_server() {
    let error_maker = format!("PUB $NRG.{} 0\r\n\r\n", "x".repeat(1000));
    for (start, again) in [("PING", "x"), ("SUB", " "), ("CONNECT", "\t"), ("", &error_maker)] {
        eprintln!("{start:?}, then {again:.20} for ever");
        let launch = Launch::of(Kind::Midge(2)).config("max_pending: 1MB, write_deadline: '2s'");
        let server = launch.start();
        let mut client = server.narrow_client();
        let before = server.process.peak_memory();
        let chunk = again.repeat(MIB / again.len());
        client.send(start);
        // The server may put up with it or hang up.
        let _ = (0..64).try_for_each(|_| client.try_send(&chunk));
        server.expect_serving();
        let growth = server.process.peak_memory() - before;
        assert!(growth < 24 * MIB, "grew by {} MiB", growth / MIB);
    }
}

#[test]
fn a_burst_that_many_subscriptions_multiply_loses_nothing() {
    const SUBSCRIPTIONS: usize = 10;
    on_each([Kind::Midge(1), Kind::Midge(2)], "max_pending: 4MB", |server| {
        let [mut writer, mut reader] = server.clients();
        (0..SUBSCRIPTIONS).for_each(|sid| _ = reader.send(format!("SUB a {sid}\r\n")));
        reader.sync();
        let burst = format!("PUB a {KIB}\r\n{}\r\n", ".".repeat(KIB)).repeat(1000);
        let writing = thread::spawn(move || _ = writer.send(burst).sync());
        (0..1000 * SUBSCRIPTIONS).for_each(|_| assert_eq!(reader.message().payload.len(), KIB));
        writing.join().unwrap();
    });
}

#[test]
fn offers_that_nobody_takes_are_spread_over_turns() {
    let server = Launch::of(Kind::Midge(1)).monitored().start();
    let mut client = server.client_with(json!({"echo": false}));
    client.send((0..2000).map(|sid| format!("SUB a {sid}\r\n")).collect::<String>()).sync();
    let before = server.per_shard::<u64>("turns")[0];
    client.send("PUB a 0\r\n\r\n".repeat(2000)).sync();
    assert!(server.per_shard::<u64>("turns")[0] - before > 40);
}

#[test]
fn stripped_headers_are_not_kept_for_a_subscriber_that_never_reads() {
    let server = Launch::of(Kind::Midge(1)).config("write_deadline: '1h'").start();
    let (mut writer, stuck) = (server.client(), Connection::open_narrow(server.address));
    let mut stuck = stuck.connect(json!({"headers": false, "no_responders": false}));
    stuck.send("SUB a 1\r\n").sync();
    let before = server.process.peak_memory();
    let headers = format!("NATS/1.0\r\nA: {}\r\n\r\n", "h".repeat(900 * KIB));
    let body = headers.clone() + &".".repeat(64 * KIB);
    let frame = format!("HPUB a {} {}\r\n{body}\r\n", headers.len(), body.len());
    (0..200).for_each(|_| _ = writer.send(&frame));
    writer.sync();
    assert!(server.process.peak_memory() - before < 40 * MIB);
}

#[test]
fn a_publisher_is_not_stale_for_being_held_back() {
    let config = "max_pending: 4MB, ping_interval: '500ms', ping_max: 4, write_deadline: '1h'";
    let server = Launch::of(Kind::Midge(2)).config(config).monitored().start();
    let (mut writer, mut stuck) = (server.client(), server.narrow_client());
    stuck.send("SUB a 1\r\n").sync();
    // The subscriber keeps itself alive, and the publisher writes without reading.
    let chatter = thread::spawn(move || {
        while stuck.try_send("PUB alive 0\r\n\r\n").is_ok() {
            thread::sleep(Duration::from_millis(50));
        }
    });
    flood(&mut writer, "a");
    chatter.join().unwrap();
    assert_fields(&server.varz(), json!({"stale_connections": 0, "slow_consumers": 1}));
}

#[test]
fn a_closing_client_that_does_not_read_frees_its_seat_at_once() {
    on_every_server("max_connections: 2, write_deadline: '30s'", |server| {
        let (mut writer, mut stuck) = (server.client(), server.narrow_client());
        stuck.send("SUB a 1\r\n").sync();
        flood(&mut writer, "a");
        stuck.send("NONSENSE\r\n");
        server.expect_count("connections", 1);
        server.client().sync();
    });
}
