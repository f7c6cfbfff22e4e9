//! What a server says unasked.

use serde_json::{Value, json};

use super::{ACCOUNTS, body, id_of, log_in};
use crate::support::links::start;
use crate::support::{Connection, Kind, assert_fields, on_each, poll};

/// The next event that satisfies `holds`.
#[track_caller]
pub fn await_event(watcher: &mut Connection, holds: impl Fn(&Value) -> bool) -> Value {
    poll("an event", || Some(body(&watcher.message())).filter(&holds))
}

#[test]
fn a_lone_server_has_a_heartbeat_and_reports_its_accounts() {
    let config = format!("jetstream {{store_dir: store}}\n{ACCOUNTS}");
    on_each([Kind::NatsServer, Kind::Midge(3)], &config, |server| {
        let [mut beats, mut counts, mut ann] = ["sys", "sys", "ann"].map(|it| log_in(server, it));
        beats.send(format!("SUB $SYS.SERVER.{}.STATSZ 1\r\n", id_of(server)));
        beats.publish("$SYS.REQ.SERVER.PING", "");
        let beat = await_event(&mut beats, |beat| beat["statsz"]["connections"] == 3);
        assert_eq!(beat["server"]["jetstream"], true);
        assert_eq!(beat["statsz"]["active_servers"], 1);
        assert!(beat["statsz"]["jetstream"]["config"]["max_memory"].is_u64(), "{beat}");

        counts.send("SUB $SYS.ACCOUNT.A.SERVER.CONNS 1\r\n").sync();
        ann.publish("jobs", "four").sync();
        let _second = log_in(server, "ann");
        let count = await_event(&mut counts, |it| it["conns"] == 2 && it["received"]["msgs"] == 1);
        assert_fields(&count, json!({"type": "io.nats.server.advisory.v1.account_connections"}));
        assert_eq!(count["received"]["bytes"], 4);
    });
}

#[test]
fn a_lone_server_says_that_it_leaves() {
    let patient = "lame_duck_grace_period: '10m', lame_duck_duration: '20m'";
    let mut server = start(Kind::Midge(2), &format!("{ACCOUNTS}{patient}"));
    let (id, mut watcher) = (id_of(&server), log_in(&server, "sys"));
    watcher.send("SUB $SYS.SERVER.*.LAMEDUCK 1\r\nSUB $SYS.SERVER.*.SHUTDOWN 2\r\n").sync();
    for (signal, name) in [(libc::SIGUSR2, "LAMEDUCK"), (libc::SIGINT, "SHUTDOWN")] {
        server.process.signal(signal);
        let event = watcher.message();
        assert_eq!(event.subject, format!("$SYS.SERVER.{id}.{name}"));
        assert_eq!(body(&event)["id"], id);
    }
}
