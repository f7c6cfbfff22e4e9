//! `/accountz`: the accounts that are loaded, or all about one of them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::json::{Json, claims, finish, is_zero};
use super::subsz::SublistStats;
use super::{Failure, Observer};
use crate::accounts::spec::{
    Access, Destination, Export, Import, Kind, Latency, LocalSubject, ResponseType, Sampling,
};
use crate::auth::exchange::Dossier;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct AccountzOptions {
    pub account: String,
}

#[derive(Serialize)]
struct Accountz<'a> {
    server_id: &'a str,
    now: String,
    #[serde(skip_serializing_if = "is_zero")]
    system_account: Option<&'a str>,
    #[serde(skip_serializing_if = "is_zero")]
    accounts: Vec<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    account_detail: Option<Json>,
}

#[derive(Serialize)]
struct AccountInfo<'a> {
    account_name: &'a str,
    update_time: String,
    #[serde(skip_serializing_if = "is_zero")]
    is_system: bool,
    expired: bool,
    /// Every import works.
    complete: bool,
    jetstream_enabled: bool,
    leafnode_connections: usize,
    client_connections: usize,
    subscriptions: u64,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    mappings: BTreeMap<&'a str, Vec<ShownDestination<'a>>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    exports: Vec<ShownExport<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    imports: Vec<ShownImport<'a>>,
    #[serde(skip_serializing_if = "is_zero")]
    jwt: Option<&'a str>,
    #[serde(skip_serializing_if = "Value::is_null")]
    issuer_key: &'a Value,
    name_tag: &'a str,
    #[serde(skip_serializing_if = "Value::is_null")]
    tags: &'a Value,
    #[serde(skip_serializing_if = "Value::is_null")]
    decoded_jwt: &'a Value,
    #[serde(skip_serializing_if = "is_zero")]
    revoked_user: BTreeMap<&'a str, String>,
    sublist_stats: SublistStats,
}

#[derive(Serialize)]
struct ShownDestination<'a> {
    subject: &'a str,
    weight: u8,
    #[serde(skip_serializing_if = "is_zero")]
    cluster: Option<&'a str>,
}

#[derive(Serialize)]
struct ShownExport<'a> {
    subject: &'a str,
    #[serde(rename = "type")]
    kind: &'static str,
    #[serde(skip_serializing_if = "is_zero")]
    token_req: bool,
    #[serde(skip_serializing_if = "is_zero")]
    response_type: Option<&'static str>,
    #[serde(skip_serializing_if = "is_zero")]
    service_latency: Option<Value>,
    #[serde(skip_serializing_if = "is_zero")]
    approved_accounts: &'a [String],
    #[serde(skip_serializing_if = "is_zero")]
    revoked_activations: BTreeMap<&'a str, String>,
}

#[derive(Serialize)]
struct ShownImport<'a> {
    subject: &'a str,
    account: &'a str,
    /// A service's local subject, under its older name.
    #[serde(skip_serializing_if = "is_zero")]
    to: Option<String>,
    local_subject: String,
    #[serde(rename = "type")]
    kind: &'static str,
    invalid: bool,
    share: bool,
    /// It is set only on the way back for a request that is being timed, and those are not listed.
    tracking: bool,
}

impl Observer {
    pub fn accountz(&self, options: &AccountzOptions) -> Result<Json, Failure> {
        let current = self.current();
        let accounts = &current.policy.accounts;
        let mut page = Accountz {
            server_id: &current.identity.id,
            now: Timestamp::now().to_string(),
            system_account: accounts.system().and_then(|id| accounts.name_of(id)),
            accounts: Vec::new(),
            account_detail: None,
        };
        match options.account.as_str() {
            "" => page.accounts.extend(accounts.iter().map(|(_, account)| account.name.as_str())),
            name => page.account_detail = Some(self.account_info(name)?),
        }
        page.accounts.sort_unstable();
        Ok(finish(&page))
    }

