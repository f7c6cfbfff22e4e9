//! Leaf links, as hub and as spoke.
//!
//! Each end has a handshake of its own, which ends in a [`Bond`]. The end that dials is the spoke,
//! unless its remote says `hub: true`.

mod acceptor;
mod approach;
mod bond;
mod dialler;
mod faults;
mod fence;
mod forms;
mod headers;
mod proof;
mod registry;
mod rights;
mod schedule;

use std::sync::Arc;

use self::acceptor::Acceptor;
use self::bond::Bond;
use self::dialler::Dialler;
pub use self::registry::{Memo, Order, Registry, View};
pub use self::schedule::Purpose;
use super::exchange;
use super::party::{Context, Fault, Inbound, Outcome, Outlet, Party, World};
use super::report::LinkReport;
use crate::accounts::AccountId;
use crate::auth::exchange::{Denial, Grant};
use crate::protocol::link::{Frame, InterestLine};
use crate::protocol::{Message, Quoted, Secret};
use crate::routing::{Advert, Consignment};

pub struct Leaf {
    end: End,
    /// `None` until the handshake is over.
    bond: Option<Bond>,
}

enum End {
    Acceptor(Acceptor),
    Dialler(Box<Dialler>),
}

impl Leaf {
    pub fn accepted() -> Self {
        Self { end: End::Acceptor(Acceptor::default()), bond: None }
    }

    pub fn dialled(purpose: Purpose, credentials: Option<Secret>) -> Self {
        Self { end: End::Dialler(Box::new(Dialler::new(purpose, credentials))), bond: None }
    }

    pub fn obey(&mut self, order: Order, cx: &mut Context) -> Outcome {
        match order {
            Order::YieldToNewer => Err(faults::replaced()),
            Order::BreakLoop => Err(faults::looped(self.account_name(cx.world))),
        }
    }

    fn account_name<'a>(&self, world: &'a World) -> &'a str {
        self.bond.as_ref().map_or("", |bond| account_name(bond.account(), world))
    }
}

impl Party for Leaf {
    fn open(&mut self, cx: &mut Context) -> Outcome {
        set_patience(cx);
        match &mut self.end {
            End::Acceptor(acceptor) => acceptor.open(cx),
            End::Dialler(dialler) => dialler.open(cx),
        }
    }

    fn secured(&mut self, cx: &mut Context) -> Outcome {
        match &mut self.end {
            End::Acceptor(acceptor) => acceptor.secured(cx),
            End::Dialler(dialler) => dialler.secured(cx),
        }
    }

    fn head(&mut self, cx: &mut Context) -> Outcome {
        match &mut self.end {
            End::Acceptor(_) => Ok(()),
            End::Dialler(dialler) => dialler.head(cx),
        }
    }

    fn alarm(&mut self, cx: &mut Context) -> Outcome {
        match &mut self.end {
            End::Acceptor(acceptor) => acceptor.alarm(cx),
            End::Dialler(dialler) => Err(dialler.timeout()),
        }
    }

    fn info(&mut self, json: &[u8], cx: &mut Context) -> Outcome {
        let info: forms::Info = forms::read("INFO", json)?;
        // A midge says it again after a reload.
        if info.is_midge() {
            cx.wire.note_payload_max(info.max_payload);
        }
        match (&mut self.end, &mut self.bond) {
            (End::Acceptor(acceptor), None) => acceptor.info(info, cx)?,
            // A server that also accepts leaves tells its hubs what it tells them.
            (End::Acceptor(_), Some(_)) => {}
            (End::Dialler(dialler), bond @ None) => *bond = dialler.info(info, cx)?,
            (End::Dialler(dialler), Some(bond)) => dialler.news(info, bond, cx),
        }
        Ok(())
    }

    fn connect(&mut self, json: &[u8], cx: &mut Context) -> Outcome {
        match &mut self.end {
            End::Acceptor(acceptor) => acceptor.connect(json, cx),
            End::Dialler(_) => Err(faults::out_of_turn("CONNECT")),
        }
    }

    fn pong(&mut self, _cx: &mut Context) -> Outcome {
        Ok(())
    }

