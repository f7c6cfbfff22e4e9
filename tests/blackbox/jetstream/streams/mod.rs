//! What a stream does by itself: publishing, limits, removal and reads.

mod counters;
mod flood;
mod info;
mod life;
mod limits;
mod markers;
mod pipelining;
mod publishing;
mod reads;
mod removal;
mod schedules;
mod ttl;

use serde_json::{Value, json};

use super::{Api, everywhere};
use crate::support::{Connection, Message, Server};

const SECOND: u64 = 1_000_000_000;
const STORAGES: [&str; 2] = ["file", "memory"];

/// The stream `S` on `s.>`, with direct gets, and with `extra` over that.
fn config(storage: &str, extra: &Value) -> Value {
    let mut config =
        json!({"name": "S", "subjects": ["s.>"], "storage": storage, "allow_direct": true});
    config.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    config
}

/// Runs `test` on a new [`config`], on every server and in both kinds of storage.
fn with_stream(extra: Value, test: impl Fn(&mut Api, &Server)) {
    everywhere(|server| {
        for storage in STORAGES {
            eprintln!("--- {storage}");
            let mut api = Api::of(server);
            api.add_stream(config(storage, &extra));
            test(&mut api, server);
            api.call("STREAM.DELETE.S", Value::Null);
        }
    });
}

#[track_caller]
fn update(api: &mut Api, changes: Value) {
    let mut config = api.ok("STREAM.INFO.S", Value::Null)["config"].take();
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    api.ok("STREAM.UPDATE.S", config);
}

/// Publishes a message on `s.LETTER` for each letter, with that letter as its payload.
#[track_caller]
fn fill(api: &mut Api, letters: &str) {
    for letter in letters.chars() {
        let ack = api.publish(&format!("s.{letter}"), &[], letter.to_string());
        assert!(ack.get("error").is_none(), "{ack}");
    }
}

/// The sequences of the messages that the stream has.
#[track_caller]
fn kept(api: &mut Api) -> Vec<u64> {
    let state = api.ok("STREAM.INFO.S", json!({"deleted_details": true}))["state"].take();
    let deleted = state["deleted"].as_array().cloned().unwrap_or_default();
    let all = state["first_seq"].as_u64().unwrap().max(1)..=state["last_seq"].as_u64().unwrap();
    let kept: Vec<u64> = all.filter(|seq| !deleted.contains(&json!(seq))).collect();
    assert_eq!(state["messages"], kept.len(), "{state}");
    kept
}

/// The [`gist`] of a message as it is stored. `request` is that of a get.
#[track_caller]
fn stored(api: &mut Api, request: Value) -> String {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let message = api.ok("STREAM.MSG.GET.S", request)["message"].take();
    let [headers, payload] = ["hdrs", "data"]
        .map(|field| BASE64_STANDARD.decode(message[field].as_str().unwrap_or_default()).unwrap());
    gist(&Message { headers: String::from_utf8(headers).unwrap(), payload, ..Message::default() })
}

/// Hears of all that is stored from now on, however soon it goes again. The subjects start `copy.`.
#[track_caller]
fn overhear(api: &mut Api, server: &Server, pattern: &str) -> Connection {
    let mut listener = server.client();
    listener.send(format!("SUB {pattern} 1\r\n")).sync();
    update(api, json!({"republish": {"src": "s.>", "dest": "copy.>"}}));
    listener
}

/// The subject of the next that is overheard, and its own headers and payload.
#[track_caller]
fn overheard(listener: &mut Connection) -> String {
    let message = listener.message();
    let (own, _) = message.headers.split_once("Nats-Stream: ").unwrap();
    let subject = message.subject.replace("copy.", "s.");
    format!("{subject}: {}", gist(&Message { headers: own.into(), ..message }))
}

fn ack(seq: u64) -> Value {
    json!({"stream": "S", "seq": seq})
}

fn refusal(code: u16, err_code: u16, description: &str) -> Value {
    let error = json!({"code": code, "err_code": err_code, "description": description});
    json!({"error": error, "stream": "S", "seq": 0})
}

/// Its headers on one line, without `Nats-` or the time, and then its payload.
fn gist(message: &Message) -> String {
    let lines = message.headers.trim_start_matches("NATS/1.0").lines().map(str::trim);
    let lines = lines.map(|line| if line.starts_with("Nats-Time-Stamp: 2") { "T" } else { line });
    let payload = String::from_utf8_lossy(&message.payload);
    let parts = lines.chain([&*payload]).filter(|part| !part.is_empty());
    parts.map(|part| part.trim_start_matches("Nats-")).collect::<Vec<_>>().join(", ")
}
