//! The `mqtt` section of `/varz`.

use serde_json::{Value, json};

use super::varz::seconds;
use crate::options::{MqttOptions, TlsOptions};

/// What was not given is left out. `port` is the one that was bound.
pub fn section(options: Option<&MqttOptions>, port: u16) -> Value {
    let Some(options) = options else { return json!({}) };
    let tls = options.port.tls.as_ref();
    let fields = [
        ("host", json!(options.port.listen.host)),
        ("port", json!(port)),
        ("no_auth_user", json!(options.port.no_auth_user)),
        ("auth_timeout", json!(options.port.auth_timeout.map(seconds))),
        ("tls_map", json!(tls.is_some_and(|tls| tls.map_users))),
        ("tls_ocsp_peer_verify", json!(tls.is_some_and(TlsOptions::verifies_peers_by_ocsp))),
        ("tls_timeout", json!(tls.map(|tls| seconds(tls.timeout)))),
        ("tls_pinned_certs", json!(tls.map(TlsOptions::pins))),
        ("js_domain", json!(options.js_domain)),
        ("ack_wait", json!(options.ack_wait.as_nanos() as u64)),
        ("max_ack_pending", json!(options.max_ack_pending)),
        ("tls_cert_not_after", json!(tls.and_then(TlsOptions::not_after).map(|it| it.to_string()))),
    ];
    let blanks = [json!(null), json!(false), json!(0), json!(""), json!([])];
    fields.into_iter().filter(|(_, value)| !blanks.contains(value)).collect()
}
