//! The `cluster`, `gateway` and `leaf` sections of `/varz`.

use serde::Serialize;
use serde_json::Number;

use crate::identity::host_and_port;
use crate::monitor::json::is_zero;
use crate::monitor::varz::seconds;
use crate::options::links::spec::{self, Kind, Patience, Url};
use crate::options::{Options, TlsOptions, WriteTimeout};

#[derive(Serialize)]
pub struct Sections<'a> {
    cluster: Cluster<'a>,
    gateway: Gateway<'a>,
    leaf: Leaf<'a>,
}

#[derive(Default, Serialize)]
struct Cluster<'a> {
    #[serde(skip_serializing_if = "is_zero")]
    name: &'a str,
    #[serde(skip_serializing_if = "is_zero")]
    addr: &'a str,
    #[serde(skip_serializing_if = "is_zero")]
    cluster_port: u16,
    #[serde(flatten)]
    terms: Option<Terms>,
    #[serde(skip_serializing_if = "is_zero")]
    urls: Vec<String>,
    /// -1 for no pool.
    #[serde(skip_serializing_if = "is_zero")]
    pool_size: i64,
}

#[derive(Default, Serialize)]
struct Gateway<'a> {
    #[serde(skip_serializing_if = "is_zero")]
    name: &'a str,
    #[serde(flatten)]
    listener: Option<Listener<'a>>,
    #[serde(skip_serializing_if = "is_zero")]
    advertise: Option<String>,
    #[serde(skip_serializing_if = "is_zero")]
    connect_retries: u32,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    gateways: Vec<RemoteGateway<'a>>,
    #[serde(skip_serializing_if = "is_zero")]
    reject_unknown: bool,
}

#[derive(Serialize)]
struct RemoteGateway<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "is_zero")]
    tls_timeout: Option<Number>,
    urls: Vec<String>,
}

#[derive(Serialize)]
struct Leaf<'a> {
    #[serde(flatten)]
    listener: Option<Listener<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    remotes: Vec<Remote<'a>>,
}

#[derive(Serialize)]
struct Remote<'a> {
    local_account: &'a str,
    #[serde(skip_serializing_if = "is_zero")]
    tls_timeout: Option<Number>,
    urls: Vec<String>,
    #[serde(skip_serializing_if = "is_zero")]
    deny: Deny<'a>,
    #[serde(skip_serializing_if = "is_zero")]
    tls_ocsp_peer_verify: bool,
}

#[derive(Default, PartialEq, Serialize)]
struct Deny<'a> {
    #[serde(skip_serializing_if = "is_zero")]
    exports: &'a [String],
    #[serde(skip_serializing_if = "is_zero")]
    imports: &'a [String],
}

#[derive(Serialize)]
struct Listener<'a> {
    host: &'a str,
    port: u16,
    #[serde(flatten)]
    terms: Terms,
}

#[derive(Serialize)]
struct Terms {
    auth_timeout: Number,
    tls_timeout: Number,
    #[serde(skip_serializing_if = "is_zero")]
    tls_required: bool,
    #[serde(skip_serializing_if = "is_zero")]
    tls_verify: bool,
    #[serde(skip_serializing_if = "is_zero")]
    tls_ocsp_peer_verify: bool,
    /// Only if it is not the server's.
    #[serde(skip_serializing_if = "is_zero")]
    write_deadline: Option<u64>,
    #[serde(skip_serializing_if = "is_zero")]
    write_timeout: Option<&'static str>,
    #[serde(skip_serializing_if = "is_zero")]
    tls_cert_not_after: Option<String>,
}

impl<'a> Sections<'a> {
    /// `name` is the cluster's as it is now, and `ports` are those bound, by [`Kind`].
    pub fn new(options: &'a Options, name: &'a str, ports: [u16; 3]) -> Self {
        let links = &options.links;
        let listener = |kind: Kind, patience| {
            links.port(kind).map(|port| Listener {
                host: &port.listen.host,
                port: ports[kind as usize],
                terms: Terms::new(port, patience, options),
            })
        };
        let name = match &links.cluster_name {
            Some(name) => name,
            None if links.cluster.is_some() => name,
            None => "",
        };
        let cluster = links.cluster.as_ref().map(|cluster| Cluster {
            name,
            addr: &cluster.port.listen.host,
            cluster_port: ports[Kind::Route as usize],
            terms: Some(Terms::new(&cluster.port, cluster.patience, options)),
            urls: addresses(&cluster.routes),
            pool_size: cluster.pool_size.map_or(-1, i64::from),
        });
        let gateway = links.gateway.as_ref().map(|gateway| Gateway {
            name: &gateway.name,
            listener: listener(Kind::Gateway, gateway.patience),
            advertise: gateway.port.advertise.as_ref().map(|it| match it.port {
                0 => it.host.clone(),
                port => host_and_port(&it.host, port),
            }),
            connect_retries: gateway.retries.count,
            gateways: gateway.remotes.iter().map(RemoteGateway::new).collect(),
            reject_unknown: gateway.rejects_unknown,
        });
        Self {
            cluster: cluster.unwrap_or(Cluster { name, ..Cluster::default() }),
            gateway: gateway.unwrap_or_default(),
            leaf: Leaf {
                listener: listener(Kind::Leaf, links.leaves.patience),
                remotes: links.leaves.remotes.iter().map(Remote::new).collect(),
            },
        }
    }
}

impl Terms {
    fn new(port: &spec::Port, patience: Patience, options: &Options) -> Self {
        let (tls, deadline) = (port.tls.as_ref(), patience.write_deadline);
        Self {
            auth_timeout: seconds(port.auth_timeout),
            tls_timeout: seconds(tls.map_or(TlsOptions::DEFAULT_TIMEOUT, |tls| tls.timeout)),
            tls_required: tls.is_some(),
            tls_verify: tls.is_some_and(|tls| tls.verify),
            tls_ocsp_peer_verify: tls.is_some_and(TlsOptions::verifies_peers_by_ocsp),
            write_deadline: (deadline != options.limits.write_deadline)
                .then_some(deadline.as_nanos() as u64),
            write_timeout: (patience.write_timeout == WriteTimeout::Close).then_some("close"),
            tls_cert_not_after: tls.and_then(TlsOptions::not_after).map(|time| time.to_string()),
        }
    }
}

impl<'a> RemoteGateway<'a> {
    fn new(remote: &'a spec::RemoteGateway) -> Self {
        let tls_timeout = remote.tls.as_ref().map(|tls| seconds(tls.timeout));
        Self { name: &remote.name, tls_timeout, urls: addresses(&remote.urls) }
    }
}

impl<'a> Remote<'a> {
    fn new(remote: &'a spec::Remote) -> Self {
        Self {
            local_account: &remote.account,
            tls_timeout: remote.tls.as_ref().map(|tls| seconds(tls.timeout)),
            urls: addresses(&remote.urls),
            deny: Deny { exports: &remote.deny_exports, imports: &remote.deny_imports },
            tls_ocsp_peer_verify: remote
                .tls
                .as_ref()
                .is_some_and(TlsOptions::verifies_peers_by_ocsp),
        }
    }
}

fn addresses(urls: &[Url]) -> Vec<String> {
    urls.iter().map(Url::to_string).collect()
}
