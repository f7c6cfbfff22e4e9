//! A device's filters, as subscriptions in the router.
//!
//! A filter is its subscription's sid. One that ends in `/#` has a second, for the level above.

use midge_shards::SocketId;

use crate::client::Dispatch;
use crate::client::clients::client;
use crate::mqtt::exchange::Subscription;
use crate::mqtt::topic::{self, Filter};
use crate::mqtt::{Reason, Terms};
use crate::protocol::{ClientError, Interest, Quoted};
use crate::routing::{Owner, Sid, Subscriber};
use crate::subject::Pattern;

/// No filter holds a space, so the second is nobody's first.
fn sids(filter: &str) -> [Sid; 2] {
    [Sid::from_slice(filter.as_bytes()), filter.bytes().chain(*b" parent").collect()]
}

impl Dispatch {
    /// Makes a subscription live. Returns the terms of any that it replaces, or logs why it cannot.
    pub(in crate::client) fn subscribe_device(
        &mut self,
        socket: SocketId,
        subscription: &Subscription,
    ) -> Result<Option<Terms>, Reason> {
        let text = &subscription.filter;
        let filter = Filter::parse(text).map_err(|fault| {
            let (client, text) = (self.clients.client(socket), Quoted::from(text.as_bytes()));
            tracing::error!("{client} - Invalid topic filter {text}: {fault}");
            fault.reason
        })?;
        let terms = Terms::new(subscription, &filter);
        if let Some(replaced) = self.set_terms(socket, text, terms) {
            return Ok(Some(replaced));
        }
        self.add_filter(socket, text, &filter, terms).map(|()| None).map_err(|error| {
            self.unsubscribe_device(socket, text);
            self.clients.fail(socket, &error);
            match error {
                ClientError::TooManySubscriptions => Reason::QUOTA_EXCEEDED,
                ClientError::SubscribeDenied(_) => Reason::NOT_AUTHORIZED,
                _ => Reason::FILTER_INVALID,
            }
        })
    }

    fn add_filter(
        &mut self,
        socket: SocketId,
        text: &str,
        filter: &Filter,
        terms: Terms,
    ) -> Result<(), ClientError> {
        let queue = filter.queue.as_deref();
        let denied = || ClientError::SubscribeDenied(Interest::new(&filter.pattern, queue));
        let grant = self.clients.client(socket).standing.grant().cloned().ok_or_else(denied)?;
        if topic::is_reserved(&filter.pattern) {
            return Err(denied());
        }
        let fits = text.len().max(filter.pattern.len()) <= self.clients.limits.max_control_line;
        for (subject, sid) in filter.patterns().zip(sids(text)) {
            self.clients.check_subscription(socket, &grant, subject, queue)?;
            let pattern = Pattern::parse(subject).filter(|_| fits);
            let pattern = pattern.ok_or_else(|| ClientError::InvalidSubject(subject.into()))?;
            let subscriber = Subscriber {
                owner: Owner::Device(socket, terms),
                sid: sid.clone(),
                account: grant.account,
                queue: queue.map(Box::from),
                is_filtered: grant
                    .permissions
                    .as_ref()
                    .is_some_and(|it| it.filters(subject, queue)),
            };
            let id = self.router.subscribe(subscriber, pattern);
            self.clients.client(socket).subscriptions.insert(sid, id);
        }
        Ok(())
    }

    /// Returns those that it had, or does nothing if the device has no such filter.
    pub(super) fn set_terms(
        &mut self,
        socket: SocketId,
        filter: &str,
        new: Terms,
    ) -> Option<Terms> {
        let subscriptions = &client(&mut self.clients.slots, socket.slot).subscriptions;
        let mut replaced = None;
        for &id in sids(filter).iter().filter_map(|sid| subscriptions.get(sid)) {
            if let Owner::Device(_, terms) = &mut self.router.subscription(id).0.owner {
                replaced = Some(std::mem::replace(terms, new));
            }
        }
        replaced
    }

    /// Returns whether it had the filter.
    pub(in crate::client) fn unsubscribe_device(&mut self, socket: SocketId, filter: &str) -> bool {
        if filter.contains(' ') {
            return false;
        }
        let subscriptions = &mut client(&mut self.clients.slots, socket.slot).subscriptions;
        let ids = sids(filter).map(|sid| subscriptions.swap_remove(&sid));
        ids.iter().flatten().for_each(|&id| self.router.unsubscribe(id));
        ids[0].is_some()
    }
}
