//! A connection that sends to itself at a fixed rate, whether or not its messages are back.

use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::thread::set_current_timer_slack;

use super::schedule::Schedule;
use crate::interrupt::PATIENCE;
use crate::load::round_trip::Party;
use crate::load::{Latencies, Trial, new_latencies};

/// 5,000 a second.
const PERIOD: Duration = Duration::from_micros(200);
const PAYLOAD_BYTES: usize = 128;

pub struct Probe(Party);

/// Both count from when each message was due.
pub struct Spell {
    pub round_trips: Latencies,
    /// The part of those that is the probe's own doing.
    pub send_delays: Latencies,
}

impl Probe {
    pub fn new(trial: &Trial) -> Result<Self> {
        Party::new(trial, "probe 1", ["PUB probe", "MSG probe 1"], PAYLOAD_BYTES).map(Self)
    }

    pub fn run(&mut self, length: Duration) -> Result<Spell> {
        // By default a timer may be 50 µs late. The next server must not inherit the change.
        set_current_timer_slack(Some(NonZeroU64::MIN))?;
        let spell = self.follow(&Schedule::new(Instant::now(), PERIOD, length));
        set_current_timer_slack(None)?;
        spell
    }

    fn follow(&mut self, schedule: &Schedule) -> Result<Spell> {
        let Self(party) = self;
        let mut spell = Spell { round_trips: new_latencies()?, send_delays: new_latencies()? };
        let (first, mut sent, mut back) = (party.published, 0, 0);
        while back < schedule.total {
            while sent < schedule.due_by(Instant::now()) {
                spell.send_delays.record(schedule.nanoseconds_late(sent, Instant::now()))?;
                party.publish()?;
                sent += 1;
            }
            let patience_ends = schedule.time_of(back) + PATIENCE;
            let wake = if sent < schedule.total { schedule.time_of(sent) } else { patience_ends };
            if party.connection.wait_until(wake)? {
                party.connection.receive(&mut party.incoming)?;
            }
            let (now, received) = (Instant::now(), party.incoming.received() - first);
            ensure!(received <= sent, "message {sent} arrived before it was sent");
            ensure!(
                received > back || now < patience_ends,
                "message {back} was lost: it did not arrive in {PATIENCE:?}"
            );
            for message in back..received {
                spell.round_trips.record(schedule.nanoseconds_late(message, now))?;
            }
            back = received;
        }
        Ok(spell)
    }
}
