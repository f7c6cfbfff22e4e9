//! Callouts that an account's JWT asks for.

use super::*;
use crate::support::{Kind, assert_fields, on_each, on_every_server};

/// The service lives in `home`, and may place users there and in `tenant`, but not in `foreign`.
struct World {
    operator: Key,
    system: Key,
    home: Key,
    tenant: Key,
    tenant_signer: Key,
    foreign: Key,
    service_user: Key,
    xkey: Option<XKey>,
}

impl World {
    fn new(xkey: Option<XKey>) -> Self {
        let [system, home, tenant, tenant_signer, foreign] = [(); 5].map(|()| Key::account());
        let (operator, service_user) = (Key::operator(), Key::user());
        Self { operator, system, home, tenant, tenant_signer, foreign, service_user, xkey }
    }

    fn config(&self) -> String {
        let authorization = json!({
            "auth_users": [self.service_user.public],
            "allowed_accounts": [self.tenant.public],
            "xkey": self.xkey.as_ref().map(XKey::public_key),
        });
        let preloads = [
            (&self.system, json!({})),
            (&self.home, json!({"authorization": authorization})),
            (&self.tenant, json!({"signing_keys": [self.tenant_signer.public]})),
            (&self.foreign, json!({})),
        ]
        .map(|(key, claims)| format!("{}: {}", key.public, self.account(key, claims)));
        let bearer = json!({"name": "sentinel", "nats": {"bearer_token": true}});
        format!(
            "operator: {}\nsystem_account: {}\nresolver: MEMORY\nresolver_preload {{\n{}\n}}
            default_sentinel: {}\nauthorization {{ {PATIENT} }}",
            self.operator.issue("operator", &self.operator, json!({})),
            self.system.public,
            preloads.join("\n"),
            self.home.issue("user", &Key::user(), bearer),
        )
    }

    fn account(&self, key: &Key, claims: Value) -> String {
        self.operator.issue("account", key, json!({"nats": claims}))
    }

    #[track_caller]
    fn service(&self, server: &Server) -> Service<'_> {
        let mut connection = log_in(server, &self.home, &self.service_user);
        connection.expect("PONG\r\n");
        Service::new(connection, &self.home, self.xkey.as_ref())
    }
}

#[track_caller]
fn log_in(server: &Server, account: &Key, user: &Key) -> Connection {
    let jwt = account.issue("user", user, json!({}));
    let connection = server.dial();
    let mut credentials = user.login(&jwt, &connection);
    credentials["headers"] = true.into();
    offer(connection, credentials)
}

#[test]
fn the_service_places_users_in_allowed_accounts_in_the_clear_or_sealed() {
    for world in [World::new(None), World::new(Some(XKey::new()))] {
        on_every_server(&world.config(), |server| {
            let mut service = world.service(server);
            let by_signer = json!({"name": "Eve", "nats": {"issuer_account": world.tenant.public}});
            for (signer, claims, account) in [
                (&world.tenant, json!({"name": "Eve"}), &world.tenant),
                (&world.tenant_signer, by_signer, &world.tenant),
                (&world.home, json!({"name": "Eve"}), &world.home),
            ] {
                let mut client = offer(server.dial(), user("eve", "e"));
                let request = service.request();
                let asked = &request.claims["nats"];
                assert_eq!(request.claims["sub"], world.home.public);
                assert_fields(&asked["connect_opts"], user("eve", "e"));
                assert!(asked["connect_opts"]["jwt"].is_string(), "{asked}");
                assert_fields(
                    &asked["client_info"],
                    json!({"user": "eve", "name_tag": "sentinel"}),
                );
                service.grant(&request, request.user(signer, claims));
                let info = user_info(client.expect("PONG\r\n"));
                assert_fields(&info, json!({"user": "Eve", "account": account.public}));
            }
        });
    }
}

#[test]
fn only_users_of_the_callouts_account_are_sent_to_it() {
    let world = World::new(None);
    on_every_server(&world.config(), |server| {
        let mut service = world.service(server);
        expect_no_requests_from(&mut service.connection);
        log_in(server, &world.tenant, &Key::user()).expect("PONG\r\n");

        let sentinel = Key::user();
        let mut client = log_in(server, &world.home, &sentinel);
        let request = service.request();
        let about = json!({"user": sentinel.public, "nonce": client.info["nonce"]});
        assert_fields(&request.claims["nats"]["client_info"], about);
        service.grant(&request, request.user(&world.home, json!({})));
        expect_no_requests_from(client.expect("PONG\r\n"));
    });
}

#[test]
fn the_issued_user_needs_an_allowed_account_and_its_signature() {
    let world = World::new(None);
    on_every_server(&world.config(), |server| {
        let mut service = world.service(server);
        let in_tenant = json!({"nats": {"issuer_account": world.tenant.public}});
        for (signer, claims) in
            [(&world.foreign, json!({})), (&world.system, json!({})), (&world.home, in_tenant)]
        {
            let client = offer(server.dial(), json!({}));
            let request = service.request();
            service.grant(&request, request.user(signer, claims));
            expect_refused(client);
        }
    });
}

#[test]
fn a_response_in_the_clear_needs_the_callout_accounts_signature() {
    let world = World::new(None);
    let refuses = |server: &mut Server, claims_to_be: &str| {
        let mut service = Service { signer: &world.tenant, ..world.service(server) };
        let client = offer(server.dial(), json!({}));
        let request = service.request();
        let user = request.user(&world.tenant, json!({}));
        service.respond(
            &request,
            request.response(json!({"jwt": user, "issuer_account": claims_to_be})),
        );
        expect_refused(client);
    };
    on_every_server(&world.config(), |server| refuses(server, ""));
    // nats-server takes the response's word for it.
    on_each([Kind::Midge(3)], &world.config(), |server| refuses(server, &world.home.public));
}

#[test]
fn revoking_an_issued_user_ends_its_connection() {
    let world = World::new(None);
    on_every_server(&world.config(), |server| {
        let mut service = world.service(server);
        let [(mut revoked, request), (mut spared, _)] = [(); 2].map(|()| {
            let mut client = offer(server.dial(), json!({}));
            let request = service.request();
            service.grant(&request, request.user(&world.tenant, json!({})));
            client.expect("PONG\r\n");
            (client, request)
        });
        let key = request.claims["nats"]["user_nkey"].as_str().unwrap();
        let revocations = json!({"revocations": {key: crate::support::mint::in_seconds(60)}});
        let subject = format!("$SYS.REQ.ACCOUNT.{}.CLAIMS.UPDATE", world.tenant.public);
        let mut admin = log_in(server, &world.system, &Key::user());
        admin.expect("PONG\r\n").publish(&subject, world.account(&world.tenant, revocations));
        revoked.expect_error("User Authentication Revoked").expect_close();
        spared.sync();
    });
}

#[test]
fn an_issued_user_outlasts_the_sentinel_that_led_to_the_callout() {
    let world = World::new(None);
    let config = world.config();
    on_each([Kind::Midge(3)], &config, |server| {
        let mut service = world.service(server);
        let mut client = offer(server.dial(), json!({}));
        let request = service.request();
        service.grant(&request, request.user(&world.tenant, json!({})));
        client.expect("PONG\r\n");
        let without = config.replace("default_sentinel", "# default_sentinel");
        std::fs::write(server.path("server.conf"), without).unwrap();
        server.process.signal(libc::SIGHUP);
        server.expect_log("Reloaded server configuration");
        expect_refusal(server, json!({}));
        client.sync();
    });
}
