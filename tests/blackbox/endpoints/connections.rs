//! `/connz`: its filters, orders and pages, and what it remembers of closed connections.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{ACCOUNTS, MIDGE, PASSWORD, assert_refused, cid, column, expect_closed, login, names};
use crate::support::links::{Port, start};
use crate::support::{
    KIB, Kind, Server, assert_contains, assert_fields, eventually, get, on_each, on_every_server,
};

fn only(server: &Server, query: &str) -> Value {
    let mut page = server.monitor(&format!("/connz?{query}"));
    assert_eq!(page["num_connections"], 1, "{page}");
    page["connections"][0].take()
}

#[test]
fn connections_are_sorted_paged_and_filtered() {
    on_every_server(ACCOUNTS, |server| {
        let [mut x, mut y, mut z] =
            [("a", "x"), ("a2", "y"), ("b", "z")].map(|(user, name)| login(server, user, name));
        // Each hears only itself.
        z.send("SUB z 1\r\nSUB z2 2\r\n").publish("z", "1").publish("z", "1").publish("z", "1");
        assert_eq!(z.messages().len(), 3);
        x.send("SUB x 1\r\n").publish("x", "1234567").publish("x", "1234567");
        assert_eq!(x.messages().len(), 2);
        y.send("SUB y 1\r\nSUB y2 2\r\nSUB y3 3\r\n").publish("y", "12345");
        for _ in 0..3 {
            y.publish("none", "12345");
        }
        assert_eq!(y.messages().len(), 1);
        // nats-server adds to its counters after it has answered the PING of the same read.
        for client in [&mut x, &mut y, &mut z] {
            client.sync();
        }

        let by_id = format!("cid={}", cid(&y));
        for (query, expected) in [
            ("", "x y z"),
            ("sort=cid", "x y z"),
            ("sort=start", "x y z"),
            ("sort=subs", "y z x"),
            ("sort=msgs_to", "z x y"),
            ("sort=msgs_from", "y z x"),
            ("sort=bytes_to", "x y z"),
            ("sort=bytes_from", "y x z"),
            ("sort=uptime", "z y x"),
            ("sort=subs&limit=2", "y z"),
            ("sort=subs&offset=1&limit=1", "z"),
            ("offset=2", "z"),
            ("offset=3", ""),
            ("offset=-1&limit=-1", "x y z"),
            ("offset=9223372036854775807&limit=9223372036854775807", ""),
            ("acc=A", "x y"),
            ("acc=A&sort=subs&limit=1", "y"),
            ("acc=S", ""),
            ("acc=nobody", ""),
            ("user=a2", "y"),
            ("user=a2&acc=B", ""),
            ("mqtt_client=x", ""),
            ("state=closed", ""),
            ("state=ANY", "x y z"),
            (&by_id, "y"),
            ("cid=999", ""),
        ] {
            assert_eq!(names(server, query), expected, "{query}");
        }
        let expected = json!({"total": 2, "num_connections": 1, "offset": 1, "limit": 1024});
        assert_fields(&server.monitor("/connz?acc=A&offset=1"), expected);
        for (query, total) in [("user=a2", 1), (&by_id, 1), ("cid=999", 0), ("limit=1", 3)] {
            assert_eq!(server.monitor(&format!("/connz?{query}"))["total"], total, "{query}");
        }

        for (query, words) in [
            ("sort=size", "invalid sorting option: size"),
            ("sort=stop", "only valid on closed connections"),
            ("sort=reason&state=all", "only valid on closed connections"),
            ("state=ajar", "Error decoding state for ajar"),
            ("cid=-1", "'cid'"),
            ("limit=x", "'limit'"),
            ("subs=some", "'subs'"),
            ("auth=yes", "'auth'"),
        ] {
            assert_refused(server, &format!("/connz?{query}"), words);
        }
    });
}

