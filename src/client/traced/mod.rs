//! Follows a traced message through a shard: where its trace begins, goes on and ends.

mod witness;

use std::sync::Arc;

use midge_shards::Instant;
use tracing::{debug, error};

use super::greeting::account_name;
use super::{Clients, Dispatch};
use crate::accounts::AccountId;
use crate::jetstream::Verdict;
use crate::links::Inbound;
use crate::protocol::{Message, Quoted};
use crate::routing::{Crossing, Origin};
use crate::subject;
use crate::system::ServerInfo;
use crate::trace::{self, Kind, Leg, Party, Request, Step, Trace, Trail};
pub(super) use witness::Routing;
use witness::Witness;

#[derive(Default)]
pub struct Traces {
    /// While a traced message is being routed from this shard.
    pub(super) trail: Option<Box<Trail>>,
    /// Those that await a stream's verdict, by ticket. They end with JetStream's turn.
    judged: Vec<Leg>,
}

/// What becomes of a message whose headers may ask for a trace.
pub(super) enum Opening<'a> {
    /// The shard's trail is set.
    Traced {
        is_only: bool,
    },
    Ordinary,
    /// It goes on, marked so that no other server traces it either.
    Disabled,
    /// It was only to be traced, and cannot be.
    Void,
    /// Its sender may not publish to this destination.
    Denied(&'a [u8]),
}

impl Dispatch {
    #[inline]
    pub(super) fn is_trace_asked(&self, account: AccountId, message: &Message) -> bool {
        let accounts = &self.clients.policy.accounts;
        let heeds_parents = || accounts.get(account).is_some_and(|it| it.trace.is_some());
        message.headers_len > 0 && trace::is_asked(message, heeds_parents)
    }

    pub(super) fn open_trace<'a>(
        &mut self,
        account: AccountId,
        message: &Message<'a>,
        from: Party,
        mut may_publish: impl FnMut(&mut Clients, &[u8]) -> bool,
    ) -> Opening<'a> {
        let (policy, clients) = (self.clients.policy.clone(), &mut self.clients);
        let mut may_name = |subject: &[u8]| {
            !subject::is_gateways_own(subject)
                && !subject::is_rafts_own(subject)
                && may_publish(clients, subject)
        };
        if let Some(denied) = trace::destinations(message).find(|it| !may_name(it)) {
            return Opening::Denied(denied);
        }
        // A border puts malformed headers right, and the next server would then take a destination
        // that we could not read for a subject of the other account.
        let untraced = || match trace::destinations(message).next() {
            Some(_) => Opening::Disabled,
            None => Opening::Ordinary,
        };
        let Some(mut request) = Request::read(message) else { return untraced() };
        if request.destination.is_empty() {
            let Some(own) = policy.accounts.get(account).and_then(|it| it.trace.as_ref()) else {
                return untraced();
            };
            request.destination = own.destination.as_bytes();
            // The first server samples for all.
            let is_sampled = from.kind != Kind::Client || self.random.u8(..100) < own.percent;
            if !is_sampled || !may_name(request.destination) {
                return Opening::Disabled;
            }
        }
        let Request { destination, is_only, is_astray, .. } = request;
        let is_subject = subject::is_literal(destination)
            && !destination.iter().any(u8::is_ascii_whitespace)
            && destination.len() <= clients.limits.max_control_line;
        if !is_subject || is_astray {
            debug!("cid:{} - Cannot send a trace to {}", from.cid, Quoted::from(destination));
            return if is_only { Opening::Void } else { Opening::Disabled };
        }
        let (name, time) = (account_name(&policy, account), clients.wall_clock);
        clients.traces.trail = Some(Box::new(Trail {
            trace: Arc::new(Trace::new((account, name), message, &request, from, time)),
            scope: Some((account, destination.into())),
            is_linked: self.router.is_linked(),
            is_wanted: false,
            time,
        }));
        Opening::Traced { is_only }
    }

    /// Returns whether anyone wanted the message.
    pub(super) fn close_trace(&mut self, refusal: Option<String>) -> bool {
        let Some(trail) = self.clients.traces.trail.take() else { return false };
        refusal.into_iter().for_each(|error| trail.trace.refuse(error));
        self.end_leg(trail.trace);
        trail.is_wanted
    }

    /// A peer may have let the message in under other rules than ours, so a destination that we
    /// deny costs it its trace and no more.
    #[inline(never)]
    pub(super) fn let_in_traced(&mut self, origin: Origin, inbound: &Inbound) {
        let Inbound { account, ref message, course } = *inbound;
        let Some((from, _)) = self.clients.links.party(origin.socket) else { return };
        let cid = from.cid;
        let may_publish =
            |clients: &mut Clients, subject: &[u8]| clients.links.may_name(origin.socket, subject);
        let (max_payload, mut room) = (self.clients.limits.max_payload, Vec::new());
        let message = match self.open_trace(account, message, from, may_publish) {
            Opening::Traced { is_only: true } => Message { reply: b"", ..*message },
            Opening::Traced { .. } | Opening::Ordinary => *message,
            Opening::Disabled => trace::disabled(message, max_payload, &mut room),
            Opening::Void => return,
            Opening::Denied(subject) => {
                error!("cid:{cid} - Publish Violation - Subject {}", Quoted::from(subject));
                if Request::read(message).is_some_and(|request| request.is_only) {
                    return;
                }
                trace::disabled(message, max_payload, &mut room)
            }
        };
        self.send_on_course(origin, &Inbound { account, message, course });
        self.close_trace(None);
    }

    /// Delivers the messages of a batch in which some are traced.
    #[inline(never)]
    pub fn deliver_traced(&mut self, batch: &mut Crossing, cutoff: Instant) {
        let mut legs = batch.take_legs().into_iter().peekable();
        for (place, carried) in batch.messages().enumerate() {
            if let Some((_, leg)) = legs.next_if(|(traced, _)| *traced == place) {
                let (_, account, message, _) = carried;
                let (clients, router) = (&mut self.clients, &mut self.router);
                Witness::watch(clients, router, &leg, account, &message, |router, witness| {
                    router.deliver(carried, cutoff, witness);
                });
                self.end_leg(leg.trace);
            } else {
                self.router.deliver(carried, cutoff, &mut self.clients);
            }
            self.pass_replies();
        }
    }

    pub fn note_verdict(&mut self, ticket: u32, verdict: Verdict) {
        let Verdict { stream, subject, is_unwanted: nointerest, error } = verdict;
        let subject = &String::from_utf8_lossy(subject);
        if let Some(leg) = self.clients.traces.judged.get(ticket as usize) {
            let step = Step::Stream { stream, subject, nointerest, error };
            leg.trace.note(&step, self.clients.wall_clock);
        }
    }

    /// JetStream has had its turn. A stream that gave no verdict did not take the message.
    #[inline]
    pub fn end_judged_traces(&mut self) {
        if !self.clients.traces.judged.is_empty() {
            for leg in std::mem::take(&mut self.clients.traces.judged) {
                self.end_leg(leg.trace);
            }
        }
    }

    fn end_leg(&mut self, trace: Arc<Trace>) {
        let Some(trace) = Arc::into_inner(trace) else { return };
        let Clients { policy, identity, wall_clock, .. } = &self.clients;
        let server = ServerInfo::new(identity, &policy.options, &policy.cluster, *wall_clock);
        let event = trace.into_event(server);
        self.post(&event);
    }
}
