//! Clients must not be able to tell that there are shards.
//!
//! Once a client can know that an operation was handled, whatever anyone does next comes after it.
//! Two shards hide most mistakes, so these use more. nats-server, which has none, shows that the
//! tests ask nothing unfair.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::support::{
    Connection, KIB, Kind, MIB, Message, Server, eventually, number_in, numbered, on_each,
};

const ROUNDS: usize = 500;

fn across_shards(config: &str, test: impl Fn(&mut Server)) {
    on_each([Kind::NatsServer, Kind::Midge(3), Kind::Midge(7)], config, test);
}

/// Plays many rounds on three clients, each time in another cast, amid unrelated traffic.
fn in_rounds(play: impl Fn([&mut Connection; 3], usize)) {
    across_shards("", |server| {
        let mut clients = server.clients::<3>();
        let [mut talker, mut listener] = server.clients();
        listener.send("SUB noise 1\r\n").sync();
        let noise = || {
            talker.send("PUB noise 0\r\n\r\n".repeat(20));
            listener.expect("MSG noise 1 0\r\n\r\n".repeat(20));
        };
        let mut random = fastrand::Rng::with_seed(7);
        repeating(noise, || {
            for round in 0..ROUNDS {
                random.shuffle(&mut clients);
                play(clients.each_mut(), round);
                // nats-server frees a spent sid only after the delivery, in the publisher's time.
                for client in &mut clients {
                    client.sync();
                }
            }
        });
    });
}

/// Does `background` again and again for as long as `foreground` runs.
fn repeating(mut background: impl FnMut() + Send, foreground: impl FnOnce()) {
    struct StopOnDrop<'a>(&'a AtomicBool);
    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    let stop = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.load(Ordering::Relaxed) {
                background();
            }
        });
        let _stop = StopOnDrop(&stop);
        foreground();
    });
}

#[test]
fn a_subscription_confirmed_by_a_pong_gets_the_next_publish() {
    in_rounds(|[reader, writer, _], round| {
        reader.send(format!("SUB s.{round} 1\r\n")).sync();
        writer.publish(&format!("s.{round}"), "").sync();
        reader.send("UNSUB 1\r\n").expect(format!("MSG s.{round} 1 0\r\n\r\n")).sync();
    });
}

#[test]
fn a_subscription_known_by_hearsay_causes_no_false_no_responders() {
    in_rounds(|[responder, relay, requester], round| {
        relay.send("SUB ready 1\r\nUNSUB 1 1\r\n").sync();
        requester.send("SUB go 1\r\nUNSUB 1 1\r\nSUB inbox 2\r\nUNSUB 2 1\r\n").sync();
        let queue = ["", "q"][round % 2];
        responder.send(format!("SUB ask.{round} {queue} 1\r\nUNSUB 1 1\r\nPUB ready 0\r\n\r\n"));
        relay.expect("MSG ready 1 0\r\n\r\n").publish("go", "");
        requester.expect("MSG go 1 0\r\n\r\n").send(format!("PUB ask.{round} inbox 0\r\n\r\n"));
        requester.sync();
        responder.expect(format!("MSG ask.{round} 1 inbox 0\r\n\r\n")).publish("inbox", "");
        requester.expect("MSG inbox 2 0\r\n\r\n");
    });
}

/// nats-server has this only by the odds, so it is left out.
#[test]
fn a_newcomer_comes_after_input_that_nobody_has_confirmed() {
    // It keeps the resident's shard busy for longer than a newcomer takes to connect.
    let chore = "PUB n 0\r\n\r\n".repeat(1000);
    on_each([Kind::Midge(3), Kind::Midge(7)], "", |server| {
        for _ in 0..20 {
            let mut resident = server.client();
            resident.send(format!("{chore}SUB ask 1\r\n"));
            server.client().send("SUB inbox 1\r\nPUB ask inbox 0\r\n\r\nUNSUB 1\r\n").sync();
            resident.expect("MSG ask 1 inbox 0\r\n\r\n");

            resident.send(format!("{chore}UNSUB 1\r\n"));
            let mut newcomer = server.client();
            newcomer.send("SUB inbox 1\r\nPUB ask inbox 0\r\n\r\nUNSUB 1\r\n");
            assert!(newcomer.next().starts_with(b"HMSG inbox 1 "), "there are no responders");
        }
    });
}

