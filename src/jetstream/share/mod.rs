//! Rebuilds the directory from what was recovered, and divides the streams among the shards.

mod pile;

use std::cmp::Reverse;
use std::sync::Arc;

use midge_shards::ShardId;
use midge_storage::StreamImage;

use super::books::Books;
use super::directory::Directory;
use super::groups::{Kind, Register};
use super::memo::StreamId;
use super::meter::Meter;
use super::stream::Charter;
use crate::accounts::STRAY_NAME;
use crate::auth::exchange::Policy;
use crate::options::jetstream::settings::Settings;
use pile::{Found, Pile, label};

/// The bytes that JetStream may use where the settings name no limit.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub memory: u64,
    pub file: u64,
}

/// What one shard starts with. It can be sent to that shard's thread.
#[derive(Default)]
pub struct Share {
    pub(super) settings: Settings,
    /// Those without a log. In a cluster they wait to be taken in.
    pub(super) streams: Vec<(StreamId, Arc<Books>, Charter, StreamImage)>,
    pub(super) replicas: Vec<(StreamId, Arc<Books>, StreamImage)>,
    /// The replicas of those streams' consumers.
    pub(super) hidden: Vec<StreamImage>,
    pub(super) metadata: Option<StreamImage>,
    /// To be deleted, or they would come back once their names are free.
    pub(super) stillborn: Vec<StreamImage>,
    pub(super) directory: Option<Directory>,
    pub(super) register: Register,
}

impl Share {
    /// The server's file storage, if this is the directory's share.
    pub fn file_meter(&mut self) -> Option<Arc<Meter>> {
        Some(self.directory.as_mut()?.premises().meters.file.clone())
    }

    /// The names of the accounts that own its streams, some more than once.
    pub fn accounts(&self) -> impl Iterator<Item = &str> {
        let books = self.streams.iter().map(|it| &it.1).chain(self.replicas.iter().map(|it| &it.1));
        books.map(|books| books.account.as_str()).filter(|name| !["", STRAY_NAME].contains(name))
    }
}

/// Whether a server with these settings may open a store that has these streams.
pub fn check_store(settings: &Settings, streams: &[StreamImage]) -> Result<(), String> {
    for image in streams.iter().filter(|image| image.label().is_some()) {
        let label = label(image).ok_or("it has a replica of a kind that this release lacks")?;
        // A server that never found its cluster may go back to being on its own.
        let is_blank = label.kind == Kind::Metadata && image.description().is_empty();
        if !settings.cluster.is_on && !is_blank {
            return Err(
                "it is that of a server in a cluster, and this server is configured to be on \
                        its own; restore its cluster configuration, or give it another store_dir"
                    .into(),
            );
        }
    }
    Ok(())
}

/// `policy` has JetStream, and [`check_store`] has passed `streams`. `damage` is what recovery found,
/// and has been logged.
pub fn share_out(
    policy: &Policy,
    shards: usize,
    streams: Vec<StreamImage>,
    capacity: Capacity,
    damage: Vec<String>,
) -> Vec<Share> {
    let settings = policy.options.jetstream.as_ref().expect("JetStream is on");
    let mut pile = Pile::of(streams, settings);
    let register = Register::new(pile.replicas().filter_map(label));
    let mut directory = Directory::new(settings, shards, capacity, damage);
    let share =
        |_| Share { settings: settings.clone(), register: register.clone(), ..Share::default() };
    let mut shares: Vec<_> = (0..shards).map(share).collect();

    // Pinned streams go first, and then the largest, so that the rest can even out the shards.
    let pin =
        |found: &Found| found.charter().and_then(|it| settings.pin(&it.account, &it.config.name));
    pile.streams.sort_by_cached_key(|it| (pin(it).is_none(), Reverse(it.image().index().bytes())));
    let mut loads = vec![(0, 0); shards];
    for found in pile.streams {
        let lightest = || (0..shards).min_by_key(|&at| loads[at]);
        let at =
            pin(&found).filter(|&pin| pin < shards).or_else(lightest).expect("there is a shard");
        loads[at] = (loads[at].0 + 1, loads[at].1 + found.image().index().bytes());
        let (share, shard) = (&mut shares[at], ShardId(at as u16));
        match found {
            Found::Unlogged(charter, image) => {
                let (id, books) = directory.restore(&charter, shard);
                share.streams.push((id, books, charter, image));
            }
            Found::Replica(group, charter, image) => {
                let directory = directory.clustered().expect("the store has been checked");
                let (id, books) = directory.restore_replica(group, charter.as_ref(), shard);
                share.replicas.push((id, books, image));
                share.hidden.extend(pile.consumers.remove(&group).into_iter().flatten());
            }
        }
    }
    directory.adopt_policy(policy, settings);
    let first = &mut shares[0];
    (first.stillborn, first.metadata) = (pile.stillborn, pile.metadata);
    first.directory = Some(directory);
    shares
}
