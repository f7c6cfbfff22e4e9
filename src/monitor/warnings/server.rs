//! Warnings about clients, shards and the process.

use std::cmp::Reverse;

use super::{About, Finding, Subject, counted};
use crate::client::report::ShardReport;
use crate::monitor::descriptors::Descriptors;
use crate::monitor::picture::{Picture, client_name, kind_name, lag_bytes, peer_name};

const SUBJECTS_MAX: usize = 16;
const DESCRIPTORS_SHARE_MAX: f64 = 0.8;
const HOT_LOAD: f64 = 0.8;

pub fn no_interest(picture: &Picture) -> Vec<Finding> {
    let mut samples: Vec<_> = picture.unheard.iter().flat_map(|shard| &shard.subjects).collect();
    samples.sort_by_key(|(_, _, age)| *age);
    let mut subjects = Vec::new();
    for (account, subject, _) in samples {
        let account = picture.account_name(Some(*account));
        let subject = Subject { account: account.into(), subject: subject.clone() };
        if subjects.len() < SUBJECTS_MAX && !subjects.contains(&subject) {
            subjects.push(subject);
        }
    }
    if subjects.is_empty() {
        return Vec::new();
    }
    // By name, so that a list that is watched holds still.
    subjects.sort_by(|a, b| (&a.account, &a.subject).cmp(&(&b.account, &b.subject)));
    let messages = counted(picture.unheard.iter().map(|shard| shard.in_spell).sum(), "message");
    let summary = format!("{messages} reached no subscriber and no stream");
    vec![(summary, About { subjects, ..About::default() })]
}

/// Clients and links, the fullest first.
pub fn laggards(picture: &Picture) -> Vec<Finding> {
    let about = |cid, shard, account: &str| About {
        cid: Some(cid),
        shard: Some(shard),
        account: (!account.is_empty()).then(|| account.into()),
        ..About::default()
    };
    let clients = picture.laggards.iter().map(|it| {
        let who = match client_name(it) {
            "" => format!("Client {} at {}", it.cid, it.address),
            name => format!("Client {} '{name}' at {}", it.cid, it.address),
        };
        (it.pending_bytes, who, about(it.cid, it.shard, picture.account_name(it.account())))
    });
    let links = picture.links.iter().filter(|it| it.1.pending_bytes > lag_bytes(picture.limits()));
    let links = links.map(|(kind, it)| {
        let who = format!("The {} link to '{}'", kind_name(*kind), peer_name(it));
        let peer = Some(peer_name(it).into());
        (it.pending_bytes, who, About { peer, ..about(it.cid, it.shard, &it.account) })
    });
    let mut all: Vec<_> = clients.chain(links).collect();
    all.sort_by_key(|(pending, ..)| Reverse(*pending));
    let warn = |(pending, who, about): (usize, String, About)| {
        let share = percent(pending as f64 / picture.limits().max_pending as f64);
        (format!("{who} has {share} of max_pending waiting to be read"), about)
    };
    all.into_iter().map(warn).collect()
}

pub fn low_descriptors(descriptors: Option<Descriptors>) -> Vec<Finding> {
    let low = descriptors.filter(|it| it.open as f64 >= it.limit as f64 * DESCRIPTORS_SHARE_MAX);
    Vec::from_iter(low.map(|Descriptors { open, limit }| {
        (format!("{open} of {limit} file descriptors are open"), About::default())
    }))
}

/// A server that is busy all over is not one to rebalance.
pub fn hot_shards(shards: &[ShardReport]) -> Vec<Finding> {
    let total: f64 = shards.iter().map(|shard| shard.sustained_load).sum();
    let judge = |&ShardReport { id, sustained_load: load, .. }: &ShardReport| {
        let others = (shards.len() > 1).then(|| (total - load) / (shards.len() - 1) as f64)?;
        (load >= HOT_LOAD && others <= load / 2.0).then(|| {
            let (load, others) = (percent(load), percent(others));
            let summary = format!("Shard {id} is {load} busy, and the others {others} on average");
            (summary, About { shard: Some(id), ..About::default() })
        })
    };
    shards.iter().filter_map(judge).collect()
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shard_is_hot_only_if_it_is_busy_and_the_others_are_not() {
        for (loads, expected) in [
            (&[1.0][..], &[][..]),
            (&[0.79, 0.0], &[]),
            (&[0.1, 0.8], &[1]),
            (&[1.0, 0.6], &[]),
            (&[0.9, 0.9, 0.9], &[]),
            (&[1.0, 0.1, 0.9, 0.1], &[0, 2]),
        ] {
            let shard =
                |(id, &sustained_load)| ShardReport { id, sustained_load, ..Default::default() };
            let findings = hot_shards(&Vec::from_iter(loads.iter().enumerate().map(shard)));
            let hot: Vec<usize> = findings.iter().filter_map(|(_, about)| about.shard).collect();
            assert_eq!(hot, expected, "{loads:?}");
        }
    }
}
