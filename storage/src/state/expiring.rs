//! The messages that go with time: at `max_age`, or at a deadline of their own, whichever is first.

use std::time::Duration;

use super::Effects;
use super::removing::{Paused, Remover};
use crate::{Index, Time};

/// What it costs to find or drop a deadline, where a message costs one.
const DEADLINE_WORK: u64 = 2;

/// Early only if the next to reach `max_age` turns out to be kept for ever.
#[inline]
pub fn next_due(index: &Index, max_age: Option<Duration>) -> Option<Time> {
    let aged = max_age.and_then(|age| Some(index.next_to_age()?.0.after(age)));
    aged.into_iter().chain(index.earliest_deadline().map(|(deadline, _)| deadline)).min()
}

impl<E: Effects> Remover<'_, E> {
    pub fn expire(&mut self, now: Time, max_age: Option<Duration>) -> Result<(), Paused> {
        if let Some(age) = max_age {
            self.aged(|time| time.after(age) <= now)?;
        }
        while let Some((_, seq)) = self.index.earliest_deadline().filter(|(due, _)| *due <= now) {
            self.remove(seq, true)?;
            self.spend(DEADLINE_WORK)?;
        }
        Ok(())
    }

    fn aged(&mut self, is_old: impl Fn(Time) -> bool) -> Result<(), Paused> {
        self.oldest_while(|index| {
            let first = index.first_seq();
            index.time(first).is_some_and(&is_old) && index.deadline(first) != Some(Time::NEVER)
        })?;
        // Behind a message that stays, a bound cannot stand for those that go.
        while let Some((_, seq)) = self.index.next_to_age().filter(|(time, _)| is_old(*time)) {
            match self.index.deadline(seq) {
                Some(Time::NEVER) => self.index.spare(seq),
                _ => self.remove(seq, true)?,
            }
            self.spend(DEADLINE_WORK)?;
        }
        Ok(())
    }
}
