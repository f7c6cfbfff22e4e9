use serde_json::{Value, json};

use super::super::archive::{Done, Errand, Stored};
use super::*;
use crate::access::jwt::fixture::issue;
use crate::access::spec::{Deletes, Operators, Resolver, SystemAccount};

pub struct World {
    pub operator: KeyPair,
    pub system: KeyPair,
    pub account: KeyPair,
}

impl World {
    pub fn new() -> Self {
        let [system, account] = [(); 2].map(|()| KeyPair::new_account());
        Self { operator: KeyPair::new_operator(), system, account }
    }

    pub fn security(&self, resolver: Resolver, preloads: &[(&KeyPair, Value)]) -> Security {
        let preload = |(key, claims): &(&KeyPair, Value)| (key.public_key(), self.jwt(key, claims));
        let operators = Operators {
            operators: vec![issue(&self.operator, "operator", &self.operator, json!({}))],
            resolver: Some(resolver),
            preloads: preloads.iter().map(preload).collect(),
            ..Operators::default()
        };
        let system_account = SystemAccount::Named(self.system.public_key());
        Security { system_account, operators: Some(operators), ..Security::default() }
    }

    pub fn memory(&self, claims: Value) -> Security {
        self.security(Resolver::Memory, &[(&self.system, json!({})), (&self.account, claims)])
    }

    /// A full resolver that has only the system account.
    fn full(&self) -> Bench {
        let (dir, timeout) = ("unused".into(), 2 * SECOND);
        let resolver = Resolver::Full {
            dir,
            limit: None,
            timeout,
            deletes: Deletes::Remove,
            interval: 60 * SECOND,
        };
        let mut bench = Bench::new(self.security(resolver, &[]));
        bench.load(&self.system, Some(self.jwt(&self.system, &json!({}))));
        bench
    }

    pub fn jwt(&self, account: &KeyPair, claims: &Value) -> String {
        issue(&self.operator, "account", account, claims.clone())
    }

    pub fn push(&self, bench: &mut Bench, claims: Value) {
        let subject = format!("$SYS.REQ.ACCOUNT.{}.CLAIMS.UPDATE", self.account.public_key());
        bench.send(bench.system(), subject.as_bytes(), &self.jwt(&self.account, &claims));
    }
}

pub fn bearer(account: &KeyPair, mut claims: Value) -> Credentials {
    claims["nats"] = json!({"bearer_token": true, "subs": -1, "payload": -1});
    let jwt = issue(account, "user", &KeyPair::new_user(), claims).into();
    Credentials { jwt, ..Credentials::default() }
}

impl Bench {
    /// Answers the next job, which must be to load this account.
    #[track_caller]
    pub fn load(&mut self, account: &KeyPair, found: Option<String>) -> &mut Self {
        let Some(StoreJob::Load(key)) = self.store_jobs.pop_front() else { panic!("no load") };
        assert_eq!(key, account.public_key());
        self.court.stored(Stored::Loaded(key, Ok(found)), self.now);
        self.work()
    }

    /// Lets the next job, which must be to write, end like this.
    #[track_caller]
    pub fn write(&mut self, outcome: Result<(), String>) -> &mut Self {
        let stored = match self.store_jobs.pop_front() {
            Some(StoreJob::Keep(account) | StoreJob::Adopt(account)) => {
                Stored::Kept(account, outcome.map(|()| true))
            }
            Some(StoreJob::Errand(Errand::Update(account), reply)) => {
                Stored::Errand(Done::Updated(account, outcome), reply)
            }
            other => panic!("no write, but {other:?}"),
        };
        self.court.stored(stored, self.now);
        self.work()
    }

    #[track_caller]
    pub fn lookup(&mut self) -> Letter {
        let [lookup] = self.published("CLAIMS.LOOKUP").try_into().expect("one lookup");
        lookup
    }

    #[track_caller]
    fn reply(&mut self) -> Value {
        serde_json::from_slice(&self.published("reply").pop().expect("a reply").body).unwrap()
    }
}

#[test]
fn logins_share_one_lookup() {
    let (world, guest) = (World::new(), |world: &World| bearer(&world.account, json!({})));
    let mut bench = world.full();
    bench.log_in(1, guest(&world)).log_in(2, guest(&world)).load(&world.account, None);
    let lookup = bench.log_in(3, guest(&world)).log_out(1).lookup();

    let jwt = world.jwt(&world.account, &json!({}));
    assert!(bench.send(AccountId::GLOBAL, &lookup.reply, &jwt).store_jobs.is_empty());
    bench.send(lookup.account, &lookup.reply, &jwt).write(Ok(())).expect(["2 in", "3 in"]);
    bench.expect_idle();
}

#[test]
fn a_lookups_answer_must_be_the_account_asked_for_and_trusted() {
    let world = World::new();
    let other = world.jwt(&KeyPair::new_account(), &json!({}));
    for answer in [other, World::new().jwt(&world.account, &json!({})), String::new()] {
        let mut bench = world.full();
        bench.log_in(1, bearer(&world.account, json!({}))).load(&world.account, None);
        let lookup = bench.lookup();
        bench.send(lookup.account, &lookup.reply, &answer).expect(["1 refused"]).expect_idle();
    }
}

