//! A connection between two servers, and what can befall it.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use midge_shards::Instant;

use crate::simulator::network::Stream;

/// What may be on its way, and unread, in each direction.
const WINDOW: usize = 4096;

/// What the network does that no real one would, to show that the checks can fail.
#[derive(Clone, Copy, PartialEq)]
pub enum Tampering {
    None,
    RepeatMessages,
    DropWithdrawals,
    DropWaits,
}

pub struct Cable {
    pub servers: [usize; 2],
    ends: [Stream; 2],
    /// From each end, with when it arrives.
    flights: [VecDeque<(Instant, Vec<u8>)>; 2],
    /// Until when nothing arrives from each end.
    held_until: [Instant; 2],
    /// It carries nothing more, not even a close.
    is_dead: bool,
}

impl Cable {
    pub fn new(servers: [usize; 2], ends: [Stream; 2]) -> Self {
        let (flights, held_until) = Default::default();
        Self { servers, ends, flights, held_until, is_dead: false }
    }

    /// What `server` sends is late, but not lost, as TCP goes on trying.
    pub fn hold(&mut self, server: usize, until: Instant) {
        self.held_until[usize::from(self.servers[1] == server)] = until;
    }

    /// Loses what is on its way. An end that is not reset has to notice the silence.
    pub fn sever(&mut self, resets: [bool; 2]) {
        (self.is_dead, self.flights) = (true, Default::default());
        for (end, _) in self.ends.iter().zip(resets).filter(|(_, is_reset)| *is_reset) {
            let mut wire = end.borrow_mut();
            (wire.client_has_finished, wire.client_has_gone) = (true, true);
        }
    }

    pub fn is_over(&self) -> bool {
        self.ends.iter().all(|end| end.borrow().server_has_closed)
    }

    pub fn deadline(&self) -> Instant {
        let due = |from: usize| Some(self.flights[from].front()?.0.max(self.held_until[from]));
        (0..2).filter_map(due).min().unwrap_or(Instant::NEVER)
    }

    /// Takes what has been written, and hands over what is due. Returns whether anything moved.
    pub fn carry(&mut self, now: Instant, delay: Duration, tampering: Tampering) -> bool {
        let mut moved = false;
        for from in (0..2).filter(|_| !self.is_dead) {
            let (mut near, mut far) =
                (self.ends[from].borrow_mut(), self.ends[1 - from].borrow_mut());
            let flight = &mut self.flights[from];
            if flight.is_empty() && near.to_client.is_empty() && !near.server_has_closed {
                continue;
            }
            if far.server_has_closed {
                far.to_server.clear();
            }
            let unread = far.to_server.len() + flight.iter().map(|it| it.1.len()).sum::<usize>();
            if unread < WINDOW && !near.to_client.is_empty() {
                let bytes = tampering.apply(mem::take(&mut near.to_client).into());
                flight.push_back((now + delay, bytes));
                moved = true;
            }
            if now < self.held_until[from] {
                continue;
            }
            while let Some((_, bytes)) = flight.pop_front_if(|(due, _)| *due <= now) {
                far.to_server.extend(bytes);
                moved = true;
            }
            if near.server_has_closed && near.to_client.is_empty() && flight.is_empty() {
                moved |= !mem::replace(&mut far.client_has_finished, true);
            }
        }
        moved
    }
}

impl Tampering {
    /// `bytes` are whole operations, in the clear.
    fn apply(self, bytes: Vec<u8>) -> Vec<u8> {
        if self == Self::None {
            return bytes;
        }
        let (mut lines, mut output) = (bytes.split_inclusive(|&byte| byte == b'\n'), Vec::new());
        while let Some(line) = lines.next() {
            match (self, &line[1..]) {
                (Self::DropWithdrawals, [b'S', b'-', ..]) => {}
                (Self::DropWaits, [b'A', b'I', b'T', ..]) => {}
                (Self::RepeatMessages, [b'M', b'S', b'G', ..]) => {
                    output.extend([line, lines.next().unwrap()].concat().repeat(2));
                }
                _ => output.extend(line),
            }
        }
        output
    }
}
