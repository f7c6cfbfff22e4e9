//! Which shard a stream lives on.

use super::*;
use crate::support::{Kind, Launch, get};

/// For each shard, its streams as `ACCOUNT/NAME`.
fn homes(server: &Server) -> Vec<Vec<String>> {
    let shardz = get(server.monitor_address(), "/shardz").json();
    let title = |it: &Value| format!("{}/{}", it["account"], it["name"]).replace('"', "");
    let titles = |it: &Value| it["streams"].as_array().into_iter().flatten().map(title).collect();
    shardz["shards"].as_array().unwrap().iter().map(titles).collect()
}

fn counts(server: &Server) -> Vec<usize> {
    homes(server).iter().map(Vec::len).collect()
}

#[test]
fn a_pin_decides_and_one_with_an_account_comes_first() {
    let on = "jetstream: enabled";
    let config = |pins| format!("{}\nshards {{ streams {{ {pins} }} }}", with_accounts(on, on));
    let server = Launch::of(Kind::Midge(4)).config(&config("S: 3, 'B/S': 2")).monitored().start();
    for user in ["a", "b"] {
        log_in(&server, user).add_stream(json!({"name": "S"}));
    }
    assert_eq!(homes(&server), [&[][..], &[], &["B/S"], &["A/S"]]);
    let next = server.end(libc::SIGTERM, Kind::Midge(3));
    let server = next.config(&config("S: 1")).monitored().start();
    assert_eq!(homes(&server), [&[][..], &["A/S", "B/S"], &[]]);
}

#[test]
fn streams_spread_over_however_many_shards_there_are() {
    let mut server = Launch::of(Kind::Midge(4)).config(ENABLED).monitored().start();
    let all: Vec<_> = (10..22).map(|number| format!("S{number}")).collect();
    let mut api = Api::of(&server);
    for name in &all {
        api.add_stream(json!({"name": name, "max_bytes": 1000}));
    }
    assert_eq!(counts(&server), [3; 4]);

    for (round, (signal, shards)) in
        (1..).zip([(libc::SIGKILL, 3), (libc::SIGTERM, 1), (libc::SIGKILL, 6)])
    {
        server = server.end(signal, Kind::Midge(shards)).config(ENABLED).monitored().start();
        assert_eq!(counts(&server), vec![12 / shards; shards]);
        let mut api = Api::of(&server);
        assert_eq!(names(&mut api), json!(all));
        all.iter().for_each(|name| assert_eq!(api.publish(name, &[], "")["seq"], round));
        assert_error(&ask(&mut api, "CREATE", json!({"name": "T", "subjects": ["S15"]})), OVERLAP);
        api.add_stream(json!({"name": "S10", "max_bytes": 1000}));
        let info = api.ok("INFO", Value::Null);
        assert_eq!(info["reserved_storage"], 12_000);
        assert_eq!(info["storage"], 12 * 33 * round);
    }
}
