//! Seeded random calls, made on nats-server and on midge in lockstep, must get the same answers.
//!
//! `MIDGE_SEED=N` runs one seed, and `MIDGE_SEEDS=N` that many.

mod configs;
mod departures;
mod normalise;
mod party;
mod steps;

use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::Kind;
use crate::support::replicated::is_all_wanted;
use departures::{LoosePositions, departs, names_replicas};
use party::Party;
use steps::{Generator, STREAMS, Step};

const STEPS: usize = 200;
/// For an answer, or for nats-server to finish what it does after answering.
const PATIENCE: Duration = Duration::from_secs(15);

fn seeds(usual: u64) -> Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse().expect("a number"));
    match number("MIDGE_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number("MIDGE_SEEDS").unwrap_or(usual),
    }
}

#[test]
fn file_storage_answers_as_nats_server_does() {
    compare("file", seeds(6), false);
}

#[test]
fn memory_storage_answers_as_nats_server_does() {
    compare("memory", seeds(6), false);
}

#[test]
fn three_replicas_answer_as_one_nats_server_does() {
    let count = if is_all_wanted() { 6 } else { 1 };
    compare("file", seeds(count), true);
    compare("memory", seeds(count), true);
}

fn compare(storage: &'static str, seeds: Range<u64>, is_replicated: bool) {
    let mut failures = Vec::new();
    for seed in seeds {
        let mut transcript = String::new();
        if let Err(difference) = run(seed, storage, is_replicated, &mut transcript) {
            eprintln!("=== MIDGE_SEED={seed}\n{transcript}{difference}");
            failures.push(format!("MIDGE_SEED={seed}: {difference}"));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn run(
    seed: u64,
    storage: &'static str,
    is_replicated: bool,
    transcript: &mut String,
) -> Result<(), String> {
    let mut comparison = Comparison::start(is_replicated);
    let mut generator = Generator::new(seed, storage);
    for _ in 0..STEPS {
        let step = generator.next(&comparison.overview, comparison.reference.deliveries());
        if !(departs(&step, &comparison.overview) || is_replicated && names_replicas(&step)) {
            comparison.take(&step, transcript).map_err(|it| format!("{step}: {it}"))?;
            comparison.settle(&step).map_err(|it| format!("after {step}: {it}"))?;
        }
    }
    Ok(())
}

struct Comparison {
    reference: Party,
    others: Vec<Party>,
    /// What they all held after the last step.
    overview: Value,
    positions: LoosePositions,
}

impl Comparison {
    fn start(is_replicated: bool) -> Self {
        let mut reference = Party::start(Kind::NatsServer);
        let others = match is_replicated {
            true => vec![Party::replicated()],
            false => [Kind::Midge(1), Kind::Midge(4)].map(Party::start).into(),
        };
        Self {
            overview: reference.overview(),
            reference,
            others,
            positions: LoosePositions::default(),
        }
    }

    fn take(&mut self, step: &Step, transcript: &mut String) -> Result<(), String> {
        let expected = self.positions.hide(self.reference.take(step));
        *transcript += &format!("{step}\n    {:.300}\n", expected.to_string());
        self.others.iter_mut().try_for_each(|other| {
            let answer = self.positions.hide(other.take(step));
            agree(&expected, &answer, "").map_err(|it| format!("on {}, {it}", other.name))
        })
    }

    /// Waits until all have the same streams and consumers, in the same states.
    fn settle(&mut self, step: &Step) -> Result<(), String> {
        let start = Instant::now();
        loop {
            let overview = self.reference.overview();
            self.positions.follow(step, &self.overview, &overview);
            let expected = self.positions.hide(overview);
            let outcome = self.others.iter_mut().try_for_each(|other| {
                let actual = self.positions.hide(other.overview());
                agree(&expected, &actual, "").map_err(|it| format!("on {}, {it}", other.name))
            });
            if outcome.is_ok() || start.elapsed() > PATIENCE {
                self.overview = expected;
                return outcome;
            }
            thread::sleep(start.elapsed() / 4);
        }
    }
}

/// Names the first place where they differ.
fn agree(expected: &Value, actual: &Value, path: &str) -> Result<(), String> {
    let within = |outcome: Result<(), String>| {
        outcome.map_err(|it| match it.contains('\n') {
            true => it,
            false => format!("{it}\n  nats-server: {expected}\n        other: {actual}"),
        })
    };
    match (expected, actual) {
        _ if expected == actual => return Ok(()),
        (Value::Object(ours), Value::Object(theirs)) => {
            for name in ours.keys().chain(theirs.keys()) {
                within(agree(&expected[name], &actual[name], &format!("{path}.{name}")))?;
            }
        }
        (Value::Array(ours), Value::Array(theirs)) => {
            for index in 0..ours.len().max(theirs.len()) {
                within(agree(&expected[index], &actual[index], &format!("{path}[{index}]")))?;
            }
        }
        _ => {}
    }
    Err(format!("{path} is {actual}, not {expected}"))
}
