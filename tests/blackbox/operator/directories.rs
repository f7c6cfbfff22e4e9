//! The full and cache resolvers, and the requests that manage them.

use std::fs;
use std::thread;

use tempfile::TempDir;

use super::*;
use crate::support::{Launch, assert_contains, eventually};

fn file_of(account: &Account) -> String {
    format!("jwt/{}.jwt", account.key.public)
}

fn delete_request(signer: &Key, accounts: &[&Account]) -> String {
    let keys = Vec::from_iter(accounts.iter().map(|account| &account.key.public));
    signer.issue("generic", signer, json!({"nats": {"accounts": keys}}))
}

#[test]
fn a_pushed_account_is_stored_listed_packed_and_looked_up() {
    let realm = Realm::new();
    let account = realm.account(json!({}));
    let mut all = [&account, &realm.system];
    all.sort_by_key(|account| &account.key.public);
    let lookup = format!("ACCOUNT.{}.CLAIMS.LOOKUP", account.key.public);
    realm.on_both(FULL, &[], |server| {
        assert!(!account.user(json!({})).gets_in(server));
        let mut admin = realm.admin(server);
        assert_eq!(admin.ask(&lookup, ""), "");
        admin.push(&account);
        assert!(account.user(json!({})).gets_in(server));
        assert_eq!(fs::read_to_string(server.path(&file_of(&account))).unwrap(), account.jwt);
        assert_eq!(admin.ask(&lookup, ""), account.jwt);
        assert_eq!(admin.ask_json("CLAIMS.LIST", "")["data"], json!(all.map(|it| &it.key.public)));
        let pack = [admin.ask("CLAIMS.PACK", ""), admin.next_answer()];
        assert_eq!(pack, all.map(|it| format!("{}|{}", it.key.public, it.jwt)));
        assert_eq!(admin.next_answer(), "");
    });
}

#[test]
fn a_bad_push_is_refused_and_not_stored() {
    let realm = Realm::new();
    let invalid = realm.account(json!({"exports": [{"subject": "a b", "type": "stream"}]}));
    let [misaddressed, surplus] = [(); 2].map(|()| realm.account(json!({})));
    realm.on_both("resolver { type: full, dir: jwt, limit: 1 }", &[], |server| {
        let mut admin = realm.admin(server);
        admin.refusal("CLAIMS.UPDATE", "nonsense");
        assert_contains(&admin.refusal("CLAIMS.UPDATE", &invalid.jwt), "a b");
        let elsewhere = format!("ACCOUNT.{}.CLAIMS.UPDATE", realm.system.key.public);
        assert_contains(&admin.refusal(&elsewhere, &misaddressed.jwt), "subject does not match");
        assert_contains(&admin.refusal("CLAIMS.UPDATE", &surplus.jwt), "jwt store is full");
        assert_eq!(fs::read_dir(server.path("jwt")).unwrap().count(), 1);
    });
}

/// nats-server stores it, over the good one.
#[test]
fn a_pushed_jwt_that_no_trusted_operator_signed_is_refused_and_not_stored() {
    let realm = Realm::new();
    let account = realm.account(json!({}));
    let (replacing, new) =
        (Realm::new().account_of(&account.key, json!({})), Realm::new().account(json!({})));
    let self_signed = Account::signed_by(&account.key, account.key.clone(), json!({}));
    on_each([MIDGE], &realm.config(FULL, &[&account]), |server| {
        let (mut admin, mut client) = (realm.admin(server), account.client(server));
        for pushed in [&replacing, &self_signed, &new] {
            for subject in
                ["CLAIMS.UPDATE", &format!("ACCOUNT.{}.CLAIMS.UPDATE", pushed.key.public)]
            {
                assert_contains(&admin.refusal(subject, &pushed.jwt), "trusted operator");
            }
        }
        assert_eq!(fs::read_to_string(server.path(&file_of(&account))).unwrap(), account.jwt);
        assert!(!server.path(&file_of(&new)).exists());
        client.sync();
    });
}

