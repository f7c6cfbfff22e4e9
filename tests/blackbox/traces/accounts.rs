//! Traces that an account asks for, and those that cross into another.

use serde_json::json;

use super::{ONLY, SAMPLED, TRACED, event, join, send, send_block, steps};
use crate::support::mint::Key;
use crate::support::{Kind, on_each, on_every_server};

/// `A` imports the services of `B`, and exports a stream to `B` and `C`.
pub const ACCOUNTS: &str = r#"authorization {timeout: 60}, accounts {
    A { users: [{user: a, password: a}]
        exports: [{stream: news.*}]
        imports: [{service: {account: B, subject: open}, to: ask}, {service: {account: B, subject: shut}}] }
    B { users: [{user: b, password: b}]
        exports: [{service: open, allow_trace: true}, {service: shut}]
        imports: [{stream: {account: A, subject: news.*}, allow_trace: true}] }
    C { users: [{user: c, password: c}]
        imports: [{stream: {account: A, subject: news.*}, prefix: c}] }
}"#;

#[test]
fn a_trace_sees_into_the_accounts_that_allow_it() {
    on_every_server(ACCOUNTS, |server| {
        let mut a = join(server, "a", &["trace"]);
        let mut b = join(server, "b", &["news.*", "open", "shut", "trace"]);
        let mut c = join(server, "c", &["c.news.>", "trace"]);
        let cases: [(_, &[_]); 3] = [
            (
                "news.x",
                &[
                    "eg acc=B kind=0 name=b sub=news.*",
                    "se acc=B to=news.x",
                    "se acc=C to=c.news.x",
                ],
            ),
            ("ask", &["eg acc=B kind=0 name=b sub=open", "si acc=B from=ask to=open"]),
            ("shut", &["si acc=B from=shut to=shut"]),
        ];
        for headers in [ONLY, TRACED] {
            b.sync();
            c.sync();
            for (subject, expected) in cases {
                assert_eq!(steps(&event(send(&mut a, subject, headers)))[1..], *expected);
            }
        }
        assert_eq!(c.message().subject, "c.news.x");
        assert_eq!(b.message().subject, "news.x");
        assert!(b.message().header("Nats-Trace-Dest").starts_with("_R_."));
        assert_eq!(b.message().header("Nats-Trace-Dest"), "trace disabled");

        // A traced request is answered like any other.
        event(send(a.send("SUB inbox 9\r\n"), "ask inbox", TRACED));
        let reply = b.message().reply.unwrap();
        b.publish(&reply, "yes").sync();
        assert_eq!(a.message().payload, b"yes");
        c.sync();
    });
}

/// The next server would publish to it in the other account.
#[test]
fn no_destination_crosses_a_border_in_headers_that_are_not_traced() {
    on_each([Kind::Midge(2)], ACCOUNTS, |server| {
        let mut a = join(server, "a", &[]);
        let mut b = join(server, "b", &["news.*", "open", "shut"]);
        for start in [
            "NATS/1.0\n",
            "",
            "NATS/1.0 100\r\n",
            "NATS/1.0\r\nA: b\nNats-Trace-Dest: trace disabled\r\n",
        ] {
            for subject in ["news.x", "ask", "shut"] {
                let block = format!("{start}Nats-Trace-Dest: theirs\r\n\r\n");
                send_block(&mut a, subject, &block);
                let headers = b.message().headers;
                assert!(!headers.contains("theirs"), "{subject}: {headers:?}");
            }
        }
    });
}

/// Were it read once for each name, this would hold a shard for many minutes.
#[test]
fn a_line_of_traceparents_is_read_once() {
    let config = "authorization {timeout: 60}, max_payload: 8MB
        accounts { A { msg_trace: all, users: [{user: a, password: a}] } }";
    on_each([Kind::Midge(1)], config, |server| {
        let line = format!("{}\r\n", "traceparent:".repeat(300_000));
        send(&mut join(server, "a", &[]), "x", &line).sync();
    });
}

#[test]
fn an_account_traces_what_traceparent_samples() {
    let config = "authorization {timeout: 60}, accounts {
        A { users: [{user: a, password: a}], msg_trace: all }
        B { users: [{user: b, password: b}], msg_trace: {dest: some, sampling: '50%'} }
    }";
    on_every_server(config, |server| {
        let mut a = join(server, "a", &["all"]);
        let mut reader = join(server, "a", &["x"]);
        send(&mut a, "x", &SAMPLED.replace("-01\r", "-00\r"));
        // That header is for traces that their sender asks for.
        send(&mut a, "x", &format!("{SAMPLED}Nats-Trace-Only: true\r\n"));
        let traced = event(&mut a);
        assert_eq!(steps(&traced)[1..], ["eg kind=0 name=a sub=x"]);
        assert!(traced["request"]["header"]["Nats-Trace-Only"].is_array());
        assert_eq!(reader.messages().len(), 2);

        let mut b = join(server, "b", &["some"]);
        let mut reader = join(server, "b", &["x"]);
        for _ in 0..200 {
            send(&mut b, "x", SAMPLED);
        }
        let is_marked =
            |_: &_| reader.message().headers.contains("Nats-Trace-Dest: trace disabled");
        let sampled = 200 - (0..200).filter(is_marked).count();
        assert!((30..170).contains(&sampled), "{sampled}");
        for _ in 0..sampled {
            assert_eq!(b.message().subject, "some");
        }
        b.sync();
    });
}

#[test]
fn an_accounts_destination_costs_no_sender_its_message() {
    let config = "authorization {timeout: 60}, accounts { A { msg_trace: all, users: [
        {user: a, password: a}, {user: shy, password: shy, permissions: {publish: x}}
    ] } }";
    on_each([Kind::Midge(1)], config, |server| {
        let mut a = join(server, "a", &["all", "x"]);
        send(&mut join(server, "shy", &[]), "x", SAMPLED).sync();
        assert_eq!(a.message().header("Nats-Trace-Dest"), "trace disabled");
        a.sync();
    });
}

#[test]
fn a_jwt_asks_for_traces_and_allows_them() {
    let (operator, [asker, helper]) = (Key::operator(), [(); 2].map(|()| Key::account()));
    let import = json!({"account": helper.public, "subject": "ask", "type": "service"});
    let export = json!({"subject": "ask", "type": "service", "allow_trace": true});
    let claims =
        [json!({"imports": [import], "trace": {"dest": "all"}}), json!({"exports": [export]})];
    let preloads = [&asker, &helper].into_iter().zip(claims).map(|(key, nats)| {
        format!("{}: {}\n", key.public, operator.issue("account", key, json!({"nats": nats})))
    });
    let config = format!(
        "operator: {}\nauthorization {{timeout: 60}}\nresolver: MEMORY\nresolver_preload {{\n{}}}",
        operator.issue("operator", &operator, json!({})),
        String::from_iter(preloads),
    );
    on_each([Kind::Midge(2)], &config, |server| {
        let [mut a, mut b] = [&asker, &helper].map(|account| {
            let (user, connection) = (Key::user(), server.dial());
            let options = user.login(&account.issue("user", &user, json!({})), &connection);
            connection.connect(options)
        });
        b.send("SUB ask 1\r\n").sync();
        let traced = event(send(a.send("SUB all 1\r\n"), "ask", SAMPLED));
        let acc = &helper.public;
        let expected =
            [format!("eg acc={acc} kind=0 sub=ask"), format!("si acc={acc} from=ask to=ask")];
        assert_eq!(steps(&traced)[1..], expected);
    });
}
