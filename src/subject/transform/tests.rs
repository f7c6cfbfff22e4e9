use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn apply(transform: &Transform, subject: &str) -> String {
    let mut out = Vec::new();
    let is_named = transform.apply(subject.as_bytes(), &mut fastrand::Rng::with_seed(1), &mut out);
    assert_eq!(is_named, !out.is_empty());
    String::from_utf8(out).unwrap()
}

#[test]
fn every_function_rewrites_its_token() {
    for (source, destination, subject, expected) in [
        ("a", "b.$SYS", "a", "b.$SYS"),
        ("a.>", "b.c.>", "a.x.y", "b.c.x.y"),
        ("a.*.c", "$1.c", "a.x.c", "x.c"),
        ("a.*.*", "$2.{{ Wildcard( 1 ) }}", "a.x.y", "y.x"),
        ("*.b.*.>", "$2.>", "x.b.y.z.w", "y.z.w"),
        ("*", "{{split(1,-)}}", "--a-b--c-", "a.b.c"),
        ("*", "{{split(1, ab)}}", "1ab2a3", "1.2a3"),
        ("*", "{{splitFromLeft(1,2)}}", "12345", "12.345"),
        ("*", "{{SplitFromRight(1,2)}}", "12345", "123.45"),
        ("*", "{{sliceFromLeft(1,2)}}", "12345", "12.34.5"),
        ("*", "{{sliceFromRight(1,2)}}", "12345", "1.23.45"),
        ("*", "{{left(1,2)}}.{{right(1,2)}}", "12345", "12.45"),
        ("*", "{{left(1,5)}}.{{sliceFromLeft(1,0)}}.{{right(1,-1)}}", "123", "123.123.123"),
        // FNV-1a's published hash of "foobar" is 0xbf9cf968.
        ("*.*", "{{partition(1000,1,2)}}", "foo.bar", "720"),
        ("foobar", "{{partition(1000)}}", "foobar", "720"),
        ("a", "{{partition(0)}}.{{random(0)}}.{{random(1)}}", "a", "0.0.0"),
    ] {
        let transform = Transform::new(source, destination).unwrap();
        assert_eq!(apply(&transform, subject), expected, "{destination}");
    }
}

#[test]
fn a_bad_destination_is_refused_with_its_cause() {
    for (source, destination, cause) in [
        ("a..b", "c", "invalid subject"),
        ("a", "", "invalid subject"),
        ("a", "b c", "invalid subject"),
        ("a", "b\r\nPING", "invalid subject"),
        ("a.>", ">.>", "invalid subject"),
        ("a.*", "b.*", "name the wildcard"),
        ("a.>", "b", "must end in `>`"),
        ("a", "b.>", "must end in `>`"),
        ("a.*", "$2", "out of range"),
        ("a.*", "$0", "out of range"),
        ("a.*", "{{partition(2,1,2)}}", "out of range"),
        ("a.*", "{{shout(1)}}", "unknown function"),
        ("a.*", "{{left(1)}}", "number of arguments"),
        ("a.*", "{{random(-1)}}", "invalid argument"),
        ("a.*", "{{split(1,)}}", "invalid argument"),
    ] {
        let error = Transform::new(source, destination).unwrap_err().to_string();
        assert!(error.contains(cause), "{destination}: {error}");
    }
}

#[test]
fn an_import_is_renamed_both_ways() {
    for (remote, local, pattern, theirs, ours) in [
        ("a", "b", "b", "a", "b"),
        ("a.*.>", "*.b.>", "*.b.>", "a.1.2.3", "1.b.2.3"),
        ("a.*.*", "b.$2.{{wildcard(1)}}", "b.*.*", "a.1.2", "b.2.1"),
        ("$1.*", "b.*", "b.*", "$1.x", "b.x"),
    ] {
        let (found, inward, outward) = Transform::both_ways(remote, local).unwrap();
        assert_eq!([found, apply(&inward, theirs), apply(&outward, ours)], [pattern, ours, theirs]);
    }
    let refusal = |local| Transform::both_ways("a.*.*", local).unwrap_err();
    assert_eq!(refusal("$1.$1"), TransformError::UnusedWildcard);
    assert!(matches!(refusal("*.*.*"), TransformError::NoSuchWildcard(_)));
    assert!(matches!(refusal("*.*.{{random(2)}}"), TransformError::Irreversible(_)));
}

#[test]
fn a_destination_and_its_output_are_bounded() {
    let repeated = |count| vec!["$1"; count].join(".");
    let partition = format!("{{{{partition(2{})}}}}", ",1".repeat(CALLS_MAX + 1));
    for destination in [repeated(CALLS_MAX + 1), partition] {
        assert_eq!(Transform::new("*", &destination).unwrap_err(), TransformError::TooManyCalls);
    }
    assert_eq!(apply(&Transform::new("*", &repeated(CALLS_MAX)).unwrap(), &"x".repeat(4000)), "");
    let prefix = Transform::prefix(0, "a.");
    assert_eq!(apply(&prefix, &"x".repeat(OUTPUT_MAX - 2)).len(), OUTPUT_MAX);
    assert_eq!(apply(&prefix, &"x".repeat(OUTPUT_MAX - 1)), "");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

    #[test]
    fn a_transform_agrees_with_substituting_tokens(
        source in r"([ab*]\.){0,3}[ab*>]",
        destination in r"((a|b|\$1|\$2)\.){0,3}(a|\$1|\$2|>)",
    ) {
        let Ok(transform) = Transform::new(&source, &destination) else { return Ok(()) };
        let subject = source.replacen('*', "one", 1).replace('*', "two").replace('>', "x.y");
        let expected = destination.replace("$1", "one").replace("$2", "two").replace('>', "x.y");
        prop_assert_eq!(apply(&transform, &subject), expected);
    }
}
