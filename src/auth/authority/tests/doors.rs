use serde_json::json;

use super::operator::{World, bearer};
use super::*;
use crate::auth::exchange::TlsFacts;
use crate::protocol::Traffic;
use crate::system::ClientEnd;

const ACCOUNTS: &str = "accounts {
    A {users: [{user: ann, password: a}], limits {max_connections: 1, max_leafnodes: 2}}
    B {users: [{user: bob, password: b, allowed_connection_types: [STANDARD]}, {user: guest}]}
}\n";

fn hub(settings: &str, authorization: &str) -> String {
    format!("{settings}\nleafnodes {{listen: \"127.0.0.1:-1\", authorization {{{authorization}}}}}")
}

fn nothing() -> Credentials {
    Credentials::default()
}

#[test]
fn a_leaf_logs_in_as_a_client_would_unless_its_block_has_logins() {
    let (guest, sys) = (
        format!("{ACCOUNTS}no_auth_user: guest"),
        "accounts {S {users: [{user: s}]}}, system_account: S",
    );
    let (single, listed) = ("user: l, password: p, account: B", "users: [{user: l, password: p}]");
    let token = || Credentials { token: "t".to_owned().into(), ..nothing() };
    for (settings, block, offered, account) in [
        ("", "", nothing(), Some("$G")),
        ("accounts: [A]", "account: A", password("any", "thing"), Some("A")),
        (sys, "", nothing(), Some("$G")),
        (sys, "account: S", nothing(), Some("$G")),
        ("authorization {token: t}", "", token(), Some("$G")),
        ("authorization {token: t}", "", nothing(), None),
        ("authorization {token: t}", single.replace(", account: B", "").as_str(), token(), None),
        (ACCOUNTS, "", password("ann", "a"), Some("A")),
        (ACCOUNTS, "", password("ann", "b"), None),
        (ACCOUNTS, "", password("bob", "b"), None),
        (ACCOUNTS, "", nothing(), None),
        (ACCOUNTS, "account: A", nothing(), None),
        (&guest, "", nothing(), Some("B")),
        (&guest, single, nothing(), None),
        (ACCOUNTS, single, password("l", "p"), Some("B")),
        (ACCOUNTS, single, password("l", ""), None),
        (ACCOUNTS, single, password("ann", "a"), None),
        (ACCOUNTS, listed, password("l", "p"), Some("$G")),
        ("", listed, nothing(), None),
    ] {
        let mut bench = Bench::with(configured(&hub(settings, block)));
        bench.knock(1, Door::Leaf, offered.clone());
        let granted = bench.last_grant.is_some().then(|| bench.account());
        assert_eq!(granted, account, "{settings}, {block}, {offered:?}");
    }
}

#[test]
fn a_leafs_login_opens_no_other_port() {
    let mut bench = Bench::with(configured(&hub(ACCOUNTS, "user: l, password: p")));
    for door in [Door::Client, Door::Route, Door::Gateway] {
        bench.knock(1, door, password("l", "p")).expect(["1 refused"]);
    }
}

#[test]
fn routes_and_gateways_answer_to_their_own_blocks_and_follow_reloads() {
    let config = |secret| {
        format!(
            "{ACCOUNTS}no_auth_user: guest
            cluster {{name: C, port: -1, authorization {{user: r, password: {secret}}}}}
            gateway {{name: C, port: -1, authorization {{user: g, password: p}}}}"
        )
    };
    let mut bench = Bench::with(configured(&config("p")));
    for door in [Door::Route, Door::Gateway] {
        for offered in [nothing(), password("ann", "a"), password("r", ""), password("g", "")] {
            bench.knock(1, door.clone(), offered).expect(["1 refused"]);
        }
    }
    bench.knock(1, Door::Gateway, password("r", "p")).expect(["1 refused"]);
    bench.knock(1, Door::Route, password("r", "p")).knock(2, Door::Gateway, password("g", "p"));
    bench.expect(["1 in", "2 in"]).reconfigure(&config("q")).expect(["1 out"]);
}

#[test]
fn a_certificates_user_cannot_be_named_at_the_other_port() {
    let folder = tempfile::tempdir().unwrap();
    let made = rcgen::generate_simple_self_signed(["edge".into()]).unwrap();
    let [cert, key] = ["cert", "key"].map(|name| folder.path().join(name));
    std::fs::write(&cert, made.cert.pem()).unwrap();
    std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    let tls = format!(
        "tls {{cert_file: {cert:?}, key_file: {key:?}, ca_file: {cert:?}, verify_and_map: true}}"
    );
    let users = "authorization {users: [{user: edge}]}";
    for (config, mapping, other) in [
        (format!("{users}, leafnodes {{port: -1, {tls}}}"), Door::Leaf, Door::Client),
        (format!("{users}, leafnodes {{port: -1}}, {tls}"), Door::Client, Door::Leaf),
    ] {
        let mut bench = Bench::with(configured(&config));
        for door in [other, mapping.clone()] {
            bench.knock(1, door, password("edge", "")).expect(["1 refused"]);
        }
        let tls =
            Some(TlsFacts { chain: vec![made.cert.der().to_vec()], version: "1.3", cipher: "" });
        let kind =
            if mapping == Door::Leaf { ConnectionType::Leafnode } else { ConnectionType::Standard };
        bench.request(Request::Login(Box::new(Login {
            door: mapping,
            kind,
            tls,
            ..login(1, nothing())
        })));
        bench.expect(["1 in"]);
    }
}

