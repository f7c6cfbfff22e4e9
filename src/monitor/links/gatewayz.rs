//! `/gatewayz`: the connections to and from other clusters.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Connection, Failure, Listing, Subscription, Subscriptions, Times, Visit, is_zero};
use crate::links::report::LinkReport;
use crate::links::spec::{Kind, Url};
use crate::monitor::http::Response;

#[derive(Serialize)]
struct Gatewayz<'a> {
    server_id: &'a str,
    now: String,
    #[serde(flatten)]
    own: Option<Own<'a>>,
    outbound_gateways: BTreeMap<&'a str, Remote<'a>>,
    inbound_gateways: BTreeMap<&'a str, Vec<Remote<'a>>>,
}

#[derive(Serialize)]
struct Own<'a> {
    name: &'a str,
    host: String,
    port: u16,
}

#[derive(Serialize)]
struct Remote<'a> {
    configured: bool,
    connection: Details<'a>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    accounts: Vec<Account<'a>>,
}

#[derive(Serialize)]
struct Details<'a> {
    cid: u64,
    kind: &'static str,
    #[serde(flatten)]
    connection: Connection,
    #[serde(flatten)]
    times: Times,
    pending_bytes: usize,
    name: &'a str,
    #[serde(skip_serializing_if = "is_zero")]
    tls_version: Option<&'a str>,
    #[serde(skip_serializing_if = "is_zero")]
    tls_cipher_suite: Option<&'a str>,
}

#[derive(Serialize)]
struct Account<'a> {
    name: &'a str,
    interest_mode: &'static str,
    #[serde(skip_serializing_if = "is_zero")]
    num_subs: usize,
    #[serde(skip_serializing_if = "is_zero")]
    num_queue_subs: usize,
    #[serde(flatten)]
    subscriptions: Subscriptions<'a>,
}

pub fn respond(visit: &Visit) -> Result<Response, Failure> {
    let [cluster, account] = ["gw_name", "acc_name"].map(|name| visit.request.parameter(name));
    let (listing, lists_accounts) = (visit.listing()?, visit.switch("accs")? || account.is_some());
    let links = visit.links(Kind::Gateway, lists_accounts)?;
    let (identity, policy) = (&visit.current.identity, &visit.current.policy);
    let accounts = policy.accounts.iter().map(|(_, account)| account.name.as_str());
    let accounts: Vec<_> = accounts.filter(|_| lists_accounts).collect();

    let address = identity.addresses.gateways.as_ref().and_then(|it| Url::parse(it, 0).ok());
    let own = policy.options.links.gateway.as_ref().zip(address);
    let mut page = Gatewayz {
        server_id: &identity.id,
        now: visit.now.to_string(),
        own: own.map(|(gateway, url)| Own { name: &gateway.name, host: url.host, port: url.port }),
        outbound_gateways: BTreeMap::new(),
        inbound_gateways: BTreeMap::new(),
    };
    for link in links.iter().filter(|link| cluster.as_ref().is_none_or(|it| *it == link.cluster)) {
        let mut remote = Remote {
            configured: link.was_dialled && link.is_configured,
            connection: Details::of(link, visit),
            accounts: Account::list(link, &accounts, listing),
        };
        remote.accounts.retain(|it| account.as_ref().is_none_or(|name| name == it.name));
        match link.was_dialled {
            true => _ = page.outbound_gateways.insert(&link.cluster, remote),
            false => page.inbound_gateways.entry(&link.cluster).or_default().push(remote),
        }
    }
    Ok(Response::indented_json(&page))
}

impl<'a> Details<'a> {
    fn of(link: &'a LinkReport, visit: &Visit) -> Self {
        Self {
            cid: link.cid,
            kind: "Gateway",
            connection: Connection::of(link),
            times: Times::of(link, visit.now),
            pending_bytes: link.pending_bytes,
            name: &link.server_id,
            tls_version: link.tls.as_ref().map(|tls| tls.version),
            tls_cipher_suite: link.tls.as_ref().map(|tls| tls.cipher),
        }
    }
}

impl<'a> Account<'a> {
    /// This server's accounts, and any other in which the peer has interest.
    fn list(link: &'a LinkReport, own: &[&'a str], listing: Listing) -> Vec<Self> {
        let mut interest: BTreeMap<_, Vec<&Subscription>> =
            own.iter().map(|&name| (name, Vec::new())).collect();
        for subscription in &link.subscriptions {
            interest.entry(&subscription.0).or_default().push(subscription);
        }
        let account = |(name, all): (_, Vec<&'a Subscription>)| Self {
            name,
            interest_mode: "Interest-Only",
            num_subs: all.len(),
            num_queue_subs: all.iter().filter(|(_, _, queue)| queue.is_some()).count(),
            subscriptions: Subscriptions::list(listing, link.cid, all),
        };
        interest.into_iter().map(account).collect()
    }
}
