//! Exports, imports, activations and mappings that come from JWTs.

use super::*;
use crate::support::eventually;

#[test]
fn imports_take_both_forms_of_local_name() {
    let realm = Realm::new();
    let exporter = realm.account(json!({"exports": [
        {"subject": "news.>", "type": "stream"},
        {"subject": "help.>", "type": "service"},
    ]}));
    let from = &exporter.key.public;
    let importer = realm.account(json!({"imports": [
        {"account": from, "type": "stream", "subject": "news.old", "to": "their"},
        {"account": from, "type": "stream", "subject": "news.*.*", "local_subject": "by.$2.$1"},
        {"account": from, "type": "service", "subject": "ask", "to": "help.old"},
        {"account": from, "type": "service", "subject": "help.new.*", "local_subject": "need.*"},
    ]}));
    realm.on_both(MEMORY, &[&exporter, &importer], |server| {
        // The importer comes first, so that its exporter has to be fetched for it.
        let [mut user, mut provider] = [&importer, &exporter].map(|account| account.client(server));
        user.send("SUB their.> 1\r\nSUB by.> 2\r\nSUB back 3\r\n").sync();
        provider.send("SUB help.> 1\r\n").publish("news.old", "").publish("news.a.b", "").sync();
        user.expect("MSG their.news.old 1 0\r\n\r\nMSG by.b.a 2 0\r\n\r\n");
        for (local, remote) in [("ask", "help.old"), ("need.x", "help.new.x")] {
            user.send(format!("PUB {local} back 0\r\n\r\n"));
            let request = provider.message();
            assert_eq!(request.subject, remote);
            provider.publish(&request.reply.unwrap(), "ok");
            user.expect("MSG back 3 2\r\nok\r\n");
        }
    });
}

#[test]
fn mappings_apply_and_follow_a_push() {
    let realm = Realm::new();
    let mapping = |to| json!({"mappings": {"a.*": [{"subject": to}]}});
    let account = realm.account(mapping("b.{{wildcard(1)}}"));
    realm.on_both(FULL, &[&account], |server| {
        let mut client = account.client(server);
        client.send("SUB > 1\r\n").publish("a.x", "").expect("MSG b.x 1 0\r\n\r\n");
        realm.admin(server).push(&realm.account_of(&account.key, mapping("c.$1")));
        eventually("the new mapping", || client.publish("a.x", "").message().subject == "c.x");
    });
}

/// An account that exports `private.>` to holders of a token, and `public` to all.
struct Exporter {
    account: Account,
    signer: Key,
}

impl Exporter {
    fn new(realm: &Realm) -> Self {
        Self::with(realm, &Key::account(), Key::account(), json!({}))
    }

    fn with(realm: &Realm, key: &Key, signer: Key, revocations: Value) -> Self {
        let nats = json!({"signing_keys": [signer.public], "exports": [
            {"subject": "private.>", "type": "stream", "token_req": true, "revocations": revocations},
            {"subject": "public", "type": "stream"},
        ]});
        Self { account: realm.account_of(key, nats), signer }
    }

    fn token(&self, signer: &Key, holder: &Key, subject: &str, expires: i64) -> String {
        let nats = json!({"kind": "stream", "subject": subject, "issuer_account": self.account.key.public});
        signer.issue("activation", holder, json!({"exp": expires, "nats": nats}))
    }

    fn importer(&self, realm: &Realm, key: &Key, token: &str) -> Account {
        let from = &self.account.key.public;
        realm.account_of(
            key,
            json!({"imports": [
                {"account": from, "type": "stream", "subject": "private.a", "token": token},
                {"account": from, "type": "stream", "subject": "public"},
            ]}),
        )
    }
}

/// Whether a private message arrives ahead of the public one that is sent after it.
#[track_caller]
fn hears_private(publisher: &mut Connection, reader: &mut Connection) -> bool {
    publisher.publish("private.a", "").publish("public", "");
    let hears = reader.message().subject == "private.a";
    if hears {
        assert_eq!(reader.message().subject, "public");
    }
    hears
}

