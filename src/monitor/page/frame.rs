//! What the live page shows of one moment. `assets/frame.d.ts` has the same forms for its script.

use std::net::SocketAddr;

use serde::Serialize;

use super::rates::Rates;
use crate::client::report::ConnectionReport;
use crate::identity::MIDGE_VERSION;
use crate::links::report::Flow;
use crate::monitor::picture::{Picture, client_name, kind_name, peer_name};
use crate::monitor::warnings::{self, Verdict};

/// Of each table.
const ROWS_MAX: usize = 8;

#[derive(Serialize)]
pub struct Frame<'a> {
    server: Server<'a>,
    /// In milliseconds since 1970.
    time: i64,
    /// The first frame after a while has none.
    has_rates: bool,
    #[serde(flatten)]
    traffic: Throughput,
    #[serde(flatten)]
    figures: Figures,
    #[serde(flatten)]
    verdict: Verdict,
    shards: Vec<Shard>,
    clients: Busiest<Client<'a>>,
    links: Busiest<Link<'a>>,
    streams: Busiest<Stream<'a>>,
    consumers: Busiest<Consumer<'a>>,
}

#[derive(Serialize)]
struct Server<'a> {
    id: &'a str,
    name: &'a str,
    cluster: &'a str,
    version: &'a str,
    uptime: i64,
    has_jetstream: bool,
}

/// For each second, to the server and from it.
#[derive(Clone, Copy, Serialize)]
pub struct Throughput {
    in_msgs: f64,
    out_msgs: f64,
    in_bytes: f64,
    out_bytes: f64,
}

#[derive(Serialize)]
struct Figures {
    /// These are for each second.
    no_interest: f64,
    stored: f64,
    delivered: f64,
    /// The mean, in seconds, if there was one.
    flush: Option<f64>,
    /// In cores.
    cpu: f64,
    memory: u64,
    connections: usize,
    subscriptions: usize,
    pending_bytes: usize,
}

#[derive(Serialize)]
struct Shard {
    cpu: Option<usize>,
    load: f64,
    connections: usize,
    /// In and out.
    msgs: f64,
}

#[derive(Serialize)]
struct Busiest<T> {
    total: usize,
    rows: Vec<T>,
}

#[derive(Serialize)]
struct Client<'a> {
    cid: u64,
    name: &'a str,
    account: &'a str,
    address: SocketAddr,
    shard: usize,
    subscriptions: usize,
    pending_bytes: usize,
    #[serde(flatten)]
    throughput: Throughput,
}

#[derive(Serialize)]
struct Link<'a> {
    cid: u64,
    kind: &'a str,
    name: &'a str,
    account: &'a str,
    shard: usize,
    /// In seconds, once it has been measured.
    round_trip: Option<f64>,
    pending_bytes: usize,
    #[serde(flatten)]
    throughput: Throughput,
}

#[derive(Serialize)]
struct Stream<'a> {
    account: &'a str,
    name: &'a str,
    shard: usize,
    is_leading: bool,
    stored: f64,
    messages: u64,
    bytes: u64,
    consumers: usize,
}

#[derive(Serialize)]
struct Consumer<'a> {
    account: &'a str,
    stream: &'a str,
    name: &'a str,
    is_leading: bool,
    delivered: f64,
    pending: u64,
    ack_pending: usize,
    redelivered: u64,
}

/// The clients that are to be described, the busiest first.
pub fn busiest_clients(all: Vec<(u64, Flow)>, rates: &mut Rates) -> Vec<(u64, Throughput)> {
    let ranked = all.into_iter().map(|(cid, flow)| {
        let throughput = Throughput::of(cid, flow, rates);
        (throughput.msgs(), flow.inbound.msgs + flow.outbound.msgs, (cid, throughput))
    });
    Busiest::of(ranked.collect()).rows
}

impl<'a> Frame<'a> {
    pub fn new(
        picture: &'a Picture,
        clients: impl Iterator<Item = (&'a ConnectionReport, Throughput)>,
        rates: &mut Rates,
        has_rates: bool,
    ) -> Self {
        let (streams, consumers) = (Stream::all(picture, rates), Consumer::all(picture, rates));
        let stored = streams.iter().map(|(rate, ..)| rate).sum();
        let delivered = consumers.iter().map(|(rate, ..)| rate).sum();
        let figures = Figures::new(picture, [stored, delivered], rates);
        let traffic = rates.of(
            "traffic",
            [
                picture.sum(|it| it.counters.in_msgs),
                picture.sum(|it| it.counters.out_msgs),
                picture.sum(|it| it.counters.in_bytes),
                picture.sum(|it| it.counters.out_bytes),
            ],
        );
        let identity = &picture.current.identity;
        Self {
            server: Server {
                id: &identity.id,
                name: &identity.name,
                cluster: &picture.view.mesh.cluster,
                version: MIDGE_VERSION,
                uptime: picture.now.duration_since(picture.start).as_secs(),
                has_jetstream: picture.has_jetstream(),
            },
            time: picture.now.as_millisecond(),
            has_rates,
            traffic: traffic.into(),
            verdict: warnings::judge(picture, warnings::DEFAULT_GRACE),
            shards: Shard::all(picture, rates),
            clients: Busiest {
                total: figures.connections,
                rows: clients
                    .map(|(it, throughput)| Client::new(it, throughput, picture))
                    .collect(),
            },
            links: Busiest::of(Link::all(picture, rates)),
            streams: Busiest::of(streams),
            consumers: Busiest::of(consumers),
            figures,
        }
    }
}

/// A row with its rate, and a total to tell the idle apart.
type Ranked<T> = (f64, u64, T);

impl<T> Busiest<T> {
    fn of(mut all: Vec<Ranked<T>>) -> Self {
        all.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.cmp(&a.1)));
        Self { total: all.len(), rows: all.into_iter().take(ROWS_MAX).map(|it| it.2).collect() }
    }
}

