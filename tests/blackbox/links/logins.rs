//! The ways in which a leaf comes by its account, and what ends its stay.

use serde_json::{Value, json};

use crate::operator::{Realm, User, before_deadline};
use crate::reload::reload;
use crate::support::links::{Port, on_every_pair, on_our_pairs, settle, start};
use crate::support::mint::{Key, in_seconds};
use crate::support::pki::Certificate;
use crate::support::{Connection, Kind, Launch, Server, assert_fields, poll};

const MIDGE: Kind = Kind::Midge(3);
const VIOLATION: &str = "Authorization Violation";
const MEMORY: &str = "resolver: MEMORY";
const ACCOUNTS: &str = "accounts {
    A {users: [{user: ann, password: a}]}
    B {users: [{user: bob, password: b}, {user: desk, password: d, allowed_connection_types: [STANDARD]}]}
    SYS {users: [{user: sys, password: s}]}
}
system_account: SYS";

pub fn hub_config(settings: &str, port: &Port, logins: &str) -> String {
    format!("{settings}\nleafnodes {{listen: {port}, authorization {{timeout: 60\n{logins}}}}}")
}

/// `login` is what the URL has before its host.
pub fn spoke_config(port: &Port, login: &str, more: &str) -> String {
    format!(r#"leafnodes {{reconnect: 1, remotes: [{{url: "nats://{login}{port}", {more}}}]}}"#)
}

pub fn creds(user: &User) -> String {
    format!(
        "-----BEGIN NATS USER JWT-----\n{}\n------END NATS USER JWT------\n\n\
         -----BEGIN USER NKEY SEED-----\n{}\n------END USER NKEY SEED------\n",
        user.jwt,
        user.key.seed()
    )
}

fn spoke_as(kind: Kind, port: &Port, user: &User) -> Server {
    let config = spoke_config(port, "", "credentials: leaf.creds");
    Launch::of(kind).config(&config).file("leaf.creds", creds(user)).monitored().start()
}

fn user(server: &Server, name: &str) -> Connection {
    server.client_with(json!({"user": name, "pass": name[..1]}))
}

#[track_caller]
fn expect_bound(hub: &Server, account: &str) {
    assert_eq!(hub.expect_leaves(1)["leafs"][0]["account"], account);
}

#[track_caller]
fn expect_refused(hub: &Server, spoke: &Server) {
    spoke.expect_log(VIOLATION);
    assert_eq!(hub.monitor("/leafz")["leafnodes"], 0);
}

#[test]
fn a_leaf_is_bound_by_its_blocks_logins_or_else_by_the_servers() {
    let (key, hash) = (Key::user(), bcrypt::hash("p", 4).unwrap());
    let (public, seed) = (&key.public, format!("nkey: {}", key.seed()));
    let listed =
        format!("users: [{{user: k, password: p}}, {{user: l, password: {hash:?}, account: B}}]");
    let guest = format!("{ACCOUNTS}\nno_auth_user: bob");
    let nkeys = format!("accounts {{A {{users: [{{nkey: {public}}}]}}}}");
    on_our_pairs(|hub, spoke| {
        for (settings, logins, login, more, account) in [
            ("accounts: [A]", "account: A", "", "", "A"),
            ("authorization {token: t}", "", "t@", "", "$G"),
            (ACCOUNTS, "", "ann:a@", "", "A"),
            (&nkeys, "", "", &seed, "A"),
            (&guest, "", "", "", "B"),
            (ACCOUNTS, "user: l, password: p, account: B", "l:p@", "", "B"),
            (ACCOUNTS, &listed, "l:p@", "", "B"),
            (ACCOUNTS, &format!("nkey: {public}, account: A"), "", &seed, "A"),
        ] {
            eprintln!("{logins:?} and {login:?}");
            let port = Port::reserve();
            let hub = start(hub, &hub_config(settings, &port, logins));
            let _spoke = start(spoke, &spoke_config(&port, login, more));
            expect_bound(&hub, account);
        }
    });
}

#[test]
fn the_manuals_example_binds_its_users() {
    let page = include_str!("../../../docs/security/links.md");
    let example = page.split("```conf").nth(1).unwrap().split("```").next().unwrap();
    for (login, account) in [("shop:s3cret@", "SHOP"), ("depot:s3cret@", "DEPOT")] {
        let port = Port::reserve();
        assert!(example.contains("port: 7422"));
        let hub = start(MIDGE, &example.replace("port: 7422", &format!("listen: {port}")));
        let _spoke = start(MIDGE, &spoke_config(&port, login, ""));
        expect_bound(&hub, account);
    }
}

#[test]
fn a_leaf_without_the_right_credentials_is_refused() {
    let (right, wrong) = (format!("nkey: {}", Key::user().public), Key::user().seed());
    for hub in [Kind::NatsServer, MIDGE] {
        for (logins, login, more) in [
            ("", "", ""),
            ("account: A", "", ""),
            ("", "ann:b@", ""),
            ("", "desk:d@", ""),
            ("user: l, password: p", "ann:a@", ""),
            (&*right, "", &*format!("nkey: {wrong}")),
        ] {
            eprintln!("{hub:?} with {logins:?} and {login:?}");
            let port = Port::reserve();
            let hub = start(hub, &hub_config(ACCOUNTS, &port, logins));
            expect_refused(&hub, &start(Kind::NatsServer, &spoke_config(&port, login, more)));
        }
    }
}

#[test]
fn a_certificate_picks_the_leafs_user() {
    let authority = Certificate::authority("ca");
    let launch = |kind, config: &str, own: &Certificate| {
        let launch = Launch::of(kind).config(config).file("ca.pem", authority.pem()).monitored();
        launch.file("cert.pem", own.pem()).file("key.pem", own.key.serialize_pem()).start()
    };
    let tls = "tls {cert_file: cert.pem, key_file: key.pem, ca_file: ca.pem, timeout: 60";
    let [own, edge, stranger] =
        [authority.server("localhost"), authority.client("edge"), authority.client("stranger")];
    on_every_pair(|hub, spoke| {
        for (accounts, logins) in [
            (r#"accounts {A {users: [{user: "CN=edge"}]}}"#, ""),
            ("accounts: [A]", r#"users: [{user: "CN=edge", account: A}]"#),
        ] {
            let port = Port::reserve();
            let config = format!(
                "{accounts}
                leafnodes {{listen: {port}, {tls}, verify_and_map: true}}, authorization {{{logins}}}}}"
            );
            let hub = launch(hub, &config, &own);
            let config = |login| spoke_config(&port, login, &format!("{tls}}}"));
            expect_refused(&hub, &launch(spoke, &config("CN=edge:@"), &stranger));
            let _spoke = launch(spoke, &config(""), &edge);
            expect_bound(&hub, "A");
        }
    });
}

#[test]
fn a_creds_file_binds_a_leaf_until_its_user_is_revoked() {
    let (realm, scoped) = (Realm::new(), Key::account());
    let template = json!({"allowed_connection_types": ["STANDARD"]});
    let scope = json!({"kind": "user_scope", "key": scoped.public, "template": template});
    let account = realm.account(json!({"signing_keys": [scope]}));
    let leaf = account.user(json!({"allowed_connection_types": ["LEAFNODE"]}));
    let issuer = json!({"nats": {"issuer_account": account.key.public}});
    let desk = User::signed_by(&scoped, "scoped_user", issuer);
    let revocations = json!({"revocations": {&leaf.key.public: in_seconds(600)}});
    let revoking = realm.account_of(&account.key, revocations);
    on_every_pair(|hub, spoke| {
        let port = Port::reserve();
        let hub = start(hub, &hub_config(&realm.config(MEMORY, &[&account]), &port, ""));
        expect_refused(&hub, &spoke_as(spoke, &port, &desk));
        let spoke = spoke_as(spoke, &port, &leaf);
        expect_bound(&hub, &account.key.public);
        settle(&mut spoke.client(), &mut account.client(&hub));

        let subject = format!("ACCOUNT.{}.CLAIMS.UPDATE", account.key.public);
        realm.admin(&hub).ask(&subject, &revoking.jwt);
        spoke.expect_log("User Authentication Revoked");
        hub.expect_leaves(0);
    });
}

#[test]
fn a_leaf_is_closed_when_its_jwt_expires() {
    let (realm, port) = (Realm::new(), Port::reserve());
    let account = realm.account(json!({}));
    let hub = start(MIDGE, &hub_config(&realm.config(MEMORY, &[&account]), &port, ""));
    before_deadline(|deadline| {
        let leaf = User::signed_by(&account.key, "user", json!({"exp": deadline}));
        let spoke = spoke_as(Kind::NatsServer, &port, &leaf);
        spoke.expect_log(VIOLATION);
        spoke.log().contains("User Authentication Expired").then_some(())
    });
    hub.expect_leaves(0);
}

#[test]
fn a_jwts_limits_on_payload_and_subscriptions_hold_for_a_leaf() {
    let realm = Realm::new();
    let account = realm.account(json!({"limits": {"subs": 20}}));
    let leaf = account.user(json!({"payload": 40}));
    let subscriptions = String::from_iter((0..21).map(|sid| format!("SUB s.{sid} {sid}\r\n")));
    let large = format!("PUB large 41\r\n{}\r\n", "x".repeat(41));
    for hub in [Kind::NatsServer, MIDGE] {
        let port = Port::reserve();
        let hub = start(hub, &hub_config(&realm.config(MEMORY, &[&account]), &port, ""));
        let mut reader = account.client(&hub);
        reader.send("SUB large 1\r\n");
        for (excess, error) in [
            (&large, "Maximum Payload Violation"),
            (&subscriptions, "maximum subscriptions exceeded"),
        ] {
            let spoke = spoke_as(Kind::NatsServer, &port, &leaf);
            let mut client = spoke.client();
            settle(&mut client, &mut reader);
            client.send(excess);
            spoke.expect_log(error);
        }
    }
}

#[test]
fn a_spoke_in_operator_mode_binds_an_account_that_it_has_yet_to_load() {
    let realm = Realm::new();
    let account = realm.account(json!({}));
    on_every_pair(|hub, spoke| {
        let port = Port::reserve();
        let hub = start(hub, &hub_config("", &port, ""));
        let remote = spoke_config(&port, "", &format!("account: {}", account.key.public));
        let config = realm.config(&format!("resolver {{type: full, dir: jwt}}\n{remote}"), &[]);
        let file = format!("jwt/{}.jwt", account.key.public);
        let spoke = Launch::of(spoke).config(&config).file(&file, &account.jwt).monitored().start();
        expect_bound(&spoke, &account.key.public);
        settle(&mut hub.client(), &mut account.client(&spoke));
    });
}

#[test]
fn a_reload_closes_only_the_leaves_whose_login_has_gone() {
    let port = Port::reserve();
    let config = |second: &str| {
        hub_config(
            ACCOUNTS,
            &port,
            &format!("users: [{{user: k, password: p, account: A}}, {second}]"),
        )
    };
    let mut hub = start(MIDGE, &config("{user: l, password: p, account: B}"));
    let [kept, dropped] =
        ["k:p@", "l:p@"].map(|login| start(Kind::NatsServer, &spoke_config(&port, login, "")));
    hub.expect_leaves(2);
    reload(&mut hub, &config("{user: l, password: q, account: B}"));
    dropped.expect_log(VIOLATION);
    expect_bound(&hub, "A");
    assert!(!kept.log().contains("connection closed"), "{}", kept.log());
}

#[test]
fn the_system_account_hears_of_leaves() {
    for kind in [Kind::NatsServer, MIDGE] {
        let port = Port::reserve();
        let settings = format!("{ACCOUNTS}\ngateway {{name: G, listen: \"127.0.0.1:-1\"}}");
        let hub = start(kind, &hub_config(&settings, &port, ""));
        let watch = |subject| {
            let mut watcher = user(&hub, "sys");
            watcher.send(format!("SUB {subject} 1\r\n")).sync();
            watcher
        };
        let mut watchers = [
            "$SYS.ACCOUNT.A.CONNECT",
            "$SYS.ACCOUNT.A.LEAFNODE.CONNECT",
            "$SYS.ACCOUNT.A.DISCONNECT",
            "$SYS.SERVER.*.CLIENT.AUTH.ERR",
        ]
        .map(watch);
        let edge = |login| {
            let config = format!("server_name: edge\n{}", spoke_config(&port, login, ""));
            start(Kind::NatsServer, &config)
        };
        let spoke = edge("ann:a@");
        settle(&mut spoke.client(), &mut user(&hub, "ann"));
        drop(spoke);
        hub.expect_leaves(0);
        expect_refused(&hub, &edge("ann:b@"));

        let [connect, leaf_connect, disconnect, refusal] = watchers.each_mut().map(|watcher| {
            poll("an event about a leaf", || {
                let event: Value = serde_json::from_slice(&watcher.message().payload).unwrap();
                (event["client"]["kind"] != "Client").then_some(event)
            })
        });
        for event in [&connect, &disconnect] {
            let leaf = json!({"kind": "Leafnode", "acc": "A", "user": "ann", "name": "edge"});
            assert_fields(&event["client"], leaf);
        }
        assert_eq!([&leaf_connect["acc"], &leaf_connect["server"]["cluster"]], ["A", "G"]);
        assert!(disconnect["sent"]["msgs"].as_u64() > Some(0), "{disconnect}");
        assert_fields(&refusal["client"], json!({"kind": "Leafnode", "user": "ann"}));
    }
}
