//! `ocsp_peer`, and its cache.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex, mpsc};
use std::{fs, thread};

use base64::prelude::{BASE64_STANDARD, Engine};
use crc_fast::CrcAlgorithm;
use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, date_time_ymd};
use serde_json::{Value, json};

use super::responder::{Answer, GOOD, REVOKED, Responder, Status};
use super::{BOTH, CA, MIDGE, block, launch};
use crate::support::links::Port;
use crate::support::pki::{Certificate, make_authority};
use crate::support::tls::{Dialler, socket};
use crate::support::{Kind, Launch, PATIENCE, Server, assert_fields, eventually, websocket};

/// `rules` go in `ocsp_peer`.
fn verifying(kind: Kind, rules: &str, rest: &str) -> Launch {
    let tls =
        block(&format!("verify: true, ocsp_peer {{verify: true, ca_timeout: 60\n{rules}\n}}"));
    launch(kind, &CA.server("localhost"), &(tls + rest))
}

#[track_caller]
fn gets_in(server: &Server, certificate: &Certificate) -> bool {
    Dialler::trusting(&CA).showing(certificate).gets_in(server)
}

fn signed_by(signer: Certificate) -> Answer {
    Answer { signer: Some(Arc::new(signer)), ..GOOD }
}

fn may_respond(params: &mut CertificateParams) {
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::OcspSigning];
}

/// As the cache's file has a response: an S2 stream of one plain chunk, in base64.
fn packed(response: &[u8]) -> String {
    let crc = crc_fast::checksum(CrcAlgorithm::Crc32Iscsi, response) as u32;
    let masked = crc.rotate_right(15).wrapping_add(0xa282_ead8);
    let [head, masked] = [((response.len() as u32 + 4) << 8) | 1, masked].map(u32::to_le_bytes);
    BASE64_STANDARD.encode([&b"\xff\x06\0\0S2sTwO"[..], &head, &masked, response].concat())
}

#[test]
fn only_a_good_current_and_authorized_response_lets_a_client_in() {
    let responder = Responder::start();
    let issue = |name, answer| (name, responder.issue(name, answer));
    let middle = |name, answer| {
        responder.answer(name, answer);
        let middle = CA.issue(name, |params| {
            make_authority(params);
            responder.name_in(name, params);
        });
        (name, middle.client("below"))
    };
    let down = issue("down", GOOD);
    responder.fail("down");
    let admitted = [
        issue("good", GOOD),
        issue("endless", Answer { window: (-60, None), ..GOOD }),
        issue("delegated", signed_by(CA.issue("delegate", may_respond))),
        middle("sound", GOOD),
        ("unnamed", CA.client("unnamed")),
    ];
    let refused = [
        issue("revoked", REVOKED),
        issue("unknown", Answer { status: Status::Unknown, ..GOOD }),
        issue("stale", Answer { window: (-900, Some(-600)), ..GOOD }),
        issue("old", Answer { window: (-7200, None), ..GOOD }),
        issue("early", Answer { window: (600, Some(900)), ..GOOD }),
        issue("usurped", signed_by(CA.client("anyone"))),
        issue(
            "foreign",
            signed_by(Certificate::authority("Test CA").issue("delegate", may_respond)),
        ),
        middle("broken", REVOKED),
        down,
    ];
    // nats-server takes the first two of these.
    let expired = CA.issue("delegate", |params| {
        may_respond(params);
        params.not_after = date_time_ymd(2000, 1, 1);
    });
    let stricter = [
        issue("astray", Answer { is_astray: true, ..GOOD }),
        issue("lapsed", signed_by(expired)),
        issue("huge", GOOD),
    ];
    responder
        .script("huge", |request| Some([GOOD.response_to(request), vec![0; 1 << 20]].concat()));

    for kind in BOTH {
        let server = verifying(kind, "", "").start();
        assert_eq!(server.varz()["tls_ocsp_peer_verify"], true);
        for (name, certificate) in &admitted {
            assert!(gets_in(&server, certificate), "{name}");
        }
        for (name, certificate) in refused.iter().chain(stricter.iter().filter(|_| kind == MIDGE)) {
            assert!(!gets_in(&server, certificate), "{name}");
        }
        for (rules, names) in [
            ("warn_only: true", &refused.each_ref().map(|it| it.0)[..]),
            ("unknown_is_good: true, allow_when_ca_unreachable: true", &["unknown", "down"]),
            (
                "allowed_clockskew: '20m', cache_ttl_when_next_update_unset: 9000",
                &["stale", "old", "early"],
            ),
        ] {
            let server = verifying(kind, rules, "").start();
            for (name, certificate) in &refused {
                assert_eq!(gets_in(&server, certificate), names.contains(name), "{rules}: {name}");
            }
        }
    }
}

