//! Traces that end in a stream.

use serde_json::{Value, json};

use super::{ONLY, TRACED, event, join, send, steps};
use crate::support::{Connection, Kind, eventually, on_each, on_every_server};

const CONFIG: &str = "jetstream { store_dir: store }";

fn call(client: &mut Connection, subject: &str, body: Value) -> Value {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    client.send(format!("PUB $JS.API.{subject} inbox {}\r\n{body}\r\n", body.len()));
    let answer = event(client);
    assert_eq!(answer["error"], Value::Null);
    answer
}

#[test]
fn a_stream_says_what_it_does_with_a_message() {
    on_every_server(CONFIG, |server| {
        let mut admin = join(server, "admin", &["inbox"]);
        let mut ann = join(server, "ann", &["trace"]);
        let transform = json!({"src": "jobs.*", "dest": "kept.{{wildcard(1)}}"});
        let jobs = json!({"name": "JOBS", "subjects": ["jobs.*"], "subject_transform": transform, "allow_direct": true});
        call(&mut admin, "STREAM.CREATE.JOBS", jobs);
        let idle = json!({"name": "IDLE", "subjects": ["idle"], "retention": "interest"});
        call(&mut admin, "STREAM.CREATE.IDLE", idle);

        let stored = "js stream=JOBS subject=kept.a";
        let id = "Nats-Msg-Id: 1\r\n";
        for headers in [[ONLY, id], [TRACED, id]] {
            assert_eq!(steps(&event(send(&mut ann, "jobs.a", &headers.concat())))[1..], [stored]);
        }
        // The event does not wait for the disk.
        eventually("the message to be stored", || {
            call(&mut admin, "STREAM.INFO.JOBS", Value::Null)["state"]["last_seq"] == 1
        });
        for (subject, headers, expected) in [
            ("jobs.a", [ONLY, id], "js error=msgid is duplicate stream=JOBS"),
            (
                "jobs.a",
                [TRACED, "Nats-Expected-Stream: B\r\n"],
                "js error=expected stream does not match stream=JOBS",
            ),
            ("idle", [ONLY, ""], "js nointerest=true stream=IDLE subject=idle"),
        ] {
            assert_eq!(steps(&event(send(&mut ann, subject, &headers.concat())))[1..], [expected]);
        }
        assert_eq!(call(&mut admin, "STREAM.INFO.JOBS", Value::Null)["state"]["last_seq"], 1);
        assert_eq!(call(&mut admin, "STREAM.INFO.IDLE", Value::Null)["state"]["last_seq"], 0);
        // Or each of its deliveries to another server would be traced.
        admin.send("PUB $JS.API.DIRECT.GET.JOBS.kept.a inbox 0\r\n\r\n");
        assert_eq!(admin.message().header("Nats-Trace-Dest"), "trace disabled");
    });
}

#[test]
fn a_call_that_is_only_traced_is_not_made() {
    on_each([Kind::Midge(1), Kind::Midge(3)], CONFIG, |server| {
        let mut ann = join(server, "ann", &["inbox", "trace"]);
        call(&mut ann, "STREAM.CREATE.JOBS", json!({"name": "JOBS"}));
        let block = format!("NATS/1.0\r\n{ONLY}\r\n");
        ann.send(format!(
            "HPUB $JS.API.STREAM.DELETE.JOBS inbox {0} {0}\r\n{block}\r\n",
            block.len()
        ));
        assert_eq!(ann.message().subject, "trace");
        assert_eq!(call(&mut ann, "STREAM.INFO.JOBS", Value::Null)["config"]["name"], "JOBS");
    });
}
