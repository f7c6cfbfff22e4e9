//! `/routez`: each connection to another server of the cluster.

use serde::Serialize;

use super::{Connection, Failure, Listing, Subscriptions, Times, Visit, is_zero};
use crate::auth::spec::{self, PermissionsSpec};
use crate::links::spec::Kind;
use crate::monitor::http::Response;

#[derive(Serialize)]
struct Routez<'a> {
    server_id: &'a str,
    server_name: &'a str,
    now: String,
    #[serde(flatten)]
    permissions: Option<Permissions<'a>>,
    num_routes: usize,
    routes: Vec<Route<'a>>,
}

#[derive(Serialize)]
struct Route<'a> {
    rid: u64,
    remote_id: &'a str,
    remote_name: &'a str,
    did_solicit: bool,
    is_configured: bool,
    #[serde(flatten)]
    connection: Connection,
    #[serde(flatten)]
    times: Times,
    /// The peer's.
    #[serde(flatten)]
    permissions: Option<Permissions<'a>>,
    pending_size: usize,
    #[serde(flatten)]
    subscriptions: Subscriptions<'a>,
    #[serde(skip_serializing_if = "is_zero")]
    account: &'a str,
    #[serde(skip_serializing_if = "is_zero")]
    compression: &'a str,
}

#[derive(Serialize)]
struct Permissions<'a> {
    #[serde(skip_serializing_if = "is_zero")]
    import: Rules<'a>,
    #[serde(skip_serializing_if = "is_zero")]
    export: Rules<'a>,
}

#[derive(Default, PartialEq, Serialize)]
struct Rules<'a> {
    #[serde(skip_serializing_if = "is_zero")]
    allow: Option<&'a [String]>,
    #[serde(skip_serializing_if = "is_zero")]
    deny: &'a [String],
}

pub fn respond(visit: &Visit) -> Result<Response, Failure> {
    let listing = visit.listing()?;
    let links = visit.links(Kind::Route, listing != Listing::Count)?;
    let routes = links.iter().map(|link| Route {
        rid: link.cid,
        remote_id: &link.server_id,
        remote_name: &link.server_name,
        did_solicit: link.was_dialled,
        is_configured: link.is_configured,
        connection: Connection::of(link),
        times: Times::of(link, visit.now),
        permissions: link.permissions.as_ref().map(Permissions::of),
        pending_size: link.pending_bytes,
        subscriptions: Subscriptions::list(listing, link.cid, &link.subscriptions),
        account: &link.account,
        compression: link.compression,
    });
    let cluster = visit.current.policy.options.links.cluster.as_ref();
    Ok(Response::indented_json(&Routez {
        server_id: &visit.current.identity.id,
        server_name: &visit.current.identity.name,
        now: visit.now.to_string(),
        permissions: cluster.and_then(|it| it.permissions.as_ref()).map(Permissions::of),
        num_routes: links.len(),
        routes: routes.collect(),
    }))
}

impl<'a> Permissions<'a> {
    fn of(permissions: &'a PermissionsSpec) -> Self {
        let rules = |it: &'a spec::Rules| Rules { allow: it.allow.as_deref(), deny: &it.deny };
        Self { import: rules(&permissions.publish), export: rules(&permissions.subscribe) }
    }
}
