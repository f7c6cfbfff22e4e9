//! INFO: what a client is told about the server.

use std::net::IpAddr;
use std::num::NonZeroU32;
use std::ops::Not;

use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct Info<'a> {
    pub server_id: &'a str,
    pub server_name: &'a str,
    pub version: &'a str,
    pub midge_version: &'a str,
    pub proto: u8,
    pub go: &'a str,
    pub host: &'a str,
    pub port: u16,
    pub headers: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub auth_required: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub tls_required: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub tls_verify: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub tls_available: bool,
    pub max_payload: usize,
    #[serde(skip_serializing_if = "Not::not")]
    pub jetstream: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_lvl: Option<NonZeroU32>,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub domain: &'a str,
    pub client_id: u64,
    /// `None` while it may be a proxy's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_ip: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nonce: Option<&'a str>,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub cluster: &'a str,
    /// Where the cluster's servers take clients.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub connect_urls: &'a [String],
    /// The server is in lame duck mode, and the client should move.
    #[serde(skip_serializing_if = "Not::not")]
    pub ldm: bool,
    /// Set in the INFO that answers a CONNECT, which also names the client's account.
    #[serde(skip_serializing_if = "Not::not")]
    pub connect_info: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remote_account: Option<&'a str>,
    #[serde(skip_serializing_if = "Not::not")]
    pub acc_is_sys: bool,
    pub xkey: &'a str,
}

impl Info<'_> {
    pub fn line(&self) -> Vec<u8> {
        let mut line = b"INFO ".to_vec();
        serde_json::to_writer(&mut line, self).expect("these fields are all valid JSON");
        // The space is nats-server's, and some clients cut it off unseen.
        line.extend_from_slice(b" \r\n");
        line
    }
}
