//! `midge doctor`.

use std::fs;

use crate::support::{Confinement, Finished, Launch, allowed_cpus, assert_contains};

fn doctor(args: &[&str]) -> Launch {
    Launch::midge().without_address().args(["doctor"]).args(args.iter().copied())
}

/// Its grade and its text.
#[track_caller]
fn finding<'a>(report: &'a Finished, topic: &str) -> (&'a str, &'a str) {
    let mut lines = report.stdout.lines().filter_map(|line| line.split_once(' '));
    let found = lines.find_map(|(grade, rest)| Some((grade, rest.trim().strip_prefix(topic)?)));
    found.unwrap_or_else(|| panic!("no {topic} in:\n{}", report.output))
}

#[test]
fn it_measures_the_store_leaves_nothing_and_proposes_shards_that_start() {
    let store = tempfile::tempdir().unwrap();
    let cpu = *allowed_cpus().last().unwrap();
    for cpus in [allowed_cpus(), vec![cpu]] {
        let directory = store.path().join("not/yet");
        let launch = doctor(&["-sd", directory.to_str().unwrap()]);
        let report = launch.confined(Confinement::Cpus(cpus.clone())).run().expect_success();
        let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
        assert_contains(finding(&report, "kernel").1, release.trim());
        assert_eq!(finding(&report, "io_uring").0, "ok");
        assert_contains(finding(&report, "CPUs").1, &format!(" {} allowed", cpus.len()));
        assert_contains(finding(&report, "store").1, store.path().to_str().unwrap());
        assert_contains(finding(&report, "flush").1, "median");
        assert_eq!(fs::read_dir(&store).unwrap().count(), 0);

        let block = report.stdout.lines().last().unwrap();
        assert!(block.starts_with("shards { "), "{block}");
        let launch = Launch::midge().confined(Confinement::Cpus(cpus.clone()));
        let server = launch.config(block).monitored().start();
        server.expect_serving();
        if cpus == [cpu] {
            assert_eq!(server.per_shard::<usize>("cpu"), [cpu]);
        }
    }
}

#[test]
fn what_would_stop_a_server_fails_and_what_would_hamper_it_draws_a_warning() {
    let report = doctor(&["-sd", "store"]).confined(Confinement::IoUringFails(libc::EPERM)).run();
    let (grade, text) = finding(&report, "io_uring");
    assert_eq!((grade, report.status.code()), ("FAIL", Some(1)));
    assert_contains(text, "seccomp");

    let report = doctor(&["-sd", "store", "--cpus", "8000"]).run();
    assert_eq!((finding(&report, "io_uring").0, report.status.code()), ("FAIL", Some(1)));
    let report = doctor(&["-sd", "file/store"]).file("file", "").run();
    assert_eq!((finding(&report, "store").0, report.status.code()), ("FAIL", Some(1)));

    let tmpfs = Confinement::Mount { kind: c"tmpfs", folder: c"store", options: c"" };
    for (connections, grade) in [(100, "ok"), (5000, "warn")] {
        let launch = doctor(&["-sd", "store"]).config(&format!("max_connections: {connections}"));
        let launch = launch.confined(Confinement::Descriptors(2000)).confined(tmpfs.clone());
        let report = launch.run().expect_success();
        assert_eq!(finding(&report, "open files").0, grade);
        assert_eq!(finding(&report, "store").0, "warn");
    }
    let refused = doctor(&["--nonsense"]).run().expect_failure(&["--nonsense"]);
    assert_eq!(refused.status.code(), Some(2));
}
