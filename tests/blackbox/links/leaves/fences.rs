//! The subjects by which each end's JetStream is kept to itself.

use super::*;

const SUBJECTS: [&str; 6] =
    ["$JS.API.X", "$KV.b.k", "$OBJ.b.C.1", "$JSC.X", "$JS.hub.API.X", "$JS.far.API.X"];

/// What a wildcard gets of [`SUBJECTS`]: at the spoke, and then at the hub.
fn crossing(hub: (Kind, &str), spoke: (Kind, &str), account: &str) -> [Vec<String>; 2] {
    const ACCOUNTS: &str = "system_account: S\naccounts {
        A {users: [{user: A, password: x}]}
        S {users: [{user: S, password: x}]}
    }\n";
    let port = Port::reserve();
    let hub = named(hub.0, "hub", &(accepting(&port, "") + ACCOUNTS + hub.1));
    let remote = dialling(format!("{account}:x@{port}"), &format!("account: {account}"));
    let spoke = named(spoke.0, "spoke", &(remote + ACCOUNTS + spoke.1));
    [(&hub, &spoke), (&spoke, &hub)].map(|(near, far)| {
        let (mut writer, mut reader) = (user(near, account), user(far, account));
        reader.send("SUB *.> 1\r\n");
        arrived(&mut writer, &mut reader);
        SUBJECTS.iter().for_each(|subject| _ = writer.publish(subject, ""));
        let mut subjects = arrived(&mut writer, &mut reader);
        subjects.retain(|subject| SUBJECTS.contains(&&**subject));
        subjects
    })
}

#[test]
fn jetstreams_subjects_stay_at_home_unless_a_default_domain_says_otherwise() {
    on_every_pair(|hub, spoke| {
        assert_eq!(crossing((hub, ""), (spoke, ""), "A"), [&SUBJECTS[3..]; 2]);
        assert_eq!(crossing((hub, ""), (spoke, ""), "S"), [&SUBJECTS[4..]; 2]);
        let open = "default_js_domain {A: \"\"}";
        assert_eq!(crossing((hub, open), (spoke, open), "A"), [SUBJECTS; 2]);
    });
}

#[test]
fn a_system_link_in_one_domain_shares_no_jetstream_and_the_log_says_so() {
    let port = Port::reserve();
    let config = "jetstream {domain: hub, store_dir: store}\nsystem_account: A\n";
    let hub = named(MIDGE, "hub", &(account("") + &accepting(&port, "") + config));
    let mut watcher = user(&hub, "ann");
    watcher.send("SUB $NRG.> 1\r\nSUB $JSC.> 2\r\nSUB $JS.API.> 3\r\nSUB last 4\r\n").sync();
    let mut leaf = Puppet::spoke(&port, json!({"domain": "hub"}));
    leaf.line.send("LMSG $NRG.V.a 0\r\n\r\nLMSG $JSC.a 0\r\n\r\nLMSG $JS.API.INFO 0\r\n\r\n");
    leaf.line.send("LS+ $JS.API.INFO\r\nLMSG last 0\r\n\r\n");
    watcher.expect("MSG last 4 0\r\n\r\n").send("SUB later 5\r\n");
    let told = leaf.until("LS+ later").concat();
    assert!(!["$NRG", "$JSC", "$JS.API"].iter().any(|prefix| told.contains(prefix)), "{told}");
    hub.expect_log("JetStream not extended");
}

#[test]
fn a_hub_with_gateways_asks_for_the_replies_that_came_by_them() {
    for kind in BOTH {
        let port = Port::reserve();
        let gateway = "system_account: S\ngateway {name: G, listen: \"127.0.0.1:-1\"}";
        let accounts = account("publish: a").replace("accounts {", "accounts {S {}\n");
        let _hub = named(kind, "hub", &(accounts + &accepting(&port, "") + gateway));
        Puppet::spoke(&port, json!({})).until("LS+ _GR_.>");
    }
}
