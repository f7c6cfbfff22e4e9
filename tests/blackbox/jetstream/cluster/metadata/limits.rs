//! An account's limits hold for the cluster as a whole.

use super::*;
use crate::jetstream::directory::operator::Realm;

fn limited(limits: &str) -> impl Fn(usize) -> String {
    move |at| format!("server_tags: [t{at}]\n{}", ACCOUNTS.replace("enabled", limits))
}

#[test]
fn an_account_reserves_room_for_every_replica() {
    on_both(3, limited("{ max_file: 9000, max_mem: 1000, max_streams: 2 }"), |cluster| {
        let [mut a, mut b] = [0, 1].map(|at| Api::of(&cluster[at]));
        let config = |name, replicas, bytes| json!({"name": name, "num_replicas": replicas, "max_bytes": bytes});
        assert_error(&ask(&mut a, "CREATE", config("S", 3, 3001)), 10047);
        a.add_stream(config("S", 2, 3000));
        assert_error(&ask(&mut b, "CREATE", config("T", 1, 3001)), 10047);
        b.add_stream(config("T", 1, 3000));
        assert_error(&ask(&mut b, "CREATE", config("U", 1, 1)), 10027);
        assert_error(&ask(&mut a, "UPDATE", config("S", 3, 3000)), 10047);
        a.ok("STREAM.UPDATE.S", config("S", 3, 2000));
        assert_fields(&b.ok("INFO", Value::Null), json!({"streams": 2, "reserved_storage": 5000}));
    });
}

#[test]
fn what_one_server_stores_counts_on_the_others() {
    let cluster = Cluster::of(&[Kind::Midge(2); 3], limited("{ max_file: 1000 }"));
    let mut api = Api::of(&cluster[0]);
    api.add_stream(json!({"name": "R", "num_replicas": 3}));
    api.add_stream(json!({"name": "S", "placement": {"tags": ["t1"]}}));
    api.add_stream(json!({"name": "T", "placement": {"tags": ["t2"]}}));
    let mut publish = |subject, size: usize| api.publish(subject, &[], vec![b'x'; size - 31]);
    assert_eq!(publish("R", 200)["seq"], 1);
    assert_error(&publish("R", 200), 10002);
    assert_eq!(publish("S", 300)["seq"], 1);

    // It is taken for as long as its server has not heard.
    eventually("a refusal", || {
        let ack = api.publish("T", &[], [b'x'; 200]);
        api.ok("STREAM.PURGE.T", Value::Null);
        ack["error"]["err_code"] == 10002
    });
    assert_eq!(api.ok("INFO", Value::Null)["storage"], 900);
    api.ok("STREAM.DELETE.S", Value::Null);
    eventually("room", || api.publish("T", &[], [b'x'; 200])["seq"].is_u64());
}

#[test]
fn each_tier_has_limits_of_its_own_on_one_replica_of_each_stream() {
    let tier = |bytes| json!({"disk_storage": bytes, "streams": 1, "consumer": -1});
    let realm = Realm::new(json!({"tiered_limits": {"R1": tier(1000), "R3": tier(500)}}));
    let cluster = Cluster::start(3, &realm.preloaded());
    let mut api = realm.log_in(&cluster[0]);
    let config = |name, replicas| json!({"name": name, "num_replicas": replicas});
    assert_error(&ask(&mut api, "CREATE", config("S", 2)), 10120);
    api.add_stream(config("S", 3));
    assert_error(&ask(&mut api, "CREATE", config("T", 3)), 10027);
    api.add_stream(config("T", 1));
    assert_error(&ask(&mut api, "UPDATE", config("T", 3)), 10027);

    assert_eq!(api.publish("T", &[], [b'x'; 869])["seq"], 1);
    assert_eq!(api.publish("S", &[], [b'x'; 369])["seq"], 1);
    assert_error(&api.publish("S", &[], [b'x'; 369]), 10002);
    let tiers = api.ok("INFO", Value::Null)["tiers"].take();
    assert_fields(&tiers["R1"], json!({"storage": 900, "streams": 1}));
    assert_fields(&tiers["R3"], json!({"storage": 1200, "streams": 1}));

    api.ok("STREAM.DELETE.T", Value::Null);
    api.ok("STREAM.UPDATE.S", config("S", 1));
    eventually("the other tier", || api.publish("S", &[], [b'x'; 369])["seq"] == 2);
}
