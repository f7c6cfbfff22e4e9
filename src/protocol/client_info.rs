//! How the server describes a client to others: in events, and to the services that it calls.

use serde::{Deserialize, Serialize};

/// Ends the reply subject of a message in a fast batch, which tells a stream what to do with it.
pub const FAST_BATCH_SUFFIX: &[u8] = b".$FI";

/// Empty fields are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClientInfo {
    #[serde(skip_serializing_if = "is_default")]
    pub start: String,
    #[serde(skip_serializing_if = "is_default")]
    pub host: String,
    #[serde(skip_serializing_if = "is_default")]
    pub id: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub acc: String,
    /// The account whose import passed the request on, if that is not the client's own.
    #[serde(skip_serializing_if = "is_default")]
    pub svc: String,
    #[serde(skip_serializing_if = "is_default")]
    pub user: String,
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub lang: String,
    #[serde(skip_serializing_if = "is_default")]
    pub ver: String,
    /// In nanoseconds.
    #[serde(skip_serializing_if = "is_default")]
    pub rtt: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub server: String,
    #[serde(skip_serializing_if = "is_default")]
    pub cluster: String,
    #[serde(skip_serializing_if = "is_default")]
    pub stop: String,
    #[serde(skip_serializing_if = "is_default")]
    pub jwt: String,
    #[serde(skip_serializing_if = "is_default")]
    pub issuer_key: String,
    #[serde(skip_serializing_if = "is_default")]
    pub name_tag: String,
    #[serde(skip_serializing_if = "is_default")]
    pub tags: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub kind: String,
    #[serde(skip_serializing_if = "is_default")]
    pub client_type: String,
    /// An MQTT client's own name for itself.
    #[serde(skip_serializing_if = "is_default")]
    pub client_id: String,
    /// The reply subject that an import has replaced, if it is that of a fast batch. Streams rely
    /// on it being the last field.
    #[serde(skip_serializing_if = "is_default")]
    pub reply: String,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