    fn complaint(&mut self, text: &[u8], cx: &mut Context) -> Outcome {
        if self.bond.is_none() && matches!(self.end, End::Acceptor(_)) {
            return Err(faults::out_of_turn("-ERR"));
        }
        tracing::error!("{} - Leafnode Error {}", cx.wire, Quoted::from(text));
        match faults::reported(text, self.account_name(cx.world)) {
            Some(fault) => Err(fault),
            None => Ok(()),
        }
    }

    fn verdict(&mut self, verdict: Result<Arc<Grant>, Denial>, cx: &mut Context) -> Outcome {
        let grant = verdict.map_err(faults::denied)?;
        match (&mut self.end, &mut self.bond) {
            (_, Some(bond)) => bond.revise(grant, cx)?,
            (End::Acceptor(acceptor), bond) => *bond = Some(acceptor.admit(grant, cx)?),
            (End::Dialler(dialler), bond) => *bond = dialler.granted(grant, cx)?,
        }
        Ok(())
    }

    fn follow(&mut self, cx: &mut Context) -> Outcome {
        set_patience(cx);
        match &mut self.end {
            End::Acceptor(acceptor) => acceptor.follow(cx)?,
            End::Dialler(dialler) => dialler.follow(cx)?,
        }
        self.bond.as_mut().map_or(Ok(()), |bond| bond.follow(cx))
    }

    fn closed(&mut self, fault: &Fault, world: &mut World) {
        let memo = match &self.end {
            End::Acceptor(acceptor) => acceptor.farewell(),
            End::Dialler(dialler) => Some(dialler.farewell(fault)),
        };
        world.memos.extend(memo.map(exchange::Memo::Leaf));
    }

    fn interest(&mut self, line: InterestLine, cx: &mut Context) -> Outcome {
        self.bond.as_mut().ok_or_else(|| faults::out_of_turn("LS+"))?.hear(line, cx)
    }

    #[inline]
    fn receive<'a>(
        &mut self,
        frame: &Frame<'a>,
        room: &'a mut Vec<u8>,
        cx: &mut Context,
    ) -> Outcome<Option<Inbound<'a>>> {
        self.bond.as_mut().ok_or_else(|| faults::out_of_turn("LMSG"))?.receive(frame, room, cx)
    }

    #[inline]
    fn accepts(
        &mut self,
        _account: AccountId,
        message: &Message,
        queue: Option<&[u8]>,
        world: &World,
    ) -> bool {
        self.bond.as_ref().is_some_and(|bond| bond.accepts(message, queue, world))
    }

    fn may_name(&mut self, subject: &[u8]) -> bool {
        self.bond.as_ref().is_some_and(|bond| bond.may_name(subject))
    }

    #[inline]
    fn forward(&mut self, consignment: Consignment, to: &mut Outlet) -> bool {
        self.bond.as_mut().is_some_and(|bond| bond.forward(consignment, to))
    }

    fn carries(&self, account: AccountId, _world: &World) -> bool {
        self.bond.as_ref().is_some_and(|bond| bond.account() == account)
    }

    fn advertise(&mut self, advert: Advert, to: &mut Outlet) {
        if let Some(bond) = &self.bond {
            bond.advertise(advert, to);
        }
    }

    fn report(&self, report: &mut LinkReport, world: &World) {
        if let Some(bond) = &self.bond {
            bond.report(report, world);
        }
    }
}

fn set_patience(cx: &mut Context) {
    let options = &cx.world.policy.options;
    let mut patience = options.links.leaves.patience;
    let own = options.websocket.as_ref().and_then(|it| it.ping_interval);
    if let Some(interval) = own.filter(|_| cx.wire.is_websocket()) {
        patience.ping_interval = interval;
    }
    cx.wire.set_patience(patience);
}

/// Empty for one that has just been removed.
fn account_name(account: AccountId, world: &World) -> &str {
    world.policy.accounts.get(account).map_or("", |account| &account.name)
}

fn own_domain(world: &World) -> &str {
    world.policy.options.jetstream.as_ref().map_or("", |settings| &settings.domain)
}
