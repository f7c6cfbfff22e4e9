//! Blocks and flags in; links' options or messages out.

use std::time::Duration;

use crate::options::links::spec::{
    Cluster, Compression, Level, LinkOptions, Patience, Retries, Url,
};
use crate::options::tests::{refusal, serve};
use crate::options::{Listen, WriteTimeout};

fn links(file: &str) -> LinkOptions {
    serve("", file).links
}

fn at(host: &str, port: u16) -> Listen {
    Listen { host: host.into(), port }
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn urls(list: &[Url]) -> String {
    list.iter().map(Url::to_string).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_kind_has_its_own_defaults() {
    let LinkOptions { cluster_name, cluster, gateway, leaves, .. } = links(
        "host: 127.0.0.1, write_deadline: '7s', write_timeout: close, ping_max: 5
        accounts: [S], system_account: S
        cluster { port: -1 }, gateway { name: east, port: 2 }
        leafnodes { port: 3, remotes: [{ url: hub }] }",
    );
    let (cluster, gateway, remote) = (cluster.unwrap(), gateway.unwrap(), &leaves.remotes[0]);
    let patience = |interval| Patience {
        ping_interval: seconds(interval),
        ping_max: 5,
        write_deadline: seconds(7),
        write_timeout: WriteTimeout::Retry,
    };
    assert_eq!([cluster.patience, gateway.patience, leaves.patience], [30, 15, 120].map(patience));
    assert_eq!([cluster_name.unwrap(), cluster.name.unwrap()], ["east"; 2]);
    assert_eq!((cluster.port.listen, cluster.port.auth_timeout), (at("0.0.0.0", 0), seconds(2)));
    assert_eq!((cluster.pool_size, cluster.compression), (Some(3), Compression::Accept));
    assert_eq!(remote.compression, leaves.compression);
    assert_eq!((&*urls(&remote.urls), &*remote.account), ("hub:7422", "$G"));
    assert_eq!([remote.dial_timeout, remote.first_info_timeout, leaves.reconnect], [seconds(1); 3]);
    assert!(cluster.advertises && leaves.advertises && remote.shuffles && remote.learns_urls);
}

#[test]
fn every_cluster_key_reaches_its_setting() {
    let cluster = links(
        "accounts: [A], cluster {
            name: east, listen: 'h:1', cluster_advertise: out, no_advertise: true
            authorization { user: u, password: p, timeout: 5 }
            routes: ['nats://a:2', b], connect_retries: 4, connect_backoff: true
            permissions { import: i, export { deny: e } }, pool_size: 7, accounts: A
            compression: on, ping_interval: '3s', ping_max: 9, lanes: 4KB
            write_deadline: '1s', write_timeout: close
        }",
    );
    let Cluster { port, login, permissions, patience, .. } = cluster.cluster.clone().unwrap();
    let (cluster, permissions) = (cluster.cluster.unwrap(), permissions.unwrap());
    assert_eq!((port.listen, port.advertise), (at("h", 1), Some(at("out", 0))));
    assert_eq!((login, port.auth_timeout), (Some(("u".into(), "p".to_owned().into())), seconds(5)));
    assert_eq!((&*urls(&cluster.routes), cluster.advertises), ("a:2 b:6222", false));
    assert_eq!(cluster.retries, Retries { count: 4, backs_off: true });
    assert_eq!([permissions.publish.allow.unwrap(), permissions.subscribe.deny], [["i"], ["e"]]);
    assert_eq!((cluster.pool_size, cluster.pinned_accounts), (Some(7), vec!["A".into()]));
    assert_eq!((cluster.compression, cluster.lanes), (Compression::Fixed(Level::Fast), Some(4096)));
    let Patience { ping_interval, ping_max, write_deadline, write_timeout } = patience;
    assert_eq!((ping_interval, ping_max), (seconds(3), 9));
    assert_eq!((write_deadline, write_timeout), (seconds(1), WriteTimeout::Close));
}

#[test]
fn every_remote_key_reaches_its_setting() {
    let leaves = links(
        "accounts: [A], leaf { dial_timeout: '4s', reconnect_delay: '6s', isolate: true
        min_version: '2.10.1-beta', no_advertise: true, compression: accept
        remotes: [{ url: a }, {
            urls: [a, 'tls://b:1'], local: A, creds: a.creds, hub: true, disabled: true
            no_randomize: true, ignore_discovered_servers: true, isolate: true
            request_isolation: true, deny_import: i, deny_exports: [e, f]
            dial_timeout: '2s', first_info_timeout: '3s'
            compression { mode: auto, rtts: ['0s', '5s', '0s'] }
        }] }",
    )
    .leaves;
    assert_eq!((leaves.reconnect, leaves.min_version), (seconds(6), Some([2, 10, 1])));
    assert!(leaves.isolates && !leaves.advertises && leaves.compression == Compression::Accept);
    let [plain, full] = leaves.remotes.try_into().unwrap();
    assert_eq!(
        [plain.dial_timeout, full.dial_timeout, full.first_info_timeout],
        [4, 2, 3].map(seconds)
    );
    assert_eq!((&*urls(&full.urls), &*full.account), ("a:7422 b:1", "A"));
    assert!(full.is_hub && full.is_disabled && full.isolates && full.requests_isolation);
    assert!(!full.shuffles && !full.learns_urls && full.credentials == Some("a.creds".into()));
    assert_eq!([full.deny_imports.join(" "), full.deny_exports.join(" ")], ["i", "e f"]);
    assert_eq!(full.compression, Compression::Auto(vec![seconds(0), seconds(5)]));
}

