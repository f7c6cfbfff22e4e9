//! JWTs that nats-server takes, though no tool should have left them so.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use nkeys::KeyPair;

use super::*;
use crate::support::Launch;

/// `jwt` with these fields' names in upper case, signed again.
fn shouting(jwt: &str, names: &[&str], signer: &Key) -> String {
    let parts = Vec::from_iter(jwt.split('.'));
    let mut claims = String::from_utf8(URL_SAFE_NO_PAD.decode(parts[1]).unwrap()).unwrap();
    for name in names.iter().map(|name| format!("\"{name}\":")) {
        assert!(claims.contains(&name), "{name}");
        claims = claims.replace(&name, &name.to_uppercase());
    }
    let signed = format!("{}.{}", parts[0], URL_SAFE_NO_PAD.encode(claims));
    let signature = KeyPair::from_seed(&signer.seed()).unwrap().sign(signed.as_bytes()).unwrap();
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature))
}

#[test]
fn fields_count_in_any_letter_case_and_keys_of_maps_in_their_own() {
    let (realm, key) = (Realm::new(), Key::account());
    let user = |claims, names: &[&str]| {
        let user = User::signed_by(&key, "user", claims);
        User { jwt: shouting(&user.jwt, names, &key), ..user }
    };
    let limited = user(json!({"nats": {"pub": {"deny": ["secret"]}}}), &["nats", "pub", "deny"]);
    let (expired, revoked) = (user(json!({"exp": 1}), &["exp"]), user(json!({}), &[]));
    let nats = json!({
        "revocations": {&revoked.key.public: in_seconds(600)},
        "mappings": {"From": [{"subject": "To"}]},
    });
    let mut account = realm.account_of(&key, nats);
    account.jwt = shouting(&account.jwt, &["revocations", "mappings", "subject"], &realm.operator);
    realm.on_both(MEMORY, &[&account], |server| {
        assert!(!expired.gets_in(server) && !revoked.gets_in(server));
        let mut client = limited.client(server);
        expect_publish_denied(&mut client, "secret");
        client.send("SUB To 1\r\n").publish("From", "").expect("MSG To 1 0\r\n\r\n");
    });
}

#[test]
fn an_expired_operator_is_logged_and_still_trusted() {
    let mut realm = Realm::new();
    let claims = json!({"name": "ACME", "exp": 1_000_000_000});
    realm.jwt = realm.operator.issue("operator", &realm.operator, claims);
    let [preloaded, pushed] = [(); 2].map(|()| realm.account(json!({})));
    realm.system = realm.account(json!({}));
    let settings = format!("{FULL}\nsystem_account: {}", realm.system.key.public);
    let config = realm.config(&settings, &[&preloaded]);
    for kind in BOTH {
        let launch = || Launch::of(kind).config(&config).env("TZ", "UTC");
        launch().args(["-t"]).run().expect_success();
        let server = launch().start();
        server.expect_log("[INF] Trusted Operators");
        server.expect_log("[INF]   System  : \"\"");
        server.expect_log("[INF]   Operator: \"ACME\"");
        server.expect_log("[INF]   Issued  : 2");
        server.expect_log("[INF]   Expires : 2001-09-09 01:46:40 +0000 UTC");
        let warning = "[WRN] The JWT of operator \"ACME\" has expired";
        assert_eq!(server.log().contains(warning), kind == MIDGE);
        realm.admin(&server).push(&pushed);
        assert!([&preloaded, &pushed].iter().all(|it| it.user(json!({})).gets_in(&server)));
    }
}

#[test]
fn an_operator_without_a_system_account_draws_a_warning() {
    let key = Key::operator();
    let config = format!("operator: {}\n{MEMORY}", key.issue("operator", &key, json!({})));
    on_each(BOTH, &config, |server| {
        server.expect_log("[INF]   Expires : Never");
        server.expect_log("[WRN] Trusted Operators should utilize a System Account");
        assert!(!server.log().contains("has expired"));
    });
}
