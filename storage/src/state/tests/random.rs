//! Seeded histories, applied in slices, with every answer held to the model's.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use super::model::{Model, matches, summary};
use crate::memory::Bodies;
use crate::state::{Applied, Budget, Effects, State};
use crate::{Append, Change, Durability, Filter, Limits, Removal, Rollup, Stored, StreamSeq, Time};

/// Some sort before a dot and some after, some start others, and one is too long to be in place.
const TOKENS: [&[u8]; 12] = [
    b"a",
    b"b",
    b"ab",
    b"a-",
    b"a/",
    b"*",
    b">",
    b"a\0",
    b"\xff",
    b"abcde1",
    b"abcde2",
    b"a-token-of-more-than-thirty-bytes",
];

const WINDOW: Duration = Duration::from_micros(3);

/// What an owner would know from the effects alone.
#[derive(Default)]
struct Owner {
    subjects: BTreeMap<StreamSeq, Vec<u8>>,
    bodies: Bodies,
    previous: Option<StreamSeq>,
    released: u64,
    bytes: u64,
}

impl Effects for Owner {
    fn stored(&mut self, message: &Stored, previous: StreamSeq) {
        self.subjects.insert(message.seq, message.subject.into());
        self.bodies.push(message);
        self.previous = Some(previous);
        self.bytes +=
            Durability::File.size(message.subject.len(), message.headers_len, message.body.len());
    }

    fn released(&mut self, seq: StreamSeq, size: u64) {
        self.bodies.remove(seq);
        self.released += 1;
        self.bytes -= size;
    }

    fn removed(&mut self, removal: Removal) {
        match removal {
            Removal::One { seq, subject } => {
                assert_eq!(self.subjects.remove(&seq).unwrap(), subject)
            }
            Removal::Below(seq) => self.subjects = self.subjects.split_off(&seq),
        }
    }
}

struct Reader {
    patterns: Vec<Vec<u8>>,
    filter: Filter,
    from: StreamSeq,
}

impl Reader {
    fn wants(&self, subject: &[u8]) -> bool {
        self.patterns.is_empty() || self.patterns.iter().any(|pattern| matches(pattern, subject))
    }
}

struct History {
    rng: Rng,
    state: State,
    model: Model,
    owner: Owner,
    subjects: Vec<Vec<u8>>,
    now: Time,
}

