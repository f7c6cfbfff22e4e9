//! Output that has yet to be packed, encrypted or given to the socket, which a PING can overtake.

use std::collections::VecDeque;
use std::mem;

use midge_shards::{ChunkPool, Output};

/// An urgent line waits for the end of one run, so a short backlog keeps its order.
const RUN_MIN: usize = 32 * 1024;

#[derive(Default)]
pub struct Backlog {
    /// Whoever adds a whole operation here calls [`Backlog::end_operation`].
    pub output: Output,
    /// What is left of each run of operations but the one that is still growing.
    runs: VecDeque<usize>,
    in_runs: usize,
    /// Lines that go when the first run has gone.
    urgent: Vec<u8>,
}

impl Backlog {
    #[inline]
    pub fn pending(&self) -> usize {
        self.output.pending() + self.urgent.len()
    }

    #[inline]
    pub fn end_operation(&mut self) {
        if self.output.pending() - self.in_runs >= RUN_MIN {
            self.end_run();
        }
    }

    fn end_run(&mut self) {
        self.runs.push_back(self.output.pending() - self.in_runs);
        self.in_runs = self.output.pending();
    }

    pub fn add_urgent(&mut self, line: &[u8], pool: &mut ChunkPool) {
        if self.runs.is_empty() {
            self.output.append(pool, line);
        } else {
            self.urgent.extend_from_slice(line);
        }
    }

    /// Has `pass` take about `budget` bytes, in counts from the front of the output that it is
    /// given. Returns how many they were.
    pub fn drain(
        &mut self,
        budget: usize,
        pool: &mut ChunkPool,
        mut pass: impl FnMut(&mut Output, usize, &mut ChunkPool),
    ) -> usize {
        let before = self.pending();
        if !self.urgent.is_empty() {
            let run = self.runs[0];
            self.drain_output(run.min(budget), pool, &mut pass);
            if run <= budget {
                let (mut lines, urgent) = (Output::default(), mem::take(&mut self.urgent));
                lines.append(pool, &urgent);
                pass(&mut lines, urgent.len(), pool);
            }
        }
        let left = budget.saturating_sub(before - self.pending());
        self.drain_output(left.min(self.output.pending()), pool, &mut pass);
        before - self.pending()
    }

    fn drain_output(
        &mut self,
        mut count: usize,
        pool: &mut ChunkPool,
        pass: &mut impl FnMut(&mut Output, usize, &mut ChunkPool),
    ) {
        // What is left may start within an operation, so it has to be a run.
        if (self.in_runs + 1..self.output.pending()).contains(&count) {
            self.end_run();
        }
        pass(&mut self.output, count, pool);
        self.in_runs = self.in_runs.saturating_sub(count);
        while let Some(run) = self.runs.pop_front_if(|run| *run <= count) {
            count -= run;
        }
        match self.runs.front_mut() {
            Some(run) => *run -= count,
            None => self.runs = VecDeque::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drain(backlog: &mut Backlog, budget: usize, pool: &mut ChunkPool, into: &mut Vec<u8>) {
        let mut stage = Output::default();
        backlog.drain(budget, pool, |plain, count, pool| plain.pass(count, &mut stage, pool));
        while let Some(parcel) = stage.take_parcel(pool) {
            let before = into.len();
            parcel.slices().for_each(|slice| into.extend_from_slice(slice));
            stage.settle(pool, parcel, into.len() - before);
        }
    }

    #[test]
    fn an_urgent_line_goes_between_operations_and_waits_behind_little() {
        const LONGEST: usize = 100_000;
        let mut random = fastrand::Rng::with_seed(1);
        let (mut backlog, mut pool) = (Backlog::default(), ChunkPool::default());
        let (mut added, mut sent, mut asked_at) = (Vec::new(), Vec::new(), Vec::new());
        for round in 0..1500 {
            match random.u8(..8) {
                0 => {
                    backlog.add_urgent(b"!", &mut pool);
                    asked_at.push(sent.len());
                }
                1..4 => drain(&mut backlog, 1 << random.u32(..16), &mut pool, &mut sent),
                _ => {
                    let length = random.usize(..LONGEST) >> random.u32(..12);
                    let operation = [&vec![b'a' + (round % 26) as u8; length][..], b"\n"].concat();
                    added.extend_from_slice(&operation);
                    match random.bool() {
                        true => backlog.output.append(&mut pool, &operation),
                        false => backlog.output.append_shared(&mut pool, &operation.into()),
                    }
                    backlog.end_operation();
                }
            }
        }
        assert!(backlog.pending() > 10 * LONGEST, "nothing had to be overtaken");
        drain(&mut backlog, usize::MAX, &mut pool, &mut sent);
        assert_eq!((backlog.pending(), backlog.runs.capacity()), (0, 0));

        let places: Vec<_> = memchr::memchr_iter(b'!', &sent).collect();
        assert_eq!(places.len(), asked_at.len());
        for (place, asked_at) in places.into_iter().zip(asked_at) {
            assert!(place == 0 || b"\n!".contains(&sent[place - 1]), "it split an operation");
            assert!(place - asked_at < RUN_MIN + LONGEST + 100);
        }
        sent.retain(|&byte| byte != b'!');
        assert!(sent == added);
    }
}
