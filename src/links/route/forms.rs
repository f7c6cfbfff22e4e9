//! INFO and CONNECT, as routes spell them.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::naming::Name;
use crate::access::spec::PermissionsSpec;
use crate::identity::{GO_VERSION, MIDGE_VERSION, NATS_VERSION};
use crate::links::forms::{Subjects, is_default};
use crate::links::party::{Fault, Outcome, World};
use crate::options::links::spec::{Cluster, Compression, Url};
use crate::protocol::object;
use crate::trace::PROTOCOL_LEVEL;

/// A server's word of itself, of another server, or of an account that is being pinned.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Info {
    pub server_id: String,
    pub server_name: String,
    pub version: String,
    #[serde(skip_serializing_if = "is_default")]
    pub midge_version: String,
    pub proto: i64,
    pub go: String,
    pub host: String,
    pub port: u16,
    pub headers: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub auth_required: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub tls_required: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub tls_verify: bool,
    pub max_payload: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub jetstream: bool,
    /// In place of that, or nats-server would count on it as a peer.
    #[serde(skip_serializing_if = "is_default")]
    pub midge_jetstream: bool,
    /// It takes lanes, and makes them.
    #[serde(skip_serializing_if = "is_default")]
    pub midge_lanes: bool,
    /// This connection is the lane with that number, beside the one in the slot that it names.
    #[serde(skip_serializing_if = "is_default")]
    pub midge_lane: u64,
    /// Not an address but a URL, by which others can dial it.
    #[serde(skip_serializing_if = "is_default")]
    pub ip: String,
    /// Only the ports for clients and for leaves give one.
    #[serde(skip_serializing)]
    pub client_id: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub cluster: String,
    #[serde(skip_serializing_if = "is_default")]
    pub cluster_dynamic: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub connect_urls: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub ws_connect_urls: Vec<String>,
    /// It is in lame duck mode, and is to be sent no more clients.
    #[serde(skip_serializing_if = "is_default")]
    pub ldm: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub compression: String,
    #[serde(skip_serializing_if = "is_default")]
    pub import: Option<Subjects>,
    #[serde(skip_serializing_if = "is_default")]
    pub export: Option<Subjects>,
    /// It knows of leaves' origin clusters, and names them in withdrawals too.
    #[serde(skip_serializing_if = "is_default")]
    pub lnoc: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub lnocu: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub route_pool_size: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub route_pool_idx: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub route_account: String,
    /// With `route_account`, it asks for that to be pinned. Without, it answers.
    #[serde(skip_serializing_if = "is_default")]
    pub route_acc_add_reqid: String,
    #[serde(skip_serializing_if = "is_default")]
    pub gossip_mode: Gossip,
    #[serde(skip_serializing)]
    pub gateway: String,
    #[serde(skip_serializing_if = "is_default")]
    pub gateway_url: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub leafnode_urls: Vec<String>,
}

/// Who tells their neighbours of the route that a rumour leads to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "u8", into = "u8")]
pub enum Gossip {
    /// The end that accepts it.
    #[default]
    Usual = 0,
    Neither = 1,
    Both = 2,
}

/// It holds a password, so it has no `Debug`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Connect {
    pub echo: bool,
    pub verbose: bool,
    pub pedantic: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub user: String,
    #[serde(skip_serializing_if = "is_default")]
    pub pass: String,
    pub tls_required: bool,
    pub headers: bool,
    /// The server's id.
    pub name: String,
    pub cluster: String,
    #[serde(skip_serializing_if = "is_default")]
    pub cluster_dynamic: bool,
    pub lnoc: bool,
    /// These two give away a client or a gateway that has come to the wrong port.
    #[serde(skip_serializing)]
    pub lang: String,
    #[serde(skip_serializing)]
    pub gateway: String,
}

/// What a peer has been told of the options that a reload can change.
#[derive(Clone, Default, PartialEq)]
pub struct Terms {
    pub pool_size: Option<u32>,
    pub has_lanes: bool,
    pub compression: Compression,
    pub permissions: Option<PermissionsSpec>,
    pub is_lame: bool,
    pub client_urls: Vec<String>,
    pub websocket_urls: Vec<String>,
}

