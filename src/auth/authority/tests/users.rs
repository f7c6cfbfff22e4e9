use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::*;
use crate::access::spec::{PermissionsSpec, Proof, SystemAccount, User};
use crate::accounts::spec::{AccountLimits, AccountSpec};

/// Users as name, password and account, in accounts `A` and `B`.
pub fn security(users: &[(&str, &str, &str)]) -> Security {
    let account = |name: &str| AccountSpec { name: name.into(), ..AccountSpec::default() };
    let user = |&(user, password, account): &(&str, &str, &str)| User {
        proof: Proof::Password { user: user.into(), password: password.to_owned().into() },
        account: account.into(),
        permissions: None,
        connection_types: Default::default(),
        needs_proxy: false,
    };
    Security {
        accounts: vec![account("A"), account("B")],
        users: users.iter().map(user).collect(),
        ..Security::default()
    }
}

fn limited(mut security: Security, max_connections: usize) -> Security {
    security.accounts[0].limits.max_connections = Some(max_connections);
    security
}

fn hash(secret: &str) -> String {
    bcrypt::hash(secret, 4).unwrap()
}

impl Bench {
    /// Runs the one job that is out, which must be about `offered`.
    #[track_caller]
    pub fn compare(&mut self, offered: &str) -> &mut Self {
        let job = self.hash_jobs.pop_front().expect("a job");
        assert!(self.hash_jobs.is_empty(), "there is one worker");
        assert_eq!(job.offered.expose(), offered);
        self.court.hashed(job.run());
        self.work()
    }
}

#[test]
fn equal_logins_share_a_comparison_and_others_pass_it() {
    let mut bench = Bench::new(security(&[("ann", &hash("a"), "A"), ("bob", "b", "B")]));
    bench.log_in(1, password("ann", "a")).log_in(2, password("ann", "x"));
    bench.log_in(3, password("ann", "a")).log_in(4, password("bob", "b")).expect(["4 in"]);
    bench.compare("a").expect(["1 in", "3 in"]).compare("x").expect(["2 refused"]).expect_idle();
}

#[test]
fn the_comparisons_of_those_who_left_are_dropped() {
    let mut bench = Bench::new(security(&[("ann", &hash("a"), "A")]));
    bench.log_in(1, password("ann", "a")).log_in(2, password("ann", "x"));
    bench.log_out(1).log_out(2).compare("a").expect([]).expect_idle();
}

#[test]
fn a_comparison_must_start_within_the_timeout_but_need_not_end() {
    let mut bench = Bench::new(security(&[("ann", &hash("a"), "A")]));
    bench.log_in(1, password("ann", "a")).log_in(2, password("ann", "x"));
    bench.wait(Duration::from_secs(2)).expect(["2 refused: TimedOut"]);
    bench.compare("a").expect(["1 in"]).expect_idle();
}

#[test]
fn a_result_does_not_pass_to_the_login_that_replaced_its_own() {
    let mut bench = Bench::new(security(&[("ann", &hash("a"), "A")]));
    bench.log_in(1, password("ann", "a")).log_in(1, password("ann", "x"));
    bench.compare("a").expect([]).compare("x").expect(["1 refused"]);
}

#[test]
fn guesses_at_one_password_do_not_keep_another_user_waiting() {
    let mut bench = Bench::new(security(&[("ann", &hash("a"), "A"), ("bob", &hash("b"), "B")]));
    for guess in 1..100 {
        bench.log_in(guess, password("ann", &guess.to_string()));
    }
    bench.log_in(100, password("bob", "b")).compare("1").compare("2").compare("b");
    bench.expect(["1 refused", "2 refused", "100 in"]);
}

#[test]
fn a_reload_compares_again_only_with_a_changed_hash() {
    let same = security(&[("ann", &hash("a"), "A")]);
    let mut bench = Bench::new(same.clone());
    bench.log_in(1, password("ann", "a")).compare("a").expect(["1 in"]);
    bench.reload(same).expect([]).expect_idle();

    bench.reload(security(&[("ann", &hash("a"), "A")]));
    assert!(bench.court.is_reviewing());
    assert!(!bench.compare("a").expect([]).court.is_reviewing());
    bench.reload(security(&[("ann", &hash("new"), "A")])).compare("a").expect(["1 out"]);
}

