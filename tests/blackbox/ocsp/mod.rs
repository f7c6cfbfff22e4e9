//! Revocation by OCSP. Every certificate here names only a responder of the test's own.

mod peers;
mod responder;
mod stapling;

use std::sync::LazyLock;

use crate::support::pki::Certificate;
use crate::support::{Kind, Launch};

const MIDGE: Kind = Kind::Midge(2);
const BOTH: [Kind; 2] = [Kind::NatsServer, MIDGE];

static CA: LazyLock<Certificate> = LazyLock::new(|| Certificate::authority("Test CA"));

/// For the files that [`with_files`] writes. Its timeout suits a loaded machine.
fn block(settings: &str) -> String {
    format!(
        "tls {{cert_file: own.pem, key_file: own.key, ca_file: ca.pem, timeout: 100\n{settings}\n}}\n"
    )
}

fn launch(kind: Kind, own: &Certificate, config: &str) -> Launch {
    eprintln!("=== {kind:?}");
    with_files(Launch::of(kind), own).config(config).monitored()
}

fn with_files(launch: Launch, own: &Certificate) -> Launch {
    let launch = launch.file("own.pem", own.pem()).file("own.key", own.key.serialize_pem());
    launch.file("ca.pem", CA.pem())
}
