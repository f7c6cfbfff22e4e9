//! A cluster of nats-server becomes one of midge while its clients keep working.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use async_nats::{Client, ConnectOptions};
use futures_util::StreamExt;
use tokio::time::sleep;

use super::*;
use crate::support::PATIENCE;

/// What the clients have done, each of which began on a server of its own.
#[derive(Default)]
struct Progress {
    /// By subscriber and publisher, the numbers that have come.
    heard: Mutex<[[Vec<usize>; 3]; 3]>,
    /// By requester and responder.
    answers: [[AtomicUsize; 3]; 3],
    /// The server that each is on.
    homes: Mutex<[String; 3]>,
    is_over: AtomicBool,
}

impl Progress {
    fn counts(&self) -> Vec<usize> {
        let heard = self.heard.lock().unwrap();
        let answers = self.answers.iter().flatten().map(|count| count.load(Ordering::Relaxed));
        heard.iter().flatten().map(Vec::len).chain(answers).collect()
    }

    /// Waits until every client has heard from every other, and has been answered by it.
    #[track_caller]
    fn expect_more(&self) {
        let before = self.counts();
        eventually("messages and answers between all clients", || {
            self.counts().iter().zip(&before).all(|(now, before)| *now >= before + 10)
        });
    }
}

/// It is given one URL, so it can reconnect only by those that it learns.
async fn work(own: usize, url: String, progress: Arc<Progress>) {
    let options = ConnectOptions::new().connection_timeout(PATIENCE);
    let client = options.request_timeout(Some(Duration::from_secs(1))).connect(url).await.unwrap();
    let mut inbox = client.subscribe("news.*").await.unwrap();
    let mut calls = client.queue_subscribe(format!("echo.{own}"), "q".into()).await.unwrap();
    let (responder, listener) = (client.clone(), progress.clone());
    tokio::spawn(async move {
        while let Some(call) = calls.next().await {
            responder.publish(call.reply.unwrap(), call.payload).await.unwrap();
        }
    });
    tokio::spawn(async move {
        while let Some(news) = inbox.next().await {
            let from: usize = news.subject["news.".len()..].parse().unwrap();
            let number = str::from_utf8(&news.payload).unwrap().parse().unwrap();
            listener.heard.lock().unwrap()[own][from].push(number);
        }
    });
    tokio::spawn(ask(own, client.clone(), progress.clone()));
    for number in (0..).take_while(|_| !progress.is_over.load(Ordering::Relaxed)) {
        client.publish(format!("news.{own}"), format!("{number}").into()).await.unwrap();
        progress.homes.lock().unwrap()[own] = client.server_info().server_id;
        sleep(Duration::from_millis(3)).await;
    }
}

async fn ask(own: usize, client: Client, progress: Arc<Progress>) {
    for number in 0.. {
        let (other, payload) = (number % 3, number.to_string());
        // One may fail while either client is between servers.
        if let Ok(answer) = client.request(format!("echo.{other}"), payload.clone().into()).await {
            assert_eq!(answer.payload, payload);
            progress.answers[own][other].fetch_add(1, Ordering::Relaxed);
        }
        sleep(Duration::from_millis(1)).await;
    }
}

#[test]
fn three_servers_are_replaced_one_at_a_time() {
    let ports = [(); 3].map(|()| Port::reserve());
    let plan = ports.iter().fold(plan(""), Plan::to);
    let mut nodes = Vec::from(ports.map(|port| plan.clone().launch(Launch::of(STOCK), port)));
    nodes.iter().for_each(|node| drop(node.expect_routes(8)));
    let progress = Arc::new(Progress::default());
    let workers =
        nodes.iter().enumerate().map(|(own, node)| work(own, node.url(), progress.clone()));
    let workers = futures_util::future::join_all(workers.collect::<Vec<_>>());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let clients = thread::spawn(move || drop(runtime.block_on(workers)));
    progress.expect_more();

    // The last round replaces a midge, so that clients move by URLs that only midge gave them.
    for place in [0, 1, 2, 0, 1] {
        let homes = progress.homes.lock().unwrap().clone();
        let leaving = nodes[place].dial().info["server_id"].take();
        let marks = progress.heard.lock().unwrap().each_ref().map(|it| it.each_ref().map(Vec::len));

        let successor = nodes.remove(place).replace(libc::SIGTERM, MIDGE);
        nodes.insert(place, successor);
        nodes.iter().for_each(|node| drop(node.expect_routes(8)));
        progress.expect_more();

        let heard = progress.heard.lock().unwrap();
        let stayed = || (0..3).filter(|&client| leaving != homes[client]);
        for (reader, writer) in stayed().flat_map(|it| stayed().map(move |other| (it, other))) {
            let numbers = &heard[reader][writer][marks[reader][writer] - 1..];
            assert!(numbers.is_sorted_by(|one, next| one + 1 == *next), "{writer} to {reader}");
        }
    }
    progress.is_over.store(true, Ordering::Relaxed);
    clients.join().unwrap();
    for numbers in progress.heard.lock().unwrap().iter().flatten() {
        assert!(numbers.is_sorted_by(|one, next| one < next), "a message came twice, or late");
    }
    assert!(nodes.iter().all(|node| node.dial().info["midge_version"].is_string()));
}
