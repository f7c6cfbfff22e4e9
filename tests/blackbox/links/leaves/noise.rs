//! A leaf that sends odd but well-formed lines harms neither its hub nor the hub's other links.

use super::*;
use crate::support::KIB;

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "a", "a.b", "a.*", "*", ">", "a.>.b", "a..b", ".", "a\rb", "+", "|", "\u{c}", "\0", "é",
    "mapped.a", "mapped.*", "ask", "ask.a", "fed.a", "fed.>", "stored", "$LDS.", "$LDS.a",
    "_R_.", "_R_.a.b", "_GR_.", "_GR_.>", "_GR_.aaaaaa.bbbbbb.", "_GR_.aaaaaa.bbbbbb.a", "$GR.a.b",
    "$JS.ACK.", "$JS.ACK.S.C.1.1.1.1.0", "$JS.ACK.S.C.1.1.1.1.0@", "$JS.ACK.S.C.1.1.1.1.0@a..*",
    "$JS.FC.S.C.a", "$JS.API.INFO", "$JS.hub.API.", "$JS.hub.API.INFO", "$JS.hub.API.$KV.a",
    "$JS.hub.API.STREAM.CREATE.S", "$JS.hub.API.DIRECT.GET.S", "$SYS.REQ.USER.INFO",
];
const HEADERS: [&str; 4] =
    ["x", "NATS/1.0 503\r\n\r\n", "NATS/1.0\r\nNats-Request-Info: {\r\n\r\n", "\r\n \r\n:"];
