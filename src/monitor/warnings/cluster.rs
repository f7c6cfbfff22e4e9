//! Warnings about other servers, and the groups that this one shares with them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{About, Finding, spelled, streams};
use crate::jetstream::report::{ElectionReport, GroupReport};
use crate::monitor::picture::{Picture, Purpose};
use crate::options::links::spec::{Kind, Remote};

const ELECTIONS_WINDOW: Duration = Duration::from_secs(600);

pub fn missing_links(picture: &Picture) -> Vec<Finding> {
    let Picture { view, .. } = picture;
    let routes = (view.mesh.unreached.iter())
        .map(|url| (format!("The route to {url} is not connected"), about(url)));
    let clusters = view.gateways.clusters.iter().map(|cluster| &cluster.name);
    let gateways = (clusters.filter(|name| !view.gateways.is_linked_to(name)))
        .map(|name| (format!("The gateway to cluster '{name}' is not connected"), about(name)));
    routes.chain(gateways).chain(missing_hubs(picture)).collect()
}

/// A link may have moved to a URL that was learned, so they are counted by account and not matched.
fn missing_hubs(picture: &Picture) -> Vec<Finding> {
    let mut by_account = BTreeMap::<&str, Vec<&Remote>>::new();
    for remote in &picture.current.policy.options.links.leaves.remotes {
        if !remote.is_disabled {
            by_account.entry(&remote.account).or_default().push(remote);
        }
    }
    let dialled = picture.links.iter().filter(|(kind, it)| *kind == Kind::Leaf && it.was_dialled);
    let dialled: Vec<_> = dialled.map(|(_, link)| link.account.as_str()).collect();
    let missing = by_account.into_iter().filter_map(|(account, remotes)| {
        let linked = dialled.iter().filter(|it| **it == account).count();
        let urls = remotes.iter().filter_map(|remote| remote.urls.first());
        let urls = Vec::from_iter(urls.map(ToString::to_string)).join(", ");
        let summary = match remotes.len() {
            wanted if linked >= wanted => return None,
            1 => format!("The leaf link of account '{account}' to {urls} is not connected"),
            wanted => {
                format!("Account '{account}' has {linked} of its {wanted} leaf links: {urls}")
            }
        };
        Some((summary, About { account: Some(account.into()), ..about(&urls) }))
    });
    missing.collect()
}

pub fn offline_peers(picture: &Picture) -> Vec<Finding> {
    let groups = picture.jetstream.metadata.iter().chain(&picture.jetstream.groups);
    let peers = groups.flat_map(|group| &group.info.replicas).filter(|peer| peer.offline);
    let names: BTreeSet<_> = peers.map(|peer| &peer.name).collect();
    let warn = |name: &String| (format!("JetStream peer '{name}' is offline"), about(name));
    names.into_iter().map(warn).collect()
}

pub fn frequent_elections(picture: &Picture) -> Vec<Finding> {
    let judge = |(purpose, group): (Purpose, &GroupReport)| {
        let within = group.elections.latest_within.filter(|&it| it <= ELECTIONS_WINDOW)?;
        let (who, about) = match purpose {
            Purpose::Metadata => ("The cluster's metadata".into(), About::default()),
            Purpose::Stream(it) => {
                (format!("Stream '{} > {}'", it.account, it.name), streams::about(it, None))
            }
            Purpose::Consumer(of, it) => (
                format!("Consumer '{} > {} > {}'", of.account, of.name, it.name),
                streams::about(of, Some(it)),
            ),
        };
        let (count, within) = (ElectionReport::LATEST, spelled(within));
        Some((format!("{who} has had {count} elections in the last {within}"), about))
    };
    picture.groups().into_iter().filter_map(judge).collect()
}

fn about(peer: &str) -> About {
    About { peer: Some(peer.into()), ..About::default() }
}
