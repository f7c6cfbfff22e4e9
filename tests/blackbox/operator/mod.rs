//! Operator mode, with credentials that the Go library and the real tools mint.

mod account_server;
mod chain;
mod directories;
mod leniency;
mod live;
mod manual;
mod scopes;
mod sharing;
mod tools;

use serde_json::{Value, json};

use crate::support::mint::{Key, in_seconds};
use crate::support::{Connection, Kind, Server, on_each};

const MIDGE: Kind = Kind::Midge(3);
const BOTH: [Kind; 2] = [Kind::NatsServer, MIDGE];

/// A debug build checks signatures slowly, and the machine may be busy.
const PATIENT: &str = "authorization { timeout: 60 }";
const MEMORY: &str = "resolver: MEMORY";
const FULL: &str = "resolver { type: full, dir: jwt, allow_delete: true, timeout: 200ms }";

/// An operator and its system account.
pub struct Realm {
    pub operator: Key,
    jwt: String,
    pub system: Account,
}

impl Realm {
    pub fn new() -> Self {
        Self::signing_with(&Key::operator(), false)
    }

    fn signing_with(signer: &Key, is_strict: bool) -> Self {
        let operator = Key::operator();
        let system = Account::signed_by(signer, Key::account(), json!({}));
        let nats = json!({
            "system_account": system.key.public,
            "signing_keys": [signer.public],
            "strict_signing_key_usage": is_strict,
        });
        Self { jwt: operator.issue("operator", &operator, json!({"nats": nats})), operator, system }
    }

    pub fn account(&self, nats: Value) -> Account {
        self.account_of(&Key::account(), nats)
    }

    pub fn account_of(&self, key: &Key, nats: Value) -> Account {
        Account::signed_by(&self.operator, key.clone(), json!({"name": "acme", "nats": nats}))
    }

    /// Preloads the system account and `accounts`.
    pub fn config(&self, settings: &str, accounts: &[&Account]) -> String {
        let entry = |account: &&Account| format!("{}: {}\n", account.key.public, account.jwt);
        let preloads = String::from_iter([&self.system].iter().chain(accounts).map(entry));
        format!("operator: {}\n{PATIENT}\n{settings}\nresolver_preload {{\n{preloads}}}", self.jwt)
    }

    fn on_both(&self, settings: &str, accounts: &[&Account], test: impl Fn(&mut Server)) {
        on_each(BOTH, &self.config(settings, accounts), test);
    }

    #[track_caller]
    pub fn admin(&self, server: &Server) -> Admin {
        let mut connection = self.system.client(server);
        connection.send("SUB answers 1\r\n").sync();
        Admin(connection)
    }
}

pub struct Account {
    pub key: Key,
    pub jwt: String,
}

impl Account {
    pub fn signed_by(signer: &Key, key: Key, claims: Value) -> Self {
        Self { jwt: signer.issue("account", &key, claims), key }
    }

    pub fn user(&self, nats: Value) -> User {
        User::signed_by(&self.key, "user", json!({"nats": nats}))
    }

    #[track_caller]
    pub fn client(&self, server: &Server) -> Connection {
        self.user(json!({})).client(server)
    }
}

pub struct User {
    pub key: Key,
    pub jwt: String,
}

impl User {
    pub fn signed_by(signer: &Key, kind: &str, claims: Value) -> Self {
        let key = Key::user();
        Self { jwt: signer.issue(kind, &key, claims), key }
    }

    #[track_caller]
    fn try_client(&self, server: &Server) -> Option<Connection> {
        try_login(server, |connection| self.key.login(&self.jwt, connection))
    }

    #[track_caller]
    pub fn client(&self, server: &Server) -> Connection {
        self.try_client(server).expect("the user is let in")
    }

    #[track_caller]
    pub fn gets_in(&self, server: &Server) -> bool {
        self.try_client(server).is_some()
    }
}

/// `None` if the server answers with an Authorization Violation and hangs up.
#[track_caller]
fn try_login(server: &Server, options: impl FnOnce(&Connection) -> Value) -> Option<Connection> {
    let mut connection = server.dial();
    let mut options = options(&connection);
    options["verbose"] = false.into();
    options["protocol"] = 0.into();
    options["headers"] = true.into();
    options["no_responders"] = true.into();
    connection.send(format!("CONNECT {options}\r\nPING\r\n"));
    match &*String::from_utf8_lossy(&connection.next()) {
        "PONG\r\n" => return Some(connection),
        "-ERR 'Authorization Violation'\r\n" => connection.expect_close(),
        other => panic!("{other:?}"),
    }
    None
}

/// A user of the system account.
pub struct Admin(pub Connection);

impl Admin {
    /// The first answer to a request on `$SYS.REQ.` and `subject`.
    #[track_caller]
    pub fn ask(&mut self, subject: &str, body: &str) -> String {
        self.0.send(format!("PUB $SYS.REQ.{subject} answers {}\r\n{body}\r\n", body.len()));
        self.next_answer()
    }

    #[track_caller]
    pub fn next_answer(&mut self) -> String {
        String::from_utf8(self.0.message().payload).unwrap()
    }

    #[track_caller]
    pub fn ask_json(&mut self, subject: &str, body: &str) -> Value {
        serde_json::from_str(&self.ask(subject, body)).unwrap()
    }

    #[track_caller]
    pub fn push(&mut self, account: &Account) {
        let answer = self.ask_json("CLAIMS.UPDATE", &account.jwt);
        let data = json!({"account": account.key.public, "code": 200, "message": "jwt updated"});
        assert_eq!(answer["data"], data, "{answer}");
    }

    /// Why the request was refused.
    #[track_caller]
    fn refusal(&mut self, subject: &str, body: &str) -> String {
        let answer = self.ask_json(subject, body);
        assert_eq!(answer["error"]["code"], 500, "{answer}");
        answer["error"]["description"].as_str().unwrap().into()
    }
}

#[track_caller]
fn expect_publish_denied(client: &mut Connection, subject: &str) {
    let error = format!("Permissions Violation for Publish to \"{subject}\"");
    client.publish(subject, "").expect_error(&error);
}

/// Gives `connect` a Unix time soon to come, and a later one if a slow machine misses it.
#[track_caller]
pub fn before_deadline<T>(mut connect: impl FnMut(i64) -> Option<T>) -> T {
    let attempt = |seconds| {
        let deadline = in_seconds(seconds);
        let outcome = connect(deadline);
        assert!(outcome.is_some() || in_seconds(0) >= deadline, "refused before the deadline");
        outcome
    };
    [3, 10, 30].into_iter().find_map(attempt).expect("a login in time")
}
