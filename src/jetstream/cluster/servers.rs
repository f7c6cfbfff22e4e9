//! Who else has JetStream in this domain. Each server says hello every second, and to each new link.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use midge_raft::{GroupId, ServerId};
use midge_shards::Instant;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tracing::{error, info, warn};

use super::frame::Kind;
use super::post::Post;
use crate::identity::Identity;
use crate::jetstream::{Host, Watch};
use crate::options::Options;

const BEAT: Duration = Duration::from_secs(1);
/// Counted in our own beats, so that a shard that has stalled blames nobody.
const BEATS_MISSED_MAX: u32 = 4;
/// The least time between hellos, however many links come.
const PAUSE: Duration = Duration::from_millis(20);
const SERVERS_MAX: usize = 4096;
const STRANDED_MAX: usize = 2048;
const HELLO_TEXT_MAX: usize = 16 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Server {
    #[serde(skip, default = "nobody")]
    pub id: ServerId,
    pub name: String,
    /// Random, and new at each start.
    pub boot: u64,
    /// A link leads to it, and it has been heard in the last few seconds. To the shard that has the
    /// metadata, one with other metadata is never online.
    #[serde(skip)]
    pub is_online: bool,
    pub cluster: String,
    pub tags: Vec<String>,
    /// It extends a hub's JetStream over a leaf link, or has yet to hear that the domains differ.
    pub is_leaf: bool,
    /// It is stopping.
    pub is_leaving: bool,
    /// It has its `max_ha_assets`.
    #[serde(default)]
    pub is_full: bool,
    /// One of its shards cannot write to the disk.
    #[serde(default)]
    pub is_obstructed: bool,
    /// See [`Host::stranded`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stranded: Vec<u64>,
    /// The group of its metadata, once it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<GroupId>,
}

#[derive(Serialize, Deserialize)]
pub struct Hello {
    #[serde(flatten)]
    server: Server,
    /// In milliseconds.
    uptime: u64,
}

#[derive(Default)]
pub struct Servers {
    pub me: Server,
    pub changes: u64,
    pub lost: VecDeque<ServerId>,
    others: BTreeMap<ServerId, Other>,
    /// One shard says hello, and logs, for all.
    speaks: bool,
    started: Option<Instant>,
    next_beat: Instant,
    last_hello: Instant,
    owes_hello: bool,
    is_stirred: bool,
    /// The beats for which to stay silent, since an older server has this one's name.
    silence: u32,
    /// The boots of those that are no longer heard, as the host knows them.
    unheard: Vec<u64>,
}

struct Other {
    server: Server,
    beats_missed: u32,
    is_reached: bool,
    is_foreign: bool,
    watch: Option<Watch>,
}

/// A server is known by its name, which outlives its store.
pub fn server_id(name: &str) -> ServerId {
    ServerId(hash(name))
}

/// Of the server that tells its links and its clients this id.
pub fn boot_of(id: &str) -> u64 {
    hash(id)
}

pub fn account_mark(name: &str) -> u64 {
    hash(name)
}

fn hash(text: &str) -> u64 {
    u64::from_le_bytes(*Sha256::digest(text).first_chunk().expect("it is longer than that"))
}

fn nobody() -> ServerId {
    ServerId(0)
}

impl Default for Server {
    fn default() -> Self {
        Self {
            id: nobody(),
            name: String::new(),
            boot: 0,
            is_online: true,
            cluster: String::new(),
            tags: Vec::new(),
            is_leaf: false,
            is_leaving: false,
            is_full: false,
            is_obstructed: false,
            stranded: Vec::new(),
            metadata: None,
        }
    }
}

impl Server {
    pub(super) fn this(identity: &Identity, options: &Options) -> Self {
        Self {
            id: server_id(&identity.name),
            name: identity.name.clone(),
            boot: boot_of(&identity.id),
            // That is what a leaf without a cluster tells its hub.
            cluster: options.links.cluster_name.clone().unwrap_or_else(|| identity.name.clone()),
            is_leaf: options.jetstream.as_ref().is_some_and(|it| it.cluster.may_extend),
            ..Self::default()
        }
    }
}

impl Servers {
    pub fn new(me: Server, speaks: bool) -> Self {
        Self { me, speaks, ..Self::default() }
    }

