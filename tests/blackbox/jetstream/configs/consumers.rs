use super::{Case, Pair, cases, object};

const LIMITS: &str = r#"{"name":"S","subjects":["s.>"]}"#;

fn compare(settings: &str, stream: &str, table: &str) {
    Pair::compare(settings, |pair| {
        assert!(pair.ask("STREAM.CREATE.S", stream, true));
        for Case { steps, is_worded_alike } in cases(table) {
            for (step, fields) in steps.iter().enumerate() {
                let plain = fields.trim_start_matches("pedantic").trim_start();
                let config = object(r#""durable_name":"C""#, plain);
                let is_pedantic = plain != *fields;
                let body =
                    format!(r#"{{"config":{config},"stream_name":"S","pedantic":{is_pedantic}}}"#);
                let is_done = pair.ask("CONSUMER.CREATE.S.C", &body, is_worded_alike);
                assert!(is_done || step + 1 == steps.len(), "{body} was meant to work");
            }
            pair.ask("CONSUMER.INFO.S.C", "", true);
            pair.tidy("CONSUMER.DELETE.S.C");
        }
    });
}

#[test]
fn defaults_and_limits() {
    let table = r#"
        "description":"d"
        "durable_name":""
        "durable_name":"","inactive_threshold":60000000000
        "name":"other"
        "ack_policy":"explicit"
        "ack_policy":"all","ack_wait":5,"max_deliver":3,"max_ack_pending":-1,"headers_only":true
        "ack_wait":-1
        "max_deliver":-2,"max_waiting":-1,"max_ack_pending":-2,"max_batch":-1,"max_expires":-1
        "max_bytes":-1,"idle_heartbeat":-1,"inactive_threshold":-1
        "ack_policy":"explicit","backoff":[5000000,7000000],"ack_wait":9
        "ack_policy":"explicit","backoff":[1,2],"max_deliver":2
        "ack_policy":"explicit","backoff":[1,2],"max_deliver":1
        "ack_policy":"explicit","backoff":[0,1]
        "backoff":[1,-1]
        "num_replicas":1,"mem_storage":true,"replay_policy":"original"
        "num_replicas":-1
        "num_replicas":2
        "sample_freq":"50%"
        "sample_freq":"200"
        ~"sample_freq":"half"
        "metadata":{"a":"b","_nats.ver":"1","_nats.req.level":"9"}
        "direct":false,"sourcing":false,"pause_until":null,"priority_groups":[]
        "priority_policy":"none","priority_timeout":0
        "ack_policy":"sometimes"
        "ack_polcy":"all"
        pedantic "ack_policy":"explicit"
        pedantic "max_deliver":-2
        pedantic "max_waiting":-1
        pedantic "max_ack_pending":-2
        pedantic "max_batch":-1,"max_expires":-1
        pedantic "max_bytes":-1,"idle_heartbeat":-1
        pedantic "inactive_threshold":-1
        pedantic "ack_policy":"explicit","backoff":[5]
        pedantic "ack_policy":"explicit","backoff":[5],"ack_wait":5
    "#;
    compare("", LIMITS, table);
}

#[test]
fn push_and_pull() {
    let table = r#"
        "deliver_subject":"d"
        "deliver_subject":"d","deliver_group":"g","ack_policy":"explicit","rate_limit_bps":8000
        "deliver_subject":"d.*"
        "deliver_subject":"d..e"
        "deliver_subject":"d e"
        "deliver_subject":"s.d"
        "deliver_subject":"d","max_waiting":1
        "deliver_subject":"d","max_ack_pending":1
        "deliver_subject":"d","idle_heartbeat":99999999
        "deliver_subject":"d","idle_heartbeat":100000000,"flow_control":true
        "deliver_subject":"d","flow_control":true
        "deliver_subject":"d","max_batch":1,"max_expires":1
        "deliver_group":"g"
        "max_ack_pending":1
        "rate_limit_bps":1
        "idle_heartbeat":100000000
        "flow_control":true
        "max_expires":999999
        "max_expires":1000000,"max_batch":2,"max_bytes":3,"max_waiting":4
    "#;
    compare("", LIMITS, table);
}

#[test]
fn filters_and_starts() {
    let table = r#"
        "filter_subject":"s.*"
        "filter_subject":"elsewhere"
        "filter_subject":"s..a"
        "filter_subjects":["s.a"]
        "filter_subjects":["s.b","s.a"]
        "filter_subjects":["s.a"],"filter_subject":"s.b"
        "filter_subjects":["s.a",""]
        "filter_subjects":["s.a","s b"]
        "filter_subjects":["s.a","s.a"]
        "filter_subjects":["s.a","s.*"]
        "filter_subjects":["s.a.*","s.*.b"]
        "deliver_policy":"undefined"
        "opt_start_seq":1
        "opt_start_time":"2020-01-01T00:00:00Z"
        "deliver_policy":"last","opt_start_seq":1
        "deliver_policy":"new","opt_start_time":"2020-01-01T00:00:00Z"
        "deliver_policy":"last_per_subject"
        "deliver_policy":"last_per_subject","opt_start_seq":1
        "deliver_policy":"last_per_subject","filter_subject":">"
        "deliver_policy":"by_start_sequence"
        "deliver_policy":"by_start_sequence","opt_start_seq":9
        "deliver_policy":"by_start_sequence","opt_start_seq":9,"opt_start_time":"2020-01-01T00:00:00Z"
        "deliver_policy":"by_start_time"
        "deliver_policy":"by_start_time","opt_start_time":"2020-01-01T00:00:00.120Z"
        "deliver_policy":"by_start_time","opt_start_time":"0001-01-01T00:00:00Z"
        "deliver_policy":"by_start_time","opt_start_seq":9,"opt_start_time":"2020-01-01T00:00:00Z"
        ~"deliver_policy":"by_start_time","opt_start_time":"2020-01-01"
    "#;
    compare("", LIMITS, table);
}

#[test]
fn updates() {
    let table = r#"
        => "description":"d","filter_subject":"s.a","max_deliver":3,"sample_freq":"1","max_batch":1
        "ack_policy":"all" => "ack_policy":"all","backoff":[1000000],"max_ack_pending":5
        => "headers_only":true,"inactive_threshold":60000000000,"metadata":{"a":"b"} =>
        => "deliver_policy":"new"
        => "mem_storage":true
        => "ack_policy":"all"
        => "replay_policy":"original"
        => "max_waiting":1
        => "deliver_subject":"d"
        "deliver_subject":"d" =>
        "deliver_subject":"d" => "deliver_subject":"e","deliver_group":"g","rate_limit_bps":8000
        "deliver_subject":"d" => "deliver_subject":"d","idle_heartbeat":100000000
        "deliver_policy":"by_start_sequence","opt_start_seq":1 => "deliver_policy":"by_start_sequence","opt_start_seq":2
    "#;
    compare("", LIMITS, table);
}

#[test]
fn a_work_queue_asks_more() {
    let table = r#"
        "ack_policy":"explicit"
        "ack_policy":"none"
        "ack_policy":"none","deliver_subject":"d"
        "ack_policy":"all"
        "ack_policy":"explicit","deliver_policy":"new"
        "ack_policy":"explicit" => "ack_policy":"all"
    "#;
    compare("", r#"{"name":"S","retention":"workqueue"}"#, table);
}

#[test]
fn the_servers_limits_are_defaults_and_bounds() {
    let table = r#"
        "ack_policy":"explicit"
        "ack_policy":"explicit","max_ack_pending":8
        "ack_policy":"explicit","max_ack_pending":-1
        "max_batch":5
        "max_batch":6
        "deliver_subject":"d"
        pedantic "ack_policy":"explicit"
    "#;
    compare("limits { max_ack_pending: 7, max_request_batch: 5 }", LIMITS, table);
}

#[test]
fn names_and_sizes() {
    Pair::compare("", |pair| {
        pair.ask("STREAM.CREATE.S", LIMITS, true);
        for name in [&"n".repeat(255), "a/b", "a*", "é$-_="] {
            for field in ["name", "durable_name"] {
                let body = serde_json::json!({"stream_name": "S", "config": {field: name}});
                pair.ask(&format!("CONSUMER.CREATE.S.{name}"), &body.to_string(), true);
                pair.tidy(&format!("CONSUMER.DELETE.S.{name}"));
            }
        }
        // Of one that is not durable, nats-server finds the name too long only when a mkdir fails.
        let name = "n".repeat(256);
        let body = serde_json::json!({"stream_name": "S", "config": {"durable_name": name}});
        assert!(!pair.ask(&format!("CONSUMER.CREATE.S.{name}"), &body.to_string(), true));
    });
    let description = |length| format!(r#""description":"{}""#, "d".repeat(length));
    let metadata = |length| format!(r#""metadata":{{"k":"{}"}}"#, "v".repeat(length));
    let table = [description(4096), description(4097), metadata(131_055), metadata(131_056)];
    compare("", LIMITS, &table.join("\n"));
}

#[test]
fn pauses_and_priority_groups() {
    let table = r#"
        "pause_until":"2100-01-01T00:00:00Z" => "pause_until":"2200-01-01T00:00:00Z" =>
        "pause_until":"2000-01-01T00:00:00Z"
        => "pause_until":"2100-01-01T00:00:00Z"
        "priority_policy":"overflow","priority_groups":["a","A-z_0/9="]
        "priority_policy":"prioritized","priority_groups":["a"],"priority_timeout":5
        "priority_policy":"pinned_client","priority_groups":["a"],"priority_timeout":-1
        => "priority_policy":"pinned_client","priority_groups":["a"] => "priority_policy":"overflow","priority_groups":["b"] =>
        "priority_policy":"overflow"
        "priority_policy":"overflow","priority_groups":[""]
        "priority_policy":"overflow","priority_groups":["a.b"]
        "priority_policy":"overflow","priority_groups":["seventeen_letters"]
        "priority_policy":"overflow","priority_groups":["a"],"deliver_subject":"d"
        "priority_groups":["a"]
        "priority_timeout":1
        ~"priority_policy":"random"
        pedantic "priority_timeout":-1
    "#;
    compare("", LIMITS, table);
}

#[test]
fn consumers_for_mirrors() {
    let table = r#"
        "ack_policy":"flow_control"
        "ack_policy":"flow_control","deliver_subject":"d","idle_heartbeat":5
        "ack_policy":"flow_control","deliver_subject":"d","max_ack_pending":-1
        "ack_policy":"flow_control","deliver_subject":"d","ack_wait":1
        "ack_policy":"flow_control","deliver_subject":"d","backoff":[1]
        "ack_policy":"flow_control","deliver_subject":"d","max_deliver":1
        pedantic "ack_policy":"flow_control","deliver_subject":"d"
        pedantic "ack_policy":"flow_control","deliver_subject":"d","flow_control":true
        pedantic "ack_policy":"flow_control","deliver_subject":"d","flow_control":true,"idle_heartbeat":1000000000
        "direct":true
        "direct":true,"deliver_subject":"d"
        "direct":true,"deliver_subject":"d","durable_name":""
        "sourcing":true => "sourcing":true,"deliver_policy":"new"
    "#;
    compare("", LIMITS, table);
}

#[test]
fn the_streams_limits_are_defaults_and_bounds() {
    let stream = |most: u32, seconds: u64| {
        let limits = serde_json::json!({"max_ack_pending": most, "inactive_threshold": seconds * 1_000_000_000});
        serde_json::json!({"name": "S", "consumer_limits": limits}).to_string()
    };
    let table = r#"
        "ack_policy":"explicit"
        "ack_policy":"none","durable_name":""
        "ack_policy":"explicit","max_ack_pending":8
        "ack_policy":"explicit","max_ack_pending":-1,"inactive_threshold":90000000000
        "inactive_threshold":600000000001
        pedantic "ack_policy":"explicit"
        pedantic "ack_policy":"explicit","max_ack_pending":7
    "#;
    compare("", &stream(7, 600), table);
    Pair::compare("", |pair| {
        pair.ask("STREAM.CREATE.S", &stream(7, 600), true);
        pair.ask(
            "CONSUMER.CREATE.S.C",
            r#"{"stream_name":"S","config":{"durable_name":"C"}}"#,
            true,
        );
        for (most, seconds, is_allowed) in
            [(6, 600, false), (7, 599, false), (8, 601, true), (0, 0, true)]
        {
            assert_eq!(pair.ask("STREAM.UPDATE.S", &stream(most, seconds), true), is_allowed);
        }
    });
}
