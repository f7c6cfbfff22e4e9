//! Micro-benchmarks of the paths that every message takes: `cargo bench`.

mod framing;
mod matching;
mod parsing;
mod rings;
mod streams;

// These two import nothing of the server's, so they can be measured without being made public.
#[expect(unused, reason = "only the hot paths are used here")]
#[path = "../src/protocol/mod.rs"]
mod protocol;
#[expect(unused, reason = "only the hot paths are used here")]
#[path = "../src/subject/mod.rs"]
mod subject;

fn main() {
    divan::main();
}
