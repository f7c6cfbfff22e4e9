//! The publishes of one device that have yet to be answered. Answers leave in the order of asking.

use std::collections::VecDeque;

use super::Reason;
use super::exchange::Ticket;

/// At either of these the device is paused.
pub const ENTRIES_MAX: u16 = 1024;
const BYTES_MAX: usize = 1 << 20;

#[derive(Default)]
pub struct Ledger {
    entries: VecDeque<Entry>,
    /// The first entry's ticket.
    first: u32,
    bytes: usize,
}

struct Entry {
    /// The kind and identifier of the packet that answers it. QoS 0 has none.
    answer: Option<(u8, u16)>,
    bytes: usize,
    outcome: Option<Reason>,
}

impl Ledger {
    pub fn open(&mut self, answer: Option<(u8, u16)>, bytes: usize) -> Ticket {
        let ticket = Ticket(self.first.wrapping_add(self.entries.len() as u32));
        self.entries.push_back(Entry { answer, bytes, outcome: None });
        self.bytes += bytes;
        ticket
    }

    pub fn settle(&mut self, Ticket(ticket): Ticket, reason: Reason) {
        if let Some(entry) = self.entries.get_mut(ticket.wrapping_sub(self.first) as usize) {
            entry.outcome = Some(reason);
        }
    }

    /// The next answer that is due.
    pub fn pop(&mut self) -> Option<(u8, u16, Reason)> {
        loop {
            let reason = self.entries.front()?.outcome?;
            let Entry { answer, bytes, .. } = self.entries.pop_front()?;
            (self.first, self.bytes) = (self.first.wrapping_add(1), self.bytes - bytes);
            if self.entries.is_empty() {
                self.entries.shrink_to(8);
            }
            if let Some((kind, packet_id)) = answer {
                return Some((kind, packet_id, reason));
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.entries.len() >= ENTRIES_MAX.into() || self.bytes >= BYTES_MAX
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_wait_for_those_before_them_even_as_tickets_wrap() {
        let mut ledger = Ledger { first: u32::MAX, ..Ledger::default() };
        let [first, silent, last] =
            [Some((4, 1)), None, Some((5, 2))].map(|answer| ledger.open(answer, BYTES_MAX / 2));
        ledger.settle(last, Reason::QUOTA_EXCEEDED);
        ledger.settle(silent, Reason::SUCCESS);
        assert!(ledger.pop().is_none() && ledger.is_full());
        ledger.settle(first, Reason::SUCCESS);
        let answers = Vec::from_iter(std::iter::from_fn(|| ledger.pop()));
        assert_eq!(answers, [(4, 1, Reason::SUCCESS), (5, 2, Reason::QUOTA_EXCEEDED)]);
        assert!(ledger.is_empty() && !ledger.is_full());
    }
}
