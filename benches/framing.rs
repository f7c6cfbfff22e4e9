//! Framing a small message for the journal or a block, and reading it back.

use divan::counter::ItemsCount;
use divan::{Bencher, black_box};
use midge_storage::disk::Buffer;
use midge_storage::frame::Framing;

const FRAMING: Framing = Framing { salt: 1, base: 0 };
const RECORDS: usize = 1000;

fn fill(buffer: &mut Buffer) {
    buffer.resize(0);
    for _ in 0..RECORDS {
        FRAMING.append(buffer, black_box(&[&[1; 24], &[2; 126]]));
    }
}

#[divan::bench]
fn append(bencher: Bencher) {
    let mut buffer = Buffer::default();
    bencher.counter(ItemsCount::new(RECORDS)).bench_local(|| fill(&mut buffer));
}

#[divan::bench]
fn verify(bencher: Bencher) {
    let mut buffer = Buffer::default();
    fill(&mut buffer);
    let read = || FRAMING.records(black_box(&buffer), 0).flatten().count();
    bencher.counter(ItemsCount::new(RECORDS)).bench_local(read);
}
