//! Rebuilds the directory from what was recovered, and divides the streams among the shards.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use midge_storage::StreamImage;

use super::api::Moment;
use super::books::Books;
use super::config::StreamConfig;
use super::directory::Directory;
use super::groups::{Kind, Label, Register};
use super::is_valid_name;
use super::limits::Settings;
use super::memo::StreamId;
use super::stream::Charter;
use crate::accounts::STRAY_NAME;
use crate::auth::exchange::Policy;
use crate::subject::Pattern;

/// The bytes that JetStream may use where the settings name no limit.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub memory: u64,
    pub file: u64,
}

/// What one shard starts with. It can be sent to that shard's thread.
pub struct Share {
    pub(super) settings: Settings,
    pub(super) streams: Vec<(StreamId, Arc<Books>, Charter, StreamImage)>,
    /// To be deleted, or they would come back once their names are free.
    pub(super) stillborn: Vec<StreamImage>,
    pub(super) directory: Option<Directory>,
    pub(super) register: Register,
    pub(super) metadata: Option<StreamImage>,
}

impl Share {
    /// The names of the accounts that own its streams, some more than once.
    pub fn accounts(&self) -> impl Iterator<Item = &str> {
        let owners = self.streams.iter().map(|(_, books, ..)| books.account.as_str());
        owners.filter(|&name| name != STRAY_NAME)
    }
}

/// `policy` has JetStream. `damage` is what recovery found, and has been logged.
pub fn share_out(
    policy: &Policy,
    shards: usize,
    mut streams: Vec<StreamImage>,
    capacity: Capacity,
    damage: Vec<String>,
) -> Vec<Share> {
    let settings = policy.options.jetstream.as_ref().expect("JetStream is on");
    let label = |image: &StreamImage| image.label().and_then(Label::decode);
    let register = Register::new(streams.iter().filter_map(label));
    let is_metadata = |image: &mut _| label(image).is_some_and(|it| it.kind == Kind::Metadata);
    let metadata = streams.extract_if(.., is_metadata).next();
    let (mut chartered, stillborn) = sort_out(streams);
    let mut directory = Directory::new(shards, capacity, damage);
    let share = |_| Share {
        settings: settings.clone(),
        streams: Vec::new(),
        stillborn: Vec::new(),
        directory: None,
        register: register.clone(),
        metadata: None,
    };
    let mut shares: Vec<_> = (0..shards).map(share).collect();

    // Pinned streams go first, and then the largest, so that the rest can even out the shards.
    chartered.sort_by_cached_key(|(charter, image)| {
        let pin = settings.pin(&charter.account, &charter.config.name);
        (pin.is_none(), Reverse(image.index().bytes()))
    });
    let mut sizes = vec![0; shards];
    for (charter, image) in chartered {
        let pin = settings.pin(&charter.account, &charter.config.name).filter(|&pin| pin < shards);
        let lightest = || (0..shards).min_by_key(|&at| (shares[at].streams.len(), sizes[at]));
        let shard = pin.or_else(lightest).expect("there is a shard");
        sizes[shard] += image.index().bytes();
        let (id, books) = directory.restore(&charter, shard);
        shares[shard].streams.push((id, books, charter, image));
    }
    directory.adopt_policy(policy, settings);
    shares[0].stillborn = stillborn;
    shares[0].metadata = metadata;
    shares[0].directory = Some(directory);
    shares
}

/// Gives each stream a charter, but for those that were never made as far as any client knows.
fn sort_out(streams: Vec<StreamImage>) -> (Vec<(Charter, StreamImage)>, Vec<StreamImage>) {
    let (mut chartered, mut strays, mut stillborn) = (Vec::new(), Vec::new(), Vec::new());
    for image in streams {
        match read_charter(image.description()) {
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
            Charter { account: STRAY_NAME.into(), created: Moment::default(), config, revision: 0 },
            image,
        )
    }));
    (chartered, stillborn)
}

/// Checks only what routing relies on. What a release once accepted must open in every later one.
fn read_charter(description: &[u8]) -> Result<Charter, String> {
    let charter = Charter::decode(description).map_err(|error| error.to_string())?;
    let is_bad = |subject: &&String| {
        Pattern::parse(subject.as_bytes()).is_none() || subject.contains([' ', '\t', '\r', '\n'])
    };
    match charter.config.subjects.iter().find(is_bad) {
        Some(subject) => Err(format!("{subject:?} is not a subject")),
        None if !is_valid_name(&charter.config.name) => Err("its name is not valid".into()),
        None => Ok(charter),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_charter_must_be_fit_for_routing() {
        for (name, subject, is_fit) in
            [("S", "a.>", true), ("S", ">.a", false), ("S", "a b", false), ("S.>", "a", false)]
        {
            let config = json!({"name": name, "subjects": [subject]});
            let charter =
                json!({"account": "A", "created": "2026-01-01T00:00:00Z", "config": config});
            assert_eq!(read_charter(charter.to_string().as_bytes()).is_ok(), is_fit, "{charter}");
        }
        assert!(read_charter(b"{").is_err());
    }
}
