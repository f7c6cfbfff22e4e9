//! Trusted proxies, as the pages show them.

use serde::Serialize;

use crate::auth::exchange::Grant;
use crate::options::Options;

#[derive(Clone, Debug, Serialize)]
pub struct Proxy {
    key: String,
}

#[derive(Serialize)]
pub struct Proxies {
    trusted: Vec<Proxy>,
}

impl Proxy {
    /// The one that a connection came through.
    pub fn of(grant: Option<&Grant>) -> Option<Self> {
        grant.filter(|it| !it.proxy.is_empty()).map(|it| Self { key: it.proxy.clone() })
    }
}

impl Proxies {
    pub fn of(options: &Options) -> Option<Self> {
        let keys = &options.security.proxies.trusted;
        let trusted = keys.iter().map(|key| Proxy { key: key.clone() }).collect();
        (!keys.is_empty()).then_some(Self { trusted })
    }
}
