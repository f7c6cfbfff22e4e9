use std::collections::VecDeque;
use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::accounts::spec::Kind::{Service, Stream};
use crate::accounts::spec::{AccountSpec, Export, Import, Latency, ResponseType, Sampling};
use crate::accounts::testing::{account, export, import, mapping};
use crate::accounts::{CHAIN_MAX, Ledger, spec};
use crate::subject::overlap::contains;

#[derive(Clone, Debug, Default)]
struct Sent {
    account: String,
    subject: String,
    reply: String,
    body: String,
}

#[derive(Default)]
struct Network {
    accounts: std::sync::Arc<Accounts>,
    subscriptions: Vec<(AccountId, String)>,
    listeners: Vec<(AccountId, Vec<u8>)>,
    delivered: Vec<Sent>,
    returning: VecDeque<(AccountId, Sent)>,
    publisher: String,
    routings: usize,
    now: Instant,
}

impl Fabric for Network {
    fn route(&mut self, account: AccountId, message: &Message) -> bool {
        self.routings += 1;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let sent = Sent {
            account: self.accounts.get(account).map(|it| it.name.clone()).unwrap_or_default(),
            subject: text(message.subject),
            reply: text(message.reply),
            body: text(&message.body[message.headers_len..]),
        };
        let hears =
            |(id, pattern): &(_, Vec<u8>)| *id == account && contains(pattern, message.subject);
        let returns = self.listeners.iter().any(hears);
        let is_wanted = self.has_interest(account, message.subject);
        self.returning.extend(returns.then(|| (account, sent.clone())));
        self.delivered.extend(is_wanted.then_some(sent));
        returns || is_wanted
    }

    fn serve(&mut self, _: AccountId, _: &Message, _: Option<&ClientInfo>) -> Served {
        Served::No
    }

    fn is_silent(&self, account: AccountId) -> bool {
        self.subscriptions.iter().all(|(id, _)| *id != account)
    }

    fn has_interest(&mut self, account: AccountId, subject: &[u8]) -> bool {
        let mut all = self.subscriptions.iter();
        all.any(|(id, pattern)| *id == account && contains(pattern.as_bytes(), subject))
    }

    fn listen(&mut self, account: AccountId, pattern: &[u8]) {
        self.listeners.push((account, pattern.into()));
    }

    fn publisher(&self, detailed: bool) -> ClientInfo {
        let user = if detailed { "someone".into() } else { String::new() };
        ClientInfo { acc: self.publisher.clone(), rtt: 1000, user, ..ClientInfo::default() }
    }

    fn as_server(&mut self, work: impl FnOnce(&mut Self)) {
        work(self);
    }

    fn now(&self) -> Instant {
        self.now
    }

    fn wall_clock(&self) -> jiff::Timestamp {
        jiff::Timestamp::UNIX_EPOCH
    }
}

struct World {
    ledger: Ledger,
    switch: Switch,
    network: Network,
}

impl World {
    fn new(specs: impl IntoIterator<Item = AccountSpec>, subscriptions: &[(&str, &str)]) -> Self {
        let mut ledger = Ledger::new(None);
        for spec in specs {
            ledger.insert(spec);
        }
        let (accounts, refusals) = ledger.snapshot(0);
        assert_eq!(refusals, [""; 0]);
        let subscribe =
            |&(name, pattern): &(&str, &str)| (accounts.find(name).unwrap(), pattern.into());
        let subscriptions = subscriptions.iter().map(subscribe).collect();
        let network = Network { accounts, subscriptions, ..Network::default() };
        Self { ledger, switch: Switch::new([7; 32]), network }
    }

    /// `A` exports `help` as `service`, and `B` and `C` import it. All three listen.
    fn with_service(service: spec::Service) -> Self {
        let exports = [Export { service: Some(service), ..export(Service, "help") }];
        let imports = [import(Service, "A", "help", "help")];
        let specs =
            [account("A", &exports, &[]), account("B", &[], &imports), account("C", &[], &imports)];
        Self::new(specs, &[("A", "*"), ("B", "inbox"), ("C", "inbox")])
    }