#[test]
fn only_the_system_account_reaches_the_store() {
    let realm = Realm::new();
    let [account, pushed] = [(); 2].map(|()| realm.account(json!({})));
    realm.on_both(FULL, &[&account], |server| {
        let mut client = account.client(server);
        client.send("SUB back 1\r\n");
        let lookup = format!("ACCOUNT.{}.CLAIMS.LOOKUP", account.key.public);
        for subject in ["CLAIMS.UPDATE", "CLAIMS.LIST", "CLAIMS.PACK", "CLAIMS.DELETE", &lookup] {
            client.send(format!(
                "PUB $SYS.REQ.{subject} back {}\r\n{}\r\n",
                pushed.jwt.len(),
                pushed.jwt
            ));
            assert!(client.message().is_no_responders(), "{subject}");
        }
    });
}

#[test]
fn a_file_is_checked_like_any_other_jwt() {
    let realm = Realm::new();
    let (good, foreign) = (realm.account(json!({})), Realm::new().account(json!({})));
    let misfiled = Account { key: Key::account(), jwt: good.jwt.clone() };
    let damaged = Account { key: Key::account(), jwt: good.jwt[..99].into() };
    let accounts = [&good, &foreign, &misfiled, &damaged];
    for kind in BOTH {
        let launch = Launch::of(kind).config(&realm.config(FULL, &[]));
        let server =
            accounts.iter().fold(launch, |launch, it| launch.file(&file_of(it), &it.jwt)).start();
        assert_eq!(
            accounts.map(|it| it.user(json!({})).gets_in(&server)),
            [true, false, false, false]
        );
        assert!(!good.user(json!({"issuer_account": misfiled.key.public})).gets_in(&server));
    }
}

#[test]
fn a_lookup_reads_nothing_outside_the_directory() {
    let (realm, outside) = (Realm::new(), TempDir::with_prefix("outside").unwrap());
    fs::write(outside.path().join("secret.jwt"), "s3cret").unwrap();
    on_each([MIDGE], &realm.config(FULL, &[]), |server| {
        let mut admin = realm.admin(server);
        let path = outside.path().join("secret");
        admin.0.send(format!(
            "PUB $SYS.REQ.ACCOUNT.{}.CLAIMS.LOOKUP answers 0\r\n\r\n",
            path.display()
        ));
        let mut answer =
            admin.ask(&format!("ACCOUNT.{}.CLAIMS.LOOKUP", realm.system.key.public), "");
        if answer.is_empty() {
            answer = admin.next_answer();
        }
        assert_eq!(answer, realm.system.jwt);
    });
}

#[test]
fn the_operator_alone_deletes_accounts() {
    let realm = Realm::new();
    let account = realm.account(json!({}));
    let request = delete_request(&realm.operator, &[&account]);
    for (settings, is_kept) in [("", true), ("hard_delete: true", false)] {
        realm.on_both(&FULL.replace('}', &format!(", {settings} }}")), &[&account], |server| {
            let (mut admin, mut client) = (realm.admin(server), account.client(server));
            for (request, words) in [
                (delete_request(&Key::operator(), &[&account]), "trusted"),
                (delete_request(&account.key, &[&account]), "delete accounts request"),
                (delete_request(&realm.operator, &[&account, &realm.system]), "system account"),
            ] {
                assert_contains(&admin.refusal("CLAIMS.DELETE", &request), words);
            }
            client.sync();
            assert_eq!(
                admin.ask_json("CLAIMS.DELETE", &request)["data"]["message"],
                "deleted 1 accounts"
            );
            client.expect_error("Account Authentication Expired").expect_close();
            assert!(!server.path(&file_of(&account)).exists());
            assert_eq!(server.path(&format!("{}.deleted", file_of(&account))).exists(), is_kept);
            assert!(!account.user(json!({})).gets_in(server));
            admin.push(&realm.account_of(&account.key, json!({"tags": ["back"]})));
            assert!(account.user(json!({})).gets_in(server));
        });
    }
    realm.on_both("resolver { type: full, dir: jwt }", &[&account], |server| {
        assert_contains(&realm.admin(server).refusal("CLAIMS.DELETE", &request), "must be enabled");
        assert!(account.user(json!({})).gets_in(server));
    });
}

