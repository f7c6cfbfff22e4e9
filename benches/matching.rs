use divan::{Bencher, black_box};

use crate::subject::{Matches, Pattern, SubjectIndex};

fn subject(number: usize) -> String {
    format!("orders.{}.{}", number % 100, number / 100)
}

fn index(patterns: impl Iterator<Item = String>) -> SubjectIndex<()> {
    let mut index = SubjectIndex::default();
    patterns.for_each(|pattern| _ = index.entry(Pattern::parse(pattern.as_bytes()).unwrap()));
    index
}

fn match_in_turn(bencher: Bencher, index: &SubjectIndex<()>, subjects: usize) {
    let subjects: Vec<_> = (0..subjects).map(subject).collect();
    let (mut subjects, mut matches) = (subjects.iter().cycle(), Matches::new(true));
    bencher.bench_local(|| index.matching(subjects.next().unwrap().as_bytes(), &mut matches).len());
}

#[divan::bench(args = [1, 100_000])]
fn among_100_000_literals(bencher: Bencher, subjects: usize) {
    match_in_turn(bencher, &index((0..100_000).map(subject)), subjects);
}

#[divan::bench(args = [1, 100_000])]
fn among_101_wildcards(bencher: Bencher, subjects: usize) {
    let patterns = (0..100).map(|number| format!("orders.{number}.*")).chain(["orders.>".into()]);
    match_in_turn(bencher, &index(patterns), subjects);
}

#[divan::bench(args = ["_INBOX.0123456789", "_INBOX.0123456789.*"])]
fn add_and_remove(bencher: Bencher, pattern: &str) {
    let mut index = index((0..10_000).map(subject));
    bencher.bench_local(|| {
        let entry = index.entry(Pattern::parse(black_box(pattern.as_bytes())).unwrap());
        index.remove(entry);
    });
}
