//! Where the server listens, and what it tells others of that.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use super::entrances;
use crate::identity::{Addresses, Identity, host_and_port};
use crate::options::links::spec::Kind;
use crate::options::{Listen, Options};

/// The addresses that the links' listeners have, by [`Kind`].
pub type Bound = [Option<SocketAddr>; 3];

pub fn identity(
    id: String,
    options: &Options,
    entrances: &entrances::Bound,
    bound: &Bound,
) -> Identity {
    let interfaces = interfaces();
    let shown = |kind: Kind| {
        let (port, bound) = (options.links.port(kind)?, bound[kind as usize]?);
        Some(advertised(&port.listen, &port.advertise, bound.port()))
    };
    // With no interface to name, the wildcard at least serves peers on this machine.
    let first = |(host, port): (String, u16)| {
        host_and_port(reachable(&host, &interfaces).first().unwrap_or(&host), port)
    };
    let (host, port) =
        advertised(&options.listen, &options.client_advertise, entrances.client.port());
    let all = |(host, port): (String, u16)| {
        Vec::from_iter(reachable(&host, &interfaces).iter().map(|host| host_and_port(host, port)))
    };
    let [websocket_port, mqtt_port] =
        [entrances.websocket, entrances.mqtt].map(|bound| bound.map_or(0, |it| it.port()));
    let websocket = options.websocket.as_ref();
    let websocket = websocket.map(|it| advertised(&it.port.listen, &it.advertise, websocket_port));
    let addresses = Addresses {
        clients: all((host.clone(), port)),
        websockets: websocket.map(all).unwrap_or_default(),
        websocket_port,
        mqtt_port,
        leaves: shown(Kind::Leaf).map(first),
        gateways: shown(Kind::Gateway).map(first),
        routes: shown(Kind::Route),
        is_withdrawn: false,
    };
    let name = options.server_name.clone().unwrap_or_else(|| id.clone());
    Identity { id, name, host, port, addresses, sequence: Arc::default() }
}

/// Nobody can dial a wildcard, so it stands for each local address that it covers.
pub fn covered(bound: SocketAddr) -> Vec<SocketAddr> {
    covered_among(bound, &interfaces())
}

fn covered_among(bound: SocketAddr, interfaces: &[IpAddr]) -> Vec<SocketAddr> {
    if !bound.ip().is_unspecified() {
        return vec![bound];
    }
    let ips = interfaces.iter().filter(|ip| ip.is_ipv4() || bound.is_ipv6());
    ips.map(|ip| SocketAddr::new(*ip, bound.port())).collect()
}

fn interfaces() -> Vec<IpAddr> {
    match if_addrs::get_if_addrs() {
        Ok(found) if !found.is_empty() => found.iter().map(|interface| interface.ip()).collect(),
        // A sandbox may hide the interfaces.
        _ => vec![Ipv4Addr::LOCALHOST.into()],
    }
}

fn advertised(listen: &Listen, advertise: &Option<Listen>, bound_port: u16) -> (String, u16) {
    let Listen { host, port } = advertise.as_ref().unwrap_or(listen);
    (host.clone(), if *port == 0 { bound_port } else { *port })
}

/// The host, or for a wildcard each address that another machine could dial.
fn reachable(host: &str, interfaces: &[IpAddr]) -> Vec<String> {
    let host = host.trim_matches(['[', ']']);
    if !host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) {
        return vec![host.into()];
    }
    let is_link_local = |ip: &IpAddr| match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    let global = interfaces.iter().filter(|ip| !ip.is_loopback() && !is_link_local(ip));
    global.map(IpAddr::to_string).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_stands_for_the_local_addresses() {
        let local = ["127.0.0.1", "::1"].map(|ip| ip.parse().unwrap());
        for (bound, expected) in [
            ("192.0.2.1:7", "[192.0.2.1:7]"),
            ("0.0.0.0:7", "[127.0.0.1:7]"),
            ("[::]:7", "[127.0.0.1:7, [::1]:7]"),
        ] {
            assert_eq!(format!("{:?}", covered_among(bound.parse().unwrap(), &local)), expected);
        }
    }

    #[test]
    fn others_are_told_only_of_addresses_that_they_could_dial() {
        let local = ["127.0.0.1", "169.254.0.1", "192.0.2.1", "::1", "fe80::1", "2001:db8::1"];
        let local = local.map(|ip| ip.parse().unwrap());
        for wildcard in ["0.0.0.0", "::", "[::]"] {
            assert_eq!(reachable(wildcard, &local), ["192.0.2.1", "2001:db8::1"]);
        }
        assert_eq!(reachable("127.0.0.1", &local), ["127.0.0.1"]);
        assert_eq!(reachable("hub.example", &local), ["hub.example"]);
    }
}
