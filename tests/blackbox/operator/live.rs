//! Expiry, revocation and pushed changes reach connections that are already in.

use jiff::Timestamp;

use super::*;
use crate::support::{Launch, eventually};

#[test]
fn a_user_is_closed_when_its_jwt_expires_or_its_window_ends() {
    let realm = Realm::new();
    let account = realm.account(json!({}));
    let window = |deadline| {
        let clock = |second| Timestamp::from_second(second).unwrap().strftime("%T").to_string();
        let times = [json!({"start": clock(deadline - 3600), "end": clock(deadline)})];
        json!({"nats": {"times": times, "times_location": "UTC"}})
    };
    realm.on_both(MEMORY, &[&account], |server| {
        let mut bystander = account.client(server);
        let connect = |claims| User::signed_by(&account.key, "user", claims).try_client(server);
        let clients = [
            before_deadline(|deadline| connect(json!({"exp": deadline}))),
            before_deadline(|deadline| connect(window(deadline))),
        ];
        for mut client in clients {
            client.expect_error("User Authentication Expired").expect_close();
        }
        bystander.sync();
    });
}

#[test]
fn an_account_that_expires_loses_its_users_until_it_is_renewed() {
    let realm = Realm::new();
    realm.on_both(FULL, &[], |server| {
        let mut admin = realm.admin(server);
        let (account, mut client) = before_deadline(|deadline| {
            let account =
                Account::signed_by(&realm.operator, Key::account(), json!({"exp": deadline}));
            admin.push(&account);
            account.user(json!({})).try_client(server).map(|client| (account, client))
        });
        client.expect_error("Account Authentication Expired").expect_close();
        assert!(!account.user(json!({})).gets_in(server));
        admin.push(&realm.account_of(&account.key, json!({})));
        assert!(account.user(json!({})).gets_in(server));
    });
}

#[test]
fn a_pushed_revocation_closes_its_user_alone() {
    let realm = Realm::new();
    let account = realm.account(json!({}));
    let user = account.user(json!({}));
    let revoking =
        realm.account_of(&account.key, json!({"revocations": {&user.key.public: in_seconds(0)}}));
    let subject = format!("ACCOUNT.{}.CLAIMS.UPDATE", account.key.public);
    for resolver in [MEMORY, FULL, "resolver { type: cache, dir: jwt }"] {
        realm.on_both(resolver, &[&account], |server| {
            let mut clients = [(); 3].map(|()| user.client(server));
            let mut bystander = account.client(server);
            let answer = realm.admin(server).ask_json(&subject, &revoking.jwt);
            assert_eq!(answer["data"]["code"], 200, "{answer}");
            for client in &mut clients {
                client.expect_error("User Authentication Revoked").expect_close();
            }
            bystander.sync();
            assert!(!user.gets_in(server));
        });
    }
}

#[test]
fn a_withdrawn_signing_key_takes_its_users_with_it() {
    let (realm, signer) = (Realm::new(), Key::account());
    let account = realm.account(json!({"signing_keys": [signer.public]}));
    let user =
        User::signed_by(&signer, "user", json!({"nats": {"issuer_account": account.key.public}}));
    realm.on_both(FULL, &[&account], |server| {
        let (mut client, mut bystander) = (user.client(server), account.client(server));
        realm.admin(server).push(&realm.account_of(&account.key, json!({})));
        client.expect_close_after_backlog();
        bystander.sync();
        assert!(!user.gets_in(server));
    });
}

#[test]
fn pushed_default_permissions_reach_live_users() {
    let realm = Realm::new();
    let account = realm.account(json!({}));
    let denying =
        realm.account_of(&account.key, json!({"default_permissions": {"pub": {"deny": ["a"]}}}));
    realm.on_both(FULL, &[&account], |server| {
        let mut client = account.client(server);
        client.publish("a", "").sync();
        realm.admin(server).push(&denying);
        eventually("the denial", || {
            client
                .send("PUB a 0\r\n\r\nPING\r\n")
                .next()
                .starts_with(b"-ERR 'Permissions Violation")
        });
    });
}

#[test]
fn a_reload_brings_new_preloads() {
    let realm = Realm::new();
    let [account, added] = [(); 2].map(|()| realm.account(json!({})));
    let user = account.user(json!({}));
    let revoking =
        realm.account_of(&account.key, json!({"revocations": {&user.key.public: in_seconds(0)}}));
    for kind in BOTH {
        let mut server = Launch::of(kind).config(&realm.config(MEMORY, &[&account])).start();
        let (mut client, mut bystander) = (user.client(&server), account.client(&server));
        std::fs::write(server.path("server.conf"), realm.config(MEMORY, &[&revoking, &added]))
            .unwrap();
        server.process.signal(libc::SIGHUP);
        server.expect_log("Reloaded server configuration");
        client.expect_error("User Authentication Revoked");
        bystander.sync();
        assert!(added.user(json!({})).gets_in(&server));
    }
}

#[test]
fn a_pushed_callout_keeps_live_users_under_their_own_jwts() {
    let realm = Realm::new();
    let account = realm.account(json!({}));
    let callout = json!({"auth_users": [Key::user().public]});
    realm.on_both(FULL, &[&account], |server| {
        let mut admin = realm.admin(server);
        let user = account.user(json!({"pub": {"deny": ["secret"]}}));
        let mut client = user.client(server);
        let mut expiring = before_deadline(|deadline| {
            User::signed_by(&account.key, "user", json!({"exp": deadline})).try_client(server)
        });
        admin.push(&realm.account_of(&account.key, json!({"authorization": callout})));
        expiring.expect_error("User Authentication Expired").expect_close();
        expect_publish_denied(client.sync(), "secret");

        let revocations = json!({&user.key.public: in_seconds(60)});
        let revoking = json!({"authorization": callout, "revocations": revocations});
        admin.push(&realm.account_of(&account.key, revoking));
        client.expect_error("User Authentication Revoked").expect_close();
    });
}

/// nats-server keeps them.
#[test]
fn a_reload_closes_the_clients_of_a_sentinel_that_is_gone() {
    let realm = Realm::new();
    let account = realm.account(json!({}));
    let [first, second] = [(); 2].map(|()| account.user(json!({"bearer_token": true})));
    let config = |sentinel: &str| {
        realm.config(&format!("{MEMORY}\ndefault_sentinel: \"{sentinel}\""), &[&account])
    };
    for successor in ["", &second.jwt] {
        let mut server = Launch::of(MIDGE).config(&config(&first.jwt)).start();
        let mut guest = try_login(&server, |_| json!({})).unwrap();
        let mut holder = first.client(&server);
        let mut reload = |sentinel, count| {
            std::fs::write(server.path("server.conf"), config(sentinel)).unwrap();
            server.process.signal(libc::SIGHUP);
            eventually("the reload", || server.log().matches("Reloaded server").count() == count);
        };
        reload(&first.jwt, 1);
        guest.sync();
        reload(successor, 2);
        guest.expect_error("Authorization Violation").expect_close();
        holder.sync();
        assert_eq!(try_login(&server, |_| json!({})).is_some(), !successor.is_empty());
    }
}
