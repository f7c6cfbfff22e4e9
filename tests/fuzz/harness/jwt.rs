//! JWTs of every type, signed after they were changed, and a server that is given them. Its other
//! variants are for the rest of what trust rests on: [certificates], and an account server's HTTP.
//!
//! A step's claims are signed by the key that they name as their issuer, and `<A>` is the public
//! key `A`. Steps: `o` an operator, `a` an account, `d` a deletion, `u` a user that logs in, `c` a
//! callout's response about `<C>`, `t` a token that later ones hold as `<T>`, and `x` one as it is.
//! `l` logs in with a password, `n` and `p` are the latest user's bytes and message, `s` is a
//! message for the authority, `h` asks the monitor, and `w` waits.

use std::sync::LazyLock;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use memchr::memmem;
use nkeys::{KeyPair, KeyPairType, XKey};

use super::caller::Caller;
use super::script::{Script, line, period, replace};
use super::server::Server;
use super::{api, certificates};
use crate::access::jwt::{OperatorClaims, Stamp, Trust, UserClaims, undecorated};
use crate::access::spec::Operators;
use crate::auth::exchange::Letter;
use crate::transport::http;

const OPERATED: &str = r#"
    operator: operator, resolver {type: full, dir: "/nowhere", allow_delete: true}
    cluster {name: C, port: 6222}, leafnodes {port: 7422}
"#;
const DELEGATING: &str = r#"
    accounts {A {users: [{user: a, password: a}]}, B {}}
    authorization {auth_callout {issuer: <A>, account: A, auth_users: [a], xkey: <X>}}
"#;

/// `S` is the system account, and `P` and `K` are signing keys.
static KEYS: LazyLock<Vec<(u8, KeyPair)>> = LazyLock::new(|| {
    let kinds = [
        ("OP", KeyPairType::Operator),
        ("ABKS", KeyPairType::Account),
        ("UV", KeyPairType::User),
        ("MN", KeyPairType::Server),
    ];
    let pairs = kinds.iter().flat_map(|(names, kind)| names.bytes().map(move |name| (name, kind)));
    pairs
        .map(|(name, kind)| (name, KeyPair::new_from_raw(kind.clone(), [name; 32]).unwrap()))
        .collect()
});

static MARKS: LazyLock<Vec<(String, String)>> = LazyLock::new(|| {
    let public = KEYS.iter().map(|(name, key)| (format!("<{}>", *name as char), key.public_key()));
    let curve = ("<X>".into(), XKey::new_from_raw([b'X'; 32]).public_key());
    public.chain([curve, ("<seed>".into(), key(b'U').seed().unwrap())]).collect()
});

pub fn key(name: u8) -> &'static KeyPair {
    &KEYS.iter().find(|(known, _)| *known == name).unwrap_or(&KEYS[0]).1
}

pub fn with_keys(text: &[u8]) -> Vec<u8> {
    let marks = MARKS.iter().filter(|_| text.contains(&b'<'));
    marks.fold(text.into(), |text, (mark, key)| replace(&text, mark, key.as_bytes()))
}

