//! Asks streams' leaders for their infos, to answer creates, updates and lists with.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use midge_raft::ServerId;
use midge_shards::Instant;
use serde::Serialize;
use serde_json::{Value, json};

use super::leader::Sequel;
use super::record::StreamRecord;
use super::{Clustered, TICK};
use crate::jetstream::api::{ApiError, Call, Moment, Verb};
use crate::jetstream::archive::invite;
use crate::jetstream::cluster::{self, server_id};
use crate::jetstream::context::{Context, World};
use crate::jetstream::directory::replies::{Changed, Listed, Page};
use crate::jetstream::residents::{self, Ask};
use crate::jetstream::stream::{StreamInfo, StreamState};

/// How long a list waits for a stream.
const LIST_PATIENCE: Duration = Duration::from_secs(3);
/// In ticks, between two askings.
const BACKOFF_MAX: usize = 4;

pub struct Inquiry {
    /// The answer is as of its revision, or a later one.
    record: Arc<StreamRecord>,
    purpose: Purpose,
    attempts: usize,
    again: Instant,
}

pub enum Purpose {
    Show(Box<Call>),
    /// To learn whether the stream accepts an update. It goes on after its call has expired.
    Confirm(Option<Box<Call>>),
    /// By the listing's number, and the place in its page.
    List(u64, usize),
}

pub struct Listing {
    call: Box<Call>,
    page: Page<Vec<Arc<StreamRecord>>>,
    infos: BTreeMap<usize, Box<StreamInfo>>,
    awaited: usize,
    until: Instant,
}

#[derive(Serialize)]
struct List<'a> {
    #[serde(flatten)]
    page: Page<Vec<Item<'a>>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    missing: Vec<&'a str>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Item<'a> {
    Known(Listed<'a>),
    /// Clients page by the number of items, so one that is missing has a place too.
    Missing(Value),
}

impl Clustered {
    pub(super) fn inquire(
        &mut self,
        record: Arc<StreamRecord>,
        purpose: Purpose,
        world: &mut World,
    ) {
        let number = self.next_number();
        let mut inquiry = Inquiry { record, purpose, attempts: 0, again: world.now };
        let record = self.catalog.streams.get(&inquiry.record.group());
        inquiry.ask(number, record.unwrap_or(&inquiry.record.clone()), world);
        self.inquiries.insert(number, inquiry);
    }

    pub(super) fn list(
        &mut self,
        call: Box<Call>,
        page: Page<Vec<Arc<StreamRecord>>>,
        world: &mut World,
    ) {
        let (number, mut awaited) = (self.next_number(), 0);
        for (place, record) in page.streams.iter().enumerate() {
            if record.has_quorum(world.cluster) {
                self.inquire(record.clone(), Purpose::List(number, place), world);
                awaited += 1;
            }
        }
        let until = world.now + LIST_PATIENCE;
        let listing = Listing { call, page, infos: BTreeMap::new(), awaited, until };
        if awaited == 0 {
            listing.answer(world);
        } else {
            self.listings.insert(number, listing);
        }
    }

    pub(super) fn hear_answer(
        &mut self,
        from: ServerId,
        number: u64,
        outcome: Result<Box<StreamInfo>, ApiError>,
        cx: &mut Context,
    ) {
        if let Some(inquiry) = self.inquiries.remove(&number) {
            if self.catalog.streams.contains_key(&inquiry.record.group()) {
                self.gauges.leaders.insert(inquiry.record.group(), from);
            }
            self.end_inquiry(inquiry, outcome, cx);
        }
    }

    /// Asks again, and gives up on what is of no more use.
    pub(super) fn tend_inquiries(&mut self, cx: &mut Context) {
        let (now, world) = (cx.world.now, &mut cx.world);
        for (_, listing) in self.listings.extract_if(.., |_, it| it.until <= now) {
            listing.answer(world);
        }
        let is_deleted =
            |_: &u64, it: &mut Inquiry| !self.catalog.streams.contains_key(&it.record.group());
        let deleted: Vec<_> = self.inquiries.extract_if(.., is_deleted).collect();
        self.inquiries.retain(|&number, inquiry| {
            // A call that expires gets no refusal, since what it asked for is committed.
            let is_wanted = match &mut inquiry.purpose {
                Purpose::Show(call) => now < call.expires(now),
                Purpose::Confirm(call) => {
                    call.take_if(|call| call.expires(now) <= now);
                    call.is_some() || self.leader.is_some()
                }
                Purpose::List(listing, _) => self.listings.contains_key(listing),
            };
            if is_wanted && inquiry.again <= now {
                inquiry.ask(number, &self.catalog.streams[&inquiry.record.group()], world);
            }
            is_wanted
        });
        for (_, inquiry) in deleted {
            self.end_inquiry(inquiry, Err(ApiError::STREAM_NOT_FOUND), cx);
        }
    }

