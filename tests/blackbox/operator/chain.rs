//! Who gets in: the chain from operator to user, and what a user's JWT says.

use jiff::{SignedDuration, Timestamp};

use super::*;
use crate::support::{Launch, assert_contains, assert_fields};

#[test]
fn a_user_needs_its_seed_a_known_account_and_a_trusted_operator() {
    let realm = Realm::new();
    let [account, other, unknown] = [(); 3].map(|()| realm.account(json!({})));
    let foreign = Realm::new().account(json!({}));
    let key = Key::account();
    let self_signed = Account::signed_by(&key, key.clone(), json!({}));
    let user = account.user(json!({}));
    realm.on_both(MEMORY, &[&account, &other, &foreign, &self_signed], |server| {
        assert_fields(&server.dial().info, json!({"auth_required": true}));
        let [mut reader, mut outsider] = [&account, &other].map(|account| account.client(server));
        reader.send("SUB a 1\r\n").sync();
        outsider.publish("a", "no").sync();
        user.client(server).publish("a", "yes").sync();
        reader.expect("MSG a 1 3\r\nyes\r\n");

        for account in [&unknown, &foreign, &self_signed] {
            assert!(!account.user(json!({})).gets_in(server));
        }
        let mut parts = Vec::from_iter(user.jwt.split('.'));
        parts[2] = account.jwt.rsplit('.').next().unwrap();
        for jwt in [&parts.join("."), &account.jwt, "nonsense"] {
            assert!(try_login(server, |connection| user.key.login(jwt, connection)).is_none());
        }
        assert!(try_login(server, |connection| Key::user().login(&user.jwt, connection)).is_none());
        assert!(try_login(server, |_| user.key.login(&user.jwt, &server.dial())).is_none());
        assert!(try_login(server, |_| json!({"jwt": user.jwt})).is_none());
        assert!(try_login(server, |_| json!({})).is_none());
    });
}

#[test]
fn a_jwt_under_another_accounts_key_opens_neither() {
    let realm = Realm::new();
    let (real, victim) = (realm.account(json!({})), Key::account());
    let misfiled = Account { key: victim.clone(), jwt: real.jwt.clone() };
    on_each([MIDGE], &realm.config(MEMORY, &[&misfiled]), |server| {
        assert!(!misfiled.user(json!({})).gets_in(server));
        assert!(!real.user(json!({"issuer_account": victim.public})).gets_in(server));
    });
}

#[test]
fn signing_keys_stand_in_for_their_owners_and_may_be_required() {
    for is_strict in [false, true] {
        let (operator_signer, signer) = (Key::operator(), Key::account());
        let realm = Realm::signing_with(&operator_signer, is_strict);
        let nats = || json!({"signing_keys": [signer.public]});
        let account = Account::signed_by(&operator_signer, Key::account(), json!({"nats": nats()}));
        let by_identity = realm.account(nats());
        let user = |signer: &Key, account: &Account| {
            User::signed_by(signer, "user", json!({"nats": {"issuer_account": account.key.public}}))
        };
        realm.on_both(MEMORY, &[&account, &by_identity], |server| {
            assert!(user(&signer, &account).gets_in(server));
            assert_eq!(user(&signer, &by_identity).gets_in(server), !is_strict);
            assert_eq!(account.user(json!({})).gets_in(server), !is_strict);
            assert!(!user(&Key::account(), &account).gets_in(server));
            assert!(!user(&signer, &realm.system).gets_in(server));
            assert!(!User::signed_by(&signer, "user", json!({})).gets_in(server));
        });
    }
}

#[test]
fn a_users_own_claims_can_shut_it_out() {
    let realm = Realm::new();
    let account = realm.account(json!({}));
    let nats = |nats| json!({"nats": nats});
    let in_tokyo = |from: i64, to: i64| {
        let clock = |hours| {
            (Timestamp::now() + SignedDuration::from_hours(hours + 9)).strftime("%T").to_string()
        };
        nats(
            json!({"times": [{"start": clock(from), "end": clock(to)}], "times_location": "Asia/Tokyo"}),
        )
    };
    realm.on_both(MEMORY, &[&account], |server| {
        for (claims, gets_in) in [
            (json!({"exp": in_seconds(3600), "nbf": in_seconds(-5)}), true),
            (json!({"exp": in_seconds(-5)}), false),
            (json!({"nbf": in_seconds(3600)}), false),
            (nats(json!({"src": ["192.0.2.0/24", "127.0.0.0/8"]})), true),
            (nats(json!({"src": ["192.0.2.0/24", "::1/128"]})), false),
            (nats(json!({"src": ["127.0.0.1"]})), false),
            (in_tokyo(-1, 1), true),
            (in_tokyo(2, 1), true),
            (in_tokyo(1, -1), false),
            (nats(json!({"allowed_connection_types": ["standard", "QUIC"]})), true),
            (nats(json!({"allowed_connection_types": ["WEBSOCKET"]})), false),
            (nats(json!({"allowed_connection_types": ["QUIC"]})), false),
            (nats(json!({"proxy_required": true})), false),
        ] {
            let user = User::signed_by(&account.key, "user", claims.clone());
            assert_eq!(user.gets_in(server), gets_in, "{claims}");
        }
    });
}

