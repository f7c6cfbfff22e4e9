//! async-nats.

use async_nats::{Client, ConnectOptions, HeaderMap, Message, RequestErrorKind, Subscriber};
use futures_util::{FutureExt, StreamExt};

use super::at_each_shard_count;
use crate::support::{MIB, PATIENCE, Server, pattern};

/// Gives `check` three connections, so that its messages cross shards.
fn with_clients(check: impl AsyncFn([Client; 3])) {
    at_each_shard_count(|server| {
        let connect = || connect(server);
        in_time(async { check([connect().await, connect().await, connect().await]).await });
    });
}

pub async fn connect(server: &Server) -> Client {
    let options = ConnectOptions::new().connection_timeout(PATIENCE).request_timeout(None);
    options.connect(server.url()).await.unwrap()
}

pub fn in_time(run: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(PATIENCE, run).await }).expect("in time");
}

/// A round trip for each client in turn. The library's `flush` only empties its own buffer.
async fn sync<const N: usize>(clients: [&Client; N]) {
    for client in clients {
        let inbox = client.new_inbox();
        let mut echo = client.subscribe(inbox.clone()).await.unwrap();
        client.publish(inbox, "".into()).await.unwrap();
        echo.next().await.unwrap();
    }
}

async fn subscribe(client: &Client, subject: &'static str) -> Subscriber {
    let subscriber = client.subscribe(subject).await.unwrap();
    sync([client]).await;
    subscriber
}

async fn publish(client: &Client, subject: &'static str, payloads: &[String]) {
    for payload in payloads {
        client.publish(subject, payload.clone().into()).await.unwrap();
    }
}

/// The payloads that have arrived so far.
fn received(subscriber: &mut Subscriber) -> Vec<String> {
    let next = || tokio::task::unconstrained(subscriber.next()).now_or_never().flatten();
    std::iter::from_fn(next).map(text).collect()
}

fn text(message: Message) -> String {
    String::from_utf8(message.payload.into()).unwrap()
}

fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{number:03}")).collect()
}

#[test]
fn publish_and_subscribe() {
    with_clients(async |[a, b, c]| {
        let subscribers = [subscribe(&a, "news").await, subscribe(&b, "news").await];
        publish(&c, "news", &numbers(500)).await;
        sync([&c, &a, &b]).await;
        for mut subscriber in subscribers {
            assert_eq!(received(&mut subscriber), numbers(500));
        }
    });
}

#[test]
fn wildcards() {
    with_clients(async |[a, b, c]| {
        let (mut star, mut tail) = (subscribe(&a, "w.*.end").await, subscribe(&b, "w.>").await);
        for subject in ["w", "w.x", "w.x.end", "w.x.y.end"] {
            c.publish(subject, subject.into()).await.unwrap();
        }
        sync([&c, &a, &b]).await;
        assert_eq!(received(&mut star), ["w.x.end"]);
        assert_eq!(received(&mut tail), ["w.x", "w.x.end", "w.x.y.end"]);
    });
}

#[test]
fn queue_groups() {
    with_clients(async |[a, b, c]| {
        let mut first = a.queue_subscribe("jobs", "workers".into()).await.unwrap();
        let mut second = b.queue_subscribe("jobs", "workers".into()).await.unwrap();
        sync([&a, &b]).await;
        publish(&c, "jobs", &numbers(200)).await;
        sync([&c, &a, &b]).await;
        let shares = [received(&mut first), received(&mut second)];
        assert!(shares.iter().all(|share| !share.is_empty()));
        let mut all = shares.concat();
        all.sort();
        assert_eq!(all, numbers(200));
    });
}

#[test]
fn headers() {
    with_clients(async |[a, b, _]| {
        let mut subscriber = subscribe(&a, "headed").await;
        let mut headers = HeaderMap::new();
        headers.append("Colour", "red");
        headers.append("Colour", "green");
        b.publish_with_headers("headed", headers.clone(), "body".into()).await.unwrap();
        let message = subscriber.next().await.unwrap();
        assert_eq!((message.headers, message.payload), (Some(headers), "body".into()));
    });
}

#[test]
fn request_and_reply() {
    with_clients(async |[a, b, _]| {
        let mut requests = subscribe(&a, "echo").await;
        tokio::spawn(async move {
            while let Some(request) = requests.next().await {
                let inbox = request.reply.clone().unwrap();
                a.publish(inbox, format!("re: {}", text(request)).into()).await.unwrap();
            }
        });
        for number in numbers(100) {
            let reply = b.request("echo", number.clone().into()).await.unwrap();
            assert_eq!(text(reply), format!("re: {number}"));
        }
    });
}

#[test]
fn no_responders() {
    with_clients(async |[a, _, _]| {
        let error = a.request("nobody", "".into()).await.unwrap_err();
        assert_eq!(error.kind(), RequestErrorKind::NoResponders);
    });
}

#[test]
fn auto_unsubscribe() {
    with_clients(async |[a, b, _]| {
        let mut subscriber = subscribe(&a, "limited").await;
        subscriber.unsubscribe_after(3).await.unwrap();
        sync([&a]).await;
        publish(&b, "limited", &numbers(10)).await;
        assert_eq!(subscriber.by_ref().map(text).collect::<Vec<_>>().await, numbers(3));
    });
}

#[test]
fn large_payload() {
    with_clients(async |[a, b, _]| {
        let mut subscriber = subscribe(&a, "large").await;
        assert_eq!(b.server_info().max_payload, MIB);
        b.publish("large", pattern(MIB).into()).await.unwrap();
        assert!(subscriber.next().await.unwrap().payload == pattern(MIB));
    });
}

#[test]
fn drain() {
    with_clients(async |[a, b, _]| {
        let mut subscriber = subscribe(&a, "drained").await;
        publish(&b, "drained", &numbers(500)).await;
        // This library's drain does not wait for the server, so let the messages arrive first.
        sync([&b, &a]).await;
        subscriber.drain().await.unwrap();
        sync([&a]).await;
        assert_eq!(subscriber.map(text).collect::<Vec<_>>().await, numbers(500));
    });
}