    /// Asking loads no account.
    pub fn account_info(&self, name: &str) -> Result<Json, Failure> {
        let dossier = self.receive(&(self.site().dossier)(name))?;
        let accounts = &self.current().policy.accounts;
        let Some((Dossier { spec, imports_work, updated, jwt }, id)) =
            dossier.zip(accounts.find(name))
        else {
            return Err(format!("Account {name} does not exist").into());
        };
        let figures = self.census()?.remove(&id.index()).unwrap_or_default();
        let claims = jwt.as_deref().and_then(claims).unwrap_or_default();
        let revoked = claims["nats"]["revocations"].as_object().into_iter().flatten();
        let now = Timestamp::now().as_second();
        let mappings = spec.mappings.iter().map(|mapping| {
            (&*mapping.source, mapping.destinations.iter().map(ShownDestination::new).collect())
        });
        Ok(finish(&AccountInfo {
            account_name: name,
            update_time: updated.to_string(),
            is_system: accounts.system() == Some(id),
            expired: claims["exp"].as_i64().is_some_and(|expiry| expiry != 0 && expiry <= now),
            complete: !imports_work.contains(&false),
            jetstream_enabled: spec.jetstream.is_some(),
            leafnode_connections: self.leaf_counts()?.remove(&id).unwrap_or(0),
            client_connections: figures.connections,
            subscriptions: figures.subscriptions(),
            mappings: mappings.collect(),
            exports: spec.exports.iter().map(ShownExport::new).collect(),
            imports: spec.imports.iter().zip(&imports_work).map(ShownImport::new).collect(),
            jwt: jwt.as_deref(),
            issuer_key: &claims["iss"],
            name_tag: spec.shown_name(),
            tags: &claims["nats"]["tags"],
            decoded_jwt: &claims,
            revoked_user: revoked.filter_map(|(key, at)| revocation(key, at.as_i64()?)).collect(),
            sublist_stats: SublistStats::new(&figures),
        }))
    }
}

impl<'a> ShownDestination<'a> {
    fn new(Destination { subject, weight, cluster }: &'a Destination) -> Self {
        Self { subject, weight: *weight, cluster: cluster.as_deref() }
    }
}

impl<'a> ShownExport<'a> {
    fn new(export: &'a Export) -> Self {
        let service = export.service.as_ref();
        let latency = |Latency { sampling, subject }: &Latency| match sampling {
            Sampling::Percent(percent) => json!({ "sampling": percent, "results": subject }),
            Sampling::Headers => json!({ "sampling": "headers", "results": subject }),
        };
        let revoked = export.revocations.iter().filter_map(|(key, &at)| revocation(key, at));
        Self {
            subject: &export.subject,
            kind: if service.is_some() { "service" } else { "stream" },
            token_req: export.access == Access::Activation,
            response_type: service.map(|service| match service.response_type {
                ResponseType::Singleton => "Singleton",
                ResponseType::Stream => "Streamed",
                ResponseType::Chunked => "Chunked",
            }),
            service_latency: service.and_then(|service| service.latency.as_ref()).map(latency),
            approved_accounts: match &export.access {
                Access::Accounts(names) => names,
                Access::Public | Access::Activation => &[],
            },
            revoked_activations: revoked.collect(),
        }
    }
}

impl<'a> ShownImport<'a> {
    fn new((import, &works): (&'a Import, &bool)) -> Self {
        let Import { kind, account, subject, share, .. } = import;
        let local_subject = match &import.local {
            LocalSubject::Same => subject.clone(),
            LocalSubject::Prefixed(prefix) => format!("{}.{subject}", prefix.trim_end_matches('.')),
            LocalSubject::Renamed(local) => local.clone(),
        };
        Self {
            subject,
            account,
            to: (*kind == Kind::Service).then(|| local_subject.clone()),
            local_subject,
            kind: if *kind == Kind::Service { "service" } else { "stream" },
            invalid: !works,
            share: *share,
            tracking: false,
        }
    }
}

fn revocation(key: &str, unix_time: i64) -> Option<(&str, String)> {
    Some((key, Timestamp::from_second(unix_time).ok()?.to_string()))
}
