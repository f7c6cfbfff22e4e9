//! The directory's part of `/jsz` and `/healthz` in a cluster.

use std::sync::Arc;

use super::Clustered;
use super::record::StreamRecord;
use super::replicas::Replica;
use crate::accounts::STRAY_NAME;
use crate::jetstream::books::ByKind;
use crate::jetstream::context::{Context, World};
use crate::jetstream::groups::GroupId;
use crate::jetstream::report::{Query, Report, Trouble, Usage};

impl Clustered {
    pub(in crate::jetstream::directory) fn report(
        &self,
        query: &Query,
        report: &mut Report,
        cx: &Context,
    ) {
        let usage = |account: &str| {
            let mut bytes = ByKind::<u64>::default();
            for record in self.catalog.of_account(account) {
                let replica = self.replicas.get(&record.group());
                bytes[record.config().storage] += replica.map_or(0, |it| it.books.bytes());
            }
            Some(Usage { bytes, api: self.tenants.get(account)?.tally.stats() })
        };
        let me = &cx.world.cluster.me().name;
        self.premises.report(self.catalog.burden(me).reserved, usage, query, report);

        let whole = |sentence: &str| Trouble { stream: None, sentence: sentence.into() };
        report.troubles.extend(self.complaint(cx).map(whole));
        report.troubles.extend(self.stream_troubles());
        for (stream, newcomer) in &self.newcomers {
            let trouble = |sentence| Trouble { stream: Some(stream.clone()), sentence };
            report.troubles.extend(newcomer.complaint.clone().map(trouble));
        }
    }

    /// Damage that the start found is only logged otherwise, since peers make it good.
    pub(super) fn find_casualties(&self, world: &World) -> Vec<GroupId> {
        let is_lost = |record: &&Arc<StreamRecord>| {
            !self.premises.damage.is_empty()
                && record.is_only_on(&world.cluster.me().name)
                && !record.is_being_adopted()
                && !self.replicas.contains_key(&record.group())
        };
        self.catalog.streams.values().filter(is_lost).map(|record| record.group()).collect()
    }

    pub(super) fn stream_troubles(&self) -> impl Iterator<Item = Trouble> {
        let orphans = self.orphans().map(|(_, Replica { books, name, .. })| {
            let complaint =
                "is unknown to the cluster's metadata; it is kept until its account is purged";
            match name.is_empty() {
                true => trouble(STRAY_NAME, "?", complaint),
                false => trouble(&books.account, name, complaint),
            }
        });
        let casualties = self.casualties.iter().filter_map(|group| self.catalog.streams.get(group));
        orphans.chain(casualties.map(|record| {
            let complaint = "has lost its only replica to damage, and starts again empty";
            trouble(&record.charter.account, &record.config().name, complaint)
        }))
    }

    /// In nats-server's words, where it has any.
    fn complaint(&self, cx: &Context) -> Option<&'static str> {
        if self.is_removed(&cx.world) {
            return Some("JetStream was removed from the cluster on this server");
        }
        let Some(key) = self.key.filter(|&key| cx.groups.leader(key).is_some()) else {
            return Some("JetStream has not established contact with a meta leader");
        };
        if self.reader.is_behind(key, cx.storage) && !cx.storage.lost(key).seqs.is_empty() {
            return Some("JetStream's metadata has lost records to damage, and cannot be changed");
        }
        let is_current = self.is_current && cx.groups.is_current(key) && !self.reader.has_more;
        (!is_current || cx.groups.is_recruit(key))
            .then_some("JetStream is not current with the meta leader")
    }
}

fn trouble(account: &str, name: &str, complaint: &str) -> Trouble {
    let sentence = format!("JetStream stream '{account} > {name}' {complaint}");
    Trouble { stream: Some((account.into(), name.into())), sentence }
}
