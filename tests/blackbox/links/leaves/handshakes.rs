//! What each end makes of a peer that is early, late, lost or out of date.

use super::*;
use crate::support::{assert_contains, assert_fields};

fn on_both_hubs(settings: &str, test: impl Fn(&Server, &Port)) {
    for kind in BOTH {
        eprintln!("=== {kind:?}");
        let port = Port::reserve();
        let cluster = r#"cluster {name: home, listen: "127.0.0.1:-1"}"#;
        let config = format!("{}{}{cluster}", account(""), accepting(&port, settings));
        test(&named(kind, "hub", &config), &port);
    }
}

#[test]
fn a_hub_greets_and_then_names_the_account() {
    on_both_hubs("", |hub, port| {
        let Puppet { line, terms } = Puppet::spoke(port, json!({}));
        let common = json!({
            "server_name": "hub", "cluster": "home", "leafnode_urls": [port.address],
            "auth_required": true, "headers": true, "info_on_connect": true,
        });
        assert_fields(&line.info, common.clone());
        assert_fields(&line.info, json!({"compression": "s2_auto", "connect_info": null}));
        assert!(line.info["nonce"].is_string() && line.info["client_id"].as_u64() > Some(0));
        assert_fields(&terms, common);
        assert_fields(&terms, json!({"remote_account": "A", "nonce": null}));
        let report = json!({"name": "puppet", "account": "A", "is_spoke": false});
        assert_fields(&hub.expect_leaves(1)["leafs"][0], report);
    });
}

#[test]
fn a_hub_says_why_it_turns_a_peer_away() {
    on_both_hubs("min_version: \"2.10.0\"", |hub, port| {
        for (fields, error) in [
            (json!({"pass": "wrong"}), "Authorization Violation"),
            (json!({"user": "", "pass": ""}), "Authorization Violation"),
            (json!({"lang": "go"}), "attempted to connect to leaf node port"),
            (json!({"cluster": "home"}), "remote leafnode has same cluster name"),
            (json!({"cluster": "a b"}), "cluster name cannot contain spaces"),
            (
                json!({"version": "2.9.25"}),
                "connection rejected since minimum version required is \"2.10.0\"",
            ),
        ] {
            let mut line = Connection::open(port.address);
            line.send(Puppet::connect(fields));
            Puppet { line, terms: Value::Null }.expect_thrown_out(error);
        }
        hub.expect_leaves(0);
    });
}

#[test]
fn a_hub_takes_nothing_out_of_turn() {
    let port = Port::reserve();
    let hub = named(MIDGE, "hub", &(account("") + &accepting(&port, "")));
    let mut watcher = user(&hub, "ann");
    watcher.send("SUB > 1\r\n").sync();
    let connect = Puppet::connect(json!({}));
    for input in [
        "LS+ a\r\n",
        "LS- a\r\n",
        "LMSG a 0\r\n\r\n",
        "-ERR 'Loop detected'\r\n",
        "INFO {}\r\nINFO {}\r\n",
        "INFO {\"compression\": \"zip\"}\r\n",
        "CONNECT {\"is_hub\": 1}\r\n",
        "CONNECT [\r\n",
        &connect.repeat(2),
        &Puppet::connect(json!({"name": "two\nlines"})),
        &(Puppet::connect(json!({"pass": "wrong"})) + "LMSG a 0\r\n\r\n"),
        &(connect.clone() + "PUB a 0\r\n\r\n"),
        &(connect.clone() + "RMSG B a 0\r\n\r\n"),
    ] {
        eprintln!("{input:?}");
        Connection::open(port.address).send(input).expect_close_after_backlog();
    }
    watcher.sync();
    hub.expect_leaves(0);
}

#[test]
fn a_hub_does_not_wait_long_for_a_connect() {
    on_both_hubs("authorization {timeout: 0.05}", |_, port| {
        Connection::open(port.address).expect_error("Authentication Timeout").expect_close();
    });
}

#[test]
fn a_new_link_replaces_the_last_from_the_same_server_and_account() {
    on_both_hubs("", |hub, port| {
        let mut old = Puppet::spoke(port, json!({}));
        let mut others =
            [json!({"remote_account": "B"}), json!({"cluster": "C"}), json!({"name": "D"})]
                .map(|fields| Puppet::spoke(port, fields));
        let mut new = Puppet::spoke(port, json!({}));
        old.expect_thrown_out("Duplicate Remote LeafNode Connection");
        hub.expect_leaves(4);
        others.iter_mut().chain([&mut new]).for_each(|leaf| drop(leaf.sync()));
    });
}

#[test]
fn a_spoke_says_who_it_is_and_tells_no_interest_before_its_welcome() {
    for kind in BOTH {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let target = format!("me:pw@{}", listener.local_addr().unwrap());
        let settings = "deny_imports: [a], hub: true, request_isolation: true";
        let _spoke = named(kind, "edge", &dialling(target, settings));
        let mut hub = Puppet::hub(&listener);
        let expected = json!({
            "name": "edge", "cluster": "edge", "user": "me", "pass": "pw", "remote_account": "$G",
            "deny_pub": ["a"], "is_hub": true, "isolate": true, "headers": true, "lang": null,
        });
        assert_fields(&hub.terms, expected);
        assert_eq!(hub.sync(), [""; 0]);
        hub.line.send("INFO {\"connect_info\": true}\r\n");
        while !hub.line.next().starts_with(b"LS+ $LDS.") {}
    }
}

#[test]
fn a_spoke_takes_nothing_out_of_turn() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let spoke = named(MIDGE, "edge", &dialling(listener.local_addr().unwrap(), ""));
    for input in ["LS+ a\r\n", "LMSG a 0\r\n\r\n", "CONNECT {}\r\n", "INFO 7\r\n"] {
        Puppet::answer(&listener).send(input).expect_close_after_backlog();
        Puppet::hub(&listener).line.send(input).expect_close_after_backlog();
    }
    spoke.expect_leaves(0);
}

#[test]
fn a_spoke_gives_up_on_a_silent_hub_and_dials_again() {
    for kind in BOTH {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let config = dialling(listener.local_addr().unwrap(), "").replace("60s", "50ms");
        let _spoke = named(kind, "edge", &config);
        Puppet::answer(&listener).expect_close();
        Puppet::answer(&listener);
    }
}

#[test]
fn a_spoke_knows_a_client_port_and_why_a_hub_refuses_it() {
    on_every_pair(|hub, spoke| {
        let (port, strict) = (Port::reserve(), Port::reserve());
        let cluster = r#"cluster {name: twin, listen: "127.0.0.1:-1"}"#;
        let first = named(hub, "hub", &(accepting(&port, "") + cluster));
        let _second = named(hub, "strict", &accepting(&strict, "min_version: \"9.0.0\""));
        let all = remotes(&[first.address, port.address, strict.address].map(|it| remote(it, "")));
        let spoke = named(spoke, "twin", &format!("leafnodes {{{all}}}"));
        spoke.expect_log("attempted to connect to wrong port");
        assert_contains(&spoke.expect_log("same cluster name error"), "reconnect for 30s");
        assert_contains(&spoke.expect_log("minimum version requirement"), "reconnect for 5s");
    });
}
