//! JetStream's API, publishes with their headers, pulls and acks, the system account's requests and
//! the monitor's queries.
//!
//! Steps: `j` a call, `p` any message, `a` and a digit an answer to a recent one, `c` bytes, `s` a
//! message in the system account, `h` HTTP, `r` a restart, `v` reads all that is stored, `w` wait.

use serde_json::json;

use super::caller::Caller;
use super::jwt;
use super::script::{Script, Shape, digit, period};
use super::server::Server;
use crate::monitor;

pub const ACCOUNTS: &str = r#"
    ping_interval: "1000h", ping_max: 9999, system_account: S, no_auth_user: a
    accounts {
        S {users: [{user: s, password: s}]}
        A {users: [{user: a, password: a}], jetstream: on}
    }
"#;
const LIMITED: &str = r#"
    ping_interval: "1000h", ping_max: 9999, system_account: S, max_payload: 4000
    jetstream {domain: hub, strict: false, limits {max_ack_pending: 50, max_request_batch: 9}}
    feature_flags {js_ack_fc_v2: true}
    accounts {
        S {users: [{user: s, password: s}]}
        A {users: [{user: a, password: a}], jetstream {mem: 9k, disk: 9k, streams: 3, consumers: 3}}
    }
"#;

/// The clients of one server.
pub struct Session {
    pub user: Caller,
    operator: Option<Caller>,
}

pub fn standalone() -> String {
    format!("jetstream {{}}{ACCOUNTS}")
}

pub fn run(script: Script) {
    let mut server = Server::new(script.pick(&[&*standalone(), LIMITED]), script.shape);
    let mut session = Session::new(&mut server);
    for (letter, bytes) in script.steps() {
        if letter == b'r' {
            server = restart(&server, script.shape);
            session = Session::new(&mut server);
        }
        session.take(&mut server, letter, bytes);
    }
}

/// Whatever a server has taken in, it can open again.
pub fn restart(server: &Server, shape: Shape) -> Server {
    let server = server.restart(shape).unwrap();
    assert_eq!(server.damage, [""; 0]);
    server
}

impl Session {
    pub fn new(server: &mut Server) -> Self {
        Self { user: Caller::new(server, "a"), operator: None }
    }

    pub fn take(&mut self, server: &mut Server, letter: u8, mut bytes: &[u8]) {
        let user = &mut self.user;
        match letter {
            b'j' => _ = user.publish(server, &[b"$JS.API.", bytes].concat()),
            b'p' => _ = user.publish(server, bytes),
            b'a' => _ = user.answer(server, digit(&mut bytes) % 8, bytes),
            b'c' => _ = user.send(server, bytes),
            b's' => {
                let operator = self.operator.get_or_insert_with(|| Caller::new(server, "s"));
                operator.publish(server, &jwt::with_keys(bytes));
            }
            b'h' => ask_monitor(server, bytes),
            b'v' => read_everything(server, user),
            b'w' => {
                server.wait(period(bytes));
                user.read(server);
            }
            _ => {}
        }
    }
}

/// `request` may be just its path and query.
pub fn ask_monitor(server: &Server, request: &[u8]) {
    let whole = [b"GET ", request, b" HTTP/1.1\r\n\r\n"].concat();
    let request = if request.starts_with(b"/") { &whole } else { request };
    server.observe(|observer| monitor::fuzz::serve(&observer, request));
}

/// Has each stream and each consumer show what it holds, and take one more message.
pub fn read_everything(server: &mut Server, user: &mut Caller) {
    let names = |list: &serde_json::Value| {
        let names = list.as_array().into_iter().flatten().filter_map(|it| it.as_str());
        Vec::from_iter(names.take(6).map(String::from))
    };
    for stream in names(&user.call(server, "STREAM.NAMES", "")["streams"]) {
        let details = r#"{"subjects_filter":">","deleted_details":true}"#;
        let info = user.call(server, &format!("STREAM.INFO.{stream}"), details);
        user.call(server, &format!("STREAM.MSG.GET.{stream}"), r#"{"last_by_subj":">"}"#);
        for subject in names(&info["config"]["subjects"]).iter().take(1) {
            user.publish(server, format!("{}\nmore", subject.replace(['*', '>'], "z")).as_bytes());
        }
        for name in names(&user.call(server, &format!("CONSUMER.NAMES.{stream}"), "")["consumers"])
        {
            let pull = r#"{"batch":5,"no_wait":true}"#;
            user.call(server, &format!("CONSUMER.MSG.NEXT.{stream}.{name}"), pull);
            user.answer(server, 0, b"+ACK");
            user.call(server, &format!("CONSUMER.INFO.{stream}.{name}"), "");
        }
        let reader = json!({"stream_name": stream, "config": {"deliver_subject": "all"}});
        user.call(server, &format!("CONSUMER.CREATE.{stream}"), &reader.to_string());
    }
}
