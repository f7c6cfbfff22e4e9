//! Judges a history by what one server with one list of subscriptions could have done.
//!
//! Where two operations raced, either order is right. So for a subscription and a message the
//! model says that delivery must happen, must not, or may.

use std::collections::{BTreeMap, BTreeSet};

use super::actor::STEADY_QUEUE;
use super::history::{Action, Delivery, History, OpId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    Missed(Delivery),
    Unwanted(Delivery),
    Repeated(Delivery),
    /// The subscription had messages from the same publisher on both sides of this one.
    Gap(Delivery),
    Overtook {
        early: OpId,
        late: OpId,
        at_client: usize,
    },
    QueueMissed {
        message: OpId,
        queue: &'static str,
    },
    QueueRepeated {
        message: OpId,
        queue: &'static str,
    },
    FalseNoResponders(OpId),
    MissingNoResponders(OpId),
    /// Everyone is asleep, and a client is still owed an answer.
    Stuck {
        client: usize,
    },
    NeverSettles,
    LeftBehind {
        shard: usize,
    },
}

impl Violation {
    pub fn is_about_order(self) -> bool {
        !matches!(self, Self::Stuck { .. } | Self::NeverSettles | Self::LeftBehind { .. })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Due {
    Must,
    May,
    MustNot,
}

struct Subscription {
    id: OpId,
    pattern: &'static str,
    queue: Option<&'static str>,
    end: Option<OpId>,
    /// The UNSUB that gave it a maximum, and that maximum.
    limit: Option<(OpId, usize)>,
    received: Vec<OpId>,
    /// Its client did not read all that it was sent.
    is_lossy: bool,
}

pub fn check(history: &History) -> Result<(), Violation> {
    let subscriptions = subscriptions(history);
    let messages: Vec<_> = (history.ops())
        .filter_map(|(id, action)| match *action {
            Action::Publish { subject, is_request } => Some((id, subject, is_request)),
            _ => None,
        })
        .collect();
    for subscription in &subscriptions {
        check_subscription(history, subscription, &messages)?;
    }
    for &(message, subject, is_request) in &messages {
        let dues: Vec<_> = (subscriptions.iter())
            .map(|subscription| (subscription, due(history, subscription, message, subject)))
            .filter(|(_, due)| *due != Due::MustNot)
            .collect();
        check_queues(history, message, &dues)?;
        if is_request {
            check_no_responders(history, message, &dues)?;
        }
    }
    check_order(history)
}

fn subscriptions(history: &History) -> Vec<Subscription> {
    let mut subscriptions = BTreeMap::new();
    for (id, action) in history.ops() {
        let record = &history.clients[id.client];
        match *action {
            Action::Subscribe { pattern, queue } => {
                let own = record.deliveries.iter().filter(|delivery| delivery.subscription == id);
                let received = own.map(|delivery| delivery.message).collect();
                let is_lossy = record.vanished || record.cut_off;
                let new =
                    Subscription { id, pattern, queue, end: None, limit: None, received, is_lossy };
                subscriptions.insert(id, new);
            }
            Action::Unsubscribe { subscription, max } => {
                let subscription = subscriptions.get_mut(&subscription).unwrap();
                match max {
                    0 => subscription.end = Some(id),
                    _ => subscription.limit = Some((id, max)),
                }
            }
            Action::Close => {
                let own = subscriptions.values_mut().filter(|own| own.id.client == id.client);
                own.for_each(|subscription| _ = subscription.end.get_or_insert(id));
            }
            Action::Publish { .. } | Action::Ping => {}
        }
    }
    subscriptions.into_values().collect()
}

fn matches(pattern: &str, subject: &str) -> bool {
    let mut pairs = pattern.split('.').zip(subject.split('.'));
    pairs.all(|(wanted, token)| wanted == token || wanted == "*" || wanted == ">")
}

fn due(history: &History, subscription: &Subscription, message: OpId, subject: &str) -> Due {
    let Subscription { id, end, limit, .. } = *subscription;
    let publisher = &history.clients[message.client];
    if !matches(subscription.pattern, subject)
        || id.client == message.client && !publisher.echo
        || history.precedes(message, id)
        || end.is_some_and(|end| history.precedes(end, message))
    {
        return Due::MustNot;
    }
    let may_be_spent = limit.is_some_and(|(_, max)| subscription.received.len() >= max);
    let is_certain = history.precedes(id, message)
        && end.is_none_or(|end| history.precedes(message, end))
        && !(may_be_spent || subscription.is_lossy || publisher.cut_off);
    if is_certain { Due::Must } else { Due::May }
}

fn check_subscription(
    history: &History,
    subscription: &Subscription,
    messages: &[(OpId, &str, bool)],
) -> Result<(), Violation> {
    // The message that it missed after having had one from the same publisher.
    let (mut last_received, mut skipped): (Option<OpId>, Option<Delivery>) = (None, None);
    for &(message, subject, _) in messages {
        let delivery = Delivery { subscription: subscription.id, message };
        let mut places = (0..).zip(&subscription.received).filter(|(_, got)| **got == message);
        let place = places.next().map(|(place, _)| place);
        let is_over_limit =
            |(unsubscribe, max)| place >= Some(max) && history.precedes(unsubscribe, message);
        let is_plain = subscription.queue.is_none();
        match (due(history, subscription, message, subject), place) {
            _ if places.next().is_some() => return Err(Violation::Repeated(delivery)),
            _ if subscription.limit.is_some_and(is_over_limit) => {
                return Err(Violation::Unwanted(delivery));
            }
            // A queue's message may be passed on late, and so reach a member who joined after it.
            (Due::MustNot, Some(_)) if is_plain || !history.precedes(message, subscription.id) => {
                return Err(Violation::Unwanted(delivery));
            }
            (Due::Must, None) if is_plain => return Err(Violation::Missed(delivery)),
            (Due::May, None) if last_received.is_some_and(|last| last.client == message.client) => {
                skipped = Some(delivery);
            }
            (_, Some(_)) => {
                if let Some(gap) =
                    skipped.filter(|gap| is_plain && gap.message.client == message.client)
                {
                    return Err(Violation::Gap(gap));
                }
                last_received = Some(message);
            }
            _ => {}
        }
    }
    Ok(())
}

fn check_queues(
    history: &History,
    message: OpId,
    dues: &[(&Subscription, Due)],
) -> Result<(), Violation> {
    let queues: BTreeSet<_> =
        dues.iter().filter_map(|(subscription, _)| subscription.queue).collect();
    for queue in queues {
        let in_group = |id| matches!(history.op(id).action, Action::Subscribe { queue: Some(name), .. } if name == queue);
        let deliveries = history.clients.iter().flat_map(|record| &record.deliveries);
        let count =
            deliveries.filter(|got| got.message == message && in_group(got.subscription)).count();
        let mut members = dues.iter().filter(|(member, _)| member.queue == Some(queue));
        // One who stays to the end of the run, when everything has been delivered.
        let has_stayer = members.any(|(member, due)| *due == Due::Must && member.end.is_none());
        let may_be_lost = history.ops().any(|(id, _)| {
            in_group(id)
                && (history.clients[id.client].vanished || history.clients[id.client].cut_off)
        });
        match count {
            0 if has_stayer && !may_be_lost => {
                return Err(Violation::QueueMissed { message, queue });
            }
            0 | 1 => {}
            _ => return Err(Violation::QueueRepeated { message, queue }),
        }
    }
    Ok(())
}

fn check_no_responders(
    history: &History,
    request: OpId,
    dues: &[(&Subscription, Due)],
) -> Result<(), Violation> {
    let requester = &history.clients[request.client];
    let has_responder = |(subscription, due): &(&Subscription, Due)| {
        *due == Due::Must || subscription.received.contains(&request)
    };
    match requester.unanswerable.contains(&request) {
        true if dues.iter().any(has_responder) => Err(Violation::FalseNoResponders(request)),
        false if dues.is_empty() && !requester.vanished && !requester.cut_off => {
            Err(Violation::MissingNoResponders(request))
        }
        _ => Ok(()),
    }
}

fn check_order(history: &History) -> Result<(), Violation> {
    let keeps_order = |delivery: &&Delivery| {
        let action = &history.op(delivery.subscription).action;
        matches!(action, Action::Subscribe { queue: None | Some(STEADY_QUEUE), .. })
    };
    for (at_client, record) in history.clients.iter().enumerate() {
        let messages: Vec<_> =
            record.deliveries.iter().filter(keeps_order).map(|got| got.message).collect();
        for (place, &late) in messages.iter().enumerate() {
            if let Some(&early) =
                messages[place + 1..].iter().find(|&&early| history.precedes(early, late))
            {
                return Err(Violation::Overtook { early, late, at_client });
            }
        }
    }
    Ok(())
}
