//! The figures of links: for each kind, and for each peer.

use std::collections::BTreeMap;

use super::text::{Labels, Text, labels};
use crate::links::exchange::Tally;
use crate::links::report::LinkReport;
use crate::monitor::picture::{LINK_KINDS, Picture, kind_name, peer_name};

pub fn write(text: &mut Text, picture: &Picture, limit: usize) {
    let mut table = text.table(LINK_KINDS.map(|kind| (labels([("kind", kind_name(kind))]), kind)));
    let mut by_kind = |name, help, count: fn(&Tally) -> u64| {
        table.add(name, help, |&kind| picture.sum(|shard| count(&shard.links[kind as usize])));
    };
    by_kind("midge_links", "Connections with other servers.", |it| it.count as u64);
    by_kind("midge_link_received_messages_total", "From links.", |it| it.inbound.msgs);
    by_kind("midge_link_received_bytes_total", "From links.", |it| it.inbound.bytes);
    by_kind("midge_link_sent_messages_total", "To links.", |it| it.outbound.msgs);
    by_kind("midge_link_sent_bytes_total", "To links.", |it| it.outbound.bytes);
    by_kind("midge_link_slow_consumers_total", "Links found too slow.", |it| it.slow_consumers);

    let mut peers = BTreeMap::<Labels, Vec<&LinkReport>>::new();
    for (kind, link) in &picture.links {
        let peer =
            [("kind", kind_name(*kind)), ("peer", peer_name(link)), ("account", &link.account)];
        peers.entry(labels(peer)).or_default().push(link);
    }
    let mut table = text.limited("peer", limit, peers);
    table.add_some("midge_peer_round_trip_seconds", "The longest of its connections'.", |links| {
        let longest = links.iter().map(|link| link.round_trip).max()?;
        (!longest.is_zero()).then_some(longest.as_secs_f64())
    });
    let mut by_peer = |name, help, count: fn(&LinkReport) -> u64| {
        table.add(name, help, |links| links.iter().map(|link| count(link)).sum::<u64>());
    };
    by_peer("midge_peer_links", "Connections with it.", |_| 1);
    by_peer("midge_peer_pending_bytes", "Their unsent output.", |it| it.pending_bytes as u64);
    by_peer("midge_peer_received_messages_total", "From it.", |it| it.inbound.msgs);
    by_peer("midge_peer_received_bytes_total", "From it.", |it| it.inbound.bytes);
    by_peer("midge_peer_sent_messages_total", "To it.", |it| it.outbound.msgs);
    by_peer("midge_peer_sent_bytes_total", "To it.", |it| it.outbound.bytes);
}
