//! Signatures, envelopes and operators.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};

use super::*;
use crate::access::spec::Operators;

fn part(value: Value) -> String {
    URL_SAFE_NO_PAD.encode(value.to_string())
}

#[test]
fn any_change_to_a_token_voids_it() {
    let text = issue(&KeyPair::new_account(), "user", &KeyPair::new_user(), json!({}));
    assert!(UserClaims::decode(&text).is_ok());
    // One character in seven reaches every part, and keeps the test quick.
    for at in (0..text.len()).step_by(7) {
        let other = if &text[at..=at] == "A" { "B" } else { "A" };
        let changed = format!("{}{other}{}", &text[..at], &text[at + 1..]);
        assert!(UserClaims::decode(&changed).is_err(), "changed at {at}");
        assert!(UserClaims::decode(&text[..at]).is_err(), "cut at {at}");
    }
}

#[test]
fn a_bad_envelope_is_named_and_never_quoted() {
    let (account, user) = (KeyPair::new_account(), KeyPair::new_user());
    let good = issue(&account, "user", &user, json!({}));
    let (_, rest) = good.split_once('.').unwrap();
    let headed = |alg| format!("{}.{rest}", part(json!({"typ": "JWT", "alg": alg})));
    let with = |nats| issue(&account, "user", &user, json!({"nats": nats}));
    for (text, words) in [
        ("s3cret".repeat(SIZE_MAX / 5), "larger than"),
        ("s3cret.s3cret".into(), "three parts"),
        (format!("{good}.s3cret"), "three parts"),
        ("s3cret!.a.b".into(), "not base64"),
        (headed("none"), "algorithm"),
        (headed("ed25519"), "signature"),
        (issue(&account, "activation", &user, json!({})), "not of type user"),
        (issue(&user, "user", &user, json!({})), "issuer is the wrong kind"),
        (issue(&account, "user", &account, json!({})), "subject is the wrong kind"),
        (with(json!({"subs": "s3cret"})), "should be i64"),
        (with(json!({"issuer_account": "../s3cret"})), "issuer_account"),
        (with(json!({"pub": {"allow": ["s3cret q"]}})), "publish permission"),
        (with(json!({"sub": {"deny": ["s3cret\r\n"]}})), "subscribe permission"),
        (with(json!({"src": ["s3cret"]})), "source network"),
        (with(json!({"times": [{"start": "s3cret", "end": "01:00:00"}]})), "time window"),
    ] {
        let outcome = UserClaims::decode(&text);
        assert!(!format!("{outcome:?}").contains("s3cret"), "{outcome:?}");
        assert_refused(outcome, words);
    }
    assert!(UserClaims::decode(&with(json!({"pub": null, "tags": null, "later": 1}))).is_ok());
}

#[test]
fn a_nonce_is_signed_in_either_alphabet() {
    let user = KeyPair::new_user();
    let (key, signature) = (user.public_key(), user.sign(b"nonce").unwrap());
    for text in [URL_SAFE_NO_PAD.encode(&signature), STANDARD.encode(&signature)] {
        assert!(verify_nonce(&key, "nonce", &text));
        assert!(!verify_nonce(&key, "other", &text));
        assert!(!verify_nonce(&KeyPair::new_user().public_key(), "nonce", &text));
    }
    assert!(!verify_nonce(&key, "nonce", ""));
    assert!(!verify_nonce(&key, "", &STANDARD.encode(user.sign(b"").unwrap())));
}

#[test]
fn a_file_may_decorate_its_token() {
    let file =
        "note\n-----BEGIN NATS OPERATOR JWT-----\r\na.b.c\r\n------END NATS OPERATOR JWT------";
    assert_eq!([undecorated(file), undecorated(" a.b.c\n")], ["a.b.c"; 2]);
}

#[test]
fn only_an_operators_keys_vouch_for_accounts() {
    let [operator, signer, stranger] = [(); 3].map(|()| KeyPair::new_operator());
    let account = KeyPair::new_account();
    for (is_strict, key, is_trusted) in [
        (false, &operator, true),
        (false, &signer, true),
        (false, &stranger, false),
        (false, &account, false),
        (true, &operator, false),
        (true, &signer, true),
    ] {
        let nats =
            json!({"signing_keys": [signer.public_key()], "strict_signing_key_usage": is_strict});
        let trust = trust_in(&operator, json!({"nats": nats}));
        let outcome = trust.account(&issue(key, "account", &account, json!({})));
        assert_eq!(outcome.err(), (!is_trusted).then_some(JwtError::Untrusted));
    }
}

#[test]
fn an_account_outlasts_its_operator() {
    let operator = KeyPair::new_operator();
    let trust = trust_in(&operator, json!({"exp": START + 10}));
    let text = issue(&operator, "account", &KeyPair::new_account(), json!({"exp": START + 20}));
    assert_eq!(trust.account(&text).unwrap().expiry(), Some(after(20)));
}

#[test]
fn an_operator_may_ask_for_a_server_version() {
    let key = KeyPair::new_operator();
    let asking = |version: &str| {
        let claims = json!({"nats": {"assert_server_version": version}});
        OperatorClaims::decode(&issue(&key, "operator", &key, claims))
    };
    assert!(asking("2.9.99").is_ok() && asking(crate::identity::NATS_VERSION).is_ok());
    assert_refused(asking("2.100.0"), "needs server version 2.100.0");
    assert_refused(asking("2.1"), "not of the form");
}

#[test]
fn only_the_first_operator_deletes() {
    let [first, second, stranger] = [(); 3].map(|()| KeyPair::new_operator());
    let operators = [&first, &second].map(|key| issue(key, "operator", key, json!({}))).into();
    let trust = Trust::new(&Operators { operators, ..Operators::default() }).unwrap();
    let keys = vec![KeyPair::new_account().public_key()];
    let ask = |signer, subject, claims| {
        let request = DeleteRequest::decode(&issue(signer, "generic", subject, claims))?;
        trust.deletions(&request, after(1)).map(Vec::from)
    };
    let claims = || json!({"nats": {"accounts": keys}});
    assert_eq!(ask(&first, &first, claims()), Ok(keys.clone()));
    assert_refused(ask(&second, &second, claims()), "trusted");
    assert_refused(ask(&stranger, &stranger, claims()), "trusted");
    assert_refused(ask(&stranger, &first, claims()), "self signed");
    assert_refused(ask(&first, &first, json!({})), "no list");
    assert_refused(ask(&first, &first, json!({"nats": {"accounts": ["../x"]}})), "no list");
    assert_refused(ask(&first, &first, json!({"exp": START, "nats": claims()["nats"]})), "expired");
}

#[test]
fn a_callout_answers_a_server_with_one_verdict() {
    let server = KeyPair::new_server().public_key();
    let answer = |claims| {
        let (account, user) = (KeyPair::new_account(), KeyPair::new_user());
        let text = issue(&account, "authorization_response", &user, claims);
        AuthorizationResponse::decode(&text, after(0))
    };
    let with = |nats| answer(json!({"aud": server, "nats": nats}));
    assert_eq!(with(json!({"jwt": "j"})).unwrap().verdict(), Ok("j"));
    assert_eq!(with(json!({"error": "no"})).unwrap().verdict(), Err("no"));
    assert_refused(with(json!({})), "either");
    assert_refused(with(json!({"jwt": "j", "error": "no"})), "either");
    assert_refused(answer(json!({"nats": {"jwt": "j"}})), "audience");
    assert_refused(answer(json!({"aud": server, "exp": START, "nats": {"jwt": "j"}})), "expired");
}