    fn publish(&mut self, account: &str, subject: &str, reply: &str, body: &str) -> Vec<Sent> {
        let accounts = self.network.accounts.clone();
        self.network.publisher = account.into();
        let id = accounts.find(account).unwrap();
        self.switch.publish(&accounts, id, &message(subject, reply, body), &mut self.network);
        while let Some((id, Sent { subject, reply, body, .. })) = self.network.returning.pop_front()
        {
            self.switch.reply(&accounts, id, &message(&subject, &reply, &body), &mut self.network);
        }
        take(&mut self.network.delivered)
    }

    fn reload(&mut self, spec: AccountSpec) {
        self.ledger.insert(spec);
        self.network.accounts = self.ledger.snapshot(0).0;
    }

    /// Returns the reply subject that the service is given.
    fn ask(&mut self, account: &str) -> String {
        self.publish(account, "help", "inbox", "?").remove(0).reply
    }

    fn answers(&mut self, account: &str, subject: &str, body: &str) -> bool {
        self.publish(account, subject, "", body).iter().any(|sent| sent.subject == "inbox")
    }

    fn wait(&mut self, milliseconds: u64) -> Vec<Sent> {
        self.network.now = self.network.now + Duration::from_millis(milliseconds);
        while self.switch.deadline() <= self.network.now {
            self.switch.handle_timeout(&self.network.accounts.clone(), &mut self.network);
        }
        take(&mut self.network.delivered)
    }
}

fn message<'a>(subject: &'a str, reply: &'a str, body: &'a str) -> Message<'a> {
    let [subject, reply, body] = [subject, reply, body].map(str::as_bytes);
    Message { subject, reply, body, ..Message::default() }
}

fn measured() -> spec::Service {
    let latency = Some(Latency { sampling: Sampling::Percent(100), subject: "results".into() });
    spec::Service { latency, ..spec::Service::default() }
}

fn result(sent: &[Sent]) -> Value {
    serde_json::from_str(&sent.iter().find(|sent| sent.subject == "results").unwrap().body).unwrap()
}

#[test]
fn overlapping_imports_give_each_subject_once() {
    let imports = [("a.>", "b.>"), ("a.*", "c.*"), ("a.1", "b.1")];
    let imports = imports.map(|(remote, local)| import(Stream, "A", remote, local));
    let specs = [
        account("A", &[export(Stream, ">")], &[]),
        account("B", &[], &imports),
        account("C", &[], &imports[..1]),
    ];
    let sent = World::new(specs, &[("B", ">"), ("C", ">")]).publish("A", "a.1", "", "");
    let places = sent.iter().map(|sent| format!("{} {}", sent.account, sent.subject));
    assert_eq!(places.collect::<Vec<_>>(), ["B b.1", "B c.1", "C b.1"]);
}

#[test]
fn a_reply_counts_once_and_only_from_the_exporter() {
    let mut world = World::with_service(spec::Service::default());
    let subject = world.ask("B");
    // This switch now listens in B too, as a reply has asked for a reply.
    let other = world.ask("B");
    assert!(world.publish("A", &other, "more", "!")[0].reply.starts_with("_R_."));
    assert!(!world.answers("B", &subject, "!") && !world.answers("C", &subject, "!"));
    assert!(world.answers("A", &subject, "!"));
    assert!(!world.answers("A", &subject, "!"));
}

#[test]
fn each_streamed_reply_renews_the_threshold() {
    let mut world = World::with_service(spec::Service {
        response_type: ResponseType::Stream,
        response_threshold: Some(Duration::from_millis(100)),
        ..spec::Service::default()
    });
    let subject = world.ask("B");
    for (pause, is_in_time) in [(99, true), (99, true), (100, false)] {
        world.wait(pause);
        assert_eq!(world.answers("A", &subject, "!"), is_in_time);
    }
    assert_eq!(world.switch.deadline(), Instant::NEVER);
}

