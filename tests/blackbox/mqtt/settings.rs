//! The `mqtt` block, and the manual's example.

use serde_json::json;

use super::*;
use crate::reload::{attempt, reload};
use crate::support::links::{Port, settle, start};
use crate::support::{Launch, Process, assert_contains, assert_fields};

#[test]
fn a_block_that_cannot_work_is_refused() {
    let port = "mqtt { listen: '127.0.0.1:-1' }\n";
    for (config, words) in [
        (port.into(), "mqtt requires JetStream to be enabled"),
        (format!("{port}cluster {{ name: c, listen: '127.0.0.1:-1' }}"), "requires server name"),
        (config("max_ack_pending: 65536"), "65535"),
        (config("no_auth_user: nobody"), "no_auth_user"),
        (config("ack_wait: '-1s'"), "ack"),
    ] {
        for kind in [Kind::NatsServer, MIDGE] {
            Launch::of(kind).config(&config).run().expect_failure(&[words]);
        }
    }
}

#[test]
fn settings_show_in_varz_and_some_can_be_reloaded() {
    let with = |wait: &str, domain: &str| {
        config(&format!(
            "ack_wait: '{wait}', max_inflight: 9, js_domain: {domain}, stream_replicas: 1
            consumer_memory_storage: true, consumer_inactive_threshold: '1h'"
        ))
    };
    on_each([Kind::NatsServer, MIDGE], &with("2s", "hub"), |server| {
        let expected = json!({
            "host": "127.0.0.1", "port": server.mqtt_address().port(), "auth_timeout": 60,
            "js_domain": "hub", "ack_wait": 2_000_000_000_u64, "max_ack_pending": 9,
            "tls_map": null, "no_auth_user": null,
        });
        assert_fields(&server.varz()["mqtt"], expected);
        assert_contains(&reload(server, &with("3s", "hub")), "Reloaded: MQTT ack_wait = 3s");
        assert_contains(&attempt(server, &with("3s", "other")), "config reload not supported for");
    });
}

#[test]
fn qos_2_can_be_turned_off() {
    let config = config("reject_qos2_publish: true, downgrade_qos2_subscribe: true");
    in_each_version(&config, |server, version| {
        let [mut device] = devices(server, version, ["d"]);
        assert_eq!(device.welcome.ends_with(&[0x24, 1]), version == V5);
        assert_eq!(device.subscribe("a", 2), 1);
        let publish = Publish::new("b", "").at(2, 1);
        device.publish(&publish).expect_dismissal(0x9b);
        let verdict = server.verdict_on(&Hello::new(version, "w").will(publish));
        assert_eq!(verdict, if version == V5 { 0x9b } else { 0x10 });
    });
}

fn blocks(language: &str) -> impl Iterator<Item = &'static str> {
    let page = include_str!("../../../docs/mqtt.md");
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language))
}

#[test]
fn the_manuals_device_reaches_the_hub() {
    let configs = Vec::from_iter(blocks("conf"));
    let command =
        blocks("sh").flat_map(str::lines).find_map(|it| it.strip_prefix("mosquitto_pub "));
    let args = Vec::from_iter(command.unwrap().split(' ').skip(2));
    for hub_kind in [Kind::NatsServer, MIDGE] {
        let port = Port::reserve();
        let example = |kind, config: &str| {
            let config = config.replace("0.0.0.0:7422", &port.to_string());
            let config = config.replace("hub.example.com:7422", &port.to_string());
            let patient = "'127.0.0.1:-1', js_api_timeout: '60s', authorization { timeout: 60 }";
            start(kind, &config.replace("\"0.0.0.0:1883\"", patient))
        };
        let (hub, leaf) = (example(hub_kind, configs[0]), example(MIDGE, configs[1]));
        let (mut office, mut shop) = (hub.client(), leaf.client());
        let mut device = leaf.device(&Hello::new(V5, "display"));
        office.send("SUB meters.> 1\r\n");
        assert_eq!(device.subscribe("tariffs/#", 0), 0);
        settle(&mut shop, &mut office);
        settle(&mut office, &mut shop);

        Process::spawn(mosquitto("mosquitto_pub", &leaf, V5).args(&args)).wait().expect_success();
        let reading = office.message();
        assert_eq!((&*reading.subject, &*reading.payload), ("meters.leeds.7", &b"21.5"[..]));
        assert_contains(&reading.headers, "unit:kWh");
        office.send("PUB tariffs.night inbox 1\r\n9\r\n");
        let expected = Publish::new("tariffs/night", "9").with(property::response_topic("inbox"));
        assert_eq!(device.message(), expected);
    }
}
