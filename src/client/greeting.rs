//! What a client is told about the server, and how it is described to others.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use midge_shards::SocketId;

use super::clients::client;
use super::{Client, Clients, Greeting};
use crate::accounts::AccountId;
use crate::auth::exchange::Policy;
use crate::identity::{GO_VERSION, MIDGE_VERSION, NATS_VERSION, PROTOCOL_LEVEL};
use crate::jetstream::API_LEVEL;
use crate::links::exchange::View;
use crate::protocol::{ClientInfo, Info};
use crate::transport::Layer;

impl Clients {
    /// Tells those that take INFO at any time of a change in the cluster. One that has yet to send
    /// its first PING is told in the answer to that.
    pub(super) fn hear_of_view(&mut self, before: &View) {
        let (before, now) = (&before.mesh, &self.links.view().mesh);
        let (for_plain, for_websocket) =
            (before.client_urls != now.client_urls, before.websocket_urls != now.websocket_urls);
        // Said once, as clients call their handler for each time.
        let is_lame = now.is_lame && !before.is_lame;
        self.are_warned |= is_lame;
        if !for_plain && !for_websocket && !is_lame {
            return;
        }
        for socket in self.sockets() {
            let client = self.client(socket);
            let has_news = if client.link.framing.is_some() { for_websocket } else { for_plain };
            if (has_news || is_lame) && client.takes_news() {
                self.inform(socket, is_lame);
            }
        }
    }

    pub(super) fn send_info(&mut self, socket: SocketId) {
        let is_answer = self.client(socket).greeting == Greeting::Done;
        self.inform(socket, is_answer && self.links.view().mesh.is_lame);
    }

    pub(super) fn inform(&mut self, socket: SocketId, ldm: bool) {
        let (client, policy) = (client(&mut self.slots, socket.slot), &*self.policy);
        let tls = policy.options.tls_at(client.kind.entrance());
        let is_answer = client.greeting == Greeting::Done;
        // One that came by TLS first is told that it is required, as it could not have come without.
        let came_by_tls = !is_answer && matches!(client.link.layer, Layer::Secured(_));
        let tls_required = tls.is_some() && !policy.options.allow_non_tls || came_by_tls;
        let account = client.standing.grant().filter(|_| is_answer).map(|grant| grant.account);
        let nonce = (policy.sends_nonce && !is_answer).then(|| client.nonce());
        let may_be_proxied =
            matches!(&client.link.layer, Layer::Negotiating(it) if it.awaits_proxy_header);
        let mesh = &self.links.view().mesh;
        let mut info = Info {
            server_id: &self.identity.id,
            server_name: &self.identity.name,
            version: NATS_VERSION,
            midge_version: MIDGE_VERSION,
            proto: PROTOCOL_LEVEL,
            go: GO_VERSION,
            host: &self.identity.host,
            port: self.identity.port,
            headers: policy.options.headers,
            auth_required: policy.reception(client.kind).auth_required,
            tls_required,
            tls_verify: tls.is_some_and(|tls| tls.verify),
            tls_available: tls.is_some() && policy.options.allow_non_tls,
            max_payload: client.max_payload(self.limits.max_payload),
            jetstream: policy.options.jetstream.is_some(),
            api_lvl: API_LEVEL.try_into().ok(),
            domain: policy.options.jetstream.as_ref().map_or("", |settings| &settings.domain),
            client_id: client.cid,
            client_ip: (!may_be_proxied).then(|| client.address.ip()),
            nonce: nonce.as_deref(),
            cluster: policy.options.links.cluster_name.as_deref().unwrap_or(&mesh.cluster),
            connect_urls: &mesh.client_urls,
            ldm,
            connect_info: is_answer,
            remote_account: account.map(|account| account_name(policy, account)),
            acc_is_sys: account.is_some() && account == policy.accounts.system(),
            xkey: &policy.xkey,
        };
        if let Some(settings) =
            policy.options.websocket.as_ref().filter(|_| client.link.framing.is_some())
        {
            (info.host, info.port) =
                (&settings.port.listen.host, self.identity.addresses.websocket_port);
            (info.tls_required, info.tls_available) = (tls.is_some(), tls.is_some());
            info.connect_urls = &mesh.websocket_urls;
        }
        let line = info.line();
        self.queue(socket, &line);
    }
}

impl Client {
    pub(super) fn nonce(&self) -> String {
        URL_SAFE_NO_PAD.encode(self.nonce)
    }

    pub(super) fn max_payload(&self, servers: usize) -> usize {
        let own = self.standing.grant().and_then(|grant| grant.max_payload);
        own.map_or(servers, |own| own.min(servers))
    }

    /// Its account and round-trip time, which is all that a service learns unless it is shared.
    pub(super) fn outline(&self, policy: &Policy) -> ClientInfo {
        let account = self.standing.grant().map_or(AccountId::GLOBAL, |grant| grant.account);
        let rtt = self.link.keepalive.round_trip().as_nanos() as u64;
        ClientInfo { acc: account_name(policy, account).into(), rtt, ..ClientInfo::default() }
    }

    pub(super) fn describe(&self, policy: &Policy) -> ClientInfo {
        let mut info = ClientInfo {
            start: self.started.to_string(),
            host: self.address.ip().to_string(),
            id: self.cid,
            name: self.connect.name.clone(),
            lang: self.connect.lang.clone(),
            ver: self.connect.version.clone(),
            kind: "Client".into(),
            client_type: self.kind.client_type().into(),
            client_id: self.mqtt_id().into(),
            ..self.outline(policy)
        };
        if let Some(grant) = self.standing.grant() {
            info.user = grant.user.clone();
            info.jwt = grant.jwt.expose().into();
            info.issuer_key = grant.issuer_key.clone();
            info.name_tag = grant.name_tag.clone();
            info.tags = grant.tags.clone();
        }
        info
    }
}

/// Empty for an account that has just been removed.
pub(super) fn account_name(policy: &Policy, account: AccountId) -> &str {
    policy.accounts.get(account).map_or("", |account| &account.name)
}

/// The name that its JWT gives an account, or else its own.
pub(super) fn account_name_tag(policy: &Policy, account: AccountId) -> &str {
    let tag = policy.accounts.get(account).map(|account| &*account.name_tag);
    tag.filter(|tag| !tag.is_empty()).unwrap_or_else(|| account_name(policy, account))
}
