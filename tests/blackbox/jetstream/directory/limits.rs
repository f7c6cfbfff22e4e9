//! What the server and an account allow.

use super::*;
use crate::jetstream::standalone;
use crate::support::{assert_fields, on_every_server};

const NO_MEMORY: u16 = 10028;
const NO_STORAGE: u16 = 10047;

fn sized(name: &str, storage: &str, max_bytes: i64) -> Value {
    json!({"name": name, "storage": storage, "max_bytes": max_bytes})
}

/// For limits of 1000 bytes.
fn check_reservations(api: &mut Api) {
    for (storage, full) in [("memory", NO_MEMORY), ("file", NO_STORAGE)] {
        assert_error(&ask(api, "CREATE", sized("S", storage, i64::MAX)), full);
        api.add_stream(sized("S", storage, 400));
        api.add_stream(sized("S", storage, 400));
        assert_error(&ask(api, "CREATE", sized("T", storage, 601)), full);
        api.add_stream(sized("T", storage, 600));
        assert_error(&ask(api, "CREATE", sized("U", storage, -1)), full);
        assert_error(&ask(api, "UPDATE", sized("S", storage, 401)), full);
        api.ok("STREAM.UPDATE.T", sized("T", storage, 100));
        api.ok("STREAM.UPDATE.S", sized("S", storage, 900));
        let field = if storage == "file" { "reserved_storage" } else { "reserved_memory" };
        assert_eq!(api.ok("INFO", Value::Null)[field], 1000);
        api.ok("STREAM.DELETE.S", Value::Null);
        api.ok("STREAM.DELETE.T", Value::Null);
        assert_eq!(api.ok("INFO", Value::Null)[field], 0);
    }
}

#[test]
fn max_bytes_is_reserved_from_the_server() {
    let config = "jetstream { store_dir: store, max_mem: 1000, max_file: 1000 }";
    on_every_server(config, |server| check_reservations(&mut Api::of(server)));
}

#[test]
fn max_bytes_is_reserved_from_the_account() {
    let limits = "jetstream { max_mem: 1000, max_file: 1000 }";
    on_every_server(&with_accounts(limits, limits), |server| {
        log_in(server, "b").add_stream(sized("S", "file", 1000));
        check_reservations(&mut log_in(server, "a"));
    });
}

#[test]
fn an_account_limits_its_streams() {
    let limits = "jetstream { max_streams: 2, max_consumers: 3, max_bytes_required: true, \
        memory_max_stream_bytes: 100, disk_max_stream_bytes: 200 }";
    on_every_server(&with_accounts(limits, ""), |server| {
        let mut api = log_in(server, "a");
        for (config, err_code) in [
            (json!({"name": "S"}), 10113),
            (sized("S", "memory", 101), 10122),
            (sized("S", "file", 201), 10122),
            (json!({"name": "S", "max_bytes": 1, "max_consumers": 4}), 10026),
        ] {
            assert_error(&ask(&mut api, "CREATE", config), err_code);
        }
        api.add_stream(sized("S", "memory", 100));
        api.add_stream(sized("T", "file", 200));
        api.add_stream(sized("T", "file", 200));
        assert_error(&ask(&mut api, "CREATE", sized("U", "file", 1)), 10027);
        assert_error(&ask(&mut api, "UPDATE", sized("T", "file", 201)), 10122);
        assert_error(&ask(&mut api, "UPDATE", sized("T", "file", -1)), 10113);
        api.ok("STREAM.DELETE.S", Value::Null);
        api.add_stream(sized("U", "file", 1));
        let limits = json!({
            "max_memory": -1, "max_storage": -1, "max_streams": 2, "max_consumers": 3,
            "max_ack_pending": -1, "memory_max_stream_bytes": 100, "storage_max_stream_bytes": 200,
            "max_bytes_required": true,
        });
        assert_eq!(api.ok("INFO", Value::Null)["limits"], limits);
    });
}

#[test]
fn streams_share_a_quota_that_follows_a_reload() {
    let config = |bytes| with_accounts(&format!("jetstream {{ max_mem: {bytes} }}"), "");
    on_every_server(&config(250), |server| {
        let mut api = log_in(server, "a");
        for name in ["S", "T"] {
            api.add_stream(json!({"name": name, "storage": "memory"}));
            assert_eq!(api.publish(name, &[], [0; 83])["seq"], 1);
        }
        assert_error(&api.publish("S", &[], [0; 83]), 10002);
        reload(server, &config(1000));
        assert_eq!(api.publish("S", &[], [0; 83])["seq"], 2);
        assert_eq!(api.ok("INFO", Value::Null)["memory"], 300);
    });
}

#[test]
fn usage_follows_the_streams_and_consumers() {
    standalone(|server| {
        let mut api = Api::of(server);
        for (name, storage) in [("S", "memory"), ("T", "file")] {
            api.add_stream(json!({"name": name, "storage": storage}));
            api.publish(name, &[], "one");
            let request = json!({"stream_name": name, "config": {"durable_name": "c"}});
            api.ok(&format!("CONSUMER.CREATE.{name}.c"), request);
        }
        let expected = json!({"memory": 20, "storage": 34, "streams": 2, "consumers": 2});
        assert_fields(&api.ok("INFO", Value::Null), expected);
        api.ok("STREAM.DELETE.T", Value::Null);
        let expected = json!({"memory": 20, "storage": 0, "streams": 1, "consumers": 1});
        assert_fields(&api.ok("INFO", Value::Null), expected);
    });
}