const BODIES: [&str; 3] = ["", "+ACK", r#"{"name":"S","subjects":["stored"],"allow_direct":true}"#];

const ACCOUNTS: &str = r#"system_account: SYS
accounts {
    SYS {}
    A {
        users: [{user: ann, password: x}, {user: leaf, password: x}]
        mappings {"mapped.*": "a.$1"}
        imports: [{service: {account: B, subject: "ask.*"}}, {stream: {account: B, subject: "fed.>"}}]
        exports: [{service: ask}, {stream: "a.*"}]
    }
    B {
        users: [{user: bob, password: x}]
        exports: [{service: "ask.*"}, {stream: "fed.>"}]
        imports: [{service: {account: A, subject: ask}}, {stream: {account: A, subject: "a.*"}}]
    }
}
"#;

fn operation(random: &mut fastrand::Rng) -> String {
    let [subject, reply, queue] = [(); 3].map(|()| random.choice(WORDS).unwrap());
    let weight = random.choice([0, 1, 7, 999_999_999]).unwrap();
    let (headers, body) = (random.choice(HEADERS).unwrap(), random.choice(BODIES).unwrap());
    let middle = match random.u8(..4) {
        0 => String::new(),
        1 => format!("{reply} "),
        2 => format!("| {queue} a a "),
        _ => format!("+ {reply} a {queue} "),
    };
    match random.u8(..7) {
        0 => format!("LS+ {subject}\r\n"),
        1 => format!("LS- {subject}\r\n"),
        2 => format!("LS+ {subject} {} {weight}\r\n", random.choice([queue, &"a"]).unwrap()),
        3 => format!("LS- {subject} a\r\n"),
        4 | 5 => format!("LMSG {subject} {middle}{}\r\n{body}\r\n", body.len()),
        _ => {
            let sizes = format!("{} {}", headers.len(), headers.len() + body.len());
            format!("HMSG {subject} {middle}{sizes}\r\n{headers}{body}\r\n")
        }
    }
}

/// Has leaves babble at `hub` while everyone listens, and then leave.
fn babble(hub: &Server, port: &Port) {
    let _listeners = ["ann", "bob"].map(|name| {
        let mut listener = user(hub, name);
        listener.send("SUB > 1\r\nSUB > a 2\r\n").sync();
        listener
    });
    let mut random = fastrand::Rng::with_seed(1);
    let mut leaves = [("p", "", false), ("q", "Q", false), ("r", "Q", false), ("s", "S", true)]
        .map(|(name, cluster, is_hub)| {
            Puppet::spoke(port, json!({"name": name, "cluster": cluster, "is_hub": is_hub}))
        });
    for _ in 0..10 {
        for leaf in &mut leaves {
            leaf.line.send(String::from_iter((0..100).map(|_| operation(&mut random))));
            leaf.sync();
        }
    }
}

fn expect_unharmed(hub: &Server, onlooker: &mut Connection) {
    let mut ann = user(hub, "ann");
    arrived(&mut ann, onlooker);
    eventually("their interest to go", || heard(hub).is_empty());
}

#[test]
fn noise_does_a_hub_with_jetstream_and_other_leaves_no_harm() {
    let port = Port::reserve();
    let accounts = ACCOUNTS.replace("A {", "A {\njetstream: enabled");
    let config = accounts + &accepting(&port, "") + "jetstream {domain: hub, store_dir: store}";
    let hub = named(MIDGE, "hub", &config);
    let spokes = [(Kind::NatsServer, "stock"), (MIDGE, "ours")]
        .map(|(kind, name)| named(kind, name, &dialling(format!("leaf:x@{port}"), "")));
    hub.expect_leaves(2);
    babble(&hub, &port);
    for spoke in &spokes {
        expect_unharmed(&hub, &mut spoke.client());
        assert!(!spoke.log().contains("connection closed"), "{}", spoke.log());
    }
}

/// A hub, a server of its cluster, and one of another.
fn super_cluster(port: &Port, peers: Kind, settings: &str) -> [Server; 3] {
    let [routes, gateways] = [(); 2].map(|()| Port::reserve());
    let (common, any) = (format!("{ACCOUNTS}{settings}\n"), "listen: '127.0.0.1:-1'");
    let hub =
        format!("cluster {{name: H, listen: {routes}}}\ngateway {{name: H, listen: {gateways}}}\n");
    let near = format!(
        "cluster {{name: H, {any}, routes: ['nats://{routes}']}}\ngateway {{name: H, {any}}}"
    );
    let far =
        format!("gateway {{name: F, {any}, gateways: [{{name: H, url: 'nats://{gateways}'}}]}}");
    let hub = named(MIDGE, "hub", &(common.clone() + &hub + &accepting(port, "")));
    let near = named(peers, "near", &(common.clone() + &near));
    let far = named(peers, "far", &(common + &far));
    for peer in [&near, &far] {
        settle(&mut user(&hub, "ann"), &mut user(peer, "ann"));
        settle(&mut user(peer, "ann"), &mut user(&hub, "ann"));
    }
    hub.expect_routes(4);
    [hub, near, far]
}

/// Runs `mischief` on a hub, whose routes and gateways must outlast it.
fn beside_other_links(settings: &str, mischief: impl Fn(&Server, &Port)) {
    for kind in BOTH {
        let port = Port::reserve();
        let [hub, near, far] = &super_cluster(&port, kind, settings);
        let _listeners = [near, far].map(|peer| {
            let mut listener = user(peer, "ann");
            settle(&mut user(hub, "ann"), listener.send("SUB * 1\r\n"));
            listener
        });
        let losses = || {
            ["Router", "Gateway"]
                .map(|it| hub.log().matches(&format!("{it} connection closed")).count())
        };
        let before = losses();
        mischief(hub, &port);
        for peer in [near, far] {
            expect_unharmed(hub, &mut user(peer, "ann"));
            arrived(&mut user(peer, "ann"), &mut user(hub, "ann"));
        }
        assert_eq!(losses(), before, "{}", hub.log());
    }
}

#[test]
fn noise_does_a_hubs_routes_and_gateways_no_harm() {
    beside_other_links("", babble);
}

#[test]
fn a_line_that_would_outgrow_the_next_link_is_not_passed_on() {
    beside_other_links("max_control_line: 1024", |_, port| {
        let mut leaf = Puppet::spoke(port, json!({"cluster": "C".repeat(100)}));
        let longest = "a".repeat(16 * KIB - 3);
        leaf.line.send(format!("LS+ {longest}\r\nLMSG {longest} 0\r\n\r\n"));
        leaf.sync();
    });
}
