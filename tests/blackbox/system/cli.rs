//! Every `nats server` and `nats account` command, and `nats events`.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use serde_json::json;

use super::terminal::Terminal;
use super::{ACCOUNTS, Asker, each, id_of, log_in, pause};
use crate::support::cluster::Cluster;
use crate::support::links::start;
use crate::support::{Kind, Process, Server, eventually, isolated, poll, tool};

/// The first needs nats-server 2.15. The others ask nothing of a server, but for its certificate.
const LEFT_OUT: [&str; 6] = [
    "server cluster evacuate",
    "account tls",
    "server check credential",
    "server generate",
    "server mappings",
    "server passwd",
];

#[derive(Clone)]
pub struct Cli<'a> {
    server: &'a Server,
    user: &'a str,
    history: Arc<Mutex<BTreeSet<String>>>,
}

/// A command, and parts of what it must print. Runs of spaces count as one.
type Case = (String, Vec<String>);

fn case<const N: usize>(args: impl Into<String>, parts: [&str; N]) -> Case {
    (args.into(), parts.map(String::from).into())
}

impl<'a> Cli<'a> {
    pub fn new(server: &'a Server, user: &'a str) -> Self {
        Self { server, user, history: Arc::default() }
    }

    fn as_user(&self, user: &'a str) -> Self {
        Self { user, ..self.clone() }
    }

    fn command(&self, args: &str) -> Command {
        self.history.lock().unwrap().insert(args.into());
        let mut command = isolated(tool("nats"), &self.server.path(""));
        command.args([
            "--server",
            &self.server.url(),
            "--user",
            self.user,
            "--password",
            self.user,
        ]);
        command.args(args.split(' '));
        command
    }

    fn spawn(&self, args: &str) -> Process {
        Process::spawn(&mut self.command(args))
    }

    /// It is run until it does, since most commands wait only briefly for a server's reply.
    #[track_caller]
    pub fn shows(&self, args: &str, parts: &[impl AsRef<str>]) {
        await_text(args, parts, || self.spawn(args).wait().output);
    }

    fn show_all(&self, cases: &[Case]) {
        thread::scope(|scope| {
            for share in cases.chunks(cases.len().div_ceil(3)) {
                scope.spawn(move || share.iter().for_each(|(args, parts)| self.shows(args, parts)));
            }
        });
    }
}

#[track_caller]
fn await_text(what: &str, parts: &[impl AsRef<str>], mut read: impl FnMut() -> String) {
    let mut last = None;
    eventually(what, || {
        let text = Vec::from_iter(read().split(' ').filter(|it| !it.is_empty())).join(" ");
        let Some(missing) = parts.iter().map(AsRef::as_ref).find(|it| !text.contains(it)) else {
            return true;
        };
        if last.replace(missing) != Some(missing) {
            eprintln!("`{what}` has yet to show {missing:?} in:\n{text:.3000}");
        }
        (0..5).for_each(|_| pause());
        false
    });
}

/// Servers that are named `s0`, `s1` and so on. `s0` is a midge.
struct Site<'a> {
    servers: Vec<&'a Server>,
    /// How many of them, from the first, have JetStream.
    replicas: usize,
    /// For the system account, through the last server.
    sys: Cli<'a>,
}

impl<'a> Site<'a> {
    fn new(servers: Vec<&'a Server>, replicas: usize) -> Self {
        let sys = Cli::new(servers[servers.len() - 1], "sys");
        let mut asker = Asker::new(sys.server, "sys");
        eventually("all to know all", || {
            let pings = asker.ask_all("SERVER.PING", json!({}), servers.len());
            pings.values().all(|it| it["statsz"]["active_servers"] == servers.len())
        });
        Self { servers, replicas, sys }
    }

    /// A case with one part for each of the first `count` servers, whose name replaces `@`.
    fn on_each(count: usize, args: &str, part: &str) -> Case {
        (args.into(), (0..count).map(|at| part.replace('@', &format!("s{at}"))).collect())
    }

