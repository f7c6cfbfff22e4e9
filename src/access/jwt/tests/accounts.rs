//! From an account's claims to its spec.

use std::time::Duration;

use super::*;
use crate::accounts::spec::*;

fn spec_of(nats: Value) -> AccountSpec {
    account_with(&KeyPair::new_account(), nats).unwrap().spec()
}

#[test]
fn limits_exports_and_mappings_reach_the_spec() {
    let spec = spec_of(json!({
        "limits": {"conn": 0, "subs": 7},
        "exports": [{
            "subject": "help.*", "type": "service", "token_req": true, "revocations": {"*": 5},
            "response_type": "Chunked", "response_threshold": 1500, "account_token_position": 2,
            "service_latency": {"sampling": "headers", "results": "times"},
        }],
        "mappings": {"a": [{"subject": "b", "weight": 40}, {"subject": "c", "cluster": "east"}]},
    }));
    let limits = AccountLimits {
        max_connections: Some(0),
        max_leaves: None,
        max_subscriptions: Some(7),
        max_payload: None,
    };
    let export = Export {
        subject: "help.*".into(),
        service: Some(Service {
            response_type: ResponseType::Chunked,
            response_threshold: Some(Duration::from_nanos(1500)),
            latency: Some(Latency { sampling: Sampling::Headers, subject: "times".into() }),
            allows_trace: false,
        }),
        access: Access::Activation,
        account_token_position: Some(2),
        revocations: [("*".into(), 5)].into(),
    };
    let destinations = vec![
        Destination { subject: "b".into(), weight: 40, cluster: None },
        Destination { subject: "c".into(), weight: 100, cluster: Some("east".into()) },
    ];
    assert_eq!((&*spec.name_tag, spec.limits, spec.exports), ("acme", limits, vec![export]));
    assert_eq!(spec.mappings, [Mapping { source: "a".into(), destinations }]);
}

#[test]
fn the_older_to_is_a_prefix_or_the_exporters_name() {
    let renamed = |local: &str| LocalSubject::Renamed(local.into());
    for (kind, field, value, subject, local) in [
        ("stream", "to", "", "a.*", LocalSubject::Same),
        ("stream", "to", "p", "a.*", LocalSubject::Prefixed("p".into())),
        ("service", "to", "b.*", "b.*", renamed("a.*")),
        ("stream", "local_subject", "b.$1", "a.*", renamed("b.$1")),
        ("service", "local_subject", "b.*", "a.*", renamed("b.*")),
    ] {
        let import = json!({"account": "A", "type": kind, "subject": "a.*", field: value});
        let import = spec_of(json!({"imports": [import]})).imports.remove(0);
        assert_eq!((&*import.subject, import.local), (subject, local));
    }
}

#[test]
fn an_activation_holds_for_its_own_parties_type_and_subject() {
    let [exporter, signer, importer, other] = [(); 4].map(|()| KeyPair::new_account());
    let import = |signer, holder, nats| {
        let token = issue(signer, "activation", holder, json!({"exp": 9, "nats": nats}));
        let account = exporter.public_key();
        let import =
            json!({"account": account, "type": "stream", "subject": "a.>", "token": token});
        account_with(&importer, json!({"imports": [import]}))
    };
    let nats = |kind, subject, account: &KeyPair| json!({"kind": kind, "subject": subject, "issuer_account": account.public_key()});
    let good = import(&signer, &importer, nats("stream", ">", &exporter)).unwrap();
    let activation = Activation {
        exporter: exporter.public_key(),
        signer: signer.public_key(),
        importer: importer.public_key(),
        kind: Kind::Stream,
        subject: ">".into(),
        issued_at: START,
        expires: Some(9),
    };
    assert_eq!(good.spec().imports[0].activation, Some(activation));
    assert_refused(import(&signer, &other, nats("stream", ">", &exporter)), "for another account");
    assert_refused(import(&other, &importer, nats("stream", ">", &other)), "from another account");
    assert_refused(import(&signer, &importer, nats("service", ">", &exporter)), "another type");
    assert_refused(import(&signer, &importer, nats("stream", "a.*", &exporter)), "another subject");
}

#[test]
fn an_invalid_account_is_refused_with_the_cause() {
    let stream = |subject| json!({"subject": subject, "type": "stream"});
    let service = |subject| json!({"subject": subject, "type": "service", "account": "A"});
    let with = |mut entry: Value, name: &str, value: Value| {
        entry[name] = value;
        json!([entry])
    };
    for (nats, words) in [
        (json!({"exports": [stream("a..b")]}), r#"export "a..b": a subject has"#),
        (json!({"exports": [{"subject": "a"}]}), "neither stream nor service"),
        (json!({"exports": [stream("a.b"), stream("a.*")]}), "overlaps"),
        (json!({"exports": with(stream("a.>"), "account_token_position", json!(2))}), "not at a *"),
        (json!({"exports": with(stream("a"), "response_type", json!("Stream"))}), "only a service"),
        (json!({"exports": [stream("a")], "limits": {"exports": 0}}), "more exports"),
        (json!({"exports": [stream("*")], "limits": {"exports": 1}}), "wildcard exports"),
        (json!({"imports": [service("a")], "limits": {"imports": 0}}), "more imports"),
        (json!({"imports": [service("a.>"), service("a.b")]}), "overlaps"),
        (json!({"imports": [stream("a")]}), "names no account"),
        (json!({"imports": with(service("a.*"), "local_subject", json!("$2"))}), "wildcards"),
        (json!({"imports": with(service("a.>"), "local_subject", json!("b"))}), "wildcards"),
        (json!({"imports": with(service("a"), "token", json!("x"))}), "three parts"),
        (json!({"mappings": {"a": [{"subject": "b"}, {"subject": "c", "weight": 1}]}}), "than 100"),
        (json!({"signing_keys": ["A"]}), "signing key"),
        (json!({"signing_keys": [{"kind": "later"}]}), "unknown kind of scope"),
        (json!({"default_permissions": {"pub": {"deny": [""]}}}), "publish permission"),
        (json!({"authorization": {"allowed_accounts": ["*"]}}), "without auth_users"),
        (json!({"authorization": {"xkey": "X"}}), "curve key"),
        (json!({"trace": {"dest": "*"}}), "trace"),
        (json!({"info_url": "example.com"}), "info_url"),
    ] {
        assert_refused(account_with(&KeyPair::new_account(), nats), words);
    }
}
