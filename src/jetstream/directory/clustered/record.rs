//! What the metadata holds. These are stored, so a later release may only add fields with defaults.

use serde::{Deserialize, Serialize};

use super::roll::Roll;
use crate::jetstream::api::is_default;
use crate::jetstream::cluster::{Cluster, server_id};
use crate::jetstream::config::{Placement, StorageKind, StreamConfig};
use crate::jetstream::groups::{GroupId, Seat};
use crate::jetstream::stream::Charter;

const STREAM_PREFIX: &str = "stream.";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Record {
    Roll(Roll),
    Stream(Box<StreamRecord>),
    /// Follows the removal of a stream's record, so that every change has a sequence.
    Mark,
}

/// What a stream should be, and where.
#[derive(Clone, Serialize, Deserialize)]
pub struct StreamRecord {
    pub charter: Charter,
    pub seat: Seat,
    /// Where further replicas go.
    pub cluster: String,
    /// Set until the stream's leader has accepted the latest update.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former: Option<Box<Former>>,
    /// Set until the stream is on the seat's servers, and no others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passage: Option<Passage>,
}

/// What a refused update goes back to. Its subjects and its room stay claimed meanwhile.
#[derive(Clone, Serialize, Deserialize)]
pub struct Former {
    /// That of the update.
    pub revision: u64,
    pub config: StreamConfig,
    pub home: Home,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Passage {
    /// Those that are known to have the stream's data. The last of them is never given up.
    pub holders: Vec<String>,
    /// Where a move can be cancelled to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Home>,
    /// The one holder had it before it joined the cluster, and is to give it a log.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_adoption: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Home {
    pub servers: Vec<String>,
    pub cluster: String,
    pub placement: Option<Placement>,
}

impl Record {
    /// One record is kept for each.
    pub fn subject(&self) -> String {
        match self {
            Self::Roll(_) => "roll".into(),
            Self::Stream(record) => stream_subject(record.seat.group),
            Self::Mark => "mark".into(),
        }
    }

    /// Whether one that was read on `subject` can be relied on.
    pub fn check(&self, subject: &str) -> Result<(), String> {
        match self {
            _ if self.subject() != subject => Err("it is on another's subject".into()),
            Self::Stream(record) => record.charter.check(),
            Self::Roll(_) | Self::Mark => Ok(()),
        }
    }
}

pub fn stream_subject(group: GroupId) -> String {
    format!("{STREAM_PREFIX}{:x}", group.0)
}

pub fn group_of(subject: &str) -> Option<GroupId> {
    u64::from_str_radix(subject.strip_prefix(STREAM_PREFIX)?, 16).ok().map(GroupId)
}

impl StreamRecord {
    pub fn new(charter: Charter, seat: Seat, cluster: String) -> Self {
        let charter = Charter { revision: 1, ..charter };
        Self { charter, seat, cluster, former: None, passage: None }
    }

    pub fn group(&self) -> GroupId {
        self.seat.group
    }

    pub fn config(&self) -> &StreamConfig {
        &self.charter.config
    }

    /// The one in force is either of these.
    pub fn configs(&self) -> impl Iterator<Item = &StreamConfig> {
        [self.config()].into_iter().chain(self.former.as_ref().map(|former| &former.config))
    }

    pub fn replicas(&self) -> usize {
        self.config().num_replicas.max(1) as usize
    }

    /// The servers that have a replica, or are to have one.
    pub fn hosts(&self) -> impl Iterator<Item = &String> {
        self.seat.hosts()
    }

    pub fn is_on(&self, server: &str) -> bool {
        self.hosts().any(|host| host == server)
    }

    /// Whether its data is on this server's disk, and nowhere else.
    pub fn is_only_on(&self, server: &str) -> bool {
        self.holders() == [server] && self.config().storage == StorageKind::File
    }

    pub fn is_offline(&self, cluster: &Cluster) -> bool {
        !self.holders().iter().chain(self.hosts()).any(|it| cluster.is_online(server_id(it)))
    }

