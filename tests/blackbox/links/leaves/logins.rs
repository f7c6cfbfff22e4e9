//! What a spoke offers to be let in.

use std::fs;

use super::limits::operator_hub;
use super::*;
use crate::support::Launch;
use crate::support::mint::Key;

#[test]
fn a_spoke_logs_in_by_password_token_or_key_and_no_log_shows_them() {
    let key = Key::user();
    on_every_pair(|hub, spoke| {
        for (users, login, settings) in [
            ("users: [{user: leaf, password: \"s3c:r@t\"}]".into(), "leaf:s3c%3Ar%40t@", "".into()),
            ("token: s3cret".into(), "s3cret@", String::new()),
            (format!("users: [{{nkey: {}}}]", key.public), "", format!("nkey: {}", key.seed())),
        ] {
            let port = Port::reserve();
            let config =
                format!("trace: true\nauthorization {{{users}}}\n{}", accepting(&port, ""));
            let linked = [
                (hub, named(hub, "hub", &config)),
                (spoke, {
                    let config = dialling(format!("{login}{port}"), &settings);
                    named(spoke, "spoke", &(config + "trace: true\ndebug: true"))
                }),
            ];
            for (kind, server) in &linked {
                server.expect_leaves(1);
                let is_shown = server.log().contains("s3c") || server.log().contains(&key.seed());
                assert!(matches!(kind, Kind::NatsServer) || !is_shown, "{}", server.log());
            }
        }
    });
}

#[test]
fn a_creds_file_is_read_again_for_each_attempt() {
    on_our_pairs(|hub, spoke| {
        let port = Port::reserve();
        let (hub, account, jwt, key) = operator_hub(hub, &port, json!({}));
        let creds = |seed: &str| {
            format!(
                "-----BEGIN NATS USER JWT-----\n{jwt}\n------END NATS USER JWT------\n\n\
                 -----BEGIN USER NKEY SEED-----\n{seed}\n------END USER NKEY SEED------\n"
            )
        };
        let launch = Launch::of(spoke).file("leaf.creds", creds(&Key::user().seed()));
        let spoke = launch.config(&dialling(&port, "credentials: leaf.creds")).start();
        spoke.expect_log("Authorization Violation");
        fs::write(spoke.path("next.creds"), creds(&key.seed())).unwrap();
        fs::rename(spoke.path("next.creds"), spoke.path("leaf.creds")).unwrap();
        assert_eq!(hub.expect_leaves(1)["leafs"][0]["account"], account);
    });
}