#[test]
fn old_style_permissions_yield_to_the_new() {
    let imports = |rest: &str| {
        let old = "authorization { user: u, permissions { import: old } }";
        let cluster = links(&format!("cluster {{ port: 1\n{rest}\n{old} }}")).cluster.unwrap();
        cluster.permissions.unwrap().publish.allow.unwrap()
    };
    assert_eq!([imports(""), imports("permissions { import: new }")], [["old"], ["new"]]);
}

#[test]
fn flags_override_the_cluster_block() {
    let file = "cluster { name: a, listen: 'h:1', routes: [r], authorization { user: file } }";
    let cluster = |args| serve(args, file).links.cluster;
    let all = "--cluster nats://u:p@[::1]:-1 --routes a:1,b:2 --cluster_name b \
               --cluster_advertise out:9 --no_advertise --connect_retries 3";
    let Cluster { name, port, login, routes, advertises, retries, .. } = cluster(all).unwrap();
    assert_eq!((port.listen, port.advertise), (at("::1", 0), Some(at("out", 9))));
    assert_eq!([name.unwrap(), login.unwrap().0, urls(&routes)], ["b", "u", "a:1 b:2"]);
    assert_eq!((advertises, retries.count), (false, 3));

    let moved = cluster("--cluster_listen nats://:5 --routes=").unwrap();
    assert_eq!((moved.port.listen, moved.routes), (at("0.0.0.0", 5), Vec::new()));
    assert_eq!(moved.login.unwrap().0, "file", "moving the port must not open it to everyone");
    assert_eq!(cluster("--cluster="), None);
}

