//! Which servers there are, and whom each one dials.

use fastrand::Rng;

use crate::options::links::spec::Kind;

pub const COUNT: usize = LAYOUTS.len();

/// A server's cluster, whether that has gateways, and the servers that it is a leaf of.
type Place = (Option<&'static str>, bool, &'static [usize]);

const LONE: Place = (None, false, &[]);
const A: Place = (Some("A"), false, &[]);
const fn abroad(cluster: &'static str) -> Place {
    (Some(cluster), true, &[])
}
const fn leaf(hubs: &'static [usize]) -> Place {
    (None, false, hubs)
}
const fn spoke(hubs: &'static [usize]) -> Place {
    (Some("S"), false, hubs)
}

const LAYOUTS: [&[Place]; 8] = [
    &[LONE, leaf(&[0]), leaf(&[0]), leaf(&[0])],
    &[LONE, leaf(&[0]), leaf(&[1]), leaf(&[2])],
    &[A, A, A],
    &[A, A, leaf(&[0]), leaf(&[1]), leaf(&[0, 1])],
    &[A, A, spoke(&[0]), spoke(&[0, 1]), leaf(&[2])],
    &[abroad("A"), abroad("B"), abroad("C")],
    &[abroad("A"), abroad("A"), abroad("B"), abroad("B")],
    &[abroad("A"), abroad("A"), abroad("B"), leaf(&[1]), leaf(&[2])],
];

pub fn host(server: usize) -> String {
    format!("127.0.0.{}", server + 1)
}

pub fn port(kind: Kind) -> u16 {
    match kind {
        Kind::Route => 6222,
        Kind::Gateway => 7222,
        Kind::Leaf => 7422,
    }
}

/// A config file for each server. Most peers have to be learned of.
pub fn configs(layout: usize, compresses: bool, random: &mut Rng) -> Vec<String> {
    let places = LAYOUTS[layout];
    let pool_size = random.choice([-1, 1, 3]).unwrap();
    let lanes = random.choice(["false", "1", "100"]).unwrap();
    let mut config = |server, &(cluster, has_gateways, hubs): &Place| {
        let at = |server, kind| format!("{}:{}", host(server), port(kind));
        let url = |server, kind| format!("'nats://{}'", at(server, kind));
        let mode = random.choice(["off", "s2_auto", "s2_fast"]).filter(|_| compresses);
        let mode = format!("compression: '{}'", mode.unwrap_or("off"));
        let urls: Vec<_> = hubs.iter().map(|&hub| url(hub, Kind::Leaf)).collect();
        let remote = format!("{{urls: [{}], {mode}}}", urls.join(","));
        let remote = if hubs.is_empty() { "" } else { &remote };
        let mut text = format!(
            "server_name: s{server}, ping_interval: '1s', accounts {{S {{}}}}, system_account: S\n\
             leafnodes {{listen: '{}', {mode}, remotes: [{remote}]}}\n",
            at(server, Kind::Leaf)
        );
        let Some(name) = cluster else { return text };
        let seed = places.iter().position(|place| place.0 == cluster).unwrap();
        text += &format!(
            "cluster {{name: {name}, listen: '{}', routes: [{}], pool_size: {pool_size}, {mode}, \
             connect_retries: 100, lanes: {lanes}}}\n",
            at(server, Kind::Route),
            url(seed, Kind::Route),
        );
        if has_gateways {
            text += &format!(
                "gateway {{name: {name}, listen: '{}', connect_retries: 100, \
                 gateways: [{{name: A, url: {}}}]}}\n",
                at(server, Kind::Gateway),
                url(0, Kind::Gateway),
            );
        }
        text
    };
    places.iter().enumerate().map(|(server, place)| config(server, place)).collect()
}