    pub fn get(&self, id: ServerId) -> Option<&Server> {
        if id == self.me.id { Some(&self.me) } else { Some(&self.others.get(&id)?.server) }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Server> {
        [&self.me].into_iter().chain(self.others.values().map(|other| &other.server))
    }

    /// Two servers of one name would pass for one whose replicas keep changing.
    pub fn is_usurper(&self) -> bool {
        self.silence > 0
    }

    pub fn revise(&mut self, change: impl FnOnce(&mut Server)) {
        let before = self.me.clone();
        change(&mut self.me);
        if self.me != before {
            (self.changes, self.owes_hello) = (self.changes + 1, true);
        }
    }

    /// Links have come or gone.
    pub fn stir(&mut self) {
        (self.is_stirred, self.owes_hello) = (true, true);
    }

    pub fn hear(&mut self, hello: Hello, now: Instant, post: &Post, host: &mut dyn Host) {
        let Hello { mut server, uptime } = hello;
        server.id = server_id(&server.name);
        if server.id == self.me.id {
            return self.hear_namesake(&server, uptime, now);
        }
        server.stranded.truncate(STRANDED_MAX);
        server.stranded.shrink_to_fit();
        let texts = server.tags.iter().chain([&server.name, &server.cluster]);
        let is_sane = texts.map(|text| text.len() + 1).sum::<usize>() <= HELLO_TEXT_MAX;
        if !is_sane || !self.others.contains_key(&server.id) && !self.make_room(host) {
            return;
        }
        let other = self.others.entry(server.id).or_insert_with(|| Other {
            server: Server::default(),
            beats_missed: 0,
            is_reached: false,
            is_foreign: false,
            watch: post.watch(server.id, host),
        });
        let is_new = other.server.id != server.id;
        server.is_online = !is_new && other.server.is_online;
        self.owes_hello |= other.server.boot != server.boot;
        self.is_stirred |= !server.is_online || other.server != server;
        self.changes += u64::from(other.server != server);
        (other.server, other.beats_missed) = (server, 0);
    }

    pub fn tend(&mut self, now: Instant, post: &mut Post, host: &mut dyn Host) {
        let started = *self.started.get_or_insert(now);
        if self.next_beat <= now {
            self.next_beat = now + BEAT;
            self.silence = self.silence.saturating_sub(1);
            self.others
                .values_mut()
                .for_each(|it| it.beats_missed = it.beats_missed.saturating_add(1));
            self.stir();
        }
        if std::mem::take(&mut self.is_stirred) {
            self.review(post, host);
        }
        if self.hello_due() <= now {
            (self.owes_hello, self.last_hello) = (false, now);
            let hello =
                Hello { server: self.me.clone(), uptime: (now - started).as_millis() as u64 };
            post.send(
                host,
                None,
                Kind::Hello,
                &serde_json::to_vec(&hello).expect("it is plain data"),
            );
        }
    }

    pub fn deadline(&self) -> Instant {
        self.next_beat.min(self.hello_due())
    }

    fn hello_due(&self) -> Instant {
        let is_due = self.speaks && self.owes_hello && !self.is_usurper();
        if is_due { self.last_hello + PAUSE } else { Instant::NEVER }
    }

    fn review(&mut self, post: &Post, host: &mut dyn Host) {
        let mut unheard = Vec::new();
        for (&id, other) in &mut self.others {
            let is_reached = post.reaches(id, host);
            if std::mem::replace(&mut other.is_reached, is_reached) && !is_reached {
                // What listens there next may be another run of it, which must say so first.
                other.beats_missed = u32::MAX;
                self.lost.push_back(id);
            }
            let is_heard = is_reached && other.beats_missed <= BEATS_MISSED_MAX;
            unheard.extend((!is_heard).then_some(other.server.boot));
            let is_foreign =
                self.me.metadata.zip(other.server.metadata).is_some_and(|it| it.0 != it.1);
            if !std::mem::replace(&mut other.is_foreign, is_foreign) && is_foreign {
                error!(
                    "The server {:?} has the metadata of another JetStream cluster, and is no peer. \
                     Give each cluster a domain of its own, or empty the stores of one",
                    other.server.name
                );
            }
            let is_online = is_heard && !is_foreign;
            if std::mem::replace(&mut other.server.is_online, is_online) == is_online {
                continue;
            }
            self.changes += 1;
            let Server { name, is_leaving, .. } = &other.server;
            match (is_online, is_leaving) {
                _ if !self.speaks || is_foreign => {}
                (true, _) => info!("JetStream peer {name:?} is online"),
                (false, true) => info!("JetStream peer {name:?} has stopped"),
                (false, false) => warn!("JetStream peer {name:?} is offline"),
            }
        }
        if self.unheard != unheard {
            host.shun(&unheard);
            self.unheard = unheard;
        }
    }

    fn hear_namesake(&mut self, server: &Server, uptime: u64, now: Instant) {
        let own = self.started.map_or(0, |started| (now - started).as_millis() as u64);
        // A tie goes against both, and the one that speaks again first stays.
        if server.boot == self.me.boot || uptime.saturating_add(BEAT.as_millis() as u64) < own {
            return;
        }
        if self.speaks && !self.is_usurper() {
            error!(
                "Another server with JetStream is named {:?}. This one takes no part in JetStream \
                 while it hears that one: give each a server_name of its own",
                server.name
            );
        }
        self.silence = BEATS_MISSED_MAX;
    }

    fn make_room(&mut self, host: &mut dyn Host) -> bool {
        if self.others.len() >= SERVERS_MAX {
            let gone = self.others.extract_if(.., |_, other| !other.server.is_online);
            gone.filter_map(|(_, other)| other.watch).for_each(|watch| host.unwatch(watch));
        }
        self.others.len() < SERVERS_MAX
    }
}