#[test]
fn a_login_that_waits_through_a_reload_meets_the_new_password() {
    let mut bench = Bench::new(security(&[("ann", &hash("old"), "A")]));
    bench.log_in(1, password("ann", "old")).reload(security(&[("ann", &hash("new"), "A")]));
    bench.compare("old").expect([]).compare("old").expect(["1 refused"]);
}

#[test]
fn a_reload_touches_only_those_whom_it_changes() {
    let names = ["kept", "narrowed", "moved", "removed", "limited"];
    let mut config = security(&names.map(|name| (name, "p", "A")));
    config.users[4].account = "B".into();
    let mut bench = Bench::new(config.clone());
    (1..).zip(names).for_each(|(slot, name)| _ = bench.log_in(slot, password(name, "p")));
    bench.expect(["1 in", "2 in", "3 in", "4 in", "5 in"]);

    config.users[1].permissions = Some(PermissionsSpec::default());
    config.users[2].account = "B".into();
    config.users.remove(3);
    config.accounts[1].limits = AccountLimits { max_payload: Some(9), ..Default::default() };
    bench.reload(config).expect(["2 revised", "3 out", "4 out", "5 revised"]);
    assert_eq!(bench.last_grant.unwrap().max_payload, Some(9));
}

#[test]
fn a_refused_reload_changes_nothing() {
    let mut bench = Bench::new(security(&[("ann", "a", "A")]));
    let other = Security { system_account: SystemAccount::Named("B".into()), ..security(&[]) };
    assert!(bench.court.reload(options(other), bench.now).unwrap_err().contains("system_account"));
    bench.expect_idle().log_in(1, password("ann", "x")).expect(["1 refused"]);
}

#[test]
fn a_place_is_freed_by_a_logout_or_a_new_login() {
    let mut bench = Bench::new(limited(security(&[("ann", "a", "A")]), 1));
    let ann = || password("ann", "a");
    bench.log_in(1, ann()).log_in(2, ann()).expect(["1 in", "2 refused: AccountFull"]);
    bench.log_in(1, ann()).log_out(1).log_in(3, ann()).expect(["1 in", "3 in"]);
}

#[test]
fn a_lowered_limit_ends_the_newest_that_are_left_over() {
    let mut bench = Bench::new(security(&[("ann", "a", "A"), ("al", "a", "A")]));
    for (slot, name) in [(1, "al"), (2, "ann"), (3, "ann"), (4, "ann")] {
        bench.log_in(slot, password(name, "a"));
    }
    bench.expect(["1 in", "2 in", "3 in", "4 in"]);
    bench
        .reload(limited(security(&[("ann", "a", "A")]), 2))
        .expect(["1 out", "4 out: AccountFull"]);
}

#[test]
fn a_key_cannot_log_in_where_no_nonce_was_sent() {
    let (key, mut config) = (KeyPair::new_user(), security(&[("", "", "A")]));
    config.users[0].proof = Proof::Nkey(key.public_key());
    let signature = URL_SAFE_NO_PAD.encode(key.sign(b"").unwrap()).into();
    let credentials = Credentials { nkey: key.public_key(), signature, ..Default::default() };
    let request = Request::Login(Box::new(Login { nonce: None, ..login(1, credentials) }));
    Bench::new(config).request(request).expect(["1 refused"]);
}

#[test]
fn a_seed_offered_as_a_key_is_not_repeated() {
    let nkey = KeyPair::new_user().seed().unwrap();
    let mut bench = Bench::new(security(&[("ann", "a", "A")]));
    bench.log_in(1, Credentials { nkey, ..Default::default() }).expect(["1 refused"]);
    let event: serde_json::Value = serde_json::from_slice(&bench.letters[0].body).unwrap();
    assert_eq!(event["client"]["user"], "[REDACTED]");
}
