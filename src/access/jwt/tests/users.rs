//! A user against its account.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use super::*;
use crate::access::jwt::template::TemplateError;
use crate::access::spec::{ConnectionType, ResponseRule, Rules};

const HERE: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));

fn user_of(signer: &KeyPair, claims: Value) -> UserClaims {
    UserClaims::decode(&issue(signer, "user", &KeyPair::new_user(), claims)).unwrap()
}

/// A user that the account's own key signed.
fn admit(account: Value, user: Value) -> Result<Rights, Refusal> {
    let key = KeyPair::new_account();
    account_at(after(0), &key, account).unwrap().admit(&user_of(&key, user), HERE, after(0))
}

/// The user `name` of a key with this template.
fn admit_scoped(template: Value, name: &str, mut nats: Value) -> Result<Rights, Refusal> {
    let (key, signer) = (KeyPair::new_account(), KeyPair::new_account());
    let scope = json!({"kind": "user_scope", "key": signer.public_key(), "template": template});
    let account = account_with(&key, json!({"signing_keys": [scope], "tags": ["zone:eu"]}));
    nats["issuer_account"] = key.public_key().into();
    account.unwrap().admit(&user_of(&signer, json!({"name": name, "nats": nats})), HERE, after(0))
}

fn allowing(entries: &[&str]) -> Rules {
    Rules { allow: Some(entries.iter().map(|&entry| entry.into()).collect()), deny: Vec::new() }
}

#[test]
fn each_refusal_has_its_cause() {
    let nats = |nats| json!({"nats": nats});
    let none = || json!({});
    for (account, user, refusal) in [
        (none(), json!({"exp": START}), Refusal::UserExpired),
        (none(), json!({"exp": -1}), Refusal::UserExpired),
        (none(), json!({"nbf": START + 1}), Refusal::UserNotYetValid),
        (json!({"exp": START}), none(), Refusal::AccountExpired),
        (json!({"nbf": START + 1}), none(), Refusal::AccountNotYetValid),
        (nats(json!({"revocations": {"*": START}})), none(), Refusal::Revoked),
        (
            nats(json!({"limits": {"disallow_bearer": true}})),
            nats(json!({"bearer_token": true})),
            Refusal::BearerDisallowed,
        ),
        (none(), nats(json!({"allowed_connection_types": ["QUIC"]})), Refusal::NoConnectionType),
        (none(), nats(json!({"src": "10.0.0.0/8, ::/0"})), Refusal::Source),
        (
            none(),
            nats(
                json!({"times": [{"start": "09:00:00", "end": "17:00:00"}], "times_location": "UTC"}),
            ),
            Refusal::OutsideWindows,
        ),
    ] {
        assert_eq!(admit(account, user), Err(refusal));
    }
    assert!(admit(nats(json!({"revocations": {"*": START - 1}})), json!({"nbf": START})).is_ok());
}

#[test]
fn only_the_accounts_keys_sign_its_users() {
    let [operator, operator_signer] = [(); 2].map(|()| KeyPair::new_operator());
    let [key, signer, stranger] = [(); 3].map(|()| KeyPair::new_account());
    let claims = json!({"nats": {"signing_keys": [signer.public_key()]}});
    let text = issue(&operator_signer, "account", &key, claims);
    for (is_strict, issuer, named, refusal) in [
        (false, &key, &key, None),
        (false, &signer, &key, None),
        (false, &stranger, &key, Some(Refusal::UnknownIssuer)),
        (false, &signer, &stranger, Some(Refusal::UnknownIssuer)),
        (true, &key, &key, Some(Refusal::SigningKeyRequired)),
        (true, &signer, &key, None),
    ] {
        let keys = [operator_signer.public_key()];
        let nats = json!({"signing_keys": keys, "strict_signing_key_usage": is_strict});
        let account = trust_in(&operator, json!({"nats": nats})).account(&text).unwrap();
        let user = user_of(issuer, json!({"nats": {"issuer_account": named.public_key()}}));
        assert_eq!(account.admit(&user, HERE, after(0)).err(), refusal);
    }
}

