//! A leader makes way for another. It first applies all that it has proposed, so that no proposal is
//! left with an unknown fate.

use midge_storage::rare;

use super::contact::Contact;
use super::{Context, Group};
use crate::limits::HANDOVER;
use crate::wire::Body;
use crate::{Notice, Refusal, ServerId};

#[derive(Clone, Copy)]
pub(super) struct Handover {
    /// Any will do until one is called.
    to: Option<ServerId>,
    until: u64,
    /// The call may be lost, or come too early, so it is repeated at each tick.
    called: Option<u64>,
}

impl Group {
    pub fn hand_over(&mut self, to: Option<ServerId>, cx: &Context) -> Result<(), Refusal> {
        if self.office()?.handover.is_some() {
            return Err(Refusal::HandingOver);
        }
        self.successors(to, cx).next().ok_or(Refusal::NoSuccessor)?;
        let handover = Handover { to, until: cx.tick + HANDOVER, called: None };
        self.lead_mut().expect("it leads").handover = Some(handover);
        self.contacts.iter_mut().for_each(|contact| contact.wake(cx.tick));
        Ok(())
    }

    pub(super) fn call_successor(&mut self, cx: &mut Context) {
        let Some(handover) = self.lead_mut().and_then(|lead| lead.handover) else { return };
        let last = self.log().last().index;
        let next = if cx.tick >= handover.until {
            rare!("a handover runs out of time");
            self.notices.push(Notice::HandoverFailed);
            None
        } else if self.applied() == last && handover.called != Some(cx.tick) {
            let ready = self.successors(handover.to, cx).filter(|it| self.matched(it) == last);
            let ready: Vec<_> = ready.map(Contact::peer).collect();
            let Some(peer) = cx.random.choice(ready) else { return };
            self.send(peer, Body::TakeOver, cx);
            Some(Handover { to: Some(peer.1.server), called: Some(cx.tick), ..handover })
        } else {
            return;
        };
        self.lead_mut().expect("it leads").handover = next;
    }

    /// One that is about to be removed would only have to hand over again.
    fn successors(&self, to: Option<ServerId>, cx: &Context) -> impl Iterator<Item = &Contact> {
        let tick = cx.tick;
        self.other_voters().filter(move |contact| {
            let server = contact.address.server;
            contact.is_reachable(tick) && to.map_or(self.is_wanted(server), |to| to == server)
        })
    }
}
