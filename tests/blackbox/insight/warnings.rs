//! Each warning, provoked and where that is quick, cured.

use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Caller, JETSTREAM, Metrics};
use crate::mqtt;
use crate::mqtt::packets::{Publish, Version};
use crate::support::cluster::Cluster;
use crate::support::links::{Port, settle, start};
use crate::support::{
    Confinement, KIB, Kind, Launch, Server, assert_contains, assert_fields, eventually, get,
    on_each, poll,
};

/// With no grace, unless `query` gives one.
#[track_caller]
fn listed(server: &Server, kind: &str, query: &str) -> Vec<Value> {
    let mut warnz = server.monitor(&format!("/warnz?{query}&grace=0"));
    assert!(warnz["counts"][kind].is_u64(), "{warnz}");
    let Value::Array(all) = warnz["warnings"].take() else { panic!("{warnz}") };
    all.into_iter().filter(|warning| warning["kind"] == kind).collect()
}

#[track_caller]
fn counted(server: &Server, kind: &str) -> usize {
    Metrics::of(server, "grace=0").get(&format!("midge_warnings{{kind=\"{kind}\"}}")) as usize
}

/// The warnings of a kind, if there are `count` in the JSON and in the metrics.
#[track_caller]
fn found(server: &Server, kind: &str, count: usize) -> Option<Vec<Value>> {
    Some(listed(server, kind, ""))
        .filter(|all| all.len() == count && counted(server, kind) == count)
}

#[track_caller]
fn expect(server: &Server, kind: &str, count: usize) -> Vec<Value> {
    poll(&format!("{count} of {kind}"), || found(server, kind, count))
}

fn summary(warning: &Value) -> &str {
    warning["summary"].as_str().unwrap()
}

#[test]
fn messages_to_nobody_are_counted_and_sampled() {
    let config = format!("{JETSTREAM}mappings {{ lost: [{{destination: lost, weight: 0%}}] }}");
    for config in [JETSTREAM, &config] {
        on_each([Kind::Midge(1), Kind::Midge(3)], config, |server| {
            let [caller, mut reader, mut writer] = server.clients();
            let mut caller = Caller::over(caller);
            caller.add_stream("S", json!({}));
            caller.store("S", 1);
            reader.send("SUB heard 1\r\n").sync();
            writer.publish("heard", "").sync();
            if config != JETSTREAM {
                writer.publish("lost", "").sync();
            }
            assert!(found(server, "no_interest", 0).is_some());

            // The first four of any second are sampled.
            let long = "x".repeat(500);
            writer.publish("ordres.new", "").publish("_INBOX.secret", "").publish(&long, "");
            writer.send("HPUB with.headers 12 12\r\nNATS/1.0\r\n\r\n\r\n").sync();
            caller.0.send("PUB flood 0\r\n\r\n".repeat(2000)).sync();
            let [warning] = &listed(server, "no_interest", "")[..] else { panic!() };
            assert_eq!(summary(warning), "2,004 messages reached no subscriber and no stream");
            let cut = format!("{}…", &long[..125]);
            let subjects = ["_INBOX.>", "flood", "ordres.new", "with.headers", &cut];
            let subjects = subjects.map(|subject| json!({"account": "$G", "subject": subject}));
            assert_eq!(warning["subjects"], json!(subjects));
            assert_eq!(counted(server, "no_interest"), 1);
            assert_eq!(Metrics::of(server, "").get("midge_no_interest_messages_total"), 2004.0);
        });
    }
}

#[test]
fn what_mqtt_stores_and_what_is_traced_is_not_lost_in_silence() {
    let server = start(Kind::Midge(2), &mqtt::config(""));
    let [mut device] = mqtt::devices(&server, Version::V3, ["meter"]);
    device.publish(&Publish::new("queued", "x").at(1, 1)).expect_ack(0x40, 1);
    device.publish(&Publish::new("retained", "x").retained()).say("a/b", "x").sync();
    let headers = "NATS/1.0\r\nNats-Trace-Dest: report\r\n\r\n";
    let traced = format!("HPUB traced {0} {0}\r\n{headers}\r\n", headers.len());
    assert_eq!(server.client().send("SUB report 1\r\n").send(traced).message().subject, "report");

    let warning = &found(&server, "no_interest", 1).unwrap()[0];
    assert_eq!(warning["subjects"], json!([{"account": "$G", "subject": "a.b"}]));
    assert_contains(summary(warning), "1 message reached");
    assert!(found(&server, "stream_without_consumers", 0).is_some());
}

