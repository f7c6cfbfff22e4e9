//! The manual's examples.

use super::*;

#[test]
fn every_example_starts_both_servers() {
    let page = include_str!("../../../docs/security/tls.md");
    let examples: Vec<_> = page.split("```conf").skip(1).collect();
    assert!(!examples.is_empty());
    for example in examples {
        for kind in BOTH {
            let launch = launch(kind, example.split("```").next().unwrap());
            let server = with_pair(with_pair(launch, "east", &SERVER), "west", &SERVER).start();
            let info = server.dial().info;
            assert!(info["tls_required"] == true || info["tls_available"] == true, "{info}");
        }
    }
}
