//! Latency tracking, and the response threshold that it makes visible.

use serde_json::{Value, json};

use super::{field_names, join, reply_subject, send_with_headers, subjects, with_accounts};
use crate::support::{Connection, assert_fields};

const ASK: &str = "SUB inbox 1\r\nPUB help inbox 1\r\n?\r\n";

/// Gives `test` a requester, a service, and a subscriber to the results in a third account.
fn with_tracking(sampling: &str, threshold: &str, test: impl Fn([Connection; 3])) {
    let exports = format!(
        "exports: [
            {{service: help, response_threshold: {threshold:?}, latency: {{sampling: {sampling:?}, subject: results}}}}
            {{stream: results}}
        ]"
    );
    let asker = "imports: [{service: {account: A, subject: help}}]";
    let watcher = "imports: [{stream: {account: A, subject: results}}]";
    with_accounts(&[("A", &exports), ("B", asker), ("C", watcher)], |server| {
        let [asker, mut service, mut watcher] = join(server, ["B", "A", "C"]);
        service.send("SUB help 1\r\n").sync();
        watcher.send("SUB results 1\r\n").sync();
        test([asker, service, watcher]);
    });
}

#[track_caller]
fn result(watcher: &mut Connection) -> Value {
    serde_json::from_slice(&watcher.message().payload).unwrap()
}

#[test]
fn an_account_measures_its_own_requests_by_importing_its_own_service() {
    let account = "exports: [{service: help, latency: results}]
        imports: [{service: {account: A, subject: help}}]";
    with_accounts(&[("A", account)], |server| {
        let [mut asker, mut service, mut watcher] = join(server, ["A"; 3]);
        service.send("SUB help 1\r\n").sync();
        watcher.send("SUB results 1\r\n").sync();
        asker.send(ASK).sync();
        // It comes once as it was published, and once through the import.
        let mut replies = Vec::from_iter(service.messages().into_iter().filter_map(|it| it.reply));
        replies.sort();
        let [imported, plain] = &replies[..] else { panic!("{replies:?}") };
        assert_eq!(plain, "inbox");
        service.publish(imported, "!");
        asker.expect("MSG inbox 1 1\r\n!\r\n");
        assert_eq!(result(&mut watcher)["status"], 200);
    });
}

#[test]
fn an_answer_is_measured_and_nobody_else_hears_of_it() {
    with_tracking("100%", "10m", |[mut asker, mut service, mut watcher]| {
        asker.send(ASK);
        let reply = reply_subject(&mut service);
        asker.send("SUB _R_.> 2\r\n").sync();
        service.send("SUB _R_.> 2\r\n").publish(&reply, "!");
        asker.expect("MSG inbox 1 1\r\n!\r\n").sync();
        assert_eq!(subjects(&mut service), [reply]);

        let result = result(&mut watcher);
        let names = "id requestor responder service start status system timestamp total type";
        assert_eq!(field_names(&result).join(" "), names);
        assert_fields(
            &result,
            json!({"type": "io.nats.server.metric.v1.service_latency", "status": 200}),
        );
        assert_eq!(field_names(&result["requestor"]), ["acc"]);
        assert_fields(
            &result["responder"],
            json!({"acc": "A", "user": "A", "id": service.info["client_id"]}),
        );
        let nanoseconds = |name: &str| result[name].as_u64().unwrap();
        assert!(
            nanoseconds("total") > 0 && nanoseconds("total") >= nanoseconds("service"),
            "{result}"
        );
    });
}

#[test]
fn a_request_that_fails_is_reported_with_its_cause() {
    with_tracking("100%", "10m", |[mut asker, mut service, mut watcher]| {
        let mut expect = |status: u16, description: &str| {
            let expected = json!({"status": status, "description": description, "responder": null, "total": 0});
            assert_fields(&result(&mut watcher), expected);
        };
        asker.publish("help", "");
        expect(400, "Bad Request");
        asker.send(ASK).send("UNSUB 1\r\n");
        expect(408, "Request Timeout");
        service.send("UNSUB 1\r\n").messages();
        assert!(asker.send(ASK).message().is_no_responders());
        expect(503, "Service Unavailable");
    });
}

#[test]
fn a_reply_after_the_threshold_is_dropped() {
    with_tracking("100%", "50ms", |[mut asker, mut service, mut watcher]| {
        asker.send(ASK);
        let reply = reply_subject(&mut service);
        assert_fields(
            &result(&mut watcher),
            json!({"status": 504, "description": "Service Timeout"}),
        );
        service.publish(&reply, "late").sync();
        asker.sync();
    });
}

#[test]
fn a_percentage_of_requests_is_sampled() {
    with_tracking("25%", "10m", |[mut asker, mut service, _]| {
        asker.send(ASK.repeat(1000)).sync();
        let is_tracked = |reply: &String| reply.ends_with(".T");
        let tracked =
            service.messages().into_iter().filter_map(|request| request.reply).filter(is_tracked);
        // Seven standard deviations.
        assert!((150..360).contains(&tracked.count()));
    });
}

#[test]
fn tracing_headers_ask_for_a_sample() {
    with_tracking("headers", "10m", |[mut asker, mut service, mut watcher]| {
        asker.send("SUB inbox 1\r\n");
        for (headers, reported) in [
            ("Colour: red", json!(null)),
            ("uber-trace-id: a:b:c:0", json!(null)),
            (
                "uber-trace-id: a:b:c:1\r\nuberctx-x: y\r\nColour: red",
                json!({"Uber-Trace-Id": ["a:b:c:1"], "Uberctx-X": ["y"]}),
            ),
            ("X-B3-Sampled: 0\r\nX-B3-TraceId: a", json!(null)),
            ("X-B3-Sampled: 1", json!({"X-B3-Sampled": ["1"]})),
            (
                "X-B3-TraceId: a\r\nX-B3-SpanId: b",
                json!({"X-B3-Traceid": ["a"], "X-B3-Spanid": ["b"]}),
            ),
            ("b3: 0", json!(null)),
            ("b3: a-b-0", json!(null)),
            ("b3: a-b-1-c", json!({"B3": ["a-b-1-c"]})),
            ("traceparent: 00-a-b-00", json!(null)),
            (
                "traceparent: 00-a-b-01\r\ntracestate: s",
                json!({"Traceparent": ["00-a-b-01"], "Tracestate": ["s"]}),
            ),
        ] {
            send_with_headers(&mut asker, "help inbox", &format!("{headers}\r\n"));
            let reply = reply_subject(&mut service);
            service.publish(&reply, "!");
            if !reported.is_null() {
                assert_eq!(result(&mut watcher)["header"], reported);
            }
        }
    });
}

#[test]
fn a_service_without_echo_hears_its_own_results() {
    let exports = "exports: [{service: help, latency: results}]";
    let imports = "imports: [{service: {account: A, subject: help}}]";
    with_accounts(&[("A", exports), ("B", imports)], |server| {
        let [mut asker] = join(server, ["B"]);
        let mut service = server.client_with(json!({"user": "A", "pass": "A", "echo": false}));
        service.send("SUB help 1\r\nSUB results 2\r\n").sync();
        asker.send(ASK);
        let reply = reply_subject(&mut service);
        assert_eq!(result(service.publish(&reply, "!"))["status"], 200);
    });
}
