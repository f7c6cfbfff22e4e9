use std::time::Duration;

use crate::access::spec::*;
use crate::accounts::spec::*;
use crate::options::Invocation;
use crate::options::tests::{invoke, refusal, serve};

fn strings(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|text| text.to_string()).collect()
}

fn password(user: &str, password: &str) -> Proof {
    Proof::Password { user: user.into(), password: password.to_owned().into() }
}

#[test]
fn an_account_is_read_whole() {
    let file = r#"
        accounts {
          A {
            limits { max_conn: 0, max_subs: -1, max_pay: 1k }
            exports: [
              { stream: "s.*", account_token_position: 2 }
              { service: q, accounts: [B], response: Single, threshold: "5s"
                latency { subject: l, sampling: "40%" } }
            ]
            maps { a: b, c: [{ dest: d, weight: "30%", cluster: east }] }
          }
          B {
            jetstream: disabled
            imports: [
              { stream { account: A, subject: s.B }, prefix: p }
              { service { account: A, subject: q }, to: r, share: true }
            ]
          }
        }"#;
    let [a, b] = serve("", file).security.accounts.try_into().unwrap();
    let limits = AccountLimits {
        max_connections: Some(0),
        max_leaves: None,
        max_subscriptions: None,
        max_payload: Some(1000),
    };
    assert_eq!((a.name.as_str(), a.limits), ("A", limits));
    let export = |subject: &str, service, access, account_token_position| Export {
        subject: subject.into(),
        service,
        access,
        account_token_position,
        revocations: Default::default(),
    };
    let service = Service {
        response_type: ResponseType::Singleton,
        response_threshold: Some(Duration::from_secs(5)),
        latency: Some(Latency { sampling: Sampling::Percent(40), subject: "l".into() }),
        allows_trace: false,
    };
    let private = export("q", Some(service), Access::Accounts(strings(&["B"])), None);
    assert_eq!(a.exports, [export("s.*", None, Access::Public, Some(2)), private]);
    let mapping = |source: &str, subject: &str, weight, cluster| Mapping {
        source: source.into(),
        destinations: vec![Destination { subject: subject.into(), weight, cluster }],
    };
    let mappings = [mapping("a", "b", 100, None), mapping("c", "d", 30, Some("east".into()))];
    assert_eq!(a.mappings, mappings);
    let import = |kind, subject: &str, local, share| Import {
        kind,
        account: "A".into(),
        subject: subject.into(),
        local,
        share,
        allows_trace: false,
        activation: None,
    };
    let stream = import(Kind::Stream, "s.B", LocalSubject::Prefixed("p".into()), false);
    let service = import(Kind::Service, "q", LocalSubject::Renamed("r".into()), true);
    assert_eq!(b.imports, [stream, service]);
}

#[test]
fn default_permissions_reach_only_their_own_users_that_have_none() {
    let key = nkeys::KeyPair::new_user().public_key();
    let file = format!(
        "authorization {{
           users: [{{ user: a, pass: x }}, {{ nkey: {key} }}, {{ user: b, permissions {{}} }}]
           permissions {{ pub: p, sub {{ deny: ['s q'] }} }}
         }}
         accounts {{ A {{ users: [{{ user: c, clients: [mqtt, Standard] }}] }} }}"
    );
    let default = PermissionsSpec {
        publish: Rules { allow: Some(strings(&["p"])), deny: Vec::new() },
        subscribe: Rules { allow: None, deny: strings(&["s q"]) },
        responses: None,
    };
    let user = |proof, account: &str, permissions, types: &[_]| User {
        proof,
        account: account.into(),
        permissions,
        connection_types: types.iter().copied().collect(),
        needs_proxy: false,
    };
    let expected = [
        user(password("a", "x"), "$G", Some(default.clone()), &[]),
        user(Proof::Nkey(key), "$G", Some(default), &[]),
        user(password("b", ""), "$G", Some(PermissionsSpec::default()), &[]),
        user(password("c", ""), "A", None, &[ConnectionType::Standard, ConnectionType::Mqtt]),
    ];
    assert_eq!(serve("", &file).security.users, expected);
}

#[test]
fn responses_have_defaults_and_may_be_unlimited() {
    for (value, expected) in [
        ("false", None),
        ("true", Some((Some(1), Some(120)))),
        ("{ max: 0, ttl: '0s' }", Some((Some(1), Some(120)))),
        ("{ max_msgs: 5, expires: '1m' }", Some((Some(5), Some(60)))),
        ("{ max: -1, expiration: '-1s' }", Some((None, None))),
    ] {
        let user = format!("{{ user: a, permissions {{ allow_responses: {value} }} }}");
        let users = serve("", &format!("authorization {{ users: [{user}] }}")).security.users;
        let rule = users[0].permissions.as_ref().unwrap().responses;
        let rule = rule.map(|it| (it.max_messages, it.expires.map(|it| it.as_secs())));
        assert_eq!(rule, expected, "{value}");
    }
}

