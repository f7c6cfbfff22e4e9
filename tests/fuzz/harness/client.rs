//! What a client sends: operations, headers and credentials, behind a PROXY header or TLS or not.
//!
//! Steps: `r` bytes, `m` a message that lacks its sizes, `o` the same from a client of another
//! account, `a` that client's answer, `w` wait.

use super::caller::{Caller, sized};
use super::script::{Script, Shape, line, period};
use super::server::Server;
use crate::transport::ProxyHeader;

const OPEN: &str = "max_payload: 40000, max_control_line: 256, max_subs: 20, max_sub_tokens: 9";
const PROXIED: &str = "proxy_protocol: true, proxies {trusted: [{key: <U>}]}";
const SECURED: &str = "tls {cert_file: cert, key_file: key}, allow_non_tls: true";
const EAGER: &str = "proxy_protocol: true, tls {cert_file: cert, key_file: key, first: auto}";
pub const ACCOUNTS: &str = r#"
    system_account: S, no_auth_user: a
    accounts {
        S {users: [{user: s, password: s}]}
        A {
            users: [
                {user: a, password: a}
                {nkey: <U>}
                {user: p, password: p, permissions {
                    publish {allow: ["a.>", "ask.*"], deny: "a.no"}
                    subscribe {allow: ["a.>", "q.* workers"], deny: ["a.*.secret"]}
                    allow_responses {max: 2}
                }}
            ]
            imports: [
                {service {account: B, subject: "help.*"}, to: "ask.*", share: true}
                {service {account: B, subject: "many.>"}}
                {stream {account: B, subject: "news.>"}, prefix: b, allow_trace: true}
            ]
            exports: [{stream: "a.>"}]
            mappings {
                "m.*.*": "a.{{split(1,-)}}.{{partition(3,1,2)}}.{{slicefromright(2,2)}}"
                "w.>": [{dest: "a.>", weight: 60}, {dest: "q.>", weight: 30}]
            }
            msg_trace {dest: traces}
        }
        B {
            users: [{user: b, password: b}]
            exports: [
                {service: "help.*", allow_trace: true, latency {sampling: headers, subject: slow}}
                {service: "many.>", response_type: stream}
                {stream: "news.>"}
            ]
            imports: [{stream {account: A, subject: "a.*.*"}, to: "from.$2.$1"}]
        }
    }
"#;

pub fn run(script: Script) {
    let config = script.pick(&[OPEN, ACCOUNTS, PROXIED, SECURED, EAGER]);
    let whole = converse(config, script, Shape { piece_max: usize::MAX, ..script.shape });
    if script.shape.piece_max < usize::MAX
        && let Some((whole, split)) = whole.zip(converse(config, script, script.shape))
        && script.shape.shards == 1
    {
        assert_eq!(whole.escape_ascii().to_string(), split.escape_ascii().to_string());
    }
    script.steps().take(1).for_each(|(_, bytes)| proxy_header(bytes));
}

/// What it was sent, unless that depends on when its bytes came.
fn converse(config: &str, script: Script, shape: Shape) -> Option<Vec<u8>> {
    let server = &mut Server::new(config, shape);
    let mut other = [OPEN, ACCOUNTS].contains(&config).then(|| Caller::new(server, "b"));
    let mut client = Caller::silent(server);
    for (letter, bytes) in script.steps() {
        let (head, body) = line(bytes);
        match (letter, &mut other) {
            (b'w', _) => server.wait(period(bytes)),
            (b'm', _) => client.wire.write(&sized(head, body)),
            (b'o', Some(other)) => _ = other.publish(server, bytes),
            (b'a', Some(other)) => _ = other.answer(server, 0, bytes),
            _ => client.wire.write(bytes),
        }
        // Those that begin TLS are not answered in the clear.
        match &mut other {
            Some(other) => _ = (client.read(server), other.read(server)),
            None => server.settle(),
        }
    }
    let is_steady = !(client.wire.is_closed() || server.has_deferred || server.is_spent());
    client.wire.finish();
    if let Some(mut other) = other {
        other.send(server, b"PING\r\n");
        assert!(other.transcript.ends_with(b"PONG\r\n") || other.wire.is_closed() || !is_steady);
        other.wire.finish();
    }
    server.expect_empty();
    (is_steady && config == OPEN).then_some(client.transcript)
}

/// No start of a header is taken for anything else.
fn proxy_header(bytes: &[u8]) {
    if let Ok(ProxyHeader::Whole { length, .. }) = ProxyHeader::parse(bytes) {
        assert_eq!(ProxyHeader::parse(&bytes[..length]), ProxyHeader::parse(bytes));
        for end in 0..length {
            assert_eq!(ProxyHeader::parse(&bytes[..end]), Ok(ProxyHeader::Incomplete));
        }
    }
}
