//! By which a request to all servers picks some.

use serde::Deserialize;

use crate::auth::exchange::Policy;
use crate::identity::Identity;

/// What is empty picks all.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    server_name: String,
    cluster: String,
    host: String,
    /// Those three must match whole, and not just in part.
    exact_match: bool,
    tags: Vec<String>,
    domain: String,
}

impl Filter {
    pub fn picks(&self, identity: &Identity, policy: &Policy) -> bool {
        let fits = |wanted: &str, own: &str| match self.exact_match {
            true => wanted.is_empty() || wanted == own,
            false => own.contains(wanted),
        };
        let has_tag = |tag: &String| {
            policy.options.tags.iter().any(|own| own.to_lowercase() == tag.trim().to_lowercase())
        };
        let domain = policy.options.jetstream.as_ref().map_or("", |settings| &settings.domain);
        fits(&self.server_name, &identity.name)
            && fits(&self.cluster, &policy.cluster)
            && fits(&self.host, &identity.host)
            && self.tags.iter().all(has_tag)
            && (self.domain.is_empty() || self.domain == domain)
    }
}
