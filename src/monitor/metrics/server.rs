//! The figures of the process, the server, its shards and its accounts.

use super::text::{Text, labels};
use crate::client::report::Counters;
use crate::identity::{MIDGE_VERSION, NATS_VERSION};
use crate::monitor::AccountStat;
use crate::monitor::picture::Picture;

pub fn write(text: &mut Text, picture: &Picture) {
    let identity = &picture.current.identity;
    let info = labels([
        ("server_name", &identity.name),
        ("server_id", &identity.id),
        ("cluster", &picture.view.mesh.cluster),
        ("version", MIDGE_VERSION),
        ("nats_version", NATS_VERSION),
    ]);
    text.table([(info, 1)]).add("midge_server_info", "Who this server is.", |one| *one);

    let mut table = text.single(picture);
    table.add("process_start_time_seconds", "When it started.", |it| it.start.as_second());
    table.add("process_cpu_seconds_total", "CPU time used.", |it| it.usage.cpu_time.as_secs_f64());
    table.add("process_resident_memory_bytes", "Memory in use.", |it| it.usage.resident_bytes);
    table.add_some("process_open_fds", "Open descriptors.", |it| Some(it.descriptors?.open));
    table.add_some("process_max_fds", "Their limit.", |it| Some(it.descriptors?.limit));

    table.add("midge_connections", "Clients connected.", |it| it.sum(|shard| shard.connections));
    table.add("midge_subscriptions", "Their subscriptions.", |it| it.sum(|it| it.subscriptions));
    table.add("midge_pending_bytes", "Their unsent output.", |it| it.sum(|it| it.pending_bytes));
    table.add("midge_connections_limit", "max_connections.", |it| it.limits().max_connections);
    table.add("midge_pending_limit_bytes", "max_pending.", |it| it.limits().max_pending);
    table.add("midge_no_interest_messages_total", "Publishes that nobody wanted.", |it| {
        it.unheard_total()
    });

    let mut total = |name, help, count: fn(&Counters) -> u64| {
        table.add(name, help, |it| it.sum(|shard| count(&shard.counters)));
    };
    total("midge_accepted_connections_total", "Clients accepted.", |it| it.total_connections);
    total("midge_received_messages_total", "Messages from clients and links.", |it| it.in_msgs);
    total("midge_received_bytes_total", "Their payloads and headers.", |it| it.in_bytes);
    total("midge_sent_messages_total", "Messages to clients and links.", |it| it.out_msgs);
    total("midge_sent_bytes_total", "Their payloads and headers.", |it| it.out_bytes);
    total("midge_slow_consumers_total", "Connections found too slow.", |it| it.slow_consumers);
    total("midge_stale_connections_total", "Closes for missed pings.", |it| it.stale_connections);
    total("midge_stalls_total", "Times that a publisher was held back.", |it| it.stalled_clients);
}

pub fn write_shards(text: &mut Text, picture: &Picture) {
    let shards = picture.shards.iter().map(|it| (labels([("shard", &it.id.to_string())]), it));
    let mut table = text.table(shards);
    table.add("midge_shard_busy_seconds_total", "Time spent working.", |it| it.busy.as_secs_f64());
    table.add("midge_shard_connections", "Its clients.", |it| it.connections);
    table.add("midge_shard_subscriptions", "Their subscriptions.", |it| it.subscriptions);
    table.add("midge_shard_pending_bytes", "Their unsent output.", |it| it.pending_bytes);
    table.add("midge_shard_ring_bytes", "Credit in use towards other shards.", |it| it.ring_bytes);
    if picture.has_jetstream() {
        table.add_histogram("midge_disk_flush_seconds", "Flushes to the disk.", |it| it.flushes);
    }

    let mut total = |name, help, count: fn(&Counters) -> u64| {
        table.add(name, help, |shard| count(&shard.counters));
    };
    total("midge_shard_turns_total", "Turns of its loop.", |it| it.turns);
    total("midge_shard_received_messages_total", "From its connections.", |it| it.in_msgs);
    total("midge_shard_sent_messages_total", "To its connections.", |it| it.out_msgs);
    total("midge_shard_crossed_messages_total", "To other shards.", |it| it.cross_shard_out);
}

pub fn write_accounts(text: &mut Text, accounts: &[AccountStat], limit: usize) {
    let accounts = accounts.iter().map(|it| (labels([("account", &it.acc)]), it));
    let mut table = text.limited("account", limit, accounts);
    table.add("midge_account_connections", "Its clients.", |it| it.conns);
    table.add("midge_account_leafnodes", "Its leaf links.", |it| it.leafnodes);
    table.add("midge_account_subscriptions", "Its subscriptions.", |it| it.num_subscriptions);
    table.add("midge_account_received_messages_total", "From it.", |it| it.received.msgs);
    table.add("midge_account_received_bytes_total", "From it.", |it| it.received.bytes);
    table.add("midge_account_sent_messages_total", "To it.", |it| it.sent.msgs);
    table.add("midge_account_sent_bytes_total", "To it.", |it| it.sent.bytes);
    table.add("midge_account_slow_consumers_total", "Found too slow.", |it| it.slow_consumers);
}