    fn tour(&self) {
        let mut holders = Vec::from_iter(self.servers.iter().map(|server| log_in(server, "ann")));
        let ann = Cli { server: self.servers[0], ..self.sys.as_user("ann") };
        holders[0].send("SUB help 1\r\n").sync();
        let replicas = format!("--replicas={}", self.replicas);
        ann.shows(
            &format!("stream add ORDERS --subjects=orders {replicas} --defaults"),
            &["Subjects: orders"],
        );
        ann.shows("consumer add ORDERS ship --pull --defaults", &["Name: ship"]);
        ann.shows("request orders first -H Nats-Msg-Id:1", &[r#""seq":1"#]);
        ann.shows(&format!("kv add KV {replicas}"), &["Bucket Name: KV"]);
        ann.shows("kv put KV key value", &["value"]);

        self.as_a_user(&self.sys.as_user("ann"));
        self.reports();
        self.requests();
        self.watches(&ann);
        self.orders();
        drop(holders);
    }

    fn as_a_user(&self, ann: &Cli) {
        let (count, replicas) = (self.servers.len(), self.replicas);
        let check = |args: &str| format!("server check {args}");
        let (stream, lenient) = ("--stream=ORDERS", "--rtt-warn=1m --rtt-critical=2m");
        let peers = if replicas > 1 { format!(" --peer-expect={replicas}") } else { String::new() };
        ann.show_all(&[
            case("account info", ["User: ann", "Account: A", "Streams: 2", "Consumers: 1"]),
            Self::on_each(count, "account report connections", "│ ann │ @ │"),
            case("account report statistics", [&format!("│ {count} │ │ │ │")]),
            case(check(&format!("connection {lenient}")), ["OK Connection", "round trip took"]),
            case(
                check("jetstream --replica-seen-critical=1h"),
                ["OK JetStream", "streams=2", "replicas_ok=2"],
            ),
            case(check(&format!("stream {stream}{peers}")), ["OK ORDERS", "OK:0 sources"]),
            case(
                check(&format!("consumer {stream} --consumer=ship")),
                ["OK ORDERS_ship", " pending=1"],
            ),
            case(
                check(&format!("message {stream} --subject=orders --content=first")),
                ["OK Stream Message"],
            ),
            case(
                check("kv --bucket=KV --key=key"),
                ["OK:key key found", &format!("replicas={replicas}")],
            ),
            case(
                check("request --subject=$JS.API.INFO --match-payload=streams"),
                ["OK:Valid response"],
            ),
            case("server list", ["ensure the account used has system privileges"]),
        ]);
    }

    fn reports(&self) {
        let (count, replicas, id) = (self.servers.len(), self.replicas, id_of(self.servers[0]));
        let all = |args: &str, part: &str| Self::on_each(count, args, part);
        let mut cases = vec![
            all(&format!("server list {count}"), "│ @ │"),
            all("server ping", "@ rtt="),
            case("server info s0", [&format!("for s0 ({id})"), "Active Accounts: 1"]),
            case(format!("server info {id}"), ["Version: 2.14", "Auth Required: true"]),
            case("server account info A --host=s0", ["account A", "JetStream: true"]),
            case("server check server --name=s0 --js-required", ["OK s0 OK:JetStream enabled"]),
            case("server report accounts", ["│ A │", "│ SYS │"]),
            all("server report connections --account=A", "│ ann │ @ │"),
            all("server report cpu", "@: "),
            all("server report mem", "@: "),
            all("server report gateways", "│ @ │"),
            case("server report health", [&format!("ok: {count} / err: 0")]),
            Self::on_each(replicas, "server report jetstream", "│ @"),
            case(
                "server report jetstream --account=A",
                [&format!("│ {0} │ {replicas} │ {0} │", 2 * replicas)],
            ),
            case("server report leafnodes", ["Leafnode Report"]),
            case("server report downgrade 0", ["All assets are compatible"]),
            case("server stream-check", ["│ ORDERS │", "IN SYNC"]),
            case("server consumer-check", ["│ ship │ ORDERS │"]),
        ];
        if count > 1 {
            let meta = format!(
                "server check meta --expect={replicas} --lag-critical=99 --seen-critical=1h"
            );
            cases.push(case(meta, ["OK JetStream Meta Cluster", &format!("peers={replicas}")]));
            cases.push(all("server report routes", "│ @ │ C │"));
        } else {
            cases.push(case("server report routes", ["Cluster Report"]));
        }
        self.sys.show_all(&cases);
    }

    fn requests(&self) {
        let request = |args: &str, part: &str| {
            case(format!("server request --name=s0 {args}"), [r#"{"server":{"name":"s0""#, part])
        };
        let routes = format!(r#""num_routes":{}"#, 4 * (self.servers.len() - 1));
        let groups = if self.servers.len() > 1 { r#""_meta_":{"# } else { r#""data":{}"# };
        self.sys.show_all(&[
            Self::on_each(self.servers.len(), "server request variables", r#""server_name":"@""#),
            request("accounts --account=A 1", r#""account_name":"A""#),
            request("connections --filter-user=ann 1", r#""name":"ann""#),
            request("gateways 1", r#""outbound_gateways":{}"#),
            request("ipqueue", r#""data":{"#),
            request("jetstream-health 1", r#""status":"ok""#),
            request("jetstream --all 1", r#""name":"ship""#),
            request("leafnodes 1", r#""leafnodes":0"#),
            request("raft", groups),
            request("routes 1", &routes),
            request("subscriptions --detail --filter-subject=help 1", r#""subject":"help""#),
            case("server request --name=s0 profile heap", ["midge is not written in Go"]),
        ]);
    }

    fn watches(&self, ann: &Cli) {
        let (near, count) = (ann.as_user("sys"), self.servers.len());
        let cases = [
            Self::on_each(count, "server watch servers", "│ @ │"),
            Self::on_each(self.replicas, "server watch jetstream", "│ @"),
            case("server watch accounts", [&format!("│ A │ {count} │")]),
            case("server watch api requests", ["│ stream_info_request │ A │"]),
            case("server graph s0", ["CPU % Used", "Connections"]),
            case("events --short", ["[Connection] user: ann", "[Disconnection] user: ann"]),
        ];
        let terminals = cases.each_ref().map(|(args, _)| Terminal::run(near.command(args)));
        let mut caller = log_in(ann.server, "ann");
        for ((args, parts), mut terminal) in cases.iter().zip(terminals) {
            await_text(args, parts, || {
                self.servers.iter().for_each(|server| drop(log_in(server, "ann")));
                caller.publish("$JS.API.STREAM.INFO.ORDERS", "");
                log_in(ann.server, "sys").publish("$SYS.REQ.SERVER.PING", "").sync();
                terminal.text()
            });
        }
    }

    fn orders(&self) {
        let (server, id) = (self.servers[0], id_of(self.servers[0]));
        let mut victim = log_in(server, "bob");
        self.sys.shows(&format!("server request kick {} {id}", victim.info["client_id"]), &[&id]);
        victim.expect_close();

        let config = fs::read_to_string(server.path("server.conf")).unwrap();
        fs::write(server.path("server.conf"), config + "\nmax_connections: 777").unwrap();
        self.sys.shows(&format!("server config reload -f {id}"), &["Maximum Connections: 777"]);

        // Most of these are over the server's share.
        let _crowd = [(); 6].map(|()| log_in(server, "bob"));
        let balance = || self.sys.spawn("server cluster balance -f --account=B 1ms").wait().output;
        if self.servers.len() == 1 {
            await_text("a balance", &["Balanced 0 connections"], balance);
        } else {
            eventually("more to be kicked", || {
                balance();
                let closed = server.monitor("/connz?state=closed&acc=B")["connections"].take();
                each(&closed, "reason").iter().filter(|&&it| it == "Kicked").count() > 1
            });
            self.sys.shows("server cluster step-down", &["New leader elected"]);
        }

        self.sys.shows("server account purge A -f", &["Purge operation on account A initiated"]);
        server.expect_page("/jsz", |page| page["streams"] == 0);
    }
}

#[test]
fn on_one_server() {
    let config = format!("server_name: s0, jetstream {{store_dir: store}}\n{ACCOUNTS}");
    Site::new(vec![&start(Kind::Midge(2), &config)], 1).tour();
}

#[test]
fn in_a_cluster_with_nats_server() {
    let own = |at| if at == 2 { "jetstream { enabled: false }" } else { "" };
    let kinds = [Kind::Midge(2), Kind::Midge(1), Kind::NatsServer];
    let cluster = Cluster::of(&kinds, |at| format!("{ACCOUNTS}\n{}", own(at)));
    Site::new(cluster.running().collect(), 2).tour();
}

#[test]
fn in_a_cluster_where_none_is_left_out() {
    let cluster = Cluster::start(3, ACCOUNTS);
    let site = Site::new(cluster.running().collect(), 3);
    site.tour();

    let sys = &site.sys;
    sys.shows("server cluster rescue", &["requires at least 2.15"]);
    poll("a peer to be removed", || {
        let leader = cluster[0].monitor("/jsz")["meta_cluster"]["leader"].take();
        let at = Cluster::place(leader.as_str()?);
        if cluster[at].monitor("/jsz")["meta_cluster"]["cluster_size"].as_u64()? < 3 {
            return Some(());
        }
        sys.spawn(&format!("server cluster peer-remove -f s{}", at % 2 + 1)).wait();
        None
    });

    let (help, history) = (sys.spawn("--help-long").wait().output, sys.history.lock().unwrap());
    let lines = help.lines().filter(|it| it.starts_with("server ") || it.starts_with("account "));
    let is_word = |it: &&str| it.starts_with(|first: char| first.is_ascii_lowercase());
    let commands =
        Vec::from_iter(lines.map(|it| Vec::from_iter(it.split(' ').take_while(is_word))));
    assert!(commands.len() > 50, "{help}");
    for command in commands.iter().filter(|it| !LEFT_OUT.contains(&&*it.join(" "))) {
        let is_it = |args: &String| {
            args.split(' ')
                .filter(|it| !it.starts_with('-'))
                .take(command.len())
                .eq(command.iter().copied())
        };
        assert!(history.iter().any(is_it), "`nats {}` has not been run", command.join(" "));
    }
}
