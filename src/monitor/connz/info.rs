//! One connection, under nats-server's names and in its order.

use jiff::Timestamp;
use serde::Serialize;

use crate::accounts::AccountId;
use crate::auth::exchange::Policy;
use crate::client::report::ConnectionReport;
use crate::monitor::json::{between, host, is_zero, round_trip};
use crate::monitor::proxies::Proxy;
use crate::monitor::subsz::SubDetail;
use crate::monitor::varz::uptime;
use crate::transport::tls::PeerCertificate;

#[derive(Default, Serialize)]
pub struct ConnInfo {
    pub cid: u64,
    pub kind: &'static str,
    #[serde(rename = "type", skip_serializing_if = "is_zero")]
    pub client_type: &'static str,
    pub ip: String,
    pub port: u16,
    pub start: String,
    pub last_activity: String,
    #[serde(skip_serializing_if = "is_zero")]
    pub stop: Option<String>,
    #[serde(skip_serializing_if = "is_zero")]
    pub reason: Option<&'static str>,
    pub rtt: String,
    pub uptime: String,
    pub idle: String,
    pub pending_bytes: usize,
    pub in_msgs: u64,
    pub out_msgs: u64,
    pub in_bytes: u64,
    pub out_bytes: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub stalls: u32,
    pub subscriptions: usize,
    #[serde(skip_serializing_if = "is_zero")]
    pub name: String,
    #[serde(skip_serializing_if = "is_zero")]
    pub lang: String,
    #[serde(skip_serializing_if = "is_zero")]
    pub version: String,
    #[serde(skip_serializing_if = "is_zero")]
    pub tls_version: Option<&'static str>,
    #[serde(skip_serializing_if = "is_zero")]
    pub tls_cipher_suite: Option<&'static str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tls_peer_certs: Vec<PeerCertificate>,
    #[serde(skip_serializing_if = "is_zero")]
    pub tls_first: bool,
    #[serde(skip_serializing_if = "is_zero")]
    pub authorized_user: String,
    /// Empty for the global account.
    #[serde(skip_serializing_if = "is_zero")]
    pub account: String,
    #[serde(skip_serializing_if = "is_zero")]
    pub subscriptions_list: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub subscriptions_list_detail: Vec<SubDetail>,
    #[serde(skip_serializing_if = "is_zero")]
    pub jwt: String,
    #[serde(skip_serializing_if = "is_zero")]
    pub issuer_key: String,
    /// The account's.
    #[serde(skip_serializing_if = "is_zero")]
    pub name_tag: String,
    #[serde(skip_serializing_if = "is_zero")]
    pub tags: Vec<String>,
    #[serde(skip_serializing_if = "is_zero")]
    pub mqtt_client: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy: Option<Proxy>,
    pub shard: usize,
}

impl ConnInfo {
    pub(in crate::monitor) fn new(report: &ConnectionReport, now: Timestamp) -> Self {
        let (end, tls) = (report.end.as_ref(), report.tls.as_ref());
        let until = end.map_or(now, |end| end.time);
        Self {
            cid: report.cid,
            kind: report.kind,
            client_type: report.client_type,
            ip: host(report.address),
            port: report.address.port(),
            start: report.started.to_string(),
            last_activity: report.last_active.to_string(),
            stop: end.map(|end| end.time.to_string()),
            reason: end.map(|end| end.reason),
            rtt: round_trip(report.round_trip),
            uptime: uptime(between(report.started, until)),
            idle: uptime(between(report.last_active, until)),
            pending_bytes: report.pending_bytes,
            in_msgs: report.inbound.msgs,
            out_msgs: report.outbound.msgs,
            in_bytes: report.inbound.bytes,
            out_bytes: report.outbound.bytes,
            stalls: report.stalls,
            subscriptions: report.subscription_count,
            name: report.name.clone(),
            lang: report.lang.clone(),
            version: report.version.clone(),
            tls_version: tls.map(|tls| tls.version),
            tls_cipher_suite: tls.map(|tls| tls.cipher),
            tls_first: report.is_tls_first,
            mqtt_client: report.mqtt_client.clone(),
            proxy: Proxy::of(report.grant.as_deref()),
            shard: report.shard,
            ..Self::default()
        }
    }

    /// All of it comes from the grant, which holds nothing that a client could log in with.
    pub(super) fn add_login(&mut self, report: &ConnectionReport, policy: &Policy) {
        let chain = report.tls.iter().flat_map(|tls| &tls.chain);
        self.tls_peer_certs = chain.filter_map(|der| PeerCertificate::read(der)).collect();
        let Some(grant) = &report.grant else { return };
        let name = policy.accounts.name_of(grant.account).unwrap_or_default();
        if grant.account != AccountId::GLOBAL {
            self.account = name.into();
        }
        self.name_tag =
            policy.accounts.get(grant.account).map_or(name, |it| it.shown_name()).into();
        self.authorized_user = grant.user.clone();
        self.jwt = grant.jwt.expose().into();
        self.issuer_key = grant.issuer_key.clone();
        self.tags = grant.tags.clone();
    }
}
