//! The streams that a server had before it joined the cluster. Each becomes one with a single replica.
//!
//! One whose name or subjects are taken is kept as it is, and comes in once they are free.

use std::sync::Arc;

use midge_shards::ShardId;
use tracing::{error, info};

use super::catalog::Catalog;
use super::record::StreamRecord;
use super::replicas::Replica;
use super::{Clustered, Letter};
use crate::accounts::STRAY_NAME;
use crate::jetstream::books::Books;
use crate::jetstream::context::{Context, World};
use crate::jetstream::memo::StreamId;
use crate::jetstream::stream::Charter;

/// How many are offered at a time.
const OFFERS_MAX: usize = 256;

pub struct Newcomer {
    replica: Replica,
    pub charter: Charter,
    /// What keeps it out.
    pub complaint: Option<String>,
}

impl Clustered {
    pub fn restore_newcomer(
        &mut self,
        charter: &Charter,
        shard: ShardId,
    ) -> (StreamId, Arc<Books>) {
        let replica = self.new_replica(Some(charter), shard);
        let known = (replica.id, replica.books.clone());
        let name = (charter.account.clone(), charter.config.name.clone());
        self.newcomers
            .insert(name, Newcomer { replica, charter: charter.clone(), complaint: None });
        known
    }

    pub(super) fn offer_newcomers(&mut self, cx: &mut Context) {
        let (applied, mut offers) = (self.reader.applied.0, Vec::new());
        let is_fit =
            |it: &&mut Newcomer| it.charter.account != STRAY_NAME && !it.replica.is_deleted;
        for Newcomer { charter, complaint, .. } in self.newcomers.values_mut().filter(is_fit) {
            let clash = clash(&self.catalog, charter).map(|clash| {
                format!(
                    "Stream '{} > {}' is kept on this server but not served, as {clash}",
                    charter.account, charter.config.name
                )
            });
            match &clash {
                Some(clash) if complaint.is_none() => error!("{clash}"),
                None if offers.len() < OFFERS_MAX => offers.push(charter.clone().into()),
                _ => {}
            }
            *complaint = clash;
        }
        offers
            .into_iter()
            .for_each(|charter| self.tell_leader(Letter::Adopt { charter, applied }, cx));
    }

    /// The stream that `record` was made for, if it is one of these.
    pub(super) fn take_newcomer(
        &mut self,
        record: &StreamRecord,
        world: &World,
    ) -> Option<Replica> {
        let Charter { account, config, created, .. } = &record.charter;
        let name = (account.clone(), config.name.clone());
        let newcomer = self.newcomers.get(&name)?;
        let is_it = record.is_being_adopted()
            && record.holders() == [world.cluster.me().name.as_str()]
            && newcomer.charter.created == *created
            && !newcomer.replica.is_deleted;
        is_it.then(|| {
            info!("Stream '{account} > {}' joins the cluster, with one replica", config.name);
            self.newcomers.remove(&name).expect("it was found").replica
        })
    }

    pub(super) fn forget_newcomer(&mut self, id: StreamId) {
        for (_, gone) in self.newcomers.extract_if(.., |_, it| it.replica.id == id) {
            self.premises.placement.remove(gone.replica.shard);
        }
    }

    /// Deletes what this server has of an account, and the metadata does not.
    pub(super) fn purge_strays(&mut self, account: &str, world: &mut World) {
        for newcomer in self.newcomers.values_mut().filter(|it| it.charter.account == account) {
            newcomer.replica.delete(world);
        }
        let is_owned = |replica: &Replica| match replica.name.is_empty() {
            true => account == STRAY_NAME,
            false => replica.books.account == account,
        };
        let orphans = self.orphans().filter(|(_, replica)| is_owned(replica));
        for group in orphans.map(|(group, _)| group).collect::<Vec<_>>() {
            self.replicas.get_mut(&group).expect("it was found").delete(world);
        }
    }
}

/// Why the cluster cannot take in a stream.
pub fn clash(catalog: &Catalog, Charter { account, config, .. }: &Charter) -> Option<String> {
    let claims = catalog.claims(account)?;
    if claims.names.contains_key(&config.name) {
        return Some("the cluster has another of that name".into());
    }
    let other = config
        .subjects
        .iter()
        .find_map(|subject| claims.subjects.meeting(subject.as_bytes()).next())?;
    Some(format!("its subjects overlap with those of {}", catalog.streams[&other].config().name))
}
