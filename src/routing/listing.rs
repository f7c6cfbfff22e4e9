//! The clients' subscriptions, as monitoring reads them.

use midge_shards::SocketId;

use super::{Router, Subscriber, SubscriptionId};

pub struct Listed<'a> {
    pub socket: SocketId,
    pub subscriber: &'a Subscriber,
    pub pattern: &'a [u8],
    pub delivered: u64,
    pub max: Option<u64>,
}

/// How many subscriptions an account's clients have ever made and ended on this shard.
#[derive(Clone, Copy, Default)]
pub struct Churn {
    pub subscribed: u64,
    pub unsubscribed: u64,
}

impl Router {
    /// Every subscription has a place below this, which it keeps for as long as it lasts.
    pub fn places(&self) -> usize {
        self.subscriptions.capacity()
    }

    /// `None` unless a client's subscription is there.
    pub fn listed_at(&self, place: usize) -> Option<Listed<'_>> {
        let subscription = self.subscriptions.get(place)?;
        let subscriber = &subscription.subscriber;
        let socket = subscriber.owner.client()?;
        let index = &self.tables[subscriber.account.index()].index;
        Some(Listed {
            socket,
            subscriber,
            pattern: index.pattern(subscription.entry).as_bytes(),
            delivered: subscription.delivered,
            max: Some(subscription.max).filter(|&max| max != u64::MAX),
        })
    }

    pub fn listed(&self, id: SubscriptionId) -> Option<Listed<'_>> {
        self.listed_at(id.0 as usize)
    }

    /// By the account's index. `None` from the first that has no table yet.
    pub fn churn(&self, account: usize) -> Option<Churn> {
        self.tables.get(account).map(|table| table.churn)
    }
}
