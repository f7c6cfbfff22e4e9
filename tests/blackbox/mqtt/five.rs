//! What MQTT 5 adds.

use super::packets::property::*;
use super::*;
use crate::support::links::start;

fn on_five(more: &str, test: impl Fn(&mut Server)) {
    on_each([Kind::Midge(1), MIDGE], &(config("") + more), test);
}

#[test]
fn the_connack_gives_the_limits_and_any_name_that_was_made_up() {
    on_five("max_payload: 5000", |server| {
        let limits = [vec![0x21, 4, 0], alias_max(64), packet_size_max(5000)].concat();
        let [named, first, second] = devices(server, V5, ["d", "", ""]);
        assert_eq!(named.welcome, [vec![0, 0], V5.list(&limits)].concat());
        let [first, second] = [first, second].map(|it| it.welcome[3 + limits.len()..].to_vec());
        assert!(first[0] == 0x12 && second[0] == 0x12 && first != second, "{first:?} {second:?}");
    });
}

#[test]
fn properties_are_headers_and_the_response_topic_is_the_reply_subject() {
    on_five("", |server| {
        let ([mut device], mut client) = (devices(server, V5, ["d"]), server.client());
        let [mut old] = devices(server, V3, ["old"]);
        client.send("SUB service.* 1\r\n").sync();
        assert_eq!([device.subscribe("device/#", 0), old.subscribe("service/+", 0)], [0, 0]);

        let call = Publish::new("service/time", "?")
            .with(response_topic("device/answers"))
            .with(correlation(b"7\r\n\xff"))
            .with(content_type("text/plain"))
            .with(user("Zone", "UTC +1"))
            .with(user("a", "b\r\nEvil: yes"))
            .with(user("Nmqtt-Pub", "2"))
            .with(user("Nats-Request-Info", "{}"));
        device.publish(&call);
        let request = client.message();
        assert_eq!(request.reply.as_deref(), Some("device.answers"));
        let expected = [
            "NATS/1.0",
            "Nmqtt-Pub:0",
            "Nmqtt-Correlation:7%0D%0A%FF",
            "Nmqtt-Content-Type:text/plain",
            "Zone:UTC +1",
            "Nmqtt-Property:a=b%0D%0AEvil:%20yes",
            "Nmqtt-Property:Nmqtt-Pub=2",
            "Nmqtt-Property:Nats-Request-Info={}",
            "",
        ];
        assert_eq!(Vec::from_iter(request.headers.lines()), expected);
        assert_eq!(old.message(), Publish::new("service/time", "?"));

        // A service that sends the headers back has sent the properties back.
        let (headers, size) = (&request.headers, request.headers.len());
        client.send(format!("HPUB device.answers {size} {}\r\n{headers}noon\r\n", size + 4));
        let others = call.properties[response_topic("device/answers").len()..].to_vec();
        assert_eq!(device.message(), Publish::new("device/answers", "noon").with(others));

        let headers = b"NATS/1.0\r\nA: b\r\nBad: \xff\r\nNmqtt-Format:1\r\nNmqtt-Format:0\r\n\r\n";
        client
            .send(format!("SUB _INBOX.1 2\r\nHPUB device.ask _INBOX.1 {0} {0}\r\n", headers.len()));
        client.send(headers).send("\r\n");
        let properties = [response_topic("_INBOX/1"), user("A", "b"), vec![0x01, 1]].concat();
        assert_eq!(device.message(), Publish::new("device/ask", "").with(properties));
        device.say("_INBOX/1", "yes");
        assert_eq!(client.message().payload, b"yes");

        device.publish(&Publish::new("device/a", "").with(message_expiry(1000)));
        let properties = device.message().properties;
        let left = u32::from_be_bytes(properties[1..].try_into().unwrap());
        assert!(properties[0] == 0x02 && (900..=1000).contains(&left), "{properties:?}");
    });
}

