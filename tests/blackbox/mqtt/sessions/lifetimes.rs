//! How sessions begin and end: takeover, clean starts, expiry and wills.

use super::*;

#[test]
fn a_takeover_carries_on_with_what_is_in_flight() {
    on_midge(&config(""), |server, version| {
        let (hello, mut writer) = (lasting(version, "mover"), publisher(server, version));
        let mut old = subscriber(server, &hello, "t", 1);
        // Once round the shards, and more.
        for round in 0..4 {
            writer.tell("t", "done", 1).tell("t", round.to_string(), 1);
            old.take("done");
            let open = old.message();
            old.sync();
            let mut new = resume(server, &hello);
            old.expect_dismissal(0x8e);
            new.expect_again(&open).finish(&open);
            old = new;
        }
    });
}

#[test]
fn of_connections_that_come_together_at_most_one_stays() {
    on_midge(&config(""), |server, version| {
        for hello in [Hello::new(version, "clean"), lasting(version, "lasting")] {
            let mut rivals = [(); 6].map(|()| Device::dial(server.mqtt_address(), version));
            rivals.iter_mut().for_each(|rival| _ = rival.send(hello.packet()));
            rivals.iter_mut().for_each(|rival| _ = rival.try_packet());
            eventually("all but one to go", || server.varz()["connections"].as_u64() <= Some(1));
            let mut last = server.device(&hello);
            rivals.iter_mut().for_each(|rival| while rival.try_packet().is_some() {});
            last.sync().disconnect();
        }
    });
}

#[test]
fn a_client_id_never_opens_another_users_session() {
    let users = "authorization { timeout: 60, users: [{user: ann, password: a}, {user: bob, password: b}] }";
    on_midge(&(config("") + users), |server, version| {
        let as_user = |user: &str| lasting(version, "same").login(user, &user[..1]);
        let mut ann = subscriber(server, &as_user("ann"), "ann", 1);
        let mut bob = subscriber(server, &as_user("bob"), "bob", 1);
        bob.tell("ann", "hers", 1);
        let hers = ann.message();
        ann.tell("bob", "his", 1).disconnect();
        bob.take("his");
        bob.disconnect();
        begin(server, &Hello { is_clean: true, ..as_user("bob") });
        resume(server, &as_user("ann")).expect_again(&hers);
    });
}

#[test]
fn a_session_that_ends_leaves_nothing_behind() {
    on_midge(&config(""), |server, version| {
        let mut writer = publisher(server, version);
        let clutter = |hello: &Hello| {
            let mut device = subscriber(server, hello, "t", 1);
            assert_eq!(device.subscribe("$share/g/s", 1), 1);
            device.publish(&Publish::new("u", "staged").at(2, 1)).expect_ack(PUBREC, 1);
            device
        };
        clutter(&lasting(version, "replaced")).disconnect();
        writer.tell("t", "kept", 1).tell("s", "kept", 1);
        expect_stored(server, "$MQTT_msgs", 2, 2);
        let mut fresh = begin(server, &Hello::new(version, "replaced"));
        expect_stored(server, "$MQTT_msgs", 0, 0);
        fresh.disconnect();

        drop(clutter(&Hello::new(version, "clean")));
        if version == V5 {
            let now = packet(0xe0, &[&[0], &V5.list(&property::session_expiry(0))]);
            clutter(&lasting(V5, "retracted")).send(now).expect_close();
        }
        writer.disconnect();
        expect_stored(server, "$MQTT_sess", 0, 0);
        expect_stored(server, "$MQTT_msgs", 0, 0);
    });
}

#[test]
fn sessions_and_messages_expire() {
    let server = links::start(MIDGE, &config(""));
    let (brief, long) = (expiring(V5, "brief", 1), expiring(V5, "long", 3600));
    let cut_off = expiring(V5, "cut off", 1);
    let device = begin(&server, &cut_off);
    let server = crash(server);
    drop(device);

    subscriber(&server, &brief, "t", 1).disconnect();
    subscriber(&server, &long, "u", 1).disconnect();
    let fleeting = Publish::new("u", "fleeting").at(1, 1).with(property::message_expiry(1));
    let durable = Publish::new("u", "durable").at(1, 1).with(property::message_expiry(3600));
    let mut writer = publisher(&server, V5);
    writer.tell("t", "for nobody", 1).hand_over(&fleeting.retained()).hand_over(&durable);
    expect_stored(&server, "$MQTT_msgs", 1, 1);
    expect_stored(&server, "$MQTT_rmsgs", 0, 0);
    // Those of the writer, the long one, and the one whose lease has yet to run out.
    expect_stored(&server, "$MQTT_sess", 3, 0);

    begin(&server, &brief);
    begin(&server, &cut_off);
    let left = resume(&server, &long).take("durable").properties;
    assert_eq!(left[0], 0x02);
    assert!((3000..3600).contains(&u32::from_be_bytes(left[1..].try_into().unwrap())), "{left:?}");
}

#[test]
fn a_delayed_will_waits_for_its_delay_or_its_sessions_end() {
    on_each([MIDGE], &config(""), |server| {
        let mut heir = subscriber(server, &Hello::new(V5, "heir"), "will", 2);
        let testator = |id, expiry, delay| {
            let will = Publish::new("will", id).at(2, 0).with(property::will_delay(delay));
            expiring(V5, id, expiry).will(will)
        };
        drop(begin(server, &testator("returns", 3600, 3600)));
        resume(server, &lasting(V5, "returns")).disconnect();
        let _taken_over = begin(server, &testator("moves", 3600, 3600));
        resume(server, &lasting(V5, "moves")).disconnect();

        drop(begin(server, &testator("starts afresh", 3600, 3600)));
        drop(begin(server, &testator("delayed", 3600, 1)));
        assert_eq!(heir.take("delayed").qos, 2);
        drop(begin(server, &testator("expires", 1, 3600)));
        heir.take("expires");
        begin(server, &Hello::new(V5, "starts afresh"));
        heir.take("starts afresh");

        begin(server, &Hello::new(V5, "returns"));
        begin(server, &Hello::new(V5, "moves"));
        publisher(server, V5).tell("will", "last", 2);
        heir.take("last");
    });
}

#[test]
fn a_crowd_resumes_its_sessions_at_once() {
    let server = links::start(crate::support::Kind::Midge(1), &config(""));
    // More than a lane's window.
    let hellos: Vec<_> = (0..300).map(|number| lasting(V3, &format!("d{number}"))).collect();
    let connect_all = |server: &Server, has_session: u8| {
        let address = server.mqtt_address();
        let mut devices: Vec<_> = hellos.iter().map(|_| Device::dial(address, V3)).collect();
        devices.iter_mut().zip(&hellos).for_each(|(it, hello)| _ = it.send(hello.packet()));
        devices.iter_mut().for_each(|it| _ = it.expect([0x20, 2, has_session, 0]));
        devices
    };
    let mut devices = connect_all(&server, 0);
    let subscribe = packet(0x82, &[&[0, 1], &string("all"), &[1]]);
    devices.iter_mut().for_each(|it| _ = it.send(&subscribe));
    devices.iter_mut().for_each(|it| _ = it.expect([0x90, 3, 0, 1, 1]));
    publisher(&server, V3).tell("all", "hello", 1);
    let server = crash(server);
    drop(devices);
    let mut devices = connect_all(&server, 1);
    devices.iter_mut().for_each(|it| _ = it.take("hello"));
    expect_stored(&server, "$MQTT_msgs", 0, 300);
}