#[test]
fn a_reply_finds_an_inbox_made_in_the_same_write_as_the_request() {
    in_rounds(|[requester, responder, _], round| {
        responder.send("SUB ask 1\r\nUNSUB 1 1\r\n").sync();
        requester.send(format!("SUB in.{round} 1\r\nUNSUB 1 1\r\nPUB ask in.{round} 0\r\n\r\n"));
        let inbox = responder.message().reply.unwrap();
        responder.publish(&inbox, "");
        requester.expect(format!("MSG in.{round} 1 0\r\n\r\n"));
    });
}

#[test]
fn a_new_wildcard_subscription_misses_nothing_after_its_first_message() {
    across_shards("", |server| {
        let [mut writer, mut reader] = server.clients();
        // Half of the stream is bound for the reader's shard already, which invites a gap.
        reader.send("SUB s.0 old\r\n").sync();
        let mut next = 0;
        let stream = || {
            for number in next..next + 20 {
                writer.publish(&format!("s.{}", number % 2), numbered(number, 0));
            }
            next += 20;
            writer.sync();
        };
        repeating(stream, || {
            for sid in (0..ROUNDS / 2).map(|round| round.to_string()) {
                reader.send(format!("SUB s.* {sid}\r\nUNSUB {sid} 6\r\n"));
                let messages = std::iter::repeat_with(|| reader.message()).take(1_000_000);
                let new = messages.filter(|message| message.sid == sid).take(6);
                let numbers: Vec<usize> = new.map(|message| number_in(&message)).collect();
                assert_eq!(numbers, Vec::from_iter(numbers[0]..numbers[0] + 6));
            }
        });
    });
}

#[test]
fn a_publish_known_through_a_third_party_beats_the_unsub() {
    in_rounds(|[writer, witness, reader], _| {
        reader.send("SUB data 1\r\n").sync();
        witness.send("SUB done 1\r\nUNSUB 1 1\r\n").sync();
        writer.send("PUB data 0\r\n\r\nPUB done 0\r\n\r\n");
        witness.expect("MSG done 1 0\r\n\r\n");
        reader.send("UNSUB 1\r\nPING\r\n").expect("MSG data 1 0\r\n\r\nPONG\r\n");
    });
}

#[test]
fn a_publish_arrives_before_one_that_it_caused() {
    in_rounds(|[first, second, reader], round| {
        reader.send("SUB log 1\r\nUNSUB 1 2\r\n").sync();
        if round % 2 == 0 {
            first.publish("log", "cause").sync();
        } else {
            second.send("SUB go 1\r\nUNSUB 1 1\r\n").sync();
            first.send("PUB log 5\r\ncause\r\nPUB go 0\r\n\r\n");
            second.expect("MSG go 1 0\r\n\r\n");
        }
        second.publish("log", "effect");
        reader.expect("MSG log 1 5\r\ncause\r\nMSG log 1 6\r\neffect\r\n");
    });
}

#[test]
fn each_publishers_messages_keep_their_order_across_subjects_and_sizes() {
    const EACH: usize = 4000;
    across_shards("", |server| {
        let (writers, readers) = (server.clients::<3>(), server.clients::<3>());
        let readers = readers.map(|mut reader| {
            reader.send("SUB *.even 1\r\nSUB *.odd.> 2\r\n").sync();
            reader
        });
        thread::scope(|scope| {
            for (id, mut writer) in writers.into_iter().enumerate() {
                scope.spawn(move || {
                    for number in 0..EACH {
                        let subject = format!("{id}.{}", ["even", "odd.x"][number % 2]);
                        let size = if number % 97 == 0 { 70 * KIB } else { number % 200 };
                        writer.publish(&subject, numbered(number, size));
                    }
                    writer.sync();
                });
            }
            for mut reader in readers {
                scope.spawn(move || {
                    let mut next = [0; 3];
                    for _ in 0..3 * EACH {
                        let message = reader.message();
                        let id: usize = message.subject[..1].parse().unwrap();
                        assert_eq!(number_in(&message), next[id], "from publisher {id}");
                        next[id] += 1;
                    }
                    reader.sync();
                });
            }
        });
    });
}

