//! The INFO and CONNECT lines of gateways.

use std::ops::Not;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Lead, faults, options};
use crate::identity::NATS_VERSION;
use crate::links::party::{Fault, Outcome, World};
use crate::options::links::spec::Url;
use crate::trace::PROTOCOL_LEVEL;

/// How many of a cluster's URLs are taken from a peer.
pub const URLS_MAX: usize = 64;
/// For the name of a cluster, a server or a host.
const NAME_BYTES_MAX: usize = 256;

/// An INFO that describes its sender has no command.
pub const GOSSIP: u8 = 1;
pub const INTEREST_BEGINS: u8 = 2;
pub const INTEREST_ENDS: u8 = 3;

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Info {
    pub server_id: String,
    pub server_name: String,
    pub headers: bool,
    pub proto: i64,
    pub gateway: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    gateway_urls: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway_cmd: Option<u8>,
    #[serde(skip_serializing_if = "String::is_empty")]
    gateway_cmd_payload: String,
    /// It maps replies with `_GR_.`.
    #[serde(skip_serializing_if = "Not::not")]
    gateway_nrp: bool,
    /// It tells all its interest.
    #[serde(skip_serializing_if = "Not::not")]
    gateway_iom: bool,
}

/// This server's INFO, with the fields that are sent and never read.
#[derive(Serialize)]
pub struct OwnInfo<'a> {
    #[serde(flatten)]
    info: Info,
    version: &'static str,
    host: String,
    port: u16,
    gateway_url: &'a str,
    max_payload: usize,
    #[serde(skip_serializing_if = "Not::not")]
    auth_required: bool,
    #[serde(skip_serializing_if = "Not::not")]
    tls_required: bool,
    #[serde(skip_serializing_if = "Not::not")]
    tls_verify: bool,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Connect {
    pub verbose: bool,
    pub pedantic: bool,
    pub tls_required: bool,
    /// The server's id.
    pub name: String,
    pub gateway: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub user: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub pass: String,
}

/// The error does not quote the line, which may hold a password.
pub fn parse<T: DeserializeOwned>(verb: &str, json: &[u8]) -> Outcome<T> {
    let malformed = |error: serde_json::Error| {
        Fault::violation(format!("Malformed {verb}, at byte {}", error.column()))
    };
    serde_json::from_slice(json).map_err(malformed)
}

pub fn is_name(text: &str) -> bool {
    (1..=NAME_BYTES_MAX).contains(&text.len())
        && !text.contains(|it: char| it.is_whitespace() || it.is_control())
}

impl<'a> OwnInfo<'a> {
    pub fn new(world: &'a World) -> Self {
        let (options, identity) = (options(&world.policy), &world.identity);
        let gateway_url = identity.addresses.gateways.as_deref().unwrap_or_default();
        let Url { host, port, .. } = Url::parse(gateway_url, 0).unwrap_or_default();
        let urls = match &world.view.gateways.urls[..] {
            // The topology's first view is still on its way.
            [] => vec![gateway_url.into()],
            urls => urls.into(),
        };
        let info = Info {
            server_id: identity.id.clone(),
            server_name: identity.name.clone(),
            headers: world.policy.options.headers,
            proto: PROTOCOL_LEVEL,
            gateway: options.name.clone(),
            gateway_urls: Some(urls),
            gateway_nrp: true,
            gateway_iom: true,
            ..Info::default()
        };
        Self {
            info,
            version: NATS_VERSION,
            host,
            port,
            gateway_url,
            max_payload: world.policy.options.limits.max_payload,
            auth_required: options.login.is_some(),
            tls_required: options.port.tls.is_some(),
            tls_verify: options.port.tls.is_some(),
        }
    }
}

impl Info {
    pub fn about_account(command: u8, account: &str, world: &World) -> Self {
        Self {
            gateway: options(&world.policy).name.clone(),
            gateway_cmd: Some(command),
            gateway_cmd_payload: STANDARD.encode(account),
            ..Self::default()
        }
    }

    /// Whether the server that this describes is one to link with.
    pub fn vet(&self, world: &World) -> Outcome {
        let (id, name) = (&self.server_id, &self.server_name);
        if !is_name(id) || !name.is_empty() && !is_name(name) {
            return Err(Fault::violation("A gateway's INFO has an invalid server id or name"));
        }
        if !(self.gateway_iom && self.gateway_nrp) {
            let cause = "Gateways must be interest-only, as in nats-server 2.9 and later";
            return Err(Fault::violation(cause));
        }
        let mut names = world.view.mesh.neighbours.iter().map(|it| &it.name);
        if *name == world.identity.name || !name.is_empty() && names.any(|it| it == name) {
            return Err(faults::duplicate_name(name));
        }
        Ok(())
    }

    /// Leaves out the URLs that are not a plain host and port.
    pub fn lead(&self) -> Lead {
        let texts = self.gateway_urls.iter().flatten();
        let plain = texts.filter(|text| is_name(text) && !text.contains(['@', '/']));
        let urls = plain.filter_map(|text| Url::parse(text, 0).ok()).filter(|url| url.port != 0);
        Lead { cluster: self.gateway.clone(), urls: urls.take(URLS_MAX).collect() }
    }
}

impl Lead {
    pub(super) fn gossip(&self, server_id: String) -> Info {
        Info {
            server_id,
            gateway: self.cluster.clone(),
            gateway_urls: Some(self.urls.iter().map(Url::to_string).collect()),
            gateway_cmd: Some(GOSSIP),
            ..Info::default()
        }
    }
}
