//! An operator's day with `nats auth` and with `nsc`.

use std::fs;

use tempfile::TempDir;

use super::*;
use crate::support::{Finished, Launch, Process, assert_contains, isolated, tool};

/// The tools' home, where they keep their keys.
struct Desk(TempDir);

impl Desk {
    fn run(&self, name: &'static str, args: &str) -> Finished {
        Process::spawn(isolated(tool(name), self.0.path()).args(args.split(' '))).wait()
    }

    #[track_caller]
    fn must(&self, name: &'static str, args: &str) -> String {
        self.run(name, args).expect_success().output
    }

    fn publish(&self, server: &Server, creds: &str) -> Finished {
        self.run(
            "nats",
            &format!("--server {} --timeout=60s --creds {creds} pub a b", server.url()),
        )
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }
}

const REFUSED: &[&str] = &["Authorization Violation"];

#[test]
fn nats_auth_pushes_queries_and_revokes() {
    for kind in BOTH {
        let desk = Desk(TempDir::new().unwrap());
        for args in [
            "operator add O",
            "user add admin SYSTEM --defaults --credential admin.creds",
            "account add APP --defaults",
            "user add ann APP --defaults --credential ann.creds",
            "user add bob APP --defaults --credential bob.creds",
        ] {
            desk.must("nats", &format!("auth {args}"));
        }
        let config =
            format!("operator: {}\n{PATIENT}\n{FULL}", desk.read("nats/nsc/stores/O/O.jwt"));
        let server = Launch::of(kind).config(&config).start();
        let admin = |args: &str| {
            desk.must(
                "nats",
                &format!("--server {} --creds admin.creds auth account {args}", server.url()),
            )
        };
        assert_contains(&admin("push SYSTEM"), "Success 1 Failed 0");
        desk.publish(&server, "ann.creds").expect_failure(REFUSED);
        assert_contains(&admin("push APP"), "Success 1 Failed 0");
        desk.publish(&server, "ann.creds").expect_success();
        assert_contains(&admin("query APP"), "Name: APP");

        desk.must("nats", "auth user rm ann APP --revoke --force");
        assert_contains(&admin("push APP"), "Success 1 Failed 0");
        desk.publish(&server, "ann.creds").expect_failure(REFUSED);
        desk.publish(&server, "bob.creds").expect_success();
    }
}

#[test]
fn nsc_configures_pushes_and_prunes() {
    for kind in BOTH {
        let desk = Desk(TempDir::new().unwrap());
        for args in [
            "add operator O --sys --generate-signing-key",
            "add account APP",
            "add user ann",
            "generate creds --name ann --output-file ann.creds",
            "generate config --nats-resolver --config-file server.conf",
        ] {
            desk.must("nsc", args);
        }
        let config = desk.read("server.conf").replace("allow_delete: false", "allow_delete: true");
        // The server asks its peers about an unknown account, and the CLI waits only 2 s to connect.
        let config = config.replace(r#"timeout: "1.9s""#, r#"timeout: "0.1s""#);
        let server = Launch::of(kind).config(&config).start();
        desk.must("nsc", &format!("edit operator --account-jwt-server-url {}", server.url()));
        desk.publish(&server, "ann.creds").expect_failure(REFUSED);
        assert_contains(&desk.must("nsc", "push --all --timeout 3"), "jwt updated");
        desk.publish(&server, "ann.creds").expect_success();

        desk.must("nsc", "delete account APP --force");
        assert_contains(&desk.must("nsc", "push --prune --timeout 3"), "deleted 1 accounts");
        desk.publish(&server, "ann.creds").expect_failure(REFUSED);
    }
}
