//! A route's lanes, as its connections see them. Routing decides what takes one.
//!
//! A lane carries messages one way, from the shard that dialled it. The other end reads a run only
//! when the main connection has cued it, and says when that has ended. Runs on a lane that has gone
//! count as ended, since their messages are lost as they would be with any connection.
//!
//! To its sender, a connection that waits for another would look frozen, and be cut off once it was
//! full. So it says that it is alive, and its sender goes on holding the publishers back.

use std::collections::VecDeque;
use std::time::Duration;

use super::Order;
use crate::auth::exchange::Peer;
use crate::links::party::{Context, Fault, Outcome};
use crate::links::wire::Wire;
use crate::protocol::link::{Cue, RUNS_AHEAD_MAX};

/// Well within the time after which a peer that takes nothing counts as frozen.
const REASSURANCE: Duration = Duration::from_millis(250);

/// What one of a route's connections is for.
pub enum Duty {
    /// Everything, as one of the two servers has no lanes.
    Whole,
    Main(Main),
    Sending {
        main: Peer,
    },
    Receiving(Receiving),
}

/// What the main connection knows of a lane.
#[derive(Clone, Copy, Debug)]
pub struct Lane {
    pub link: Peer,
    /// Its `cid` on the server that sends by it.
    pub number: u64,
    pub is_ours: bool,
}

#[derive(Default)]
pub struct Main {
    lanes: Vec<Lane>,
    /// The runs that we have cued. Routing's ledger counts them too, but is out of reach at a close.
    given: u64,
    /// The peer's, from the first that has not ended: each by its lane, until it has.
    running: VecDeque<Option<Peer>>,
    /// How many came before those.
    ended: u64,
    /// Nothing is read until they are so many.
    awaited: Option<u64>,
}

pub struct Receiving {
    main: Peer,
    /// Runs that have been cued, and have not ended.
    permits: u64,
    is_in_run: bool,
}

impl Duty {
    pub fn receiving(main: Peer) -> Self {
        Self::Receiving(Receiving { main, permits: 0, is_in_run: false })
    }

    pub fn is_lane(&self) -> bool {
        matches!(self, Self::Sending { .. } | Self::Receiving(_))
    }

    #[inline]
    pub fn takes_messages(&self) -> bool {
        match self {
            Self::Whole | Self::Main(_) => true,
            Self::Sending { .. } => false,
            Self::Receiving(lane) => lane.is_in_run,
        }
    }

    pub fn give_cue(&mut self, cue: Cue<Peer>, wire: &mut Wire) {
        let cue = match (cue, self) {
            (Cue::Run(link), Self::Main(main)) => {
                main.given += 1;
                // No lane has the number zero, so the peer counts that run as ended.
                Cue::Run(main.lanes.iter().find(|it| it.link == link).map_or(0, |it| it.number))
            }
            (Cue::Run(_), _) => unreachable!("only a main connection has a ledger"),
            (Cue::Wait(count), _) => Cue::Wait(count),
            (Cue::Begin, _) => Cue::Begin,
            (Cue::End, _) => Cue::End,
        };
        wire.send_cue(cue);
    }

    /// The peer closes the lanes when the main connection ends, so it has to read them first.
    pub fn finish(&self, wire: &mut Wire) {
        if let Self::Main(Main { given: given @ 1.., .. }) = *self {
            wire.send_cue(Cue::Wait(given));
        }
    }

    pub fn take_cue(&mut self, cue: Cue, cx: &mut Context) -> Outcome {
        match (cue, self) {
            (Cue::Run(number), Self::Main(main)) if main.running.len() < RUNS_AHEAD_MAX => {
                let lane = main.lanes.iter().find(|it| it.number == number && !it.is_ours);
                lane.inspect(|lane| Order::Permit.send(lane.link, cx.world));
                main.running.push_back(lane.map(|lane| lane.link));
                main.review(&mut cx.wire);
            }
            (Cue::Wait(count), Self::Main(main))
                if count <= main.ended + main.running.len() as u64 =>
            {
                if main.ended < count {
                    main.awaited = Some(count);
                    wait(cx);
                }
            }
            (Cue::Begin, Self::Receiving(lane)) if !lane.is_in_run => {
                lane.is_in_run = true;
                if lane.permits == 0 {
                    wait(cx);
                }
            }
            (Cue::End, Self::Receiving(lane)) if lane.is_in_run && lane.permits > 0 => {
                (lane.is_in_run, lane.permits) = (false, lane.permits - 1);
                Order::Ended(cx.wire.peer()).send(lane.main, cx.world);
            }
            _ => return Err(Fault::violation(format!("{} came out of turn", cue.line().trim()))),
        }
        Ok(())
    }

    /// It has had to wait since the alarm last rang.
    pub fn alarm(&self, cx: &mut Context) {
        cx.wire.reassure();
        let still_waits = match self {
            Self::Main(main) => main.awaited.is_some(),
            Self::Receiving(lane) => lane.is_in_run && lane.permits == 0,
            Self::Whole | Self::Sending { .. } => false,
        };
        if still_waits {
            wait(cx);
        }
    }

    /// A main connection whose peer had no lanes at its handshake is given none to cue, and ignores them.
    pub fn obey(&mut self, order: Order, wire: &mut Wire) {
        match (order, self) {
            (Order::Attach(lane), Self::Main(main)) => main.lanes.push(lane),
            (Order::Detach(link), Self::Main(main)) => {
                main.lanes.retain(|lane| lane.link != link);
                main.running.iter_mut().for_each(|run| _ = run.take_if(|it| *it == link));
                main.review(wire);
            }
            (Order::Ended(link), Self::Main(main)) => {
                main.running.iter_mut().find_map(|run| run.take_if(|it| *it == link));
                // While we wait, the peer's own word may not get through.
                wire.note_life();
                main.review(wire);
            }
            (Order::Permit, Self::Receiving(lane)) => {
                lane.permits += 1;
                if lane.is_in_run && lane.permits == 1 {
                    wire.resume();
                }
            }
            _ => {}
        }
    }
}

fn wait(cx: &mut Context) {
    cx.wire.pause();
    cx.wire.set_alarm_by(cx.world.now + REASSURANCE);
}

impl Main {
    fn review(&mut self, wire: &mut Wire) {
        while self.running.pop_front_if(|run| run.is_none()).is_some() {
            self.ended += 1;
        }
        if self.awaited.take_if(|count| *count <= self.ended).is_some() {
            wire.resume();
        }
    }
}
