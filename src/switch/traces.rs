//! Takes a trace across a service import.

use std::time::Duration;

use super::replies::Expectation;
use super::{Fabric, Switch};
use crate::accounts::AccountId;
use crate::accounts::snapshot::{Link, Permit};
use crate::protocol::{Message, headers};
use crate::trace::{self, Step};

/// How long the way back stays open for other servers' events, after the last.
const EVENTS_THRESHOLD: Duration = Duration::from_secs(10);

impl Switch {
    /// Has `go_on` take a request into `exporter`, which is that of `link`. Its subject was `from`.
    ///
    /// Other servers know the request in the exporter's account alone, so its destination becomes
    /// a reply subject there.
    #[inline(always)]
    pub(super) fn enter<F: Fabric>(
        &mut self,
        (link, exporter): (&Link, &str),
        from: &[u8],
        request: &Message,
        fabric: &mut F,
        go_on: impl FnOnce(&mut Self, &Message, &mut F) -> bool,
    ) -> bool {
        let Some(trail) = fabric.trail() else { return go_on(self, request, fabric) };
        let Some((requester, destination)) = trail.scope.take() else {
            return go_on(self, request, fabric);
        };
        let [from, to] = [from, request.subject].map(String::from_utf8_lossy);
        trail.trace.note(&Step::ServiceImport { acc: exporter, from, to }, trail.time);
        let (is_only, is_linked) = (trail.trace.is_only, trail.is_linked);

        let wanted = if link.allows_trace {
            let expectation = Expectation {
                permit: Permit { importer: link.importer, serial: link.serial },
                responder: link.exporter,
                requester,
                reply: &destination,
                is_singleton: false,
                threshold: EVENTS_THRESHOLD,
                is_tracked: false,
            };
            let (mut way_back, mut room) = (Vec::new(), Vec::new());
            let id = self.expect(expectation, None, &mut way_back, fabric);
            let request = headers::with(request, trace::DESTINATION, &way_back, &mut room);
            set_scope(fabric, (link.exporter, way_back));
            let wanted = go_on(self, &request, fabric);
            if !(wanted && is_linked) {
                self.pending.remove(id);
            }
            wanted
        } else {
            !is_only && go_on(self, request, fabric)
        };
        set_scope(fabric, (requester, destination));
        wanted
    }
}

fn set_scope(fabric: &mut impl Fabric, scope: (AccountId, Vec<u8>)) {
    if let Some(trail) = fabric.trail() {
        trail.scope = Some(scope);
    }
}
