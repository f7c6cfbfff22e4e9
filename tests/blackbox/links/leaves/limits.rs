//! How much a leaf may send, and make its hub hold.

use super::*;
use crate::support::mint::Key;
use crate::support::{Launch, assert_contains};

/// A hub in operator mode, and the creds file of a user with these claims.
pub(super) fn operator_hub(kind: Kind, port: &Port, nats: Value) -> (Server, String, String, Key) {
    let (operator, account, user) = (Key::operator(), Key::account(), Key::user());
    let config = format!(
        "operator: {}\nresolver: MEMORY\nresolver_preload {{{}: {}}}\n{}",
        operator.issue("operator", &operator, json!({})),
        account.public,
        operator.issue("account", &account, json!({})),
        accepting(port, ""),
    );
    let jwt = account.issue("user", &user, json!({"nats": nats}));
    (Launch::of(kind).config(&config).monitored().start(), account.public, jwt, user)
}

fn log_in(port: &Port, jwt: &str, key: &Key) -> Puppet {
    let mut line = Connection::open(port.address);
    line.send(Puppet::connect(key.login(jwt, &line)));
    Puppet { terms: line.expect_info(), line }
}

#[test]
fn a_users_limits_hold_for_its_leaf() {
    for kind in BOTH {
        let port = Port::reserve();
        let (hub, _, jwt, key) = operator_hub(kind, &port, json!({"subs": 2, "payload": 4}));
        let mut leaf = log_in(&port, &jwt, &key);
        leaf.line.send("LS+ a\r\nLS+ b\r\nLS+ c\r\nLS- a\r\nLS+ d\r\nLMSG a 4\r\nfour\r\n");
        let errors: Vec<_> = leaf.sync().into_iter().filter(|it| it.starts_with("-ERR")).collect();
        assert_eq!(errors, ["-ERR 'maximum subscriptions exceeded'"]);
        assert_eq!(heard(&hub), ["b", "d"]);
        leaf.line.send("LMSG a 5\r\nfive!\r\n");
        leaf.expect_thrown_out("Maximum Payload Violation");
    }
}

#[test]
fn the_servers_limits_hold_for_a_leaf() {
    for kind in BOTH {
        let port = Port::reserve();
        let config = accepting(&port, "") + "max_subscriptions: 1\nmax_payload: 4";
        let hub = named(kind, "hub", &config);
        let mut leaf = Puppet::spoke(&port, json!({}));
        leaf.line.send("LS+ a..b\r\nLS+ a\r\nLS+ b\r\n");
        let lines = leaf.until("-ERR 'maximum subscriptions exceeded'");
        assert_contains(&lines.concat(), "-ERR 'Invalid Subscription'");
        assert_eq!(heard(&hub), ["a"]);
        leaf.line.send("LMSG a 5\r\nfive!\r\n");
        leaf.expect_thrown_out("Maximum Payload Violation");
    }
}

#[test]
fn the_deepest_pattern_that_fits_a_line_does_a_hub_no_harm() {
    let port = Port::reserve();
    let hub = named(Kind::Midge(2), "hub", &accepting(&port, ""));
    let mut leaf = Puppet::spoke(&port, json!({}));
    let stem = "a.".repeat(30_000);
    leaf.line.send(format!("LS+ {stem}*\r\nLMSG {stem}z 0\r\n\r\n"));
    leaf.sync();
    drop(leaf);
    hub.expect_leaves(0);
    hub.expect_serving();
}