#[test]
fn a_publisher_that_disconnects_at_once_loses_nothing() {
    across_shards("", |server| {
        let mut readers = server.clients::<3>();
        for reader in &mut readers {
            reader.send("SUB s.* 1\r\n").sync();
        }
        for round in 0..100 {
            let (count, size) = [(1, 0), (50, 10), (10, 40 * KIB)][round % 3];
            let mut writer = server.dial();
            writer.send("CONNECT {\"verbose\":false}\r\n");
            for number in 0..count {
                writer.publish(&format!("s.{number}"), numbered(number, size));
            }
            drop(writer);
            for reader in &mut readers {
                for number in 0..count {
                    assert_eq!(number_in(&reader.message()), number);
                }
            }
        }
    });
}

#[test]
fn a_queue_group_is_shared_by_member_and_not_by_shard() {
    across_shards("", |server| {
        let mut clients = server.clients::<3>();
        for (client, members) in clients.iter_mut().zip([1, 5, 2]) {
            for sid in 0..members {
                client.send(format!("SUB jobs q {sid}\r\n")).sync();
            }
        }
        for writer in 0..3 {
            publish_jobs(&mut clients[writer], 0..8000);
            let mut by_client = [const { Vec::new() }; 3];
            for index in [writer, (writer + 1) % 3, (writer + 2) % 3] {
                by_client[index] = clients[index].messages();
            }
            for (messages, members) in by_client.iter().zip([1, 5, 2]) {
                for sid in (0..members).map(|sid: usize| sid.to_string()) {
                    // A fair draw has a standard deviation of 30.
                    let share = messages.iter().filter(|message| message.sid == sid).count();
                    assert!((750..1250).contains(&share), "a member of {members} got {share}");
                }
            }
            assert_each_once(by_client.concat(), 8000);
        }
    });
}

#[test]
fn a_job_for_a_member_that_is_spent_goes_to_one_that_stays() {
    in_rounds(|[writer, spent, stayer], _| {
        stayer.send("SUB jobs q 1\r\n").sync();
        spent.send("SUB jobs q 1\r\nUNSUB 1 1\r\nSUB jobs q 2\r\nUNSUB 2 2\r\n").sync();
        publish_jobs(writer, 0..20);
        writer.sync();
        let mut jobs = spent.send("UNSUB 1\r\nUNSUB 2\r\n").messages();
        assert!(jobs.len() <= 3, "{jobs:?}");
        jobs.extend((jobs.len()..20).map(|_| stayer.message()));
        stayer.send("UNSUB 1\r\n").sync();
        assert_each_once(jobs, 20);
    });
}

#[test]
fn a_job_for_a_member_that_has_left_goes_to_one_that_stays() {
    across_shards("", |server| {
        let [mut writer, mut stayer, mut leavers @ ..] = server.clients::<5>();
        stayer.send("SUB jobs q 1\r\n").sync();
        let (mut sent, mut jobs) = (0, Vec::new());
        let stream = || {
            publish_jobs(&mut writer, sent..sent + 20);
            sent += 20;
            writer.sync();
        };
        repeating(stream, || {
            for round in 0..ROUNDS {
                let leaver = &mut leavers[round % 3];
                jobs.push(leaver.send("SUB jobs q 1\r\nSUB * q 2\r\n").message());
                jobs.extend(leaver.send("UNSUB 1\r\nUNSUB 2\r\n").messages());
            }
        });
        jobs.extend((jobs.len()..sent).map(|_| stayer.message()));
        stayer.sync();
        assert_each_once(jobs, sent);
    });
}

