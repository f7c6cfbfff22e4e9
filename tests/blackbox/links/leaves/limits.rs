//! How much a leaf may send, and make its hub hold.

use super::*;
use crate::reload::reload;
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

/// Has `near` make a trace event of some 3 KB, for a subscriber on `far`. Returns what came there of
/// that, and of a message of 1,000 bytes.
fn trace_across(near: &Server, far: &Server) -> Vec<String> {
    let (mut writer, mut crowd, mut reader) = (near.client(), near.client(), far.client());
    (0..30).for_each(|sid| _ = crowd.send(format!("SUB traced {sid}\r\n")));
    crowd.sync();
    reader.send("SUB event 1\r\nSUB full 2\r\n");
    settle(&mut writer, &mut reader);
    writer.send("HPUB traced 36 36\r\nNATS/1.0\r\nNats-Trace-Dest: event\r\n\r\n\r\n").sync();
    crowd.message();
    writer.publish("full", "x".repeat(1000));
    let mut subjects = arrived(&mut writer, &mut reader);
    subjects.sort();
    subjects
}

#[test]
fn a_message_that_the_peer_would_close_the_link_for_is_not_sent() {
    on_our_pairs(|hub_kind, spoke_kind| {
        let port = Port::reserve();
        let hub = named(hub_kind, "hub", &(accepting(&port, "") + "max_payload: 1000"));
        let spoke = named(spoke_kind, "spoke", &(dialling(&port, "") + "max_payload: 1000"));
        let link = link_id(&hub);
        for (kind, near, far) in [(hub_kind, &hub, &spoke), (spoke_kind, &spoke, &hub)] {
            // A nats-server that dials does not say what it takes.
            if kind != Kind::NatsServer && spoke_kind != Kind::NatsServer {
                assert_eq!(trace_across(near, far), ["full"]);
                near.expect_log("bytes on \"event\" is over max_payload, and is not sent");
            }
        }
        assert_eq!(link_id(&hub), link);
    });
}

#[test]
fn a_peer_with_a_higher_max_payload_gets_larger_messages() {
    let (port, ours) = (Port::reserve(), Kind::Midge(1));
    let hub = named(Kind::NatsServer, "hub", &accepting(&port, ""));
    let spoke = named(ours, "spoke", &(dialling(&port, "") + "max_payload: 1000"));
    assert_eq!(trace_across(&spoke, &hub), ["event", "full"]);

    for (kind, terms) in [(ours, ""), (ours, "compression: off"), (Kind::NatsServer, "")] {
        let port = Port::reserve();
        let hub = named(ours, "hub", &(accepting(&port, terms) + "max_payload: 1000"));
        let spoke = named(kind, "spoke", &dialling(&port, ""));
        assert_eq!(trace_across(&hub, &spoke), ["event", "full"]);
    }
}

#[test]
fn a_reload_of_max_payload_at_either_end_reaches_the_other() {
    for is_at_hub in [true, false] {
        let (port, ours) = (Port::reserve(), Kind::Midge(1));
        let config = |is_hub: bool, max: usize| match is_hub {
            true => format!("server_name: hub\n{}max_payload: {max}", accepting(&port, "")),
            false => format!("server_name: spoke\n{}max_payload: {max}", dialling(&port, "")),
        };
        let mut hub = start(ours, &config(true, 1000));
        let mut spoke = start(ours, &config(false, 1000));
        let link = link_id(&hub);
        let (near, far) = if is_at_hub { (&spoke, &mut hub) } else { (&hub, &mut spoke) };
        for (max, expected) in [(100_000, &["event", "full"][..]), (1000, &["full"])] {
            reload(far, &config(is_at_hub, max));
            assert_eq!(trace_across(near, far), expected, "with {max}, at the hub: {is_at_hub}");
        }
        assert_eq!(link_id(&hub), link);
    }
}
