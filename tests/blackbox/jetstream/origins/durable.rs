//! Origins that keep a message only until it is acknowledged.

use serde_json::{Value, json};

use crate::jetstream::{Api, everywhere};
use crate::support::assert_fields;

#[test]
fn a_work_queue_or_interest_origin_gets_a_durable_consumer_while_it_is_needed() {
    everywhere(|server| {
        let mut api = Api::of(server);
        api.add_stream(json!({"name": "Q", "retention": "workqueue"}));
        api.add_stream(json!({"name": "I", "retention": "interest"}));
        api.count("Q", 1..=2, 1);
        api.add_stream(json!({"name": "M", "mirror": {"name": "Q"}}));
        api.add_stream(json!({"name": "S", "sources": [{"name": "I"}]}));
        for (origin, name, kind, copy) in
            [("Q", "JS_MIRROR_ih8eMwqr", "mirror", "M"), ("I", "JS_SRC_N6lXlrSF", "src", "S")]
        {
            api.expect_consumers(origin, 1);
            let mut list = api.ok(&format!("CONSUMER.LIST.{origin}"), Value::Null);
            let config = list["consumers"][0]["config"].take();
            assert_fields(&config, json!({"durable_name": name, "ack_policy": "flow_control"}));
            assert_eq!(config["metadata"][format!("_nats.{kind}.stream")], copy);
        }
        api.count("Q", 3..=1100, 1);
        api.count("I", 1..=3, 1);
        api.expect_last("M", 1100);
        api.expect_last("S", 3);
        for origin in ["Q", "I"] {
            api.expect_empty(origin);
        }

        api.ok("STREAM.DELETE.M", Value::Null);
        api.change("S", json!({"sources": [], "subjects": ["s"]}));
        for origin in ["Q", "I"] {
            api.expect_consumers(origin, 0);
        }
    });
}

#[test]
fn a_consumer_that_the_user_has_made_is_reset_and_kept() {
    everywhere(|server| {
        let mut api = Api::of(server);
        api.add_stream(json!({"name": "Q", "subjects": ["q.*"], "retention": "workqueue"}));
        api.add_stream(json!({"name": "O"}));
        api.send_names("q.a q.b q.a");
        let config = json!({
            "durable_name": "C", "deliver_subject": "to", "ack_policy": "flow_control",
            "filter_subject": "q.a",
        });
        api.ok("CONSUMER.CREATE.Q.C", json!({"stream_name": "Q", "config": config}));
        let config = json!({"durable_name": "C", "deliver_subject": "fro"});
        api.ok("CONSUMER.CREATE.O.C", json!({"stream_name": "O", "config": config}));
        let origin = |name, subject| json!({"name": name, "consumer": {"name": "C", "deliver_subject": subject}});
        api.add_stream(json!({"name": "S", "sources": [origin("Q", "to")]}));
        api.add_stream(json!({"name": "M", "mirror": origin("O", "fro")}));
        api.expect_last("S", 2);
        assert_eq!(api.gists("S")[1], "2 q.a, Stream-Source: Q:C=jZ6RvVRH 3 > > q.a");
        api.expect_stream("Q", |info| info["state"]["messages"] == 1);
        api.expect_stream("M", |info| info["mirror"]["error"]["err_code"] == 10214);
        api.ok("STREAM.DELETE.S", Value::Null);
        api.ok("CONSUMER.INFO.Q.C", Value::Null);
    });
}

#[test]
fn a_source_follows_a_queue_that_is_made_again_and_a_mirror_warns() {
    crate::jetstream::on_standalone_midge(|server| {
        let mut api = Api::of(server);
        let queue = json!({"name": "Q", "retention": "interest"});
        api.add_stream(queue.clone());
        api.add_stream(json!({"name": "M", "mirror": {"name": "Q"}}));
        api.add_stream(json!({"name": "S", "sources": [{"name": "Q"}]}));
        api.expect_consumers("Q", 2);
        api.count("Q", 1..=3, 1);
        api.expect_last("M", 3);
        api.expect_last("S", 3);

        api.ok("STREAM.DELETE.Q", Value::Null);
        api.add_stream(queue);
        api.expect_consumers("Q", 2);
        api.count("Q", 4..=5, 1);
        api.expect_last("S", 5);
        assert_eq!(api.numbers("S"), [1, 2, 3, 4, 5]);
        server.expect_log("Stream '$G > M' has a new consumer on 'Q'");
    });
}
