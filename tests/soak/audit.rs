//! Reads each replica for itself, before limits remove what it was given in a storm.
//!
//! A consumer's leader reads its own server's replica, so a new consumer is handed to each in turn.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::client::{Client, Pulled, nanos, runtime};
use crate::cluster::{Cluster, STEADY, Verdict};
use crate::history::{Recorder, Scan};
use crate::streams::{Retention, Stream, WORKERS};
use crate::support::PATIENCE;

const PAUSE: Duration = Duration::from_millis(200);

pub struct Auditor<'a> {
    recorder: &'a Recorder,
    retention: Retention,
    /// By stream and server, the first sequence that has not been read there.
    cursors: BTreeMap<(Stream, usize), u64>,
    consumers: Cell<u64>,
}

impl<'a> Auditor<'a> {
    pub fn new(recorder: &'a Recorder, retention: Retention) -> Self {
        Self { recorder, retention, cursors: BTreeMap::new(), consumers: Cell::new(0) }
    }

    /// The next audit reads all that the server has.
    pub fn distrust(&mut self, server: usize) {
        self.cursors.retain(|(_, holder), _| *holder != server);
    }

    pub fn audit(&mut self) -> Verdict {
        for scan in runtime().block_on(self.scan_all())? {
            self.cursors.insert((scan.stream, scan.server), scan.owed.end() + 1);
            self.recorder.history().scans.push(scan);
        }
        Ok(())
    }

    async fn scan_all(&self) -> Verdict<Vec<Scan>> {
        let client = &persist(|| Client::connect(STEADY)).await?;
        let mut scans = Vec::new();
        // Reading a work queue would empty it.
        for stream in Stream::ALL.into_iter().filter(|it| *it != Stream::Jobs) {
            for server in persist(|| holders(client, stream)).await? {
                scans.push(persist(move || self.scan(client, stream, server)));
            }
        }
        join_all(scans).await.into_iter().collect()
    }

    async fn scan(&self, client: &Client, stream: Stream, server: usize) -> Verdict<Scan> {
        let (start, first) = (self.recorder.now(), self.cursors.get(&(stream, server)));
        let (first, last) = (first.copied().unwrap_or(1), last_seq(client, stream).await?);
        let name = format!("audit{}", self.consumers.replace(self.consumers.get() + 1));
        let config = json!({
            "durable_name": name,
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": first.min(last),
            "ack_policy": "none",
            "mem_storage": true,
            "inactive_threshold": nanos(Duration::from_secs(10)),
        });
        client.add_consumer(stream.name(), &name, config).await?;
        let reader = Reader { client, stream, server, name };
        let seqs = reader.read_to(last, self.recorder).await;
        let _ = reader.call("DELETE", Value::Null).await;
        let seqs = seqs.map_err(|why| format!("{stream:?} cannot be read on s{server}: {why}"));
        let seqs = seqs.inspect_err(|why| self.recorder.note_quietly(why.clone()))?;
        let removable = last_seq(client, stream).await?.saturating_sub(self.retention.of(stream));
        Ok(Scan { stream, server, start, owed: first.max(removable + 1)..=last, seqs })
    }
}

struct Reader<'a> {
    client: &'a Client,
    stream: Stream,
    server: usize,
    name: String,
}

