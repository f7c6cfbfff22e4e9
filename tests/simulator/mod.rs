//! Runs the real shard logic, 1 to 64 shards on one thread, from a seed.
//!
//! Shards advance one step at a time in random order, over rings so small that they are always
//! full, while clients act on whatever they have just read. What the clients saw is then checked
//! against a server with a single list of subscriptions.
//!
//! These tests are compiled into the library, as they need its private parts. `MIDGE_SEED=N` runs
//! one seed, `MIDGE_SEEDS=N` that many, and `MIDGE_SEEDS=M..N` that range.

#[macro_use]
mod jetstream;

mod actor;
mod cluster;
mod history;
mod links;
mod model;
mod network;
mod publishers;
mod shards;
mod world;

use std::ops::Range;

use crate::shard::Step;
use model::Violation;
use world::World;

fn seeds(usual_count: u64) -> Range<u64> {
    let number = |text: &str| text.parse::<u64>().expect("a number");
    if let Ok(seed) = std::env::var("MIDGE_SEED") {
        return number(&seed)..number(&seed) + 1;
    }
    let Ok(range) = std::env::var("MIDGE_SEEDS") else { return 0..usual_count };
    let (start, end) = range.split_once("..").unwrap_or(("0", &range));
    number(start)..number(end)
}

#[test]
fn clients_cannot_tell_that_there_are_shards() {
    for seed in seeds(600) {
        if let Err(violation) = World::new(seed, |_| {}).run() {
            panic!("MIDGE_SEED={seed}: {violation:?}");
        }
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..10 {
        let [first, second] = [(); 2].map(|()| World::new(seed, |_| {}).run().unwrap().history);
        assert!(first == second, "seed {seed}");
    }
}

#[test]
fn the_seeds_reach_the_rare_paths() {
    let runs: Vec<_> = (0..150).map(|seed| World::new(seed, |_| {}).run().unwrap()).collect();
    assert!(runs.iter().any(|run| run.shards == 1) && runs.iter().any(|run| run.shards == 64));
    assert!(runs.iter().any(|run| run.chained_a_ring));
    assert!(runs.iter().any(|run| run.counters.stalled_clients > 0));
    assert!(runs.iter().any(|run| run.counters.slow_consumers > 0));
}

/// Moves `step` to just before the first step that `is_later` picks, and finds a seed that fails.
fn caught(step: Step, is_later: fn(&Step) -> bool) -> Violation {
    let reorder = |steps: &mut Vec<Step>| {
        if steps.iter().any(is_later) {
            steps.retain(|other| *other != step);
            steps.insert(steps.iter().position(is_later).unwrap(), step);
        }
    };
    (0..3000).find_map(|seed| World::new(seed, reorder).run().err()).expect("no seed caught it")
}

#[test]
fn catches_writing_before_the_release() {
    assert!(caught(Step::Write, |step| *step == Step::Release).is_about_order());
}

#[test]
fn catches_parsing_before_delivering() {
    assert!(caught(Step::Parse, |step| *step == Step::Deliver).is_about_order());
}

#[test]
fn catches_reading_the_clock_before_reaping() {
    assert!(caught(Step::ReadClock, |step| *step == Step::Reap).is_about_order());
}

#[test]
fn catches_releasing_before_pushing() {
    caught(Step::Release, |step| matches!(step, Step::Push(_)));
}

#[test]
fn catches_waking_before_the_release() {
    caught(Step::Wake, |step| *step == Step::Release);
}