#[test]
fn a_client_that_does_not_read_is_named_before_it_is_cut_off() {
    let server = start(Kind::Midge(2), "max_pending: 4MB, write_deadline: '1h'");
    let (mut reader, mut writer) = (server.narrow_client(), server.client());
    reader.send("CONNECT {\"name\":\"sloth\",\"verbose\":false}\r\nSUB a 1\r\n").sync();
    let warnings = poll("the reader to lag", || {
        if listed(&server, "near_max_pending", "").is_empty() {
            writer.publish("a", [0; 256 * KIB]).sync();
        }
        found(&server, "near_max_pending", 1)
    });
    assert_fields(&warnings[0], json!({"cid": reader.info["client_id"], "account": "$G"}));
    assert_contains(summary(&warnings[0]), "'sloth' at 127.0.0.1:");

    reader.messages();
    expect(&server, "near_max_pending", 0);
    assert_eq!(server.varz()["slow_consumers"], 0);
}

#[test]
fn a_link_that_does_not_read_is_named_too() {
    let port = Port::reserve();
    let leaves = format!("leafnodes {{ listen: {port}, compression: off, write_deadline: '1h' }}");
    let hub = start(Kind::Midge(2), &format!("max_pending: 4MB\n{leaves}"));
    let remote = format!("server_name: edge\nleafnodes {{ remotes: [{{url: 'nats://{port}'}}] }}");
    let mut leaf = start(Kind::Midge(1), &remote);
    let (mut reader, mut writer) = (leaf.client(), hub.client());
    reader.send("SUB a 1\r\n").sync();
    settle(&mut writer, &mut reader);
    leaf.process.signal(libc::SIGSTOP);
    let warnings = poll("the link to lag", || {
        if listed(&hub, "near_max_pending", "").is_empty() {
            writer.publish("a", [0; 256 * KIB]).sync();
        }
        found(&hub, "near_max_pending", 1)
    });
    assert_contains(summary(&warnings[0]), "The leaf link to 'edge'");
}

#[test]
fn a_consumer_at_max_ack_pending_is_stalled_only_while_messages_wait() {
    on_each([Kind::Midge(1), Kind::Midge(3)], JETSTREAM, |server| {
        let mut caller = Caller::over(server.client());
        caller.add_stream("S", json!({}));
        caller.add_consumer("S", "stuck", 2);
        caller.add_consumer("S", "roomy", 3);
        caller.store("S", 2);
        let [first, ..] = ["stuck", "stuck", "roomy", "roomy"].map(|name| caller.pull("S", name));
        assert!(found(server, "consumer_stalled", 0).is_some());

        caller.store("S", 1);
        let warning = &found(server, "consumer_stalled", 1).unwrap()[0];
        assert_fields(warning, json!({"account": "$G", "stream": "S", "consumer": "stuck"}));
        assert_contains(summary(warning), "max_ack_pending of 2");
        assert!(listed(server, "consumer_stalled", "grace=3600").is_empty());

        let pause = "$JS.API.CONSUMER.PAUSE.S.stuck";
        caller.ask(pause, json!({"pause_until": "2200-01-01T00:00:00Z"}));
        assert!(found(server, "consumer_stalled", 0).is_some());
        caller.ask(pause, json!({}));
        assert!(found(server, "consumer_stalled", 1).is_some());
        caller.ack(&first);
        assert!(found(server, "consumer_stalled", 0).is_some());
    });
}

#[test]
fn an_interest_stream_has_no_consumer_and_then_one_that_holds_it_back() {
    on_each([Kind::Midge(1), Kind::Midge(3)], JETSTREAM, |server| {
        let mut caller = Caller::over(server.client());
        caller.add_stream("limits", json!({}));
        caller.add_stream("S", json!({"retention": "interest"}));
        let warning = &found(server, "stream_without_consumers", 1).unwrap()[0];
        assert_fields(warning, json!({"account": "$G", "stream": "S"}));

        for (stream, name) in [("S", "keen"), ("S", "absent"), ("limits", "absent")] {
            caller.add_consumer(stream, name, 10);
        }
        assert!(found(server, "stream_without_consumers", 0).is_some());
        assert!(found(server, "stream_held_back", 0).is_some());
        caller.store("limits", 3);
        caller.store("S", 3);
        for _ in 0..2 {
            let subject = caller.pull("S", "keen");
            caller.ack(&subject);
        }
        let warning = &found(server, "stream_held_back", 1).unwrap()[0];
        assert_fields(warning, json!({"stream": "S", "consumer": "absent"}));
        assert_contains(summary(warning), "keeps 3 messages for consumer 'absent'");
        assert!(listed(server, "stream_held_back", "grace=3600").is_empty());

        let last = caller.pull("S", "keen");
        caller.ack(&last);
        caller.send("$JS.API.CONSUMER.DELETE.S.absent", "").message();
        expect(server, "stream_held_back", 0);

        // However many there are, all are counted and a page of them is listed.
        for number in 0..25 {
            let config = json!({"retention": "interest", "storage": "memory"});
            caller.add_stream(&format!("unread{number}"), config);
        }
        let kind = "stream_without_consumers";
        assert_eq!((listed(server, kind, "").len(), counted(server, kind)), (20, 25));
    });
}