#[test]
fn messages_and_subscriptions_are_activity_and_pings_are_not() {
    let server = start(MIDGE, ACCOUNTS);
    let [mut x, mut y, mut z] = ["x", "y", "z"].map(|name| login(&server, "a", name));
    let last = |client: u64| -> Timestamp {
        let shown = only(&server, &format!("cid={client}"));
        shown["last_activity"].as_str().unwrap().parse().unwrap()
    };
    y.send("SUB y 1\r\n").sync();
    x.publish("none", "").sync();
    z.sync();
    assert_eq!([names(&server, "sort=last"), names(&server, "sort=idle")], ["x y z", "z y x"]);
    let before = last(cid(&y));
    x.publish("y", "");
    y.message();
    assert!(last(cid(&y)) > before);

    let times = column(&server.monitor("/connz?sort=rtt")["connections"], "rtt");
    let parse = |time: &Value| time.as_str().unwrap().parse::<jiff::SignedDuration>().unwrap();
    assert!(times.iter().map(parse).rev().is_sorted(), "{times:?}");
}

#[test]
fn a_reader_that_lags_has_pending_bytes_and_stalls_its_publisher() {
    let server = start(MIDGE, "max_pending: 2MB, write_deadline: '1h'");
    let (mut writer, mut stuck) = (server.client(), server.narrow_client());
    stuck.send("SUB a 1\r\n").sync();
    let mut publish_until = |what, holds: &dyn Fn() -> bool| {
        eventually(what, || {
            writer.publish("a", [0; 64 * KIB]).sync();
            holds()
        });
    };
    let is_behind = |shown: Value| shown["pending_bytes"].as_u64() > Some(512 * KIB as u64);
    publish_until("a backlog", &|| is_behind(only(&server, "sort=pending&limit=1")));
    assert_eq!(only(&server, "sort=pending&limit=1")["cid"], cid(&stuck));
    publish_until("the cut", &|| server.varz()["slow_consumers"] == 1);

    let closed = only(&server, "state=closed");
    assert_fields(&closed, json!({"cid": cid(&stuck), "reason": "Slow Consumer (Pending Bytes)"}));
    assert!(is_behind(closed));
    assert!(only(&server, "")["stalls"].as_u64() > Some(0));
    assert_eq!(server.monitor("/accstatz")["account_statz"][0]["slow_consumers"], 1);
}

#[test]
fn the_last_closed_connections_are_kept_with_their_reasons() {
    let config = format!("{ACCOUNTS} max_closed_clients: 3, max_payload: 10");
    on_each([Kind::NatsServer, MIDGE], &config, |server| {
        let [mut forgotten, mut large, mut polite, _open] =
            ["forgotten", "large", "polite", "open"].map(|name| login(server, "a", name));
        let expect_last = |name: &str| {
            eventually(name, || names(server, "state=closed&sort=stop&limit=1") == name);
        };
        forgotten.finish_sending().expect_close();
        expect_last("forgotten");
        polite.send("SUB a 1\r\n").publish("b", "123").sync().finish_sending().expect_close();
        expect_last("polite");
        large.send("PUB a 11\r\n").expect_close_after_backlog();
        expect_last("large");
        let wrong = json!({"user": "a", "pass": format!("{PASSWORD}!"), "name": "wrong"});
        server.dial().send(format!("CONNECT {wrong}\r\n")).expect_close_after_backlog();
        expect_last("wrong");

        for (query, expected) in [
            ("state=closed", "large polite wrong"),
            ("state=closed&sort=stop", "wrong large polite"),
            ("state=closed&sort=reason", "wrong polite large"),
            ("state=closed&acc=A", "large polite"),
            ("state=closed&acc=B", ""),
            ("state=all", "large polite open wrong"),
            (&format!("cid={}", cid(&polite)), ""),
        ] {
            assert_eq!(names(server, query), expected, "{query}");
        }
        let reasons = column(&expect_closed(server, 3)["connections"], "reason");
        assert_eq!(
            reasons,
            ["Maximum Message Payload Exceeded", "Client Closed", "Authentication Failure"]
        );
        let shown = only(server, &format!("state=all&subs=1&auth=1&cid={}", cid(&polite)));
        let expected = json!({
            "in_msgs": 1, "in_bytes": 3, "subscriptions": 1, "subscriptions_list": ["a"],
            "authorized_user": "a", "account": "A",
        });
        assert_fields(&shown, expected);
        let everything = get(server.monitor_address(), "/connz?state=all&auth=1&subs=detail").body;
        assert!(!everything.contains(PASSWORD), "{everything}");
    });
}