fn listening(mut client: Connection) -> Connection {
    client.send("SUB > 1\r\n").sync();
    client
}

#[test]
fn an_activation_holds_for_its_own_account_and_subject_only() {
    let realm = Realm::new();
    let exporter = Exporter::new(&realm);
    let (own, signer) = (&exporter.account.key, &exporter.signer);
    let keys = [(); 8].map(|()| Key::account());
    let old_form = json!({"nats": {"type": "stream", "subject": "private.a"}});
    // `None`: the importer's whole JWT is invalid.
    let cases = [
        (exporter.token(own, &keys[0], "private.*", 0), Some(true)),
        (exporter.token(signer, &keys[1], "private.a", in_seconds(3600)), Some(true)),
        (own.issue("activation_v1", &keys[2], old_form), Some(true)),
        (String::new(), Some(false)),
        (exporter.token(own, &keys[4], "private.a", in_seconds(-5)), Some(false)),
        (exporter.token(&keys[5], &keys[5], "private.a", 0), Some(false)),
        (exporter.token(own, &keys[0], "private.a", 0), None),
        (exporter.token(own, &keys[7], "private.b", 0), None),
    ];
    let importers = Vec::from_iter(
        keys.iter().zip(&cases).map(|(key, (token, _))| exporter.importer(&realm, key, token)),
    );
    realm.on_both(MEMORY, &Vec::from_iter(importers.iter().chain([&exporter.account])), |server| {
        let mut publisher = exporter.account.client(server);
        let outcome = |importer: &Account| {
            let mut reader = listening(importer.user(json!({})).try_client(server)?);
            Some(hears_private(&mut publisher, &mut reader))
        };
        assert_eq!(
            Vec::from_iter(importers.iter().map(outcome)),
            cases.each_ref().map(|case| case.1)
        );
    });
}

#[test]
fn a_revoked_activation_stops_a_live_import() {
    let (realm, key) = (Realm::new(), Key::account());
    let exporter = Exporter::new(&realm);
    let importer =
        exporter.importer(&realm, &key, &exporter.token(&exporter.signer, &key, "private.a", 0));
    let revoked = json!({&key.public: in_seconds(0)});
    for changed in [
        Exporter::with(&realm, &exporter.account.key, exporter.signer.clone(), revoked),
        Exporter::with(&realm, &exporter.account.key, Key::account(), json!({})),
    ] {
        realm.on_both(FULL, &[&exporter.account, &importer], |server| {
            let mut publisher = exporter.account.client(server);
            let mut reader = listening(importer.client(server));
            assert!(hears_private(&mut publisher, &mut reader));
            realm.admin(server).push(&changed.account);
            eventually("the import to end", || !hears_private(&mut publisher, &mut reader));
        });
    }
}

#[test]
fn an_activation_that_expires_stops_a_live_import() {
    let realm = Realm::new();
    let exporter = Exporter::new(&realm);
    realm.on_both(FULL, &[&exporter.account], |server| {
        let (mut publisher, mut admin) = (exporter.account.client(server), realm.admin(server));
        let mut reader = before_deadline(|deadline| {
            let key = Key::account();
            let token = exporter.token(&exporter.signer, &key, "private.a", deadline);
            let importer = exporter.importer(&realm, &key, &token);
            admin.push(&importer);
            let mut reader = listening(importer.client(server));
            hears_private(&mut publisher, &mut reader).then_some(reader)
        });
        eventually("the import to end", || !hears_private(&mut publisher, &mut reader));
    });
}

#[test]
fn an_import_starts_when_its_exporter_is_pushed() {
    let (realm, key) = (Realm::new(), Key::account());
    let exporter = Exporter::new(&realm);
    let importer = exporter.importer(&realm, &key, "");
    realm.on_both(FULL, &[&importer], |server| {
        let mut reader = listening(importer.client(server));
        realm.admin(server).push(&exporter.account);
        let mut publisher = exporter.account.client(server);
        eventually("the import to start", || {
            publisher.publish("public", "").sync();
            !reader.messages().is_empty()
        });
    });
}
