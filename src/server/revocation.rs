//! Puts OCSP's settings in force, and holds a handshake back until its peer has been checked.

use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, iter};

use crossbeam_channel::Sender;
use jiff::Timestamp;
use midge_shards::{Instant, ShardId};
use serde_json::{Value, json};

use super::lock;
use crate::access::spec::Entrance;
use crate::auth::exchange::{Letter, Order};
use crate::monitor::Current;
use crate::options::Options;
use crate::pool::Pool;
use crate::shard::{Mailbox, Word};
use crate::system::ServerInfo;
use crate::transport::tls::TlsError;
use crate::transport::tls::ocsp::{Inquiry, Ocsp, Rejection, Report, Role};
use crate::transport::{Shake, Shaken};

/// They do nothing but wait, and last only while there is work.
const THREADS_MAX: usize = 64;

/// What `options` make of OCSP, in the place of `earlier`. It may wait for responders.
pub fn follow(
    earlier: &Ocsp,
    options: &Options,
    fatal: &Sender<String>,
) -> Result<Arc<Ocsp>, String> {
    let links = &options.links;
    let entrances = [Entrance::Client, Entrance::WebSocket, Entrance::Mqtt];
    let mut blocks = Vec::from(entrances.map(|it| (Role::Client, options.tls_at(it))));
    blocks.extend(links.cluster.iter().map(|it| (Role::Route, it.port.tls.as_ref())));
    // A remote gateway's own block only dials, and so has no staple to show.
    blocks.extend(links.gateway.iter().map(|it| (Role::Gateway, it.port.tls.as_ref())));
    blocks.extend(links.leaves.port.iter().map(|it| (Role::Leaf, it.tls.as_ref())));
    blocks.extend(links.leaves.remotes.iter().map(|it| (Role::Leaf, it.tls.as_ref())));
    let blocks = Vec::from_iter(blocks.into_iter().filter_map(|(role, tls)| Some((role, tls?))));
    let folder = options.jetstream.as_ref().map(|it| it.store_dir.with_file_name("ocsp"));
    earlier.follow(&options.ocsp, &blocks, folder.as_deref(), fatal).map(Arc::new)
}

/// Takes steps of handshakes, and hands them back to their shards.
pub struct Examiner {
    outlet: Outlet,
    /// Bounded by the connections, which have one step away at a time.
    slow_cases: Mutex<Pool<Case>>,
}

/// Where the outcome of a case goes.
#[derive(Clone)]
struct Outlet {
    shards: Arc<[Mailbox]>,
    current: Arc<Mutex<Current>>,
}

/// A handshake that has ended well, so far.
struct Case {
    shard: ShardId,
    deadline: Instant,
    shaken: Shaken,
    inquiry: Inquiry,
}

impl Examiner {
    pub fn new(shards: Arc<[Mailbox]>, current: Arc<Mutex<Current>>) -> io::Result<Arc<Self>> {
        let outlet = Outlet { shards, current };
        let pool = Pool::start("ocsp", 0..=THREADS_MAX, Duration::ZERO, {
            let outlet = outlet.clone();
            move |case: Case| {
                if case.deadline > Instant::now() {
                    outlet.settle(case);
                }
            }
        })?;
        Ok(Arc::new(Self { outlet, slow_cases: Mutex::new(pool) }))
    }

    /// It never waits for a responder, or one that is slow would hold up every port.
    pub fn take(&self, shake: Shake) {
        let (shard, deadline, ocsp) =
            (shake.shard, shake.deadline, lock(&self.outlet.current).ocsp.clone());
        match shake.run(&ocsp) {
            (shaken, None) => self.outlet.hand_back(shard, shaken),
            (shaken, Some(inquiry)) if inquiry.is_slow() => {
                self.defer(Case { shard, deadline, shaken, inquiry });
            }
            (shaken, Some(inquiry)) => {
                self.outlet.settle(Case { shard, deadline, shaken, inquiry })
            }
        }
    }

    /// If no thread can start, the case waits for a later one's, or runs out of time.
    fn defer(&self, case: Case) {
        let mut pool = self.slow_cases.lock().expect("a panic ends the process");
        let now = Instant::now();
        pool.shed_while(|case| case.deadline <= now);
        pool.submit(case);
        // A slow responder must not hold up a shutdown.
        pool.detach();
    }
}

impl Outlet {
    fn settle(&self, Case { shard, mut shaken, inquiry, .. }: Case) {
        if let Err(rejection) = inquiry.settle() {
            let Rejection { role, cause, report } = *rejection;
            report.into_iter().for_each(|report| self.announce(role, report));
            shaken.overturn(TlsError::Revocation(cause));
        }
        self.hand_back(shard, shaken);
    }

    fn hand_back(&self, shard: ShardId, shaken: Shaken) {
        self.shards[shard.index()].tell(Word::Shaken(Box::new(shaken)));
    }

    fn announce(&self, role: Role, Report { peer, reason, link }: Report) {
        let Current { policy, identity, .. } = lock(&self.current).clone();
        let Some(system) = policy.accounts.system() else { return };
        let publish = |subject: &str, kind: &str, mut event: Value| {
            let time = Timestamp::now();
            event["type"] = format!("io.nats.server.advisory.v1.ocsp_peer_{kind}").into();
            event["id"] =
                String::from_iter(iter::repeat_with(fastrand::alphanumeric).take(22)).into();
            event["timestamp"] = time.to_string().into();
            event["server"] =
                json!(ServerInfo::new(&identity, &policy.options, &policy.cluster, time));
            let subject = format!("$SYS.SERVER.{}.OCSP.PEER.{subject}", identity.id);
            let letter = Letter::plain(system, subject, event.to_string().into());
            self.shards[0].tell(Word::Order(Order::Publish(letter)));
        };
        if let Some((link, reason)) = link {
            publish(
                "LINK.INVALID",
                "link_invalid",
                json!({"link": link, "peer": peer, "reason": reason}),
            );
        }
        let kind = if role == Role::Leaf { "Leafnode" } else { "Client" };
        publish("CONN.REJECT", "reject", json!({"kind": kind, "peer": peer, "reason": reason}));
    }
}
