//! `/routez`: each connection to another server of the cluster.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Connection, Subscriptions};
use crate::access::spec::{self, PermissionsSpec};
use crate::monitor::http::Request;
use crate::monitor::json::{Json, between, finish, is_zero};
use crate::monitor::subsz::SubDetail;
use crate::monitor::varz::uptime;
use crate::monitor::{Failure, Observer};
use crate::options::links::spec::Kind;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct RoutezOptions {
    pub subscriptions: bool,
    pub subscriptions_detail: bool,
}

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
    start: String,
    last_activity: String,
    uptime: String,
    idle: String,
    /// The peer's.
    #[serde(flatten)]
    permissions: Option<Permissions<'a>>,
    pending_size: usize,
    #[serde(flatten)]
    subscriptions: Subscriptions,
    #[serde(skip_serializing_if = "is_zero")]
    account: &'a str,
    #[serde(skip_serializing_if = "is_zero")]
    compression: &'a str,
    #[serde(skip_serializing_if = "is_zero")]
    is_lane: bool,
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

impl Observer {
    pub fn routez(&self, options: &RoutezOptions) -> Result<Json, Failure> {
        let (links, current, now) = (self.links(Kind::Route)?, self.current(), Timestamp::now());
        let detail = |wish| SubDetail::new(wish, &current.policy.accounts);
        let mut routes = Vec::new();
        for link in &links {
            routes.push(Route {
                rid: link.cid,
                remote_id: &link.server_id,
                remote_name: &link.server_name,
                did_solicit: link.was_dialled,
                is_configured: link.is_configured,
                connection: Connection::of(link),
                start: link.started.to_string(),
                last_activity: link.last_active(now).to_string(),
                uptime: uptime(between(link.started, now)),
                idle: uptime(link.idle),
                permissions: link.permissions.as_ref().map(Permissions::of),
                pending_size: link.pending_bytes,
                subscriptions: match (options.subscriptions_detail, options.subscriptions) {
                    (true, _) => Subscriptions::details(self.interest_of(link)?, detail),
                    (false, true) => Subscriptions::subjects(self.interest_of(link)?),
                    (false, false) => Subscriptions::default(),
                },
                account: &link.account,
                compression: link.compression,
                is_lane: link.is_lane,
            });
        }
        let cluster = current.policy.options.links.cluster.as_ref();
        Ok(finish(&Routez {
            server_id: &current.identity.id,
            server_name: &current.identity.name,
            now: now.to_string(),
            permissions: cluster.and_then(|it| it.permissions.as_ref()).map(Permissions::of),
            num_routes: routes.len(),
            routes,
        }))
    }
}

impl RoutezOptions {
    pub(in crate::monitor) fn read(request: &Request) -> Result<Self, String> {
        let (subscriptions, subscriptions_detail) = request.listing()?;
        Ok(Self { subscriptions, subscriptions_detail })
    }
}

impl<'a> Permissions<'a> {
    fn of(permissions: &'a PermissionsSpec) -> Self {
        let rules = |it: &'a spec::Rules| Rules { allow: it.allow.as_deref(), deny: &it.deny };
        Self { import: rules(&permissions.publish), export: rules(&permissions.subscribe) }
    }
}
