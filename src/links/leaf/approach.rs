//! What a leaf that has dialled goes through before it can hear its hub: a proxy's tunnel, TLS if
//! that comes first, and an upgrade to WebSocket. Each is left out unless its remote calls for it.

use midge_shards::Instant;

use super::schedule::Purpose;
use crate::links::party::{Context, Fault, Outcome};
use crate::transport::tls::HandshakeFirst;
use crate::transport::websocket::{Offer, tunnel_answer, tunnel_request};

pub enum Approach {
    Tunnelling,
    Securing,
    Upgrading(Box<Offer>),
}

/// `None` once the way is clear.
type Next = Option<Approach>;

impl Approach {
    pub fn begin(purpose: &Purpose, cx: &mut Context) -> Next {
        let Some(proxy) = &purpose.remote.proxy else { return Self::secure(purpose, cx) };
        cx.wire.request(&tunnel_request(&purpose.url.to_string(), proxy.login.as_ref()));
        cx.wire.set_alarm(cx.world.now + proxy.timeout.unwrap_or(purpose.remote.dial_timeout));
        Some(Self::Tunnelling)
    }

    fn secure(purpose: &Purpose, cx: &mut Context) -> Next {
        let Purpose { url, remote, tls_name, .. } = purpose;
        let comes_first = match url.websocket_path {
            Some(_) => url.wants_tls || remote.tls.is_some(),
            None => {
                remote.tls.as_ref().is_some_and(|tls| tls.handshake_first != HandshakeFirst::No)
            }
        };
        if !comes_first {
            return Self::upgrade(purpose, cx);
        }
        cx.wire.set_alarm(Instant::NEVER);
        cx.wire.dial_tls(remote.tls.as_ref(), tls_name);
        Some(Self::Securing)
    }

    /// Also what follows TLS.
    pub fn upgrade(Purpose { url, remote, .. }: &Purpose, cx: &mut Context) -> Next {
        let path = format!("{}/leafnode", url.websocket_path.as_ref()?);
        let offer = Offer::new(cx.wire.entropy(), remote.ws_compression, remote.ws_no_masking);
        cx.wire.request(&offer.request(&url.to_string(), &path));
        cx.wire.set_alarm(cx.world.now + remote.first_info_timeout);
        Some(Self::Upgrading(Box::new(offer)))
    }

    /// More of an answer has come.
    pub fn hear(mut self, purpose: &Purpose, cx: &mut Context) -> Outcome<Next> {
        let answer = match &mut self {
            Self::Upgrading(offer) => offer.answer(cx.wire.head()).map(Option::unzip),
            _ => tunnel_answer(cx.wire.head()).map(|length| (None, length)),
        };
        let (terms, length) = answer.map_err(|cause| self.fault("Read Error", &cause))?;
        let Some(length) = length else { return Ok(Some(self)) };
        cx.wire.end_head(length, terms);
        Ok(if let Self::Tunnelling = self { Self::secure(purpose, cx) } else { None })
    }

    pub fn timeout(&self) -> Fault {
        self.fault("Stale Connection", "it did not answer in time")
    }

    fn fault(&self, reason: &'static str, cause: &str) -> Fault {
        let what = match self {
            Self::Tunnelling => "asking the proxy for a tunnel",
            _ => "soliciting websocket connection",
        };
        Fault::new(reason).because(format!("Error {what}: {cause}"))
    }
}
