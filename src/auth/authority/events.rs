//! The events about logins. Those of a client that go to the system account come from its shard.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::Now;
use super::case::{Case, Role};
use super::catalog::Catalog;
use super::outbox::Outbox;
use super::verdict::{Ground, Refusal};
use crate::accounts::GLOBAL_NAME;
use crate::auth::exchange::{Door, Peer};
use crate::protocol::{ClientError, ClientInfo, Traffic};
use crate::system::{CONNECT_EVENT, ClientEnd, DISCONNECT_EVENT};

const AUTH_ERROR_SUBJECT: &str = "$SYS.ACCOUNT.CLIENT.AUTH.ERR";

/// The leaves that have been ordered out, until their shards say how they ended.
pub type Leavers = HashMap<Peer, Box<ClientInfo>>;

/// It says nothing on a server with no system account.
pub struct Herald<'a> {
    pub catalog: &'a Catalog,
    pub outbox: &'a mut Outbox,
    pub now: Now,
}

impl Herald<'_> {
    /// A login has failed. Its cause is shown only to the callout that gave it.
    pub fn refused(&mut self, case: &Case, Refusal { ground, cause }: &Refusal) {
        let (Some(system), door) = (self.catalog.system(), &case.login.door) else { return };
        let failure = match ground {
            Ground::Proxy(fault) => fault.reason(),
            _ => ClientError::Unauthorized.reason(),
        };
        let (audience, reason) = match &case.referral {
            Some(referral) => (referral.service.account.as_str(), cause.as_str()),
            None => (GLOBAL_NAME, failure),
        };
        if let (Door::Client | Door::Leaf, Some(account)) = (door, self.catalog.get(audience)) {
            let event = self.ending(outline(case, audience), unstarted(reason));
            self.outbox.report(account.id, AUTH_ERROR_SUBJECT.as_bytes(), event, self.now);
        }
        if matches!(door, Door::Leaf | Door::Route | Door::Gateway) {
            let subject = format!("$SYS.SERVER.{}.CLIENT.AUTH.ERR", self.outbox.identity.id);
            let event = self.ending(outline(case, GLOBAL_NAME), unstarted(failure));
            self.outbox.report(system, subject.as_bytes(), event, self.now);
        }
    }

    /// It has just been let in.
    pub fn connected(&mut self, case: &Case) {
        let (Some(system), Some(leaf)) = (self.catalog.system(), self.leaf(case)) else { return };
        let (account, links) = (leaf.acc.clone(), &self.outbox.options.links);
        let is_hub = case.login.door == Door::Leaf
            || links.leaves.remotes.iter().any(|it| it.is_hub && it.account == account);
        // Stock gateways turn the account to interest-only at this.
        if is_hub && links.gateway.is_some() {
            let subject = format!("$SYS.ACCOUNT.{account}.LEAFNODE.CONNECT");
            self.outbox.report(system, subject.as_bytes(), json!({"acc": account}), self.now);
        }
        let subject = format!("$SYS.ACCOUNT.{account}.CONNECT");
        let event = self.event(CONNECT_EVENT, *leaf, json!({}));
        self.outbox.report(system, subject.as_bytes(), event, self.now);
    }

    pub fn disconnected(&mut self, leaf: ClientInfo, end: ClientEnd) {
        let Some(system) = self.catalog.system() else { return };
        let subject = format!("$SYS.ACCOUNT.{}.DISCONNECT", leaf.acc);
        let event = self.ending(leaf, json!(end));
        self.outbox.report(system, subject.as_bytes(), event, self.now);
    }

    /// `None` unless it is a leaf that has been let in.
    pub fn leaf(&self, case: &Case) -> Option<Box<ClientInfo>> {
        let terms = &case.seat.as_ref().filter(|_| case.role() == Some(Role::Leaf))?.terms;
        let account = self.catalog.get(&terms.account);
        Some(Box::new(ClientInfo {
            user: terms.who.name().into(),
            jwt: terms.jwt.expose().into(),
            issuer_key: terms.issuer_key.clone(),
            name_tag: account.map_or(&*terms.account, |it| it.spec.shown_name()).into(),
            tags: terms.tags.clone(),
            ..outline(case, &terms.account)
        }))
    }

    fn ending(&self, client: ClientInfo, end: Value) -> Value {
        self.event(DISCONNECT_EVENT, ClientInfo { stop: self.now.wall.to_string(), ..client }, end)
    }

    fn event(&self, kind: &str, client: ClientInfo, mut fields: Value) -> Value {
        fields["type"] = kind.into();
        fields["id"] = event_id().into();
        fields["timestamp"] = self.now.wall.to_string().into();
        fields["client"] = json!(client);
        fields
    }
}

pub fn event_id() -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(22).collect()
}

/// The end of a connection that was never let in.
fn unstarted(reason: &str) -> Value {
    json!({"sent": Traffic::default(), "received": Traffic::default(), "reason": reason})
}

fn outline(case: &Case, account: &str) -> ClientInfo {
    let (login, (kind, client_type)) = (&case.login, case.kind());
    ClientInfo {
        start: case.start.to_string(),
        host: case.address().to_string(),
        id: login.cid,
        acc: account.into(),
        user: case.who.name().into(),
        name: login.name.clone(),
        lang: login.lang.clone(),
        ver: login.version.clone(),
        kind: kind.into(),
        client_type: client_type.into(),
        ..ClientInfo::default()
    }
}