#[test]
fn flags_override_the_shared_login() {
    let secret = |text: &str| text.to_owned().into();
    let login =
        |user: &str, text| SharedLogin::Password { user: user.into(), password: secret(text) };
    let file = "authorization { user: a, password: hunter1 }";
    for (args, file, expected) in [
        ("", file, Some(login("a", "hunter1"))),
        ("--pass hunter2", file, Some(login("a", "hunter2"))),
        ("--user=b --pass=hunter2", "", Some(login("b", "hunter2"))),
        ("--auth hunter3", file, Some(SharedLogin::Token(secret("hunter3")))),
        ("--auth hunter3", "authorization { users: [{ user: a, pass: hunter4 }] }", None),
    ] {
        let options = serve(args, file);
        assert_eq!(options.security.shared_login, expected, "{args} {file}");
        assert!(!format!("{options:?}").contains("hunter"));
    }
}

#[test]
fn timeout_callout_and_system_account() {
    let (issuer, xkey) =
        (nkeys::KeyPair::new_account().public_key(), nkeys::XKey::new().public_key());
    let file = format!(
        "accounts: [A], system: A, authorization {{ user: u, timeout: 0.5
           auth_hook {{ issuer: {issuer}, users: [u], key: {xkey}, allowed_accounts: [A] }} }}"
    );
    let options = serve("", &file);
    let (auth_users, allowed_accounts) = (strings(&["u"]), strings(&["A"]));
    let callout =
        Callout { issuer, account: "$G".into(), auth_users, xkey: Some(xkey), allowed_accounts };
    assert_eq!(options.security.callout, Some(callout));
    assert_eq!(options.security.timeout, Some(Duration::from_millis(500)));
    assert_eq!(options.security.system_account, SystemAccount::Named("A".into()));
    assert_eq!(options.warnings, [""; 0]);
    assert_eq!(serve("", "no_sys_acc: true").security.system_account, SystemAccount::None);
}

#[test]
fn each_mistake_gets_one_line_with_its_position_and_no_secret() {
    for (file, expected) in [
        ("authorization { pass: hunter2 }", "1:1: a password needs a user"),
        ("authorization { user: a, token: hunter2 }", "1:15: authorization cannot have a user/"),
        ("authorization { token: hunter2, users: [] }", "1:1: cannot have a single user/pass"),
        ("authorization { token: [hunter2] }", "1:24: token must be a string"),
        ("authorization { token: a }, Authorization {}", "1:43: authorization is given twice"),
        ("authorization { users: hunter2 }", "1:24: users must be an array"),
        ("authorization { users: [{ nkey: SUhunter2 }] }", "1:33: nkey is not a valid public"),
        ("authorization { users: [{ user: a }, { user: a }] }", "1:38: Duplicate user"),
        ("proxies { trusted: [{ key: hunter2 }] }", "1:28: key is not a valid public key"),
        ("accounts { A { msg_trace: on } }", "1:27: msg_trace must be a subject or a block"),
        ("accounts { A { msg_trace: a.* } }", "1:27: msg_trace cannot have wildcards"),
        ("accounts { 'a b' {} }", "1:12: an account's name cannot contain spaces"),
        ("accounts { A { user: [] } }", r#"1:16: unknown field "user"; did you mean "users"?"#),
        ("accounts { A { exports: [{ stream: a..b }] } }", "1:36: stream is not a valid subject"),
        ("accounts { A { exports: [{ stream: a, accounts: [B] }] } }", r#"1:50: account "B" is"#),
        ("accounts { A { imports: [{ stream { account: A, subject: a } }] } }", "1:1: "),
        ("mappings { a: 'b.$1' }", r#"1:12: mapping "a" is not valid"#),
        ("no_auth_user: hunter2", "1:15: no_auth_user not present"),
        ("system_account: S", r#"1:17: account "S" is not defined"#),
    ] {
        let message = refusal("", file);
        assert!(message.starts_with(&format!("f:{expected}")), "{file}: {message}");
        assert!(!message.contains("hunter") && !message.contains('\n'), "{message}");
    }
}

#[test]
fn a_setting_that_protects_nothing_is_pointed_out_at_the_start_alone() {
    for (file, expected) in [
        ("authorization { users: [] }", "asks nobody to log in"),
        ("authorization { user: a, permissions { pub: a } }", "apply to nobody"),
        ("authorization { users: [{ user: a, permissions { pub: [] } }] }", "restricts nothing"),
        ("accounts { A { exports: [{ stream: a, accounts: [] }] } }", "lets every account"),
    ] {
        let [warning] = serve("", file).warnings.try_into().unwrap();
        assert!(warning.contains(expected), "{warning}");
        let checked = invoke("-t -c f", file);
        assert!(matches!(checked, Ok(Invocation::Check(options)) if options.warnings.is_empty()));
    }
}