#[test]
fn descriptors_are_warned_of_before_they_run_out() {
    const MOST: usize = 100;
    let launch = Launch::of(Kind::Midge(1)).confined(Confinement::Descriptors(MOST as u64));
    let server = launch.monitored().start();
    assert!(found(&server, "descriptors_low", 0).is_some());
    let metrics = Metrics::of(&server, "");
    assert_eq!(metrics.get("process_max_fds"), MOST as f64);

    let wanted = MOST * 9 / 10 - metrics.get("process_open_fds") as usize;
    let crowd = Vec::from_iter((0..wanted).map(|_| TcpStream::connect(server.address).unwrap()));
    assert_contains(summary(&expect(&server, "descriptors_low", 1)[0]), " of 100 file descriptors");
    drop(crowd);
    expect(&server, "descriptors_low", 0);
}

#[test]
fn routes_gateways_and_hubs_are_missed_until_they_answer() {
    let [own_route, route, other_route, own_gate, gate, hub] = [(); 6].map(|()| Port::reserve());
    let server = start(
        Kind::Midge(2),
        &format!(
            "cluster {{ name: east, listen: {own_route}, routes: ['nats://{own_route}', \
               'nats://user:secret@{route}', 'nats://{other_route}'] }}
             gateway {{ name: east, listen: {own_gate}, \
               gateways: [{{name: west, url: 'nats://{gate}'}}] }}
             accounts {{ SYS {{}} }}, system_account: SYS
             leafnodes {{ remotes: [{{url: 'nats://user:secret@{hub}'}}] }}"
        ),
    );
    let peers = |count| -> Vec<String> {
        let warnings = expect(&server, "link_missing", count);
        warnings.iter().map(|warning| warning["peer"].as_str().unwrap().into()).collect()
    };
    // Its own route is missed too, until it has found itself there.
    let all = [route.to_string(), other_route.to_string(), "west".into(), hub.to_string()];
    assert_eq!(peers(4), all);
    assert!(!get(server.monitor_address(), "/warnz").body.contains("secret"));

    let _west = start(Kind::Midge(1), &format!("gateway {{ name: west, listen: {gate} }}"));
    let _hub = start(Kind::Midge(1), &format!("leafnodes {{ listen: {hub} }}"));
    let mut peer = start(Kind::Midge(1), &format!("cluster {{ name: east, listen: {route} }}"));
    assert_eq!(peers(1), all[1..2]);
    peer.process.signal(libc::SIGKILL);
    assert_eq!(peers(2), all[..2]);
}

#[test]
fn a_cluster_warns_of_elections_of_a_peer_that_is_gone_and_of_lost_quorum() {
    let mut cluster = Cluster::of(&[Kind::Midge(1); 3], |_| String::new());
    let mut caller = Caller::over(cluster[0].client());
    caller.add_stream("S", json!({"num_replicas": 3}));
    expect(&cluster[0], "peer_offline", 0);
    let warning = poll("enough elections", || {
        // Whether this one is refused, or goes unanswered, does not matter.
        caller.send("$JS.API.STREAM.LEADER.STEPDOWN.S", "").messages();
        thread::sleep(Duration::from_millis(50));
        listed(&cluster[0], "frequent_elections", "").into_iter().find(|it| it["stream"] == "S")
    });
    assert_contains(summary(&warning), "Stream '$G > S' has had 5 elections in the last ");
    eventually("the metric", || counted(&cluster[0], "frequent_elections") >= 1);

    cluster.kill(2);
    eventually("s2 alone to be offline", || {
        found(&cluster[0], "peer_offline", 1).is_some_and(|all| all[0]["peer"] == "s2")
    });
    cluster.kill(1);
    eventually("the metadata to have no leader", || {
        let all = listed(&cluster[0], "unhealthy", "");
        all.iter().any(|warning| summary(warning).contains("meta leader"))
    });
    eventually("the metric", || counted(&cluster[0], "unhealthy") >= 1);
}

#[test]
fn one_busy_client_makes_its_shard_hot() {
    let server = start(Kind::Midge(2), "");
    let _idle = server.client();
    // Each message is offered to every subscription and written for none: much work, little input.
    let mut busy = server.client_with(json!({"echo": false}));
    busy.send(String::from_iter((0..2000).map(|sid| format!("SUB a {sid}\r\n")))).sync();
    let batch = "PUB a 0\r\n\r\n".repeat(10_000);
    let feeder = thread::spawn(move || (0..10_000).try_for_each(|_| busy.try_send(&batch)));
    let warnings = poll("the shard to be hot", || {
        thread::sleep(Duration::from_millis(250));
        found(&server, "hot_shard", 1)
    });
    assert_eq!(warnings[0]["shard"], 1);
    drop(server);
    feeder.join().unwrap().expect_err("the server's end stops it");
}
