//! Reads a token's JSON so that it means here what it means to the Go tools.
//!
//! To them a field's name has no letter case, and a null field is an absent one. They also merge
//! fields of one name. Dropping one of those could drop a restriction, so such a token is refused.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::token::JwtError;

/// The fields whose own keys are data, such as public keys and subjects.
const MAPS: [&str; 3] = ["mappings", "revocations", "tiered_limits"];

/// Fields' names come out in lower case. The parser bounds the depth.
pub fn read(bytes: &[u8]) -> Result<Value, JwtError> {
    let mut parser = serde_json::Deserializer::from_slice(bytes);
    let value = Keys::Names.deserialize(&mut parser).and_then(|it| parser.end().map(|()| it));
    value.map_err(|error| {
        let fault = if error.is_data() { "it has a field twice" } else { "a part is not JSON" };
        JwtError::Malformed(fault.into())
    })
}

/// What the keys of a value are, if it is an object.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Keys {
    Names,
    Data,
}

/// Unicode folds two more letters to ASCII ones: the long s and the Kelvin sign.
fn folded(name: &str) -> String {
    name.to_ascii_lowercase().replace('\u{17f}', "s").replace('\u{212a}', "k")
}

impl<'de> DeserializeSeed<'de> for Keys {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Keys {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            let key = if self == Self::Names { folded(&key) } else { key };
            let is_map = self == Self::Names && MAPS.contains(&&*key);
            let value = entries.next_value_seed(if is_map { Self::Data } else { Self::Names })?;
            if fields.insert(key, value).is_some() {
                return Err(A::Error::custom("a field twice"));
            }
        }
        fields.retain(|_, field| !field.is_null());
        Ok(fields.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(Self::Names).transpose()).collect()
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn names_lose_their_case_and_data_keeps_it() {
        let written = json!({
            "\u{17f}UB": {"Deny": ["A"], "Allow": null},
            "Bearer_To\u{212a}en": true,
            "Exports": [{"Revocations": {"UA": 1, "Ua": -2}}],
            "MAPPINGS": {"Revocations": [{"Weight": 0.5}]},
        });
        let expected = json!({
            "sub": {"deny": ["A"]},
            "bearer_token": true,
            "exports": [{"revocations": {"UA": 1, "Ua": -2}}],
            "mappings": {"Revocations": [{"weight": 0.5}]},
        });
        assert_eq!(read(written.to_string().as_bytes()), Ok(expected));
    }

    #[test]
    fn what_has_two_readings_or_none_is_refused() {
        for (text, fault) in [
            (r#"{"pub": {"deny": [">"]}, "Pub": {}}"#, "it has a field twice"),
            (r#"[{"pub": null, "pub": {}}]"#, "it has a field twice"),
            ("{} {}", "a part is not JSON"),
            (&"[".repeat(10_000), "a part is not JSON"),
        ] {
            assert_eq!(read(text.as_bytes()), Err(JwtError::Malformed(fault.into())));
        }
    }
}
