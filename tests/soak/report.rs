//! The figures of a run, by which to judge how much it has shown.

use std::collections::BTreeMap;
use std::fs;

use crate::cluster::SERVERS;
use crate::history::{Change, History, Outcome, Receiver};
use crate::run::Run;
use crate::streams::Stream;
use crate::usage::Resource;

/// What a server logs when a fault has bitten.
const SIGNS: [&str; 5] = ["damaged", "repaired", "rebuilt", "No space", "new stream leader"];

pub fn print(run: &Run, history: &History) {
    let (seconds, weather) = (run.recorder.now().as_secs_f64(), &run.weather);
    let [clients, servers] = cpu_seconds().map(|it| it / seconds);
    println!("\nSeed {}, {seconds:.0} s", run.plan.seed);
    println!("CPUs used: {servers:.2} by the servers, {clients:.2} by the test");
    println!("Faults: {:?}, with {} flipped bits", weather.counts, weather.flipped_bits);
    println!("Files that damage left to the operator: {}", run.strays);
    let logs = String::from_iter(run.cluster.servers.iter().map(|server| server.log()));
    println!("Lines in the logs: {:?}", SIGNS.map(|sign| (sign, logs.matches(sign).count())));
    let mut times = run.healing_times.clone();
    times.sort_unstable();
    if let Some(longest) = times.last() {
        let (storms, median) = (times.len(), times[times.len() / 2]);
        println!("Storms: {storms}, healed in a median of {median:.1?} and at most {longest:.1?}");
    }
    for (what, count) in operations(history) {
        println!("{count:9}  {what}");
    }
    println!("The median in each fifth of the quiet spells, and the peak:");
    for (resource, server) in
        Resource::ALL.iter().flat_map(|&it| (0..SERVERS).map(move |n| (it, n)))
    {
        let figures = run.usage.fifths(server, resource).into_iter();
        let figures = figures.chain([run.usage.peak(server, resource)]);
        let cells = String::from_iter(figures.map(|it| format!("{:>11}", resource.show(it))));
        println!("{:>12} s{server}{cells}", format!("{resource:?}"));
    }
}

fn operations(history: &History) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::<String, usize>::new();
    let mut add = |what: &str, count| *counts.entry(what.into()).or_default() += count;
    for write in &history.writes {
        let outcome = match &write.outcome {
            Outcome::Stored(_) => "acknowledged",
            Outcome::Conflict(_) => "refused: wrong revision",
            Outcome::Refused(why) => &format!("refused: {why}"),
            Outcome::Unknown => "unanswered",
        };
        add(&format!("writes to {}, {outcome}", write.stream.name()), 1);
    }
    for receipt in &history.receipts {
        match receipt.receiver {
            Receiver::Subscriber(_) => add("core messages to subscribers", 1),
            Receiver::QueueGroup => add("core requests to the queue group", 1),
            Receiver::Sender(_) => add("core replies", 1),
        }
    }
    for stream in [Stream::Log3, Stream::Log5, Stream::Mirror] {
        let scans = history.scans.iter().filter(|scan| scan.stream == stream);
        let mut readers = BTreeMap::<u64, u8>::new();
        for scan in scans {
            scan.seqs.iter().for_each(|&seq| *readers.entry(seq).or_default() |= 1 << scan.server);
        }
        let everywhere =
            readers.values().filter(|it| it.count_ones() as usize >= stream.replicas());
        add(&format!("messages of {} read on every replica", stream.name()), everywhere.count());
    }
    let created = history.changes.iter().filter(|it| matches!(it, Change::Created(_)));
    add("streams created", created.count());
    add("stored messages read", history.reads.len());
    add("gets of a key", history.gets.len());
    add("jobs delivered", history.deliveries.len());
    add("jobs' acks confirmed", history.acks.iter().filter(|it| it.confirmed.is_some()).count());
    add("connections that came and went", history.visits);
    counts
}

/// Our own, and those of the children that have ended.
fn cpu_seconds() -> [f64; 2] {
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(4);
    let ticks = Vec::from_iter(fields.map(|it| it.parse::<f64>().unwrap()));
    [ticks[0] + ticks[1], ticks[2] + ticks[3]].map(|ticks| ticks / 100.0)
}
