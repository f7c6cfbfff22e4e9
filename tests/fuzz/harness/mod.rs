//! Gives any bytes to every parser of ours, and to the logic behind it, with no I/O.
//!
//! These are compiled into the library, as they need its private parts: for libFuzzer, and for
//! tests that try each target's seeds and a few mutations. `MIDGE_SEED=N` tries one mutation,
//! `MIDGE_SEEDS=N` that many, and `MIDGE_INPUT=FILE` one that libFuzzer has found. `MIDGE_LOG=1`
//! shows the traffic.

mod api;
mod backup;
mod caller;
mod certificates;
mod client;
mod cluster;
mod config;
mod groups;
mod jwt;
mod link;
mod mqtt;
mod mutator;
mod script;
mod server;
mod store;
mod websocket;
mod wire;

use std::sync::OnceLock;

use fastrand::Rng;

use self::script::{Script, seeds};
pub(crate) use self::wire::Clock;

pub static CLIENT: Target = Target::new(client::run, || seeds(include_str!("../seeds/client")));
pub static LINK: Target = Target::new(link::run, || seeds(include_str!("../seeds/link")));
pub static MQTT: Target = Target::new(mqtt::run, || seeds(include_str!("../seeds/mqtt")));
pub static WEBSOCKET: Target =
    Target::new(websocket::run, || seeds(include_str!("../seeds/websocket")));
pub static CONFIG: Target = Target::new(config::run, || seeds(include_str!("../seeds/config")));
pub static JWT: Target = Target::new(jwt::run, || seeds(include_str!("../seeds/jwt")));
pub static API: Target = Target::new(api::run, || seeds(include_str!("../seeds/api")));
pub static RAFT: Target = Target::new(raft, || [groups::seeds(), cluster::seeds()].concat());
pub static STORE: Target = Target::new(store::run, store::seeds);
pub static BACKUP: Target = Target::new(backup::run, backup::seeds);

pub struct Target {
    run: fn(Script),
    make_seeds: fn() -> Vec<Vec<u8>>,
    seeds: OnceLock<Vec<Vec<u8>>>,
}

impl Target {
    const fn new(run: fn(Script), make_seeds: fn() -> Vec<Vec<u8>>) -> Self {
        Self { run, make_seeds, seeds: OnceLock::new() }
    }

    /// A panic is a finding.
    pub fn run(&self, input: &[u8]) {
        Script::new(input).into_iter().for_each(self.run);
    }

    pub fn seeds(&self) -> &[Vec<u8>] {
        self.seeds.get_or_init(self.make_seeds)
    }

    pub fn mutate(&self, input: &[u8], seed: u64) -> Vec<u8> {
        mutator::mutate(input, self.seeds(), &mut Rng::with_seed(seed))
    }

    /// The words of its seeds, in libFuzzer's form.
    #[cfg(fuzzing)]
    pub fn dictionary(&self) -> String {
        let words = self.seeds().iter().flat_map(|seed| seed.split(|&it| !mutator::is_in_word(it)));
        let words = words.filter(|word| (2..=48).contains(&word.len()));
        let words = std::collections::BTreeSet::from_iter(words);
        words.iter().map(|word| format!("\"{}\"\n", word.escape_ascii())).collect()
    }
}

fn raft(script: Script) {
    if script.variant == cluster::VARIANT { cluster::run(script) } else { groups::run(script) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn survives(target: &Target, usual_count: u64) {
        if let Some(file) = std::env::var_os("MIDGE_INPUT") {
            return target.run(&std::fs::read(file).unwrap());
        }
        let number = |name| std::env::var(name).ok().map(|text| text.parse().expect("a number"));
        let mutations = match number("MIDGE_SEED") {
            Some(seed) => seed..seed + 1,
            None => 0..number("MIDGE_SEEDS").unwrap_or(usual_count),
        };
        let attempt = |name: String, input: &[u8]| {
            let outcome = std::panic::catch_unwind(|| target.run(input));
            assert!(outcome.is_ok(), "{name}: {}", input.escape_ascii());
        };
        target.seeds().iter().for_each(|seed| attempt("a seed".into(), seed));
        for seed in mutations {
            let random = &mut Rng::with_seed(seed);
            let original = random.choice(target.seeds()).unwrap().clone();
            let mutate = |input: Vec<u8>, round| target.mutate(&input, 4 * seed + round);
            attempt(format!("MIDGE_SEED={seed}"), &(0..random.u64(1..=4)).fold(original, mutate));
        }
    }

    #[test]
    fn no_client_input_does_harm() {
        survives(&CLIENT, 300);
    }

    #[test]
    fn no_link_input_does_harm() {
        survives(&LINK, 300);
    }

    #[test]
    fn no_mqtt_input_does_harm() {
        survives(&MQTT, 200);
    }

    #[test]
    fn no_websocket_input_does_harm() {
        survives(&WEBSOCKET, 300);
    }

    #[test]
    fn no_config_does_harm() {
        survives(&CONFIG, 300);
    }

    #[test]
    fn no_jwt_does_harm() {
        survives(&JWT, 100);
    }

    #[test]
    fn no_api_request_does_harm() {
        survives(&API, 200);
    }

    #[test]
    fn no_raft_message_does_harm() {
        survives(&RAFT, 100);
    }

    #[test]
    fn no_store_does_harm() {
        survives(&STORE, 100);
    }

    /// The records say that the stream has a message, which is not where they put it.
    #[test]
    fn a_consumer_does_not_spin_on_a_message_that_is_mislaid() {
        STORE.run(include_bytes!("../findings/mislaid-message"));
        let marks = midge_storage::rare::take_counts();
        let is_reached = marks.contains_key("a message is not where its index says");
        assert!(is_reached || !cfg!(debug_assertions), "the input has come to show nothing");
    }

    #[test]
    fn no_backup_does_harm() {
        survives(&BACKUP, 200);
    }
}
