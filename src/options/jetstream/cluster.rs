//! Whether JetStream is shared with other servers, which follows from the links.

use crate::access::spec::SystemAccount;
use crate::accounts::SYSTEM_NAME;
use crate::options::Options;
use crate::options::error::{Problem, Report};

/// `options` has its links. `will_extend` is the `extension_hint`.
pub(in crate::options) fn settle(
    options: &mut Options,
    will_extend: Option<bool>,
    report: &mut Report,
) {
    let system = system_name(options);
    let links = &options.links;
    let has_hub = links.leaves.remotes.iter().any(|it| Some(&*it.account) == system && !it.is_hub);
    let is_routed = links.cluster.is_some() || links.gateway.is_some();
    let is_on = is_routed || has_hub && will_extend == Some(true);
    let lacks = if options.server_name.is_none() {
        Some("`server_name` to be set")
    } else if is_routed && links.cluster_name.is_none() {
        Some("`cluster.name` to be set")
    } else {
        system.is_none().then_some("a system account")
    };
    let Some(settings) = options.jetstream.as_mut().filter(|_| is_on) else { return };
    if let Some(lack) = lacks {
        report.bar_start(Problem::new(None, format!("jetstream cluster requires {lack}")));
    }
    settings.cluster.is_on = true;
    settings.cluster.may_extend = has_hub && will_extend != Some(false);
}

pub(super) fn system_name(options: &Options) -> Option<&str> {
    match &options.security.system_account {
        SystemAccount::Default => Some(SYSTEM_NAME),
        SystemAccount::Named(name) => Some(name),
        SystemAccount::None => None,
    }
}
