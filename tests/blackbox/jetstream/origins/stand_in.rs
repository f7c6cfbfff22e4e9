//! A client plays the origin, to send what a sound one seldom does.

use serde_json::{Value, json};

use crate::jetstream::{Api, on_midge};
use crate::support::{Connection, Message, Server, assert_contains, assert_fields};

/// Takes the calls under `far`.
struct Origin(Connection);

impl Origin {
    fn on(server: &Server) -> Self {
        let mut connection = server.client();
        connection.send("SUB far.> 1\r\n").sync();
        Self(connection)
    }

    /// With the configuration that it asks for.
    #[track_caller]
    fn call(&mut self) -> (Message, Value) {
        let call = self.0.message();
        let config = serde_json::from_slice::<Value>(&call.payload).unwrap()["config"].take();
        (call, config)
    }

    fn answer(&mut self, call: &Message, answer: impl ToString) {
        self.0.publish(call.reply.as_ref().unwrap(), answer.to_string());
    }
}

fn source() -> Value {
    json!({"name": "S", "sources": [{"name": "O", "external": {"api": "far"}}]})
}

#[test]
fn an_origin_before_2_14_is_asked_again_in_words_that_it_knows() {
    on_midge(|server| {
        let (mut api, mut origin) = (Api::of(server), Origin::on(server));
        api.add_stream(source());
        let refusal = json!({"error": {"code": 400, "err_code": 10025, "description": "unknown"}});
        // It asks again by itself whenever it has waited long enough.
        let (call, config) = loop {
            let (call, config) = origin.call();
            assert_eq!(call.subject, "far.CONSUMER.CREATE.O");
            if config["sourcing"] != true {
                break (call, config);
            }
            assert_eq!(call.header("Nats-Required-Api-Level"), "4");
            origin.answer(&call, &refusal);
        };
        assert_eq!(call.headers, "");
        assert_fields(&config, json!({"direct": true, "flow_control": true, "ack_policy": "none"}));
        assert_eq!(config["name"].as_str().unwrap().split('_').count(), 4, "{config}");
    });
}

#[test]
fn an_answer_that_makes_no_sense_is_reported() {
    on_midge(|server| {
        let (mut api, mut origin) = (Api::of(server), Origin::on(server));
        api.add_stream(source());
        for answer in ["", "[", "{}", r#"{"name":"C","delivered":{"stream_seq":-1}}"#] {
            let (call, _) = origin.call();
            origin.answer(&call, answer);
        }
        let line = server.expect_log("cannot source 'O'");
        assert_contains(&line, "Stream '$G > S'");
        server.expect_log("invalid consumer create response");
        assert_eq!(api.state("S")["messages"], 0);
    });
}

#[test]
fn what_a_client_can_send_to_a_deliver_subject_is_neither_stored_nor_passed_on() {
    on_midge(|server| {
        let mut api = Api::of(server);
        for name in ["O", "OTHER", "VICTIM"] {
            api.add_stream(json!({"name": name}));
        }
        api.count("OTHER", 7..=9, 1);
        let config = json!({"name": "C", "deliver_subject": "to", "ack_policy": "flow_control"});
        api.ok("CONSUMER.CREATE.O.C", json!({"stream_name": "O", "config": config}));
        let origin = json!({"name": "O", "consumer": {"name": "C", "deliver_subject": "to"}});
        api.add_stream(json!({"name": "S", "sources": [origin]}));
        api.count("O", 1..=1, 1);
        api.expect_last("S", 1);

        api.ok("CONSUMER.CREATE.OTHER.C", json!({"stream_name": "OTHER", "config": {"name": "C"}}));
        let status = "NATS/1.0 100 FlowControl Request\r\n\r\n";
        api.connection.send(format!(
            "PUB to 1\r\n5\r\nPUB $JS.API.CONSUMER.MSG.NEXT.OTHER.C to 1\r\n3\r\n\
             HPUB to VICTIM {0} {0}\r\n{status}\r\n",
            status.len()
        ));
        api.count("O", 2..=2, 1);
        api.expect_last("S", 2);
        assert_eq!(api.numbers("S"), [1, 2]);
        assert_eq!(api.state("VICTIM")["messages"], 0);
    });
}
