//! Whole clusters of hosts on one thread, from a seed.
//!
//! `MIDGE_SEEDS=1000` tries more seeds than the usual few, and `MIDGE_SEED=7` replays one.

mod chaos;
mod cluster;
mod history;
mod network;
mod replica;
mod scenarios;
mod server;

fn seeds(usual: u64) -> std::ops::Range<u64> {
    let number = |name| Some(std::env::var(name).ok()?.parse::<u64>().expect("a number"));
    match number("MIDGE_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number("MIDGE_SEEDS").unwrap_or(usual),
    }
}
