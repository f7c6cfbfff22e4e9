//! Who is let in, and what they may then do.

use serde_json::json;

use super::*;
use crate::operator::Realm;
use crate::reload::reload;
use crate::support::mint::Key;
use crate::support::pki::Certificate;
use crate::support::tls::{Dialler, socket};
use crate::support::{Launch, assert_fields};

fn not_authorized(version: Version) -> u8 {
    if version == V5 { 0x87 } else { 5 }
}

/// An empty user stands for no credentials.
#[track_caller]
fn expect_verdicts(server: &Server, version: Version, logins: &[(&str, &str, bool)]) {
    for &(user, password, is_let_in) in logins {
        let hello = Hello::new(version, "");
        let hello = if user.is_empty() { hello } else { hello.login(user, password) };
        let expected = if is_let_in { 0 } else { not_authorized(version) };
        assert_eq!(server.verdict_on(&hello), expected, "{user}, {password}");
    }
}

#[test]
fn users_tokens_guests_and_connection_types() {
    let users = "authorization { timeout: 60, users: [
        {user: ann, password: a}
        {user: meter, password: m, allowed_connection_types: [MQTT]}
        {user: web, password: w, allowed_connection_types: [STANDARD, MQTT_WS]}
    ] }";
    let token = "authorization { timeout: 60, token: t }";
    let own = "authorization { timeout: 60, user: dev, password: d }";
    for (block, rest, logins) in [
        ("", users, [("ann", "a", true), ("ann", "b", false), ("", "", false)]),
        ("no_auth_user: ann", users, [("", "", true), ("meter", "m", true), ("web", "w", false)]),
        ("", token, [("anyone", "t", true), ("t", "", false), ("", "", false)]),
        (own, token, [("dev", "d", true), ("anyone", "t", false), ("", "", false)]),
    ] {
        in_each_version(&(config(block) + rest), |server, version| {
            expect_verdicts(server, version, &logins);
        });
    }
}

#[test]
fn a_bearer_jwt_is_a_password_and_no_other_jwt_is() {
    let realm = Realm::new();
    let account = realm.account(json!({"limits": {"mem_storage": -1, "disk_storage": -1}}));
    let [bearer, signer, elsewhere] = [
        json!({"bearer_token": true}),
        json!({}),
        json!({"bearer_token": true, "allowed_connection_types": ["STANDARD"]}),
    ]
    .map(|nats| account.user(nats).jwt);
    let config = realm.config(&(config("") + "resolver: MEMORY"), &[&account]);
    in_each_version(&config, |server, version| {
        let logins = [("x", &*bearer, true), ("x", &signer, false), ("x", &elsewhere, false)];
        expect_verdicts(server, version, &logins);
        expect_verdicts(server, version, &[("x", "eyJ.a.b", false), ("", "", false)]);
    });
}

#[test]
fn a_callout_hears_of_the_device_and_decides() {
    use base64::prelude::*;
    let issuer = Key::account();
    let rest = format!(
        "accounts {{ AUTH {{ users: [{{user: auth, password: a}}] }}, A {{ jetstream: on }} }}
        authorization {{
            timeout: 60, auth_callout {{ issuer: {}, account: AUTH, auth_users: [auth] }}
        }}",
        issuer.public
    );
    in_each_version(&(config("") + &rest), |server, version| {
        let mut service = server.client_with(json!({"user": "auth", "pass": "a"}));
        service.send("SUB $SYS.REQ.USER.AUTH 1\r\n").sync();
        for is_granted in [true, false] {
            let mut device = Device::dial(server.mqtt_address(), version);
            device.send(Hello::new(version, "meter-7").login("eve", "e").packet());
            let request = service.message();
            let claims = request.payload.split(|&byte| byte == b'.').nth(1).unwrap();
            let claims = BASE64_URL_SAFE_NO_PAD.decode(claims).unwrap();
            let about = &serde_json::from_slice::<serde_json::Value>(&claims).unwrap()["nats"];
            assert_fields(&about["client_info"], json!({"type": "mqtt", "mqtt_id": "meter-7"}));
            assert_fields(&about["connect_opts"], json!({"user": "eve", "pass": "e"}));

            let user = issuer.mint("user", json!({"sub": about["user_nkey"], "aud": "A"}));
            let verdict = if is_granted { json!({"jwt": user}) } else { json!({"error": "no"}) };
            let response = json!({"sub": about["user_nkey"], "aud": about["server_id"]["id"], "nats": verdict});
            service
                .publish(&request.reply.unwrap(), issuer.mint("authorization_response", response));
            assert_eq!(device.connack(), if is_granted { 0 } else { not_authorized(version) });
        }
    });
}

