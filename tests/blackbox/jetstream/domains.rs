//! A hub and its leaf, each with a JetStream of its own that the other's clients can reach.

use serde_json::{Value, json};

use super::{Api, assert_error};
use crate::clients::cli::run;
use crate::support::links::{Port, on_every_pair, on_our_pairs, settle, start};
use crate::support::{Kind, Server, assert_contains, assert_fields};

pub fn domain(name: &str) -> String {
    format!("jetstream {{store_dir: store, domain: '{name}'}}")
}

pub fn link([hub_kind, leaf_kind]: [Kind; 2], hub: &str, leaf: &str) -> [Server; 2] {
    let port = Port::reserve();
    let hub = start(hub_kind, &format!("{hub}\nleafnodes {{listen: {port}}}"));
    let leaf =
        start(leaf_kind, &format!("{leaf}\nleafnodes {{remotes: [{{url: 'nats://{port}'}}]}}"));
    settle(&mut hub.client(), &mut leaf.client());
    settle(&mut leaf.client(), &mut hub.client());
    [hub, leaf]
}

impl Api {
    #[track_caller]
    fn in_domain(&mut self, domain: &str, verb: &str, request: Value) -> Value {
        let answer =
            self.send(&format!("$JS.{domain}.API.{verb}"), &[], request.to_string()).json();
        assert!(answer.get("error").is_none(), "{verb}: {answer}");
        answer
    }
}

#[test]
fn each_end_reaches_the_others_streams_by_its_domain_and_no_other_way() {
    on_every_pair(|hub, leaf| {
        let [hub, leaf] = link([hub, leaf], &domain("hub"), &domain("edge"));
        for (near, far, name) in [(&leaf, &hub, "hub"), (&hub, &leaf, "edge")] {
            let mut api = Api::of(near);
            let config = json!({"name": name, "subjects": [name], "allow_direct": true});
            api.in_domain(name, &format!("STREAM.CREATE.{name}"), config);
            assert_error(&api.call(&format!("STREAM.INFO.{name}"), Value::Null), 10059);
            settle(&mut api.connection, &mut far.client());
            assert_fields(&api.publish(name, &[], "one"), json!({"domain": name, "seq": 1}));
            assert_eq!(Api::of(far).state(name)["messages"], 1);

            let get = format!("$JS.{name}.API.DIRECT.GET.{name}");
            assert_eq!(api.send(&get, &[], r#"{"seq":1}"#).answer().payload, b"one");

            let config = json!({"durable_name": "C", "ack_policy": "explicit"});
            let create = json!({"stream_name": name, "config": config});
            api.in_domain(name, &format!("CONSUMER.CREATE.{name}.C"), create);
            let next = format!("$JS.{name}.API.CONSUMER.MSG.NEXT.{name}.C");
            let pulled = api.send(&next, &[], "1").answer();
            assert_eq!((&*pulled.subject, &*pulled.payload), (name, &b"one"[..]));
            settle(&mut api.connection, &mut far.client());
            assert_eq!(api.send(&pulled.reply.unwrap(), &[], "+ACK").answer().payload, b"");
            let info = api.in_domain(name, &format!("CONSUMER.INFO.{name}.C"), json!({}));
            assert_eq!(info["ack_floor"]["stream_seq"], 1);
        }
    });
}

#[test]
fn a_push_consumer_starts_when_its_subscriber_appears_at_the_other_end() {
    on_every_pair(|hub, leaf| {
        let [hub, leaf] = link([hub, leaf], &domain("hub"), &domain("edge"));
        for (near, far, name) in [(&leaf, &hub, "hub"), (&hub, &leaf, "edge")] {
            let mut api = Api::of(far);
            api.add_stream(json!({"name": name}));
            api.publish(name, &[], "one");
            let config = json!({"name": "C", "deliver_subject": format!("to.{name}")});
            api.ok(
                &format!("CONSUMER.CREATE.{name}.C"),
                json!({"stream_name": name, "config": config}),
            );
            let pushed = near.client().send(format!("SUB to.{name} 1\r\n")).message();
            assert_eq!((&*pushed.subject, &*pushed.payload), (name, &b"one"[..]));
            assert!(!pushed.reply.unwrap().contains('@'));
        }
    });
}

#[test]
fn the_cli_uses_the_hubs_buckets_from_a_leaf_without_jetstream() {
    on_our_pairs(|hub, leaf| {
        let [_hub, leaf] = link([hub, leaf], &domain("hub"), "");
        assert!(Api::of(&leaf).send("$JS.API.INFO", &[], "").answer().is_no_responders());
        run(&leaf, "--js-domain=hub kv add B");
        run(&leaf, "--js-domain=hub kv put B colour red");
        assert_contains(&run(&leaf, "--js-domain=hub kv get B colour"), "red");
        assert_contains(&run(&leaf, "--js-domain=hub kv ls B"), "colour");
    });
}

#[test]
fn a_default_domain_takes_the_calls_that_name_none() {
    on_every_pair(|hub, leaf| {
        let [hub, leaf] = link([hub, leaf], &domain("hub"), "default_js_domain {'$G': hub}");
        Api::of(&leaf).add_stream(json!({"name": "S"}));
        assert_eq!(Api::of(&hub).state("S")["messages"], 0);
    });
}

#[test]
fn an_empty_default_domain_lets_the_calls_themselves_cross() {
    on_every_pair(|hub, leaf| {
        let accounts = |jetstream| {
            format!(
                "accounts {{A {{users: [{{user: a}}], {jetstream}}}}}, no_auth_user: a\n\
                 default_js_domain {{A: ''}}\n"
            )
        };
        let port = Port::reserve();
        let listen = format!(
            "{}{}leafnodes {{listen: {port}}}",
            accounts("jetstream: enabled"),
            super::ENABLED
        );
        let dial = format!(
            "{}leafnodes {{remotes: [{{url: 'nats://{port}', account: A}}]}}",
            accounts("")
        );
        let (hub, leaf) = (start(hub, &listen), start(leaf, &dial));
        settle(&mut leaf.client(), &mut hub.client());
        Api::of(&leaf).add_stream(json!({"name": "S"}));
        assert_eq!(Api::of(&hub).state("S")["messages"], 0);
    });
}