#[test]
fn a_flood_of_requests_displaces_only_its_own() {
    let mut world = World::with_service(spec::Service::default());
    let (bystander, first) = (world.ask("C"), world.ask("B"));
    world.wait(1);
    let long_reply = "r".repeat(pending::BYTES_MAX / 1000);
    for _ in 0..1001 {
        world.publish("B", "help", &long_reply, "");
    }
    let last = world.ask("B");
    assert!(!world.answers("A", &first, "!"));
    assert!(world.answers("A", &bystander, "!") && world.answers("A", &last, "!"));
}

#[test]
fn latency_takes_both_round_trips_into_account() {
    let mut world = World::with_service(measured());
    let subject = world.ask("B");
    world.wait(5);
    let result = result(&world.publish("A", &subject, "", "!"));
    assert_eq!([&result["service"], &result["total"]], [4_999_000, 5_001_000]);
    assert_eq!(result["start"], "1969-12-31T23:59:59.999999Z");
}

#[test]
fn another_account_cannot_pose_as_the_responder() {
    let mut world = World::with_service(measured());
    let subject = world.ask("B");
    world.publish("C", &subject, "", "!");
    let untracked = subject.strip_suffix(".T").unwrap();
    assert_eq!(result(&world.publish("A", untracked, "", "!"))["responder"], Value::Null);
}

#[test]
fn a_chain_tells_no_more_of_either_end_than_that_end_allows() {
    let exports = [Export { service: Some(measured()), ..export(Service, "help") }];
    let sharing = Import { share: true, ..import(Service, "A", "help", "help") };
    let specs = [
        account("A", &exports, &[]),
        account("B", &exports, &[sharing]),
        account("C", &[], &[import(Service, "B", "help", "help")]),
    ];
    let mut world = World::new(specs, &[("A", "*"), ("B", "results"), ("C", "inbox")]);
    let subject = world.ask("C");
    let (at_a, at_b): (Vec<_>, Vec<_>) =
        world.publish("A", &subject, "", "!").into_iter().partition(|sent| sent.account == "A");
    assert_eq!(result(&at_a)["requestor"], json!({"acc": "C", "rtt": 1000}));
    assert_eq!(result(&at_a)["responder"]["user"], "someone");
    assert_eq!(result(&at_b)["responder"], json!({"acc": "A", "rtt": 1000}));
}

/// Each account maps what it is asked to what it imports, which linking does not follow.
fn mapped_ring(length: usize, locals: &[&str]) -> World {
    let names = Vec::from_iter((0..length).map(|number| number.to_string()));
    let specs = names.iter().zip(names.iter().cycle().skip(1)).map(|(name, next)| {
        let imports = Vec::from_iter(locals.iter().map(|local| import(Service, next, "in", local)));
        let mappings = vec![mapping("in", &[("out.x", 100)])];
        AccountSpec { mappings, ..account(name, &[export(Service, "in")], &imports) }
    });
    World::new(specs, &Vec::from_iter(names.iter().map(|name| (&name[..], ">"))))
}

#[test]
fn a_request_passes_no_export_twice_and_goes_neither_deep_nor_wide_without_bound() {
    assert_eq!(mapped_ring(2, &["out.x"]).publish("0", "out.x", "", "").len(), 1 + 2);
    assert_eq!(mapped_ring(50, &["out.x"]).publish("0", "out.x", "", "").len(), 1 + CHAIN_MAX);
    assert!(mapped_ring(15, &["out.x", "out.*"]).publish("0", "out.x", "", "").len() < 1100);
}

