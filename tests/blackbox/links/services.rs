//! Mappings and imported services, where requester and responder are on different servers.

use serde_json::{Value, json};

use super::shapes::{Shape, on_every_shape};
use crate::support::links::{arrived, settle};
use crate::support::{Connection, Server};

const ACCOUNTS: &str = r#"accounts {
    SHOP {
        users: [{user: shop, password: x}]
        exports: [{service: "price.*"}, {service: list, response_type: stream}]
    }
    BUYER {
        users: [{user: buyer, password: x}]
        imports: [
            {service: {account: SHOP, subject: "price.*"}, to: "ask.*"}
            {service: {account: SHOP, subject: list}}
        ]
        mappings {"old.*": "new.{{wildcard(1)}}", "new.*": "newer.{{wildcard(1)}}"}
    }
}"#;

fn client(server: &Server, user: &str) -> Connection {
    server.client_with(json!({"user": user, "pass": "x"}))
}

#[test]
fn a_service_is_called_once_and_its_reply_comes_back() {
    on_every_shape(&[Shape::Routes, Shape::Gateways], ACCOUNTS, |[near, far]| {
        for (near, far) in [(near, far), (far, near)] {
            let (mut buyer, mut shop) = (client(near, "buyer"), client(far, "shop"));
            // Its interest takes the request to the far server in the buyer's account too.
            let mut onlooker = client(far, "buyer");
            onlooker.send("SUB ask.* 1\r\n");
            settle(&mut buyer, &mut onlooker);
            shop.send("SUB price.* 1\r\n");
            let mut other = client(near, "shop");
            settle(&mut other, &mut shop);

            buyer.send("SUB inbox 1\r\nPUB ask.tea inbox 0\r\n\r\n");
            let request = shop.message();
            assert_eq!(request.subject, "price.tea");
            let info: Value = serde_json::from_str(request.header("Nats-Request-Info")).unwrap();
            assert_eq!(info["acc"], "BUYER");
            shop.publish(&request.reply.unwrap(), "3");
            buyer.expect("MSG inbox 1 1\r\n3\r\n");
            assert_eq!(arrived(&mut buyer, &mut onlooker), ["ask.tea"]);
            settle(&mut other, &mut shop);
        }
    });
}

#[test]
fn a_mapping_applies_on_the_publishers_server_alone() {
    on_every_shape(&[Shape::Routes, Shape::Gateways], ACCOUNTS, |[near, far]| {
        for (near, far) in [(near, far), (far, near)] {
            let (mut writer, mut reader) = (client(near, "buyer"), client(far, "buyer"));
            reader.send("SUB *.a 1\r\n");
            settle(&mut writer, &mut reader);
            writer.publish("old.a", "");
            assert_eq!(arrived(&mut writer, &mut reader), ["new.a"]);
        }
    });
}