#[test]
fn websocket_and_mqtt_clients_are_checked_too() {
    let responder = Responder::start();
    let [good, revoked] =
        [("good", GOOD), ("revoked", REVOKED)].map(|(name, it)| responder.issue(name, it));
    let [web, mqtt] = [(); 2].map(|()| Port::reserve());
    let tls = block("verify: true, ocsp_peer {verify: true, ca_timeout: 60}");
    let config = format!(
        "jetstream {{store_dir: store}}, authorization {{timeout: 60}}
        websocket {{listen: {web}, handshake_timeout: 100\n{tls}}}
        mqtt {{listen: {mqtt}, js_api_timeout: '60s'\n{tls}}}"
    );
    let _server = launch(MIDGE, &CA.server("localhost"), &config).start();
    let upgrade = websocket::request("/", "");
    for (port, hello) in
        [(web, upgrade.as_bytes()), (mqtt, b"\x10\x0d\0\x04MQTT\x04\x02\0\0\0\x01d")]
    {
        let is_answered = |certificate| {
            let mut stream =
                Dialler::trusting(&CA).showing(certificate).secure(socket(port.address))?;
            stream.write_all(hello).and_then(|()| stream.read_exact(&mut [0]))
        };
        is_answered(&good).unwrap();
        is_answered(&revoked).unwrap_err();
    }
}

#[test]
fn no_damage_to_a_response_lets_a_revoked_client_in() {
    let responder = Responder::start();
    let client = responder.issue("client", REVOKED);
    let server = verifying(MIDGE, "", "ocsp_cache: false").start();
    for seed in 0..60 {
        responder.script("client", move |request| {
            let (mut response, mut random) =
                (REVOKED.response_to(request), fastrand::Rng::with_seed(seed));
            let place = random.usize(..response.len());
            match seed % 3 {
                0 => response.truncate(place),
                _ => response[place] = random.u8(..),
            }
            Some(response)
        });
        assert!(!gets_in(&server, &client), "seed {seed}");
    }
    responder.answer("client", GOOD);
    assert!(gets_in(&server, &client));
}

#[test]
fn the_system_account_hears_of_a_rejection() {
    let responder = Responder::start();
    let revoked = responder.issue("revoked", REVOKED);
    let accounts = "accounts {SYS {users: [{user: admin, password: admin}]}}, system_account: SYS";
    for kind in BOTH {
        let server = verifying(kind, "", accounts).start();
        let admin = Dialler::trusting(&CA).showing(&CA.client("admin")).dial(&server);
        let mut admin = admin.connect(json!({"user": "admin", "pass": "admin"}));
        admin.send("SUB $SYS.SERVER.*.OCSP.PEER.> 1\r\n").sync();
        assert!(!gets_in(&server, &revoked));

        let id = admin.info["server_id"].clone();
        for (subject, kind, reason, named) in [
            ("LINK.INVALID", "link_invalid", "Invalid OCSP response status: revoked", "link"),
            ("CONN.REJECT", "reject", "client not OCSP valid", "peer"),
        ] {
            let message = admin.message();
            assert!(message.subject.ends_with(subject), "{message:?}");
            let event: Value = serde_json::from_slice(&message.payload).unwrap();
            let kind = format!("io.nats.server.advisory.v1.ocsp_peer_{kind}");
            let role = (named == "peer").then_some("Client");
            assert_fields(&event, json!({"type": kind, "reason": reason, "kind": role}));
            assert_fields(&event[named], json!({"subject": "CN=revoked", "issuer": "CN=Test CA"}));
            assert_eq!(event["server"]["id"], id);
        }
    }
}

#[test]
fn the_cache_spares_the_responder_and_passes_between_servers() {
    for [first, second] in [[Kind::NatsServer, MIDGE], [MIDGE, Kind::NatsServer]] {
        let responder = Responder::start();
        let [good, revoked] =
            [("good", GOOD), ("revoked", REVOKED)].map(|(name, it)| responder.issue(name, it));
        let server = verifying(first, "allow_when_ca_unreachable: true", "").start();
        assert!(gets_in(&server, &good) && !gets_in(&server, &revoked));
        responder.answer("good", REVOKED);
        responder.fail("revoked");
        assert!(gets_in(&server, &good) && !gets_in(&server, &revoked));
        let figures = json!({
            "cache_type": "local", "cache_hits": 2, "cache_misses": 2, "cached_responses": 2,
            "cached_good_responses": 1, "cached_revoked_responses": 1,
        });
        assert_eq!(server.varz()["ocsp_peer_cache"], figures);

        let server = server.replace(libc::SIGTERM, second);
        assert!(gets_in(&server, &good) && !gets_in(&server, &revoked));
    }
}

