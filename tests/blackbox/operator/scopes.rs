//! Scoped signing keys and their templates.

use super::*;
use crate::support::eventually;

struct Scope {
    signer: Key,
    account: Account,
}

impl Scope {
    fn new(realm: &Realm, template: Value) -> Self {
        let signer = Key::account();
        let scope = json!({"kind": "user_scope", "key": signer.public, "template": template});
        Self {
            account: realm.account(json!({"signing_keys": [scope], "tags": ["zone:eu"]})),
            signer,
        }
    }

    fn user(&self, mut nats: Value) -> User {
        nats["issuer_account"] = self.account.key.public.as_str().into();
        User::signed_by(&self.signer, "scoped_user", json!({"name": "ann", "nats": nats}))
    }
}

#[test]
fn templates_give_each_user_its_own_subjects() {
    let realm = Realm::new();
    let allow = [
        "{{account-name()}}.{{name()}}",
        "{{account-subject()}}.{{subject()}}",
        "{{account-tag(zone)}}.{{tag(team)}}",
        "{{tag(absent)}}",
    ];
    let scope = Scope::new(&realm, json!({"pub": {"allow": allow}, "subs": 1}));
    let user = scope.user(json!({"tags": ["team:red", "team:blue"]}));
    realm.on_both(MEMORY, &[&scope.account], |server| {
        let mut client = user.client(server);
        let keys = format!("{}.{}", scope.account.key.public, user.key.public);
        for subject in ["acme.ann", &keys, "eu.red", "eu.blue"] {
            client.publish(subject, "").sync();
        }
        for subject in ["acme.bob", "eu.green", "absent"] {
            expect_publish_denied(&mut client, subject);
        }
        client.send("SUB a 1\r\n").sync();
        client.send("SUB a 2\r\n").expect_error("maximum subscriptions exceeded");
    });
}

#[test]
fn an_allow_list_that_comes_out_empty_allows_nothing() {
    let realm = Realm::new();
    let scope = Scope::new(&realm, json!({"pub": {"allow": ["{{tag(team)}}.>"]}}));
    realm.on_both(MEMORY, &[&scope.account], |server| {
        expect_publish_denied(&mut scope.user(json!({})).client(server), "a.b");
    });
}

#[test]
fn the_scope_is_applied_first_and_then_checked() {
    let realm = Realm::new();
    let tags = Vec::from_iter((0..20).map(|number| format!("t:{number}")));
    let cases = [
        (json!({"allowed_connection_types": ["STANDARD"]}), json!({}), true),
        (json!({"allowed_connection_types": ["WEBSOCKET"]}), json!({}), false),
        (json!({"src": ["192.0.2.0/24"]}), json!({}), false),
        (json!({}), json!({"pub": {"allow": [">"]}}), false),
        (json!({}), json!({"subs": -1}), false),
        (json!({"pub": {"deny": ["{{tag(t)}}"]}}), json!({"tags": tags}), true),
        (json!({"pub": {"deny": ["{{tag(t)}}"]}}), json!({}), false),
        (json!({"pub": {"allow": ["{{email()}}"]}}), json!({}), false),
        (
            json!({"pub": {"allow": ["{{tag(t)}}.{{tag(t)}}.{{tag(t)}}"]}}),
            json!({"tags": tags}),
            false,
        ),
    ];
    let scopes = cases.each_ref().map(|(template, ..)| Scope::new(&realm, template.clone()));
    realm.on_both(MEMORY, &scopes.each_ref().map(|scope| &scope.account), |server| {
        for (scope, (template, own, gets_in)) in scopes.iter().zip(&cases) {
            assert_eq!(scope.user(own.clone()).gets_in(server), *gets_in, "{template} {own}");
        }
    });
}

#[test]
fn a_scope_can_make_bearers() {
    let realm = Realm::new();
    let scopes = [true, false].map(|bearer| Scope::new(&realm, json!({"bearer_token": bearer})));
    realm.on_both(MEMORY, &scopes.each_ref().map(|scope| &scope.account), |server| {
        let gets_in = |scope: &Scope| {
            try_login(server, |_| json!({"jwt": scope.user(json!({})).jwt})).is_some()
        };
        assert_eq!(scopes.each_ref().map(gets_in), [true, false]);
    });
}

#[test]
fn a_changed_scope_reaches_its_live_users() {
    let realm = Realm::new();
    let scope = Scope::new(&realm, json!({}));
    let template = json!({"pub": {"deny": ["a"]}});
    let narrower = json!({"kind": "user_scope", "key": scope.signer.public, "template": template});
    let narrower = realm.account_of(&scope.account.key, json!({"signing_keys": [narrower]}));
    realm.on_both(FULL, &[&scope.account], |server| {
        let user = scope.user(json!({}));
        let mut client = user.client(server);
        client.publish("a", "").sync();
        realm.admin(server).push(&narrower);
        // Whether it is closed or told of its violation, it no longer gets its PONG first.
        eventually("the old rights to end", || {
            _ = client.try_send("PUB a 0\r\n\r\nPING\r\n");
            client.frame().unwrap().is_none_or(|frame| frame.starts_with(b"-ERR"))
        });
        expect_publish_denied(&mut user.client(server), "a");
    });
}
