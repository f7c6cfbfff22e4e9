//! The commands of the migration guide, in its order.

use serde_json::json;

use super::sample::assert_alike;
use super::{Api, ENABLED, midge};
use crate::support::{Kind, Launch, Process, Server, isolated, tool};

const GUIDE: &str = include_str!("../../../../docs/migration.md");

/// The lines of its three examples.
fn examples() -> [Vec<String>; 3] {
    let blocks = GUIDE.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let localised = |line: &str| {
        line.replace("/var/lib/nats", "store").replace("/var/lib/", "").replace("ORDERS", "LOG")
    };
    let examples: Vec<_> = blocks.map(|block| block.lines().map(localised).collect()).collect();
    examples.try_into().unwrap()
}

#[track_caller]
fn run(line: &str, folder: &Launch) {
    let (program, args) = line.split_once(' ').unwrap();
    let program = if program == "nats" { tool("nats") } else { env!("CARGO_BIN_EXE_midge").into() };
    let mut command = isolated(program, &folder.path(""));
    command.env("NATS_TIMEOUT", "60s").args(args.split(' '));
    Process::spawn(&mut command).wait().expect_success();
}

#[test]
fn a_store_is_imported() {
    let old = Launch::of(Kind::NatsServer).config(ENABLED).start();
    let mut api = Api::of(&old);
    api.fill(json!({}));
    let portraits = api.portraits();

    let (folder, [mut lines, ..]) = (old.end(libc::SIGTERM, Kind::Midge(1)), examples());
    let start = lines.pop().unwrap();
    lines.iter().for_each(|line| run(line, &folder));
    Api::of(&folder.args(start.split(' ').skip(1)).start()).expect_moved(&portraits);
}

#[test]
fn an_account_moves_in_by_backups_and_a_stream_goes_back() {
    let (old, new) = (Launch::next_nats_server().config(ENABLED).start(), midge());
    let (folder, [_, there, back]) = (Launch::midge(), examples());
    let follow = |lines: Vec<String>| {
        for line in lines {
            let line = line.replace("old.example.com", &old.url());
            run(&line.replace("new.example.com", &new.url()), &folder);
        }
    };
    let [mut theirs, mut ours] = [&old, &new].map(|server: &Server| Api::of(server));
    theirs.fill(json!({}));
    follow(there);
    ours.expect_moved(&theirs.portraits());
    follow(back);
    assert_alike(&theirs.portrait("LOG"), &ours.portrait("LOG"));
}
