//! Accounts' JWTs travel between linked servers.

use std::fs;

use serde_json::{Value, json};

use super::logins::{creds, hub_config, spoke_config};
use super::shapes::{Shape, on_every_shape};
use crate::operator::{Account, Realm};
use crate::support::links::{Port, on_every_pair, settle, start};
use crate::support::mint::in_seconds;
use crate::support::{Kind, Launch, Server, eventually};

const SYNCING: &str = "resolver {type: full, dir: jwt, interval: 200ms}";
const IDLE: &str =
    "resolver {type: full, dir: jwt, interval: 1h, allow_delete: true, timeout: 50s}";
const CACHE: &str = "resolver {type: cache, dir: jwt, timeout: 50s}";

fn file_of(account: &Account) -> String {
    format!("jwt/{}.jwt", account.key.public)
}

fn stored(server: &Server, account: &Account) -> Option<String> {
    fs::read_to_string(server.path(&file_of(account))).ok()
}

#[track_caller]
fn expect_stored(server: &Server, account: &Account) {
    eventually("the JWT to be stored", || stored(server, account).as_ref() == Some(&account.jwt));
}

/// A server of the cluster whose first member listens on `seed`, with these files in its store.
fn member(kind: Kind, config: &str, own: &Port, seed: &Port, accounts: &[&Account]) -> Server {
    let cluster = format!(r#"cluster {{name: C, listen: {own}, routes: ["nats://{seed}"]}}"#);
    let launch = Launch::of(kind).config(&format!("{config}\n{cluster}")).monitored();
    accounts.iter().fold(launch, |launch, it| launch.file(&file_of(it), &it.jwt)).start()
}

/// Waits until each has the other's interest in the system account.
#[track_caller]
fn meet(realm: &Realm, first: &Server, second: &Server) {
    let [mut first, mut second] = [first, second].map(|server| realm.system.client(server));
    settle(&mut first, &mut second);
    settle(&mut second, &mut first);
}

#[test]
fn stores_that_differ_come_to_hold_the_newest_of_everything() {
    let realm = Realm::new();
    let [left, right, old] = [(); 3].map(|()| realm.account(json!({})));
    let (user, issued) = (old.user(json!({})), in_seconds(0));
    eventually("the next second", || in_seconds(0) > issued);
    let new = realm.account_of(&old.key, json!({"revocations": {"*": issued}}));
    let config = realm.config(SYNCING, &[]);
    on_every_pair(|first, second| {
        let ports = [(); 2].map(|()| Port::reserve());
        let first = member(first, &config, &ports[0], &ports[0], &[&left, &old]);
        let mut client = user.client(&first);
        let second = member(second, &config, &ports[1], &ports[0], &[&right, &new]);
        client.expect_error("User Authentication Revoked");
        for server in [&first, &second] {
            [&left, &right, &new].into_iter().for_each(|account| expect_stored(server, account));
        }
    });
}

#[test]
fn a_store_that_takes_longer_to_hash_than_its_interval_lets_the_server_start() {
    let realm = Realm::new();
    let (account, port) = (realm.account(json!({})), Port::reserve());
    let config = realm.config(&SYNCING.replace("200ms", "'1us'"), &[]);
    let server = member(Kind::Midge(2), &config, &port, &port, &[&account]);
    assert!(account.user(json!({})).gets_in(&server));
}

#[test]
fn what_a_peer_has_stored_unchecked_is_not_taken() {
    let realm = Realm::new();
    let (good, foreign) = (realm.account(json!({})), Realm::new().account(json!({})));
    let (config, ports) = (realm.config(SYNCING, &[]), [(); 2].map(|()| Port::reserve()));
    let _stock = member(Kind::NatsServer, &config, &ports[0], &ports[0], &[&good, &foreign]);
    let midge = member(Kind::Midge(2), &config, &ports[1], &ports[0], &[]);
    midge.expect_log("Skipping a peer's JWT");
    expect_stored(&midge, &good);
    assert_eq!(stored(&midge, &foreign), None);
}

#[test]
fn a_push_and_a_deletion_reach_every_server_and_each_answers() {
    let realm = Realm::new();
    let account = realm.account(json!({}));
    let user = account.user(json!({}));
    let deletion = json!({"nats": {"accounts": [account.key.public]}});
    let deletion = realm.operator.issue("generic", &realm.operator, deletion);
    on_every_shape(&[Shape::Routes, Shape::Gateways], &realm.config(IDLE, &[]), |[near, far]| {
        meet(&realm, near, far);
        let mut admin = realm.admin(near);
        let mut ask_both = |subject, body| {
            let answers = [admin.ask(subject, body), admin.next_answer()];
            let [one, other] = answers.map(|it| serde_json::from_str::<Value>(&it).unwrap());
            assert_eq!([&one["data"]["code"], &other["data"]["code"]], [200; 2], "{one} {other}");
            assert_ne!(one["server"]["id"], other["server"]["id"]);
        };
        ask_both("CLAIMS.UPDATE", &account.jwt);
        assert_eq!(stored(far, &account).as_ref(), Some(&account.jwt));
        let mut client = user.client(far);
        ask_both("CLAIMS.DELETE", &deletion);
        client.expect_error("Account Authentication Expired");
        assert_eq!([near, far].map(|server| stored(server, &account)), [None, None]);

        // Only one of them answers this.
        assert!(admin.ask("CLAIMS.PACK", "").ends_with(&realm.system.jwt));
        assert_eq!(admin.next_answer(), "");
        assert!(admin.ask_json("CLAIMS.LIST", "")["data"].is_array());
    });
}

#[test]
fn a_lookup_outlasts_the_servers_that_lack_the_account() {
    let realm = Realm::new();
    let accounts = [(); 4].map(|()| realm.account(json!({})));
    let users = accounts.each_ref().map(|account| account.user(json!({})));
    let stranger = realm.account(json!({})).user(json!({}));
    let [full, cache] = [IDLE, CACHE].map(|resolver| realm.config(resolver, &[]));
    let (midge, stock) = (Kind::Midge(2), Kind::NatsServer);
    for [asker, lacker, holder] in
        [[midge, stock, midge], [midge, midge, stock], [stock, midge, midge]]
    {
        let ports = [(); 3].map(|()| Port::reserve());
        let asker = member(asker, &cache, &ports[0], &ports[0], &[]);
        let mut heartbeats = realm.system.client(&asker);
        heartbeats.send("SUB $SYS.SERVER.*.STATSZ 1\r\n").sync();
        let lacker = member(lacker, &full, &ports[1], &ports[0], &[]);
        let holder = member(holder, &full, &ports[2], &ports[0], &[]);
        let own = format!("$SYS.SERVER.{}.STATSZ", heartbeats.info["server_id"].as_str().unwrap());
        eventually("the asker to know both", || {
            let heartbeat = heartbeats.message();
            let body: Value = serde_json::from_slice(&heartbeat.payload).unwrap();
            heartbeat.subject == own && body["statsz"]["active_servers"] == 3
        });
        meet(&realm, &asker, &lacker);
        meet(&realm, &asker, &holder);
        for (account, user) in accounts.iter().zip(&users) {
            fs::write(holder.path(&file_of(account)), &account.jwt).unwrap();
            assert!(user.gets_in(&asker));
        }
        assert!(!stranger.gets_in(&asker));
        assert!(!asker.log().contains("timed out"), "{}", asker.log());
    }
}

#[test]
fn an_account_that_only_a_peer_uses_is_fetched_for_its_interest() {
    let realm = Realm::new();
    let account = realm.account(json!({}));
    let [full, cache] = [IDLE, CACHE].map(|resolver| realm.config(resolver, &[]));
    let ports = [(); 2].map(|()| Port::reserve());
    let stock = member(Kind::NatsServer, &full, &ports[0], &ports[0], &[&account]);
    let mut reader = account.client(&stock);
    reader.send("SUB news 1\r\n").sync();
    let midge = member(Kind::Midge(2), &cache, &ports[1], &ports[0], &[]);
    expect_stored(&midge, &account);
    let mut writer = account.client(&midge);
    settle(&mut writer, &mut reader);
    writer.publish("news", "");
    assert_eq!(reader.message().subject, "news");
}

#[test]
fn a_spoke_syncs_over_the_system_accounts_leaf_link() {
    let realm = Realm::new();
    let [upper, lower] = [(); 2].map(|()| realm.account(json!({})));
    let (config, creds) = (realm.config(SYNCING, &[]), creds(&realm.system.user(json!({}))));
    on_every_pair(|hub, spoke| {
        let port = Port::reserve();
        let hub = start(hub, &hub_config(&config, &port, ""));
        realm.admin(&hub).push(&upper);
        let more = format!("credentials: sys.creds, account: {}", realm.system.key.public);
        let spoke =
            Launch::of(spoke).config(&format!("{config}\n{}", spoke_config(&port, "", &more)));
        let spoke = spoke.file("sys.creds", &creds).file(&file_of(&lower), &lower.jwt).start();
        expect_stored(&spoke, &upper);
        expect_stored(&hub, &lower);
    });
}
