use serde_json::{Value, json};

use super::*;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Request {
    #[serde(skip_serializing_if = "is_default")]
    size: i32,
    #[serde(skip_serializing_if = "is_default")]
    names: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    time: Option<Moment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    inner: Option<Box<Request>>,
}

fn read(body: &str, is_strict: bool) -> Result<Value, String> {
    let request = decode::<Request>(body.as_bytes(), is_strict);
    request.map(|request| json!(request)).map_err(|error| error.description.into_owned())
}

#[test]
fn fields_are_read_as_go_reads_them() {
    for (body, expected) in [
        (" ", json!({})),
        ("null", json!({})),
        (r#"{"SIZE": 1, "inner": {"Size": -2}}"#, json!({"size": 1, "inner": {"size": -2}})),
        (r#"{"size": 1, "Size": 2, "size": null}"#, json!({"size": 2})),
        (r#"{"names": ["a", null], "inner": null}"#, json!({"names": ["a", ""]})),
        (r#"{"time": "2020-01-01T02:00:00.50+02:00"}"#, json!({"time": "2020-01-01T00:00:00.5Z"})),
    ] {
        assert_eq!(read(body, true), Ok(expected), "{body}");
    }
}

#[test]
fn an_unknown_field_is_an_error_only_when_strict() {
    let body = r#"{"inner": {"sise": null}}"#;
    assert_eq!(read(body, true), Err(r#"invalid JSON: json: unknown field "sise""#.into()));
    assert_eq!(read(body, false), Ok(json!({"inner": {}})));
}

#[test]
fn a_bad_value_is_refused_with_its_field() {
    for (body, start) in [
        (r#"{"size": 2147483648}"#, "field size: expected i32"),
        (r#"{"inner": {"size": 1.0}}"#, "field size: expected i32"),
        (r#"{"names": "a"}"#, "field names: expected a sequence"),
        (r#"{"inner": [1]}"#, "field inner: expected an object"),
        (r#"{"time": "2020-01-01 00:00:00Z"}"#, "field time: a time must be"),
        (r#"{"time": "0000-01-01T00:00:00+01:00"}"#, "field time: a time must be"),
        ("{", "EOF"),
        (&"[".repeat(100_000), "recursion limit"),
    ] {
        let error = read(body, false).unwrap_err();
        assert!(error.starts_with(&format!("invalid JSON: {start}")), "{error}");
    }
}

#[test]
fn a_field_can_be_read_beside_the_others() {
    let body = br#"{"Extra": false, "size": 3, "EXTRA": true, "extra": null}"#;
    let (request, extra) = decode_beside::<Request, bool>(body, true, "extra").unwrap();
    assert_eq!((request.size, extra), (3, true));
}