#[test]
fn a_device_calls_and_answers_across_accounts() {
    let accounts = "authorization { timeout: 60 }
        accounts {
            A { jetstream: on, users: [{user: a}], exports: [{service: 'a.ask'}]
                imports: [{service: {account: B, subject: 'b.ask'}}] }
            B { users: [{user: b}], exports: [{service: 'b.ask'}]
                imports: [{service: {account: A, subject: 'a.ask'}}] }
        }";
    on_five(accounts, |server| {
        let mut device = server.device(&Hello::new(V5, "d").login("a", ""));
        let mut client = server.client_with(serde_json::json!({"user": "b"}));
        client.send("SUB b.ask 1\r\nSUB inbox 2\r\n").sync();
        assert_eq!(device.subscribe("a/+", 0), 0);

        device.publish(&Publish::new("b/ask", "?").with(response_topic("a/answer")));
        let reply = client.message().reply.unwrap();
        client.publish(&reply, "from b");
        assert_eq!(device.message(), Publish::new("a/answer", "from b"));

        client.send("PUB a.ask inbox 0\r\n\r\n");
        let properties = device.message().properties;
        assert_eq!(properties[..2], [0x08, 0]);
        device.say(str::from_utf8(&properties[3..][..properties[2].into()]).unwrap(), "from a");
        assert_eq!(client.message().payload, b"from a");
    });
}

#[test]
fn a_shared_subscription_is_a_queue_group() {
    on_five("", |server| {
        let [mut first, mut writer, mut other] = devices(server, V5, ["a", "w", "o"]);
        let ([mut second], mut client) = (devices(server, V3, ["b"]), server.client());
        client.send("SUB jobs.* workers 1\r\n").sync();
        assert_eq!(first.subscribe("$share/workers/jobs/+", 0), 0);
        assert_eq!(second.subscribe("$share/workers/jobs/#", 0), 0);
        assert_eq!(other.subscribe("$share/auditors/jobs/+", 0), 0);
        (0..200).fold(&mut writer, |writer, number| writer.say("jobs/a", [number])).sync();

        let payloads =
            |it: &mut Device| Vec::from_iter(it.messages().iter().map(|it| it.payload[0]));
        let of_client = Vec::from_iter(client.messages().iter().map(|it| it.payload[0]));
        let shares = [payloads(&mut first), payloads(&mut second), of_client];
        assert!(shares.iter().all(|share| !share.is_empty()), "{shares:?}");
        let mut all = shares.concat();
        all.sort_unstable();
        assert_eq!([all, payloads(&mut other)], [(); 2].map(|()| Vec::from_iter(0..200)));
    });
}

#[test]
fn subscription_options_and_identifiers() {
    on_five("", |server| {
        let [mut device, mut other] = devices(server, V5, ["d", "o"]);
        let (no_local, as_published, none_retained) = (0x04, 0x08, 0x20);
        assert_eq!(device.subscribe_with("a/#", no_local | none_retained, &subscription_id(7)), 0);
        assert!(device.say("a", "own").messages().is_empty());
        other.publish(&Publish::new("a", "1").retained());
        assert_eq!(device.message(), Publish::new("a", "1").with(subscription_id(7)));

        // A second SUBSCRIBE replaces the first.
        assert_eq!(
            device.subscribe_with("a/#", as_published | none_retained, &subscription_id(8)),
            0
        );
        let own = Publish::new("a/b", "2").retained();
        assert_eq!(device.publish(&own).messages(), [own.with(subscription_id(8))]);
    });
}

#[test]
fn topic_aliases_in_both_directions() {
    on_five("", |server| {
        let mut reader = server.device(&Hello::new(V5, "r").with(alias_max(2)));
        let [mut writer] = devices(server, V5, ["w"]);
        reader.subscribe("+", 0);
        let aliased = |topic, number| Publish::new(topic, "x").with(alias(number));
        for (topic, number) in [("a", 64), ("", 64), ("b", 1), ("c", 64), ("", 1), ("", 64)] {
            writer.publish(&aliased(topic, number));
        }
        writer.sync();
        let plain = || Publish::new("c", "x");
        let expected =
            [aliased("a", 1), aliased("", 1), aliased("b", 2), plain(), aliased("", 2), plain()];
        assert_eq!(reader.messages(), expected);
    });
}

#[test]
fn what_is_too_large_for_a_device_is_passed_over() {
    on_five("", |server| {
        let fits = Publish::new("a", [0; 40]);
        let limit = fits.packet(V5).len() as u32;
        let mut reader = server.device(&Hello::new(V5, "r").with(packet_size_max(limit)));
        let [mut writer] = devices(server, V5, ["w"]);
        reader.subscribe("a", 0);
        writer.say("a", [0; 41]).publish(&fits).sync();
        assert_eq!(reader.messages(), [fits]);
        // The DISCONNECT's reason string would not fit either.
        reader.say("a b", "").expect([0xe0, 2, 0x90, 0]);
    });
}

#[test]
fn a_server_that_stops_says_so() {
    let mut server = start(MIDGE, &config(""));
    let [mut device] = devices(&server, V5, ["d"]);
    server.process.signal(libc::SIGINT);
    device.expect_dismissal(0x8b);
}
