//! What a leaf's user, and a remote's own denies, let across.

use super::*;
use crate::reload::reload;
use crate::support::assert_fields;

const PERMISSIONS: &str = r#"
    publish {allow: ["up.>", "_probe.>"], deny: ["up.secret"]}
    subscribe {allow: ["down.>", "jobs", "_probe.>"], deny: ["down.secret"]}
"#;
const SUBJECTS: [&str; 5] = ["up.a", "up.secret", "down.a", "down.secret", "other"];

#[test]
fn permissions_hold_under_wildcards_and_the_link_stays() {
    on_every_pair(|hub, spoke| {
        let port = Port::reserve();
        let hub = named(hub, "hub", &(account(PERMISSIONS) + &accepting(&port, "")));
        let spoke = named(spoke, "spoke", &dialling(format!("leaf:x@{port}"), ""));
        let link = link_id(&hub);
        for (mut writer, mut reader, expected) in [
            (user(&hub, "ann"), spoke.client(), "down.a"),
            (spoke.client(), user(&hub, "ann"), "up.a"),
        ] {
            reader.send("SUB *.* 1\r\nSUB > 2\r\nSUB other 3\r\n");
            reader.send("SUB up.secret 4\r\nSUB down.secret crew 5\r\n");
            assert_eq!(passed(&mut writer, &SUBJECTS, &mut reader), [expected; 2]);
        }
        let mut worker = spoke.client();
        worker.send("SUB jobs crew 1\r\n");
        assert_eq!(passed(&mut user(&hub, "ann"), &["jobs"], &mut worker), ["jobs"]);
        assert_eq!(link_id(&hub), link);
    });
}

#[test]
fn a_remotes_denies_hold_under_wildcards_and_keep_messages_off_the_link() {
    on_every_pair(|hub, spoke| {
        let port = Port::reserve();
        let relay = Relay::to(port.address);
        let hub = named(hub, "hub", &accepting(&port, "compression: off"));
        let denies = r#"deny_imports: ["down.secret", other], deny_exports: ["up.*"]"#;
        let spoke = named(spoke, "spoke", &dialling(&relay, denies));
        for (near, far, toward, expected) in [
            (&hub, &spoke, Toward::Dialler, ["up.a", "up.secret", "down.a"]),
            (&spoke, &hub, Toward::Acceptor, ["down.a", "down.secret", "other"]),
        ] {
            let mut reader = far.client();
            reader.send("SUB > 1\r\n");
            assert_eq!(passed(&mut near.client(), &SUBJECTS, &mut reader), expected);
            let record = relay.record(toward);
            let sent = SUBJECTS.into_iter().filter(|it| record.contains(&format!("LMSG {it} ")));
            assert!(sent.eq(expected));
        }
        assert_eq!(relay.dials(), 1);
    });
}

#[test]
fn a_hub_closes_a_leaf_that_breaks_what_it_was_told() {
    for kind in BOTH {
        let port = Port::reserve();
        let hub = named(kind, "hub", &(account(PERMISSIONS) + &accepting(&port, "")));
        let mut watcher = user(&hub, "ann");
        watcher.send("SUB > 1\r\n").sync();
        for (input, error) in [
            ("LS+ down.secret\r\n", "Subscription to \"down.secret\""),
            ("LS+ up.a\r\n", "Subscription to \"up.a\""),
            ("LMSG up.secret 0\r\n\r\n", "Publish to \"up.secret\""),
            ("LMSG down.a 0\r\n\r\n", "Publish to \"down.a\""),
        ] {
            let mut leaf = Puppet::spoke(&port, json!({}));
            let export = json!({"allow": ["up.>", "_probe.>"], "deny": ["up.secret"]});
            assert_fields(&leaf.terms, json!({"export": export}));
            assert_eq!(leaf.terms["import"]["deny"], json!(["down.secret"]));
            leaf.line
                .send("INFO {\"export\": {\"allow\": [\">\"]}, \"import\": {}}\r\n")
                .send(input);
            leaf.expect_thrown_out(&format!("Permissions Violation for {error}"));
        }
        watcher.sync();
    }
}

