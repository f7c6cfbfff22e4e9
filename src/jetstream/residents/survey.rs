//! Describes a slice of a shard's streams for monitoring.

use midge_storage::{Lost, StreamKey};

use super::{Resident, Residents};
use crate::jetstream::context::Context;
use crate::jetstream::report::{Depth, GroupReport, Place, Query, Report, StreamReport, Trouble};
use crate::jetstream::standing;
use crate::jetstream::stream::Charter;

/// A slice ends once it has cost this much, where counting a stream costs 1.
const SLICE_COST: usize = 4096;
const NAME_COST: usize = 4;
/// Of a stream's info, or a consumer's.
const INFO_COST: usize = 32;
const DORMANT: &str = "is dormant, as its account is missing or has no JetStream";
const UNREADY: &str = "has a replica here that is not ready to serve";
/// In a stream's metadata, how many lost messages the operator knows of. The stream's `lost` stays
/// as long as the stream, so without this the server could never be healthy again.
const ACCEPTED_LOSS: &str = "midge.accepted_loss";

impl Residents {
    pub fn survey(&mut self, query: &Query, report: &mut Report, cx: &mut Context) {
        let mut cost = 0;
        for index in query.from.stream..self.by_key.len() {
            let Some(resident) = &mut self.by_key[index] else { continue };
            if cost >= SLICE_COST {
                report.next = Some(Place { stream: index, consumer: 0 });
                return;
            }
            let from = if index == query.from.stream { query.from.consumer } else { 0 };
            if from == 0 {
                count(resident, report, cx);
                cost += 1;
                if query.with_groups {
                    let groups = GroupReport::of_stream(resident.key, cx);
                    cost += groups.len() * NAME_COST;
                    report.groups.extend(groups);
                }
            }
            let Some((stream, next)) = describe(resident, query, from, cx) else { continue };
            let infos = usize::from(stream.info.is_some()) + stream.consumers.len();
            cost += NAME_COST + infos * INFO_COST;
            if !stream.consumers.is_empty() {
                // Asking them brings them up to date, which may give them work.
                self.touch(StreamKey(index as u32));
            }
            match from {
                0 => report.streams.push(stream),
                _ => report.sequel = Some(stream),
            }
            if let Some(consumer) = next {
                report.next = Some(Place { stream: index, consumer });
                return;
            }
        }
    }
}

fn count(resident: &mut Resident, report: &mut Report, cx: &Context) {
    let key = resident.key;
    if resident.is_being_restored(cx) {
        return;
    }
    let complaint = match resident.served() {
        Some(stream) => {
            let (index, totals) = (cx.storage.index(key), &mut report.totals);
            totals.streams += 1;
            totals.consumers += stream.consumers.count();
            totals.messages += index.messages();
            totals.bytes += index.bytes();
            let lack = standing::count(key, stream.consumers.count(), totals, cx);
            loss(&stream.facts.charter, cx.storage.lost(key)).or(lack)
        }
        None => resident.stray_complaint().or_else(|| {
            let has_account = resident.books.find_in(&cx.world.policy.accounts).is_some();
            Some(if has_account && resident.replica.is_some() { UNREADY } else { DORMANT }.into())
        }),
    };
    if let (Some(complaint), Some(charter)) = (complaint, resident.charter()) {
        let sentence = format!("JetStream stream '{}' {complaint}", charter.title());
        let stream = Some((charter.account.clone(), charter.config.name.clone()));
        report.troubles.push(Trouble { stream, sentence });
    }
}

fn loss(charter: &Charter, lost: &Lost) -> Option<String> {
    let lengths = lost.seqs.iter().map(|seqs| seqs.end().0.saturating_sub(seqs.start().0));
    let messages = lengths.fold(0, |sum: u64, length| sum.saturating_add(length).saturating_add(1));
    let accepted = || charter.config.metadata.get(ACCEPTED_LOSS)?.parse().ok();
    (messages > 0 && Some(messages) > accepted()).then(|| {
        format!(
            "has lost {messages} messages to damage; to accept that, add \
             {ACCEPTED_LOSS}={messages} to its metadata"
        )
    })
}

/// With some of its consumers, from the place `from`. Also returns the place of the next.
fn describe(
    resident: &mut Resident,
    query: &Query,
    from: u64,
    cx: &mut Context,
) -> Option<(StreamReport, Option<u64>)> {
    let Charter { account, config, .. } = resident.charter()?;
    if query.depth < Depth::Names
        || !query.names(account, &config.name)
        || resident.is_being_restored(cx)
    {
        return None;
    }
    let (account, name, shard) = (account.clone(), config.name.clone(), cx.world.host.shard());
    let wants_info = query.depth >= Depth::Streams && from == 0;
    let info = wants_info.then(|| resident.listed(cx)).flatten().map(Box::new);
    let is_dormant = resident.served().is_none();
    let stream = resident.served().filter(|_| query.depth >= Depth::Consumers);
    let infos = stream.map(|it| it.consumers.infos(from, SLICE_COST / INFO_COST, &it.facts, cx));
    let (consumers, next) = infos.unwrap_or_default();
    let is_leading = cx.groups.is_leading(resident.key);
    let shard = shard.index();
    Some((StreamReport { account, name, shard, is_dormant, is_leading, info, consumers }, next))
}