impl Terms {
    pub fn new(cluster: &Cluster, world: &World) -> Self {
        let client_urls = cluster.advertises.then(|| world.identity.addresses.clients.clone());
        let websocket_urls =
            cluster.advertises.then(|| world.identity.addresses.websockets.clone());
        Self {
            websocket_urls: websocket_urls.unwrap_or_default(),
            pool_size: cluster.pool_size,
            has_lanes: cluster.lanes.is_some(),
            compression: cluster.compression.clone(),
            permissions: cluster.permissions.clone(),
            is_lame: world.identity.addresses.is_withdrawn,
            client_urls: client_urls.unwrap_or_default(),
        }
    }
}

impl Info {
    /// This server's, but for the cluster's name and what concerns one connection.
    pub fn own(terms: &Terms, cluster: &Cluster, world: &World) -> Self {
        let (identity, options) = (&world.identity, &world.policy.options);
        let (host, port) = identity.addresses.routes.clone().unwrap_or_default();
        let leaf_url = identity.addresses.leaves.iter().filter(|_| options.links.leaves.advertises);
        let permissions = terms.permissions.as_ref();
        Self {
            server_id: identity.id.clone(),
            server_name: identity.name.clone(),
            version: NATS_VERSION.into(),
            midge_version: MIDGE_VERSION.into(),
            midge_jetstream: world.policy.options.jetstream.is_some(),
            midge_lanes: terms.has_lanes,
            proto: PROTOCOL_LEVEL,
            go: GO_VERSION.into(),
            ip: cluster.port.advertise.as_ref().map(|_| route_url(&host, port)).unwrap_or_default(),
            host,
            port,
            headers: options.headers,
            auth_required: cluster.login.is_some(),
            tls_required: cluster.port.tls.is_some(),
            tls_verify: cluster.port.tls.is_some(),
            max_payload: options.limits.max_payload.try_into().unwrap_or(i64::MAX),
            connect_urls: terms.client_urls.clone(),
            ws_connect_urls: terms.websocket_urls.clone(),
            compression: terms.compression.name().into(),
            import: permissions.and_then(|permissions| Subjects::new(&permissions.publish)),
            export: permissions.and_then(|permissions| Subjects::new(&permissions.subscribe)),
            lnoc: true,
            lnocu: true,
            route_pool_size: terms.pool_size.unwrap_or(0).into(),
            gateway_url: identity.addresses.gateways.clone(),
            leafnode_urls: leaf_url.cloned().collect(),
            ..Self::default()
        }
    }

    pub fn name(&self) -> Name {
        Name { text: self.cluster.clone(), is_dynamic: self.cluster_dynamic }
    }

    pub fn is_midge(&self) -> bool {
        !self.midge_version.is_empty()
    }

    pub fn permissions(&self) -> Option<PermissionsSpec> {
        let rules =
            |subjects: &Option<Subjects>| subjects.clone().unwrap_or_default().into_rules(&[]);
        (self.import.is_some() || self.export.is_some()).then(|| PermissionsSpec {
            publish: rules(&self.import),
            subscribe: rules(&self.export),
            responses: None,
        })
    }

    /// What other servers need to know to dial this one.
    pub fn rumour(&self, account: Option<&str>, gossip_mode: Gossip) -> Value {
        let rumour = Self {
            server_id: self.server_id.clone(),
            server_name: self.server_name.clone(),
            host: self.host.clone(),
            port: self.port,
            ip: self.ip.clone(),
            auth_required: self.auth_required,
            tls_required: self.tls_required,
            route_account: account.unwrap_or_default().into(),
            gossip_mode,
            ..Self::default()
        };
        serde_json::to_value(rumour).expect("these fields are all valid JSON")
    }
}

impl From<u8> for Gossip {
    fn from(code: u8) -> Self {
        [Self::Neither, Self::Both].into_iter().find(|&mode| mode as u8 == code).unwrap_or_default()
    }
}

impl From<Gossip> for u8 {
    fn from(mode: Gossip) -> Self {
        mode as u8
    }
}

pub fn route_url(host: &str, port: u16) -> String {
    format!("nats-route://{}/", Url { host: host.into(), port, ..Url::default() })
}

/// As in Go, null is absent. The error quotes no value, as that could be a secret.
pub fn parse<T: DeserializeOwned>(verb: &'static str, json: &[u8]) -> Outcome<T> {
    let mut fields = object(verb, json).map_err(|error| Fault::violation(error.to_string()))?;
    fields.retain(|_, value| !value.is_null());
    serde_json::from_value(fields.into())
        .map_err(|_| Fault::violation(format!("A field of {verb} has the wrong type")))
}
