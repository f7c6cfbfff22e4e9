//! Changing remotes and compression under a running server.

use super::*;
use crate::reload::reload;

#[test]
fn remotes_are_added_disabled_and_removed_and_the_others_stay() {
    on_our_pairs(|hub, spoke| {
        let (kept, other) = (Port::reserve(), Port::reserve());
        let hubs = [&kept, &other].map(|port| start(hub, &accepting(port, "")));
        let config = |extra: Option<&str>| {
            let all = [Some(remote(&kept, "")), extra.map(|settings| remote(&other, settings))];
            format!("leafnodes {{{}}}", remotes(&Vec::from_iter(all.into_iter().flatten())))
        };
        let mut spoke = start(spoke, &config(None));
        spoke.expect_leaves(1);
        let link = link_id(&hubs[0]);
        for (extra, count) in [(Some(""), 1), (Some("disabled: true"), 0), (Some(""), 1), (None, 0)]
        {
            reload(&mut spoke, &config(extra));
            hubs[1].expect_leaves(count);
            spoke.expect_leaves(1 + count);
        }
        assert_eq!(link_id(&hubs[0]), link);
    });
}

#[test]
fn a_changed_remote_is_dialled_on_its_new_terms() {
    let port = Port::reserve();
    let hub = start(Kind::NatsServer, &accepting(&port, ""));
    let mut spoke = start(MIDGE, &dialling(&port, "deny_imports: [a]"));
    let mut reader = spoke.client();
    reader.send("SUB a 1\r\nSUB b 2\r\n");
    eventually("the first terms", || heard(&hub) == ["b"]);
    reload(&mut spoke, &dialling(&port, "deny_imports: [b]"));
    eventually("the new terms", || heard(&hub) == ["a"]);
}

#[test]
fn a_new_level_of_compression_keeps_the_link_and_turning_it_off_or_on_makes_another() {
    for (midge_dials, peer) in [(true, Kind::NatsServer), (false, Kind::NatsServer), (true, MIDGE)]
    {
        let port = Port::reserve();
        let config = |dials, mode| match dials {
            true => dialling(&port, &format!("compression: {mode}")),
            false => accepting(&port, &format!("compression: {mode}")),
        };
        let peer = start(peer, &config(!midge_dials, "s2_fast"));
        let mut midge = start(MIDGE, &config(midge_dials, "s2_fast"));
        let mut link = link_id(&midge);
        for (mode, is_kept) in [("s2_best", true), ("off", false), ("s2_better", false)] {
            reload(&mut midge, &config(midge_dials, mode));
            midge.expect_page("/leafz", |page| page["leafs"][0]["compression"] == mode);
            settle(&mut midge.client(), &mut peer.client());
            assert_eq!(std::mem::replace(&mut link, link_id(&midge)) == link, is_kept, "{mode}");
        }
    }
}

#[test]
fn a_leaf_whose_user_moves_to_another_account_leaves_the_first() {
    for spoke in BOTH {
        let port = Port::reserve();
        let config = |account| {
            let logins = format!("authorization {{user: leaf, password: x, account: {account}}}");
            let users = "A {users: [{user: A, password: x}]}, B {users: [{user: B, password: x}]}";
            format!("accounts {{{users}}}\n{}", accepting(&port, &logins))
        };
        let mut hub = start(MIDGE, &config("A"));
        let spoke = start(spoke, &dialling(format!("leaf:x@{port}"), ""));
        let (mut old, mut reader) = (user(&hub, "A"), spoke.client());
        assert_eq!(passed(&mut old, &["a"], reader.send("SUB * 1\r\n")), ["a"]);
        reload(&mut hub, &config("B"));
        old.publish("a", "").sync();
        assert_eq!(passed(&mut user(&hub, "B"), &["b"], &mut reader), ["b"]);
    }
}

#[test]
fn a_live_leaf_is_told_of_mappings_and_imports_as_they_come_and_go() {
    for spoke in BOTH {
        let port = Port::reserve();
        let config = |settings: &str| {
            let accounts = format!("B {{exports: [{{service: ask}}]}}\nA {{{settings}\n");
            account("").replace("A {", &accounts) + &accepting(&port, "")
        };
        let mut hub = start(MIDGE, &config(""));
        let spoke = start(spoke, &dialling(format!("leaf:x@{port}"), ""));
        let link = link_id(&hub);
        for (settings, told) in [
            ("mappings {old: new}", &["old"][..]),
            ("imports: [{service: {account: B, subject: ask}}]", &["ask"]),
            ("", &[]),
        ] {
            reload(&mut hub, &config(settings));
            eventually("the new entrances", || heard(&spoke) == told);
        }
        assert_eq!(link_id(&hub), link);
    }
}
