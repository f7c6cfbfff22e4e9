//! The stored form, and bounds of our own. Black-box tests hold the rest against nats-server.

use super::*;
use crate::accounts::allowance::Tier;
use crate::options::jetstream::settings::ServerLimits;

/// As the first release wrote them, with every field that it could set. These must never change.
const STREAM: &str = concat!(
    r#"{"name":"S","description":"d","subjects":["a.*"],"retention":"workqueue","#,
    r#""max_consumers":1,"max_msgs":2,"max_bytes":3,"max_age":400000000,"#,
    r#""max_msgs_per_subject":5,"max_msg_size":6,"discard":"new","storage":"file","#,
    r#""num_replicas":1,"no_ack":true,"duplicate_window":200000000,"#,
    r#""placement":{"cluster":"c","tags":["t"]},"compression":"none","first_seq":7,"#,
    r#""subject_transform":{"src":"a.*","dest":"b.$1"},"#,
    r#""republish":{"src":">","dest":"c.>","headers_only":true},"allow_direct":true,"#,
    r#""mirror_direct":false,"discard_new_per_subject":true,"sealed":true,"deny_delete":true,"#,
    r#""deny_purge":true,"allow_rollup_hdrs":false,"consumer_limits":{},"allow_msg_ttl":false,"#,
    r#""persist_mode":"async","metadata":{"_nats.req.level":"2","k":"v"}}"#,
);
const CONSUMERS: [&str; 2] = [
    concat!(
        r#"{"durable_name":"C","name":"C","description":"d","deliver_policy":"by_start_time","#,
        r#""opt_start_time":"2020-01-01T00:00:00.5Z","ack_policy":"explicit","ack_wait":1,"#,
        r#""max_deliver":2,"backoff":[1,2],"filter_subjects":["a","b"],"replay_policy":"original","#,
        r#""sample_freq":"5%","max_waiting":3,"max_ack_pending":4,"headers_only":true,"#,
        r#""max_batch":5,"max_expires":6000000,"max_bytes":7,"inactive_threshold":8,"#,
        r#""num_replicas":1,"mem_storage":true,"metadata":{"_nats.req.level":"0"}}"#,
    ),
    concat!(
        r#"{"name":"C","deliver_policy":"by_start_sequence","opt_start_seq":1,"ack_policy":"none","#,
        r#""max_deliver":-1,"filter_subject":"a","replay_policy":"instant","rate_limit_bps":2,"#,
        r#""flow_control":true,"deliver_subject":"d","deliver_group":"g","#,
        r#""idle_heartbeat":100000000,"inactive_threshold":5000000000,"num_replicas":0,"#,
        r#""metadata":{"_nats.req.level":"0"}}"#,
    ),
];

#[test]
fn a_stored_stream_reads_back_whole_and_is_settled() {
    let stored: StreamConfig = serde_json::from_str(STREAM).unwrap();
    assert_eq!(serde_json::to_string(&stored).unwrap(), STREAM);
    assert_eq!(stored.shown().settle(true, &ServerLimits::default()), Ok(stored));
}

#[test]
fn a_stored_consumer_reads_back_whole_and_is_settled() {
    let (stream, server) = (StreamConfig::default(), ServerLimits::default());
    for text in CONSUMERS {
        let stored: ConsumerConfig = serde_json::from_str(text).unwrap();
        assert_eq!(serde_json::to_string(&stored).unwrap(), text);
        assert_eq!(stored.shown().settle(true, &stream, &server, &Tier::default()), Ok(stored));
    }
}

#[test]
fn a_long_subject_is_not_held_against_each_of_many() {
    let (server, long) = (ServerLimits::default(), "x".repeat(100_000));
    let subjects = (0..1000).map(|number| number.to_string()).collect();
    let mut stream = StreamConfig { name: "S".into(), subjects, ..StreamConfig::default() };
    let consumer = ConsumerConfig { deliver_subject: long.clone(), ..ConsumerConfig::default() };
    let refusal = consumer.settle(false, &stream, &server, &Tier::default()).unwrap_err();
    assert_eq!(refusal.err_code, 10112);
    stream.republish = Some(stream::Republish { src: "0".into(), dest: long, headers_only: false });
    assert!(stream.settle(false, &server).unwrap_err().description.contains("too long"));
}
