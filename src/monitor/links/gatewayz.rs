//! `/gatewayz`: the connections to and from other clusters.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Subscriptions;
use crate::accounts::Accounts;
use crate::client::report::{ConnectionReport, SubscriptionReport};
use crate::monitor::http::Request;
use crate::monitor::json::{Json, finish, is_zero};
use crate::monitor::subsz::SubDetail;
use crate::monitor::{ConnInfo, Failure, Observer};
use crate::options::links::spec::{Kind, Url};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct GatewayzOptions {
    /// A cluster's.
    pub name: String,
    pub accounts: bool,
    pub account_name: String,
    pub subscriptions: bool,
    pub subscriptions_detail: bool,
}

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
    connection: ConnInfo,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    accounts: Vec<Account<'a>>,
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
    subscriptions: Subscriptions,
}

impl Observer {
    pub fn gatewayz(&self, options: &GatewayzOptions) -> Result<Json, Failure> {
        let (links, current, now) = (self.links(Kind::Gateway)?, self.current(), Timestamp::now());
        let (identity, policy) = (&current.identity, &current.policy);
        let address = identity.addresses.gateways.as_ref().and_then(|it| Url::parse(it, 0).ok());
        let own = policy.options.links.gateway.as_ref().zip(address);
        let mut page = Gatewayz {
            server_id: &identity.id,
            now: now.to_string(),
            own: own.map(|(it, url)| Own { name: &it.name, host: url.host, port: url.port }),
            outbound_gateways: BTreeMap::new(),
            inbound_gateways: BTreeMap::new(),
        };
        for link in links.iter().filter(|it| options.name.is_empty() || options.name == it.cluster)
        {
            let report = ConnectionReport::of_link(link, "Gateway", now);
            let remote = Remote {
                configured: link.was_dialled && link.is_configured,
                connection: ConnInfo {
                    name: link.server_id.clone(),
                    ..ConnInfo::new(&report, now)
                },
                accounts: match options.accounts || !options.account_name.is_empty() {
                    true => Account::list(self.interest_of(link)?, &policy.accounts, options),
                    false => Vec::new(),
                },
            };
            match link.was_dialled {
                true => _ = page.outbound_gateways.insert(&link.cluster, remote),
                false => page.inbound_gateways.entry(&link.cluster).or_default().push(remote),
            }
        }
        Ok(finish(&page))
    }
}

impl GatewayzOptions {
    pub(in crate::monitor) fn read(request: &Request) -> Result<Self, String> {
        let (subscriptions, subscriptions_detail) = request.listing()?;
        Ok(Self {
            name: request.text("gw_name"),
            accounts: request.switch("accs")?,
            account_name: request.text("acc_name"),
            subscriptions,
            subscriptions_detail,
        })
    }
}

impl<'a> Account<'a> {
    /// This server's accounts, and any other in which the peer has interest.
    fn list(
        all: Vec<SubscriptionReport>,
        own: &'a Accounts,
        options: &GatewayzOptions,
    ) -> Vec<Self> {
        let mut interest: BTreeMap<_, Vec<_>> =
            own.iter().map(|(_, account)| (account.name.as_str(), Vec::new())).collect();
        for wish in all {
            interest.entry(own.name_of(wish.account).unwrap_or_default()).or_default().push(wish);
        }
        interest.retain(|&name, _| options.account_name.is_empty() || options.account_name == name);
        let account = |(name, all): (_, Vec<SubscriptionReport>)| Self {
            name,
            interest_mode: "Interest-Only",
            num_subs: all.len(),
            num_queue_subs: all.iter().filter(|wish| wish.queue.is_some()).count(),
            subscriptions: match (options.subscriptions, options.subscriptions_detail) {
                (true, _) => Subscriptions::subjects(all),
                (false, true) => Subscriptions::details(all, |wish| SubDetail::new(wish, own)),
                (false, false) => Subscriptions::default(),
            },
        };
        interest.into_iter().map(account).collect()
    }
}
