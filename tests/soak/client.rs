//! An async-nats connection that stays with one server, and repeats nothing by itself.
//!
//! It speaks JetStream in plain requests, since the history must tell a refusal from silence.

use std::time::Duration;

use async_nats::connection::State;
use async_nats::{ConnectOptions, Message, Subscriber};
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

use crate::cluster::Verdict;
use crate::network::address;

/// For an answer.
const WAIT: Duration = Duration::from_secs(3);
const PULL_EXPIRY: Duration = Duration::from_secs(1);

pub struct Client {
    pub server: usize,
    pub nats: async_nats::Client,
}

/// Each has an inbox of its own, so that a message can be traced to it.
pub struct Pull {
    inbox: Subscriber,
    left: usize,
}

pub struct Pulled {
    pub message: Message,
    pub seq: u64,
    pub consumer_seq: u64,
}

pub fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

impl Client {
    pub async fn connect(server: usize) -> Verdict<Self> {
        let options = ConnectOptions::new()
            .ignore_discovered_servers()
            .connection_timeout(WAIT)
            .request_timeout(Some(WAIT))
            .reconnect_delay_callback(|tries| Duration::from_millis(250 * tries.min(2) as u64));
        let nats = options.connect(address(server).to_string()).await;
        Ok(Self { server, nats: nats.map_err(|error| format!("s{server}: {error}"))? })
    }

    pub fn is_connected(&self) -> bool {
        self.nats.connection_state() == State::Connected
    }

    /// The answer, even if it is an error.
    pub async fn ask(&self, call: &str, request: Value) -> Verdict<Value> {
        let body = if request.is_null() { String::new() } else { request.to_string() };
        let answer = self.nats.request(format!("$JS.API.{call}"), body.into()).await;
        let answer = answer.map_err(|error| format!("{call}: {error}"))?;
        serde_json::from_slice(&answer.payload).map_err(|_| format!("{call}: {answer:?}"))
    }

    pub async fn call(&self, call: &str, request: Value) -> Verdict<Value> {
        let answer = self.ask(call, request).await?;
        if answer["error"].is_null() { Ok(answer) } else { Err(format!("{call}: {answer}")) }
    }

    pub async fn add_consumer(&self, stream: &str, name: &str, config: Value) -> Verdict<Value> {
        let request = json!({"stream_name": stream, "config": config});
        self.call(&format!("CONSUMER.CREATE.{stream}.{name}"), request).await
    }

    pub async fn pull(&self, stream: &str, consumer: &str, batch: usize) -> Pull {
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}");
        let request = json!({"batch": batch, "expires": nanos(PULL_EXPIRY)}).to_string();
        let reply = self.nats.new_inbox();
        let inbox = self.nats.subscribe(reply.clone()).await.unwrap();
        self.nats.publish_with_reply(subject, reply, request.into()).await.unwrap();
        Pull { inbox, left: batch }
    }
}

impl Pull {
    /// `None` once it is filled, has ended with a status, or has fallen silent.
    pub async fn next(&mut self) -> Option<Pulled> {
        self.left = self.left.checked_sub(1)?;
        let message = timeout(WAIT, self.inbox.next()).await.ok()??;
        let numbers = message.reply.as_ref()?.rsplit('.').skip(2).take(2);
        let numbers = Vec::from_iter(numbers.map(|it| it.parse().expect("an ack's subject")));
        Some(Pulled { message, consumer_seq: numbers[0], seq: numbers[1] })
    }
}

pub fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}