impl Throughput {
    fn of(cid: u64, Flow { inbound, outbound }: Flow, rates: &mut Rates) -> Self {
        let totals = [inbound.msgs, outbound.msgs, inbound.bytes, outbound.bytes];
        rates.of(("connection", cid), totals).into()
    }

    fn msgs(&self) -> f64 {
        self.in_msgs + self.out_msgs
    }
}

impl From<[f64; 4]> for Throughput {
    fn from([in_msgs, out_msgs, in_bytes, out_bytes]: [f64; 4]) -> Self {
        Self { in_msgs, out_msgs, in_bytes, out_bytes }
    }
}

impl Figures {
    fn new(picture: &Picture, [stored, delivered]: [f64; 2], rates: &mut Rates) -> Self {
        let [no_interest, flushes, flushing, cpu] = rates.of(
            "server",
            [
                picture.unheard_total(),
                picture.sum(|it| it.flushes.count),
                picture.sum(|it| it.flushes.sum).as_micros() as u64,
                picture.usage.cpu_time.as_micros() as u64,
            ],
        );
        Self {
            no_interest,
            stored,
            delivered,
            flush: (flushes > 0.0).then(|| flushing / flushes / 1e6),
            cpu: cpu / 1e6,
            memory: picture.usage.resident_bytes,
            connections: picture.sum(|it| it.connections),
            subscriptions: picture.sum(|it| it.subscriptions),
            pending_bytes: picture.sum(|it| it.pending_bytes),
        }
    }
}

impl Shard {
    fn all(picture: &Picture, rates: &mut Rates) -> Vec<Self> {
        let shards = picture.shards.iter().map(|it| {
            let totals = [it.busy.as_micros() as u64, it.counters.in_msgs + it.counters.out_msgs];
            let [busy, msgs] = rates.of(("shard", it.id), totals);
            Self { cpu: it.cpu, load: (busy / 1e6).min(1.0), connections: it.connections, msgs }
        });
        shards.collect()
    }
}

impl<'a> Client<'a> {
    fn new(report: &'a ConnectionReport, throughput: Throughput, picture: &'a Picture) -> Self {
        Self {
            cid: report.cid,
            name: client_name(report),
            account: picture.account_name(report.account()),
            address: report.address,
            shard: report.shard,
            subscriptions: report.subscription_count,
            pending_bytes: report.pending_bytes,
            throughput,
        }
    }
}

impl<'a> Link<'a> {
    fn all(picture: &'a Picture, rates: &mut Rates) -> Vec<Ranked<Self>> {
        let links = picture.links.iter().map(|(kind, it)| {
            let throughput =
                Throughput::of(it.cid, Flow { inbound: it.inbound, outbound: it.outbound }, rates);
            let row = Self {
                cid: it.cid,
                kind: kind_name(*kind),
                name: peer_name(it),
                account: &it.account,
                shard: it.shard,
                round_trip: (!it.round_trip.is_zero()).then_some(it.round_trip.as_secs_f64()),
                pending_bytes: it.pending_bytes,
                throughput,
            };
            (throughput.msgs(), it.inbound.msgs + it.outbound.msgs, row)
        });
        links.collect()
    }
}

impl<'a> Stream<'a> {
    fn all(picture: &'a Picture, rates: &mut Rates) -> Vec<Ranked<Self>> {
        let streams = picture.streams().map(|(it, info)| {
            let state = &info.state;
            let [stored] = rates.of(("stream", &it.account, &it.name), [state.last_seq]);
            let row = Self {
                account: &it.account,
                name: &it.name,
                shard: it.shard,
                is_leading: it.is_leading,
                stored,
                messages: state.messages,
                bytes: state.bytes,
                consumers: state.consumer_count,
            };
            (stored, state.bytes, row)
        });
        streams.collect()
    }
}

impl<'a> Consumer<'a> {
    fn all(picture: &'a Picture, rates: &mut Rates) -> Vec<Ranked<Self>> {
        let consumers = picture.consumers().map(|(stream, it)| {
            let name = ("consumer", &stream.account, &stream.name, &it.name);
            let [delivered] = rates.of(name, [it.delivered.consumer_seq]);
            let row = Self {
                account: &stream.account,
                stream: &stream.name,
                name: &it.name,
                is_leading: picture.leads(it),
                delivered,
                pending: it.num_pending,
                ack_pending: it.num_ack_pending,
                redelivered: it.num_redelivered,
            };
            (delivered, it.num_pending, row)
        });
        consumers.collect()
    }
}
