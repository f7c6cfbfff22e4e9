//! Reads that are current. No clock is trusted: a quorum must answer a heartbeat that was sent after
//! the read was asked for, which shows that no later leader had been elected by then.

use super::{Context, Group};
use crate::wire::Ask;
use crate::{Barrier, Notice, Refusal};

/// One round is under way at a time, and whoever asks meanwhile shares the next.
#[derive(Default)]
pub(super) struct Barriers {
    /// The latest that heartbeats have carried.
    round: u64,
    /// What was committed when that began, until it is passed.
    underway: Option<u64>,
    is_next_wanted: bool,
}

impl Barriers {
    pub fn round(&self) -> u64 {
        self.round
    }

    pub fn is_idle(&self) -> bool {
        self.underway.is_none() && !self.is_next_wanted
    }
}

impl Group {
    pub fn barrier(&mut self, cx: &Context) -> Result<Barrier, Refusal> {
        let lead = self.office()?;
        let next = Barrier { term: lead.term, round: lead.barriers.round + 1 };
        self.lead_mut().expect("it leads").barriers.is_next_wanted = true;
        self.contacts.iter_mut().filter(|it| it.is_voter).for_each(|it| it.wake(cx.tick));
        Ok(next)
    }

    pub(super) fn pass_barriers(&mut self, cx: &mut Context) {
        let (committed, applied) = (self.committed(), self.applied());
        while let Ok(lead) = self.office() {
            let Barriers { round, underway, is_next_wanted } = lead.barriers;
            let next = match underway {
                Some(index) if index <= applied && self.is_quorum(|it| it.echoed >= round) => {
                    self.notices.push(Notice::Confirmed(Barrier { term: self.raft.term, round }));
                    Barriers { round, underway: None, is_next_wanted }
                }
                None if is_next_wanted => {
                    Barriers { round: round + 1, underway: Some(committed), is_next_wanted: false }
                }
                _ => return,
            };
            self.lead_mut().expect("it leads").barriers = next;
            for place in 0..self.contacts.len() {
                if underway.is_none() && self.contacts[place].is_voter {
                    self.beat(place, Ask::Echo, cx);
                }
            }
        }
    }
}
