//! The language by example. Trees are compared as canonical JSON.

mod support;

use std::fs;

use midge_conf::{Cause, Data, System};
use support::{Memory, parse};

/// Every case is tried with both line endings, and with a byte order mark.
fn spellings(text: &str) -> [String; 3] {
    [text.to_owned(), text.replace('\n', "\r\n"), format!("\u{feff}{text}")]
}

fn assert_reads(cases: &[(&str, &str)]) {
    for (text, json) in cases {
        for text in spellings(text) {
            let read = parse(&text).map(|map| map.to_json()).map_err(|error| error.to_string());
            assert_eq!(read.as_deref(), Ok(*json), "{text:?}");
        }
    }
}

fn assert_values(cases: &[(&str, &str)]) {
    for (value, json) in cases {
        assert_reads(&[
            (&format!("k: {value}"), &format!(r#"{{"k":{json}}}"#)),
            (&format!("k: [{value}]\n"), &format!(r#"{{"k":[{json}]}}"#)),
            (&format!("k {{j={value}}}"), &format!(r#"{{"k":{{"j":{json}}}}}"#)),
        ]);
    }
}

fn json(files: &[(&str, &str)]) -> String {
    Memory(files).parse().unwrap().to_json()
}

fn error(files: &[(&str, &str)]) -> String {
    Memory(files).parse().unwrap_err().to_string()
}

#[test]
fn numbers_booleans_and_datetimes() {
    assert_values(&[
        ("007", "7"),
        ("-9223372036854775808", "-9223372036854775808"),
        ("22.25", "22.25"),
        ("-0.5", "-0.5"),
        ("TRUE", "true"),
        ("yes", "true"),
        ("On", "true"),
        ("false", "false"),
        ("no", "false"),
        ("off", "false"),
        ("2016-05-04T18:53:41Z", r#""2016-05-04T18:53:41Z""#),
    ]);
    let map = parse("a: 2016-05-04T18:53:41Z").unwrap();
    let data = &map.get("a").unwrap().value.data;
    assert!(matches!(data, Data::Datetime(time) if time.as_second() == 1_462_388_021));
}

#[test]
fn a_number_takes_a_unit_unless_it_touches_the_end_of_an_array() {
    for (value, json) in [
        ("1k", "1000"),
        ("1KB", "1024"),
        ("-2Ki", "-2048"),
        ("2m", "2000000"),
        ("1MiB", "1048576"),
        ("1gb", "1073741824"),
        ("1T", "1000000000000"),
        ("1pi", "1125899906842624"),
        ("7EB", "8070450532247928832"),
    ] {
        assert_reads(&[
            (&format!("k: {value}"), &format!(r#"{{"k":{json}}}"#)),
            (&format!("k: [{value}, {value} ]\n"), &format!(r#"{{"k":[{json},{json}]}}"#)),
            (&format!("k {{j={value}}}"), &format!(r#"{{"k":{{"j":{json}}}}}"#)),
        ]);
    }
    assert_reads(&[("k: [5g, 5g]", r#"{"k":[5000000000,"5g"]}"#)]);
}

#[test]
fn other_words_are_strings() {
    let words = "1-east 2024-prod 3xyz 1m30s 1.5s 4kbit 127.0.0.1:4222 10.example.com :4222 \
                 nats://u:p@h:1 /var/log a#b 4222#b a=b né null $2a$11$W2zk/.x $2y$10$abc";
    for word in words.split(' ') {
        assert_values(&[(word, &format!("{word:?}"))]);
    }
}

#[test]
fn quotes_and_escapes() {
    assert_values(&[
        (r#""""#, r#""""#),
        (r#""a b, # $c }""#, r#""a b, # $c }""#),
        (r#""true""#, r#""true""#),
        (r#"'\n "x"'"#, r#""\\n \"x\"""#),
        (r#""\t\n\r\b\f\"\\\/""#, r#""\t\n\r\b\f\"\\/""#),
        (r#""\x41\xc3\xA9\u00e9\ud83e\udd9f""#, r#""Aéé🦟""#),
        (r"\x74rue", r#""true""#),
        (r"\x24x", r#""$x""#),
        ("'one\ntwo'", r#""one\ntwo""#),
        ("on'", r#""on""#),
        ("12'", r#""12'""#),
        (r"1\n\n", r#""1\\n\n""#),
        ("'<&>'", r#""\u003c\u0026\u003e""#),
    ]);
    assert_reads(&[
        ("a (\n x)\n )\n) y\n)\nb: 1", r#"{"a":"\n x)\n )\n) y\n","b":1}"#),
        ("a: (x\n)", r#"{"a":"x\n"}"#),
        (r#""a b": 1, 'c:d' = 2"#, r#"{"a b":1,"c:d":2}"#),
        (r#""\u0061\/\n\\u0061": 1"#, r#"{"a/\\n\\\\u0061":1}"#),
    ]);
}

#[test]
fn separators_and_comments() {
    let both = r#"{"a":1,"b":2}"#;
    assert_reads(&[
        ("", "{}"),
        ("# only\n// comments", "{}"),
        ("a 1\nb\t2", both),
        ("a=1;b:2;", both),
        ("a : 1 , b = 2 ,\n", both),
        ("a\n1\nb\n: 2", both),
        ("a: 1\rb: 2\r", both),
        ("\u{a0}a\u{a0}1 # one\nb: 2 // two", both),
        ("b: 0\na: 1\nb: 2", both),
        (r#"{"a":1,"b":2}"#, both),
        ("{\n\"a\":\n1\n,\"b\": 2\n}\n# end", both),
        ("{ { a: 1 } }\n{ b: 2 }", both),
        ("a: 1 }\nb: 2\n}\n", both),
        ("a:;b:,c:", r#"{"a":"","b":"","c":""}"#),
        ("a: 1.5#c\nb: 10.0.0.1:1//c\nc: -1#c", r#"{"a":1.5,"b":"10.0.0.1:1","c":-1}"#),
        ("a [ # c\n 1 // c\n 2,\n [], {},\n]", r#"{"a":[1,2,[],{}]}"#),
        ("a { # c\n b:\n 1; c {}, }", r#"{"a":{"b":1,"c":{}}}"#),
        ("a: #b", r##"{"a":"#b"}"##),
        ("include: 1, 'include' 2", r#"{"include":2}"#),
    ]);
    assert_eq!(parse(b"# caf\xe9\na: 1").unwrap().to_json(), r#"{"a":1}"#);
}

#[test]
fn errors_say_where_and_why() {
    for (text, expected) in [
        ("a: 1\n  b", "2:3: Parse error: this key has no value"),
        ("a:\nb: 1", "1:1: Parse error: this key has no value"),
        ("a { b: }", "1:5: Parse error: this key has no value"),
        ("= 1", "1:1: Parse error: expected a key"),
        ("a { ] }", "1:5: Parse error: expected a key"),
        ("a: 1,, b: 2", "1:6: Parse error: expected a key"),
        ("}\na: 1", "1:1: Parse error: expected a key"),
        ("é: é f", "1:6: Parse error: expected the value to end here"),
        ("a: [1 2]", "1:7: Parse error: expected the value to end here"),
        ("a: [1,,2]", "1:7: Parse error: expected a value"),
        ("\na {\n b: 1\n", "2:3: Parse error: this '{' is never closed"),
        ("{ a: 1\n", "1:1: Parse error: this '{' is never closed"),
        ("a: [1,", "1:4: Parse error: this '[' is never closed"),
        ("a: \"x\nb: 1", "1:4: Parse error: this string is never closed"),
        ("'a: 1", "1:1: Parse error: this string is never closed"),
        ("a (\nx\n )\n", "1:3: Parse error: this block string is never closed"),
        (r#"a: "C:\dir""#, "1:7: Parse error: invalid escape"),
        (r"a: \x4", "1:4: Parse error: invalid escape"),
        (r#"a: "\ud83e""#, "1:5: Parse error: invalid escape"),
        (r#"a: "\xff""#, "1:4: this text is not valid UTF-8"),
        ("a: .5", "1:4: Parse error: a number must start with a digit"),
        ("a: -x", "1:4: Parse error: a number must start with a digit"),
        ("a: 9223372036854775808", "1:4: this number is out of range"),
        ("a: 8EB", "1:4: this number is out of range"),
        ("a: 2023-02-29T00:00:00Z", "1:4: there is no such date"),
        ("a: 1\nb\0", "2:2: a NUL byte"),
        ("a: $b\nb: 1", "1:4: variable reference for 'b' can not be found"),
        ("a { b: 1 }\nc: $b", "2:4: variable reference for 'b' can not be found"),
        ("pass: $DB_PASS", "1:7: variable reference for 'DB_PASS' can not be found"),
        ("include \n", "1:9: Parse error: expected the path"),
        ("include b.conf", "1:9: cannot read b.conf"),
    ] {
        for text in spellings(text) {
            let error = parse(&text).unwrap_err().to_string();
            assert!(error.starts_with(&format!("a.conf:{expected}")), "{text:?}: {error}");
        }
    }
    assert!(matches!(parse(b"\xff\xfea\0").unwrap_err().cause, Cause::Utf16));
}

#[test]
fn errors_never_quote_a_secret() {
    for value in ["$hunter2", "x hunter2", "x,hunter2", "\"hunter2", r"\hunter2", "-hunter2"] {
        let direct = error(&[("a.conf", &format!("password: {value}"))]);
        let indirect = error(&[("a.conf", "a: $A"), ("$A", value)]);
        assert!(!format!("{direct}{indirect}").contains("unter"), "{direct}\n{indirect}");
    }
    assert!(!error(&[("a.conf", "a: $hunter2!")]).contains("unter"));
}

#[test]
fn keys_and_values_know_their_place_and_order() {
    let files = [("a.conf", "z: 1\n  include b.conf\na = $z"), ("b.conf", "\n\t'é'  [1]")];
    let map = Memory(&files).parse().unwrap();
    let places: Vec<_> = map
        .iter()
        .map(|(key, e)| {
            format!("{key} {} {} {}", e.key_position, e.value.position, e.used_as_variable)
        })
        .collect();
    assert_eq!(
        places,
        [
            "z a.conf:1:1 a.conf:1:4 true",
            "é b.conf:2:2 b.conf:2:7 false",
            "a a.conf:3:1 a.conf:3:5 false"
        ]
    );
}

#[test]
fn a_variable_comes_from_the_nearest_block_and_then_the_environment() {
    let text = "x: 1, a { y: $x, x: 2, b: [{ z: $x }] }, c: $x, d: $E";
    assert_eq!(
        json(&[("a.conf", text), ("$x", "9"), ("$E", "3")]),
        r#"{"a":{"b":[{"z":2}],"x":2,"y":1},"c":1,"d":3,"x":1}"#
    );
}

#[test]
fn the_environment_holds_values_in_the_same_language() {
    for (value, expected) in [
        ("", r#""""#),
        ("1kb\n", "1024"),
        ("'a b'", r#""a b""#),
        ("1-east", r#""1-east""#),
        ("$2a$11$x", r#""$2a$11$x""#),
        ("[$B, {c: $B}]", r#"[true,{"c":true}]"#),
    ] {
        let read = json(&[("a.conf", "a: $A"), ("$A", value), ("$B", "on")]);
        assert_eq!(read, format!(r#"{{"a":{expected}}}"#));
    }
    assert_eq!(
        error(&[("a.conf", "\na: $A"), ("$A", "$B"), ("$B", "$A")]),
        "a.conf:2:4: in environment variable A: in environment variable B: variable reference cycle"
    );
}

#[test]
fn includes_are_relative_to_the_including_file() {
    let files = [
        ("etc/a.conf", "a: 0, INCLUDE ./sub/b.conf; m { include '/c.json' }, e: $d"),
        ("etc/sub/b.conf", "a: 1\ninclude \"../../d.conf\""),
        ("/c.json", "\u{feff}{\"c\": 3}"),
        ("d.conf", "d: 4"),
    ];
    assert_eq!(json(&files), r#"{"a":1,"d":4,"e":4,"m":{"c":3}}"#);
}

#[test]
fn an_included_file_does_not_see_the_includers_variables() {
    let files = [("a.conf", "x: 1\ninclude b.conf"), ("b.conf", "y: $x"), ("$x", "2")];
    assert_eq!(json(&files), r#"{"x":1,"y":2}"#);
}

#[test]
fn a_cycle_of_includes_is_reported_but_a_repeat_is_fine() {
    let (a, b) = (("a", "include b\ninclude b"), ("b", "include ./c"));
    assert_eq!(json(&[a, b, ("c", "x: 1")]), r#"{"x":1}"#);
    assert_eq!(error(&[a, b, ("c", "include d/../b")]), "c:1:9: include cycle: b -> c -> b");
}

#[test]
fn nesting_is_bounded_however_it_is_reached() {
    let nested = |depth| format!("a: {}{}\n", "[".repeat(depth), "]".repeat(depth));
    assert!(parse(nested(64)).is_ok());
    for text in [
        nested(65),
        "a {".repeat(100_000),
        "{".repeat(100_000),
        format!("a: 1\n{}", "a: [$a]\n".repeat(65)),
    ] {
        assert!(matches!(parse(text).unwrap_err().cause, Cause::TooDeep));
    }
}

#[test]
fn expansion_is_bounded() {
    let doubling = format!("a: '{}'\n{}", "x".repeat(1 << 16), "a: [$a, $a]\n".repeat(60));
    assert!(matches!(parse(doubling).unwrap_err().cause, Cause::TreeTooLarge));

    let includes = |levels: usize, fan_out: usize| {
        let names: Vec<_> = (0..=levels).map(|level| level.to_string()).collect();
        let text = |level| format!("include {}\n", level + 1).repeat(fan_out);
        let mut files: Vec<_> = (0..levels).map(|level| (&*names[level], text(level))).collect();
        files.push((&names[levels], String::new()));
        Memory(&files).parse()
    };
    assert!(includes(32, 1).is_ok());
    assert!(matches!(includes(33, 1).unwrap_err().cause, Cause::IncludesTooDeep));
    assert!(matches!(includes(20, 10).unwrap_err().cause, Cause::TooManyIncludes));
}

#[test]
fn real_files_are_read_but_only_so_far() {
    let dir = tempfile::tempdir().unwrap();
    let (main, other) = (dir.path().join("main.conf"), dir.path().join("other.conf"));
    assert!(midge_conf::parse(&main, &System).unwrap_err().position.is_none());

    fs::write(&main, format!("include '{}'", other.display())).unwrap();
    fs::write(&other, "name: $CARGO_PKG_NAME").unwrap();
    assert_eq!(midge_conf::parse(&main, &System).unwrap().to_json(), r#"{"name":"midge-conf"}"#);

    fs::File::create(&other).unwrap().set_len(1 << 36).unwrap();
    let error = midge_conf::parse(&main, &System).unwrap_err();
    assert!(matches!(error.cause, Cause::SourceTooLarge(_)));
}
