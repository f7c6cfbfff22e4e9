//! Every login that is waiting or live, and the orders in which they are needed.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use midge_shards::{Instant, Timers};

use super::case::{Case, Role};
use crate::accounts::AccountId;
use crate::auth::exchange::{Login, Peer};

/// Those that count against the same limit.
pub type Bench = (AccountId, Role);

#[derive(Default)]
pub struct Docket {
    cases: HashMap<Peer, Box<Case>>,
    turns: u64,
    /// Those not yet looked at, by turn.
    fresh: BTreeMap<u64, Peer>,
    /// Those to be heard again, by turn.
    recalled: BTreeMap<u64, Peer>,
    /// Those let in, by turn.
    seated: HashMap<Bench, BTreeMap<u64, Peer>>,
    /// The accounts whose counts have changed, by name.
    recounted: BTreeSet<String>,
    /// Those let in, whose right to stay awaits a slow check.
    in_review: BTreeSet<Peer>,
    timers: Timers<Peer>,
}

impl Docket {
    pub fn open(&mut self, login: Box<Login>, now: Timestamp) {
        self.turns += 1;
        self.fresh.insert(self.turns, login.peer);
        self.cases.insert(login.peer, Box::new(Case::new(login, self.turns, now)));
    }

    /// Lends a case out, to be given to [`Self::put_back`] or [`Self::close`].
    pub fn take(&mut self, peer: Peer) -> Option<Box<Case>> {
        let mut case = self.cases.remove(&peer)?;
        self.fresh.remove(&case.turn);
        self.recalled.remove(&case.turn);
        self.in_review.remove(&peer);
        self.timers.cancel(peer, &mut case.alarm);
        Some(case)
    }

    /// It comes up again at `due`.
    pub fn put_back(&mut self, mut case: Box<Case>, due: Instant) {
        let peer = case.login.peer;
        if let Some(bench) = bench(&case)
            && self.seated.entry(bench).or_default().insert(case.turn, peer).is_none()
        {
            self.recount(&case);
        }
        if case.seat.is_some() && case.wait.is_some() {
            self.in_review.insert(peer);
        }
        self.timers.ring_by(peer, &mut case.alarm, due);
        self.cases.insert(peer, case);
    }

    pub fn close(&mut self, case: &Case) {
        let Some(bench) = bench(case) else { return };
        let seated = self.seated.get_mut(&bench).expect("noted when it was put back");
        seated.remove(&case.turn);
        if seated.is_empty() {
            self.seated.remove(&bench);
        }
        self.recount(case);
    }

    pub fn count(&self, bench: Bench) -> usize {
        self.seated.get(&bench).map_or(0, BTreeMap::len)
    }

    pub fn newest(&self, bench: Bench) -> Option<&Case> {
        self.seated.get(&bench)?.values().next_back().map(|peer| &*self.cases[peer])
    }

    pub fn take_recounted(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.recounted)
    }

    fn recount(&mut self, case: &Case) {
        self.recounted.extend(case.seat.as_ref().map(|seat| seat.terms.account.clone()));
    }

    pub fn get_mut(&mut self, peer: Peer) -> Option<&mut Case> {
        self.cases.get_mut(&peer).map(Box::as_mut)
    }

    /// Marks a case, which must exist, to be heard again.
    pub fn recall(&mut self, peer: Peer) -> &mut Case {
        let case = self.cases.get_mut(&peer).expect("a closed case waits for nothing");
        self.recalled.insert(case.turn, peer);
        case
    }

    pub fn recall_all(&mut self) {
        let heard = self.cases.iter().filter(|(_, case)| !self.fresh.contains_key(&case.turn));
        self.recalled.extend(heard.map(|(peer, case)| (case.turn, *peer)));
    }

    pub fn recall_seated(&mut self, account: AccountId) {
        for role in [Role::Client, Role::Leaf] {
            self.recalled.extend(self.seated.get(&(account, role)).into_iter().flatten());
        }
    }

    /// All but the oldest `room`.
    pub fn recall_beyond(&mut self, bench: Bench, room: usize) {
        self.recalled.extend(self.seated.get(&bench).into_iter().flatten().skip(room));
    }

    pub fn next_due(&mut self, now: Instant) -> Option<&Case> {
        self.timers.pop_due(now).map(|peer| &*self.cases[&peer])
    }

    pub fn next_recalled(&self) -> Option<Peer> {
        self.recalled.values().next().copied()
    }

    pub fn next_fresh(&self) -> Option<Peer> {
        self.fresh.values().next().copied()
    }

    pub fn deadline(&self) -> Instant {
        if self.fresh.is_empty() { self.timers.earliest() } else { Instant::ZERO }
    }

    pub fn is_reviewing(&self) -> bool {
        !self.in_review.is_empty()
    }

    /// A newcomer needs a free place. Under a lowered limit, the oldest keep theirs.
    pub fn has_room(&self, case: &Case, bench: Bench, max: usize) -> bool {
        let Some(seated) = self.seated.get(&bench) else { return max > 0 };
        match case.seat {
            None => seated.len() < max,
            Some(_) => seated.len() <= max || seated.range(..case.turn).take(max).count() < max,
        }
    }
}

fn bench(case: &Case) -> Option<Bench> {
    Some((case.seat.as_ref()?.account, case.role()?))
}
