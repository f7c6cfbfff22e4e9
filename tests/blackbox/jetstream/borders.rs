//! Where JetStream meets the rest of the server: other accounts, permissions, and other shards.

use serde_json::{Value, json};

use super::{Api, ENABLED, everywhere, on_midge};
use crate::support::{
    Connection, KIB, Kind, Launch, Server, assert_contains, eventually, number_in, numbered,
    on_each, on_every_server,
};

const ACCOUNTS: &str = r#"
    jetstream { store_dir: store }
    accounts {
        OWNER {
            jetstream: enabled
            users: [{ user: owner, password: p }]
            exports: [
                { service: "$JS.API.CONSUMER.MSG.NEXT.S.pull", response_type: stream }
                { service: "$JS.ACK.S.>" }
                { service: "orders.>" }
                { stream: "pushed" }
                { stream: "$JS.EVENT.ADVISORY.API" }
            ]
            imports: [{ stream: { account: GUEST, subject: "$JS.API.>" } }]
        }
        GUEST {
            users: [{ user: guest, password: p }]
            exports: [{ stream: "$JS.API.>" }]
            imports: [
                { service: { account: OWNER, subject: "$JS.API.CONSUMER.MSG.NEXT.S.pull" }, to: next }
                { service: { account: OWNER, subject: "$JS.ACK.S.>" } }
                { service: { account: OWNER, subject: "orders.>" } }
                { stream: { account: OWNER, subject: "pushed" }, to: "theirs" }
                { stream: { account: OWNER, subject: "$JS.EVENT.ADVISORY.API" }, to: "audit" }
            ]
        }
    }
"#;

fn login(server: &Server, user: &str) -> Connection {
    server.client_with(json!({ "user": user, "pass": "p" }))
}

fn with_orders(mut api: Api) -> Api {
    api.add_stream(json!({ "name": "S", "subjects": ["orders.>"] }));
    api
}

fn add_consumer(api: &mut Api, config: Value) {
    let verb = format!("CONSUMER.CREATE.S.{}", config["durable_name"].as_str().unwrap());
    api.ok(&verb, json!({ "stream_name": "S", "config": config }));
}

#[test]
fn another_account_publishes_pulls_and_acknowledges_through_imports() {
    on_every_server(ACCOUNTS, |server| {
        let mut owner = with_orders(Api::over(login(server, "owner")));
        add_consumer(&mut owner, json!({ "durable_name": "pull", "ack_policy": "explicit" }));
        let mut guest = Api::over(login(server, "guest"));
        for (seq, subject) in [(1, "orders.a"), (2, "orders.b")] {
            assert_eq!(guest.publish(subject, &[], "x")["seq"], seq);
        }

        guest.send("next", &[], "2");
        let pulled = [guest.answer(), guest.answer()];
        assert_eq!(pulled.each_ref().map(|it| &*it.subject), ["orders.a", "orders.b"]);
        let ack = pulled[0].reply.as_deref().unwrap();
        assert!(ack.starts_with("$JS.ACK.S.pull.1.1.1."), "{ack}");
        guest.send(ack, &[], "+ACK").answer();
        eventually("the ack to count", || {
            owner.ok("CONSUMER.INFO.S.pull", Value::Null)["ack_floor"]["stream_seq"] == 1
        });
    });
}

#[test]
fn a_push_consumer_follows_interest_into_an_importing_account() {
    on_every_server(ACCOUNTS, |server| {
        let mut owner = with_orders(Api::over(login(server, "owner")));
        add_consumer(&mut owner, json!({ "durable_name": "push", "deliver_subject": "pushed" }));
        owner.publish("orders.a", &[], "x");

        let message = login(server, "guest").send("SUB theirs 1\r\n").message();
        assert_eq!((&*message.subject, &*message.payload), ("orders.a", &b"x"[..]));
    });
}

