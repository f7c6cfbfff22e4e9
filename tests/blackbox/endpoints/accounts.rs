//! `/subsz`, `/accountz`, `/accstatz` and `/ipqueuesz`.

use serde_json::{Value, json};

use super::{ACCOUNTS, MIDGE, PASSWORD, assert_refused, column, login};
use crate::support::links::{Port, start};
use crate::support::mint::Key;
use crate::support::{Kind, Server, assert_fields, on_every_server};

fn stats(server: &Server, account: &str) -> Value {
    let page = server.monitor("/accstatz?unused=1");
    page["account_statz"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["acc"] == account)
        .unwrap()
        .clone()
}

/// Messages and bytes in, and then out.
fn traffic(stats: &Value, part: &str) -> [u64; 4] {
    ["/received*/msgs", "/received*/bytes", "/sent*/msgs", "/sent*/bytes"]
        .map(|path| stats.pointer(&path.replace('*', part)).unwrap().as_u64().unwrap())
}

#[test]
fn subsz_tests_a_subject_against_the_subscriptions() {
    on_every_server(ACCOUNTS, |server| {
        let [mut x, mut y, mut z] = ["a", "a", "b"].map(|user| login(server, user, ""));
        x.send("SUB a.b 1\r\nSUB a.* 2\r\nSUB a.b.c 3\r\n").sync();
        y.send("SUB a.> crew 4\r\nSUB c 5\r\n").sync();
        z.send("SUB a.b 6\r\n").sync();
        for (query, total, expected) in [
            ("test=a.b", 4, "1246"),
            ("test=a.b&acc=A", 3, "124"),
            ("test=a.b.c", 2, "34"),
            ("test=a", 0, ""),
            ("test=a.b&acc=missing", 0, ""),
            ("test=a.b&offset=4", 4, ""),
            ("test=a.b&offset=-1&limit=9223372036854775807", 4, "1246"),
        ] {
            let page = server.monitor(&format!("/subsz?subs=1&{query}"));
            let sids = column(&page["subscriptions_list"], "sid");
            let mut sids: Vec<_> = sids.iter().map(|sid| sid.as_str().unwrap()).collect();
            sids.sort_unstable();
            assert_eq!((&page["total"], &*sids.concat()), (&json!(total), expected), "{query}");
        }
        let page = server.monitor("/subsz?subs=1&test=a.b&offset=1&limit=2");
        assert_eq!(column(&page["subscriptions_list"], "sid").len(), 2);
        assert_fields(&server.monitor("/subsz"), json!({"total": 0, "subscriptions_list": null}));
        assert_refused(server, "/subsz?subs=1&test=a.*", "must be valid publish subject");
        assert_refused(server, "/accountz?acc=missing", "Account missing does not exist");
    });
}

#[test]
fn an_account_keeps_the_traffic_of_clients_that_leave_it() {
    let server = start(MIDGE, ACCOUNTS);
    let [mut mover, mut leaver] = ["mover", "leaver"].map(|name| login(&server, "a", name));
    leaver.send("SUB a 1\r\nSUB b 2\r\nUNSUB 2\r\n").sync();
    mover.publish("a", "123").publish("none", "1").sync();
    leaver.message();
    let expected =
        json!({"num_subscriptions": 1, "num_inserts": 2, "num_removes": 1, "num_matches": 2});
    assert_fields(&server.monitor("/subsz?acc=A"), expected);
    assert_eq!(traffic(&stats(&server, "A"), ""), [2, 4, 1, 3]);

    leaver.finish_sending().expect_close();
    // The first message comes in one read with the login, and is still the old account's.
    let again = json!({"user": "b", "pass": PASSWORD});
    mover.send(format!("PUB none 2\r\n12\r\nCONNECT {again}\r\nPUB none 5\r\n12345\r\n")).sync();
    let (left, joined) = (stats(&server, "A"), stats(&server, "B"));
    assert_eq!([traffic(&left, ""), traffic(&joined, "")], [[3, 6, 1, 3], [1, 5, 0, 0]]);
    assert_fields(&left, json!({"conns": 0, "num_subscriptions": 0}));
    assert_fields(&joined, json!({"conns": 1, "total_conns": 1}));
    assert_eq!(column(&server.monitor("/accstatz")["account_statz"], "acc"), ["B"]);
}

