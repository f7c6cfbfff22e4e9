//! What all links share: compression, TLS, liveness and limits. Leaf links stand for the three.

mod accounts;
mod compression;
mod peers;
mod secured;
mod slow;

use crate::support::links::{Port, settle, start};
use crate::support::{Connection, Kind, Relay, Server};

/// Framed and not packed, as by default, however long the round trip.
const STORED: &str = r#"compression: {mode: s2_auto, rtt_thresholds: ["1h"]}"#;

/// A hub, and a leaf that reaches it through a relay.
struct Linked {
    hub: Server,
    leaf: Server,
    relay: Relay,
    _port: Port,
}

/// What goes at the top of both files, in each one's `leafnodes`, and in the leaf's remote.
#[derive(Clone, Copy, Default)]
struct Settings<'a> {
    both: &'a str,
    hub: &'a str,
    leaf: &'a str,
    remote: &'a str,
}

impl Linked {
    /// Without waiting for the link.
    fn start(hub: Kind, leaf: Kind, settings: Settings) -> Self {
        let Settings { both, hub: hubs, leaf: leafs, remote } = settings;
        let port = Port::reserve();
        let hub = start(hub, &format!("{both}\nleafnodes {{listen: {port}\n{hubs}\n}}"));
        let relay = Relay::to(port.address);
        let remote = format!("{{url: \"nats://{relay}\"\n{remote}\n}}");
        let leaf = start(leaf, &format!("{both}\nleafnodes {{remotes: [{remote}]\n{leafs}\n}}"));
        Self { hub, leaf, relay, _port: port }
    }
}

/// A writer on one server, and a reader on the other whose subscription to `data` is known there.
fn across(from: &Server, to: &Server) -> (Connection, Connection) {
    let (mut writer, mut reader) = (from.client(), to.client());
    reader.send("SUB data 1\r\n");
    settle(&mut writer, &mut reader);
    (writer, reader)
}

/// Text that packs to about a third, and is never quite the same.
fn readings(seed: usize, size: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let mut text = String::new();
    while text.len() < size {
        text += &format!("{{\"site\":{},\"heat\":{}}},", random.u8(..20), random.u16(..500));
    }
    text.as_bytes()[..size].into()
}
