//! `feature_flags`.

use serde_json::{Value, json};

use super::{BOTH, ask};
use crate::support::{Launch, eventually};

#[test]
fn long_ack_subjects_name_the_domain_and_the_account() {
    for (setting, domain) in [("", "_"), ("domain: edge", "edge")] {
        let config = format!(
            "feature_flags {{ js_ack_fc_v2: true }}\njetstream {{ store_dir: store, {setting} }}"
        );
        let prefixes = BOTH.map(|kind| {
            let server = Launch::of(kind).config(&config).monitored().start();
            assert_eq!(server.varz()["feature_flags"]["js_ack_fc_v2"], true);
            ask(&server, "$JS.API.STREAM.CREATE.S", json!({"name": "S"}));
            // Enough to be asked whether we keep up, and for the rest to wait for the answer.
            let mut client = server.client();
            client.send("SUB out 1\r\n");
            (0..8).for_each(|_| _ = client.publish("S", vec![b'x'; 900_000]));
            client.sync();
            let config = json!({
                "durable_name": "C", "ack_policy": "explicit", "deliver_subject": "out",
                "flow_control": true, "idle_heartbeat": 1e12 as u64, "ack_wait": 1e12 as u64,
            });
            let request = json!({"stream_name": "S", "config": config});
            ask(&server, "$JS.API.CONSUMER.CREATE.S.C", request);

            let (mut prefixes, mut delivered) = (Vec::new(), 0);
            while delivered < 8 {
                let reply = client.message().reply.unwrap();
                client.publish(&reply, "");
                delivered += usize::from(reply.starts_with("$JS.ACK."));
                prefixes.push(reply.split_once(".S.C.").unwrap().0.to_owned());
            }
            eventually("the acks to count", || {
                let info = ask(&server, "$JS.API.CONSUMER.INFO.S.C", Value::Null);
                info["ack_floor"]["stream_seq"] == 8
            });
            prefixes.sort();
            prefixes.dedup();
            prefixes
        });
        assert_eq!(prefixes[0], prefixes[1]);
        assert!(prefixes[1][1].starts_with(&format!("$JS.FC.{domain}.")), "{prefixes:?}");
    }
}