impl Reader<'_> {
    async fn read_to(&self, last: u64, recorder: &Recorder) -> Verdict<Vec<u64>> {
        if !self.is_in_place().await? {
            let placement = json!({"preferred": format!("s{}", self.server)});
            persist_for(10 * PAUSE, || self.hand_over(&placement)).await?;
        }
        let mut seqs = Vec::new();
        while seqs.last().is_none_or(|&seq| seq < last) {
            let before = seqs.len();
            let mut pull = self.client.pull(self.stream.name(), &self.name, 200).await;
            while seqs.last().is_none_or(|&seq| seq < last)
                && let Some(Pulled { message, seq, consumer_seq }) = pull.next().await
            {
                recorder.read(self.stream, seq, &message.subject, &message.payload);
                seqs.push(seq);
                if consumer_seq != seqs.len() as u64 {
                    return Err("a delivery was lost on the way".into());
                }
            }
            if seqs.len() == before {
                return Err(format!("nothing follows {:?}, though {last} should", seqs.last()));
            }
        }
        self.is_in_place().await?.then_some(seqs).ok_or("the consumer has moved".into())
    }

    async fn hand_over(&self, placement: &Value) -> Verdict {
        let answer = self.call("LEADER.STEPDOWN", json!({"placement": placement})).await;
        self.is_in_place().await?.then_some(()).ok_or_else(|| format!("no handover: {answer:?}"))
    }

    async fn is_in_place(&self) -> Verdict<bool> {
        let info = self.call("INFO", Value::Null).await?;
        Ok(info["cluster"]["leader"] == format!("s{}", self.server))
    }

    async fn call(&self, verb: &str, request: Value) -> Verdict<Value> {
        let call = format!("CONSUMER.{verb}.{}.{}", self.stream.name(), self.name);
        self.client.call(&call, request).await
    }
}

/// Once the load has drained: each stream has all its replicas, alike, and nothing else is left.
pub fn is_at_rest(cluster: &Cluster) -> Verdict {
    let mut replicas = BTreeMap::<String, Vec<Value>>::new();
    for server in &cluster.servers {
        let page = server.page("/jsz?consumers=true")?;
        let accounts = items(&page["account_details"]);
        for stream in accounts.flat_map(|account| items(&account["stream_detail"])) {
            let name = stream["name"].as_str().unwrap();
            if let Some(it) = items(&stream["consumer_detail"]).find(|it| it["name"] != WORKERS) {
                return Err(format!("s{} still has {} on {name}", server.number, it["name"]));
            }
            replicas.entry(name.into()).or_default().push(stream["state"].clone());
        }
    }
    for stream in Stream::ALL {
        let states = replicas.remove(stream.name()).unwrap_or_default();
        let is_right = |state: &Value| {
            let is_drained = stream != Stream::Jobs || state["messages"] == 0;
            let fields = ["messages", "bytes", "first_seq", "last_seq", "last_ts"];
            fields.iter().all(|it| state[it] == states[0][it])
                && state["lost"].is_null()
                && is_drained
        };
        if states.len() != stream.replicas() || !states.iter().all(is_right) {
            return Err(format!("the replicas of {stream:?} are {}", json!(states)));
        }
    }
    replicas.is_empty().then_some(()).ok_or_else(|| format!("these are left: {replicas:?}"))
}

async fn info(client: &Client, stream: Stream) -> Verdict<Value> {
    client.call(&format!("STREAM.INFO.{}", stream.name()), Value::Null).await
}

/// For a mirror, that which it has to reach.
async fn last_seq(client: &Client, stream: Stream) -> Verdict<u64> {
    Ok(info(client, stream.origin()).await?["state"]["last_seq"].as_u64().unwrap())
}

async fn holders(client: &Client, stream: Stream) -> Verdict<Vec<usize>> {
    let group = info(client, stream).await?["cluster"].take();
    let names = items(&group["replicas"]).map(|it| &it["name"]).chain([&group["leader"]]);
    let servers = Vec::from_iter(names.filter_map(|it| it.as_str()?[1..].parse().ok()));
    (servers.len() == stream.replicas()).then_some(servers).ok_or(format!("{stream:?} is {group}"))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

async fn persist<T, Try: Future<Output = Verdict<T>>>(attempt: impl Fn() -> Try) -> Verdict<T> {
    persist_for(PATIENCE, attempt).await
}

async fn persist_for<T, Try>(patience: Duration, attempt: impl Fn() -> Try) -> Verdict<T>
where
    Try: Future<Output = Verdict<T>>,
{
    let start = Instant::now();
    loop {
        match attempt().await {
            Err(_) if start.elapsed() < patience => sleep(PAUSE).await,
            verdict => return verdict,
        }
    }
}
