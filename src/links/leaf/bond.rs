//! A leaf link after its handshake: which interest and messages cross it.

use std::sync::Arc;

use super::fence::Fence;
use super::forms::{Card, Info};
use super::headers::translated;
use super::rights::{Rights, Ruling};
use super::{account_name, faults, own_domain};
use crate::accounts::AccountId;
use crate::auth::exchange::Grant;
use crate::links::holdings::{Holdings, LEAF_BYTES_MAX, NETWORK_BYTES_MAX};
use crate::links::party::{Context, Course, Fault, Inbound, Outcome, Outlet, World};
use crate::links::report::LinkReport;
use crate::options::links::spec::Compression;
use crate::protocol::headers::{self, REQUEST_INFO};
use crate::protocol::link::{Frame, InterestLine};
use crate::protocol::{ClientError, Interest, Message, Quoted};
use crate::routing::{Advert, Consignment, Origin, Passage, Profile, Role};
use crate::subject::{self, Pattern, bare};

/// Each server wants a subject of its own under this. If that comes back, the links form a loop.
const LOOP_PREFIX: &str = "$LDS.";
/// The reply subjects of requests that came by a gateway.
const GATEWAY_REPLIES: [&[u8]; 2] = [b"_GR_.>", b"$GR.*.>"];

/// What a handshake has settled.
pub struct Terms {
    pub grant: Arc<Grant>,
    pub card: Arc<Card>,
    pub role: Role,
    pub rights: Rights,
    pub takes_headers: bool,
    /// By the remote's settings, at whichever end those are.
    pub wants_isolation: bool,
    /// The `max_payload` that the peer has been given, if it is a midge and so heeds a later one.
    pub payload_max_told: Option<usize>,
}

pub struct Bond {
    grant: Arc<Grant>,
    card: Arc<Card>,
    role: Role,
    rights: Rights,
    fence: Fence,
    is_isolated: bool,
    holdings: Holdings,
    has_met_limit: bool,
    payload_max_told: Option<usize>,
    /// Messages that were too large for the peer.
    oversized: u64,
}

impl Bond {
    pub fn join(terms: Terms, cx: &mut Context) -> Self {
        let Terms { grant, card, role, rights, takes_headers, wants_isolation, payload_max_told } =
            terms;
        let (account, options) = (grant.account, cx.world.policy.options.clone());
        let is_isolated = wants_isolation || options.links.leaves.isolates;
        let fence = Fence::new(account, role, &card, cx.world);
        cx.wire.set_headers(takes_headers && options.headers);
        cx.wire.limit_payload(grant.max_payload);
        cx.wire.set_label(format!("{}/{}", card.name, account_name(account, cx.world)));
        match fence {
            Fence::System { is_shared: true } => {
                tracing::info!("{} - Extending JetStream domain {:?}", cx.wire, card.domain);
            }
            Fence::System { .. }
                if options.jetstream.is_some() && card.domain == own_domain(cx.world) =>
            {
                tracing::warn!(
                    "{} - JetStream not extended: that takes a midge at each end, in a cluster or \
                     with `extension_hint: will_extend`. Each keeps its own, so give them \
                     different domains",
                    cx.wire
                );
            }
            _ => {}
        }
        cx.join(Profile::leaf(role, card.cluster.clone(), account, is_isolated));

        let own = loop_subject(account, cx.world);
        let replies = GATEWAY_REPLIES.into_iter().filter(|_| options.links.gateway.is_some());
        for pattern in [own.as_bytes()].into_iter().chain(replies) {
            cx.wire.send_interest(InterestLine { pattern, weight: 1, ..InterestLine::default() });
        }
        let mut bond = Self {
            grant,
            card,
            role,
            rights,
            fence,
            is_isolated,
            holdings: Holdings::default(),
            has_met_limit: false,
            payload_max_told,
            oversized: 0,
        };
        // A reload may have come during the handshake.
        bond.tell_payload_max(cx);
        bond
    }

    pub fn account(&self) -> AccountId {
        self.grant.account
    }

    /// A peer tells its interest by the permissions that it had at first, so new ones need a new
    /// link.
    pub fn revise(&mut self, grant: Arc<Grant>, cx: &mut Context) -> Outcome {
        let [before, after] = [&self.grant, &grant].map(|it| it.permissions.as_deref());
        if before.map(|it| it.spec()) != after.map(|it| it.spec()) {
            return Err(Fault::new("Permissions Changed"));
        }
        cx.wire.limit_payload(grant.max_payload);
        self.grant = grant;
        if self.is_over_limit(self.holdings.count, cx.world) {
            return Err(faults::like(ClientError::TooManySubscriptions));
        }
        Ok(())
    }

