//! The manual's examples.

use super::*;
use crate::support::{Kind, on_each};

#[test]
fn every_example_starts_both_servers_and_lets_its_user_in() {
    let page = include_str!("../../../docs/security/authentication.md");
    let examples: Vec<_> = page.split("```conf").skip(1).collect();
    let logins = [
        json!({"auth_token": "s3cret"}),
        user("ann", "s3cret"),
        user("till", "s3cret"),
        user("auth", "s3cret"),
    ];
    assert_eq!(examples.len(), logins.len());
    for (example, login) in examples.into_iter().zip(logins) {
        let config = example.split("```").next().unwrap();
        on_each([Kind::NatsServer, Kind::Midge(3)], config, |server| {
            offer(server.dial(), login.clone()).expect("PONG\r\n");
        });
    }
}