#[test]
fn a_missing_account_is_remembered_for_a_second_or_until_it_is_pushed() {
    let world = World::new();
    let (mut bench, guest) = (world.full(), || bearer(&world.account, json!({})));
    bench.log_in(1, guest()).load(&world.account, None).wait(2 * SECOND).expect(["1 refused"]);
    bench.log_in(2, guest()).expect(["2 refused"]).expect_idle();
    bench.wait(SECOND).log_in(3, guest()).load(&world.account, None);
    bench.wait(2 * SECOND).expect(["3 refused"]);

    world.push(&mut bench, json!({}));
    let jwt = world.jwt(&world.account, &json!({}));
    bench.write(Ok(())).log_in(4, guest()).load(&world.account, Some(jwt)).expect(["4 in"]);
}

#[test]
fn the_fetches_of_those_who_left_are_dropped() {
    let (world, other) = (World::new(), KeyPair::new_account());
    let mut bench = world.full();
    bench.log_in(1, bearer(&world.account, json!({}))).log_in(2, bearer(&other, json!({})));
    bench.log_out(2).load(&world.account, None).log_out(1).expect([]).expect_idle();
}

#[test]
fn a_first_login_waits_for_its_accounts_exporters_but_not_for_ever() {
    let (world, near, far) = (World::new(), KeyPair::new_account(), KeyPair::new_account());
    let importing = |account, from: &KeyPair| {
        let import = json!({"type": "stream", "subject": "news", "account": from.public_key()});
        Some(world.jwt(account, &json!({"nats": {"imports": [import]}})))
    };
    let mut bench = world.full();
    bench.log_in(1, bearer(&world.account, json!({})));
    bench
        .load(&world.account, importing(&world.account, &near))
        .load(&near, importing(&near, &far));
    bench.load(&far, None).expect([]).wait(2 * SECOND).expect(["1 in"]).expect_idle();
}

#[test]
fn a_push_counts_only_once_it_is_stored() {
    let world = World::new();
    let mut bench = world.full();
    bench.log_in(1, bearer(&world.account, json!({})));
    bench.load(&world.account, Some(world.jwt(&world.account, &json!({})))).expect(["1 in"]);
    let revoking = json!({"nats": {"revocations": {"*": START}}});

    world.push(&mut bench, revoking.clone());
    let reply = bench.write(Err("disk full".into())).expect([]).reply();
    assert_eq!(reply["error"]["description"], "jwt update resulted in error - disk full");
    world.push(&mut bench, revoking);
    assert!(bench.published("reply").is_empty());
    assert_eq!(bench.write(Ok(())).expect(["1 out: Revoked"]).reply()["data"]["code"], 200);
}

#[test]
fn requests_beyond_the_disks_pace_are_refused() {
    let mut bench = World::new().full();
    for _ in 0..300 {
        bench.send(bench.system(), b"$SYS.REQ.CLAIMS.LIST", "");
    }
    assert_eq!((bench.store_jobs.len(), bench.letters.len()), (256, 44));
    assert_eq!(bench.reply()["error"]["code"], 500);
}

#[test]
fn only_the_system_account_may_push() {
    let world = World::new();
    let jwt = world.jwt(&world.account, &json!({}));
    world.full().send(AccountId::GLOBAL, b"$SYS.REQ.CLAIMS.UPDATE", &jwt).expect_idle();
}

#[test]
fn expiry_reaches_live_connections_unless_the_account_is_renewed() {
    let world = World::new();
    let mut bench = Bench::new(world.memory(json!({"exp": START + 20})));
    bench.log_in(1, bearer(&world.account, json!({"exp": START + 10})));
    bench.log_in(2, bearer(&world.account, json!({}))).expect(["1 in", "2 in"]);
    bench.wait(9 * SECOND).expect([]).wait(2 * SECOND).expect(["1 out: UserExpired"]);
    world.push(&mut bench, json!({"exp": START + 30}));
    bench.wait(10 * SECOND).expect([]).wait(10 * SECOND).expect(["2 out: AccountExpired"]);
    bench.expect_idle();
}

#[test]
fn a_reload_undoes_no_push_but_follows_changed_preloads() {
    let (world, limits) = (World::new(), |subs| json!({"nats": {"limits": {"subs": subs}}}));
    let config = world.memory(json!({}));
    let mut bench = Bench::new(config.clone());
    bench.log_in(1, bearer(&world.account, json!({}))).expect(["1 in"]);
    world.push(&mut bench, limits(5));
    bench.expect(["1 revised"]).reload(config).expect([]);
    bench.reload(world.memory(limits(7))).expect(["1 revised"]);
    assert_eq!(bench.last_grant.as_ref().unwrap().max_subscriptions, Some(7));

    let without_system = options(world.security(Resolver::Memory, &[]));
    assert!(bench.court.reload(without_system, bench.now).is_err());
    bench.work().expect([]).reload(world.security(Resolver::Memory, &[(&world.system, json!({}))]));
    bench.expect(["1 out: AccountExpired"]);
}

#[test]
fn a_pushed_callout_is_not_asked_about_live_users_nor_by_them() {
    let world = World::new();
    let mut bench = Bench::new(world.memory(json!({})));
    bench.log_in(1, bearer(&world.account, json!({}))).expect(["1 in"]);
    let callout = json!({"auth_users": [KeyPair::new_user().public_key()]});
    world.push(&mut bench, json!({"nats": {"authorization": callout}}));
    assert!(bench.expect(["1 revised"]).published("USER.AUTH").is_empty());
    assert!(bench.last_grant.as_ref().unwrap().permissions.is_some());
    bench.log_in(2, bearer(&world.account, json!({}))).wait(2 * SECOND).expect(["2 refused"]);
}