    pub fn replace_rights(&mut self, rights: Rights) {
        self.rights = rights;
    }

    pub fn follow(&mut self, cx: &mut Context) -> Outcome {
        if self.fence != Fence::new(self.account(), self.role, &self.card, cx.world) {
            return Err(Fault::new("Configuration Changed"));
        }
        self.tell_payload_max(cx);
        Ok(())
    }

    fn tell_payload_max(&mut self, cx: &mut Context) {
        let max = cx.world.policy.options.limits.max_payload;
        if self.payload_max_told.is_some_and(|told| told != max) {
            self.payload_max_told = Some(max);
            let info = Info::ours(cx);
            cx.wire.send_json("INFO", &info);
        }
    }

    pub fn hear(&mut self, line: InterestLine, cx: &mut Context) -> Outcome {
        let InterestLine { queue, weight, .. } = line;
        let Some(pattern) = Pattern::parse(line.pattern) else {
            cx.wire.send_error("Invalid Subscription");
            return Ok(());
        };
        if weight > 0 && !self.lets_stand(pattern, queue, cx.world)? {
            return Ok(());
        }
        let (link, account) = (cx.wire.peer().socket, self.account());
        let advert = Advert { account, pattern, queue, weight, origin: b"" };
        let count = cx.router.hear(link, advert);
        if count > self.holdings.count && self.is_over_limit(count, cx.world) {
            cx.router.hear(link, Advert { weight: 0, ..advert });
            self.refuse_more(cx);
            return Ok(());
        }
        self.holdings.note(count, line.pattern, queue);
        if self.holdings.exceeds(if self.is_our_hub() { NETWORK_BYTES_MAX } else { LEAF_BYTES_MAX })
        {
            return Err(faults::like(ClientError::TooManySubscriptions));
        }
        Ok(())
    }

    fn lets_stand(&self, pattern: Pattern, queue: Option<&[u8]>, world: &World) -> Outcome<bool> {
        let bytes = pattern.as_bytes();
        if is_between_servers(bytes, queue) {
            if bytes == loop_subject(self.account(), world).as_bytes() {
                return Err(faults::looped(account_name(self.account(), world)));
            }
            return Ok(true);
        }
        match self.rights.hear(pattern, queue) {
            Ruling::Violation if self.role == Role::Hub => {
                Err(faults::like(ClientError::SubscribeDenied(Interest::new(bytes, queue))))
            }
            ruling => Ok(ruling == Ruling::Allowed && self.fence.lets_out(bytes, world)),
        }
    }

    fn is_over_limit(&self, count: usize, world: &World) -> bool {
        let limits = [world.policy.options.limits.max_subscriptions, self.grant.max_subscriptions];
        limits.into_iter().flatten().any(|max| count > max)
    }

    fn refuse_more(&mut self, cx: &mut Context) {
        let text = ClientError::TooManySubscriptions.to_string();
        if !std::mem::replace(&mut self.has_met_limit, true) {
            tracing::error!("{} - {text}", cx.wire);
        }
        cx.wire.send_error(&text);
    }

    fn was_accepted(&self) -> bool {
        matches!(self.rights, Rights::Granted { .. })
    }

    /// Whether the peer is a hub that we chose to dial, and not one that only says so.
    fn is_our_hub(&self) -> bool {
        self.role == Role::Spoke && !self.was_accepted()
    }