#[test]
fn calls_are_audited_for_a_listener_in_another_account() {
    on_every_server(ACCOUNTS, |server| {
        let mut auditor = login(server, "guest");
        auditor.send("SUB audit 1\r\n").sync();
        with_orders(Api::over(login(server, "owner")));
        let audit: Value = serde_json::from_slice(&auditor.message().payload).unwrap();
        assert_eq!(audit["subject"], "$JS.API.STREAM.CREATE.S");
        assert_eq!(audit["client"]["acc"], "OWNER");
    });
}

#[test]
fn a_service_learns_which_account_republishes_to_it() {
    let config = ACCOUNTS.replace("GUEST {", "GUEST { jetstream: enabled,");
    on_every_server(&config, |server| {
        let mut service = login(server, "owner");
        service.send("SUB orders.a 1\r\n").sync();
        let mut guest = Api::over(login(server, "guest"));
        guest.add_stream(json!({ "name": "S", "republish": { "src": "S", "dest": "orders.a" } }));
        guest.publish("S", &[], "x");
        assert_contains(&format!("{:?}", service.message()), "GUEST");
    });
}

#[test]
fn an_imported_stream_of_messages_cannot_call_the_api() {
    on_every_server(ACCOUNTS, |server| {
        let mut owner = with_orders(Api::over(login(server, "owner")));
        let mut listener = login(server, "owner");
        listener.send("SUB $JS.API.STREAM.DELETE.S 1\r\n").sync();
        login(server, "guest").publish("$JS.API.STREAM.DELETE.S", "").sync();
        listener.message();
        assert_eq!(owner.publish("orders.a", &[], "x")["seq"], 1);
        assert_eq!(owner.state("S")["messages"], 1);
    });
}

/// Its maker may have no right to publish there.
#[test]
fn a_consumer_cannot_deliver_to_the_api() {
    on_midge(|server| {
        let mut api = with_orders(Api::of(server));
        let mut listener = server.client();
        listener.send("SUB $JS.API.STREAM.PURGE.S 1\r\n").sync();
        let to = "$JS.API.STREAM.PURGE.S";
        add_consumer(&mut api, json!({ "durable_name": "push", "deliver_subject": to }));
        for seq in 1..=3 {
            api.publish("orders.a", &[], "");
            listener.message();
            assert_eq!(api.state("S")["messages"], seq);
        }
    });
}

