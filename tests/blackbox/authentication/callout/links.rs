//! Callouts about leaves, and to a service on another server.

use super::*;
use crate::links::logins::{hub_config, spoke_config};
use crate::links::shapes::{Shape, on_every_shape};
use crate::support::links::{Port, settle, start};
use crate::support::{Kind, assert_fields, poll};

fn config(issuer: &Key) -> String {
    format!(
        "accounts {{AUTH {{users: [{{user: auth, password: a}}]}}, A {{}}}}
        authorization {{
            {PATIENT}
            auth_callout {{issuer: {}, account: AUTH, auth_users: [auth]}}
        }}",
        issuer.public
    )
}

#[test]
fn the_service_binds_a_leaf() {
    let issuer = Key::account();
    for kind in [Kind::NatsServer, Kind::Midge(3)] {
        let port = Port::reserve();
        let hub = start(kind, &hub_config(&config(&issuer), &port, ""));
        let mut service = Service::new(hub.client_with(user("auth", "a")), &issuer, None);
        let spoke = start(Kind::NatsServer, &spoke_config(&port, "eve:e@", ""));
        // The spoke waits 2 s for its welcome, and on a loaded machine may have to ask again.
        let mut losses = 0;
        let leaf = poll("a link", || {
            let request = service.request();
            let asked = &request.claims["nats"];
            assert_fields(&asked["client_info"], json!({"kind": "Leafnode", "user": "eve"}));
            assert_eq!(asked["connect_opts"]["pass"], "e");
            service.grant(&request, request.user(&issuer, json!({"aud": "A"})));
            poll("the attempt to end", || match hub.monitor("/leafz")["leafs"].get(0) {
                Some(leaf) => Some(Some(leaf.clone())),
                None if spoke.log().matches("Stale Connection").count() > losses => {
                    losses += 1;
                    Some(None)
                }
                None => None,
            })
        });
        assert_eq!(leaf["account"], "A");
    }
}

#[test]
fn the_service_may_be_on_another_server() {
    let issuer = Key::account();
    on_every_shape(&[Shape::Routes, Shape::Gateways], &config(&issuer), |[near, far]| {
        let [mut here, there] = [near, far].map(|server| server.client_with(user("auth", "a")));
        let mut service = Service::new(there, &issuer, None);
        settle(&mut here, &mut service.connection);
        settle(&mut service.connection, &mut here);
        let mut client = offer(near.dial(), user("eve", "e"));
        let request = service.request();
        let server = &request.claims["nats"]["server_id"];
        assert_eq!(server["cluster"], client.info["cluster"], "{server}");
        service.grant(&request, request.user(&issuer, json!({"aud": "A"})));
        client.expect("PONG\r\n");
    });
}
