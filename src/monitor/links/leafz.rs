//! `/leafz`: each leaf link, whichever end this is.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Connection, Subscriptions};
use crate::monitor::http::Request;
use crate::monitor::json::{Json, finish, is_zero};
use crate::monitor::proxies::Proxy;
use crate::monitor::{Failure, Observer};
use crate::options::links::spec::Kind;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct LeafzOptions {
    pub subscriptions: bool,
    pub account: String,
}

#[derive(Serialize)]
struct Leafz<'a> {
    server_id: &'a str,
    now: String,
    leafnodes: usize,
    leafs: Vec<Leaf<'a>>,
}

#[derive(Serialize)]
struct Leaf<'a> {
    id: u64,
    name: &'a str,
    is_spoke: bool,
    #[serde(skip_serializing_if = "is_zero")]
    is_isolated: bool,
    account: &'a str,
    #[serde(flatten)]
    connection: Connection,
    #[serde(flatten)]
    subscriptions: Subscriptions,
    #[serde(skip_serializing_if = "is_zero")]
    compression: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    proxy: Option<Proxy>,
}

impl Observer {
    /// A `scope` is the only account that can be seen, whatever `options` ask for.
    pub fn leafz(&self, options: &LeafzOptions, scope: Option<&str>) -> Result<Json, Failure> {
        let mut links = self.links(Kind::Leaf)?;
        if let Some(account) = scope.or(Some(&*options.account).filter(|name| !name.is_empty())) {
            links.retain(|link| link.account == account);
        }
        let mut leafs = Vec::new();
        for link in &links {
            leafs.push(Leaf {
                id: link.cid,
                name: &link.server_name,
                is_spoke: link.is_spoke,
                is_isolated: link.is_isolated,
                account: &link.account,
                connection: Connection::of(link),
                subscriptions: match options.subscriptions {
                    true => Subscriptions::subjects(self.interest_of(link)?),
                    false => Subscriptions::default(),
                },
                compression: link.compression,
                proxy: Proxy::of(link.grant.as_deref()),
            });
        }
        Ok(finish(&Leafz {
            server_id: &self.current().identity.id,
            now: Timestamp::now().to_string(),
            leafnodes: leafs.len(),
            leafs,
        }))
    }
}

impl LeafzOptions {
    pub(in crate::monitor) fn read(request: &Request) -> Result<Self, String> {
        Ok(Self { subscriptions: request.switch("subs")?, account: request.text("acc") })
    }
}
