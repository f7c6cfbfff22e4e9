//! Exports, imports and mappings that keep a server from starting.

use super::config;
use crate::support::{Kind, Launch, assert_contains};

/// Both servers refuse the accounts `A` and `B`, and midge names the `cause`.
#[track_caller]
fn refused(a: &str, b: &str, cause: &str) {
    let config = config(&[("A", a), ("B", b), ("C", "")]);
    for kind in [Kind::NatsServer, Kind::Midge(1)] {
        let finished = Launch::of(kind).config(&config).args(["-t"]).run();
        assert!(!finished.status.success(), "{kind:?} accepts {config}");
        if kind != Kind::NatsServer {
            assert_contains(&finished.output, cause);
        }
    }
}

#[test]
fn an_import_needs_the_exporters_leave() {
    for kind in ["stream", "service"] {
        for (export, subject, cause) in [
            ("a.*", "a.>", "no export covers"),
            ("a, accounts: [C]", "a", "for other accounts"),
            ("a.*, account_token_position: 2", "a.C", "must be the importer's name"),
            ("a.*, account_token_position: 2", "a.*", "must be the importer's name"),
            ("a.*, account_token_position: 1", "a.B", "account_token_position"),
            ("a, accounts: [B, D]", "a", "not defined"),
        ] {
            let imports = format!("imports: [{{{kind}: {{account: A, subject: {subject:?}}}}}]");
            refused(&format!("exports: [{{{kind}: {export}}}]"), &imports, cause);
        }
    }
    refused(
        "exports: [{stream: a}]",
        "imports: [{service: {account: A, subject: a}}]",
        "no export",
    );
    refused("", "imports: [{stream: {account: D, subject: a}}]", "not defined");
}

#[test]
fn imports_may_not_form_a_cycle() {
    for kind in ["stream", "service"] {
        let from = |other| {
            format!(
                "exports: [{{{kind}: a}}]\nimports: [{{{kind}: {{account: {other}, subject: a}}}}]"
            )
        };
        refused(&from("B"), &from("A"), "forms a cycle");
    }
}

#[test]
fn an_import_must_be_unambiguous() {
    for (imports, cause) in [
        (
            "{stream: {account: A, subject: a}}, {stream: {account: A, subject: a}, to: b}",
            "already exists",
        ),
        (
            "{service: {account: A, subject: a}}, {service: {account: A, subject: b}, to: a}",
            "uplicate service",
        ),
        ("{stream: {account: A, subject: a}, prefix: p.*}", "wildcard"),
        ("{stream: {account: A, subject: a.*}, to: b}", "every wildcard"),
        ("{service: {account: A, subject: a.*}, to: \"{{left(1,1)}}\"}", "no function but"),
    ] {
        refused(
            r#"exports: [{stream: ">"}, {service: ">"}]"#,
            &format!("imports: [{imports}]"),
            cause,
        );
    }
}

#[test]
fn a_mapping_or_a_measurement_must_make_sense() {
    for (account, cause) in [
        ("mappings {a.*: \"b.$2\"}", "out of range"),
        ("mappings {a.*: \"{{shout(1)}}\"}", "unknown function"),
        ("mappings {a.>: b}", "end in `>`"),
        ("mappings {a: [{destination: b, weight: 60}, {destination: c, weight: 60}]}", "weight"),
        ("exports: [{service: a.*, latency: a.results}]", "exported service"),
        ("exports: [{service: a, latency: results.*}]", "wildcards"),
        ("exports: [{service: a, response_type: stream, latency: results}]", "singleton"),
    ] {
        refused(account, "", cause);
    }
}
