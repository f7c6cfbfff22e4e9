//! Proxies that sign a connection's nonce, and the users that must come through one.

use std::io::{Read, Write};
use std::{fs, thread};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use crate::support::links::Port;
use crate::support::mint::Key;
use crate::support::tls::socket;
use crate::support::{Connection, Kind, Server, on_each};

const BOTH: [Kind; 2] = [Kind::NatsServer, Kind::Midge(3)];

fn trusting(proxies: &[&Key]) -> String {
    let keys = String::from_iter(proxies.iter().map(|proxy| format!("{{key: {}}},", proxy.public)));
    format!("proxies {{trusted: [{keys}]}}\n")
}

/// `None` if it is refused.
#[track_caller]
fn log_in(
    mut connection: Connection,
    mut options: Value,
    proxy: Option<&Key>,
) -> Option<Connection> {
    if let Some(proxy) = proxy {
        options["proxy_sig"] = proxy.login("", &connection)["sig"].take();
    }
    (options["verbose"], options["headers"]) = (false.into(), true.into());
    connection.send(format!("CONNECT {options}\r\nPING\r\n"));
    loop {
        match &connection.next()[..] {
            b"PONG\r\n" => return Some(connection),
            b"-ERR 'Authorization Violation'\r\n" => return None,
            // What a leaf is told meanwhile.
            other => assert!(!other.starts_with(b"-ERR")),
        }
    }
}

#[track_caller]
fn client(server: &Server, user: &str, proxy: Option<&Key>) -> Option<Connection> {
    log_in(server.dial(), json!({"user": user, "pass": user}), proxy)
}

#[track_caller]
fn next_reason(admin: &mut Connection) -> Value {
    serde_json::from_slice::<Value>(&admin.message().payload).unwrap()["reason"].take()
}

#[test]
fn a_user_may_need_a_proxy_and_goes_when_that_does() {
    let [first, second, stranger] = [(); 3].map(|()| Key::user());
    let users = "authorization {timeout: 60}, system_account: SYS, accounts {
        SYS {users: [{user: admin, password: admin}]}
        A {users: [{user: ann, password: ann}, {user: far, password: far, proxy_required: true}]}
    }";
    on_each(BOTH, &(trusting(&[&first, &second]) + users), |server| {
        let keys = json!([{"key": first.public}, {"key": second.public}]);
        assert_eq!(server.varz()["proxies"]["trusted"], keys);
        let mut admin = client(server, "admin", None).unwrap();
        admin.send("SUB $SYS.SERVER.*.CLIENT.AUTH.ERR 1\r\n").sync();

        assert!(client(server, "far", None).is_none());
        assert_eq!(next_reason(&mut admin), "Proxy Required");
        assert!(client(server, "ann", Some(&stranger)).is_none());
        assert_eq!(next_reason(&mut admin), "Proxy Not Trusted");
        // A proxy vouches for the way, not for the user.
        assert!(client(server, "nobody", Some(&first)).is_none());
        assert_eq!(next_reason(&mut admin), "Authentication Failure");

        let mut direct = client(server, "ann", None).unwrap();
        let mut going = client(server, "ann", Some(&first)).unwrap();
        let mut staying = client(server, "far", Some(&second)).unwrap();
        for (client, proxy) in [(&direct, Value::Null), (&staying, json!({"key": second.public}))] {
            let page = server.monitor(&format!("/connz?cid={}", client.info["client_id"]));
            assert_eq!(page["connections"][0]["proxy"], proxy);
        }

        fs::write(server.path("server.conf"), trusting(&[&second]) + users).unwrap();
        server.process.signal(libc::SIGHUP);
        going.expect_error("Authorization Violation");
        server.expect_log("Reloaded server configuration");
        direct.sync();
        staying.sync();
    });
}

#[test]
fn the_shared_login_and_leaves_may_need_one() {
    let (proxy, port) = (Key::user(), Port::reserve());
    let login = "authorization {user: ann, password: ann, proxy_required: true, timeout: 60}";
    let config = format!("{login}\nleafnodes {{listen: {port}, compression: off\n{login}}}");
    on_each(BOTH, &(trusting(&[&proxy]) + &config), |server| {
        assert!(client(server, "ann", None).is_none());
        assert!(client(server, "ann", Some(&proxy)).is_some());

        let leaf = json!({"user": "ann", "pass": "ann", "server_id": "L", "name": "L", "version": "2.14.0"});
        assert!(log_in(Connection::open(port.address), leaf.clone(), None).is_none());
        let _leaf = log_in(Connection::open(port.address), leaf, Some(&proxy)).unwrap();
        assert_eq!(server.expect_leaves(1)["leafs"][0]["proxy"], json!({"key": proxy.public}));
    });
}