#[test]
fn rights_are_the_narrower_of_user_and_account() {
    let account = || {
        let defaults = json!({"sub": {"allow": ["default"]}});
        json!({"nats": {"limits": {"subs": 5, "payload": 5}, "default_permissions": defaults}})
    };
    let user = json!({"exp": START + 60, "nats": {
        "subs": 3, "payload": -1, "resp": {"max": -1, "ttl": 0}, "src": ["192.0.2.0/24"],
        "allowed_connection_types": ["mqtt", "QUIC"],
        "times": [{"start": "17:00:00", "end": "17:47:00"}], "times_location": "UTC",
    }});
    let rights = admit(account(), user).unwrap();
    assert_eq!((rights.max_subscriptions, rights.max_payload), (Some(3), Some(5)));
    assert_eq!(rights.valid_until, Some(after(20)));
    assert_eq!(rights.connection_types, [ConnectionType::Mqtt].into());
    let permissions = rights.permissions.unwrap();
    assert_eq!((permissions.publish, permissions.subscribe), (allowing(&[]), Rules::default()));
    let responses = ResponseRule { max_messages: None, expires: Some(Duration::from_secs(120)) };
    assert_eq!(permissions.responses, Some(responses));

    let plain = admit(account(), json!({"exp": i64::MAX})).unwrap();
    assert_eq!(plain.permissions.unwrap().subscribe, allowing(&["default"]));
    assert_eq!((plain.max_subscriptions, plain.valid_until), (Some(0), None));
}

#[test]
fn a_callouts_user_need_not_state_its_limits() {
    let key = KeyPair::new_account();
    let user = user_of(&key, json!({"nats": {"subs": 2, "bearer_token": true}}));
    let account = account_with(&key, json!({"limits": {"disallow_bearer": true}})).unwrap();
    for rights in
        [user.admit_alone(HERE, after(0)), account.admit_from_callout(&user, HERE, after(0))]
    {
        let Rights { max_subscriptions, max_payload, .. } = rights.unwrap();
        assert_eq!((max_subscriptions, max_payload), (Some(2), None));
    }
}

#[test]
fn a_scope_replaces_the_users_terms() {
    let template =
        || json!({"bearer_token": true, "subs": 2, "allowed_connection_types": ["MQTT"]});
    let rights = admit_scoped(template(), "ann", json!({"pub": {}, "subs": 0})).unwrap();
    assert_eq!(
        (rights.is_bearer, rights.max_subscriptions, rights.max_payload),
        (true, Some(2), None)
    );
    assert_eq!(rights.connection_types, [ConnectionType::Mqtt].into());
    for own in
        [json!({"subs": -1}), json!({"pub": {"allow": [">"]}}), json!({"bearer_token": true})]
    {
        assert_eq!(admit_scoped(template(), "ann", own), Err(Refusal::NotBlank));
    }
    assert_eq!(
        admit_scoped(json!({"src": ["10.0.0.0/8"]}), "ann", json!({})),
        Err(Refusal::Source)
    );
}

#[test]
fn templates_are_filled_in_once_and_fail_closed() {
    let fill = |list: &str, entry: &str, name: &str| {
        let tags = json!({"tags": ["team:a", "team:b", "teams:c", "gap:x y"]});
        let rights = admit_scoped(json!({"sub": {list: [entry]}}), name, tags)?;
        Ok(rights.permissions.unwrap().subscribe)
    };
    for (entry, name, entries) in [
        ("{{account-name()}}.u-{{ Name() }}.> q", "ann", &["acme.u-ann.> q"][..]),
        ("{{tag(Team)}}.{{account-tag(zone)}}", "ann", &["a.eu", "b.eu"]),
        ("{{name()}}", "{{subject()}}", &["{{subject()}}"]),
        ("a.{{name()}}", "", &[]),
        ("a.{{name()}}", "x queue", &[]),
        ("a.{{tag(gap)}}", "ann", &[]),
        ("a.{{tag(absent)}}", "ann", &[]),
    ] {
        assert_eq!(fill("allow", entry, name), Ok(allowing(entries)), "{entry}");
        if entries.is_empty() {
            assert_eq!(fill("deny", entry, name), Err(Refusal::Template(TemplateError::UnfitDeny)));
        }
    }
    for (entry, name, error) in [
        ("{{email()}}".to_owned(), "ann".to_owned(), TemplateError::UnknownFunction),
        ("{{tag(team)}}".repeat(13), "ann".into(), TemplateError::TooLarge),
        ("{{tag(team)}}".repeat(100), "ann".into(), TemplateError::TooLarge),
        ("{{name()}}".repeat(500), "n".repeat(10_000), TemplateError::TooLarge),
    ] {
        assert_eq!(fill("allow", &entry, &name), Err(Refusal::Template(error)));
    }
}
