//! A stream, kept in the plainest way.

use std::collections::BTreeMap;

use crate::{Change, Durability, Limits, Rollup, StreamSeq, Summary, Time};

pub struct Message {
    pub time: Time,
    pub subject: Vec<u8>,
    pub body: Vec<u8>,
    pub size: u64,
    pub deadline: Option<Time>,
}

#[derive(Default)]
pub struct Model {
    pub messages: BTreeMap<StreamSeq, Message>,
    pub by_subject: BTreeMap<Vec<u8>, Vec<StreamSeq>>,
    pub bytes: u64,
    pub last_seq: StreamSeq,
    pub last_time: Option<Time>,
    pub limits: Limits,
    pub ids: BTreeMap<Vec<u8>, (StreamSeq, Time)>,
    is_described: bool,
}

pub fn matches(pattern: &[u8], subject: &[u8]) -> bool {
    let mut tokens = subject.split(|byte| *byte == b'.');
    for wanted in pattern.split(|byte| *byte == b'.') {
        match (wanted, tokens.next()) {
            (b">", Some(_)) => return true,
            (_, Some(token)) if wanted == b"*" || wanted == token => {}
            _ => return false,
        }
    }
    tokens.next().is_none()
}

pub fn summary(seqs: &[StreamSeq]) -> Summary {
    Summary { count: seqs.len() as u64, first: seqs[0], last: seqs[seqs.len() - 1] }
}

impl Model {
    pub fn first_seq(&self) -> StreamSeq {
        self.messages.keys().next().copied().unwrap_or(self.last_seq.next())
    }

    pub fn apply(&mut self, change: &Change) {
        match *change {
            Change::Describe { limits, first_seq, .. } => {
                if !std::mem::replace(&mut self.is_described, true) {
                    self.last_seq = first_seq.previous();
                }
                self.limits = limits;
                self.enforce();
                for subject in self.by_subject.keys().cloned().collect::<Vec<_>>() {
                    self.trim(&subject, limits.max_per_subject);
                }
            }
            Change::Append(append) if append.seq > self.last_seq => {
                let (seq, time) =
                    (append.seq, append.time.max(self.last_time.unwrap_or(append.time)));
                (self.last_seq, self.last_time) = (seq, Some(time));
                if !append.id.is_empty() {
                    self.ids.insert(append.id.into(), (seq, time));
                }
                if append.is_unwanted {
                    return;
                }
                let size = Durability::File.size(
                    append.subject.len(),
                    append.headers_len,
                    append.body.len(),
                );
                self.bytes += size;
                self.messages.insert(
                    seq,
                    Message {
                        time,
                        subject: append.subject.into(),
                        body: append.body.into(),
                        size,
                        deadline: append.deadline,
                    },
                );
                self.by_subject.entry(append.subject.into()).or_default().push(seq);
                self.trim(append.subject, self.limits.max_per_subject);
                self.enforce();
                match append.rollup {
                    Rollup::None => {}
                    Rollup::Subject => self.trim(append.subject, Some(1)),
                    Rollup::All => self.remove_if(|other, _| other < seq),
                }
            }
            Change::Append(_) => {}
            Change::Remove(ref ranges) => {
                for range in ranges.iter().filter(|range| !range.is_empty()) {
                    let seqs: Vec<_> =
                        self.messages.range(range.clone()).map(|(seq, _)| *seq).collect();
                    seqs.into_iter().for_each(|seq| self.remove(seq));
                }
            }
            Change::Erase(seq) => self.remove(seq),
            Change::Purge { filter, below, keep } => {
                let matching =
                    self.messages.iter().filter(|(_, message)| matches(filter, &message.subject));
                let seqs: Vec<_> =
                    matching.rev().skip(keep as usize).map(|(seq, _)| *seq).collect();
                seqs.into_iter().filter(|seq| *seq < below).for_each(|seq| self.remove(seq));
            }
            Change::Expire(now) => {
                if let Some(age) = self.limits.max_age {
                    self.remove_if(|_, message| {
                        now.since(message.time) >= age && message.deadline != Some(Time::NEVER)
                    });
                }
                self.remove_if(|_, message| message.deadline.is_some_and(|due| due <= now));
            }
            Change::Delete => self.remove_if(|_, _| true),
        }
    }

    fn enforce(&mut self) {
        while self.messages.len() as u64 > self.limits.max_messages.unwrap_or(u64::MAX)
            || self.bytes > self.limits.max_bytes.unwrap_or(u64::MAX)
        {
            self.remove(self.first_seq());
        }
    }

    fn trim(&mut self, subject: &[u8], keep: Option<u64>) {
        while let Some(seqs) = self.by_subject.get(subject)
            && seqs.len() as u64 > keep.unwrap_or(u64::MAX)
        {
            self.remove(seqs[0]);
        }
    }

    fn remove_if(&mut self, goes: impl Fn(StreamSeq, &Message) -> bool) {
        let seqs: Vec<_> = self
            .messages
            .iter()
            .filter(|(seq, message)| goes(**seq, message))
            .map(|(seq, _)| *seq)
            .collect();
        seqs.into_iter().for_each(|seq| self.remove(seq));
    }

    fn remove(&mut self, seq: StreamSeq) {
        let Some(message) = self.messages.remove(&seq) else { return };
        self.bytes -= message.size;
        let seqs = self.by_subject.get_mut(&message.subject).unwrap();
        seqs.remove(seqs.binary_search(&seq).unwrap());
        if seqs.is_empty() {
            self.by_subject.remove(&message.subject);
        }
    }
}
