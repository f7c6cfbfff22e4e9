//! `/leafz`: each leaf link, whichever end this is.

use serde::Serialize;

use super::{Connection, Failure, Listing, Subscriptions, Visit, is_zero};
use crate::links::spec::Kind;
use crate::monitor::http::Response;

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
    subscriptions: Subscriptions<'a>,
    #[serde(skip_serializing_if = "is_zero")]
    compression: &'a str,
}

pub fn respond(visit: &Visit) -> Result<Response, Failure> {
    let mut links = visit.links(Kind::Leaf, visit.switch("subs")?)?;
    if let Some(account) = visit.request.parameter("acc") {
        links.retain(|link| link.account == account);
    }
    let leafs = links.iter().map(|link| Leaf {
        id: link.cid,
        name: &link.server_name,
        is_spoke: link.is_spoke,
        is_isolated: link.is_isolated,
        account: &link.account,
        connection: Connection::of(link),
        subscriptions: Subscriptions::list(Listing::Subjects, link.cid, &link.subscriptions),
        compression: link.compression,
    });
    Ok(Response::indented_json(&Leafz {
        server_id: &visit.current.identity.id,
        now: visit.now.to_string(),
        leafnodes: links.len(),
        leafs: leafs.collect(),
    }))
}
