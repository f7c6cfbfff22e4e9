//! Accounts whose limits come from JWTs.

use super::*;
use crate::support::mint::Key;
use crate::support::{Kind, Launch, assert_fields, get, on_every_server};

/// An operator with a directory of JWTs, and one account beside the system's.
pub struct Realm {
    account: Key,
    /// Without any preload.
    config: String,
    preloads: String,
}

impl Realm {
    pub fn new(limits: Value) -> Self {
        let (operator, system, account) = (Key::operator(), Key::account(), Key::account());
        let claims = json!({"nats": {"system_account": system.public}});
        let config = format!(
            "{ENABLED}operator: {}\nauthorization {{ timeout: 60 }}\n\
             resolver {{ type: full, dir: jwt }}\n",
            operator.issue("operator", &operator, claims)
        );
        let entry = |key: &Key, claims| {
            format!("{}: {}\n", key.public, operator.issue("account", key, claims))
        };
        let entries =
            entry(&system, json!({})) + &entry(&account, json!({"nats": {"limits": limits}}));
        Self { account, config, preloads: format!("resolver_preload {{\n{entries}}}") }
    }

    pub fn preloaded(&self) -> String {
        self.config.clone() + &self.preloads
    }

    pub(in crate::jetstream) fn log_in(&self, server: &Server) -> Api {
        let (user, connection) = (Key::user(), server.dial());
        let login = user.login(&self.account.issue("user", &user, json!({})), &connection);
        Api::over(connection.connect(login))
    }
}

#[test]
fn a_stream_counts_against_the_tier_of_its_replicas() {
    let tier = |bytes| json!({"disk_storage": bytes, "streams": 1, "consumer": -1});
    let realm = Realm::new(json!({"tiered_limits": {"R1": tier(1000), "R3": tier(5000)}}));
    on_every_server(&realm.preloaded(), |server| {
        let mut api = realm.log_in(server);
        for (config, err_code) in [
            (json!({"name": "S", "max_bytes": 1001}), 10047),
            (json!({"name": "S", "storage": "memory"}), 10028),
            (json!({"name": "S", "num_replicas": 2}), 10120),
        ] {
            assert_error(&ask(&mut api, "CREATE", config), err_code);
        }
        api.add_stream(json!({"name": "S", "max_bytes": 500}));
        assert_error(&ask(&mut api, "CREATE", json!({"name": "T"})), 10027);
        api.publish("S", &[], "one");
        let info = api.ok("INFO", Value::Null);
        let used = json!({"storage": 34, "reserved_storage": 500, "streams": 1});
        assert_fields(&info, used.clone());
        assert_fields(&info["tiers"]["R1"], used);
        assert_fields(&info["tiers"]["R3"], json!({"storage": 0, "streams": 0}));
        assert_eq!(info["tiers"]["R3"]["limits"]["max_storage"], 5000);
        assert_eq!(info["limits"]["max_storage"], 0);
    });
}

#[test]
fn stored_streams_are_served_before_anyone_logs_in() {
    let realm = Realm::new(json!({"disk_storage": -1, "streams": -1}));
    let server = Launch::of(Kind::Midge(2)).config(&realm.preloaded()).start();
    let mut api = realm.log_in(&server);
    api.add_stream(json!({"name": "S"}));
    api.publish("S", &[], "one");

    let server =
        server.end(libc::SIGTERM, Kind::Midge(3)).config(&realm.config).monitored().start();
    eventually("the stream", || get(server.monitor_address(), "/jsz").json()["messages"] == 1);
    assert_eq!(realm.log_in(&server).publish("S", &[], "two")["seq"], 2);
}