#[test]
fn no_subject_or_role_gets_a_leaf_past_its_permissions() {
    let port = Port::reserve();
    let hub = named(MIDGE, "hub", &(account(PERMISSIONS) + &accepting(&port, "")));
    let mut ann = user(&hub, "ann");
    ann.send("SUB > 1\r\nSUB hidden 2\r\nSUB up.last 3\r\n").sync();
    let mut leaf = Puppet::spoke(&port, json!({"is_hub": true}));
    assert!(!leaf.until("LS+ up.last").contains(&"LS+ hidden".into()));
    for line in [
        "up.secret",
        "up..secret",
        "_R_.a.b",
        "$JS.ACK.s.c.1.1.1.1.0",
        "$MQTT.msgs.a",
        "$LDS.a",
        "_GR_.aaaaaa.bbbbbb.up.secret",
        "up.a $JS.ACK.s.c.1.1.1.1.0@up.secret",
    ] {
        leaf.line.send(format!("LMSG {line} 0\r\n\r\n"));
    }
    leaf.line.send("LS+ >\r\nLS+ $LDS.a\r\nLS+ _GR_.>\r\nLS+ down.secret crew 1\r\n");
    leaf.sync();
    ann.sync().send("UNSUB 1\r\n");
    for subject in ["$LDS.a", "down.secret", "up.a", "down.last"] {
        ann.publish(subject, "");
    }
    assert!(!leaf.until("LMSG down.last 0").iter().any(|line| line.starts_with("LMSG")));
}

