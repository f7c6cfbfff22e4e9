//! The file store on a simulated disk. `MIDGE_SEEDS=100` tries more seeds than the usual few.

mod checking;
mod compression;
mod crashes;
mod damage;
mod deadlines;
mod encryption;
mod faults;
mod forgetful;
mod model;
mod opening;
mod peers;
mod replicas;
mod rig;
mod space;
mod workload;

fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("MIDGE_SEEDS").map_or(usual, |count| count.parse().expect("a number"))
}