#[test]
fn a_certificate_names_the_user_at_its_own_port_alone() {
    let authority = Certificate::authority("Devices");
    let own = authority.server("localhost");
    let tls = "tls { cert_file: own.pem, key_file: own.key, ca_file: ca.pem
        verify_and_map: true, timeout: 60 }";
    let config = config(tls) + "authorization { timeout: 60, users: [{user: 'CN=meter'}] }";
    for (kind, version) in [(Kind::NatsServer, V3), (MIDGE, V3), (MIDGE, V5)] {
        let launch = Launch::of(kind).file("ca.pem", authority.pem()).file("own.pem", own.pem());
        let server = launch.file("own.key", own.key.serialize_pem()).config(&config).start();
        let dial = |subject| {
            let dialler = Dialler::trusting(&authority).showing(&authority.named(subject, |_| {}));
            Device::through(dialler.secure(socket(server.mqtt_address())).unwrap(), version)
        };
        let mut device = dial("/CN=meter").connect(&Hello::new(version, "d"));
        device.subscribe("a", 0);
        assert_eq!(device.say("a", "x").message(), Publish::new("a", "x"));
        let claim = Hello::new(version, "d").login("CN=meter", "");
        assert_eq!(dial("/CN=other").send(claim.packet()).connack(), not_authorized(version));
        if kind == MIDGE {
            let mut client = server.dial();
            client
                .send("CONNECT {\"user\":\"CN=meter\"}\r\n")
                .expect_error("Authorization Violation");
        }
    }
}

#[test]
fn a_device_that_sends_no_connect_is_closed_even_on_an_open_server() {
    on_each([MIDGE], &config("authorization { timeout: 0.1 }"), |server| {
        Device::dial(server.mqtt_address(), V3).send([0x10, 20, 0]).expect_close();
    });
}

fn with_rights(subscribe: &str) -> String {
    let rights = format!("publish: ['up.>', '$MQTT.>'], subscribe: {subscribe}");
    let users = format!("{{user: admin}}, {{user: meter, permissions {{ {rights} }} }}");
    config("") + &format!("authorization {{ timeout: 60, users: [{users}] }}")
}

#[test]
fn permissions_bind_publishes_wills_filters_and_deliveries() {
    on_midge(
        &with_rights("{allow: ['down', 'down.>'], deny: 'down.secret'}"),
        |server, version| {
            let hello = Hello::new(version, "d").login("meter", "");
            let mut admin = server.device(&Hello::new(version, "a").login("admin", ""));
            let mut device = server.device(&hello.clone().will(Publish::new("down/will", "")));
            let denied = if version == V5 { 0x87 } else { 0x80 };
            assert_eq!([device.subscribe("#", 0), device.subscribe("down/secret", 1)], [denied; 2]);
            assert_eq!([device.subscribe("down/#", 1), admin.subscribe("up/+", 0)], [1, 0]);

            // 3.1.1 can only acknowledge what it drops.
            let refusal = |kind, id| {
                if version == V5 { vec![kind, 3, 0, id, 0x87] } else { vec![kind, 2, 0, id] }
            };
            device.say("down/a", "").publish(&Publish::new("up/a", "").at(1, 1));
            device.publish(&Publish::new("down/a", "").at(1, 2).retained());
            device.publish(&Publish::new("$MQTT/msgs/down/a", "").at(2, 3));
            device
                .expect_ack(PUBACK, 1)
                .expect(refusal(PUBACK, 2))
                .expect(refusal(PUBREC, 3))
                .sync();
            assert_eq!(admin.topics(), ["up/a"]);

            for (qos, id) in [(0, 0), (1, 1)] {
                admin.publish(&Publish::new("down/secret", "").at(qos, id));
                admin.publish(&Publish::new("down/open", "").at(qos, id + 1));
                assert_eq!(device.message().topic, "down/open");
            }
            drop(device);
            server.expect_log("Will not published: Publish Violation - Subject \"down.will\"");
        },
    );
}

#[test]
fn a_reload_reaches_connected_devices() {
    on_midge(&with_rights("['a', 'b']"), |server, version| {
        let hello = |id| Hello::new(version, id).login("meter", "");
        let [mut kept, mut cut] = ["kept", "cut"].map(|id| server.device(&hello(id)));
        assert_eq!([kept.subscribe("a", 0), cut.subscribe("b", 0)], [0, 0]);
        reload(server, &with_rights("a"));
        cut.expect_dismissal(0x87);
        kept.sync();
        reload(server, &with_rights("a").replace("meter", "other"));
        kept.expect_dismissal(0x87);
    });
}

#[test]
fn a_trace_shows_packets_and_no_password() {
    let config =
        config("") + "trace: true, debug: true, authorization { timeout: 60, token: s3cret }";
    on_each([MIDGE], &config, |server| {
        let mut device = server.device(&Hello::new(V5, "d").login("u", "s3cret"));
        device.subscribe("a", 0);
        assert_eq!(device.say("a", "x").message(), Publish::new("a", "x"));
        server.expect_log("<<- [PUBLISH \"a\" QoS=0");
        server.expect_log("->> [PUBLISH \"a\" size=1]");
        assert!(!server.log().contains("s3cret"));
    });
}
