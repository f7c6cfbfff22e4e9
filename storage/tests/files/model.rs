//! What a store should hold, said as plainly as it can be.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use midge_storage::{Change, Limits, StreamSeq, Time};

use crate::rig::{Place, Rig};

/// Its subject, its body and its deadline.
type Message = (Vec<u8>, Vec<u8>, Option<Time>);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contents {
    pub last: u64,
    pub messages: BTreeMap<u64, Rc<Message>>,
    /// The sequences that came with an [`id`].
    pub ids: Vec<u64>,
}

pub fn id(seq: u64) -> Vec<u8> {
    format!("id-{seq}").into_bytes()
}

impl Contents {
    pub fn read(rig: &mut Rig, place: Place) -> Self {
        let last = rig.index(place).last_seq().0;
        let read = |seq| {
            let (subject, body) = rig.read(place, seq)?;
            Some((seq, Rc::new((subject, body, rig.index(place).deadline(StreamSeq(seq))))))
        };
        let messages: BTreeMap<_, _> = (1..=last).filter_map(read).collect();
        assert_eq!(rig.index(place).messages(), messages.len() as u64);
        let is_known = |seq: &u64| {
            rig.shards[place.0].duplicate(place.1, &id(*seq), Time(0)) == Some(StreamSeq(*seq))
        };
        Self { last, messages, ids: (1..=last).filter(is_known).collect() }
    }

    /// `None` stands for no stream.
    pub fn after(before: &Option<Self>, change: &Change, limits: Limits) -> Option<Self> {
        let mut after = before.clone().unwrap_or_default();
        let messages = &mut after.messages;
        match change {
            Change::Append(append) => {
                after.last = append.seq.0;
                after.ids.extend((!append.id.is_empty()).then_some(after.last));
                if !append.is_unwanted {
                    if limits.max_per_subject == Some(1) {
                        messages.retain(|_, message| message.0 != append.subject);
                    }
                    messages.insert(
                        after.last,
                        Rc::new((append.subject.into(), append.body.into(), append.deadline)),
                    );
                    if limits.max_messages.is_some_and(|most| messages.len() as u64 > most) {
                        messages.pop_first();
                    }
                }
            }
            Change::Remove(ranges) => {
                messages.retain(|seq, _| !ranges[0].contains(&StreamSeq(*seq)))
            }
            Change::Erase(seq) => _ = messages.remove(&seq.0),
            Change::Purge { filter, .. } => messages.retain(|_, message| message.0 != *filter),
            Change::Delete => return None,
            Change::Expire(now) => messages.retain(|_, it| it.2.is_none_or(|due| due > *now)),
            Change::Describe { .. } => {}
        }
        Some(after)
    }
}

/// The values that something has had and is about to have, any of which a crash may leave.
#[derive(Clone)]
pub struct History<T> {
    pub settled: T,
    pub proposed: VecDeque<T>,
    /// Earlier ones whose successors were deferred, and ones that failed.
    pub doubtful: Vec<T>,
}

impl<T: Clone + PartialEq> History<T> {
    pub fn new(settled: T) -> Self {
        Self { settled, proposed: VecDeque::new(), doubtful: Vec::new() }
    }

    pub fn latest(&self) -> &T {
        self.proposed.back().unwrap_or(&self.settled)
    }

    pub fn succeed(&mut self, is_durable: bool) {
        let next = self.proposed.pop_front().expect("only what was proposed is settled");
        self.doubtful.push(std::mem::replace(&mut self.settled, next));
        if is_durable {
            self.doubtful.clear();
        }
    }

    pub fn fail(&mut self) {
        self.doubtful.push(self.proposed.pop_front().expect("only what was proposed is settled"));
    }

    pub fn allows(&self, value: &T) -> bool {
        self.settled == *value || self.proposed.contains(value) || self.doubtful.contains(value)
    }
}
