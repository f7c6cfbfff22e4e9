//! How many shards there are, where they run, and which one gets a connection.

use std::io::Write;
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use crate::support::{Confinement, Kind, Launch, Server, allowed_cpus, eventually};

/// The last CPUs that may be used, up to two: no more than a cgroup's quota allows.
fn some_cpus() -> Vec<usize> {
    let count = thread::available_parallelism().unwrap().get().min(2);
    let allowed = allowed_cpus();
    allowed[allowed.len() - count..].to_vec()
}

fn confined_to(cpus: &[usize]) -> Launch {
    Launch::midge().confined(Confinement::Cpus(cpus.into())).monitored()
}

/// Checks both what the server says and what the kernel does.
#[track_caller]
fn assert_pinned(server: &Server, cpus: &[usize]) {
    assert_eq!(server.per_shard::<usize>("cpu"), cpus);
    assert_eq!(server.per_shard::<usize>("id"), Vec::from_iter(0..cpus.len()));
    for (id, cpu) in cpus.iter().enumerate() {
        assert_eq!(server.process.affinity_of(&format!("shard-{id}")), cpu.to_string());
    }
}

#[test]
fn the_default_is_a_pinned_shard_for_each_cpu_in_the_affinity_mask() {
    let cpus = some_cpus();
    for mask in [&cpus[..], &cpus[cpus.len() - 1..]] {
        assert_pinned(&confined_to(mask).start(), mask);
    }
}

#[test]
fn the_count_defaults_to_the_number_of_cpus_named() {
    let cpus = some_cpus();
    let last = cpus[cpus.len() - 1];
    let list = cpus.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
    assert_pinned(&confined_to(&cpus).args(["--cpus", &list]).start(), &cpus);
    assert_pinned(&confined_to(&cpus).args(["--cpus", &last.to_string()]).start(), &[last]);
    let range = format!("shards {{ cpus: \"{last}-{last}\" }}");
    assert_pinned(&confined_to(&cpus).config(&range).start(), &[last]);
}

#[test]
fn more_shards_than_cpus_share_them_in_rotation() {
    let cpus = some_cpus();
    let rotation: Vec<usize> = cpus.iter().copied().cycle().take(5).collect();
    assert_pinned(&confined_to(&cpus).config("shards { count: 5 }").start(), &rotation);
}

#[test]
fn flags_override_the_shards_block() {
    let cpus = some_cpus();
    let (first, last) = (cpus[0], cpus[cpus.len() - 1]);
    let launch = confined_to(&cpus).config(&format!("shards {{ count: 5, cpus: \"{first}\" }}"));
    let server = launch.args(["--shards", "2", "--cpus", &last.to_string()]).start();
    assert_pinned(&server, &[last, last]);
}

#[test]
fn unpinned_shards_keep_the_mask_of_the_process() {
    let server = confined_to(&some_cpus()).config("shards { count: 3, pin: false }").start();
    assert_eq!(server.per_shard::<Option<usize>>("cpu"), [None; 3]);
    for id in 0..3 {
        let mask = server.process.affinity_of(&format!("shard-{id}"));
        assert_eq!(mask, server.process.affinity_of("midge"));
    }
    server.expect_serving();
}

#[test]
fn unpinned_shards_stay_within_the_cpus_named() {
    let cpus = some_cpus();
    let last = cpus[cpus.len() - 1];
    let server =
        confined_to(&cpus).config(&format!("shards {{ cpus: {last}, pin: false }}")).start();
    assert_eq!(server.process.affinity_of("shard-0"), last.to_string());
}

#[test]
fn a_cpu_outside_the_mask_is_refused_by_number() {
    let cpu = allowed_cpus()[0];
    for forbidden in [cpu + 1, 1000] {
        let launch = confined_to(&[cpu]).args(["--cpus", &format!("{cpu},{forbidden}")]);
        launch.run().expect_failure(&[&format!("CPU {forbidden}")]);
    }
}

#[test]
fn senseless_shard_settings_are_refused() {
    for (flag, value) in [("shards", "0"), ("shards", "many"), ("cpus", "3-1"), ("cpus", "0,,1")] {
        Launch::midge().args([&format!("--{flag}"), value]).run().expect_failure(&[flag]);
    }
    for (key, value) in [("count", "-1"), ("cpus", "'x'"), ("pin", "3"), ("busy_poll", "'soon'")] {
        let launch = Launch::midge().config(&format!("shards {{\n  {key}: {value}\n}}"));
        launch.run().expect_failure(&["server.conf:2:", key]);
    }
}

#[test]
fn sixty_four_shards_all_reach_one_another() {
    let server = Launch::of(Kind::Midge(64)).monitored().start();
    let mut clients = server.clients::<64>();
    assert_eq!(server.per_shard::<usize>("connections"), [1; 64]);
    for client in &mut clients {
        client.send("SUB all 1\r\n").sync();
    }
    for client in &mut clients {
        client.publish("all", "");
    }
    for client in &mut clients {
        client.expect("MSG all 1 0\r\n\r\n".repeat(64)).sync();
    }
}

#[test]
fn a_connection_goes_to_the_shard_with_the_fewest() {
    let server = Launch::of(Kind::Midge(3)).monitored().start();
    let connections = || server.per_shard::<usize>("connections");
    // Monitoring connections, even ones that stay, weigh nothing.
    let _monitors = [(); 2].map(|()| {
        let mut monitor = TcpStream::connect(server.monitor_address()).unwrap();
        monitor.write_all(b"GET /healthz HTTP/1.1\r\n").unwrap();
        monitor
    });

    let mut clients = Vec::new();
    for expected in [[1, 0, 0], [1, 1, 0], [1, 1, 1], [2, 1, 1], [2, 2, 1], [2, 2, 2]] {
        clients.push(server.client());
        assert_eq!(connections(), expected);
    }
    clients.remove(4);
    clients.remove(1);
    eventually("shard 1 to be empty", || connections() == [2, 0, 2]);
    for expected in [[2, 1, 2], [2, 2, 2], [3, 2, 2]] {
        clients.push(server.client());
        assert_eq!(connections(), expected);
    }
}

#[test]
fn a_burst_of_connections_is_spread_evenly() {
    let server = Launch::of(Kind::Midge(4)).monitored().start();
    let _sockets = [(); 100].map(|()| TcpStream::connect(server.address).unwrap());
    server.expect_count("connections", 100);
    assert_eq!(server.per_shard::<usize>("connections"), [25; 4]);
}

#[test]
fn an_idle_server_sleeps() {
    for config in ["shards { count: 3 }", "shards { count: 3, busy_poll: '200us' }"] {
        let server = Launch::midge().config(config).monitored().start();
        let _clients = server.clients::<3>();
        server.expect_serving();
        let turns = || server.per_shard::<u64>("turns").iter().sum::<u64>();
        let before = turns();
        let spent = server.process.cpu_time_during(Duration::from_millis(500));
        assert!(spent <= Duration::from_millis(50), "{config}: spent {spent:?}");
        let taken = turns() - before;
        assert!(taken < 100, "{config}: took {taken} turns");
    }
}

#[test]
fn busy_poll_spins_after_work() {
    let server = Launch::midge().config("shards { count: 1, busy_poll: '500ms' }").start();
    let mut client = server.client();
    eventually("the shard to be seen spinning", || {
        client.sync();
        server.process.cpu_time_during(Duration::from_millis(400)) >= Duration::from_millis(40)
    });
    server.expect_serving();
}
