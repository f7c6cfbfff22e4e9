//! Batch publishing, atomic and fast.

mod atomic;
mod bench;
mod crashes;
mod fast;

use serde_json::{Value, json};

use super::Api;
use crate::support::{Server, on_every_server};

/// Creates or updates the stream `S` on `s.>`, which allows both kinds unless `extra` says not.
#[track_caller]
fn configure(api: &mut Api, verb: &str, extra: &Value) {
    let mut config =
        json!({"name": "S", "subjects": ["s.>"], "allow_atomic": true, "allow_batched": true});
    config.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    api.ok(&format!("STREAM.{verb}.S"), config);
}

/// Runs `test` on every server, with `limits` for batches.
fn with_stream(limits: &str, extra: Value, test: impl Fn(&mut Api, &Server)) {
    let config = format!("jetstream {{ store_dir: store, limits {{ batch {{ {limits} }} }} }}");
    on_every_server(&config, |server| {
        let mut api = Api::of(server);
        configure(&mut api, "CREATE", &extra);
        test(&mut api, server);
    });
}

fn batch_ack(seq: u64, id: &str, count: u64) -> Value {
    json!({"stream": "S", "seq": seq, "batch": id, "count": count})
}

/// The headers of a stored message.
#[track_caller]
fn headers_at(api: &mut Api, seq: u64) -> String {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let message = api.ok("STREAM.MSG.GET.S", json!({"seq": seq}))["message"].take();
    let headers = BASE64_STANDARD.decode(message["hdrs"].as_str().unwrap_or_default());
    String::from_utf8(headers.unwrap()).unwrap()
}
