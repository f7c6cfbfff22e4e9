//! The figures of JetStream, and of this server's streams, consumers and Raft groups.

use midge_raft::Status;

use super::text::{Text, labels};
use crate::jetstream::report::{GroupReport, Report, ServerReport};
use crate::monitor::picture::{Picture, Purpose};

pub fn write(text: &mut Text, picture: &Picture, limit: usize) {
    let Some(server) = &picture.jetstream.server else { return };
    write_totals(text, &picture.jetstream, server);
    write_streams(text, picture, limit);
    write_consumers(text, picture, limit);
    write_groups(text, picture, limit);
}

fn write_totals(text: &mut Text, report: &Report, server: &ServerReport) {
    let mut table = text.single(report.totals);
    table.add("midge_jetstream_streams", "Streams with a replica here.", |it| it.streams);
    table.add("midge_jetstream_consumers", "Their consumers.", |it| it.consumers);
    table.add("midge_jetstream_messages", "Their messages.", |it| it.messages);

    let mut table = text.single(server.usage.api);
    table.add("midge_jetstream_api_calls_total", "Calls to the API.", |it| it.total);
    table.add("midge_jetstream_api_errors_total", "Those that were refused.", |it| it.errors);

    let ServerReport { usage, reserved, limits, .. } = server;
    let mut table = text.table([
        (labels([("storage", "file")]), (usage.bytes.file, reserved.file, limits.file)),
        (labels([("storage", "memory")]), (usage.bytes.memory, reserved.memory, limits.memory)),
    ]);
    table.add("midge_jetstream_used_bytes", "What streams hold.", |it| it.0);
    table.add("midge_jetstream_reserved_bytes", "The sum of their max_bytes.", |it| it.1);
    table.add("midge_jetstream_limit_bytes", "What they may hold.", |it| it.2);
}

fn write_streams(text: &mut Text, picture: &Picture, limit: usize) {
    let streams = picture.streams().map(|(stream, info)| {
        (labels([("account", &stream.account), ("stream", &stream.name)]), (stream, info))
    });
    let mut table = text.limited("stream", limit, streams);
    table.add("midge_stream_leader", "Whether it is led here.", |it| u8::from(it.0.is_leading));
    table.add("midge_stream_messages", "Messages held.", |(_, it)| it.state.messages);
    table.add("midge_stream_bytes", "Their size.", |(_, it)| it.state.bytes);
    table.add("midge_stream_first_sequence", "The oldest's.", |(_, it)| it.state.first_seq);
    table.add("midge_stream_last_sequence", "The latest's.", |(_, it)| it.state.last_seq);
    table.add("midge_stream_subjects", "Their subjects.", |(_, it)| it.state.num_subjects);
    table.add("midge_stream_consumers", "Its consumers.", |(_, it)| it.state.consumer_count);
    table.add_some("midge_stream_limit_bytes", "Its max_bytes.", |(_, it)| {
        Some(it.config.max_bytes).filter(|&limit| limit > 0)
    });
    table.add_some("midge_stream_origin_lag_messages", "Yet to be copied.", |(stream, info)| {
        let origins = info.mirror.as_deref().into_iter().chain(&info.sources);
        origins.map(|it| it.lag).reduce(u64::saturating_add).filter(|_| stream.is_leading)
    });
}

fn write_consumers(text: &mut Text, picture: &Picture, limit: usize) {
    let durable = picture.consumers().filter(|(_, it)| !it.config.durable_name.is_empty());
    let consumers = durable.map(|(stream, it)| {
        let names =
            [("account", &*stream.account), ("stream", &stream.name), ("consumer", &it.name)];
        (labels(names), it)
    });
    let mut table = text.limited("consumer", limit, consumers);
    table.add("midge_consumer_leader", "Whether it is led here.", |it| u8::from(picture.leads(it)));
    table.add("midge_consumer_pending_messages", "Yet to be delivered.", |it| it.num_pending);
    table.add("midge_consumer_ack_pending_messages", "Awaiting an ack.", |it| it.num_ack_pending);
    table.add_some("midge_consumer_ack_pending_limit", "Its max_ack_pending.", |it| {
        Some(it.config.max_ack_pending).filter(|&limit| limit > 0)
    });
    table.add("midge_consumer_redelivered_messages", "Sent again.", |it| it.num_redelivered);
    table.add("midge_consumer_waiting_pulls", "Requests that wait.", |it| it.num_waiting);
    table.add("midge_consumer_deliveries_total", "Deliveries.", |it| it.delivered.consumer_seq);
    table.add("midge_consumer_ack_floor_sequence", "In the stream.", |it| it.ack_floor.stream_seq);
}

fn write_groups(text: &mut Text, picture: &Picture, limit: usize) {
    let groups = picture.groups().into_iter().filter_map(|(purpose, group)| {
        // The metadata's empty names sort first, so it outlasts the limit.
        let (account, stream, consumer) = match purpose {
            Purpose::Metadata => ("", "", ""),
            Purpose::Stream(stream) => (&*stream.account, &*stream.name, ""),
            Purpose::Consumer(_, it) if it.config.durable_name.is_empty() => return None,
            Purpose::Consumer(stream, it) => (&*stream.account, &*stream.name, &*it.name),
        };
        Some((labels([("account", account), ("stream", stream), ("consumer", consumer)]), group))
    });
    let mut table = text.limited("group", limit, groups);
    table.add("midge_raft_leader", "Whether it is led here.", |it| u8::from(it.is_leading()));
    table.add("midge_raft_has_leader", "Whether it is led.", |it| u8::from(it.leader.is_some()));
    table.add("midge_raft_elections_total", "Elections seen won.", |it| it.elections.count);
    table.add_some("midge_raft_follower_lag_entries", "Of the furthest behind.", |it| {
        it.status.as_ref()?.peers.iter().map(|peer| peer.lag).max()
    });
    let mut of_status = |name, help, figure: fn(&Status) -> u64| {
        table.add_some(name, help, |it: &&GroupReport| it.status.as_ref().map(figure));
    };
    of_status("midge_raft_current", "Whether this replica keeps up.", |it| it.is_current.into());
    of_status("midge_raft_term", "Its term.", |it| it.term);
    of_status("midge_raft_commit_index", "The last entry committed.", |it| it.commit);
    of_status("midge_raft_applied_index", "The last entry applied.", |it| it.applied.index);
}