#[test]
fn an_accounts_claims_can_shut_its_users_out() {
    let realm = Realm::new();
    let accounts = [
        json!({"exp": in_seconds(-5)}),
        json!({"nbf": in_seconds(3600)}),
        json!({"nats": {"revocations": {"*": in_seconds(3600)}}}),
        json!({"nats": {"limits": {"exports": 0}, "exports": [{"subject": "a", "type": "stream"}]}}),
    ];
    let accounts =
        accounts.map(|claims| Account::signed_by(&realm.operator, Key::account(), claims));
    let reissued = realm.account(json!({"revocations": {"*": in_seconds(-5)}}));
    realm.on_both(MEMORY, &Vec::from_iter(accounts.iter().chain([&reissued])), |server| {
        assert_eq!(accounts.each_ref().map(|it| it.user(json!({})).gets_in(server)), [false; 4]);
        assert!(reissued.user(json!({})).gets_in(server));
    });
}

#[test]
fn a_bearer_token_needs_no_signature_and_reaches_no_log() {
    let realm = Realm::new();
    let accounts =
        [false, true].map(|no| realm.account(json!({"limits": {"disallow_bearer": no}})));
    let bearers =
        accounts.each_ref().map(|account| account.user(json!({"bearer_token": true})).jwt);
    for kind in BOTH {
        let config = realm.config(MEMORY, &accounts.each_ref());
        let server = Launch::of(kind).config(&config).args(["-DV"]).start();
        let mut client = try_login(&server, |_| json!({"jwt": bearers[0]})).unwrap();
        assert!(try_login(&server, |_| json!({"jwt": bearers[1]})).is_none());
        client.publish("the.end", "").sync();
        server.expect_log("the.end");
        for part in bearers.iter().flat_map(|jwt| jwt.split('.').skip(1)) {
            assert!(kind == Kind::NatsServer || !server.log().contains(&part[part.len() - 20..]));
        }
    }
}

#[test]
fn the_default_sentinel_stands_in_for_a_missing_jwt() {
    let realm = Realm::new();
    let account = realm.account(json!({}));
    let sentinel = account.user(json!({"bearer_token": true, "pub": {"deny": ["secret"]}}));
    let settings = format!("{MEMORY}\ndefault_sentinel: {}", sentinel.jwt);
    realm.on_both(&settings, &[&account], |server| {
        expect_publish_denied(&mut try_login(server, |_| json!({})).unwrap(), "secret");
        account.client(server).publish("secret", "").sync();
        let expired = User::signed_by(&account.key, "user", json!({"exp": 1}));
        assert!(!expired.gets_in(server));
    });
}

#[test]
fn pinned_accounts_and_the_system_account_alone_get_in() {
    let realm = Realm::new();
    let [pinned, other] = [(); 2].map(|()| realm.account(json!({})));
    let settings = format!("{MEMORY}\nresolver_pinned_accounts: [{}]", pinned.key.public);
    realm.on_both(&settings, &[&pinned, &other], |server| {
        let get_in = [&pinned, &realm.system, &other].map(|it| it.user(json!({})).gets_in(server));
        assert_eq!(get_in, [true, true, false]);
    });
}

#[test]
fn a_bare_key_can_be_trusted() {
    let realm = Realm::new();
    let (account, foreign) = (realm.account(json!({})), Realm::new().account(json!({})));
    let trusted = format!("trusted: {}", realm.operator.public);
    let config = realm.config(MEMORY, &[&account, &foreign]);
    on_each(BOTH, &config.replace(&format!("operator: {}", realm.jwt), &trusted), |server| {
        assert!(account.user(json!({})).gets_in(server));
        assert!(!foreign.user(json!({})).gets_in(server));
    });
}

