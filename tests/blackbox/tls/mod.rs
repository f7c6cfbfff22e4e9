//! TLS on the client and monitoring ports.

mod authorities;
mod files;
mod https;
mod manual;
mod mapping;
mod negotiation;
mod opening;
mod reload;
mod traffic;
mod verification;

use std::sync::LazyLock;

use crate::support::pki::Certificate;
use crate::support::tls::Dialler;
use crate::support::{Kind, Launch, Server};

const BOTH: [Kind; 2] = [Kind::NatsServer, MIDGE];
const MIDGE: Kind = Kind::Midge(3);

static CA: LazyLock<Certificate> = LazyLock::new(|| Certificate::authority("Test CA"));
static SERVER: LazyLock<Certificate> = LazyLock::new(|| CA.server("localhost"));

/// A `tls` block for the files that [`launch`] writes. Its timeout suits a loaded machine.
fn block(settings: &str) -> String {
    let timeout = if settings.contains("timeout") { "" } else { "timeout: 100" };
    format!("tls {{ cert_file: server.pem, key_file: server.key\n{timeout}\n{settings}\n}}\n")
}

const VERIFY: &str = "verify: true, ca_file: ca.pem";

fn with_pair(launch: Launch, name: &str, certificate: &Certificate) -> Launch {
    let launch = launch.file(&format!("{name}.pem"), certificate.pem());
    launch.file(&format!("{name}.key"), certificate.key.serialize_pem())
}

fn launch(kind: Kind, config: &str) -> Launch {
    eprintln!("=== {kind:?}");
    with_pair(Launch::of(kind), "server", &SERVER).file("ca.pem", CA.pem()).config(config)
}

fn on_both(config: &str, test: impl Fn(&mut Server)) {
    for kind in BOTH {
        let mut server = launch(kind, config).monitored().start();
        test(&mut server);
        assert_eq!(server.process.exit_status(), None, "the server has died");
    }
}

fn dialler() -> Dialler {
    Dialler::trusting(&CA)
}

fn in_each_version() -> [Dialler; 2] {
    [&rustls::version::TLS12, &rustls::version::TLS13].map(|version| dialler().version(version))
}
