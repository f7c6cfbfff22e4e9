use std::time::Duration;

use nkeys::KeyPair;
use serde_json::{Value, json};

use super::*;
use crate::access::jwt::fixture::issue;
use crate::access::spec::Deletes;
use crate::options::tests::{refusal, serve};

fn operator_line(nats: Value) -> String {
    let key = KeyPair::new_operator();
    format!("operator: {}\n", issue(&key, "operator", &key, json!({"nats": nats})))
}

fn url(text: &str) -> Resolver {
    Resolver::Url { url: Url::parse(text).unwrap() }
}

#[test]
fn a_resolver_has_several_forms() {
    let system = KeyPair::new_account().public_key();
    let operator =
        operator_line(json!({"system_account": system, "account_server_url": "http://h/v1"}));
    let (dir, timeout) = (|| "d".into(), Duration::from_secs(1));
    let full = |deletes, minutes| Resolver::Full {
        dir: dir(),
        limit: None,
        timeout,
        deletes,
        interval: Duration::from_secs(60) * minutes,
    };
    for (text, resolver) in [
        ("", url("http://h/v1/accounts/")),
        ("resolver: MEMORY", Resolver::Memory),
        ("resolver { type: mem }", Resolver::Memory),
        (r#"resolver: URL("https://members/jwt")"#, url("https://members/jwt/")),
        ("resolver: url(http://h:9090/a/)", url("http://h:9090/a")),
        (
            r#"resolver { type: FULL, dir: d, timeout: "1s", interval: "2m" }"#,
            full(Deletes::Refused, 2),
        ),
        (
            r#"resolver { type: full, dir: d, timeout: "1s", allow_delete: on }"#,
            full(Deletes::Rename, 1),
        ),
        (
            r#"resolver { type: cache, dir: d, timeout: "1s", limit: 3, ttl: "1s" }"#,
            Resolver::Cache { dir: dir(), limit: Some(3), timeout, ttl: Some(timeout) },
        ),
    ] {
        let security = serve("", &format!("{operator}{text}")).security;
        assert_eq!(security.operators.unwrap().resolver, Some(resolver), "{text}");
        assert_eq!(security.system_account, SystemAccount::Named(system.clone()));
    }
}

#[test]
fn what_cannot_work_is_refused_once_and_quotes_nothing() {
    let (account, other) = (KeyPair::new_account(), KeyPair::new_account().public_key());
    let user = issue(&account, "user", &KeyPair::new_user(), json!({}));
    let preload = issue(&KeyPair::new_operator(), "account", &account, json!({}));
    let preload = format!("resolver_preload {{ {}: {preload} }}", account.public_key());
    let bare = operator_line(json!({}));
    let memory = operator_line(json!({"system_account": account.public_key()})) + "resolver: MEM\n";
    for (text, words) in [
        ("resolver: MEMORY".into(), "resolver requires an operator"),
        ("operator: []".into(), "at least one"),
        ("operator: no/s3cret".into(), "file cannot be read"),
        (format!("operator: {user}"), "not of type operator"),
        ("trusted: s3cret".into(), "public keys of operators"),
        (bare.clone(), "require an account resolver"),
        (format!("{bare}resolver: s3cret"), "must be MEMORY"),
        (format!("{bare}resolver: URL(ftp://s3cret@h)"), "URL must start with http"),
        (format!("{bare}resolver {{ type: full }}"), "needs a dir"),
        (format!("{bare}resolver {{ type: full, dir: d }}"), "system account needs to be"),
        (
            format!("{bare}resolver {{ type: full, dir: d, hard_delete: on }}"),
            "without allow_delete",
        ),
        (format!("{bare}resolver {{ type: cache, dir: d, allow_delete: on }}"), "does not accept"),
        (format!("{bare}resolver: URL(http://h)\n{preload}"), "writeable resolver"),
        (format!("{bare}resolver: MEM\nsystem_account: SYS"), "must be an account's public key"),
        (format!("{memory}system_account: {other}"), "must be identical"),
        (format!("{memory}trusted: {}", KeyPair::new_operator().public_key()), "conflicting"),
        (format!("{memory}accounts {{ A {{}} }}"), "do not allow Accounts"),
        (format!("{memory}authorization {{ users: [{{user: a, password: s3cret}}] }}"), "users"),
        (format!("{memory}resolver_preload {{ {other}: s3cret }}"), "invalid account JWT"),
        (format!("{memory}resolver_pinned_accounts: [s3cret]"), "public keys of accounts"),
        (format!("{memory}default_sentinel: {user}"), "must be a bearer token"),
    ] {
        let message = refusal("", &text);
        assert!(message.contains(words) && message.lines().count() == 1, "{words}: {message}");
        assert!(!message.contains("s3cret") && !message.contains("eyJ"), "{message}");
    }
}