#[test]
fn a_revocation_can_be_kept_past_its_time() {
    let responder = Responder::start();
    let client = responder.issue("client", Answer { window: (-900, Some(-600)), ..REVOKED });
    let cache = "ocsp_cache {preserve_revoked: true, local_store: kept, save_interval: 1}";
    let server = verifying(MIDGE, "allowed_clockskew: 3600", cache).start();
    assert!(!gets_in(&server, &client));
    eventually("the cache to be saved", || server.path("kept/cache.json").exists());

    // Without the allowance for clocks, that response is out of date.
    responder.fail("client");
    let config = block(
        "verify: true, ocsp_peer {verify: true, ca_timeout: 60, allow_when_ca_unreachable: true}",
    );
    let server = server.end(libc::SIGKILL, MIDGE).config(&(config + cache)).start();
    assert!(!gets_in(&server, &client) && !gets_in(&server, &client));
    responder.answer("client", GOOD);
    assert!(gets_in(&server, &client));
}

#[test]
fn a_kept_revocation_outlasts_the_delegate_that_signed_it() {
    let responder = Responder::start();
    let client = responder.issue("client", REVOKED);
    let (asked, requests) = mpsc::channel();
    responder.script("client", move |request| {
        asked.send(request.to_vec()).unwrap();
        Some(REVOKED.response_to(request))
    });
    let rules = "allow_when_ca_unreachable: true";
    let server = verifying(MIDGE, rules, "ocsp_cache {preserve_revoked: true}").start();
    assert!(!gets_in(&server, &client));
    let config = fs::read_to_string(server.path("server.conf")).unwrap();
    let stopped = server.end(libc::SIGTERM, MIDGE);

    // Makes the entry one of long ago.
    let delegate = CA.issue("delegate", |params| {
        may_respond(params);
        params.not_after = date_time_ymd(2000, 1, 1);
    });
    let old = Answer { status: Status::Revoked, ..signed_by(delegate) };
    let mut cache: Value =
        serde_json::from_slice(&fs::read(stopped.path("_rc_/cache.json")).unwrap()).unwrap();
    let entry = cache.as_object_mut().unwrap().values_mut().next().unwrap();
    entry["cached_at"] = "1999-01-01T00:00:00Z".into();
    entry["resp"] = packed(&old.response_to(&requests.try_recv().unwrap())).into();
    responder.fail("client");
    let server = stopped.file("_rc_/cache.json", cache.to_string()).config(&config).start();
    assert!(!gets_in(&server, &client));
}

#[test]
fn a_slow_responder_holds_up_only_its_own_clients() {
    let responder = Responder::start();
    let [slow, quick] = ["slow", "quick"].map(|name| responder.issue(name, GOOD));
    let (asked, questions) = mpsc::channel();
    let gate = Arc::new(Mutex::new(()));
    let (closed, theirs) = (gate.lock().unwrap(), gate.clone());
    responder.script("slow", move |request| {
        asked.send(()).unwrap();
        drop(theirs.lock());
        Some(GOOD.response_to(request))
    });
    let server = verifying(Kind::Midge(1), "", "").start();
    thread::scope(|scope| {
        let waiting = scope.spawn(|| gets_in(&server, &slow));
        questions.recv_timeout(PATIENCE).unwrap();
        assert!(gets_in(&server, &quick));
        drop(closed);
        assert!(waiting.join().unwrap());
    });
}

#[test]
fn a_hub_and_its_leaf_check_each_other() {
    let responder = Responder::start();
    let [good, revoked] =
        [("good", GOOD), ("revoked", REVOKED)].map(|(name, it)| responder.issue(name, it));
    let rules = "ocsp_peer {verify: true, ca_timeout: 60}";
    let link = |hubs, leafs| {
        let port = Port::reserve();
        let tls = block(&format!("verify: true, {rules}"));
        let hub = launch(MIDGE, hubs, &format!("leafnodes {{listen: {port}\n{tls}}}")).start();
        let remote = format!("leafnodes {{remotes: [{{url: 'tls://{port}'\n{}}}]}}", block(rules));
        (hub, launch(MIDGE, leafs, &remote).start(), port)
    };
    let (hub, leaf, _port) = link(&good, &good);
    hub.expect_leaves(1);
    assert_eq!(hub.varz()["leaf"]["tls_ocsp_peer_verify"], true);
    assert_eq!(leaf.varz()["leaf"]["remotes"][0]["tls_ocsp_peer_verify"], true);
    let (hub, _leaf, _port) = link(&good, &revoked);
    hub.expect_log("client not OCSP valid");
    let (_hub, leaf, _port) = link(&revoked, &good);
    leaf.expect_log("server not OCSP valid");

    launch(MIDGE, &good, &block("ocsp_peer: true"))
        .run()
        .expect_failure(&["ocsp_peer needs verify"]);
}
