use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use divan::counter::ItemsCount;
use divan::{Bencher, black_box};
use midge_storage::disk::Simulated;
use midge_storage::*;

/// How many messages come in one turn.
const TURN: usize = 100;

/// A stream in memory, whose messages go to its subjects in turn.
struct Stream {
    storage: Storage,
    key: StreamKey,
    subjects: Vec<String>,
    appended: usize,
}

impl Stream {
    fn new(subjects: usize, messages: usize, limits: Limits) -> Self {
        let disk = Rc::new(Simulated::new(0));
        let root = disk.run(recover(disk.clone(), Path::new("/store"), 0)).unwrap().root;
        let mut storage =
            Storage::new(disk, root, Settings { sync_interval: None, cache_bytes: 0 }, 0);
        let key = storage.create(Durability::Memory);
        storage.propose(
            key,
            &Change::Describe { description: b"", limits, first_seq: StreamSeq::ZERO },
        );
        let subjects =
            (0..subjects).map(|number| format!("orders.{}.{}", number % 100, number / 100));
        let mut stream = Self { storage, key, subjects: subjects.collect(), appended: 0 };
        (0..messages / TURN).for_each(|_| stream.turn());
        stream
    }

    fn turn(&mut self) {
        let time = Time(self.appended as i64);
        for _ in 0..TURN {
            self.appended += 1;
            let append = Append {
                seq: StreamSeq(self.appended as u64),
                time,
                subject: self.subjects[self.appended % self.subjects.len()].as_bytes(),
                body: &[0; 16],
                headers_len: 0,
                id: b"",
                rollup: Rollup::None,
                deadline: None,
                is_unwanted: false,
            };
            self.storage.propose(self.key, &Change::Append(append));
        }
        self.storage.submit(Duration::ZERO);
        self.storage.poll(Duration::ZERO, &mut Nobody);
        assert_eq!(self.storage.index(self.key).last_seq().0, self.appended as u64);
    }
}

#[divan::bench(args = [1, 100, 100_000])]
fn append(bencher: Bencher, subjects: usize) {
    let mut stream = Stream::new(subjects, 200_000, Limits::default());
    bencher.counter(ItemsCount::new(TURN)).bench_local(|| stream.turn());
}

#[divan::bench(args = [100, 100_000])]
fn overwrite(bencher: Bencher, subjects: usize) {
    let limits = Limits { max_per_subject: Some(1), ..Limits::default() };
    let mut stream = Stream::new(subjects, 200_000, limits);
    bencher.counter(ItemsCount::new(TURN)).bench_local(|| stream.turn());
}

#[divan::bench(args = [">", "orders.*.*", "orders.7.*", "orders.*.7", "orders.7.7"], sample_size = 1000)]
fn next_among_100_000_subjects(bencher: Bencher, pattern: &str) {
    let stream = Stream::new(100_000, 1_000_000, Limits::default());
    let (index, filter) = (stream.storage.index(stream.key), Filter::new([pattern]));
    let mut from = StreamSeq::ZERO;
    bencher
        .bench_local(|| from = index.next(&filter, from).map_or(StreamSeq::ZERO, StreamSeq::next));
}

#[divan::bench(args = [100, 100_000], sample_size = 1000)]
fn find_subject(bencher: Bencher, subjects: usize) {
    let stream = Stream::new(subjects, 200_000, Limits::default());
    let (index, mut subjects) = (stream.storage.index(stream.key), stream.subjects.iter().cycle());
    bencher.bench_local(|| index.summary(black_box(subjects.next().unwrap().as_bytes())));
}
