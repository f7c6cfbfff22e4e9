//! The rest of a shard, as the store sees it.

use midge_shards::{Instant, SocketId};

use super::calls::{Asker, Call};
use super::session::Step;
use super::site::Site;
use crate::accounts::AccountId;
use crate::auth::exchange::Letter;
use crate::jetstream::is_answerer;
use crate::mqtt::exchange::Devices;
use crate::mqtt::headers::Marks;
use crate::options::MqttOptions;
use crate::protocol::Message;
use crate::routing::{Origin, Subscriber, SubscriptionId};

/// The queue group of a shared subscription's members.
pub const MEMBERS: &str = "members";

/// What one of the store's subscriptions is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    Answers,
    /// Word from the next connection that wants a session.
    Holder,
    /// A session's own consumer.
    Feed,
    /// A shared subscription's consumer.
    Share,
    /// Retained messages as they are published.
    Retained,
}

impl Port {
    const ALL: [Self; 5] = [Self::Answers, Self::Holder, Self::Feed, Self::Share, Self::Retained];
}

/// One of the store's subscriptions.
#[must_use]
pub struct Tap(pub Option<SubscriptionId>);

/// What has come for the store since its last turn.
#[derive(Default)]
pub struct Inbox(pub(super) Vec<(SocketId, Port, Letter)>);

impl Inbox {
    /// Returns whether that counts as a delivery.
    pub fn add(&mut self, socket: SocketId, to: &Subscriber, it: &Message, from: Origin) -> bool {
        let port = Port::ALL[usize::from(to.sid[0])];
        let message = match port {
            Port::Answers => *it,
            // Whoever asks JetStream something chooses the subject of its answer.
            _ if is_answerer(from.socket) => return false,
            Port::Retained => {
                self.add_retained(socket, to.account, it);
                return false;
            }
            Port::Holder | Port::Feed | Port::Share => *it,
        };
        self.0.push((socket, port, Letter::new(to.account, &message)));
        true
    }

    /// Only its subject and its QoS, and once for all of a session's filters that follow each other.
    fn add_retained(&mut self, socket: SocketId, account: AccountId, message: &Message) {
        let Marks { qos, retain, .. } = Marks::of(message);
        let is_repeat = self.0.last().is_some_and(|(to, port, last)| {
            (*to, *port) == (socket, Port::Retained)
                && last.subject == message.subject
                && last.body == [qos as u8]
        });
        if retain && !is_repeat {
            let letter = Letter::plain(account, message.subject, vec![qos as u8]);
            self.0.push((socket, Port::Retained, letter));
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

pub trait Host: Devices {
    /// What it gets is put in the [`Inbox`].
    fn subscribe(&mut self, to: SocketId, port: Port, account: AccountId, pattern: &str) -> Tap;
    fn unsubscribe(&mut self, tap: Tap);
    /// As a client of the account would. Returns whether anyone wanted it.
    fn publish(&mut self, account: AccountId, message: &Message) -> bool;
    /// Whether anyone, anywhere, subscribes to exactly this.
    fn is_heard(&mut self, account: AccountId, subject: &str) -> bool;
    fn random(&mut self) -> u64;
}

/// What holds for all sessions in one turn.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub now: Instant,
    /// Both in milliseconds since 1970.
    pub time: i64,
    pub started: i64,
    /// Empty if it has none that outlasts a restart.
    pub server_name: &'a str,
    pub options: &'a MqttOptions,
}

/// What one session acts through.
pub struct Context<'a> {
    pub socket: SocketId,
    pub host: &'a mut dyn Host,
    pub site: &'a mut Site,
    pub at: Moment<'a>,
}

impl Context<'_> {
    /// The session hears of the outcome under `step`, if it is still there.
    pub fn ask(&mut self, step: Step, call: Call) {
        self.site.calls.push(Asker::Session(self.socket, step), call, self.at.now);
    }

    /// Publishes, and expects no answer.
    pub fn tell(&mut self, subject: &[u8], body: &[u8]) {
        self.host.publish(self.site.account, &Message { subject, body, ..Message::default() });
    }

    pub fn listen(&mut self, port: Port, pattern: &str) -> Tap {
        self.host.subscribe(self.socket, port, self.site.account, pattern)
    }

    pub fn hang_up(&mut self, tap: &mut Option<Tap>) {
        if let Some(tap) = tap.take() {
            self.host.unsubscribe(tap);
        }
    }
}