#[test]
fn an_answered_push_outlives_a_kill_and_an_older_preload() {
    let realm = Realm::new();
    let [preloaded, pushed] = [(); 2].map(|()| realm.account(json!({})));
    let user = preloaded.user(json!({}));
    let issued = in_seconds(0);
    eventually("the next second", || in_seconds(0) > issued);
    let revoking =
        realm.account_of(&preloaded.key, json!({"revocations": {&user.key.public: issued}}));
    for (before, after) in [(MIDGE, MIDGE), (Kind::NatsServer, MIDGE), (MIDGE, Kind::NatsServer)] {
        let folder = TempDir::new().unwrap();
        let resolver = format!("resolver {{ type: full, dir: {:?} }}", folder.path());
        let config = realm.config(&resolver, &[&preloaded]);
        let server = Launch::of(before).config(&config).start();
        let mut admin = realm.admin(&server);
        admin.push(&pushed);
        admin.push(&revoking);
        drop(server);
        let server = Launch::of(after).config(&config).start();
        let users = [pushed.user(json!({})), preloaded.user(json!({}))];
        assert_eq!(
            [&users[0], &users[1], &user].map(|it| it.gets_in(&server)),
            [true, true, false]
        );
    }
}

#[test]
fn a_cache_asks_the_system_account_for_what_it_lacks() {
    let realm = Realm::new();
    let [first, second, misanswered] = [(); 3].map(|()| realm.account(json!({})));
    let foreign = Realm::new().account(json!({}));
    realm.on_both("resolver { type: cache, dir: jwt, limit: 2, timeout: 30s }", &[], |server| {
        let mut source = realm.system.client(server);
        source.send("SUB $SYS.REQ.ACCOUNT.*.CLAIMS.LOOKUP 1\r\n").sync();
        let mut gets_in = |account: &Account, answer: &str| {
            thread::scope(|scope| {
                let login = scope.spawn(|| account.user(json!({})).gets_in(server));
                let request = source.message();
                assert_contains(&request.subject, &account.key.public);
                source.publish(&request.reply.unwrap(), answer);
                login.join().unwrap()
            })
        };
        assert!(gets_in(&first, &first.jwt));
        assert!(gets_in(&second, &second.jwt));
        eventually("the JWT to be stored", || server.path(&file_of(&second)).exists());
        eventually("the limit to hold", || fs::read_dir(server.path("jwt")).unwrap().count() == 2);
        assert!(!gets_in(&foreign, &foreign.jwt));
        assert!(!gets_in(&misanswered, &first.jwt));
        assert!(second.user(json!({})).gets_in(server));
    });
}

#[test]
fn the_system_accounts_own_users_fill_an_empty_store() {
    let realm = Realm::new();
    let (system, signer) = (&realm.system.key, Key::account());
    let early = realm.system.user(json!({}));
    let by_signer =
        User::signed_by(&signer, "user", json!({"nats": {"issuer_account": system.public}}));
    let revocations = json!({&early.key.public: in_seconds(0)});
    let real = realm
        .account_of(system, json!({"signing_keys": [signer.public], "revocations": revocations}));
    let config = format!("operator: {}\n{PATIENT}\n{FULL}", realm.jwt);
    on_each(BOTH, &config, |server| {
        assert_eq!([&early, &by_signer].map(|it| it.gets_in(server)), [true, false]);
        assert!(!realm.account(json!({})).user(json!({})).gets_in(server));
        realm.admin(server).push(&real);
        assert_eq!([&early, &by_signer].map(|it| it.gets_in(server)), [false, true]);
    });
    for stored in [&real.jwt, "damaged"] {
        assert!(
            !early
                .gets_in(&Launch::of(MIDGE).config(&config).file(&file_of(&real), stored).start())
        );
    }
}

#[test]
fn an_unknown_key_of_a_resolver_stops_nothing() {
    let (realm, resolver) = (Realm::new(), "resolver { type: full, dir: jwt, intervall: '1m' }");
    realm.on_both(resolver, &[], |server| drop(realm.admin(server)));
    on_each([MIDGE], &realm.config(resolver, &[]), |server| {
        server.expect_log(r#"unknown field "intervall"; did you mean "interval"?"#);
    });
}

/// nats-server goes on with the JWT that it has loaded.
#[test]
fn a_reload_reads_replaced_files() {
    let realm = Realm::new();
    let account = realm.account(json!({}));
    let user = account.user(json!({}));
    let revoking = realm.account_of(&account.key, json!({"revocations": {"*": in_seconds(0)}}));
    let launch = Launch::of(MIDGE).config(&realm.config(FULL, &[]));
    let mut server = launch.file(&file_of(&account), &account.jwt).start();
    let mut client = user.client(&server);
    fs::write(server.path(&file_of(&account)), &revoking.jwt).unwrap();
    server.process.signal(libc::SIGHUP);
    client.expect_error("User Authentication Revoked");
}
