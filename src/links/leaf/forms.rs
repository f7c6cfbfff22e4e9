//! The INFO and CONNECT of a leaf link.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{faults, fence, own_domain};
use crate::identity::{GO_VERSION, MIDGE_VERSION, NATS_VERSION};
use crate::links::forms::{Subjects, is_default};
use crate::links::party::{Context, Fault, Outcome};
use crate::protocol::{self, Credentials};
use crate::trace::PROTOCOL_LEVEL;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Info {
    pub server_id: String,
    pub server_name: String,
    pub version: String,
    pub midge_version: String,
    pub proto: i64,
    pub go: String,
    pub host: String,
    pub port: u16,
    pub headers: bool,
    pub max_payload: i64,
    pub client_id: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub auth_required: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub tls_required: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub tls_verify: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub jetstream: bool,
    /// It would share its JetStream with a peer in its domain.
    #[serde(skip_serializing_if = "is_default")]
    pub midge_jetstream: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub nonce: String,
    #[serde(skip_serializing_if = "is_default")]
    pub cluster: String,
    #[serde(skip_serializing_if = "is_default")]
    pub domain: String,
    #[serde(skip_serializing_if = "is_default")]
    pub compression: String,
    #[serde(skip_serializing_if = "is_default")]
    pub leafnode_urls: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub ws_connect_urls: Vec<String>,
    /// A CONNECT will be answered by an INFO with `connect_info` and the fields after it.
    #[serde(skip_serializing_if = "is_default")]
    pub info_on_connect: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub connect_info: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub remote_account: String,
    #[serde(skip_serializing_if = "is_default")]
    pub acc_is_sys: bool,
    /// What the dialler's user may subscribe to.
    #[serde(skip_serializing_if = "is_default")]
    pub import: Option<Subjects>,
    /// What it may publish.
    #[serde(skip_serializing_if = "is_default")]
    pub export: Option<Subjects>,
}

/// It holds secrets, and so has no `Debug`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Connect {
    pub server_id: String,
    pub name: String,
    pub version: String,
    pub protocol: i64,
    pub headers: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub cluster: String,
    #[serde(skip_serializing_if = "is_default")]
    pub domain: String,
    #[serde(skip_serializing_if = "is_default")]
    pub jetstream: bool,
    /// It would share its JetStream with a peer in its domain.
    #[serde(skip_serializing_if = "is_default")]
    pub midge_jetstream: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub midge_max_payload: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub compress_mode: String,
    /// The dialler's own account.
    pub remote_account: String,
    /// Its `deny_imports`.
    #[serde(skip_serializing_if = "is_default")]
    pub deny_pub: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub is_hub: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub isolate: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub user: String,
    #[serde(skip_serializing_if = "is_default")]
    pub pass: String,
    #[serde(skip_serializing_if = "is_default")]
    pub auth_token: String,
    #[serde(skip_serializing_if = "is_default")]
    pub nkey: String,
    #[serde(skip_serializing_if = "is_default")]
    pub jwt: String,
    #[serde(skip_serializing_if = "is_default")]
    pub sig: String,
    #[serde(skip_serializing)]
    pub proxy_sig: String,
    /// Only a client has this, and only a gateway the next.
    #[serde(skip_serializing)]
    pub lang: String,
    #[serde(skip_serializing)]
    pub gateway: String,
}

/// Null is absent. An error quotes nothing, as serde's own text could hold a secret.
pub fn read<T: DeserializeOwned>(verb: &'static str, json: &[u8]) -> Outcome<T> {
    let mut fields = protocol::object(verb, json).map_err(faults::like)?;
    fields.retain(|_, value| !value.is_null());
    serde_json::from_value(Value::Object(fields))
        .map_err(|_| Fault::violation(format!("Malformed {verb}: a field has the wrong type")))
}

impl Info {
    /// What this server says in every INFO.
    pub fn ours(cx: &Context) -> Self {
        let (options, identity) = (&cx.world.policy.options, &cx.world.identity);
        Self {
            server_id: identity.id.clone(),
            server_name: identity.name.clone(),
            version: NATS_VERSION.into(),
            midge_version: MIDGE_VERSION.into(),
            proto: PROTOCOL_LEVEL,
            go: GO_VERSION.into(),
            headers: options.headers,
            max_payload: options.limits.max_payload as i64,
            client_id: cx.wire.cid(),
            jetstream: options.jetstream.is_some(),
            midge_jetstream: fence::may_share(cx.world),
            cluster: cx.world.cluster().into(),
            domain: own_domain(cx.world).into(),
            ..Self::default()
        }
    }

    pub fn is_midge(&self) -> bool {
        !self.midge_version.is_empty()
    }
}

impl Connect {
    pub fn take_credentials(&mut self) -> Credentials {
        use std::mem::take;
        Credentials {
            user: take(&mut self.user),
            password: take(&mut self.pass).into(),
            token: take(&mut self.auth_token).into(),
            nkey: take(&mut self.nkey),
            signature: take(&mut self.sig).into(),
            jwt: take(&mut self.jwt).into(),
            proxy_signature: take(&mut self.proxy_sig).into(),
        }
    }

    /// One that cannot be read is older than any.
    pub fn is_at_least(&self, oldest: [u32; 3]) -> bool {
        let release = self.version.trim_start_matches('v').split(['-', '+']).next();
        let numbers = release.unwrap_or_default().split('.').map(str::parse);
        numbers.collect::<Result<Vec<u32>, _>>().is_ok_and(|numbers| numbers[..] >= oldest[..])
    }
}

/// What a peer says of itself.
#[derive(Debug, Default)]
pub struct Card {
    pub id: String,
    pub name: String,
    pub cluster: String,
    pub domain: String,
    /// Its own name for the link's account.
    pub account: String,
    /// Only a peer that has dialled us gives it.
    pub version: String,
    pub may_share_jetstream: bool,
}

impl Card {
    /// Its words go into logs and headers, and its cluster into routes' lines.
    pub fn checked(self) -> Outcome<Self> {
        /// Far more than any real one takes.
        const LEN_MAX: usize = 1024;
        let words =
            [&self.id, &self.name, &self.cluster, &self.domain, &self.account, &self.version];
        if self.cluster.contains(char::is_whitespace) {
            Err(Fault::violation("cluster name cannot contain spaces"))
        } else if words.iter().any(|word| word.len() > LEN_MAX || word.contains(char::is_control)) {
            Err(Fault::violation("a name is too long, or holds a control character"))
        } else {
            Ok(self)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_by_their_numbers() {
        for (version, is_enough) in [
            ("2.10.4", true),
            ("v2.10.4-beta.1", true),
            ("2.14.0", true),
            ("3.0.0", true),
            ("2.9.25", false),
            ("2.10", false),
            ("2.x.9", false),
            ("", false),
        ] {
            let connect = Connect { version: version.into(), ..Connect::default() };
            assert_eq!(connect.is_at_least([2, 10, 4]), is_enough, "{version}");
        }
    }

    #[test]
    fn an_error_quotes_no_value() {
        for json in [r#"{"is_hub":"s3cret"}"#, r#""s3cret""#, r#"{"pass":"s3cret"#] {
            let fault = read::<Connect>("CONNECT", json.as_bytes()).err().unwrap();
            assert!(!format!("{fault:?}").contains("s3cret"), "{fault:?}");
        }
    }
}