    /// Whether enough of its servers are online for it to have a leader.
    pub fn has_quorum(&self, cluster: &Cluster) -> bool {
        let online = self.hosts().filter(|it| cluster.is_online(server_id(it))).count();
        online > self.holders().len().min(self.seat.servers.len()) / 2
    }

    pub fn is_being_adopted(&self) -> bool {
        self.passage.as_ref().is_some_and(|passage| passage.is_adoption)
    }

    pub fn origin(&self) -> Option<&Home> {
        self.passage.as_ref()?.origin.as_ref()
    }

    pub fn holders(&self) -> &[String] {
        self.passage.as_ref().map_or(&self.seat.servers, |passage| &passage.holders)
    }

    pub fn home(&self) -> Home {
        let (servers, cluster) = (self.seat.servers.clone(), self.cluster.clone());
        Home { servers, cluster, placement: self.config().placement.clone() }
    }

    /// A copy, to be changed.
    pub fn revised(&self) -> Self {
        let mut next = self.clone();
        next.charter.revision += 1;
        next
    }

    /// Those that are dropped keep their replicas until the rest have all.
    pub fn reseat(&mut self, servers: Vec<String>) {
        let has_each = |list: &[String]| list.iter().all(|it| self.seat.servers.contains(it));
        if servers.len() != self.seat.servers.len() || !has_each(&servers) {
            self.unsettle();
            self.seat.move_to(servers);
        }
    }

    /// Has the stream go on without a server that is offline.
    pub fn give_up(&mut self, server: &str) {
        self.unsettle();
        self.seat.give_up(server);
        let former = self.former.as_mut().map(|former| &mut former.home.servers);
        let passage = self.passage.as_mut().expect("it is unsettled");
        let origin = passage.origin.as_mut().map(|origin| &mut origin.servers);
        for list in [Some(&mut passage.holders), origin, former].into_iter().flatten() {
            list.retain(|it| it != server);
        }
    }

    /// Makes the change of seat that has just been made one that can be cancelled.
    pub fn moves_from(&mut self, origin: Home) {
        if let Some(passage) = &mut self.passage {
            passage.origin = Some(origin);
        }
    }

    pub fn return_to(&mut self, Home { servers, cluster, placement }: Home) {
        (self.cluster, self.charter.config.placement) = (cluster, placement);
        if !servers.is_empty() {
            self.reseat(servers);
        }
        self.passage.iter_mut().for_each(|passage| passage.origin = None);
    }

    fn unsettle(&mut self) {
        let holders = self.seat.servers.clone();
        self.passage.get_or_insert(Passage { holders, origin: None, is_adoption: false });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn records_keep_their_stored_form() {
        let config = StreamConfig { name: "S".into(), ..StreamConfig::default() };
        let home = json!({"servers": ["a"], "cluster": "C", "placement": {"tags": ["ssd"]}});
        let birth = json!({"time": 1, "tickets": [{"server": 2, "boot": 3, "id": 4}]});
        let stream = json!({"stream": {
            "charter": {"account": "A", "created": "2026-01-01T00:00:00Z", "config": config, "revision": 2},
            "seat": {"group": 31, "servers": ["b"], "leaving": ["a"], "version": 1, "birth": birth},
            "cluster": "D",
            "former": {"revision": 2, "config": config, "home": home},
            "passage": {"holders": ["a"], "origin": home, "is_adoption": true},
        }});
        let server = json!({"boot": 3, "cluster": "C", "tags": ["ssd"], "is_leaf": false, "standing": "voter"});
        let roll = json!({"roll": {"epoch": 7, "servers": {"a": server}}});
        let gaps = json!([{"start": 5, "end": 9}]);
        let later = json!({"roll": {"epoch": 7, "era": 2, "gaps": gaps, "servers": {}}});
        for (subject, stored) in
            [("stream.1f", stream), ("roll", roll), ("roll", later), ("mark", json!("mark"))]
        {
            let record: Record = serde_json::from_str(&stored.to_string()).unwrap();
            assert_eq!(record.check(subject), Ok(()));
            assert!(record.check("stream.20").is_err());
            assert_eq!(json!(record), stored);
        }
    }
}
