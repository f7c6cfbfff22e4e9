//! Sorts what was recovered by kind, and decides which of two that claim one place stays.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use midge_storage::log::{Health, Point};
use midge_storage::{StreamImage, rare};

use crate::accounts::STRAY_NAME;
use crate::jetstream::api::Moment;
use crate::jetstream::config::StreamConfig;
use crate::jetstream::groups::{GroupId, Kind, Label};
use crate::jetstream::stream::Charter;
use crate::options::jetstream::settings::Settings;

#[derive(Default)]
pub struct Pile {
    pub streams: Vec<Found>,
    /// By their stream's group.
    pub consumers: BTreeMap<GroupId, Vec<StreamImage>>,
    pub metadata: Option<StreamImage>,
    pub stillborn: Vec<StreamImage>,
}

pub enum Found {
    Unlogged(Charter, StreamImage),
    /// It has no charter before its first entry.
    Replica(GroupId, Option<Charter>, StreamImage),
}

impl Pile {
    pub fn of(images: Vec<StreamImage>, settings: &Settings) -> Self {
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

    /// Streams without a log are among them, and have no label.
    pub fn replicas(&self) -> impl Iterator<Item = &StreamImage> {
        let streams = self.streams.iter().map(Found::image);
        streams.chain(self.consumers.values().flatten()).chain(&self.metadata)
    }
}

impl Found {
    pub fn charter(&self) -> Option<&Charter> {
        match self {
            Self::Unlogged(charter, _) => Some(charter),
            Self::Replica(_, charter, _) => charter.as_ref(),
        }
    }

    pub fn image(&self) -> &StreamImage {
        let (Self::Unlogged(_, image) | Self::Replica(_, _, image)) = self;
        image
    }
}

pub fn label(image: &StreamImage) -> Option<Label> {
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
                let title = charter.title();
                tracing::warn!("Stream '{title}' is deleted, as its restore was cut short");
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
    for (charter, image) in chartered.extract_if(.., is_twin) {
        if image.index().messages() > 0 {
            strays.push((format!("there is a later '{}'", charter.title()), image));
        } else {
            stillborn.push(image);
        }
    }

    chartered.extend(strays.into_iter().zip(1..).map(|((why, image), number): (_, usize)| {
        let description = format!("holds {} messages, but {why}", image.index().messages());
        let config = StreamConfig { name: number.to_string(), description, ..Default::default() };
        (Charter::new(STRAY_NAME, Moment::default(), config), image)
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