#[test]
fn a_jwt_may_need_one() {
    let (operator, account, user, proxy) =
        (Key::operator(), Key::account(), Key::user(), Key::user());
    let config = format!(
        "operator: {}\nauthorization {{timeout: 60}}\nresolver: MEMORY\nresolver_preload {{{}: {}}}",
        operator.issue("operator", &operator, json!({})),
        account.public,
        operator.issue("account", &account, json!({})),
    );
    let jwt = account.issue("user", &user, json!({"nats": {"proxy_required": true}}));
    on_each(BOTH, &(trusting(&[&proxy]) + &config), |server| {
        for way in [None, Some(&proxy)] {
            let connection = server.dial();
            let options = user.login(&jwt, &connection);
            assert_eq!(log_in(connection, options, way).is_some(), way.is_some());
        }
    });
}

#[test]
fn websocket_and_mqtt_are_no_way_around_one() {
    let (proxy, port) = (Key::user(), Port::reserve());
    let config = format!(
        "authorization {{timeout: 60, users: [{{user: far, password: far, proxy_required: true}}]}}
        websocket {{listen: '127.0.0.1:-1', no_tls: true, handshake_timeout: 60}}
        jetstream {{store_dir: store}}, mqtt {{listen: {port}}}"
    );
    on_each([Kind::Midge(2)], &(trusting(&[&proxy]) + &config), |server| {
        for way in [None, Some(&proxy)] {
            let (connection, login) =
                (server.websocket("/", "").dial(), json!({"user": "far", "pass": "far"}));
            assert_eq!(log_in(connection, login, way).is_some(), way.is_some());
        }
        let (mut device, mut answer) = (socket(port.address), [0; 4]);
        device.write_all(b"\x10\x17\0\x04MQTT\x04\xc2\0\0\0\x01d\0\x03far\0\x03far").unwrap();
        device.read_exact(&mut answer).unwrap();
        assert_eq!(answer, [0x20, 2, 0, 5], "not authorized");
    });
}

#[test]
fn a_callouts_users_may_need_one() {
    let (issuer, proxy) = (Key::account(), Key::user());
    // Either the block demands it, or the JWT.
    for by_block in [true, false] {
        let config = format!(
            "accounts {{A {{users: [{{user: auth, password: auth}}, {{user: ann, password: other}}]}}}}
            authorization {{
                timeout: 60, proxy_required: {by_block}
                auth_callout {{issuer: {}, account: A, auth_users: [auth]}}
            }}",
            issuer.public
        );
        on_each([Kind::Midge(2)], &(trusting(&[&proxy]) + &config), |server| {
            let mut service = client(server, "auth", None).unwrap();
            service.send("SUB $SYS.REQ.USER.AUTH 1\r\n").sync();
            let mut grant = || {
                let request = service.message();
                let claims = request.payload.split(|&byte| byte == b'.').nth(1).unwrap();
                let claims = BASE64_URL_SAFE_NO_PAD.decode(claims).unwrap();
                let about = serde_json::from_slice::<Value>(&claims).unwrap()["nats"].take();
                let (sub, id) = (&about["user_nkey"], &about["server_id"]["id"]);
                let user = json!({"sub": sub, "aud": "A", "nats": {"proxy_required": !by_block}});
                let response =
                    json!({"sub": sub, "aud": id, "nats": {"jwt": issuer.mint("user", user)}});
                let response = issuer.mint("authorization_response", response);
                service.publish(&request.reply.unwrap(), response);
            };
            // The name of a listed user proves nothing.
            for (name, way) in [("eve", None), ("ann", None), ("eve", Some(&proxy))] {
                let (connection, login) = (server.dial(), json!({"user": name, "pass": name}));
                thread::scope(|scope| {
                    scope.spawn(&mut grant);
                    assert_eq!(log_in(connection, login, way).is_some(), way.is_some(), "{name}");
                });
            }
        });
    }
}
