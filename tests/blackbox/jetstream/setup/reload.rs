//! What a reload changes of JetStream, and what it refuses to.

use serde_json::json;

use super::{Api, BOTH, assert_error, expect_not_enabled, limits, log_in};
use crate::jetstream::ENABLED;
use crate::reload::{attempt, reload};
use crate::support::{Kind, assert_contains, on_each};

fn block(settings: &str) -> String {
    format!("jetstream {{ store_dir: store, {settings} }}")
}

#[test]
fn an_account_gains_it_and_changes_its_limits_and_loses_it() {
    let config =
        |it| format!("{ENABLED}accounts {{ A {{ users: [{{ user: a }}], jetstream: {it} }} }}");
    on_each(BOTH, &config("off"), |server| {
        let mut api = log_in(server, "a");
        expect_not_enabled(&mut api);
        reload(server, &config("{ max_streams: 1 }"));
        api.add_stream(json!({"name": "S"}));
        assert_error(&api.call("STREAM.CREATE.T", json!({"name": "T"})), 10027);
        reload(server, &config("{ max_streams: 2 }"));
        assert_eq!(limits(&mut api)["max_streams"], 2);
        api.add_stream(json!({"name": "T"}));
        reload(server, &config("off"));
        expect_not_enabled(&mut api);
    });
}

#[test]
fn the_global_account_keeps_it_when_another_is_added() {
    let config = format!("{ENABLED}authorization {{ users: [{{ user: u }}] }}\n");
    on_each(BOTH, &config, |server| {
        log_in(server, "u").add_stream(json!({"name": "S"}));
        reload(server, &format!("{config}accounts {{ A {{}} }}"));
        assert_eq!(log_in(server, "u").publish("S", &[], "x")["seq"], 1);
    });
}

#[test]
fn the_servers_room_can_be_raised_and_not_lowered() {
    on_each(BOTH, &block("max_mem: 1MB"), |server| {
        let mut api = Api::of(server);
        let stream = json!({"name": "S", "storage": "memory", "max_bytes": 2 << 20});
        assert_error(&api.call("STREAM.CREATE.S", stream.clone()), 10028);
        reload(server, &block("max_mem: 2MB"));
        api.add_stream(stream);
        for settings in ["max_mem: 1MB", "strict: true", "max_mem: 2MB, max_file: 1GB"] {
            assert_contains(&attempt(server, &block(settings)), "config reload not supported");
        }
    });
}

#[test]
fn the_servers_limits_apply_to_the_next_request() {
    on_each([Kind::Midge(2)], ENABLED, |server| {
        let mut api = Api::of(server);
        reload(server, &block("strict: false, limits { duplicate_window: '1s' }"));
        let created = api.add_stream(json!({"name": "S", "unknown": 1}));
        assert_eq!(created["config"]["duplicate_window"], 1_000_000_000);
    });
}

#[test]
fn what_needs_a_restart_is_refused_by_name() {
    on_each([Kind::Midge(2)], ENABLED, |server| {
        for (config, name) in [
            ("jetstream: off".into(), "jetstream"),
            ("jetstream { store_dir: other }".into(), "jetstream store_dir"),
            (block("domain: hub"), "jetstream domain"),
            (block("sync_interval: '1s'"), "jetstream sync_interval"),
            (format!("{ENABLED}shards {{ streams {{ S: 1 }} }}"), "shards streams"),
        ] {
            assert_contains(&attempt(server, &config), &format!("not supported for {name}\n"));
        }
    });
}