#[test]
fn a_refusal_names_its_cause_and_no_secret() {
    let remote = |entry| format!("leaf {{ remotes: [{{ url: h, {entry} }}] }}");
    for (args, file, cause) in [
        ("--cluster nats://secret@h:1", "", "needs both a user and a password"),
        ("--cluster nats://a:secret@h", "", "needs a port"),
        ("--routes nats://a:secret@h:1", "", "solicited routes require cluster capabilities"),
        ("--routes nats://a:secret", "", "flag --routes needs a port"),
        ("", "cluster { routes: ['nats://a:secret@h:x'] }", "f:1:20: routes needs a port"),
        ("", "cluster { authorization { password: secret } }", "needs a user"),
        ("", "cluster { authorization { token: secret } }", "token cannot be used"),
        ("-js", "cluster { port: 1 }", "jetstream cluster requires `server_name` to be set"),
        ("-js -n a", "cluster { port: 1 }", "jetstream cluster requires `cluster.name` to be set"),
        ("", "leaf { remotes: [{ urls: ['ws://secret@h', h] }] }", "mix of websocket"),
        ("", &remote("proxy { url: 'http://p', password: secret }"), "both username and password"),
        ("", &remote("proxy { url: 'https://a:secret@p' }"), "must start with http://"),
        ("", &remote("js_cluster_migrate: 1"), "js_cluster_migrate must be true, false or a block"),
        ("", &remote("nkey: secret"), "nkey is not a valid seed"),
        ("", &remote("creds: '-----BEGIN secret'"), "not its contents"),
        ("", "leaf { remotes: [{ url: 'secret@h' }, { url: 'secret@h' }] }", "duplicate remote"),
    ] {
        let message = refusal(args, file);
        assert!(message.contains(cause) && !message.contains("secret"), "{message}");
    }
}

#[test]
fn a_reload_names_what_takes_a_restart() {
    let gateway = |rest| format!("gateway {{ port: 1, name: a, {rest} }}");
    let plain = gateway("");
    for (old, new, names) in [
        ("", "cluster { port: 1 }", "the cluster address"),
        ("cluster { port: 1 }", "cluster { listen: 'h:1' }", "the cluster address"),
        ("leaf { port: 1 }", "", "the leafnodes address"),
        ("leaf { port: 1 }", "leaf { port: 1, advertise: h }", "leafnodes advertise"),
        ("", "leaf { no_advertise: true }", "leafnodes no_advertise"),
        ("", "leaf { isolate: true }", "leafnodes isolate_leafnode_interest"),
        ("", "default_js_domain { '$G': hub }", "default_js_domain"),
        ("", &plain, "the gateway address"),
        (&plain, "gateway { port: 1, name: b, advertise: h }", "gateway name, gateway advertise"),
        (&plain, &gateway("authorization { user: a }"), "gateway authorization"),
        (&plain, &gateway("gateways: [{ name: b, url: h }]"), "gateway gateways"),
        (&plain, &gateway("reject_unknown: true"), "gateway reject_unknown_cluster"),
        (&plain, &gateway("connect_retries: 1"), "gateway connect_retries or connect_backoff"),
    ] {
        let expected = format!("config reload not supported for {names}");
        assert_eq!(serve("", old).check_reload(&serve("", new)), Err(expected), "{new}");
    }
}

#[test]
fn a_reload_lists_its_changes_without_secrets() {
    let remote = |entry| format!("leaf {{ remotes: [{{ url: 'u:secret@h', {entry} }}] }}");
    let line = |fate| format!(r#"LeafNode Remote urls=["h:7422"], account="$G" {fate}"#);
    for (old, new, expected) in [
        ("cluster { port: 1 }", "cluster { port: 1, routes: ['u:secret@h'] }", "cluster routes"),
        ("cluster { port: 1 }", "cluster { port: 1, name: a, pool_size: -1 }", "cluster"),
        ("", "connect_error_reports: 5", "connect_error_reports = 5"),
        ("leaf { port: 1 }", "leaf { port: 1, compression: off }", "LeafNode"),
        ("", "leaf { authorization { user: a } }", "LeafNode authorization"),
        ("", &remote(""), &line("added")),
        (&remote(""), &remote("disabled: true"), &line("changed")),
        (&remote(""), "", &line("removed")),
    ] {
        let (old, new) = (serve("", old), serve("", new));
        assert_eq!(old.check_reload(&new), Ok(()));
        assert_eq!(old.changes(&new).join("; "), expected);
    }
}
