use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use nkeys::KeyPair;
use serde_json::json;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::*;
use crate::access::jwt::fixture::{START, account_at, after};
use crate::access::jwt::{AccountClaims, SIZE_MAX};
use crate::access::spec::{Deletes, FETCH_TIMEOUT, Operators, Resolver};
use crate::transport::http::Url;

fn full(folder: &TempDir, limit: Option<usize>, deletes: Deletes) -> Directory {
    let dir = folder.path().join("a/jwt");
    let resolver =
        Resolver::Full { dir, limit, timeout: FETCH_TIMEOUT, deletes, interval: Duration::MAX };
    Directory::open(&resolver, after(0)).unwrap().unwrap()
}

fn files(folder: &TempDir) -> Vec<String> {
    let entries = fs::read_dir(folder.path().join("a/jwt")).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

fn account() -> AccountClaims {
    account_at(after(0), &KeyPair::new_account(), json!({})).unwrap()
}

#[test]
fn a_push_always_wins_and_a_preload_only_if_newer() {
    let (folder, key) = (TempDir::new().unwrap(), KeyPair::new_account());
    let [old, new] = [0, 1].map(|time| account_at(after(time), &key, json!({})).unwrap());
    let store = full(&folder, None, Deletes::Refused);
    let stored = || store.load(&old.subject, after(1)).unwrap().unwrap();
    let saved = [&old, &new, &old].map(|jwt| store.save_if_newer(jwt, after(1)).unwrap());
    assert_eq!((saved, &*stored()), ([true, true, false], new.text.expose()));
    store.save(&old, after(1)).unwrap();
    assert_eq!(stored(), old.text.expose());
    assert_eq!(files(&folder), [format!("{}.jwt", old.subject)]);
}

#[test]
fn only_a_key_names_a_file() {
    let folder = TempDir::new().unwrap();
    let store = full(&folder, None, Deletes::Remove);
    let outside = folder.path().join("a/outside.jwt");
    fs::write(&outside, "x").unwrap();
    for name in ["../outside", outside.with_extension("").to_str().unwrap(), ""] {
        assert!(matches!(store.load(name, after(0)), Err(StoreError::NotAKey)));
        assert!(matches!(store.delete(name), Err(StoreError::NotAKey)));
    }
    assert!(outside.exists());
}

#[test]
fn a_delete_refuses_renames_or_removes() {
    let jwt = account();
    for (deletes, outcome, left) in [
        (Deletes::Refused, None, Some("jwt")),
        (Deletes::Rename, Some(true), Some("jwt.deleted")),
        (Deletes::Remove, Some(true), None),
    ] {
        let folder = TempDir::new().unwrap();
        let store = full(&folder, None, deletes);
        store.save(&jwt, after(0)).unwrap();
        assert_eq!(store.delete(&jwt.subject).ok(), outcome);
        assert_eq!(store.delete(&jwt.subject).ok(), outcome.map(|_| false));
        assert_eq!(
            files(&folder),
            Vec::from_iter(left.map(|end| format!("{}.{end}", jwt.subject)))
        );
    }
}

#[test]
fn expired_jwts_are_not_listed_packed_or_counted() {
    let folder = TempDir::new().unwrap();
    let store = full(&folder, Some(1), Deletes::Refused);
    let brief = account_at(after(0), &KeyPair::new_account(), json!({"exp": START + 5})).unwrap();
    let lasting = account();
    store.save(&brief, after(0)).unwrap();
    store.save(&brief, after(4)).unwrap();
    assert!(matches!(store.save(&lasting, after(4)), Err(StoreError::Full)));
    store.save(&lasting, after(5)).unwrap();
    let text = lasting.text.expose();
    assert_eq!(store.pack(&[], after(5)).unwrap(), [format!("{}|{text}", lasting.subject)]);
    assert_eq!(store.pack(&Sha256::digest(text), after(5)).unwrap(), [""; 0]);
    assert_eq!(store.list(after(5)).unwrap(), [lasting.subject]);
}

#[test]
fn a_cache_drops_the_least_used_and_the_idle() {
    let folder = TempDir::new().unwrap();
    let (dir, ttl) = (folder.path().into(), Some(Duration::from_secs(10)));
    let resolver = Resolver::Cache { dir, limit: Some(2), timeout: FETCH_TIMEOUT, ttl };
    let cache = Directory::open(&resolver, after(0)).unwrap().unwrap();
    let has = |jwt: &AccountClaims, time| cache.load(&jwt.subject, after(time)).unwrap().is_some();
    let [one, two, three] = [(); 3].map(|()| account());
    cache.save(&one, after(1)).unwrap();
    cache.save(&two, after(2)).unwrap();
    assert!(has(&one, 3));
    cache.save(&three, after(4)).unwrap();
    assert_eq!(
        [has(&two, 5), has(&one, 12), has(&three, 14), has(&one, 21)],
        [false, true, false, true]
    );
    let reopened = Directory::open(&resolver, after(100)).unwrap().unwrap();
    assert_eq!(reopened.list(after(109)).unwrap(), [one.subject]);
}

#[test]
fn a_url_shows_no_secret() {
    for (text, shown) in [
        ("HTTP://ann:s3@cret@h:81/s3cret", Ok("http://h:81")),
        ("https://s3cret@[::1]", Ok("https://[::1]")),
        ("http://ann:1/s3cret@h", Err("percent-encoded")),
        ("http://h/s3cret\r\n", Err("percent-encoded")),
        ("http://h:s3cret", Err("port")),
        ("http://h?s3cret", Err("host")),
        ("nats://h", Err("http://")),
    ] {
        match (Url::parse(text), shown) {
            (Ok(url), Ok(shown)) => {
                assert_eq!(url.to_string(), shown);
                assert!(!format!("{url:?}").contains("cret"));
            }
            (Err(complaint), Err(words)) => assert!(complaint.contains(words), "{complaint}"),
            other => panic!("{text}: {other:?}"),
        }
    }
}

/// Fetches from a server that sends `answer`, and closes only if `closes`. Gives the request too.
fn fetch(key: &str, answer: &str, closes: bool) -> (Result<String, String>, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = Url::parse(&format!("http://ann:p%2Fw@{}/v1", listener.local_addr().unwrap()));
    let resolver = Some(Resolver::Url { url: url.unwrap() });
    let server = AccountServer::of(&Operators { resolver, ..Operators::default() }).unwrap();
    thread::scope(|scope| {
        let mock = scope.spawn(|| {
            let (mut socket, _) = listener.accept().unwrap();
            let lines = BufReader::new(&socket).lines().map(Result::unwrap);
            let request = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
            // The client hangs up on an answer that is too large.
            _ = socket.write_all(answer.as_bytes());
            (request, (!closes).then_some(socket))
        });
        (server.fetch(key).map_err(|error| error.to_string()), mock.join().unwrap().0)
    })
}

#[test]
fn a_fetch_reads_each_framing_within_bounds() {
    let key = KeyPair::new_account().public_key();
    let ok = |rest: &str| format!("HTTP/1.1 200 OK\r\n{rest}");
    for (answer, closes, expected) in [
        (ok("Content-Length: 4\r\n\r\njwt\n"), false, Ok("jwt")),
        (ok("transfer-encoding: chunked\r\n\r\n1\r\nj\r\n2\r\nwt\r\n0\r\n\r\n"), false, Ok("jwt")),
        (ok("\r\njwt"), true, Ok("jwt")),
        (ok("Content-Length: 4\r\n\r\njwt"), true, Err("cut short")),
        (ok("Transfer-Encoding: chunked\r\n\r\nffffffffffffffff\r\nj"), true, Err("cut short")),
        (ok(&format!("\r\n{}", "j".repeat(2 * SIZE_MAX))), true, Err("too large")),
        (ok("\r\njwt"), false, Err("timed out")),
        ("HTTP/1.1 404 Not Found\r\n\r\n".into(), false, Err("status 404")),
        ("INFO {}\r\n".into(), false, Err("not HTTP")),
    ] {
        let (outcome, request) = fetch(&key, &answer, closes);
        match (outcome, expected) {
            (Ok(text), Ok(expected)) => assert_eq!(text, expected),
            (Err(message), Err(words)) => assert!(message.contains(words), "{message}"),
            other => panic!("{other:?}"),
        }
        assert!(request.starts_with(&format!("GET /v1/{key} HTTP/1.1\nHost: 127.0.0.1:")));
        assert!(request.contains("\nAuthorization: Basic YW5uOnAvdw==\n"), "{request}");
    }
}