    #[inline]
    pub fn receive<'a>(
        &mut self,
        frame: &Frame<'a>,
        room: &'a mut Vec<u8>,
        cx: &mut Context,
    ) -> Outcome<Option<Inbound<'a>>> {
        let Frame { mut message, queues, .. } = *frame;
        match self.rights.receive(&mut message, cx.world.now) {
            Ruling::Allowed if self.fence.lets_in(bare(message.subject)) => {}
            Ruling::Violation if self.role == Role::Hub => {
                return Err(faults::like(ClientError::PublishDenied(message.subject.into())));
            }
            _ => return Ok(None),
        }
        // Only our hub may say who is asking.
        if message.headers_len > 0 && !self.is_our_hub() {
            message = headers::without(&message, REQUEST_INFO, room).unwrap_or(message);
        }
        // The router has the peer's cluster from its profile.
        let course = Course::Publish(Passage { role: self.role, origin: b"", queues });
        Ok(Some(Inbound { account: self.grant.account, message, course }))
    }

    pub fn may_name(&self, subject: &[u8]) -> bool {
        self.fence.lets_in(subject) && self.rights.may_name(subject)
    }

    #[inline]
    pub fn accepts(&self, message: &Message, queue: Option<&[u8]>, world: &World) -> bool {
        self.fence.lets_out(bare(message.subject), world) && self.rights.may_send(message, queue)
    }

    #[inline]
    pub fn forward(&mut self, consignment: Consignment, to: &mut Outlet) -> bool {
        let Consignment { message, queues, publisher, .. } = consignment;
        let frame = Frame { queues, message: *message, ..Frame::default() };
        if !message.reply.is_empty() {
            self.rights.note_request(message.reply, to.world.now);
            if message.headers_len > 0 {
                let (aliases, mut room) = (&to.world.view.leaves.aliases, Vec::new());
                if let Some(message) = translated(message, aliases, &mut room) {
                    return self.send(&Frame { message, ..frame }, publisher, to);
                }
            }
        }
        self.send(&frame, publisher, to)
    }

    /// A server makes messages over `max_payload`, such as replies and trace events, and a route can
    /// bring them. The peer would close the link for one, and so lose everybody's messages.
    #[inline]
    fn send(&mut self, frame: &Frame, publisher: Origin, to: &mut Outlet) -> bool {
        if frame.message.body.len() <= to.wire.peer_payload_max() {
            return to.wire.send_frame(frame, publisher);
        }
        self.oversized += 1;
        if self.oversized.is_power_of_two() {
            tracing::warn!(
                "{} - A message of {} bytes on {} is over max_payload, and is not sent ({} so far)",
                to.wire,
                frame.message.body.len(),
                Quoted::from(frame.message.subject),
                self.oversized,
            );
        }
        false
    }

    pub fn advertise(&self, advert: Advert, to: &mut Outlet) {
        let Advert { queue, weight, .. } = advert;
        let pattern = advert.pattern.as_bytes();
        let is_told = if queue.is_none() && GATEWAY_REPLIES.contains(&pattern) {
            // With gateways it has been told of these, for good.
            to.world.policy.options.links.gateway.is_none()
        } else {
            is_between_servers(pattern, queue)
                || self.fence.lets_tell(pattern) && self.rights.may_tell(advert.pattern, queue)
        };
        if is_told {
            to.wire.send_interest(InterestLine { pattern, queue, weight, ..Default::default() });
        }
    }

    pub fn report(&self, report: &mut LinkReport, world: &World) {
        report.server_id.clone_from(&self.card.id);
        report.server_name.clone_from(&self.card.name);
        report.version.clone_from(&self.card.version);
        report.cluster.clone_from(&self.card.cluster);
        report.account = account_name(self.account(), world).into();
        report.is_configured = !self.was_accepted();
        report.is_spoke = self.role == Role::Spoke;
        report.is_isolated = self.is_isolated;
        report.grant = Some(self.grant.clone());
        report.permissions = self.rights.spec().cloned();
    }
}

/// A link's compression has been reconfigured. Only its level can change without a handshake.
pub fn recompress(ours: &Compression, may_start: bool, cx: &mut Context) -> Outcome {
    let current = cx.wire.compression();
    match ours {
        Compression::Fixed(_) | Compression::Auto(_) if current.starts_with("s2") => {
            cx.wire.compress(ours, current).map(drop).map_err(Fault::violation)
        }
        _ if !current.starts_with("s2") && (*ours == Compression::Off || !may_start) => Ok(()),
        _ => Err(Fault::new("Compression Changed")),
    }
}

/// One for each account, since a peer may join two of ours in one of its own without a loop.
fn loop_subject(account: AccountId, world: &World) -> String {
    let id = &world.identity.id;
    format!("{LOOP_PREFIX}{}{}", &id[id.len().saturating_sub(20)..], account.index())
}

/// Interest that no permission is asked about. A message for it still is.
fn is_between_servers(pattern: &[u8], queue: Option<&[u8]>) -> bool {
    queue.is_none()
        && (GATEWAY_REPLIES.contains(&pattern)
            || pattern.starts_with(LOOP_PREFIX.as_bytes()) && subject::is_literal(pattern))
}
