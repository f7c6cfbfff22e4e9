//! What clients may and must have been sent.

use std::collections::{BTreeMap, BTreeSet};

use super::client::{Client, Subscription};
use crate::subject::overlap::contains;

#[derive(Debug, PartialEq)]
pub enum Violation {
    /// To one subscription, or to one queue group.
    Twice {
        number: usize,
        to: String,
    },
    OutOfOrder {
        number: usize,
        to: String,
    },
    Missed {
        number: usize,
        to: String,
    },
    Unanswered {
        from: usize,
        to: usize,
    },
    Copies {
        number: usize,
        server: usize,
        peer: String,
    },
    Leaked {
        server: usize,
        what: String,
    },
    NeverSettles,
}

fn subscriptions(clients: &[Client]) -> impl Iterator<Item = (String, &Subscription)> {
    clients.iter().flat_map(|client| {
        let name = |it: &Subscription| match it.queue {
            Some(queue) => format!("queue {queue}"),
            None => format!("{} on server {}", it.pattern, client.server),
        };
        client.subscriptions.iter().map(move |it| (name(it), it))
    })
}

/// What holds whatever the network does.
pub fn check_safety(clients: &[Client]) -> Result<(), Violation> {
    let mut served = BTreeSet::new();
    for ((to, subscription), place) in subscriptions(clients).zip(0..) {
        let mut latest = BTreeMap::new();
        for delivery in &subscription.received {
            let number = delivery.number;
            if !served.insert((number, subscription.queue.ok_or(place))) {
                return Err(Violation::Twice { number, to });
            }
            // A group's message may go a longer way round than the next.
            let before = latest.insert(delivery.publisher, number);
            if subscription.queue.is_none() && before > Some(number) {
                return Err(Violation::OutOfOrder { number, to });
            }
        }
    }
    Ok(())
}

/// For a message published while the network was whole and nobody subscribed or left.
pub fn check_delivery(clients: &[Client], subject: &str, number: usize) -> Result<(), Violation> {
    let has_it = |it: &Subscription| it.received.iter().any(|delivery| delivery.number == number);
    let is_due =
        |it: &Subscription| it.is_live && contains(it.pattern.as_bytes(), subject.as_bytes());
    for (to, subscription) in subscriptions(clients).filter(|(_, it)| is_due(it)) {
        let mut group = subscriptions(clients).filter(|(_, it)| it.queue == subscription.queue);
        if !(has_it(subscription) || subscription.queue.is_some() && group.any(|it| has_it(it.1))) {
            return Err(Violation::Missed { number, to });
        }
    }
    Ok(())
}
