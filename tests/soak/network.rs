//! A network namespace for each server. Ours has the clients, and is the router between them all.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::cluster::SERVERS;
use crate::execute;

pub struct Network {
    ip: PathBuf,
    cuts: u32,
}

/// Rules that drop packets without a word to the sender. They share a priority.
pub struct Cut {
    priority: u32,
    rules: usize,
}

pub fn address(server: usize) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, server as u8, 2)
}

/// A command that runs in the server's namespace.
pub fn command_on(server: usize, program: &Path) -> Command {
    let mut command = Command::new("nsenter");
    command.arg(format!("--net=/run/netns/s{server}")).arg(program);
    command
}

impl Network {
    pub fn build(ip: PathBuf) -> Self {
        let routes = fs::read_to_string("/proc/net/fib_trie").unwrap();
        assert_eq!(routes, "", "this network is in use, so it is not the test's own");
        // It is where `ip` keeps the names of namespaces.
        execute(Command::new("mount").args(["-t", "tmpfs", "tmpfs", "/run"]));
        fs::write("/proc/sys/net/ipv4/ip_forward", "1").unwrap();
        let network = Self { ip, cuts: 0 };
        for server in 0..SERVERS {
            let (name, own) = (format!("s{server}"), address(server));
            let router = Ipv4Addr::from_bits(own.to_bits() - 1);
            network.ip(&format!("netns add {name}"));
            network.ip(&format!("link add name {name} up type veth peer name eth0 netns {name}"));
            network.ip(&format!("address add {router}/24 dev {name}"));
            for line in [
                "link set lo up".into(),
                "link set eth0 up".into(),
                format!("address add {own}/24 dev eth0"),
                format!("route add default via {router}"),
            ] {
                execute(command_on(server, &network.ip).args(line.split(' ')));
            }
        }
        network
    }

    /// Drops all that the first of each pair sends to the second, its acknowledgements too.
    pub fn cut(&mut self, pairs: &[[usize; 2]]) -> Cut {
        self.cuts += 1;
        for [from, to] in pairs.iter().map(|pair| pair.map(address)) {
            self.ip(&format!("rule add priority {} from {from} to {to} blackhole", self.cuts));
        }
        Cut { priority: self.cuts, rules: pairs.len() }
    }

    pub fn mend(&self, cut: Cut) {
        (0..cut.rules).for_each(|_| self.ip(&format!("rule delete priority {}", cut.priority)));
    }

    fn ip(&self, line: &str) {
        execute(Command::new(&self.ip).args(line.split(' ')));
    }
}