#[test]
fn a_reply_subject_sets_off_no_import() {
    let exports = [export(Service, "*")];
    let specs = [
        account("A", &exports, &[]),
        AccountSpec {
            mappings: vec![mapping("loop.>", &[("_R_.>", 100)])],
            ..account("B", &[export(Stream, ">")], &[import(Service, "A", "*", "*")])
        },
        account("C", &[], &[import(Stream, "B", "guarded", "guarded")]),
    ];
    let mut world = World::new(specs, &[("A", "*"), ("B", "_R_.>"), ("C", ">")]);
    for reply in ["guarded", "loop.x"] {
        let subject = world.publish("B", "help", reply, "").remove(0).reply;
        assert_eq!(world.publish("A", &subject, "", "!").len(), 0);
    }
}

#[test]
fn every_step_is_charged_and_their_number_is_capped() {
    // These 32 patterns all match `a.a.a.a.a`.
    let patterns = Vec::from_iter(
        (0..32).map(|bits| [0, 1, 2, 3, 4].map(|bit| ["a", "*"][bits >> bit & 1]).join(".")),
    );
    let all = |kind, from| Vec::from_iter(patterns.iter().map(|it| import(kind, from, it, it)));
    let routings = |specs: &[AccountSpec]| {
        let mut world = World::new(specs.to_vec(), &[("A", "other"), ("B", "other")]);
        assert_eq!(world.publish("A", "a.a.a.a.a", "inbox", "").len(), 0);
        world.network.routings
    };
    let (services, asker) = ([export(Service, ">")], account("A", &[], &all(Service, "B")));
    let chain = [
        asker.clone(),
        account("B", &services, &all(Service, "C")),
        account("C", &services, &all(Service, "D")),
        account("D", &services, &[]),
    ];
    assert_eq!(routings(&chain), 1 + 32 + 1024);
    let mappings = vec![mapping(">", &[(">", 0)])];
    assert_eq!(
        routings(&[asker, AccountSpec { mappings, ..account("B", &services, &[]) }]),
        1 + 32
    );
    let repeats = [account("A", &[export(Stream, ">")], &[]), account("B", &[], &all(Stream, "A"))];
    assert_eq!(routings(&repeats), 1 + 32);
}

#[test]
fn a_subject_that_grows_too_long_is_not_imported() {
    let specs = [
        account("A", &[export(Stream, "*"), export(Service, "longer.*")], &[]),
        account(
            "B",
            &[],
            &[import(Stream, "A", "*", "$1.$1"), import(Service, "A", "longer.*", "*")],
        ),
    ];
    let mut world = World::new(specs, &[("A", "longer.*"), ("B", "*.*")]);
    for (account, length, count) in
        [("A", 32767, 1), ("A", 32768, 0), ("B", 65529, 1), ("B", 65530, 0)]
    {
        assert_eq!(world.publish(account, &"x".repeat(length), "", "").len(), count, "{length}");
    }
}

#[test]
fn reply_paths_end_with_their_import_and_outlast_other_changes() {
    let service = spec::Service {
        response_type: ResponseType::Stream,
        response_threshold: Some(Duration::from_millis(100)),
        ..spec::Service::default()
    };
    let help = Export { service: Some(service.clone()), ..export(Service, "help") };
    let barred = Export { access: spec::Access::Accounts(vec!["C".into()]), ..help.clone() };
    let asks = |local| import(Service, "A", "help", local);
    for (change, lasts) in [
        (account("A", &[export(Service, "new"), help], &[]), true),
        (account("B", &[], &[asks("another"), asks("help")]), true),
        (account("A", &[barred], &[]), false),
        (account("B", &[], &[asks("another")]), false),
    ] {
        let mut world = World::with_service(service.clone());
        let subject = world.ask("B");
        let back = world.publish("A", &subject, "more", "!").remove(0).reply;
        world.reload(change);
        world.wait(60);
        let owed =
            [world.publish("A", &subject, "more", "!"), world.publish("B", &back, "inbox", "!")];
        assert_eq!(owed.map(|sent| !sent[0].reply.is_empty()), [lasts; 2]);
        world.wait(60);
        assert_eq!(world.answers("A", &subject, "!"), lasts);
        assert_eq!(world.publish("B", &back, "", "!").len(), usize::from(lasts));
    }
}