#[test]
fn every_way_of_closing_withdraws_interest_from_every_shard() {
    type Ending = fn(Connection, &Server) -> Option<Connection>;
    fn after(mut client: Connection, input: &str) -> Option<Connection> {
        client.send(input);
        Some(client)
    }
    // A client that the server is to close is handed back, so that its own end stays open.
    let endings: [(&str, &str, Ending); 9] = [
        ("close", "", |_, _| None),
        ("reset", "", |client, _| {
            client.reset();
            None
        }),
        ("close within a payload", "", |client, _| after(client, "PUB a 9\r\nhalf").and(None)),
        ("unknown operation", "", |client, _| after(client, "OOPS\r\n")),
        ("bad arguments", "", |client, _| after(client, "SUB a\r\n")),
        ("payload too large", "", |client, _| after(client, "PUB a 99999999\r\n")),
        ("stale", "ping_interval: '600ms'", |client, _| Some(client)),
        ("max_pending", "max_pending: 1MB, write_deadline: '2s'", flooded),
        ("write_deadline", "write_deadline: '200ms'", flooded),
    ];
    fn flooded(client: Connection, server: &Server) -> Option<Connection> {
        let mut writer = server.client();
        for _ in 0..32 {
            writer.publish("flood", vec![0; MIB / 2]);
        }
        writer.sync();
        Some(client)
    }

    for (name, config, end) in endings {
        eprintln!("{name}");
        on_each([Kind::NatsServer, Kind::Midge(3)], config, |server| {
            let mut client = server.narrow_client();
            client.send("SUB flood 0\r\nSUB plain 1\r\nSUB wild.> 2\r\nSUB queue q 3\r\n");
            client.send("SUB limited 4\r\nUNSUB 4 100\r\nSUB both q 5\r\nUNSUB 5 100\r\n").sync();
            let _kept = end(client, server);
            server.expect_count("connections", 0);

            for mut requester in server.clients::<3>() {
                requester.send("SUB inbox 1\r\n");
                for subject in ["plain", "wild.card", "queue", "limited", "both"] {
                    eventually(&format!("no responders on {subject}"), || {
                        requester.send(format!("PUB {subject} inbox 0\r\n\r\n"));
                        requester.messages().iter().any(Message::is_no_responders)
                    });
                }
            }
        });
    }
}

fn publish_jobs(writer: &mut Connection, numbers: std::ops::Range<usize>) {
    let publishes: String =
        numbers.map(|number| format!("PUB jobs 9\r\n{number:09}\r\n")).collect();
    writer.send(publishes);
}

#[track_caller]
fn assert_each_once(jobs: Vec<Message>, count: usize) {
    let mut times_delivered = vec![0; count];
    for job in &jobs {
        times_delivered[number_in(job)] += 1;
    }
    let wrong = times_delivered.iter().enumerate().find(|&(_, &times)| times != 1);
    assert_eq!(wrong, None, "a job, and how often it was delivered");
}

#[test]
fn a_burst_to_many_keeps_its_place_among_everything_else() {
    crate::support::on_every_server("", |server| {
        let [mut writer, mut first, mut second, mut third] = server.clients();
        let mut plain =
            server.client_with(serde_json::json!({"headers": false, "no_responders": false}));
        let mut readers =
            [(&mut first, "1"), (&mut second, "1"), (&mut third, "234"), (&mut plain, "5")];
        for (reader, sid) in &mut readers {
            reader.send(format!("SUB a.* {sid}\r\n")).sync();
        }
        readers[0].0.send("SUB b 9\r\n").sync();

        // Sizes on both sides of what is gathered, with other messages in between.
        let body = |number: usize| "x".repeat(if number % 97 == 96 { 5000 } else { number % 300 });
        // The last come unbroken, in bursts long enough to be shared.
        let kind = |number: usize| if number < 1000 { number % 50 } else { 0 };
        let mut input = String::new();
        for number in 0..1500 {
            let (body, size) = (body(number), body(number).len());
            input += &match kind(number) {
                20 => format!("HPUB a.{number} 12 {}\r\nNATS/1.0\r\n\r\n{body}\r\n", size + 12),
                40 => format!("PUB b 0\r\n\r\nPUB a.{number} {size}\r\n{body}\r\n"),
                _ => format!("PUB a.{number} {size}\r\n{body}\r\n"),
            };
        }
        writer.send(input).sync();

        for (index, (reader, sid)) in readers.into_iter().enumerate() {
            for number in 0..1500 {
                let (body, size) = (body(number), body(number).len());
                if index == 0 && kind(number) == 40 {
                    reader.expect("MSG b 9 0\r\n\r\n");
                }
                reader.expect(match kind(number) {
                    20 if index < 3 => format!(
                        "HMSG a.{number} {sid} 12 {}\r\nNATS/1.0\r\n\r\n{body}\r\n",
                        size + 12
                    ),
                    _ => format!("MSG a.{number} {sid} {size}\r\n{body}\r\n"),
                });
            }
            reader.sync();
        }
        assert_eq!(server.varz()["out_msgs"], 6020);
    });
}