pub fn operator() -> String {
    let nats = r#"{"type":"operator","version":2,"signing_keys":["<P>"],"system_account":"<S>"}"#;
    sign(format!(r#"{{"iss":"<O>","sub":"<O>","nats":{nats}}}"#).as_bytes())
}

pub fn run(script: Script) {
    match script.variant % 4 {
        0 => serve(OPERATED, script),
        1 => serve(DELEGATING, script),
        2 => certificates::run(script),
        _ => {
            script.steps().for_each(|(_, answer)| http::fuzz::read(answer, script.shape.piece_max))
        }
    }
}

fn serve(config: &str, script: Script) {
    let server = &mut Server::new(config, script.shape);
    let (mut users, mut held) = (Vec::<Caller>::new(), String::new());
    for (letter, bytes) in script.steps() {
        let callout = server.letters.iter().rfind(|(subject, _)| subject == b"$SYS.REQ.USER.AUTH");
        let inbox = callout.map(|(_, inbox)| inbox.clone()).unwrap_or_default();
        let stranger = inbox.rsplit(|&byte| byte == b'.').next().unwrap_or_default();
        let claims = replace(&replace(bytes, "<T>", held.as_bytes()), "<C>", stranger);
        match (letter, users.last_mut()) {
            (b't', _) => held = sign(&claims),
            (b'o', _) => decode(&sign(&claims)),
            (b'x', _) => decode(undecorated(&String::from_utf8_lossy(&claims))),
            (b'a', _) => post(server, b"$SYS.REQ.CLAIMS.UPDATE", sign(&claims).as_bytes()),
            (b'd', _) => post(server, b"$SYS.REQ.CLAIMS.DELETE", sign(&claims).as_bytes()),
            (b's', _) => post(server, &with_keys(line(&claims).0), &with_keys(line(&claims).1)),
            (b'c', _) => {
                let accounts = Vec::from_iter(server.policy.accounts.iter().map(|(id, _)| id));
                let response = sign(&claims).into_bytes();
                for account in accounts {
                    server.post(Letter::plain(account, inbox.clone(), response.clone()));
                }
            }
            (b'u', _) => users.push(log_in(server, &claims)),
            (b'l', _) => users.push(Caller::new(server, "stranger")),
            (b'n', Some(user)) => _ = user.send(server, &with_keys(bytes)),
            (b'p', Some(user)) => _ = user.publish(server, &with_keys(bytes)),
            (b'h', _) => api::ask_monitor(server, &with_keys(bytes)),
            (b'w', _) => server.wait(period(bytes)),
            _ => {}
        }
        users.iter_mut().for_each(|user| _ = user.read(server));
    }
}

/// In the form of version 1, if the claims have no version.
fn sign(claims: &[u8]) -> String {
    let is_old = memmem::find(claims, b"version").is_none();
    let algorithm = if is_old { "ed25519" } else { "ed25519-nkey" };
    let header = BASE64.encode(format!(r#"{{"typ":"JWT","alg":"{algorithm}"}}"#));
    let payload = BASE64.encode(with_keys(claims));
    let whole = format!("{header}.{payload}");
    let signed = if is_old { &payload } else { &whole };
    let signature = named(claims, "iss").sign(signed.as_bytes());
    format!("{whole}.{}", BASE64.encode(signature.unwrap()))
}

fn named(claims: &[u8], field: &str) -> &'static KeyPair {
    let start = format!(r#""{field}":"<"#);
    let name = memmem::find(claims, start.as_bytes()).and_then(|at| claims.get(at + start.len()));
    key(name.copied().unwrap_or_default())
}

/// As a config file's JWTs are.
fn decode(token: &str) {
    _ = (Stamp::of_account(token), UserClaims::decode(token).map(|user| user.may_be_bearer()));
    if OperatorClaims::decode(token).is_ok() {
        Trust::new(&Operators { operators: vec![token.into()], ..Operators::default() }).unwrap();
    }
}

fn post(server: &mut Server, subject: &[u8], body: &[u8]) {
    if let Some(system) = server.policy.accounts.system() {
        server
            .post(Letter { reply: b"inbox".into(), ..Letter::plain(system, subject, body.into()) });
    }
}

fn log_in(server: &mut Server, claims: &[u8]) -> Caller {
    let mut user = Caller::silent(server);
    let info = user.wire.take();
    let info = serde_json::from_slice::<serde_json::Value>(info.get(5..).unwrap_or_default());
    let nonce = info.unwrap_or_default()["nonce"].as_str().unwrap_or_default().to_owned();
    let proof = BASE64.encode(named(claims, "sub").sign(nonce.as_bytes()).unwrap());
    let connect = serde_json::json!({"jwt": sign(claims), "sig": proof, "headers": true});
    user.send(server, format!("CONNECT {connect}\r\nSUB > all\r\n").as_bytes());
    user
}
