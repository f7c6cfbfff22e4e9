//! Service imports, and the way back.

use async_nats::{ConnectOptions, RequestErrorKind};
use futures_util::StreamExt;
use serde_json::json;

use super::{
    config, field_names, join, reply_subject, request_info, send_with_headers, subjects,
    with_accounts,
};
use crate::support::{Kind, PATIENCE, assert_contains, assert_fields, on_each};

const EXPORTS_ALL: (&str, &str) = ("A", r#"exports: [{service: ">"}]"#);
const IMPORTS_HELP: (&str, &str) = ("B", "imports: [{service: {account: A, subject: help}}]");
const ASK: &str = "SUB inbox 1\r\nPUB help inbox 1\r\n?\r\n";

#[test]
fn a_reply_comes_back_once_from_any_client_of_the_exporter_and_no_other() {
    let c = "exports: [{service: other}]";
    let b = "imports: [{service: {account: A, subject: help}}, {service: {account: C, subject: other}}]";
    with_accounts(&[EXPORTS_ALL, ("B", b), ("C", c)], |server| {
        let [mut asker, mut listener, mut deputy, mut stranger] =
            join(server, ["B", "A", "A", "C"]);
        listener.send("SUB help 1\r\n").sync();
        stranger.send("SUB other 1\r\n").sync();
        asker.send(ASK).send("PUB other elsewhere 0\r\n\r\n");
        let reply = reply_subject(&mut listener);
        assert!(reply.starts_with("_R_."), "{reply}");
        assert_ne!(reply_subject(&mut stranger), reply);
        stranger.publish(&reply, "forged").sync();
        deputy.publish("inbox", "direct").publish(&reply, "first").publish(&reply, "second").sync();
        asker.expect("MSG inbox 1 5\r\nfirst\r\n").sync();
    });
}

#[test]
fn a_request_is_renamed_as_its_import_says() {
    let imports = r#"imports: [
        {service: {account: A, subject: same.>}}
        {service: {account: A, subject: two}, to: one}
        {service: {account: A, subject: all}, to: any.*}
        {service: {account: A, subject: "*.tame.>"}, to: wild.*.>}
        {service: {account: A, subject: swapped.*.*}, to: "swap.$2.$1"}
        {service: {account: A, subject: turned.*.*.*}, to: "turn.$2.$3.$1"}
    ]"#;
    with_accounts(&[EXPORTS_ALL, ("B", imports)], |server| {
        let [mut asker, mut service] = join(server, ["B", "A"]);
        service.send("SUB > 1\r\n").sync();
        for subject in "same.1.2 same two one any.1 wild.1.2.3 swap.1.2 turn.1.2.3".split(' ') {
            asker.publish(subject, "");
        }
        asker.sync();
        let expected = "same.1.2 two all 1.tame.2.3 swapped.2.1 turned.2.3.1";
        assert_eq!(subjects(&mut service).join(" "), expected);
    });
}

#[test]
fn a_request_reaches_every_exporter_and_its_own_account_but_no_stream() {
    let a = r#"exports: [{service: help}, {stream: ">"}]"#;
    let b =
        "imports: [{service: {account: A, subject: help}}, {service: {account: C, subject: help}}]";
    let c =
        "exports: [{service: help}]\nimports: [{stream: {account: A, subject: help}, prefix: a}]";
    with_accounts(&[("A", a), ("B", b), ("C", c)], |server| {
        let [mut asker, mut a, mut neighbour, mut c] = join(server, ["B", "A", "B", "C"]);
        a.send("SUB help 1\r\n").sync();
        neighbour.send("SUB help 1\r\n").sync();
        c.send("SUB help 1\r\nSUB a.help 2\r\n").sync();
        asker.send(ASK);
        neighbour.expect("MSG help 1 inbox 1\r\n?\r\n");
        for service in [&mut a, &mut c] {
            let reply = reply_subject(service);
            service.publish(&reply, "!").sync();
        }
        assert_eq!(subjects(&mut asker), ["inbox", "inbox"]);
    });
}