impl History {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let stem = if rng.u8(..4) == 0 { &b"a.b."[..] } else { b"" };
        let subjects = (0..[1, 3, 40, 1500][seed as usize % 4])
            .map(|_| {
                let tokens: Vec<_> =
                    (0..rng.usize(1..5)).map(|_| TOKENS[rng.usize(..TOKENS.len())]).collect();
                [stem, &tokens.join(&b'.')].concat()
            })
            .collect();
        let (state, now) = (State::new(Durability::File), Time(rng.i64(-1000..1000)));
        Self { rng, state, model: Model::default(), owner: Owner::default(), subjects, now }
    }

    fn apply(&mut self, change: &Change) {
        let released = self.owner.released;
        let removed = loop {
            let mut budget = Budget(self.rng.u64(..100));
            if let Applied::Done(removed) = self.state.apply(change, &mut budget, &mut self.owner) {
                break removed;
            }
            assert_eq!(self.owner.subjects.len() as u64, self.state.index().messages());
        };
        self.model.apply(change);
        let (index, model) = (self.state.index(), &self.model);
        assert_eq!(removed, self.owner.released - released);
        assert_eq!(
            (
                index.messages(),
                index.bytes(),
                index.first_seq(),
                index.last_seq(),
                index.last_time()
            ),
            (
                model.messages.len() as u64,
                model.bytes,
                model.first_seq(),
                model.last_seq,
                model.last_time
            ),
            "after {change:?}"
        );
        assert_eq!(
            (index.subject_count(), self.owner.bytes),
            (model.by_subject.len(), model.bytes)
        );
    }

    /// Some are far more common than others.
    fn subject(&mut self) -> Vec<u8> {
        let among = self.rng.usize(1..=self.subjects.len());
        self.subjects[self.rng.usize(..among)].clone()
    }

    fn pattern(&mut self) -> Vec<u8> {
        let subject = self.subject();
        let mut tokens: Vec<_> = subject
            .split(|byte| *byte == b'.')
            .map(|token| if token == b">" || self.rng.u8(..4) == 0 { b"*" } else { token })
            .collect();
        if self.rng.u8(..3) == 0 {
            tokens.truncate(self.rng.usize(..tokens.len()));
            tokens.push(b">");
        }
        tokens.join(&b'.')
    }

    fn reader(&mut self) -> Reader {
        let patterns: Vec<_> =
            (0..[0, 1, 1, 1, 2, 7][self.rng.usize(..6)]).map(|_| self.pattern()).collect();
        Reader { filter: Filter::new(&patterns), patterns, from: self.seq() }
    }

    /// Mostly at a message or next to one.
    fn seq(&mut self) -> StreamSeq {
        let near = self.model.messages.keys().nth(self.rng.usize(..=self.model.messages.len()));
        let near = near.copied().unwrap_or(self.model.last_seq);
        [StreamSeq::ZERO, StreamSeq::MAX, near.previous(), near.next()]
            .get(self.rng.usize(..16))
            .copied()
            .unwrap_or(near)
    }

    fn describe(&mut self) {
        let rng = &mut self.rng;
        let mut limit = |most: u64| (rng.u8(..4) == 0).then(|| rng.u64(1..most));
        let limits = Limits {
            max_messages: limit(5000),
            max_bytes: limit(500_000),
            max_per_subject: limit(4).or(limit(600)),
            max_age: limit(20_000).map(Duration::from_nanos),
            duplicate_window: WINDOW,
            is_compressed: false,
        };
        let first_seq = StreamSeq([0, 1, 1000, u64::MAX - (1 << 50)][rng.usize(..4)]);
        self.apply(&Change::Describe { description: b"{}", limits, first_seq });
    }

    fn append_some(&mut self) {
        let (has_gaps, is_odd, has_ids) =
            (self.rng.u8(..4) == 0, self.rng.u8(..6) == 0, self.rng.bool());
        let (stay, longest) = (self.rng.u8(..), [0, 20, 400][self.rng.usize(..3)]);
        let with_deadlines = [0, 0, 5, 200][self.rng.usize(..4)];
        let mut subject = self.subject();
        for _ in 0..self.rng.usize(1..1200) {
            if self.rng.u8(..) >= stay {
                subject = self.subject();
            }
            let rng = &mut self.rng;
            let gap = if has_gaps && rng.u8(..20) == 0 { 1 << rng.u32(..36) } else { 0 };
            self.now.0 += rng.i64(-40..16).max(0);
            let mut rarely = || is_odd && rng.u16(..300) == 0;
            let (is_stale, is_early, is_unwanted, is_large) =
                (rarely(), rarely(), rarely(), rarely());
            let rollup =
                [Rollup::Subject, Rollup::All].into_iter().find(|_| rarely()).unwrap_or_default();
            let body = vec![rng.u8(..); if is_large { 70_000 } else { rng.usize(..=longest) }];
            let deadline = (rng.u8(..) < with_deadlines).then(|| match rng.u8(..4) {
                0 => Time::NEVER,
                _ => Time(self.now.0 + rng.i64(0..5000)),
            });
            let id = if has_ids { rng.u16(..2000).to_string() } else { String::new() };
            let id = id.as_bytes();
            let known = self.model.ids.get(id).filter(|(_, time)| self.now.since(*time) < WINDOW);
            assert_eq!(self.state.duplicate(id, self.now), known.map(|(seq, _)| *seq));
            let previous = self.model.by_subject.get(&subject).map(|seqs| summary(seqs).last);
            let append = Append {
                seq: StreamSeq(self.model.last_seq.0 + if is_stale { 0 } else { 1 + gap }),
                time: Time(self.now.0 - if is_early { 100 } else { 0 }),
                subject: &subject,
                body: &body,
                headers_len: body.len() / 2,
                id,
                rollup,
                deadline,
                is_unwanted,
            };
            self.apply(&Change::Append(append));
            let expected = (!is_stale && !is_unwanted).then_some(previous.unwrap_or_default());
            assert_eq!(self.owner.previous.take(), expected);
        }
    }

    fn act(&mut self) {
        match self.rng.u8(..20) {
            0 => self.describe(),
            1 => {
                let ranges = vec![self.seq()..=self.seq(), self.seq()..=self.seq()];
                self.apply(&Change::Remove(ranges.into()));
            }
            2..=4 => {
                let share = self.rng.u8(..);
                let mut seqs: Vec<_> = self
                    .model
                    .messages
                    .keys()
                    .filter(|_| self.rng.u8(..) < share)
                    .map(|seq| *seq..=*seq)
                    .collect();
                self.rng.shuffle(&mut seqs);
                self.apply(&Change::Remove(seqs.into()));
            }
            5 => {
                let seq = self.seq();
                self.apply(&Change::Erase(seq));
            }
            6 | 7 => {
                let (filter, below) = (self.pattern(), self.seq());
                let keep = if self.rng.bool() { 0 } else { 1 << self.rng.u32(..10) };
                self.apply(&Change::Purge { filter: &filter, below, keep });
            }
            8..=10 => self.expire(),
            _ => self.append_some(),
        }
    }

    fn expire(&mut self) {
        let (due, before) = (self.state.next_expiry(), self.model.messages.len());
        self.apply(&Change::Expire(self.now));
        assert!(self.model.messages.len() == before || due.is_some_and(|due| due <= self.now));
        assert!(self.state.next_expiry().is_none_or(|due| due > self.now));
    }

    fn check_messages(&mut self) {
        let (from, subject) = (self.seq(), self.subject());
        let (index, model) = (self.state.index(), &self.model);
        assert!(self.owner.subjects.keys().eq(model.messages.keys()));
        assert!(
            index.live(from..=StreamSeq::MAX).eq(model.messages.range(from..).map(|(seq, _)| *seq))
        );
        for (&seq, message) in &model.messages {
            let (subject, body) = (&*message.subject, &*message.body);
            let expected = Stored {
                seq,
                time: message.time,
                subject,
                body,
                headers_len: body.len() / 2,
                deadline: message.deadline,
            };
            assert_eq!(self.owner.bodies.read(index, seq), Some(expected));
            assert_eq!(index.size(seq), Some(message.size));
            assert_eq!(index.contains(seq.next()), model.messages.contains_key(&seq.next()));
        }
        let deadlines = model.messages.iter().filter_map(|(seq, it)| Some((it.deadline?, *seq)));
        assert_eq!(index.earliest_deadline(), deadlines.filter(|it| it.0 != Time::NEVER).min());
        let seqs: Vec<_> = model.messages.keys().copied().chain([model.last_seq.next()]).collect();
        let gaps = seqs.windows(2).map(|pair| pair[0].next().max(from)..=pair[1].previous());
        assert!(index.gaps(from).eq(gaps.filter(|gap| !gap.is_empty())));
        let time = Time(index.time(from).unwrap_or(self.now).0 + self.rng.i64(-1..=1));
        let found = model.messages.iter().find(|(_, message)| message.time >= time);
        assert_eq!(index.seq_at(time), found.map_or(model.last_seq.next(), |(seq, _)| *seq));
        let on_subject = model.by_subject.get(&subject);
        assert_eq!(index.summary(&subject), on_subject.map(|seqs| summary(seqs)));
        assert_eq!(
            index.last_on(&subject, from),
            on_subject.and_then(|seqs| seqs.iter().copied().rfind(|seq| *seq <= from))
        );
    }

    fn check_reader(&mut self, reader: &mut Reader) {
        let (seq, after) = (self.seq(), self.rng.bool().then(|| self.subject()));
        let (index, filter) = (self.state.index(), &reader.filter);
        let mut wanted: Vec<_> =
            self.model.by_subject.iter().filter(|(subject, _)| reader.wants(subject)).collect();
        let mut seqs: Vec<_> = wanted.iter().flat_map(|(_, seqs)| seqs.iter().copied()).collect();
        seqs.sort_unstable();
        wanted.retain(|(subject, _)| Some(*subject) > after.as_ref());
        assert!(
            index
                .steps(filter, after.as_deref())
                .filter_map(|(subject, summary)| Some((subject, summary?)))
                .eq(wanted.iter().map(|(subject, seqs)| (&subject[..], summary(seqs))))
        );
        let mut tally = crate::Tally::default();
        assert_eq!(
            std::iter::repeat_with(|| tally.step(index, filter, seq)).flatten().next().unwrap(),
            seqs.iter().filter(|other| **other >= seq).count() as u64
        );
        assert_eq!(index.last(filter, seq), seqs.iter().copied().rfind(|other| *other <= seq));
        if self.rng.u8(..6) == 0 {
            reader.from = seq;
        }
        for _ in 0..self.rng.usize(..200) {
            let expected = seqs.get(seqs.partition_point(|other| *other < reader.from)).copied();
            assert_eq!(index.next(filter, reader.from), expected);
            let Some(found) = expected else { break };
            reader.from = if self.rng.u8(..10) == 0 { reader.from } else { found.next() };
        }
    }
}

#[test]
fn a_stream_agrees_with_the_model() {
    for seed in 0..24 {
        println!("seed {seed}");
        let mut history = History::new(seed);
        history.describe();
        let mut readers: Vec<_> = (0..4).map(|_| history.reader()).collect();
        for round in 0..30 {
            history.act();
            history.check_messages();
            if round % 3 == 0 {
                readers[round % 4] = history.reader();
            }
            readers.iter_mut().for_each(|reader| history.check_reader(reader));
        }
        history.apply(&Change::Purge { filter: b">", below: StreamSeq::MAX, keep: 0 });
        history.check_messages();
    }
}
