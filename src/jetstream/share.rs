//! Rebuilds the directory from what was recovered, and divides the streams among the shards.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use midge_shards::ShardId;
use midge_storage::log::{Health, Point};
use midge_storage::{StreamImage, rare};

use super::api::Moment;
use super::books::Books;
use super::config::StreamConfig;
use super::directory::Directory;
use super::groups::{GroupId, Kind, Label, Register};
use super::memo::StreamId;
use super::meter::Meter;
use super::stream::Charter;
use crate::accounts::STRAY_NAME;
use crate::auth::exchange::Policy;
use crate::options::jetstream::settings::Settings;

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

/// What was recovered, by kind.
#[derive(Default)]
struct Pile {
    streams: Vec<Found>,
    /// By their stream's group.
    consumers: BTreeMap<GroupId, Vec<StreamImage>>,
    metadata: Option<StreamImage>,
    stillborn: Vec<StreamImage>,
}

enum Found {
    Unlogged(Charter, StreamImage),
    /// It has no charter before its first entry.
    Replica(GroupId, Option<Charter>, StreamImage),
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

impl Pile {
    fn of(images: Vec<StreamImage>, settings: &Settings) -> Self {
        let (mut pile, mut unlogged, mut groups) = (Self::default(), Vec::new(), BTreeSet::new());
        let successors = successors(&images);
        for (at, image) in images.into_iter().enumerate() {
            let Some(Label { group, kind }) = label(&image) else {
                unlogged.push(image);
                continue;
            };
            match kind {
                _ if !successors.contains(&at) => {
                    rare!("damage brings back a replica beside its successor");
                    let name = Label { group, kind }.name();
                    tracing::warn!("Of two replicas of the group {name}, the worse is discarded");
                    pile.stillborn.push(image);
                }
                Kind::Metadata if settings.cluster.is_on => pile.metadata = Some(image),
                Kind::Metadata => pile.stillborn.push(image),
                Kind::Consumer { stream } => pile.consumers.entry(stream).or_default().push(image),
                Kind::Stream => {
                    groups.insert(group);
                    let charter = Charter::read(image.description()).ok();
                    pile.streams.push(Found::Replica(group, charter, image));
                }
            }
        }
        // What a delete had yet to get to. A consumer can do nothing without its stream's replica.
        let bereft = pile.consumers.extract_if(.., |stream, _| !groups.contains(stream));
        pile.stillborn.extend(bereft.flat_map(|(_, images)| images));
        let (chartered, stillborn) = sort_out(unlogged);
        pile.streams.extend(chartered.into_iter().map(|(it, image)| Found::Unlogged(it, image)));
        pile.stillborn.extend(stillborn);
        pile
    }

    /// With some that are none.
    fn replicas(&self) -> impl Iterator<Item = &StreamImage> {
        let streams = self.streams.iter().map(Found::image);
        streams.chain(self.consumers.values().flatten()).chain(&self.metadata)
    }
}

impl Found {
    fn charter(&self) -> Option<&Charter> {
        match self {
            Self::Unlogged(charter, _) => Some(charter),
            Self::Replica(_, charter, _) => charter.as_ref(),
        }
    }

    fn image(&self) -> &StreamImage {
        let (Self::Unlogged(_, image) | Self::Replica(_, _, image)) = self;
        image
    }
}

fn label(image: &StreamImage) -> Option<Label> {
    image.label().and_then(Label::decode)
}

/// The place of the best replica of each group. There are two if damage has taken the record that
/// the earlier was discarded, which has then lost its last step, and knows that.
fn successors(images: &[StreamImage]) -> BTreeSet<usize> {
    let mut places = Vec::from_iter(0..images.len());
    places.sort_by_key(|&at| {
        let image = &images[at];
        Reverse(merit(image.health(), image.applied(), image.index().messages()))
    });
    let mut groups = BTreeSet::new();
    let group = |label: Label| (label.kind != Kind::Metadata).then_some(label.group);
    places.retain(|&at| label(&images[at]).is_some_and(|label| groups.insert(group(label))));
    places.into_iter().collect()
}

/// Damage to a checkpoint impairs every replica, so how far one is impaired says nothing. At the
/// same entry, the one that was discarded has lost its blocks.
fn merit(health: Option<Health>, applied: Point, messages: u64) -> impl Ord {
    (health == Some(Health::Sound), applied.term, applied.index, messages)
}

/// Gives each stream a charter, but for those that were never made as far as any client knows.
fn sort_out(streams: Vec<StreamImage>) -> (Vec<(Charter, StreamImage)>, Vec<StreamImage>) {
    let (mut chartered, mut strays, mut stillborn) = (Vec::new(), Vec::new(), Vec::new());
    for image in streams {
        match Charter::read(image.description()) {
            Ok(charter) if charter.restore.is_some() => {
                let (account, name) = (&charter.account, &charter.config.name);
                tracing::warn!(
                    "Stream '{account} > {name}' is deleted, as its restore was cut short"
                );
                stillborn.push(image);
            }
            Ok(charter) => chartered.push((charter, image)),
            Err(error) => {
                strays.push((format!("its configuration cannot be read: {error}"), image))
            }
        }
    }

    // A create that failed for the disk can turn up after all, beside the one that was then made.
    let was_used = |image: &StreamImage| image.index().last_time().is_some();
    chartered.sort_by_key(|(charter, image)| Reverse((was_used(image), charter.created)));
    let mut names = BTreeSet::new();
    let is_twin = |(charter, _): &mut (Charter, _)| {
        !names.insert((charter.account.clone(), charter.config.name.clone()))
    };
    for (Charter { account, config, .. }, image) in chartered.extract_if(.., is_twin) {
        if image.index().messages() > 0 {
            strays.push((format!("there is a later '{account} > {}'", config.name), image));
        } else {
            stillborn.push(image);
        }
    }

    chartered.extend(strays.into_iter().zip(1..).map(|((why, image), number): (_, usize)| {
        let description = format!("holds {} messages, but {why}", image.index().messages());
        let config = StreamConfig { name: number.to_string(), description, ..Default::default() };
        (
            Charter {
                account: STRAY_NAME.into(),
                created: Moment::default(),
                config,
                revision: 0,
                restore: None,
            },
            image,
        )
    }));
    (chartered, stillborn)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_that_was_discarded_never_displaces_its_successor() {
        use Health::{Broken, Forgetful, Sound};
        let of =
            |(health, term, index, messages)| merit(Some(health), Point { index, term }, messages);
        for (successor, discarded) in [
            ((Sound, 0, 0, 0), (Forgetful, 2, 9, 5)),
            ((Broken, 2, 9, 5), (Broken, 2, 9, 0)),
            ((Broken, 2, 10, 0), (Broken, 2, 9, 0)),
            ((Broken, 2, 10, 3), (Forgetful, 2, 9, 5)),
            ((Broken, midge_raft::ERA, 3, 0), (Broken, 2, 9, 5)),
        ] {
            assert!(of(successor) > of(discarded), "{successor:?} {discarded:?}");
        }
    }
}