#[test]
fn a_leaf_names_a_stored_subject_that_it_may_not_publish_only_to_an_inbox() {
    let port = Port::reserve();
    let config = account(r#"publish: ["_INBOX.*", "kv.mine"]"#) + &accepting(&port, "");
    let hub = named(MIDGE, "hub", &config);
    let mut ann = user(&hub, "ann");
    ann.send("SUB > 1\r\n").sync();
    let mut leaf = Puppet::spoke(&port, json!({}));
    for (inbox, stored, seen) in
        [("_INBOX.a", "kv.yours", "kv.yours"), ("kv.mine", "kv.yours", "kv.mine")]
    {
        leaf.line.send(format!("LMSG {inbox} $JS.ACK.s.c.1.1.1.1.0@{stored} 0\r\n\r\n"));
        assert_eq!(ann.message().subject, seen);
    }
}

#[test]
fn a_spoke_drops_what_it_denies_whatever_the_hub_sends() {
    for kind in BOTH {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let spoke =
            named(kind, "edge", &dialling(listener.local_addr().unwrap(), "deny_imports: [a]"));
        let mut reader = spoke.client();
        reader.send("SUB * 1\r\n").sync();
        let mut hub = Puppet::hub(&listener);
        hub.line.send("INFO {\"connect_info\": true, \"import\": {\"deny\": [\"b\"]}}\r\n");
        hub.line.send("LMSG a 0\r\n\r\nLMSG b 0\r\n\r\nLMSG c 0\r\n\r\n");
        reader.expect("MSG c 1 0\r\n\r\n");
    }
}

#[test]
fn a_leaf_that_may_only_answer_does_so_once() {
    for spoke in BOTH {
        let port = Port::reserve();
        let config = account("allow_responses: true") + &accepting(&port, "");
        let hub = named(MIDGE, "hub", &config);
        let spoke = named(spoke, "spoke", &dialling(format!("leaf:x@{port}"), ""));
        let (mut asker, mut service) = (user(&hub, "ann"), spoke.client());
        settle(asker.send("SUB _INBOX.* 1\r\n"), service.send("SUB ask 1\r\n"));
        asker.send("PUB ask _INBOX.a 0\r\n\r\nPUB ask _INBOX.b 0\r\n\r\n");
        service.expect("MSG ask 1 _INBOX.a 0\r\n\r\nMSG ask 1 _INBOX.b 0\r\n\r\n");
        for inbox in ["_INBOX.c", "_INBOX.a", "_INBOX.a", "_INBOX.b"] {
            service.publish(inbox, "");
        }
        asker.expect("MSG _INBOX.a 1 0\r\n\r\nMSG _INBOX.b 1 0\r\n\r\n");
    }
}

#[test]
fn changed_permissions_reach_a_live_link() {
    for spoke in BOTH {
        let port = Port::reserve();
        let config = |denied| {
            let rules = format!("publish {{deny: [{denied}]}}, subscribe {{deny: [{denied}]}}");
            format!("server_name: hub\n{}{}", account(&rules), accepting(&port, ""))
        };
        let mut hub = start(MIDGE, &config("a"));
        let spoke = named(spoke, "spoke", &dialling(format!("leaf:x@{port}"), ""));
        let (mut up, mut down) = (user(&hub, "ann"), spoke.client());
        down.send("SUB a 1\r\nSUB b 2\r\n");
        let link = link_id(&hub);
        reload(&mut hub, &(config("a") + "max_payload: 1000"));
        assert_eq!(passed(&mut up, &["a", "b"], &mut down), ["b"]);
        assert_eq!(link_id(&hub), link);

        reload(&mut hub, &config("b"));
        eventually("the new interest", || heard(&hub) == ["a"]);
        assert_eq!(passed(&mut up, &["a", "b"], &mut down), ["a"]);

        reload(&mut hub, &config("b").replace("user: leaf", "user: other"));
        hub.expect_leaves(0);
    }
}

#[test]
fn only_a_hub_may_say_who_is_asking() {
    const REQUEST: &str =
        "HMSG ask inbox 42 42\r\nNATS/1.0\r\nNats-Request-Info: {\"acc\":1}\r\n\r\n\r\n";
    let (port, listener) = (Port::reserve(), TcpListener::bind("127.0.0.1:0").unwrap());
    let upward = remotes(&[remote(listener.local_addr().unwrap(), "")]);
    let middle = named(MIDGE, "middle", &accepting(&port, &upward));
    let mut service = middle.client();
    service.send("SUB ask 1\r\n").sync();
    let mut hub = Puppet::hub(&listener);
    hub.line.send("INFO {\"connect_info\": true}\r\n").send(REQUEST);
    assert_eq!(service.message().header("Nats-Request-Info"), "{\"acc\":1}");
    for is_hub in [false, true] {
        let mut leaf = Puppet::spoke(&port, json!({"is_hub": is_hub}));
        leaf.line.send(REQUEST);
        assert_eq!(service.message().headers, "NATS/1.0\r\n\r\n");
    }
}

#[test]
fn a_spoke_names_an_asking_account_as_its_hub_does() {
    for kind in BOTH {
        let [first, second] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let accounts = r#"accounts {
            SHOP {exports: [{service: ask}]}
            BUYER {
                users: [{user: ann, password: x}]
                imports: [{service: {account: SHOP, subject: ask}}]
            }
        }"#;
        let all = remotes(&[
            remote(first.local_addr().unwrap(), "account: BUYER"),
            remote(second.local_addr().unwrap(), "account: SHOP"),
        ]);
        let spoke = named(kind, "edge", &format!("{accounts}\nleafnodes {{{all}}}"));
        let [mut buyers, mut shop] = [&first, &second].map(Puppet::hub);
        buyers.line.send("INFO {\"connect_info\": true, \"remote_account\": \"THEIRS\"}\r\n");
        shop.line.send("INFO {\"connect_info\": true}\r\nLS+ ask\r\n");
        let mut ann = user(&spoke, "ann");
        eventually("a request under the hub's name", || {
            ann.send("PUB ask inbox 0\r\n\r\n");
            shop.sync().iter().any(|line| line.contains("\"acc\":\"THEIRS\""))
        });
    }
}

#[test]
fn interest_that_nats_server_tells_unchecked_is_held_against_no_leaf() {
    for kind in BOTH {
        let port = Port::reserve();
        let _hub = named(kind, "hub", &(account(PERMISSIONS) + &accepting(&port, "")));
        let mut leaf = Puppet::spoke(&port, json!({}));
        leaf.line.send("LS+ _GR_.a\r\nLS+ $GR.a\r\nLS+ $LDS.a crew 1\r\n");
        assert!(!leaf.sync().iter().any(|line| line.starts_with("-ERR")));
    }
}

#[test]
fn a_leafs_permissions_see_a_subject_before_it_is_mapped() {
    on_every_pair(|hub, spoke| {
        let port = Port::reserve();
        let accounts = account(PERMISSIONS).replace("A {", "A {mappings {up.a: hidden}\n");
        let hub = named(hub, "hub", &(accounts + &accepting(&port, "")));
        let spoke = named(spoke, "spoke", &dialling(format!("leaf:x@{port}"), ""));
        let mut reader = user(&hub, "ann");
        reader.send("SUB hidden 1\r\n");
        assert_eq!(passed(&mut spoke.client(), &["up.a", "hidden"], &mut reader), ["hidden"]);
    });
}
