//! The directory's part of `/jsz` and `/healthz` in a cluster.

use super::Clustered;
use super::replicas::Replica;
use crate::accounts::STRAY_NAME;
use crate::jetstream::books::ByKind;
use crate::jetstream::context::Context;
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
        for (_, replica) in self.orphans() {
            let stream = Some((replica.books.account.clone(), replica.name.clone()));
            report.troubles.push(Trouble { stream, sentence: orphan_complaint(replica) });
        }
        for (stream, newcomer) in &self.newcomers {
            let trouble = |sentence| Trouble { stream: Some(stream.clone()), sentence };
            report.troubles.extend(newcomer.complaint.clone().map(trouble));
        }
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

pub fn orphan_complaint(Replica { books, name, .. }: &Replica) -> String {
    let (account, name) =
        if name.is_empty() { (STRAY_NAME, "?") } else { (&*books.account, &**name) };
    format!(
        "JetStream stream '{account} > {name}' is unknown to the cluster's metadata; it is kept \
         until its account is purged"
    )
}
