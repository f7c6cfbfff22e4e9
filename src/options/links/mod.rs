//! The blocks for links to other servers, and what must agree between them.

mod cluster;
mod compression;
mod gateway;
mod leaves;
mod port;
mod proxy;
pub(super) mod reload;
mod remotes;
pub mod spec;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use midge_conf::Position;

use self::cluster::ClusterDraft;
pub(super) use self::cluster::ClusterFlag;
use self::gateway::GatewayDraft;
use self::leaves::LeavesDraft;
pub(super) use self::port::retries;
use super::draft::Draft;
use super::error::{Problem, Report};
use super::limits::I32_MAX;
use super::reader::{Field, Key, key, set, unless_zero};
use super::{Options, jetstream};
use crate::access::spec::{Security, SystemAccount};
use crate::accounts::{GLOBAL_NAME, SYSTEM_NAME};
use crate::options::links::spec::{LinkOptions, Url};

/// Of the top level.
pub(super) const KEYS: &[Key<Draft>] = &[
    key(&["cluster"], |d, f| d.links.cluster.read(f)),
    key(&["gateway"], |d, f| d.links.gateway.read(f)),
    key(&["leafnodes", "leaf"], leaves::read),
    key(&["connect_error_reports"], |d, f| set(&mut d.links.connect_error_reports, count(f)?)),
    key(&["reconnect_error_reports"], |d, f| set(&mut d.links.reconnect_error_reports, count(f)?)),
    key(&["default_js_domain"], |d, f| {
        for (account, entry) in f.expect_map()?.iter() {
            let domain = f.part(&entry.value, |part| {
                part.expect_string()?;
                part.string_as(jetstream::domain).map_err(Problem::for_start)
            });
            let found = domain.map(|it| (account.to_owned(), (it, entry.key_position.clone())));
            d.links.default_js_domain.extend(found);
        }
        Ok(())
    }),
];

#[derive(Default)]
pub(super) struct LinksDraft {
    cluster: ClusterDraft,
    gateway: GatewayDraft,
    leaves: LeavesDraft,
    connect_error_reports: Option<u32>,
    reconnect_error_reports: Option<u32>,
    default_js_domain: BTreeMap<String, (String, Position)>,
}

impl LinksDraft {
    pub fn apply(&mut self, flag: ClusterFlag) {
        self.cluster.apply(flag);
    }

    /// `options` has all but its links and its TLS.
    pub fn finish(mut self, options: &Options, report: &mut Report) -> LinkOptions {
        let at_gateway = self.gateway.position.clone();
        let gateway = self.gateway.finish(options);
        if let Some(gateway) = &gateway
            && *self.cluster.name.get_or_insert_with(|| gateway.name.clone()) != gateway.name
        {
            let message = "cluster name conflicts between cluster and gateway definitions";
            report.bar_start(Problem::new(at_gateway.as_ref(), message));
        }
        let cluster_name = self.cluster.name.clone();
        let cluster = self.cluster.finish(options, report);
        let leaves = self.leaves.finish(options, report);

        let security = &options.security;
        let names_system_account = security.operators.is_some()
            || matches!(security.system_account, SystemAccount::Named(_));
        if leaves.port.is_some() && gateway.is_some() && !names_system_account {
            let message = "leaf nodes and gateways (both being defined) require a system account \
                           to also be configured";
            report.bar_start(Problem::new(at_gateway.as_ref(), message));
        }
        for (account, (domain, position)) in &self.default_js_domain {
            if let Err(complaint) = check_default_domain(account, domain, security) {
                report.bar_start(Problem::new(position, format!("default_js_domain {complaint}")));
            }
        }

        let default = LinkOptions::default();
        LinkOptions {
            cluster_name,
            cluster,
            gateway,
            leaves,
            connect_error_reports: (self.connect_error_reports)
                .unwrap_or(default.connect_error_reports),
            reconnect_error_reports: (self.reconnect_error_reports)
                .unwrap_or(default.reconnect_error_reports),
            default_js_domain: (self.default_js_domain.into_iter())
                .map(|(account, (domain, _))| (account, domain))
                .collect(),
        }
    }
}

fn check_default_domain(account: &str, domain: &str, security: &Security) -> Result<(), String> {
    let system = match &security.system_account {
        SystemAccount::Named(name) => name,
        _ => SYSTEM_NAME,
    };
    let has_jetstream =
        security.accounts.iter().any(|it| it.name == account && it.jetstream.is_some());
    if account == system {
        Err(format!("cannot name the system account, {account:?}"))
    } else if has_jetstream && !domain.is_empty() {
        Err(format!("names account {account:?}, which has JetStream of its own"))
    } else {
        check_account(account, security)
    }
}

/// Whether the account can exist. An operator's are not known until they are used.
fn check_account(name: &str, security: &Security) -> Result<(), String> {
    if security.operators.is_some() {
        // What stands in place of a public key may be a seed.
        let is_key = name.starts_with('A') && nkeys::from_public_key(name).is_ok();
        return is_key.then_some(()).ok_or("needs an account's public key in operator mode".into());
    }
    let exists = name == GLOBAL_NAME
        || (name == SYSTEM_NAME && security.system_account == SystemAccount::Default)
        || security.accounts.iter().any(|account| account.name == name);
    exists.then_some(()).ok_or_else(|| format!("names account {name:?}, which is not defined"))
}

/// Zero stands for the default.
fn count(field: &Field) -> Result<Option<u32>, Problem> {
    field.integer_in(0..=I32_MAX).map(unless_zero)
}

/// One URL, or an array.
fn urls(field: &mut Field, default_port: u16) -> Vec<Url> {
    urls_by(field, |text| Url::parse(text, default_port))
}

fn urls_by(field: &mut Field, parse: impl Fn(&str) -> Result<Url, String>) -> Vec<Url> {
    let mut distinct = Vec::new();
    field.items(|item| {
        let url = item.string_as(&parse)?;
        if !Url::has_escaped_login(item.expect_string()?) {
            item.warn(format!("should have the credentials for {url} percent-encoded"));
        }
        match distinct.contains(&url) {
            true => item.warn(format!("has a duplicate entry for {url}")),
            false => distinct.push(url),
        }
        Ok(())
    });
    distinct
}
