use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use super::*;
use crate::access::jwt::fixture::issue;
use crate::access::spec::Callout;
use crate::auth::exchange::TlsFacts;

fn security(issuer: &KeyPair) -> Security {
    let callout = Callout {
        issuer: issuer.public_key(),
        account: "A".into(),
        auth_users: vec!["auth".into()],
        xkey: None,
        allowed_accounts: Vec::new(),
    };
    Security { callout: Some(callout), ..super::users::security(&[("auth", "a", "A")]) }
}

impl Bench {
    /// The one request that is out, and what it asks.
    #[track_caller]
    fn callout(&mut self) -> (Letter, Value) {
        let [letter] = self.published("USER.AUTH").try_into().expect("one request");
        let claims = letter.body.split(|&byte| byte == b'.').nth(1).unwrap();
        let claims: Value =
            serde_json::from_slice(&URL_SAFE_NO_PAD.decode(claims).unwrap()).unwrap();
        (letter, claims["nats"].clone())
    }
}

/// A response that places the user in `B`.
fn approval(issuer: &KeyPair, asked: &Value) -> String {
    let user = KeyPair::from_public_key(asked["user_nkey"].as_str().unwrap()).unwrap();
    let jwt = issue(issuer, "user", &user, json!({"aud": "B"}));
    let claims = json!({"aud": asked["server_id"]["id"], "nats": {"jwt": jwt}});
    issue(issuer, "authorization_response", &user, claims)
}

#[test]
fn a_response_counts_once_and_only_from_the_callouts_account() {
    let issuer = KeyPair::new_account();
    let mut bench = Bench::new(security(&issuer));
    let (request, asked) = bench.log_in(1, password("eve", "e")).callout();
    let approval = approval(&issuer, &asked);
    bench.send(AccountId::GLOBAL, &request.reply, &approval).expect([]);
    bench.send(request.account, &request.reply, &approval).expect(["1 in"]);
    bench.send(request.account, &request.reply, "").expect([]).expect_idle();
}

#[test]
fn a_late_response_does_not_pass_to_the_next_login() {
    let issuer = KeyPair::new_account();
    let mut bench = Bench::new(security(&issuer));
    let (request, asked) = bench.log_in(1, password("eve", "e")).callout();
    bench.log_in(1, password("mallory", "m"));
    bench.send(request.account, &request.reply, &approval(&issuer, &asked)).expect([]);
    bench.wait(Duration::from_secs(2)).expect(["1 refused"]).expect_idle();
}

#[test]
fn a_reload_asks_again_only_if_the_service_has_changed() {
    let (issuer, successor) = (KeyPair::new_account(), KeyPair::new_account());
    let mut bench = Bench::new(security(&issuer));
    let (request, asked) =
        bench.log_in(1, password("eve", "e")).reload(security(&issuer)).callout();
    bench.send(request.account, &request.reply, &approval(&issuer, &asked)).expect(["1 in"]);
    assert!(bench.reload(security(&issuer)).expect([]).letters.is_empty());

    let (request, asked) = bench.reload(security(&successor)).callout();
    bench.send(request.account, &request.reply, &approval(&successor, &asked)).expect([]);
    bench.reload(Security { callout: None, ..security(&issuer) }).expect(["1 out"]);
}

#[test]
fn the_request_describes_the_clients_tls() {
    let tls =
        TlsFacts { version: "1.3", cipher: "TLS_AES_128_GCM_SHA256", chain: vec![vec![0; 49]] };
    let login = Login { tls: Some(tls), ..login(1, Credentials::default()) };
    let mut bench = Bench::new(security(&KeyPair::new_account()));
    let (_, asked) = bench.request(Request::Login(Box::new(login))).callout();
    let pem = format!(
        "-----BEGIN CERTIFICATE-----\n{}\nAA==\n-----END CERTIFICATE-----\n",
        "A".repeat(64)
    );
    let expected =
        json!({"version": "1.3", "cipher": "TLS_AES_128_GCM_SHA256", "verified_chains": [[pem]]});
    assert_eq!(asked["client_tls"], expected);
}