    fn end_inquiry(
        &mut self,
        Inquiry { record, purpose, .. }: Inquiry,
        outcome: Result<Box<StreamInfo>, ApiError>,
        cx: &mut Context,
    ) {
        match purpose {
            Purpose::Show(call) => show(call, outcome, &mut cx.world),
            Purpose::Confirm(call) => {
                // Another leader may have gone back on it, or further.
                let is_superseded = outcome.as_ref().is_ok_and(|it| it.config != *record.config());
                let (is_accepted, call) = (outcome.is_ok(), call.filter(|_| !is_superseded));
                match &mut self.leader {
                    Some(leader) => {
                        leader.confirm(&record, is_accepted, cx);
                        if let Some(call) = call {
                            leader.defer(Sequel::Updated(call, outcome), cx);
                        }
                    }
                    None => {
                        call.into_iter().for_each(|it| show(it, outcome.clone(), &mut cx.world))
                    }
                }
            }
            Purpose::List(number, place) => {
                let Some(listing) = self.listings.get_mut(&number) else { return };
                listing.infos.extend(outcome.ok().map(|info| (place, info)));
                listing.awaited -= 1;
                if listing.awaited == 0 {
                    self.listings.remove(&number).expect("it was found").answer(&mut cx.world);
                }
            }
        }
    }
}

impl Inquiry {
    /// One that takes longer is about a stream in trouble, which is not to hold up the others.
    pub fn is_recent_change(&self) -> bool {
        !matches!(self.purpose, Purpose::List(..)) && self.attempts <= BACKOFF_MAX
    }

    /// Any replica passes it on to its leader. The first in the seat is the first to lead.
    fn ask(&mut self, number: u64, current: &StreamRecord, world: &mut World) {
        let hosts = current.holders().iter().chain(current.hosts()).map(|name| server_id(name));
        let online: Vec<_> = hosts.filter(|&it| world.cluster.is_online(it)).collect();
        if !online.is_empty() {
            let revision = match self.purpose {
                Purpose::List(..) => 0,
                Purpose::Show(_) => self.record.charter.revision,
                // A change of seat since then has the update in it, and is refused in its place.
                Purpose::Confirm(_) => current.charter.revision,
            };
            let ask = residents::Letter::Ask(Ask { from: world.cluster.me().id, number, revision });
            let to = online[self.attempts % online.len()];
            world.post(to, cluster::Letter::Stream(current.group(), ask));
        }
        self.attempts += 1;
        self.again = world.now + TICK * self.attempts.min(BACKOFF_MAX) as u32;
    }
}

impl Listing {
    fn answer(self, world: &mut World) {
        let (mut items, mut missing) = (Vec::new(), Vec::new());
        for (place, record) in self.page.streams.iter().enumerate() {
            items.push(match self.infos.get(&place) {
                Some(info) => Item::Known(Listed { info, domain: world.domain }),
                None => {
                    missing.push(record.config().name.as_str());
                    Item::Missing(outline(record, world))
                }
            });
        }
        self.call.answer(world, Ok(List { page: self.page.of(items), missing }));
    }
}

/// Answers a create, a restore, an update or a move.
pub fn show(call: Box<Call>, outcome: Result<Box<StreamInfo>, ApiError>, world: &mut World) {
    if call.verb == Verb::StreamRestore {
        return invite(*call, outcome.map(drop), world);
    }
    let changed = outcome.map(|mut info| {
        info.config = info.config.shown();
        Changed::new(info, &call, world.domain)
    });
    call.answer(world, changed);
}

/// As much of an info as the metadata has.
fn outline(record: &StreamRecord, world: &World) -> Value {
    let replica = |name: &String| {
        let is_offline = !world.cluster.is_online(server_id(name));
        json!({"name": name, "current": false, "offline": is_offline, "active": 0})
    };
    json!({
        "config": record.config(),
        "created": record.charter.created,
        "state": StreamState::default(),
        "cluster": {"name": record.cluster, "replicas": Vec::from_iter(record.hosts().map(replica))},
        "ts": Moment::from(world.time),
    })
}
