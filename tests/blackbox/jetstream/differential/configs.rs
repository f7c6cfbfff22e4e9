//! Random configurations, most of them valid. Every time in them is too long to pass during a run.

use fastrand::Rng;
use serde_json::{Value, json};

const HOUR: u64 = 3_600_000_000_000;

pub fn one_of(rng: &mut Rng, choices: Value) -> Value {
    rng.choice(choices.as_array().expect("a list")).expect("a choice").clone()
}

/// The subjects of stream `A` are `a.x.1` to `a.y.2`, and `a.z`.
pub fn subject(rng: &mut Rng, stream: &str) -> String {
    within(stream, rng.choice(["x.1", "x.2", "y.1", "y.2", "z"]).unwrap())
}

pub fn filter(rng: &mut Rng, stream: &str) -> String {
    match rng.choice(["x.*", "y.>", "*.1", "*", ">", "none", "", "", "", ""]).unwrap() {
        "" => subject(rng, stream),
        pattern => within(stream, pattern),
    }
}

fn within(stream: &str, rest: &str) -> String {
    format!("{}.{rest}", stream.to_lowercase())
}

pub fn stream(rng: &mut Rng, name: &str, storage: &str) -> Value {
    let mut config = json!({
        "name": name,
        "subjects": [within(name, ">")],
        "storage": storage,
        "retention": one_of(rng, json!(["limits", "limits", "interest", "workqueue"])),
        "allow_direct": rng.u8(..4) > 0,
        "allow_rollup_hdrs": rng.bool(),
    });
    if rng.u8(..8) == 0 {
        config["first_seq"] = rng.u64(2..20).into();
    }
    for _ in 0..rng.u8(..4) {
        change_stream(rng, &mut config);
    }
    config
}

pub fn change_stream(rng: &mut Rng, config: &mut Value) {
    let name = config["name"].as_str().unwrap().to_owned();
    let all = within(&name, ">");
    let (field, choices) = match rng.u8(..40) {
        0..5 => ("max_msgs", json!([-1, 0, 1, 4, 8, 15])),
        5..10 => ("max_bytes", json!([-1, 0, 100, 300, 700])),
        10..16 => ("max_msgs_per_subject", json!([-1, 0, 1, 1, 2, 3])),
        16..21 => ("discard", json!(["old", "new", "new"])),
        21..23 => {
            config["discard"] = "new".into();
            ("discard_new_per_subject", json!([true, true, false]))
        }
        23..25 => ("max_msg_size", json!([-1, 30, 80])),
        25 => ("max_consumers", json!([-1, 1, 2])),
        26 => ("max_age", json!([0, HOUR, 1000, -1])),
        27 => ("duplicate_window", json!([0, HOUR, 2 * HOUR, -1])),
        28 => ("deny_delete", json!([true, false])),
        29 => ("deny_purge", json!([true, false])),
        30 => ("allow_rollup_hdrs", json!([true, false])),
        31 => ("allow_direct", json!([true, false])),
        32 => ("description", json!(["", "words"])),
        33 => ("metadata", json!([{}, {"owner": "me"}])),
        34 | 35 => (
            "subjects",
            json!([[all], [within(&name, "*.*")], [all, "shared"], [all, all], ["a..b"], ["*.z"]]),
        ),
        36 => (
            "subject_transform",
            json!([null, {"src": within(&name, "x.*"), "dest": within(&name, "y.{{wildcard(1)}}")}]),
        ),
        37 => ("num_replicas", json!([0, 1, 3, -1])),
        38 => ("retention", json!(["limits", "interest", "workqueue", "forever"])),
        _ => ("sealed", json!([false, false, true])),
    };
    config[field] = one_of(rng, choices);
}

pub fn consumer(rng: &mut Rng, stream: &str, name: &str) -> Value {
    let mut config = json!({
        "name": name,
        "ack_policy": one_of(rng, json!(["explicit", "explicit", "explicit", "all", "none"])),
        "ack_wait": HOUR,
    });
    match rng.u8(..4) {
        0 => config["inactive_threshold"] = HOUR.into(),
        _ => config["durable_name"] = name.into(),
    }
    match rng.u8(..10) {
        0 => config["deliver_policy"] = "last".into(),
        1 => config["deliver_policy"] = "new".into(),
        2 => config["deliver_policy"] = "last_per_subject".into(),
        3 => {
            config["deliver_policy"] = "by_start_sequence".into();
            config["opt_start_seq"] = rng.u64(..20).into();
        }
        _ => {}
    }
    if rng.bool() {
        config["filter_subject"] = filter(rng, stream).into();
    }
    for _ in 0..rng.u8(..3) {
        change_consumer(rng, stream, &mut config);
    }
    config
}

pub fn change_consumer(rng: &mut Rng, stream: &str, config: &mut Value) {
    let (field, choices) = match rng.u8(..20) {
        0..3 => {
            config["filter_subjects"] = Value::Null;
            ("filter_subject", json!(["", filter(rng, stream), filter(rng, stream)]))
        }
        3..6 => {
            config["filter_subject"] = "".into();
            ("filter_subjects", json!([[filter(rng, stream), subject(rng, stream)]]))
        }
        6..9 => ("max_deliver", json!([-1, 1, 2, 3])),
        9..11 => ("max_ack_pending", json!([-1, 2, 5])),
        11 => ("max_batch", json!([0, 2, -1])),
        12 => ("headers_only", json!([true, false])),
        13 => ("description", json!(["", "words"])),
        14 => ("metadata", json!([{}, {"owner": "me"}])),
        15 => ("backoff", json!([[], [HOUR], [HOUR, 2 * HOUR]])),
        16 => ("max_waiting", json!([1, 512, -1])),
        17 => ("ack_policy", json!(["explicit", "all", "some"])),
        18 => ("mem_storage", json!([true, false])),
        // None of these suits a pull consumer.
        _ => {
            (rng.choice(["rate_limit_bps", "idle_heartbeat", "num_replicas"]).unwrap(), json!([3]))
        }
    };
    config[field] = one_of(rng, choices);
}