#[test]
fn version_1_tokens_still_work() {
    let (operator, key, signer) = (Key::operator(), Key::account(), Key::account());
    let operator_jwt = operator.issue("operator_v1", &operator, json!({}));
    let account =
        operator.issue("account_v1", &key, json!({"nats": {"signing_keys": [signer.public]}}));
    let file = format!(
        "-----BEGIN NATS OPERATOR JWT-----\n{operator_jwt}\n------END NATS OPERATOR JWT------\n"
    );
    let config =
        format!("operator: o.jwt\n{MEMORY}\nresolver_preload {{ {}: {account} }}", key.public);
    let user = |src| {
        let claims =
            json!({"issuer_account": key.public, "nats": {"src": src, "pub": {"deny": ["no"]}}});
        User::signed_by(&signer, "user_v1", claims)
    };
    for kind in BOTH {
        let server = Launch::of(kind).file("o.jwt", &file).config(&config).start();
        let mut client = user("192.0.2.0/24,127.0.0.0/8").client(&server);
        client.send("SUB a 1\r\n").publish("a", "hi").expect("MSG a 1 2\r\nhi\r\n");
        expect_publish_denied(&mut client, "no");
        assert!(!user("192.0.2.0/24").gets_in(&server));
    }
}

#[test]
fn permissions_are_the_users_or_else_the_accounts() {
    let realm = Realm::new();
    let account = realm.account(json!({"default_permissions": {"pub": {"allow": ["default"]}}}));
    realm.on_both(MEMORY, &[&account], |server| {
        let mut plain = account.client(server);
        expect_publish_denied(&mut plain, "own");
        let mut responder = account.user(json!({"resp": {"max": 1, "ttl": 0}})).client(server);
        responder.send("SUB default 1\r\n").sync();
        plain.send("SUB back 1\r\nPUB default back 0\r\n\r\n");
        responder.expect("MSG default 1 back 0\r\n\r\n").publish("back", "");
        plain.expect("MSG back 1 0\r\n\r\n");
        expect_publish_denied(&mut responder, "back");
        expect_publish_denied(&mut responder, "default");
    });
}

#[test]
fn the_lower_of_the_users_and_the_accounts_limits_holds() {
    let realm = Realm::new();
    let account = realm.account(json!({"limits": {"subs": 2, "payload": 8}}));
    let single = realm.account(json!({"limits": {"conn": 1}}));
    realm.on_both(MEMORY, &[&account, &single], |server| {
        for (nats, subs, payload) in
            [(json!({"subs": 1, "payload": 99}), 1, 8), (json!({"subs": 99, "payload": 4}), 2, 4)]
        {
            let mut client = account.user(nats).client(server);
            (0..subs).for_each(|sid| _ = client.send(format!("SUB a {sid}\r\n")).sync());
            client.send("SUB a 9\r\n").expect_error("maximum subscriptions exceeded");
            client.publish("b", "x".repeat(payload)).sync();
            client.publish("b", "x".repeat(payload + 1)).expect_error("Maximum Payload Violation");
        }
        let (_first, mut second, user) =
            (single.client(server), server.dial(), single.user(json!({})));
        second.send(format!("CONNECT {}\r\n", user.key.login(&user.jwt, &second)));
        second.expect_error("maximum account active connections exceeded");
    });
}

#[test]
fn a_file_that_cannot_work_stops_the_start() {
    let realm = Realm::new();
    let key = &realm.operator;
    let later = key.issue("operator", key, json!({"nats": {"assert_server_version": "9.0.0"}}));
    let with = |settings: &str| realm.config(&format!("{MEMORY}\n{settings}"), &[]);
    let too_new = format!("operator: {later}\n{MEMORY}");
    for kind in BOTH {
        Launch::of(kind).config(&too_new).run().expect_failure(&["version 9"]);
    }
    Launch::of(MIDGE).config(&too_new).args(["-t"]).run().expect_failure(&["version 9"]);
    for (config, words) in [
        (with("accounts { A {} }"), "do not allow Accounts"),
        (with("authorization { users: [{user: a, password: b}] }"), "do not allow users"),
        (with(&format!("system_account: {}", Key::account().public)), "must be identical"),
        (with(&format!("default_sentinel: {}", realm.system.user(json!({})).jwt)), "bearer token"),
    ] {
        for kind in BOTH {
            Launch::of(kind).config(&config).run().expect_failure(&[words]);
        }
        let [ours, theirs] = [MIDGE, Kind::NatsServer]
            .map(|kind| Launch::of(kind).config(&config).args(["-t"]).run());
        assert_eq!(ours.status.code(), theirs.status.code(), "{}", ours.output);
        assert_contains(&ours.output, words);
    }
}
