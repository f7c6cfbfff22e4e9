use super::{Case, Pair, cases, object};

fn compare(settings: &str, table: &str) {
    compare_beside(&[], settings, table);
}

/// `others` are the names and fields of streams that are made first.
pub fn compare_beside(others: &[(&str, &str)], settings: &str, table: &str) {
    Pair::compare(settings, |pair| {
        for (name, fields) in others {
            let body = object(&format!(r#""name":"{name}""#), fields);
            assert!(pair.ask(&format!("STREAM.CREATE.{name}"), &body, true));
        }
        // A sealed stream cannot be deleted, so each case has a name of its own.
        for (number, Case { steps, is_worded_alike }) in cases(table).enumerate() {
            let name = format!("S{number}");
            for (step, fields) in steps.iter().enumerate() {
                let verb = format!("STREAM.{}.{name}", if step == 0 { "CREATE" } else { "UPDATE" });
                let body = object(&format!(r#""name":"{name}""#), fields);
                let is_done = pair.ask(&verb, &body, is_worded_alike);
                assert!(is_done || step + 1 == steps.len(), "{body} was meant to work");
            }
            pair.ask(&format!("STREAM.INFO.{name}"), "", true);
            pair.tidy(&format!("STREAM.DELETE.{name}"));
        }
    });
}

#[test]
fn defaults_and_limits() {
    let table = r#"
        "description":"","subjects":[]
        "description":"d","subjects":["a","b.>"],"retention":"interest","storage":"memory"
        "retention":"workqueue","discard":"new","max_msgs":5,"max_bytes":1000,"max_consumers":2
        "max_msgs":-2,"max_bytes":-3,"max_msgs_per_subject":-4,"max_msg_size":-5,"max_consumers":-6
        "no_ack":true,"first_seq":1000,"allow_direct":true,"deny_delete":true,"deny_purge":true
        "max_age":-1
        "max_age":99999999
        "max_age":100000000
        "max_age":9223372036854775807
        "max_age":1000000000,"duplicate_window":1000000001
        "duplicate_window":-1
        "duplicate_window":99999999
        "num_replicas":-1
        "num_replicas":3
        "num_replicas":6
        "allow_rollup_hdrs":true
        "allow_rollup_hdrs":true,"deny_purge":true
        "discard_new_per_subject":true
        "discard_new_per_subject":true,"discard":"new"
        "discard_new_per_subject":true,"discard":"new","max_msgs_per_subject":1
        "persist_mode":"async"
        "persist_mode":"default"
        "persist_mode":""
        "persist_mode":"async","storage":"memory"
        "persist_mode":"async","num_replicas":3
        "allow_atomic":true
        "allow_batched":true
        "allow_atomic":true,"allow_batched":true,"storage":"memory"
        "allow_atomic":true,"persist_mode":"async"
        "allow_batched":true,"persist_mode":"async"
        "sealed":true
        "mirror_direct":true
        "placement":{}
        "placement":{"cluster":"east","tags":["ssd"]}
        "placement":{"preferred":"a"}
        "metadata":{"z":"1","A":null,"_nats.ver":"1","_nats.level":"9","_nats.req.level":"9"}
        "mirror":null,"sources":[],"compression":"none","consumer_limits":{"max_ack_pending":0}
        "allow_msg_ttl":false,"subject_delete_marker_ttl":0,"allow_msg_counter":false
        "allow_atomic":false,"allow_msg_schedules":false,"allow_batched":false
        "pedantic":true
        "pedantic":true,"max_msgs":-2
        "pedantic":true,"max_bytes":-2,"max_msgs_per_subject":-2
        "pedantic":true,"max_msg_size":-2,"max_consumers":-2
        "pedantic":true,"max_age":1000000000
        "pedantic":true,"max_age":1000000000,"duplicate_window":1000000000
    "#;
    compare("", table);
}

#[test]
fn subjects_transforms_and_republishing() {
    let table = r#"
        "subjects":[""]
        "subjects":["a..b"]
        "subjects":["a b"]
        "subjects":["a.>.b"]
        "subjects":["a*","a>","é"]
        "subjects":["a","a"]
        "subjects":["x","a.*","b","*.b","a.c"]
        "subjects":["a.>","a"]
        "subjects":[">"]
        "subjects":[">"],"no_ack":true
        "subjects":["*"]
        "subjects":["*.*"]
        "subjects":["$JS.API.x"]
        "subjects":["$JS.API.x"],"no_ack":true
        "subjects":["$JS.EVENT.ADVISORY.x","$SYS.ACCOUNT.x.>"]
        "subjects":["$JSC.x"]
        "subjects":["$NRG.x"]
        "subjects":["$SYS.x"]
        "subjects":["a.*"],"subject_transform":{"src":"a.*","dest":"b.{{wildcard(1)}}"}
        "subject_transform":{"dest":"b.>"}
        "subject_transform":{"src":"a"}
        "subject_transform":{}
        "subject_transform":{"src":"a..","dest":"b"}
        ~"subject_transform":{"src":"a.*","dest":"b.*"}
        ~"subject_transform":{"src":"a.>","dest":"b"}
        ~"subject_transform":{"src":"a.*","dest":"b.$2"}
        ~"subject_transform":{"src":"a.*","dest":"b.{{nothing(1)}}"}
        ~"subject_transform":{"src":"a","dest":"b..c"}
        "subjects":["a.>"],"republish":{"dest":"b.>"}
        "subjects":["a.>"],"republish":{"dest":"b.>"},"pedantic":true
        "subjects":["a.>"],"republish":{"src":"a.*","dest":"b.$1","headers_only":true}
        "subjects":["a.>"],"republish":{"src":"other","dest":"b"}
        "subjects":["a.>"],"republish":{"src":"a.>","dest":"a.b.>"}
        "subjects":["a.>"],"republish":{"src":">","dest":">"}
        "subjects":["a.>"],"republish":{"src":"a.>","dest":"b"}
        "subjects":["a.>"],"republish":{"src":"a..","dest":"b"}
        "subjects":["a.>"],"republish":{}
        "subjects":["a.>"],"republish":{"dest":">"},"subject_transform":{"src":"a.>","dest":"b.>"}
    "#;
    compare("", table);
}

#[test]
fn requests_are_read_as_go_reads_them() {
    let table = r#"
        "MAX_MSGS":1,"Storage":"memory","discard":"NEW","Pedantic":false
        "max_msgs":1,"max_msgs":2,"max_bytes":3000,"max_bytes":null
        "subjects":null,"metadata":null,"republish":null,"consumer_limits":null
        "subjects":[null]
        "max_mesgs":1
        "republish":{"dest":"b.>","other":1}
        "template_owner":""
        "storage":"disk"
        "retention":"Limits"
        ~"compression":"zip"
        ~"storage":1
        ~"max_msgs":"1"
        ~"max_msgs":1.0
        ~"max_msgs":9223372036854775808
        ~"max_msg_size":2147483648
        ~"first_seq":-1
        ~"subjects":"a"
        ~"metadata":{"a":1}
        ~"pedantic":1
        ~"max_msgs":
    "#;
    compare("", table);
    compare("strict: false", table);
}

#[test]
fn updates() {
    let table = r#"
        => "description":"d","subjects":["x","y"],"max_msgs":1,"max_age":1000000000,"no_ack":true
        => "storage":"memory"
        => "retention":"interest" => "retention":"limits"
        => "retention":"workqueue"
        "retention":"workqueue" => "retention":"interest"
        "max_consumers":1 => "max_consumers":2
        "first_seq":5 => "first_seq":9
        => "deny_delete":true =>
        => "deny_purge":true =>
        "allow_rollup_hdrs":true,"allow_direct":true =>
        => "persist_mode":"async"
        "persist_mode":"async" =>
        "persist_mode":"async" => "persist_mode":"async","allow_atomic":true
        => "allow_atomic":true,"allow_batched":true
        "allow_atomic":true,"allow_batched":true => "allow_atomic":true
        "allow_atomic":true,"allow_batched":true =>
        => "republish":{"dest":"b.>"} => "republish":{"dest":"c.>"} =>
        => "subject_transform":{"dest":"b.>"} =>
        "metadata":{"a":"1"} => "metadata":{"b":"2"} =>
        => "max_age":-1
        => "num_replicas":3
        => "mirror_direct":true
        => "name":"other"
        => "sealed":true,"max_age":1000000000,"allow_rollup_hdrs":true =>
        => "sealed":true => "sealed":true
        => "sealed":true => "sealed":true,"deny_delete":true,"deny_purge":true,"description":"d"
    "#;
    compare("", table);
}

#[test]
fn the_servers_limit_bounds_the_duplicate_window() {
    let table = r#"
        "description":"the default"
        "max_age":1000000000
        "pedantic":true
        "duplicate_window":90000000000
        "duplicate_window":90000000001
    "#;
    compare("limits { duplicate_window: '90s' }", table);
}

#[test]
fn names_and_sizes() {
    Pair::compare("", |pair| {
        for name in [&"n".repeat(255), &"n".repeat(256), "a/b", "a\\b", "a*", "é$-_=", "*"] {
            let body = serde_json::json!({"name": name}).to_string();
            pair.ask(&format!("STREAM.CREATE.{name}"), &body, true);
        }
        for body in ["", "{}", r#"{"name":"other"}"#, r#"{"name":"a b"}"#] {
            pair.ask("STREAM.CREATE.S", body, true);
            pair.ask("STREAM.UPDATE.S", body, true);
        }
    });
    let description = |length| format!(r#""description":"{}""#, "d".repeat(length));
    let metadata = |length| format!(r#""metadata":{{"k":"{}"}}"#, "v".repeat(length));
    compare(
        "",
        &[description(4096), description(4097), metadata(131_055), metadata(131_056)].join("\n"),
    );
}

#[test]
fn counters_markers_and_schedules() {
    let table = r#"
        "allow_msg_counter":true => "allow_msg_counter":true,"max_msgs":5 => "max_msgs":5
        "max_msgs":5 => "allow_msg_counter":true
        "allow_msg_counter":true,"discard":"new"
        "allow_msg_counter":true,"allow_msg_ttl":true
        "allow_msg_counter":true,"allow_msg_schedules":true
        "allow_msg_counter":true,"retention":"interest"
        "subject_delete_marker_ttl":-1
        "subject_delete_marker_ttl":999999999
        "subject_delete_marker_ttl":1000000000,"deny_purge":true => "allow_msg_ttl":true
        "subject_delete_marker_ttl":1000000000,"deny_purge":true,"allow_rollup_hdrs":true
        "subject_delete_marker_ttl":1000000000,"pedantic":true
        "subject_delete_marker_ttl":1000000000,"pedantic":true,"allow_msg_ttl":true
        "deny_purge":true => "subject_delete_marker_ttl":1000000000,"deny_purge":true
        "max_msgs":5 => "allow_msg_schedules":true => "max_msgs":5
        "allow_msg_schedules":true,"deny_purge":true,"retention":"workqueue"
        "allow_msg_schedules":true,"discard":"new"
        "allow_msg_schedules":true,"pedantic":true
        "allow_msg_schedules":true => "allow_msg_schedules":true,"sealed":true
    "#;
    compare("", table);
}