#[test]
fn no_filter_leads_out_of_an_account() {
    let server = start(MIDGE, ACCOUNTS);
    let [mut own, mut other, mut gone] = [("a", "own"), ("b", "other"), ("b", "gone")]
        .map(|(user, name)| login(&server, user, name));
    for client in [&mut own, &mut other, &mut gone] {
        client.send("SUB orders.*.eu 1\r\n").sync();
    }
    gone.finish_sending().expect_close();
    let stranger = server.dial();
    for id in [cid(&other), cid(&gone), cid(&stranger)] {
        assert_eq!(only(&server, &format!("state=all&cid={id}"))["cid"], id);
        for account in ["A", "$G", "missing"] {
            assert_eq!(names(&server, &format!("state=all&acc={account}&cid={id}")), "");
        }
    }
    for (query, expected) in [
        ("acc=A&user=b", ""),
        ("acc=A&filter_subject=orders.7.*", "own"),
        ("acc=A&filter_subject=orders.7.us", ""),
        ("acc=B&filter_subject=orders.%3E", "other gone"),
    ] {
        assert_eq!(names(&server, &format!("state=all&{query}")), expected, "{query}");
    }
    assert_refused(&server, "/connz?filter_subject=a", "only valid with account filtering");
    assert_refused(&server, "/connz?acc=A&filter_subject=a..b", "invalid filter subject");
}

#[test]
fn a_token_is_never_shown() {
    let server = start(MIDGE, &format!("authorization {{ token: {PASSWORD}, timeout: 600 }}"));
    let [_open, mut closed] = [(); 2].map(|()| server.client_with(json!({"auth_token": PASSWORD})));
    closed.finish_sending().expect_close();
    assert_eq!(names(&server, "state=all"), "? ?");
    for path in ["/connz?state=all&auth=1", "/varz", "/accountz?acc=$G"] {
        let page = server.monitor(path).to_string();
        assert!(!page.contains(PASSWORD), "{page}");
    }
    // Nor can a filter confirm a guess.
    assert_eq!(names(&server, &format!("state=all&user={PASSWORD}")), "");
}

#[test]
fn a_leaf_is_listed_with_its_interest_and_then_among_the_closed() {
    let port = Port::reserve();
    let hub = start(MIDGE, &format!("leafnodes {{ listen: '{port}' }}"));
    let leaf = format!("server_name: edge, leaf {{ remotes: [{{ url: 'nats://{port}' }}] }}");
    let leaf = start(Kind::Midge(1), &leaf);
    let mut far = leaf.client();
    far.send("SUB far.* 1\r\n").sync();
    eventually("its interest", || names(&hub, "acc=$G&filter_subject=far.away") == "edge");
    assert_contains(&only(&hub, "subs=1")["subscriptions_list"].to_string(), "far.*");
    drop(leaf);
    eventually("its end", || names(&hub, "").is_empty());
    let closed = only(&hub, "state=closed&sort=stop&limit=1");
    assert_fields(&closed, json!({"kind": "Leafnode", "name": "edge"}));
    assert!(closed["reason"].is_string() && closed["stop"].is_string(), "{closed}");
}

#[test]
fn a_callback_wraps_the_json_and_must_be_a_name() {
    let server = start(MIDGE, "http_base_path: /nats");
    for page in ["healthz", "varz", "connz", "subscriptionsz", "accountz", "accstatz", "ipqueuesz"]
    {
        let response = get(server.monitor_address(), &format!("/nats/{page}?callback=app.show_1"));
        assert_contains(&response.head, "content-type: application/javascript");
        let json = response.body.strip_prefix("app.show_1(").unwrap().strip_suffix(')').unwrap();
        assert!(serde_json::from_str::<Value>(json).unwrap().is_object());
    }
    assert_refused(&server, "/nats/varz?callback=alert(1)//", "'callback'");
}
