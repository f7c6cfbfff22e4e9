use serde_json::{Value, json};

use super::*;

const ALONE: &str =
    "accounts {A {users: [{user: ann, password: a}], limits {max_conn: 3, max_leafs: 1}}}";
const COUNTS: &str = "$SYS.SERVER.ACCOUNT.A.CONNS";

fn clustered() -> Bench {
    Bench::with(configured(&format!("{ALONE}, cluster {{port: -1}}, leafnodes {{port: -1}}")))
}

impl Bench {
    fn ann(&mut self, slot: u32) -> &mut Self {
        self.log_in(slot, password("ann", "a"))
    }

    fn hear_count(&mut self, id: &str, conns: i64, leafnodes: i64) -> &mut Self {
        let event =
            json!({"server": {"id": id}, "acc": "A", "conns": conns, "leafnodes": leafnodes});
        self.send(self.system(), COUNTS.as_bytes(), &event.to_string())
    }

    fn neighbours(&mut self, ids: &[&str]) -> &mut Self {
        let neighbours = ids.iter().map(|&id| id.into()).collect();
        self.request(Request::Cluster { name: "agreed".into(), neighbours })
    }

    /// A quarter of a second at a time.
    fn pass(&mut self, seconds: u32) -> &mut Self {
        (0..4 * seconds).for_each(|_| _ = self.wait(SECOND / 4));
        self
    }

    fn told(&mut self) -> Vec<Value> {
        self.events(COUNTS).iter().map(|event| event["conns"].clone()).collect()
    }
}

#[test]
fn a_lone_server_speaks_only_while_the_system_account_has_a_client() {
    let accounts = ALONE.replacen('{', "{$SYS {users: [{user: sys, password: s}]}, ", 1);
    let mut bench = Bench::with(configured(&accounts));
    bench.ann(1).expect(["1 in"]).expect_idle();
    assert!(bench.letters.is_empty());
    bench.log_in(2, password("sys", "s")).pass(40);
    assert!(bench.events("STATSZ").len() > 3 && bench.told() == [1]);
    bench.log_out(2).pass(1).expect_idle();
}

#[test]
fn limits_hold_for_the_sum_of_the_latest_counts() {
    let mut bench = clustered();
    bench.hear_count("X", 1, 1).hear_count("Y", 2, 0).hear_count("Y", 1, 0);
    bench.ann(1).ann(2).expect(["1 in", "2 refused: AccountFull"]);
    bench.knock(3, Door::Leaf, password("ann", "a")).expect(["3 refused: AccountFull"]);
    bench.hear_count("X", 0, 0).ann(2).knock(3, Door::Leaf, password("ann", "a"));
    bench.expect(["2 in", "3 in"]);
}

#[test]
fn a_server_is_forgotten_however_it_goes() {
    let ways: [fn(&mut Bench); 5] = [
        |bench| _ = bench.send(bench.system(), b"$SYS.SERVER.X.SHUTDOWN", "{}"),
        |bench| _ = bench.send(bench.system(), b"$SYS.SERVER.X.LAMEDUCK", "{}"),
        // Its last word may come after the word that its routes have gone.
        |bench| _ = bench.neighbours(&[]).hear_count("X", 3, 0),
        |bench| _ = bench.pass(110),
        // It lives, and its count of zero was lost.
        |bench| (0..11).for_each(|_| _ = bench.pass(10).hear_of("X")),
    ];
    for go in ways {
        let mut bench = clustered();
        bench.neighbours(&["X"]).hear_count("X", 3, 0).pass(90).hear_count("X", 3, 0).pass(90);
        go(bench.ann(1).expect(["1 refused: AccountFull"]));
        bench.ann(1).expect(["1 in"]);
    }
}

#[test]
fn of_a_surplus_the_server_that_admitted_last_closes_first() {
    let mut bench = clustered();
    bench.ann(1).ann(2).expect(["1 in", "2 in"]).pass(5);
    bench.hear_count("X", 2, 0).wait(SECOND / 2).hear_count("X", 1, 0).pass(5).expect([]);
    bench.hear_count("X", 2, 0).expect([]).pass(1).expect(["2 out: AccountFull"]);
    bench.hear_count("X", 0, 0).ann(3).hear_count("X", 2, 0).expect(["3 in", "3 out: AccountFull"]);
}

#[test]
fn counts_are_told_as_they_change_and_repeated_while_there_are_any() {
    let mut bench = clustered();
    bench.pass(5).told();
    for slot in [1, 2] {
        bench.court.handle(Request::Login(Box::new(login(slot, password("ann", "a")))), bench.now);
    }
    assert_eq!(bench.work().log_out(1).told(), [2, 1]);
    assert_eq!(bench.pass(60).told(), [1, 1]);
    bench.send(bench.system(), b"$SYS.REQ.ACCOUNT.A.CONNS", "");
    assert_eq!(bench.events("reply")[0]["total_conns"], 1);
    assert_eq!(bench.log_out(2).pass(60).told(), [0]);

    let bodies = bench.letters.iter().map(|it| serde_json::from_slice(&it.body));
    let numbers =
        Vec::from_iter(bodies.map(|it: Result<Value, _>| it.unwrap()["server"]["seq"].as_u64()));
    assert!(numbers.len() > 10 && numbers.is_sorted_by(|a, b| a < b), "nats-server insists");
}

#[test]
fn a_new_server_is_greeted_and_asked_and_the_last_word_is_the_shutdown() {
    let mut bench = clustered();
    bench.neighbours(&[]).ann(1).pass(20).letters.clear();
    assert_eq!(bench.policy.cluster, "agreed");
    let [heartbeat] = bench.hear_of("X").hear_of("X").events("STATSZ").try_into().unwrap();
    assert_eq!(heartbeat["statsz"]["active_servers"], 2);
    assert_eq!(bench.told(), [1]);
    let [question] = bench.published("$SYS.REQ.ACCOUNT.A.CONNS").try_into().unwrap();
    assert!(bench.policy.listens.iter().any(|it| it.pattern.as_bytes() == question.reply));
    let answer = json!({"server": {"id": "X"}, "acc": "A", "conns": 2}).to_string();
    bench.send(question.account, &question.reply, &answer).ann(2);
    bench.expect(["1 in", "2 refused: AccountFull"]).letters.clear();

    bench.court.resign(bench.now);
    assert_eq!(bench.log_out(1).pass(60).events("SHUTDOWN")[0]["name"], "hub");
    assert!(bench.letters.is_empty());
}

#[test]
fn only_a_sound_count_in_the_system_account_is_believed() {
    let mut bench = clustered();
    let event = json!({"server": {"id": "X"}, "acc": "A", "conns": 3}).to_string();
    bench.send(AccountId::GLOBAL, COUNTS.as_bytes(), &event);
    for body in ["", "[]", r#"{"acc": "A", "conns": 3}"#, &event[..event.len() - 1]] {
        bench.send(bench.system(), COUNTS.as_bytes(), body);
    }
    bench.hear_count("X", -1, 0).hear_count("X", i64::MAX, 0).ann(1).expect(["1 in"]);
}
