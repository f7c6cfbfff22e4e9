//! The pages about connections, subscriptions, accounts and queues, and every page's fields.

mod accounts;
mod connections;
mod fields;
mod requests;
mod scale;

use serde_json::{Value, json};

use crate::support::{Connection, Kind, Server, get};

const MIDGE: Kind = Kind::Midge(3);
const PASSWORD: &str = "s3cret";
const ACCOUNTS: &str = "
    accounts {
        A { users: [{ user: a, password: s3cret }, { user: a2, password: s3cret }] }
        B { users: [{ user: b, password: s3cret }] }
        S { users: [{ user: s, password: s3cret }] }
    }
    system_account: S, authorization { timeout: 600 }
";

#[track_caller]
fn login(server: &Server, user: &str, name: &str) -> Connection {
    server.client_with(json!({"user": user, "pass": PASSWORD, "name": name}))
}

fn cid(connection: &Connection) -> u64 {
    connection.info["client_id"].as_u64().unwrap()
}

/// One field of each item of a list, which may have been left out for being empty.
fn column(list: &Value, field: &str) -> Vec<Value> {
    list.as_array().into_iter().flatten().map(|item| item[field].clone()).collect()
}

/// The names of the connections that `/connz` lists, in its order.
#[track_caller]
fn names(server: &Server, query: &str) -> String {
    let page = server.monitor(&format!("/connz?{query}"));
    let names = column(&page["connections"], "name");
    assert_eq!(page["num_connections"], names.len());
    names.iter().map(|name| name.as_str().unwrap_or("?")).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn expect_closed(server: &Server, count: usize) -> Value {
    server.expect_page("/connz?state=closed", |page| page["total"] == count)
}

#[track_caller]
fn assert_refused(server: &Server, path: &str, words: &str) {
    let response = get(server.monitor_address(), path);
    assert!(response.status == 400 && response.body.contains(words), "{path}: {response:?}");
}
