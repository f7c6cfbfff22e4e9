//! CONNECT: what a client says about itself.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{ClientError, Credentials};

/// Serialises to what a trace may show. It has no field for a secret, so it cannot show one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Connect {
    pub verbose: bool,
    pub pedantic: bool,
    pub echo: bool,
    pub headers: bool,
    pub no_responders: bool,
    pub protocol: i64,
    pub name: String,
    pub lang: String,
    pub version: String,
    /// Long ago clients could name their account. Trying to is an error.
    #[serde(skip)]
    pub chooses_account: bool,
}

/// What holds for a client that sends no CONNECT.
impl Default for Connect {
    fn default() -> Self {
        Self {
            verbose: true,
            pedantic: true,
            echo: true,
            headers: false,
            no_responders: false,
            protocol: 0,
            name: String::new(),
            lang: String::new(),
            version: String::new(),
            chooses_account: false,
        }
    }
}

impl Connect {
    /// Overwrites the fields that `json` names. As in Go, case does not matter, and null is absent.
    pub fn update(
        &mut self,
        json: &[u8],
        credentials: &mut Credentials,
    ) -> Result<(), ClientError> {
        for (key, value) in object("CONNECT", json)? {
            match key.to_ascii_lowercase().as_str() {
                _ if value.is_null() => {}
                "verbose" => self.verbose = field(&key, value)?,
                "pedantic" => self.pedantic = field(&key, value)?,
                "echo" => self.echo = field(&key, value)?,
                "headers" => self.headers = field(&key, value)?,
                "no_responders" => self.no_responders = field(&key, value)?,
                "protocol" => self.protocol = field(&key, value)?,
                "name" => self.name = field(&key, value)?,
                "lang" => self.lang = field(&key, value)?,
                "version" => self.version = field(&key, value)?,
                "user" => credentials.user = field(&key, value)?,
                "pass" => credentials.password = field::<String>(&key, value)?.into(),
                "auth_token" => credentials.token = field::<String>(&key, value)?.into(),
                "nkey" => credentials.nkey = field(&key, value)?,
                "sig" => credentials.signature = field::<String>(&key, value)?.into(),
                "jwt" => credentials.jwt = field::<String>(&key, value)?.into(),
                "proxy_sig" => credentials.proxy_signature = field::<String>(&key, value)?.into(),
                "account" => self.chooses_account |= !field::<String>(&key, value)?.is_empty(),
                "new_account" => self.chooses_account |= field::<bool>(&key, value)?,
                _ => {}
            }
        }
        Ok(())
    }
}

/// Reads a JSON object. Errors give a position, as serde's own text could quote a secret.
pub fn object(verb: &'static str, json: &[u8]) -> Result<Map<String, Value>, ClientError> {
    let object = serde_json::from_str::<Option<_>>(&String::from_utf8_lossy(json));
    object.map(Option::unwrap_or_default).map_err(|error| ClientError::BadJson {
        verb,
        problem: format!("not a JSON object, at column {}", error.column()),
    })
}

fn field<T: DeserializeOwned>(key: &str, value: Value) -> Result<T, ClientError> {
    serde_json::from_value(value).map_err(|_| ClientError::BadJson {
        verb: "CONNECT",
        problem: format!("\"{key}\" has the wrong type"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_match_in_any_case_and_null_changes_nothing() {
        let mut connect = Connect::default();
        connect
            .update(br#"{"Verbose":false,"echo":null,"other":[1]}"#, &mut Credentials::default())
            .unwrap();
        assert_eq!(connect, Connect { verbose: false, ..Connect::default() });
    }

    #[test]
    fn errors_quote_no_value() {
        for json in [r#"{"verbose":"s3cret"}"#, r#""s3cret""#, r#"{"pass":"s3cret"#] {
            let error = Connect::default()
                .update(json.as_bytes(), &mut Credentials::default())
                .unwrap_err();
            assert!(!error.to_string().contains("s3cret"), "{error}");
        }
    }
}
