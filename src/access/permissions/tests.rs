use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::access::spec::ResponseRule;

fn rules(allow: Option<&[&str]>, deny: &[&str]) -> Rules {
    let owned = |list: &[&str]| list.iter().map(|entry| entry.to_string()).collect();
    Rules { allow: allow.map(owned), deny: owned(deny) }
}

/// The same rules in both directions.
fn both(rules: Rules) -> Permissions {
    Permissions::new(PermissionsSpec { publish: rules.clone(), subscribe: rules, responses: None })
}

/// `request` is a pattern, and perhaps a space and a queue.
fn may_subscribe(permissions: &Permissions, request: &str) -> bool {
    let mut words = request.split(' ').map(str::as_bytes);
    permissions.may_subscribe(words.next().unwrap(), words.next())
}

#[test]
fn subscriptions() {
    type Case<'a> = (Option<&'a [&'a str]>, &'a [&'a str], &'a [&'a str], &'a [&'a str]);
    let cases: [Case; _] = [
        // Allow, deny, what is let through, and what is refused.
        (Some(&["a.*"]), &[], &["a.b", "a.*", "a.b q"], &["a.>", "a", "*.b", ">"]),
        (Some(&["a.b", "a.c"]), &[], &["a.b"], &["a.*"]),
        (Some(&[]), &[], &[], &["a", ">"]),
        (None, &["a.b"], &["a.*", ">"], &["a.b", "a.b q"]),
        (None, &["a.*"], &["*.b"], &["a.*", "a.>"]),
        (Some(&["a v1.*"]), &[], &["a v1.x", "a v1.*"], &["a", "a v2.x", "a v1.>", "b v1.x"]),
        (Some(&[">", "a q"]), &[], &["a", "a q", "b r"], &["a r"]),
        (Some(&["a q"]), &["a"], &[], &["a q"]),
        (None, &["a", "a q"], &[], &["a r"]),
        (None, &["> *.prod"], &["a", "a x.dev"], &["a x.prod", "a >.prod", "a .prod"]),
    ];
    for (allow, deny, let_through, refused) in cases {
        let permissions = both(rules(allow, deny));
        for request in let_through.iter().chain(refused) {
            let expected = let_through.contains(request);
            assert_eq!(may_subscribe(&permissions, request), expected, "{request} {permissions:?}");
        }
    }
}

#[test]
fn an_invalid_entry_fails_closed() {
    for entry in ["", "a..b", ">.a", "a q r", "a q..r"] {
        for permissions in [both(rules(Some(&[entry]), &[])), both(rules(None, &[entry]))] {
            assert!(!permissions.may_publish(b"a") && !may_subscribe(&permissions, "a q"));
        }
    }
    assert!(!both(rules(Some(&["a q"]), &[])).may_publish(b"a"));
    assert!(!both(rules(None, &["a q"])).may_publish(b"a"));
}

#[test]
fn a_malformed_subject_passes_no_deny() {
    let permissions = both(rules(None, &["a.>"]));
    for subject in ["a..b", "a.b.", ".a.b", "a.", ""].map(str::as_bytes) {
        assert!(!permissions.may_publish(subject) && !permissions.may_receive(subject, None));
    }
}

#[test]
fn a_responder_may_publish_only_what_is_listed() {
    let rule = ResponseRule { max_messages: None, expires: Some(Duration::from_secs(1)) };
    let subscribe = rules(Some(&["a q"]), &["b"]);
    let spec = PermissionsSpec { subscribe, responses: Some(rule), ..Default::default() };
    let permissions = Permissions::new(spec);
    assert!(!permissions.may_publish(b"a"));
    let expected = json!({
        "publish": {},
        "subscribe": { "allow": ["a q"], "deny": ["b"] },
        "responses": { "max": -1, "ttl": 1_000_000_000 },
    });
    assert_eq!(permissions.to_json(), expected);
}

#[test]
fn a_very_deep_entry_needs_no_stack() {
    let permissions = both(rules(Some(&[&("*.".repeat(100_000) + "b")]), &[]));
    let subject = |last| ("a.".repeat(100_000) + last).into_bytes();
    assert!(permissions.may_publish(&subject("b")) && !permissions.may_publish(&subject("c")));
}

fn model_matches(pattern: &str, subject: &str) -> bool {
    fn split(text: &str) -> (&str, Option<&str>) {
        text.split_once('.').map_or((text, None), |(first, rest)| (first, Some(rest)))
    }
    match (split(pattern), split(subject)) {
        ((">", _), _) => true,
        ((wanted, _), (token, _)) if wanted != "*" && wanted != token => false,
        ((_, Some(pattern)), (_, Some(subject))) => model_matches(pattern, subject),
        ((_, pattern), (_, subject)) => pattern == subject,
    }
}

/// Enough subjects to tell any two of the generated patterns apart.
fn universe() -> Vec<String> {
    let mut subjects = ["a", "bb", "c"].map(String::from).to_vec();
    for index in 0..3 + 9 + 27 {
        subjects.extend(["a", "bb", "c"].map(|token| format!("{}.{token}", subjects[index])));
    }
    subjects
}

const PATTERN: &str = r"((a|bb|\*)\.){0,2}(a|bb|\*|>)";
const ENTRY: &str = r"((a|bb|\*)\.){0,2}(a|bb|\*|>)( [qr*])?";

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn publishing_agrees_with_trying_every_entry(
        allow in prop::option::of(prop::collection::vec(PATTERN, 0..12)),
        deny in prop::collection::vec(PATTERN, 0..4),
    ) {
        let permissions = both(Rules { allow: allow.clone(), deny: deny.clone() });
        for subject in universe() {
            let listed = |list: &Vec<String>| list.iter().any(|it| model_matches(it, &subject));
            let expected = allow.as_ref().is_none_or(listed) && !listed(&deny);
            prop_assert_eq!(permissions.may_publish(subject.as_bytes()), expected, "{}", subject);
        }
    }

    #[test]
    fn a_subscriber_gets_what_is_allowed_and_not_denied_and_nothing_else(
        allow in prop::collection::vec(ENTRY, 0..12),
        deny in prop::collection::vec(ENTRY, 0..4),
        pattern in PATTERN,
        queue in prop::option::of("[qr]"),
    ) {
        let permissions = both(Rules { allow: Some(allow.clone()), deny: deny.clone() });
        let applies = |entry: &str, subject: &str| match entry.split_once(' ') {
            None => model_matches(entry, subject),
            Some((entry, name)) => {
                model_matches(entry, subject) && queue.as_ref().is_some_and(|it| model_matches(name, it))
            }
        };
        let mut subjects = universe();
        subjects.retain(|subject| model_matches(&pattern, subject));
        let is_denied = |subject: &String| deny.iter().any(|entry| applies(entry, subject));
        let covered = allow.iter().any(|entry| subjects.iter().all(|it| applies(entry, it)));
        let touches_deny = subjects.iter().any(is_denied);

        let (pattern, queue) = (pattern.as_bytes(), queue.as_deref().map(str::as_bytes));
        let subscribed = permissions.may_subscribe(pattern, queue);
        prop_assert!(covered || !subscribed);
        if !touches_deny && (queue.is_none() || allow.iter().all(|entry| !entry.contains(' '))) {
            prop_assert_eq!(subscribed, covered);
        }
        prop_assert_eq!(permissions.filters(pattern, queue), touches_deny);
        for subject in &subjects {
            prop_assert_eq!(permissions.may_receive(subject.as_bytes(), queue), !is_denied(subject));
        }
    }
}
