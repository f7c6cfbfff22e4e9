//! Turning JetStream on, for the server and for each account.

mod accounts;
mod files;
mod reload;

use serde_json::{Value, json};

use super::{Api, assert_error};
use crate::support::{Kind, Server};

const BOTH: [Kind; 2] = [Kind::NatsServer, Kind::Midge(2)];

#[track_caller]
fn log_in(server: &Server, user: &str) -> Api {
    Api::over(server.client_with(json!({"user": user})))
}

#[track_caller]
fn limits(api: &mut Api) -> Value {
    api.ok("INFO", Value::Null)["limits"].take()
}

#[track_caller]
fn expect_not_enabled(api: &mut Api) {
    assert_error(&api.call("INFO", Value::Null), 10039);
}
