//! Core NATS: a subscriber and a member of a queue group on each server, and clients that come and go.

use std::sync::atomic::Ordering;

use async_nats::Message;
use futures_util::StreamExt;

use super::Crew;
use crate::client::Client;
use crate::cluster::SERVERS;
use crate::history::{Receipt, Receiver, Time};
use crate::streams::{identify, payload};

impl Crew {
    /// For ever.
    pub(super) async fn listen(&self, client: &Client) {
        let mut news = client.nats.subscribe("news.>").await.unwrap();
        let mut requests = client.nats.queue_subscribe("echo", "echoes".into()).await.unwrap();
        let hearing = |from: &str| format!("hearing s{from} on s{}", client.server);
        (0..SERVERS).for_each(|from| self.succeed(hearing(&from.to_string()), Time::ZERO));
        loop {
            tokio::select! {
                Some(message) = news.next() => {
                    self.receive(Receiver::Subscriber(client.server), &message);
                    let from = message.subject.split('.').nth(1).unwrap();
                    self.succeed(hearing(from), self.recorder().now());
                }
                Some(message) = requests.next() => {
                    self.receive(Receiver::QueueGroup, &message);
                    client.nats.publish(message.reply.unwrap(), message.payload).await.unwrap();
                }
            }
        }
    }

    pub(super) async fn broadcast(&self, client: &Client) -> Option<()> {
        // Order is promised for one connection only.
        let connection = client.nats.statistics().connects.load(Ordering::Relaxed);
        for _ in 0..=self.below(3) {
            let subject = format!("news.{}.{connection}", client.server);
            client.nats.publish(subject, payload(self.new_id()).into()).await.ok()?;
        }
        Some(())
    }

    pub(super) async fn request(&self, client: &Client) -> Option<()> {
        let id = self.new_id();
        let answer = client.nats.request("echo", payload(id).into()).await.ok()?;
        self.receive(Receiver::Sender(id), &answer);
        Some(())
    }

    /// Its subjects are never used again, so whatever a server keeps of them adds up.
    pub(super) async fn visit(&self, server: usize) -> Option<()> {
        let visitor = Client::connect(server).await.ok()?;
        self.recorder().history().visits += 1;
        let subject = format!("visitors.{}.*", self.new_id());
        let _subscription = visitor.nats.subscribe(subject).await.ok()?;
        self.request(&visitor).await
    }

    fn receive(&self, receiver: Receiver, message: &Message) {
        let (subject, id) = (message.subject.to_string(), identify(&message.payload));
        self.recorder().history().receipts.push(Receipt { receiver, subject, id });
    }
}