#[test]
fn no_responders_is_exact_and_a_chain_leads_there_and_back() {
    let middle =
        "exports: [{service: relay}]\nimports: [{service: {account: A, subject: end}, to: relay}]";
    let near = "imports: [{service: {account: B, subject: relay}, to: help}]";
    with_accounts(&[EXPORTS_ALL, ("B", middle), ("C", near)], |server| {
        let [mut asker, mut service] = join(server, ["C", "A"]);
        assert_eq!(asker.send(ASK).message().headers, "NATS/1.0 503\r\nNats-Subject: help\r\n\r\n");
        service.send("SUB end 1\r\n").sync();
        asker.send(ASK).sync();
        let request = service.message();
        assert_fields(&request_info(&request), json!({"acc": "C", "svc": "B", "user": null}));
        service.publish(&request.reply.unwrap(), "!").send("UNSUB 1\r\n").sync();
        asker.expect("MSG inbox 1 1\r\n!\r\n");
        assert!(asker.send(ASK).message().is_no_responders());
    });
}

#[test]
fn a_series_of_replies_ends_with_an_empty_one() {
    for kind in ["stream", "chunked"] {
        let exports = format!("exports: [{{service: help, response_type: {kind}}}]");
        with_accounts(&[("A", &exports), IMPORTS_HELP], |server| {
            let [mut asker, mut service] = join(server, ["B", "A"]);
            service.send("SUB help 1\r\n").sync();
            asker.send(ASK);
            let reply = reply_subject(&mut service);
            for payload in ["1", "2", "", "3"] {
                service.publish(&reply, payload);
            }
            service.sync();
            asker
                .expect("MSG inbox 1 1\r\n1\r\nMSG inbox 1 1\r\n2\r\nMSG inbox 1 0\r\n\r\n")
                .sync();
        });
    }
}

#[test]
fn a_reply_may_ask_for_a_reply() {
    with_accounts(&[EXPORTS_ALL, IMPORTS_HELP], |server| {
        let [mut asker, mut service] = join(server, ["B", "A"]);
        service.send("SUB help 1\r\nSUB thanks 2\r\n").sync();
        asker.send(ASK);
        let reply = reply_subject(&mut service);
        service.send(format!("PUB {reply} thanks 1\r\n!\r\n"));
        let reply = reply_subject(&mut asker);
        asker.publish(&reply, "ta");
        service.expect("MSG thanks 2 2\r\nta\r\n");
    });
}

#[test]
fn a_queue_group_shares_the_requests() {
    with_accounts(&[EXPORTS_ALL, IMPORTS_HELP], |server| {
        let [mut asker, mut workers @ ..] = join(server, ["B", "A", "A", "A"]);
        for worker in &mut workers {
            worker.send("SUB help workers 1\r\n").sync();
        }
        asker.send(ASK.repeat(200)).sync();
        for worker in &mut workers {
            let requests = worker.messages();
            assert!(!requests.is_empty());
            for request in requests {
                worker.publish(&request.reply.unwrap(), "!");
            }
            worker.sync();
        }
        assert_eq!(asker.messages().len(), 200);
    });
}

#[test]
fn a_service_learns_the_account_and_with_share_the_client() {
    let sharing = "imports: [{service: {account: A, subject: help}, share: true}]";
    with_accounts(&[EXPORTS_ALL, IMPORTS_HELP, ("C", sharing)], |server| {
        let [mut service, mut private, mut open] = join(server, ["A", "B", "C"]);
        service.send("SUB help 1\r\n").sync();
        send_with_headers(
            &mut private,
            "help",
            "Colour: red\r\nNats-Request-Info: {\"acc\":\"C\"}\r\n",
        );
        let request = service.message();
        assert_contains(&request.headers, "NATS/1.0\r\nColour: red\r\n");
        let info = request_info(&request);
        assert_eq!(
            (field_names(&info), &info["acc"], &request.payload[..]),
            (vec!["acc"], &json!("B"), &b"?"[..])
        );

        open.publish("help", "");
        let info = request_info(&service.message());
        let names = "acc client_type host id kind name server start user";
        assert_eq!(field_names(&info).join(" "), names);
        let expected = json!({
            "acc": "C", "user": "C", "name": "tester", "host": "127.0.0.1", "server": "hub",
            "id": open.info["client_id"], "kind": "Client", "client_type": "nats",
        });
        assert_fields(&info, expected);
    });
}