#[test]
fn an_accounts_traffic_is_split_by_the_kind_of_link() {
    let port = Port::reserve();
    for (part, path, near, far) in [
        (
            "/routes",
            "/routez?subs=1",
            format!("cluster {{ name: c, listen: '{port}' }}"),
            format!("cluster {{ name: c, listen: '127.0.0.1:-1', routes: ['nats://{port}'] }}"),
        ),
        (
            "/gateways",
            "/gatewayz?accs=1&subs=1",
            format!("gateway {{ name: east, listen: '{port}' }}"),
            format!(
                "gateway {{ name: west, listen: '127.0.0.1:-1'
                    gateways: [{{ name: east, url: 'nats://{port}' }}] }}"
            ),
        ),
        (
            "/leafs",
            "/leafz?subs=1",
            format!("leaf {{ listen: '{port}' }}"),
            format!("leaf {{ remotes: [{{ url: 'nats://a:{PASSWORD}@{port}', account: A }}] }}"),
        ),
    ] {
        let [server, peer] = [near, far].map(|links| start(MIDGE, &format!("{ACCOUNTS}{links}")));
        let [mut near, mut far] = [&server, &peer].map(|server| login(server, "a", ""));
        near.send("SUB near 1\r\n").sync();
        far.send("SUB far 1\r\n").sync();
        server.expect_page(path, |page| page.to_string().contains("\"far\""));
        peer.expect_page(path, |page| page.to_string().contains("\"near\""));
        near.publish("far", "12345");
        far.message();
        far.publish("near", "123");
        near.message();
        let counted = stats(&server, "A");
        assert_eq!([traffic(&counted, part), traffic(&counted, "")], [[1, 3, 1, 5], [2, 8, 2, 8]]);
        assert_eq!(counted["leafnodes"], usize::from(part == "/leafs"));
        assert_eq!(traffic(&stats(&server, "B"), ""), [0; 4]);
    }
}

#[test]
fn accountz_marks_an_import_that_does_not_work() {
    let (operator, [system, exporter, importer]) =
        (Key::operator(), [(); 3].map(|()| Key::account()));
    let import =
        |subject| json!({"subject": subject, "account": exporter.public, "type": "stream"});
    let preloads = [
        (&system, json!({})),
        (&exporter, json!({"exports": [{"subject": "b", "type": "stream"}]})),
        (&importer, json!({"imports": [import("a"), import("b"), import("c")]})),
    ];
    let preloads = preloads.map(|(key, nats)| {
        format!("{}: {}\n", key.public, operator.issue("account", key, json!({"nats": nats})))
    });
    let config = format!(
        "operator: {}, system_account: {}, resolver: MEMORY, resolver_preload {{ {} }}",
        operator.issue("operator", &operator, json!({})),
        system.public,
        preloads.concat(),
    );
    let server = start(Kind::Midge(1), &config);
    let shown =
        server.monitor(&format!("/accountz?acc={}", importer.public))["account_detail"].take();
    assert_eq!(column(&shown["imports"], "invalid"), [true, false, true]);
    assert_fields(&shown, json!({"complete": false, "issuer_key": operator.public}));
}

#[test]
fn ipqueuesz_lists_the_queues_between_threads() {
    let server = start(Kind::Midge(2), "");
    let names =
        |page: Value| page.as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(", ");
    assert_eq!(
        names(server.monitor("/ipqueuesz?all=1")),
        "authority, handshakes, \
         shard-0 batches, shard-0 mailbox, shard-1 batches, shard-1 mailbox, \
         system accounts, system pages, system pings"
    );
    let idle = json!({"shard-0 mailbox": {"pending": 0}, "shard-1 mailbox": {"pending": 0}});
    server.expect_page("/ipqueuesz?all=1&queues=mailbox", |page| *page == idle);
    server.expect_page("/ipqueuesz", |page| *page == json!({}));
    assert_refused(&server, "/ipqueuesz?all=every", "'all'");
}
