//! The forms of the events about clients, and of the reply to `$SYS.REQ.USER.INFO`.

use serde::Serialize;

use super::ServerInfo;
use crate::protocol::{ClientInfo, Traffic};

pub const USER_INFO_SUBJECT: &[u8] = b"$SYS.REQ.USER.INFO";
pub const CONNECT_EVENT: &str = "io.nats.server.advisory.v1.client_connect";
/// Also the type of an authentication error.
pub const DISCONNECT_EVENT: &str = "io.nats.server.advisory.v1.client_disconnect";

#[derive(Serialize)]
pub struct ClientEvent<'a> {
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub id: String,
    pub timestamp: String,
    pub server: ServerInfo<'a>,
    pub client: ClientInfo,
    #[serde(flatten)]
    pub end: Option<ClientEnd>,
}

/// Traffic is named from the client's side.
#[derive(Debug, Serialize)]
pub struct ClientEnd {
    pub sent: Traffic,
    pub received: Traffic,
    pub reason: &'static str,
}

#[derive(Serialize)]
pub struct UserInfoReply<'a> {
    pub server: ServerInfo<'a>,
    pub data: UserInfo<'a>,
}

#[derive(Serialize)]
pub struct UserInfo<'a> {
    pub user: &'a str,
    pub account: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub account_name: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub user_name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permissions: Option<serde_json::Value>,
    /// In nanoseconds from now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<u64>,
}
