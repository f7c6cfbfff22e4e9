//! Whose a session is, what it may still be sent, and an operator's word over it.

use base64::prelude::*;

use super::*;
use crate::reload::reload;
use crate::support::mint::Key;

#[test]
fn a_name_that_no_callout_has_vouched_for_opens_no_session_of_another() {
    let issuer = Key::account();
    let rest = format!(
        "accounts {{ AUTH {{ users: [{{user: auth, password: a}}] }}, A {{ jetstream: on }} }}
        authorization {{
            timeout: 60, auth_callout {{ issuer: {}, account: AUTH, auth_users: [auth] }}
        }}",
        issuer.public
    );
    on_each([MIDGE], &(config("") + &rest), |server| {
        let mut service = server.client_with(json!({"user": "auth", "pass": "a"}));
        service.send("SUB $SYS.REQ.USER.AUTH 1\r\n").sync();
        // Each claims to be Ann, and the service issues a user called `name`.
        let mut enter = |token: &str, name: &str, is_present: bool| {
            let mut device = Device::dial(server.mqtt_address(), V5);
            device.send(lasting(V5, "meter").login("ann", token).packet());
            let request = service.message();
            let claims = request.payload.split(|&byte| byte == b'.').nth(1).unwrap();
            let claims = BASE64_URL_SAFE_NO_PAD.decode(claims).unwrap();
            let about = &serde_json::from_slice::<Value>(&claims).unwrap()["nats"];
            let (key, id) = (&about["user_nkey"], &about["server_id"]["id"]);
            let user = issuer.mint("user", json!({"sub": key, "aud": "A", "name": name}));
            let response = json!({"sub": key, "aud": id, "nats": {"jwt": user}});
            let response = issuer.mint("authorization_response", response);
            service.publish(&request.reply.unwrap(), response);
            assert_eq!(device.connack(), 0);
            assert_eq!(device.welcome[0] == 1, is_present, "with {token}, as {name:?}");
            device
        };
        let mut named = enter("first", "ann", false);
        let mut nameless = enter("first", "", false);
        enter("eve's", "", false).disconnect();
        named.sync().disconnect();
        nameless.sync().disconnect();
        enter("first", "", true);
        enter("renewed", "ann", true);
    });
}

#[test]
fn what_has_left_the_allow_list_is_not_sent_on_resuming() {
    let allowing = |subjects: &str| {
        let meter = format!("{{user: meter, permissions {{ subscribe: {subjects} }} }}");
        config("") + &format!("authorization {{ timeout: 60, users: [{{user: w}}, {meter}] }}")
    };
    on_midge(&allowing("[a, b]"), |server, version| {
        let hello = lasting(version, "reader").login("meter", "");
        let mut writer = server.device(&Hello::new(version, "w").login("w", ""));
        let mut reader = subscriber(server, &hello, "a", 1);
        assert_eq!(reader.subscribe("b", 1), 1);
        writer.tell("a", "in flight", 1).tell("b", "still allowed", 1);
        let [_, allowed] = [(); 2].map(|()| reader.message());
        reader.disconnect();
        writer.tell("a", "queued", 1).tell("b", "last", 1);
        reload(server, &allowing("[b]"));
        resume(server, &hello).expect_again(&allowed).take("last");
    });
}

#[test]
fn a_device_that_is_kicked_is_told_so_and_keeps_its_session() {
    let accounts =
        "accounts { A { jetstream: on, users: [{user: a}] }, SYS { users: [{user: s}] } }
        system_account: SYS, authorization { timeout: 60 }";
    on_midge(&(config("") + accounts), |server, version| {
        let hello = lasting(version, "meter").login("a", "");
        let mut device = begin(server, &hello);
        let mut operator = server.client_with(json!({"user": "s"}));
        let id = operator.info["server_id"].as_str().unwrap().to_owned();
        operator.send("SUB answer 1\r\n");
        let mut ask = |name: &str, body: Value| {
            let body = body.to_string();
            let line = format!("PUB $SYS.REQ.SERVER.{id}.{name} answer {}", body.len());
            let answer = operator.send(format!("{line}\r\n{body}\r\n")).message();
            serde_json::from_slice::<Value>(&answer.payload).unwrap()
        };
        let found = ask("CONNZ", json!({"mqtt_client": "meter"}));
        let cid = &found["data"]["connections"][0]["cid"];
        assert_eq!(ask("KICK", json!({"cid": cid}))["error"], Value::Null);
        device.expect_dismissal(0x98);
        resume(server, &hello);
    });
}
