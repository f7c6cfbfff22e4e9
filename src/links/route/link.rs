//! One connection of a route, as its shard drives it.

use std::sync::Arc;

use super::calls::CallId;
use super::handshake::Handshake;
use super::lanes::Duty;
use super::member::Member;
use super::pool::Slot;
use super::{DUPLICATE, Ending, Memo, Order, Purpose, REMOVED};
use crate::accounts::AccountId;
use crate::auth::exchange::{Denial, Grant, Peer};
use crate::jetstream::DIRECT_QUEUE;
use crate::links::party::{Context, Fault, Inbound, Outcome, Outlet, Party, World};
use crate::links::report::LinkReport;
use crate::links::wire::Wire;
use crate::options::links::spec::Cluster;
use crate::protocol::link::{Cue, Frame, InterestLine};
use crate::protocol::{Message, Quoted};
use crate::routing::{Advert, Consignment};

const COMPLAINT: &str = "Route Error";

pub struct Route {
    phase: Phase,
    /// `None` if it was accepted.
    call: Option<CallId>,
    /// Known from when it opens.
    link: Option<Peer>,
    /// Both ends have given it a slot.
    is_confirmed: bool,
}

enum Phase {
    Handshake(Handshake),
    Member(Member),
}

impl Route {
    pub fn accepted() -> Self {
        Self::new(None)
    }

    pub fn dialled(purpose: Purpose) -> Self {
        Self::new(Some(purpose))
    }

    fn new(purpose: Option<Purpose>) -> Self {
        let call = purpose.as_ref().map(|purpose| purpose.call);
        Self {
            phase: Phase::Handshake(Handshake::new(purpose)),
            call,
            link: None,
            is_confirmed: false,
        }
    }

    pub fn obey(&mut self, order: Order, cx: &mut Context) -> Outcome {
        match (order, &mut self.phase) {
            (Order::Admit(slot), _) => return self.admit(slot, None, cx),
            (Order::Escort { main, slot }, _) => {
                let is_ours = self.call.is_some();
                let duty = if is_ours { Duty::Sending { main } } else { Duty::receiving(main) };
                return self.admit(slot, Some(duty), cx);
            }
            (Order::Inform(info), Phase::Member(_)) => cx.wire.send_json("INFO", &*info),
            (order, Phase::Member(member)) => member.duty.obey(order, &mut cx.wire),
            (order, Phase::Handshake(_)) => unreachable!("{order:?} came out of turn"),
        }
        Ok(())
    }

    fn admit(&mut self, slot: Slot, lane: Option<Duty>, cx: &mut Context) -> Outcome {
        let Phase::Handshake(handshake) = &mut self.phase else {
            unreachable!("the registry answers once");
        };
        let agreement = with_cluster(cx, |it, cx| Ok(handshake.admitted(slot, it, cx)))?;
        self.phase = Phase::Member(Member::join(agreement, lane, cx));
        self.is_confirmed = self.call.is_none();
        // A reload may have come during the handshake.
        self.follow(cx)
    }

    #[inline]
    fn member(&self) -> &Member {
        match &self.phase {
            Phase::Member(member) => member,
            Phase::Handshake(_) => unreachable!("only a link that has joined has traffic"),
        }
    }
}

impl Party for Route {
    fn open(&mut self, cx: &mut Context) -> Outcome {
        self.link = Some(cx.wire.peer());
        self.follow(cx)
    }

    fn secured(&mut self, cx: &mut Context) -> Outcome {
        let Phase::Handshake(handshake) = &mut self.phase else { return Ok(()) };
        with_cluster(cx, |cluster, cx| {
            handshake.greet(cluster, cx);
            Ok(())
        })
    }

    fn alarm(&mut self, cx: &mut Context) -> Outcome {
        match &self.phase {
            Phase::Handshake(handshake) => Err(handshake.time_out()),
            Phase::Member(member) => {
                member.duty.alarm(cx);
                Ok(())
            }
        }
    }

    fn info(&mut self, json: &[u8], cx: &mut Context) -> Outcome {
        match &mut self.phase {
            Phase::Handshake(handshake) => with_cluster(cx, |it, cx| handshake.info(json, it, cx)),
            Phase::Member(member) => member.info(json, cx),
        }
    }

    fn connect(&mut self, json: &[u8], cx: &mut Context) -> Outcome {
        match &mut self.phase {
            Phase::Handshake(handshake) => handshake.connect(json, cx),
            Phase::Member(_) => Err(Fault::violation("Unexpected CONNECT")),
        }
    }

    fn pong(&mut self, cx: &mut Context) -> Outcome {
        if let (Phase::Member(member), Some(call), false) =
            (&self.phase, self.call, self.is_confirmed)
        {
            self.is_confirmed = true;
            if member.duty.is_lane() {
                member.open_lane(cx);
            } else {
                Memo::Confirmed { server: member.server.clone(), link: cx.wire.peer(), call }
                    .post(cx.world);
            }
        }
        Ok(())
    }

