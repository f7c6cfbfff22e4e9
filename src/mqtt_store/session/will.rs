//! A will is out by the end of its delay or of its session, unless that is resumed before.

use std::time::Duration;

use midge_shards::Instant;
use tracing::warn;

use super::{Own, Step, Successor, inbound};
use crate::mqtt::exchange::{Publication, Will};
use crate::mqtt_store::answer::Outcome;
use crate::mqtt_store::host::Context;

/// What an account's waiting wills may take on a shard. Beyond that a will has no delay.
const WAITING_BYTES_MAX: usize = 64 << 20;
/// About what the session takes that stays for it.
const OVERHEAD: usize = 2048;

#[derive(Default)]
pub struct Estate {
    /// With when it is due.
    will: Option<(Instant, Box<Publication>)>,
    writes: u8,
}

impl Estate {
    pub fn bequeath(&mut self, Will { publication, delay }: Will, own: &Own, cx: &mut Context) {
        cx.site.will_bytes += weight(&publication, own);
        let delay =
            if cx.site.will_bytes > WAITING_BYTES_MAX { 0 } else { delay.min(own.expiry.0) };
        self.will = Some((cx.at.now + Duration::from_secs(delay.into()), publication.into()));
    }

    /// Returns when to come again.
    pub fn advance(
        &mut self,
        successor: Option<Successor>,
        own: &Own,
        cx: &mut Context,
    ) -> Instant {
        let Some((due_at, will)) = &self.will else { return Instant::NEVER };
        if *due_at <= cx.at.now || successor == Some(Successor::StartsAfresh) {
            self.writes = inbound::store(will, Step::Will, own, cx);
        } else if successor.is_none() {
            return *due_at;
        }
        cx.site.will_bytes -= weight(will, own);
        self.will = None;
        Instant::NEVER
    }

    pub fn handle_stored(&mut self, outcome: Outcome, own: &Own) {
        self.writes -= 1;
        if let Err(failure) = outcome {
            warn!("The will of MQTT client {:?} is not stored: {failure}", own.client_id);
        }
    }

    pub fn is_settled(&self) -> bool {
        self.will.is_none() && self.writes == 0
    }
}

fn weight(Publication { letter, .. }: &Publication, own: &Own) -> usize {
    letter.subject.len() + letter.body.len() + own.client_id.len() + OVERHEAD
}
