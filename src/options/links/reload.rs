//! What a reload may change of links, and what it has changed.

use crate::options::links::spec::{Cluster, Gateways, Kind, Leaves, LinkOptions, Remote};

/// Names each change that takes a restart.
pub(in crate::options) fn refused(old: &LinkOptions, new: &LinkOptions) -> Vec<&'static str> {
    let moved = |kind| old.port(kind).map(|it| &it.listen) != new.port(kind).map(|it| &it.listen);
    let advertised = |links: &LinkOptions, kind| links.port(kind)?.advertise.clone();
    let readvertised = |kind| advertised(old, kind) != advertised(new, kind);
    // Every field is named, so that a new one cannot be left undecided.
    #[rustfmt::skip]
    let Leaves {
        advertises, isolates,
        port: _, min_version: _, compression: _, remotes: _, reconnect: _, patience: _,
    } = &old.leaves;
    let mut fixed = vec![
        ("the cluster address", moved(Kind::Route)),
        ("the leafnodes address", moved(Kind::Leaf)),
        ("leafnodes advertise", readvertised(Kind::Leaf)),
        ("leafnodes no_advertise", *advertises != new.leaves.advertises),
        ("leafnodes isolate_leafnode_interest", *isolates != new.leaves.isolates),
        ("default_js_domain", old.default_js_domain != new.default_js_domain),
        ("the gateway address", moved(Kind::Gateway)),
    ];
    if let (Some(old), Some(new)) = (&old.gateway, &new.gateway) {
        let Gateways { name, login, remotes, rejects_unknown, retries, port: _, patience: _ } = old;
        let mut pairs = remotes.iter().zip(&new.remotes);
        let are_same = remotes.len() == new.remotes.len()
            && pairs.all(|(old, new)| old.name == new.name && old.urls == new.urls);
        fixed.extend([
            ("gateway name", *name != new.name),
            ("gateway advertise", readvertised(Kind::Gateway)),
            ("gateway authorization", *login != new.login),
            ("gateway gateways", !are_same),
            ("gateway reject_unknown_cluster", *rejects_unknown != new.rejects_unknown),
            ("gateway connect_retries or connect_backoff", *retries != new.retries),
        ]);
    }
    fixed.iter().filter(|it| it.1).map(|(name, _)| *name).collect()
}

/// For the log.
pub(in crate::options) fn changes(old: &LinkOptions, new: &LinkOptions) -> Vec<String> {
    let routes = |links: &LinkOptions| links.cluster.as_ref().map(|it| it.routes.clone());
    let cluster = |links: &LinkOptions| {
        let settings = links.cluster.clone().map(|it| Cluster { routes: Vec::new(), ..it });
        (settings, links.cluster_name.clone())
    };
    let leaves = |links: &LinkOptions| Leaves { remotes: Vec::new(), ..links.leaves.clone() };
    let has_leaves = new.leaves.port.is_some() || !old.leaves.remotes.is_empty();
    let (connects, reconnects) = (new.connect_error_reports, new.reconnect_error_reports);
    let settings = [
        ("cluster".into(), cluster(old) != cluster(new)),
        ("cluster routes".into(), routes(old) != routes(new)),
        ("gateway".into(), old.gateway != new.gateway),
        ("LeafNode".into(), has_leaves && leaves(old) != leaves(new)),
        (format!("connect_error_reports = {connects}"), old.connect_error_reports != connects),
        (
            format!("reconnect_error_reports = {reconnects}"),
            old.reconnect_error_reports != reconnects,
        ),
    ];
    let (old, new) = (&old.leaves.remotes, &new.leaves.remotes);
    let removed = old.iter().filter(|remote| !new.iter().any(|it| it.is_same(remote)));
    let others = new.iter().filter_map(|remote| match old.iter().find(|it| it.is_same(remote)) {
        None => Some(line(remote, "added")),
        Some(before) => (before != remote).then(|| line(remote, "changed")),
    });
    let settings = settings.into_iter().filter(|it| it.1).map(|(line, _)| line);
    settings.chain(removed.map(|remote| line(remote, "removed"))).chain(others).collect()
}

fn line(remote: &Remote, fate: &str) -> String {
    let urls: Vec<_> = remote.urls.iter().map(ToString::to_string).collect();
    format!("LeafNode Remote urls={urls:?}, account={:?} {fate}", remote.account)
}