    fn complaint(&mut self, text: &[u8], _: &mut Context) -> Outcome {
        let cause = format!("{COMPLAINT} {}", Quoted::from(text));
        Err(Fault::new(COMPLAINT).because(cause))
    }

    fn verdict(&mut self, verdict: Result<Arc<Grant>, Denial>, cx: &mut Context) -> Outcome {
        verdict.map_err(Fault::denied)?;
        match &mut self.phase {
            Phase::Handshake(handshake) => handshake.granted(cx.world),
            Phase::Member(_) => Ok(()),
        }
    }

    fn follow(&mut self, cx: &mut Context) -> Outcome {
        with_cluster(cx, |cluster, cx| match &mut self.phase {
            Phase::Handshake(handshake) => {
                handshake.begin(cluster, cx);
                Ok(())
            }
            Phase::Member(member) => {
                if self.call.is_some() {
                    cx.check_pins(cluster.port.tls.as_ref())?;
                }
                member.follow(cluster, cx)
            }
        })
    }

    fn closing(&mut self, wire: &mut Wire) {
        if let Phase::Member(member) = &self.phase {
            member.duty.finish(wire);
        }
    }

    fn closed(&mut self, fault: &Fault, world: &mut World) {
        let (server, ending) = match &self.phase {
            Phase::Handshake(handshake) => (&handshake.server, handshake.ending(fault, world)),
            Phase::Member(member) if self.is_confirmed => (&member.server, Ending::Lost),
            Phase::Member(member) if *fault == DUPLICATE => (&member.server, Ending::Superfluous),
            Phase::Member(member) if fault.reason == COMPLAINT => (&member.server, Ending::Refused),
            Phase::Member(member) => (&member.server, Ending::Unfinished),
        };
        let is_lane = match &self.phase {
            Phase::Handshake(handshake) => handshake.is_lane,
            Phase::Member(member) => member.duty.is_lane(),
        };
        if let Phase::Handshake(handshake) = &self.phase
            && let Some(memo) = handshake.unsecured_lane()
        {
            memo.post(world);
        }
        let (server, link, call) = (server.clone(), self.link, self.call);
        match is_lane {
            true => Memo::LaneClosed { server, link }.post(world),
            false => Memo::Closed { server, link, call, ending }.post(world),
        }
    }

    fn interest(&mut self, line: InterestLine, cx: &mut Context) -> Outcome {
        match &mut self.phase {
            Phase::Member(member) if member.duty.is_lane() => {
                Err(Fault::violation("Interest came by a lane"))
            }
            Phase::Member(member) => member.interest(line, cx),
            Phase::Handshake(_) => Err(Fault::violation("Interest came before INFO")),
        }
    }

    fn take_cue(&mut self, cue: Cue, cx: &mut Context) -> Outcome {
        match &mut self.phase {
            Phase::Member(member) => member.duty.take_cue(cue, cx),
            Phase::Handshake(_) => Err(Fault::violation("A cue came before INFO")),
        }
    }

    #[inline]
    fn receive<'a>(
        &mut self,
        frame: &Frame<'a>,
        _: &'a mut Vec<u8>,
        cx: &mut Context,
    ) -> Outcome<Option<Inbound<'a>>> {
        let member = self.member();
        if !member.duty.takes_messages() {
            return Err(Fault::violation("A message came by a lane, outside a run"));
        }
        Ok(member.receive(frame, cx))
    }

    #[inline]
    fn accepts(
        &mut self,
        _: AccountId,
        message: &Message,
        queue: Option<&[u8]>,
        world: &World,
    ) -> bool {
        let member = self.member();
        let is_shunned = queue == Some(DIRECT_QUEUE) && world.shunned.contains(&member.boot);
        !is_shunned && member.border.lets_out(message, queue)
    }

    #[inline]
    fn forward(&mut self, consignment: Consignment, to: &mut Outlet) -> bool {
        self.member().forward(consignment, to)
    }

    fn may_name(&mut self, subject: &[u8]) -> bool {
        self.member().border.lets_in(subject)
    }

    fn carries(&self, account: AccountId, world: &World) -> bool {
        self.member().carries(account, world)
    }

    fn advertise(&mut self, advert: Advert, to: &mut Outlet) {
        self.member().advertise(advert, to);
    }

    fn give_cue(&mut self, cue: Cue<Peer>, wire: &mut Wire) {
        if let Phase::Member(member) = &mut self.phase {
            member.duty.give_cue(cue, wire);
        }
    }

    fn report(&self, report: &mut LinkReport, world: &World) {
        if let Phase::Member(member) = &self.phase {
            member.report(report, world);
        }
    }
}

fn with_cluster<T>(
    cx: &mut Context,
    act: impl FnOnce(&Cluster, &mut Context) -> Outcome<T>,
) -> Outcome<T> {
    let options = cx.world.policy.options.clone();
    act(options.links.cluster.as_ref().ok_or(REMOVED)?, cx)
}