/// Nobody checks a requester's right to publish to its reply subject.
#[test]
fn an_answer_reaches_no_stream_and_no_service() {
    let config = ACCOUNTS.replace("GUEST {", "GUEST { jetstream: enabled,");
    on_each([Kind::Midge(1), Kind::Midge(4)], &config, |server| {
        let mut owner = with_orders(Api::over(login(server, "owner")));
        let mut guest = Api::over(login(server, "guest"));
        guest.add_stream(json!({ "name": "VAULT" }));
        guest.add_stream(json!({ "name": "S", "allow_direct": true }));
        add_consumer(&mut guest, json!({ "durable_name": "own", "ack_policy": "explicit" }));
        let mut listener = login(server, "guest");
        listener.send("SUB VAULT 1\r\nSUB orders.a 2\r\n").sync();
        for reply in ["VAULT", "orders.a"] {
            for (subject, request, answers) in [
                ("S", "forged", 1),
                ("$JS.API.INFO", "", 1),
                ("$JS.API.DIRECT.GET.S", r#"{"seq":1}"#, 1),
                ("$JS.API.DIRECT.GET.S", r#"{"seq":1,"batch":1}"#, 2),
                ("$JS.API.CONSUMER.MSG.NEXT.S.own", "1", 1),
                ("orders.b", "across an import", 1),
            ] {
                let frame = format!("PUB {subject} {reply} {}\r\n{request}\r\n", request.len());
                guest.connection.send(frame);
                (0..answers).for_each(|_| _ = listener.message());
            }
        }
        assert_eq!(guest.publish("VAULT", &[], "")["seq"], 1);
        assert_eq!(owner.publish("orders.a", &[], "")["seq"], 3);
    });
}

#[test]
fn what_is_pushed_republished_or_advised_reaches_other_streams() {
    everywhere(|server| {
        let mut api = Api::of(server);
        let subjects = ["pushed", "copy.>", "$JS.EVENT.ADVISORY.STREAM.CREATED.S"];
        api.add_stream(json!({ "name": "T", "subjects": subjects }));
        let republish = json!({ "src": "orders.>", "dest": "copy.>" });
        api.add_stream(json!({ "name": "S", "subjects": ["orders.>"], "republish": republish }));
        add_consumer(&mut api, json!({ "durable_name": "push", "deliver_subject": "pushed" }));
        api.publish("orders.a", &[], "x");
        eventually("all three to be stored", || api.state("T")["messages"] == 3);
    });
}

#[test]
fn deny_rules_see_the_subject_of_a_replayed_message() {
    let users = r#"authorization { users: [
        { user: owner, password: p }
        { user: guest, password: p, permissions { subscribe { deny: "orders.secret" } } }
    ] }"#;
    on_each([Kind::Midge(1), Kind::Midge(4)], &format!("{ENABLED}{users}"), |server| {
        let mut owner = with_orders(Api::over(login(server, "owner")));
        let mut readers = ["owner", "guest", "guest"].map(|user| login(server, user));
        readers.iter_mut().for_each(|reader| _ = reader.send("SUB pushed 1\r\n").sync());
        add_consumer(&mut owner, json!({ "durable_name": "push", "deliver_subject": "pushed" }));
        for subject in ["orders.secret", "orders.open"] {
            owner.publish(subject, &[], "x");
        }
        let first = readers.map(|mut reader| reader.message().subject);
        assert_eq!(first, ["orders.secret", "orders.open", "orders.open"]);
    });
}

#[test]
fn a_subscription_on_any_shard_wakes_a_push_consumer() {
    everywhere(|server| {
        let mut api = with_orders(Api::of(server));
        api.publish("orders.a", &[], "x");
        let readers: [_; 4] = server.clients();
        for (number, mut reader) in readers.into_iter().enumerate() {
            let (name, to) = (format!("c{number}"), format!("to.{number}"));
            add_consumer(&mut api, json!({ "durable_name": name, "deliver_subject": to }));
            assert_eq!(reader.send(format!("SUB {to} 1\r\n")).message().subject, "orders.a");
        }
    });
}

#[test]
fn a_push_consumer_without_flow_control_goes_at_its_subscribers_pace() {
    const COUNT: usize = 3000;
    let config = format!("{ENABLED}max_pending: 4MB");
    on_each([Kind::Midge(1), Kind::Midge(4)], &config, |server| {
        let mut api = with_orders(Api::of(server));
        let mut reader = server.narrow_client();
        (0..COUNT)
            .for_each(|number| _ = api.connection.publish("orders.a", numbered(number, 8 * KIB)));
        add_consumer(&mut api, json!({ "durable_name": "push", "deliver_subject": "pushed" }));
        reader.send("SUB pushed 1\r\n");
        eventually("the subscriber to lag", || {
            server.per_shard::<usize>("pending_bytes").iter().sum::<usize>() > 2048 * KIB
        });
        for number in 0..COUNT {
            assert_eq!(number_in(&reader.message()), number);
        }
        server.expect_count("slow_consumers", 0);
    });
}

#[test]
fn a_clean_stop_stores_what_was_handled() {
    for shards in [1, 4] {
        let server = Launch::of(Kind::Midge(shards)).config(ENABLED).start();
        let _api = with_orders(Api::of(&server));
        let mut writer = server.client();
        writer.send("PUB orders.a 1\r\nx\r\n".repeat(5000)).sync();
        let server = server.end(libc::SIGTERM, Kind::Midge(2)).config(ENABLED).start();
        assert_eq!(Api::of(&server).state("S")["messages"], 5000);
    }
}
