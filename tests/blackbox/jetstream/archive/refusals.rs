//! What is not restored, and that it leaves nothing behind.

use serde_json::{Value, json};

use super::sample::noise;
use super::{Api, Backup, ENABLED};
use crate::jetstream::{assert_error, everywhere, on_midge};
use crate::support::{KIB, Kind, Launch, MIB, assert_contains, eventually, get};

/// Its name is free again, and its bytes do not count.
#[track_caller]
fn expect_refusal(api: &mut Api, backup: &Backup, err_code: u16, cause: &str) {
    let answer = api.restore(backup);
    assert_error(&answer, err_code);
    assert_contains(answer["error"]["description"].as_str().unwrap(), cause);
    assert_eq!(api.stream_names(), [""; 0]);
    eventually("nothing to be left", || {
        let info = api.ok("INFO", Value::Null);
        info["streams"] == 0 && info["storage"] == 0
    });
}

#[test]
fn bad_requests_are_refused() {
    everywhere(|server| {
        let mut api = Api::of(server);
        api.add_stream(json!({"name": "S"}));
        for (verb, request, err_code) in [
            ("SNAPSHOT.S", Value::Null, 10003),
            ("SNAPSHOT.T", json!({"deliver_subject": "chunks"}), 10059),
            ("SNAPSHOT.S", json!({"deliver_subject": "a..b"}), 10015),
            ("SNAPSHOT.S", json!({"deliver_subject": "a", "chunk_size": "big"}), 10025),
            ("RESTORE.T", Value::Null, 10003),
            ("RESTORE.S", json!({"config": {"name": "S"}}), 10130),
            ("RESTORE.T", json!({"config": {"name": "T", "max_age": 1}}), 10052),
        ] {
            assert_error(&api.call(&format!("STREAM.{verb}"), request), err_code);
        }
    });
}

#[test]
fn a_bad_archive_is_refused_with_its_cause() {
    let stock = Launch::of(Kind::NatsServer).config(ENABLED).start();
    let mut api = Api { is_disguised: false, ..Api::of(&stock) };
    api.fill_log(json!({}));
    let tar = api.back_up("LOG", json!({}));
    on_midge(|server| {
        let mut api = Api::of(server);
        api.restore_whole(&tar);
        let records = api.back_up("LOG", json!({}));
        api.ok("STREAM.DELETE.LOG", Value::Null);
        for good in [&tar, &records] {
            let (length, mut flipped) = (good.archive.len(), good.archive.clone());
            flipped[length / 2] ^= 1;
            for (archive, cause) in [
                (Vec::new(), "it is cut short"),
                (good.archive[..length / 2].into(), "it is cut short"),
                (good.archive[..length - 1].into(), "it is cut short"),
                (flipped, "its compression is damaged"),
                (noise(1, 200 * KIB), "it is not a backup"),
                ([&good.archive[..], &records.archive].concat(), "more follows its end"),
            ] {
                expect_refusal(&mut api, &Backup { archive, ..good.clone() }, 10062, cause);
            }
        }
        let mut newer = records.clone();
        newer.request["config"]["metadata"]["_nats.req.level"] = "99".into();
        expect_refusal(&mut api, &newer, 10185, "API level 99");
        api.restore_whole(&records);
    });
}

#[test]
fn a_stream_is_hidden_while_it_is_restored_and_a_delete_cancels_that() {
    on_midge(|server| {
        let mut api = Api::of(server);
        api.fill_log(json!({}));
        let backup = api.back_up("LOG", json!({}));
        api.ok("STREAM.DELETE.LOG", Value::Null);
        let subject = api.start_restore(&backup).unwrap();
        api.upload(&subject, &backup.archive).unwrap();

        let config = &backup.request["config"];
        assert_error(&api.call("STREAM.INFO.LOG", Value::Null), 10059);
        assert_error(&api.call("CONSUMER.INFO.LOG.busy", Value::Null), 10059);
        assert_error(&api.call("STREAM.UPDATE.LOG", config.clone()), 10059);
        assert_error(&api.call("STREAM.CREATE.LOG", config.clone()), 10058);
        assert_error(&api.restore(&backup), 10130);
        let rival = json!({"config": {"subjects": ["log.a"]}});
        assert_error(&api.call("STREAM.RESTORE.RIVAL", rival), 10065);
        assert_eq!(api.ok("STREAM.LIST", Value::Null)["total"], 0);
        eventually("no responders", || api.send("log.a", &[], "").answer().is_no_responders());
        eventually("health", || get(server.monitor_address(), "/healthz").status == 200);

        api.ok("STREAM.DELETE.LOG", Value::Null);
        api.restore_whole(&backup);
    });
}

#[test]
fn the_limits_of_the_account_and_the_server_hold() {
    let stock = Launch::of(Kind::NatsServer).config(ENABLED).start();
    let mut api = Api::of(&stock);
    let mut backup = |name: &str, history: i64, messages: u64, size: usize, consumers: usize| {
        api.add_stream(json!({"name": name, "max_msgs_per_subject": history}));
        (0..messages).for_each(|n| api.store(name, &[], noise(n, size)));
        (0..consumers).for_each(|n| api.add_reader(name, &n.to_string(), json!({})));
        api.back_up(name, json!({}))
    };
    let large = backup("LARGE", -1, 12, 100 * KIB, 0);
    let wide = backup("WIDE", -1, 1, MIB / 2, 0);
    let crowded = backup("CROWDED", -1, 0, 0, 3);
    let churned = backup("CHURNED", 1, 12, 100 * KIB, 0);

    let config = format!(
        "{ENABLED}max_payload: 128KB\nno_auth_user: a\naccounts {{ A {{ users: [{{user: a}}]\n\
         jetstream {{ max_file: 1MB, max_mem: 1MB, max_streams: 1, max_consumers: 2 }} }} }}"
    );
    let server = Launch::of(Kind::Midge(2)).config(&config).start();
    let mut api = Api::of(&server);
    assert_error(&api.start_restore(&large).unwrap_err(), 10047);
    let mut understated = large.clone();
    understated.request["state"]["bytes"] = 1.into();
    expect_refusal(&mut api, &understated, 10047, "insufficient storage");
    understated.request["config"]["storage"] = "memory".into();
    expect_refusal(&mut api, &understated, 10028, "insufficient memory");
    expect_refusal(&mut api, &wide, 10062, "524288 bytes, which is over the limit");
    expect_refusal(&mut api, &crowded, 10062, "maximum consumers limit reached");
    // Its blocks are over the limit, and what is left of them is not.
    assert_eq!(api.restore_whole(&churned)["state"]["messages"], 1);
    assert_error(&api.restore(&crowded), 10027);
}
