//! Servers that are short of descriptors, of locked memory, or of io_uring itself.

use std::fs;
use std::net::TcpStream;
use std::time::Duration;

use crate::support::{Confinement, Kind, Launch, MIB, eventually, pattern};

#[test]
fn running_out_of_descriptors_neither_spins_nor_kills() {
    const MOST: usize = 64;
    let launch = Launch::of(Kind::Midge(2)).confined(Confinement::Descriptors(MOST as u64));
    let server = launch.monitored().start();
    let [mut reader, mut writer] = server.clients();
    reader.send("SUB a 1\r\n").sync();

    let crowd = [(); MOST + 20].map(|()| TcpStream::connect(server.address).unwrap());
    server.expect_log("oo many open files");
    let monitor = TcpStream::connect(server.monitor_address()).unwrap();
    let spent = server.process.cpu_time_during(Duration::from_secs(1));
    assert!(spent <= Duration::from_millis(100), "spent {spent:?}");
    assert!(server.log().lines().count() < 100, "the log is flooded");
    writer.publish("a", "still");
    reader.expect("MSG a 1 5\r\nstill\r\n");

    drop((crowd, monitor));
    server.expect_serving();
    server.expect_count("connections", 2);
}

#[test]
fn closed_connections_give_their_descriptors_back() {
    let server = Launch::of(Kind::Midge(3)).start();
    let open = || fs::read_dir(format!("/proc/{}/fd", server.process.pid())).unwrap().count();
    let before = open();
    for _ in 0..50 {
        server.client().reset();
        server.client().send("PUB a 9\r\nhalf");
        server.client().send("OOPS\r\n").expect_close_after_backlog();
        drop(TcpStream::connect(server.address).unwrap());
    }
    eventually("the descriptors to be closed", || open() <= before);
}

#[test]
fn too_few_descriptors_to_start_is_an_error() {
    let launch = Launch::of(Kind::Midge(16)).confined(Confinement::Descriptors(16));
    launch.run().expect_failure(&["[FTL]", "open files"]);
}

#[test]
fn without_io_uring_the_cause_is_named() {
    // Container runtimes answer a blocked call with either.
    for errno in [libc::EPERM, libc::ENOSYS] {
        let run = Launch::midge().confined(Confinement::IoUringFails(errno)).run();
        let output = run.expect_failure(&["[FTL]", "seccomp", "allow io_uring_setup"]).output;
        assert!(!output.contains("Server is ready"), "{output}");
    }
}

#[test]
fn without_locked_memory_the_cause_and_the_cure_are_named() {
    let launch = Launch::midge().unprivileged().confined(Confinement::LockedMemory(0));
    launch.run().expect_failure(&["[FTL]", "locked memory", "ulimit -l"]);
}

#[test]
fn an_ordinary_user_serves_within_the_usual_locked_memory() {
    for shards in [2, 64] {
        let launch = Launch::of(Kind::Midge(shards)).unprivileged();
        let server = launch.confined(Confinement::LockedMemory(8 * MIB as u64)).start();
        let [mut writer, mut readers @ ..] = server.clients::<64>();
        for reader in &mut readers {
            reader.send("SUB a 1\r\n").sync();
        }
        let payload = pattern(MIB / 8);
        writer.publish("a", &payload);
        for reader in &mut readers {
            assert!(reader.message().payload == payload);
        }
    }
}