#[test]
fn leaves_of_both_directions_share_a_limit_apart_from_clients() {
    let (config, ann) = (hub(ACCOUNTS, ""), || password("ann", "a"));
    let mut bench = Bench::with(configured(&config));
    bench.log_in(1, ann()).knock(2, Door::Leaf, ann()).knock(
        3,
        Door::Remote("A".into()),
        nothing(),
    );
    bench.expect(["1 in", "2 in", "3 in"]);
    bench.knock(4, Door::Leaf, ann()).expect(["4 refused: AccountFull"]);
    bench.knock(4, Door::Remote("A".into()), nothing()).expect(["4 refused: AccountFull"]);
    bench.knock(4, Door::Remote("C".into()), nothing()).expect(["4 refused"]);
    bench.reconfigure(&config.replace("max_leafnodes: 2", "max_leafnodes: 1"));
    bench.expect(["3 out: AccountFull"]);
}

#[test]
fn a_fleet_of_leaves_costs_one_comparison_however_it_comes() {
    let config =
        |secret| hub("", &format!("user: l, password: {:?}", bcrypt::hash(secret, 4).unwrap()));
    let mut bench = Bench::with(configured(&config("p")));
    bench.knock(0, Door::Leaf, password("l", "p")).compare("p").expect(["0 in"]);
    for slot in 1..2000 {
        bench.knock(slot, Door::Leaf, password("l", "p")).expect([&format!("{slot} in")]);
    }
    assert!(bench.hash_jobs.is_empty());
    bench.knock(2000, Door::Leaf, password("l", "q")).compare("q").expect(["2000 refused"]);
    bench.reconfigure(&config("q")).compare("p");
    assert_eq!(bench.transcript.iter().filter(|order| order.ends_with("out")).count(), 2000);
}

#[test]
fn an_operators_limit_and_expiry_reach_leaves_of_both_directions() {
    let world = World::new();
    let remote = || Door::Remote(world.account.public_key());
    let claims = |leaf| json!({"exp": START + 9, "nats": {"limits": {"leaf": leaf, "subs": 5}}});
    let security = world.memory(claims(2));
    let mut bench =
        Bench::with(Arc::new(Options { security, ..(*configured(&hub("", ""))).clone() }));
    bench.knock(1, Door::Leaf, nothing()).expect(["1 refused"]);
    bench.knock(1, Door::Leaf, bearer(&world.account, json!({}))).knock(2, remote(), nothing());
    assert_eq!(
        bench.expect(["1 in", "2 in"]).last_grant.as_ref().unwrap().max_subscriptions,
        Some(5)
    );
    bench.knock(3, remote(), nothing()).expect(["3 refused: AccountFull"]);
    bench.wait(10 * SECOND).expect(["1 out: AccountExpired", "2 out: AccountExpired"]);
}

#[test]
fn a_leafs_coming_and_going_are_events_also_when_it_is_thrown_out() {
    let config = hub(ACCOUNTS, "") + "\ngateway {name: G, port: -1}\nsystem_account: B";
    let mut bench = Bench::with(configured(&config));
    bench.log_in(1, password("ann", "a")).knock(2, Door::Leaf, password("ann", "a"));
    assert_eq!(bench.events("$SYS.ACCOUNT.A.LEAFNODE.CONNECT")[0]["acc"], "A");
    let [connect] = bench.events("$SYS.ACCOUNT.A.CONNECT").try_into().unwrap();
    assert_eq!([&connect["client"]["kind"], &connect["server"]["cluster"]], ["Leafnode", "G"]);

    bench.reconfigure(&config.replace("password: a", "password: z"));
    let sent = Traffic { msgs: 3, bytes: 9 };
    let end = || Box::new(ClientEnd { sent, received: Traffic::default(), reason: "Gone" });
    bench.request(Request::Farewell(peer(2), end())).request(Request::Farewell(peer(2), end()));
    let [event] = bench.events("$SYS.ACCOUNT.A.DISCONNECT").try_into().unwrap();
    assert_eq!([&event["client"]["user"], &event["reason"]], ["ann", "Gone"]);
    assert_eq!(event["sent"]["msgs"], 3);
}