#[test]
fn no_client_can_say_who_is_asking() {
    let a = "exports: [{service: help}]\nimports: [{stream: {account: B, subject: told}}]";
    let b = format!("{}\nexports: [{{stream: told}}]", IMPORTS_HELP.1);
    on_each([Kind::Midge(3)], &config(&[("A", a), ("B", &b)]), |server| {
        let [mut service, mut neighbour, mut importer] = join(server, ["A", "A", "B"]);
        service.send("SUB * 1\r\n").sync();
        for name in ["Nats-Request-Info", "nats-request-INFO"] {
            let headers = format!("{name}: forged\r\nColour: red\r\n{name}: forged\r\n");
            send_with_headers(&mut neighbour, "help", &headers);
            send_with_headers(&mut importer, "help", &headers);
            send_with_headers(&mut importer, "told", &headers);
            for headers in [(); 3].map(|()| service.message().headers) {
                assert!(
                    headers.contains("Colour: red") && !headers.contains("forged"),
                    "{headers}"
                );
            }
        }
    });
}

#[test]
fn a_real_client_calls_a_service_in_another_account() {
    with_accounts(&[EXPORTS_ALL, IMPORTS_HELP], |server| {
        let connect = async |name: &str| {
            let options = ConnectOptions::with_user_and_password(name.into(), name.into());
            options
                .connection_timeout(PATIENCE)
                .request_timeout(None)
                .connect(server.url())
                .await
                .unwrap()
        };
        let run = async {
            let (asker, service) = (connect("B").await, connect("A").await);
            let unanswered = async |client: &async_nats::Client, subject| {
                let error = client.request(subject, "".into()).await.unwrap_err();
                assert_eq!(error.kind(), RequestErrorKind::NoResponders);
            };
            unanswered(&asker, "help").await;
            let mut requests = service.subscribe("help").await.unwrap();
            // The round trip shows that the server has the subscription.
            unanswered(&service, "nobody").await;
            let serve = async {
                let request = requests.next().await.unwrap();
                let info = request.headers.unwrap().get("Nats-Request-Info").unwrap().to_string();
                service.publish(request.reply.unwrap(), info.into()).await.unwrap();
            };
            let (answer, ()) =
                futures_util::future::join(asker.request("help", "".into()), serve).await;
            assert_fields(
                &serde_json::from_slice(&answer.unwrap().payload).unwrap(),
                json!({"acc": "B"}),
            );
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { tokio::time::timeout(PATIENCE, run).await }).expect("in time");
    });
}

#[test]
fn replies_keep_their_place_among_the_responders_other_messages() {
    let a = "exports: [{service: help, response_type: stream}, {stream: news}]";
    let b =
        "imports: [{service: {account: A, subject: help}}, {stream: {account: A, subject: news}}]";
    with_accounts(&[("A", a), ("B", b)], |server| {
        let [mut asker, mut service] = join(server, ["B", "A"]);
        service.send("SUB help 1\r\n").sync();
        asker.send("SUB news 2\r\n").send(ASK);
        let reply = reply_subject(&mut service);
        service.send(format!("PUB {reply} 1\r\n!\r\nPUB news 0\r\n\r\n").repeat(500)).sync();
        assert_eq!(subjects(&mut asker), ["inbox", "news"].repeat(500));
    });
}
