//! A full resolver in a cluster, with a real directory.

use serde_json::{Value, json};
use tempfile::TempDir;

use super::super::archive::Archive;
use super::operator::{World, bearer};
use super::*;
use crate::access::jwt::fixture::{after, issue, issue_at};
use crate::access::spec::{Deletes, Resolver};

struct Site {
    bench: Bench,
    archive: Archive,
    folder: TempDir,
}

impl Site {
    fn new(world: &World) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (dir, deletes) = (folder.path().into(), Deletes::Rename);
        let resolver = Resolver::Full {
            dir,
            limit: None,
            timeout: 2 * SECOND,
            deletes,
            interval: 60 * SECOND,
        };
        let security = world.security(resolver, &[(&world.system, json!({}))]);
        let archive = Archive::open(security.operators.as_ref().unwrap()).unwrap().unwrap();
        let options = Options { security, ..(*configured("cluster {port: -1}")).clone() };
        let mut site = Self { bench: Bench::with(Arc::new(options)), archive, folder };
        site.settle();
        site
    }

    fn settle(&mut self) -> &mut Bench {
        while let Some(job) = self.bench.store_jobs.pop_front() {
            self.bench.court.stored(self.archive.run(job), self.bench.now);
            self.bench.work();
        }
        &mut self.bench
    }

    /// Waits for its next request, and answers it.
    fn offer(&mut self, account: &KeyPair, jwt: &str) -> &mut Bench {
        self.bench.wait(60 * SECOND);
        let [request] = self.settle().published("CLAIMS.PACK").try_into().unwrap();
        let pack = format!("nonsense\n../x|y\n{}|{jwt}", account.public_key());
        self.bench.send(request.account, &request.reply, &pack);
        self.settle()
    }

    fn stored(&self, account: &KeyPair) -> Option<String> {
        std::fs::read_to_string(self.folder.path().join(account.public_key() + ".jwt")).ok()
    }
}

fn issued_at(second: i64, world: &World, claims: Value) -> String {
    issue_at(after(second), &world.operator, "account", &world.account, claims)
}

#[test]
fn a_pack_brings_only_what_is_trusted_and_newer() {
    let world = World::new();
    let (mut site, account) = (Site::new(&world), &world.account);
    let first = issued_at(-5, &world, json!({}));
    site.offer(account, &first).log_in(1, bearer(account, json!({})));
    site.settle().expect(["1 in"]);

    let revoking = json!({"nats": {"revocations": {"*": START}}});
    for unfit in [
        issued_at(-6, &world, revoking.clone()),
        issued_at(-5, &world, revoking.clone()),
        World::new().jwt(account, &revoking),
        world.jwt(&KeyPair::new_account(), &revoking),
    ] {
        site.offer(account, &unfit).expect([]);
        assert_eq!(site.stored(account).as_ref(), Some(&first));
    }
    site.offer(account, &issued_at(-4, &world, revoking)).expect(["1 out: Revoked"]);
}

#[test]
fn a_peer_that_missed_a_deletion_does_not_undo_it() {
    let world = World::new();
    let (mut site, account) = (Site::new(&world), &world.account);
    let old = issued_at(-5, &world, json!({}));
    let deletion = json!({"nats": {"accounts": [account.public_key()]}});
    let deletion = issue(&world.operator, "generic", &world.operator, deletion);
    let system = site.bench.system();
    site.offer(account, &old).send(system, b"$SYS.REQ.CLAIMS.DELETE", &deletion);
    site.settle();
    site.offer(account, &old).log_in(1, bearer(account, json!({})));
    let lookup = site.settle().lookup();
    site.bench.send(system, &lookup.reply, &old);
    site.settle().expect(["1 refused"]);
    assert_eq!(site.stored(account), None);

    let new = issued_at(-4, &world, json!({}));
    site.offer(account, &new);
    assert_eq!(site.stored(account), Some(new));
}

#[test]
fn a_lookup_ends_with_the_first_good_answer_or_the_last_of_all() {
    let world = World::new();
    let (good, forged) =
        (world.jwt(&world.account, &json!({})), World::new().jwt(&world.account, &json!({})));
    for (last, verdict) in [(&*good, "1 in"), ("", "1 refused")] {
        let mut site = Site::new(&world);
        site.bench
            .hear_of("X")
            .hear_of("Y")
            .hear_of("Z")
            .log_in(1, bearer(&world.account, json!({})));
        let Letter { account, reply, .. } = site.settle().lookup();
        site.bench.send(account, &reply, "").send(account, &reply, &forged).expect([]);
        site.bench.send(account, &reply, last);
        site.settle().expect([verdict]);
    }
}

#[test]
fn meeting_a_first_server_starts_a_sync_and_repeats_the_lookups() {
    let world = World::new();
    let (mut site, key) = (Site::new(&world), world.account.public_key());
    site.bench.request(Request::Load(key.clone())).request(Request::Load("no key".into()));
    site.settle().lookup();
    site.bench.hear_of("X");
    assert_eq!(site.settle().published("CLAIMS.PACK").len(), 1);
    let lookup = site.bench.lookup();
    site.bench.send(lookup.account, &lookup.reply, &world.jwt(&world.account, &json!({})));
    assert!(site.settle().policy.accounts.find(&key).is_some());
}
