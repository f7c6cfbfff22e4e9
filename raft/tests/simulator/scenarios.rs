//! One thing at a time, and how long it takes by the simulated clock.

use std::time::Duration;

use midge_raft::*;

use crate::cluster::Cluster;
use crate::history::History;
use crate::seeds;

const SECOND: Duration = Duration::from_secs(1);
const SMALL: Limits = Limits {
    entry: 1 << 10,
    unapplied: 16 << 10,
    unapplied_total: 32 << 10,
    retained_total: 4 << 10,
    batch: 4 << 10,
    part: 512,
    catch_up_per_second: 2 << 10,
};

/// Each group is on the first `replicas` servers, which take turns to lead.
fn rested(seed: u64, servers: u64, replicas: usize, groups: usize) -> Cluster {
    let mut cluster = Cluster::new(seed, servers, SMALL, 3);
    for group in 0..groups {
        cluster.create(&Vec::from_iter((0..replicas).map(|at| (at + group) % replicas)), replicas);
    }
    rest(&mut cluster);
    cluster
}

/// Three replicas on three servers, led by the first.
fn one_group() -> (Cluster, GroupId) {
    let cluster = rested(1, 3, 3, 1);
    assert_eq!(cluster.leaders(GroupId(0)), [0]);
    (cluster, GroupId(0))
}

fn rest(cluster: &mut Cluster) -> Duration {
    let took = cluster.run_until(|it| it.world.groups.keys().all(|group| it.is_at_rest(*group)));
    assert_eq!(cluster.world.violation, None);
    took.expect("it comes to rest")
}

fn fill(cluster: &mut Cluster, group: GroupId, count: usize) {
    for _ in 0..count {
        cluster.propose(cluster.leaders(group)[0], group, 8).unwrap();
        cluster.run_for(SECOND / 1000);
    }
    cluster.run_for(SECOND / 10);
}

fn acks(cluster: &Cluster, group: GroupId) -> usize {
    cluster.world.groups[&group].acknowledged.len()
}

fn terms(cluster: &Cluster) -> usize {
    cluster.world.groups.values().map(|history| history.leaders.len()).sum()
}

/// Until every group has acknowledged a write on a server other than the first.
fn time_without_acks(cluster: &mut Cluster) -> Duration {
    let before: Vec<_> = cluster.world.groups.keys().map(|it| (*it, acks(cluster, *it))).collect();
    let took = cluster.run_until(|cluster| {
        let stuck: Vec<_> = before.iter().filter(|it| acks(cluster, it.0) == it.1).collect();
        for (group, _) in &stuck {
            for at in cluster.leaders(*group).into_iter().filter(|at| *at > 0) {
                _ = cluster.propose(at, *group, 8);
            }
        }
        stuck.is_empty()
    });
    took.expect("they fail over")
}

#[test]
fn acks_resume_within_a_second_of_a_kill_and_four_of_a_freeze() {
    for seed in seeds(8) {
        let (count, is_killed, is_busy) = (3 + seed % 2 * 2, seed & 2 == 0, seed & 4 == 0);
        let mut cluster = rested(seed, count, count as usize, 30);
        if is_busy {
            // The voter whose turn is first then lacks an entry.
            cluster.world.network.cuts.insert((ServerId(0), ServerId(1)));
            (0..30).for_each(|group| _ = cluster.propose(0, GroupId(group), 8));
            cluster.run_for(SECOND / 50);
        }
        if is_killed {
            cluster.kill(0);
        } else {
            cluster.servers[0].paused_until = Duration::MAX;
        }
        let took = time_without_acks(&mut cluster);
        assert!(took <= if is_killed { SECOND } else { 4 * SECOND }, "seed {seed}: {took:?}");
    }
}

#[test]
fn a_leader_that_cannot_hear_or_cannot_write_makes_way() {
    let faults: [fn(&mut Cluster); 3] = [
        |it| it.world.network.cuts.extend([1, 2].map(|from| (ServerId(from), ServerId(0)))),
        |it| it.servers[0].disk_failures = 1.0,
        |it| it.servers[0].disk_delay = 1000 * SECOND,
    ];
    for fault in faults {
        let (mut cluster, group) = one_group();
        fault(&mut cluster);
        cluster.propose(0, group, 8).unwrap();
        assert!(time_without_acks(&mut cluster) < 7 * SECOND);
    }
}

#[test]
fn idle_groups_cost_next_to_no_traffic() {
    let mut cluster = rested(1, 3, 3, 300);
    for is_one_down in [false, true] {
        if is_one_down {
            cluster.kill(2);
            cluster.run_for(5 * SECOND);
        }
        let (before, elected) = (cluster.world.network.bytes, terms(&cluster));
        cluster.run_for(60 * SECOND);
        let bytes = [0, 1, 2].map(|lane| cluster.world.network.bytes[lane] - before[lane]);
        // A group that is awake sends 50,000 bytes a minute.
        assert!(bytes[0] / 300 < 1500 && bytes[1..] == [0, 0], "{bytes:?}");
        assert_eq!(terms(&cluster), elected);
    }
}

#[test]
fn the_entries_of_many_groups_share_a_batch() {
    let mut cluster = Cluster::new(1, 3, Limits::default(), 1);
    let groups: Vec<_> = (0..100).map(|_| cluster.create(&[0, 1, 2], 3)).collect();
    rest(&mut cluster);
    let before = cluster.world.network.batches[Lane::Entries as usize];
    groups.iter().for_each(|group| _ = cluster.propose(0, *group, 100).unwrap());
    rest(&mut cluster);
    assert_eq!(cluster.world.network.batches[Lane::Entries as usize] - before, 2);
}

#[test]
fn nobody_is_elected_because_servers_stall_or_are_slow() {
    let mut cluster = rested(1, 3, 3, 12);
    let elected = terms(&cluster);
    // All at once, as on one machine; and then each for more than a second at a time.
    cluster.servers.iter_mut().for_each(|it| it.paused_until = cluster.world.now + 30 * SECOND);
    cluster.run_for(31 * SECOND);
    for round in 0..600 {
        let (group, now) = (GroupId(round % 6), cluster.world.now);
        _ = cluster.propose(cluster.leaders(group)[0], group, 8);
        cluster.run_for(SECOND / 10);
        for server in cluster.servers.iter_mut().filter(|server| server.paused_until <= now) {
            server.paused_until = now + Duration::from_millis(cluster.world.random.u64(..1600));
        }
    }
    rest(&mut cluster);
    assert_eq!(terms(&cluster), elected);
}

#[test]
fn a_follower_that_was_cut_off_or_restarted_deposes_nobody() {
    let (mut cluster, group) = one_group();
    cluster.isolate(1);
    cluster.run_for(20 * SECOND);
    cluster.world.network.cuts.clear();
    assert!(rest(&mut cluster) < 2 * SECOND);
    cluster.kill(2);
    cluster.start(2);
    assert!(rest(&mut cluster) < 2 * SECOND);
    assert_eq!((cluster.leaders(group), terms(&cluster)), (vec![0], 1));
}

#[test]
fn an_ack_waits_for_the_flush_of_the_leader_and_of_a_follower() {
    for (slow, is_delayed) in [(&[0][..], true), (&[1, 2], true), (&[1], false)] {
        let (mut cluster, group) = one_group();
        slow.iter().for_each(|at| cluster.servers[*at].disk_delay = 2 * SECOND);
        cluster.propose(0, group, 8).unwrap();
        let took = cluster.run_until(|cluster| acks(cluster, group) == 1).unwrap();
        assert_eq!(took >= SECOND, is_delayed, "{slow:?}");
    }
}

#[test]
fn without_a_quorum_proposals_are_bounded_and_nothing_is_answered() {
    let (mut cluster, group) = one_group();
    assert_eq!(cluster.propose(1, group, 8), Err(Refusal::NotLeading));
    assert_eq!(cluster.propose(0, group, SMALL.entry + 1), Err(Refusal::Size));
    cluster.isolate(0);
    cluster.read(0, group).unwrap();
    let taken = (0..1000).take_while(|_| cluster.propose(0, group, 1000).is_ok()).count();
    assert!((10..=17).contains(&taken), "{taken}");
    assert_eq!(cluster.propose(0, group, 8), Err(Refusal::Full));
    cluster.run_for(5 * SECOND);
    assert_eq!(cluster.propose(0, group, 8), Err(Refusal::NotLeading));
    assert_eq!((acks(&cluster, group), cluster.world.groups[&group].reads), (0, 0));
}

#[test]
fn a_full_shard_still_takes_an_entry_for_a_group_that_has_none_waiting() {
    let mut cluster = Cluster::new(1, 3, SMALL, 1);
    let groups = [&[0, 1][..], &[0, 1], &[0, 1], &[0, 2]].map(|it| cluster.create(it, 2));
    rest(&mut cluster);
    cluster.isolate(1);
    let taken = groups.map(|group| {
        let taken = (0..1000).take_while(|_| cluster.propose(0, group, 1000).is_ok()).count();
        cluster.run_for(SECOND / 10);
        taken
    });
    assert_eq!((taken, acks(&cluster, groups[3])), ([15, 15, 1, 1], 1));
}

#[test]
fn a_handover_reaches_the_preferred_server_and_leaves_no_proposal_unanswered() {
    let (mut cluster, group) = one_group();
    (0..10).for_each(|_| _ = cluster.propose(0, group, 8).unwrap());
    let host = cluster.servers[0].host(group).unwrap();
    assert_eq!(host.hand_over(group, Some(ServerId(7))), Err(Refusal::NoSuccessor));
    host.hand_over(group, Some(ServerId(2))).unwrap();
    assert_eq!(cluster.propose(0, group, 8), Err(Refusal::HandingOver));
    assert!(cluster.run_until(|it| it.leaders(group) == [2]).unwrap() <= SECOND / 10);
    assert_eq!(acks(&cluster, group), 10);
}

#[test]
fn a_handover_that_nobody_takes_up_ends() {
    let (mut cluster, group) = one_group();
    cluster.isolate(2);
    cluster.servers[0].host(group).unwrap().hand_over(group, Some(ServerId(2))).unwrap();
    cluster.run_for(2 * SECOND);
    assert_eq!(cluster.servers[0].replicas[&group].notices.last(), Some(&Notice::HandoverFailed));
    fill(&mut cluster, group, 1);
    assert_eq!(acks(&cluster, group), 1);
}

#[test]
fn a_group_moves_by_one_voter_at_a_time_and_each_learns_first() {
    let (mut cluster, group) = (rested(1, 6, 3, 1), GroupId(0));
    fill(&mut cluster, group, 100);
    cluster.assign(group, &[3, 4, 5]);
    let mut before = cluster.servers[0].status(group).unwrap().members;
    let mut changes = 0;
    let moved = cluster.run_until(|cluster| {
        let statuses = cluster.servers.iter().filter_map(|server| server.status(group));
        let members = statuses.max_by_key(|status| status.applied).unwrap().members;
        let voters = |list: &[Member]| list.iter().filter(|member| member.is_voter).count();
        assert!(voters(&members) >= 3 && voters(&members).abs_diff(voters(&before)) <= 1);
        assert!(members.iter().all(|it| !it.is_voter || before.iter().any(|old| old.id == it.id)));
        changes += usize::from(members != before);
        before = members;
        cluster.is_at_rest(group)
    });
    assert_eq!((moved.is_some(), changes), (true, 9));
}

#[test]
fn a_wiped_server_rejoins_by_itself_even_as_one_of_two() {
    for (replicas, wiped) in [(3, 0), (3, 1), (2, 0), (2, 1)] {
        let (mut cluster, group) = (rested(1, 3, replicas, 1), GroupId(0));
        fill(&mut cluster, group, 100);
        cluster.kill(wiped);
        cluster.wipe(wiped);
        cluster.start(wiped);
        assert!(rest(&mut cluster) < 6 * SECOND);
        assert_eq!(cluster.servers[wiped].replicas[&group].state.values.len(), 100);
    }
}

#[test]
fn a_quiet_group_notices_a_replica_that_has_gone_without_a_word() {
    for is_replaced in [true, false] {
        let (mut cluster, group) = (rested(1, 3, 3, 30), GroupId(0));
        cluster.isolate(0);
        cluster.servers[0].delete(group);
        cluster.run_for(SECOND / 10);
        cluster.world.network.cuts.clear();
        if is_replaced {
            cluster.servers[0].open_blank(group, &mut cluster.world);
        }
        let took = cluster.run_until(|cluster| cluster.leaders(group).len() == 1).unwrap();
        assert!(took < 3 * SECOND || !is_replaced, "{took:?}");
    }
}

#[test]
fn a_group_does_not_shrink_to_depend_on_a_replica_that_has_gone() {
    let (mut cluster, group) = one_group();
    cluster.world.network.cuts.insert((ServerId(2), ServerId(0)));
    cluster.servers[2].open_blank(group, &mut cluster.world);
    cluster.assign(group, &[0, 2]);
    cluster.run_for(SECOND);
    assert_eq!(cluster.servers[0].status(group).unwrap().members.len(), 3);
    cluster.world.network.cuts.clear();
    rest(&mut cluster);
}

#[test]
fn a_wiped_voter_does_not_help_to_elect_one_that_lacks_an_entry() {
    let (mut cluster, group) = one_group();
    cluster.kill(2);
    fill(&mut cluster, group, 1);
    (0..2).for_each(|at| cluster.kill(at));
    cluster.wipe(1);
    (1..3).for_each(|at| cluster.start(at));
    cluster.run_for(30 * SECOND);
    assert_eq!(cluster.leaders(group), []);
    cluster.start(0);
    rest(&mut cluster);
    assert_eq!(cluster.servers[2].replicas[&group].state.values.len(), 1);
}

#[test]
fn a_replica_whose_disk_has_gone_back_in_time_says_so() {
    let (mut cluster, group) = one_group();
    let copy = cluster.servers[1].replicas[&group].disk.clone();
    fill(&mut cluster, group, 1);
    cluster.kill(1);
    cluster.servers[1].replicas.get_mut(&group).unwrap().disk = copy;
    cluster.start(1);
    cluster.run_until(|cluster| cluster.world.tally.lost == 1).unwrap();
    cluster.servers[1].open_blank(group, &mut cluster.world);
    rest(&mut cluster);
}

#[test]
fn a_log_is_kept_only_for_a_laggard_and_only_within_the_budget() {
    let (mut cluster, group) = one_group();
    let kept = |cluster: &Cluster, at: usize| {
        cluster.servers[at].status(group).map(|status| status.last + 1 - status.first).unwrap()
    };
    fill(&mut cluster, group, 20);
    rest(&mut cluster);
    assert_eq!([0, 1, 2].map(|at| kept(&cluster, at)), [0; 3]);
    cluster.kill(2);
    fill(&mut cluster, group, 20);
    assert_eq!([0, 1].map(|at| kept(&cluster, at)), [20; 2]);
    cluster.start(2);
    rest(&mut cluster);
    assert_eq!(cluster.world.tally.parts, 0);
    cluster.kill(2);
    fill(&mut cluster, group, 500);
    assert!(kept(&cluster, 0) < 40 && kept(&cluster, 1) < 40);
}

#[test]
fn a_snapshot_is_throttled_and_goes_on_after_a_restart_and_under_another_leader() {
    let (mut cluster, group) = one_group();
    cluster.kill(2);
    fill(&mut cluster, group, 1280);
    cluster.start(2);
    let took = cluster.run_until(|cluster| cluster.world.tally.parts >= 10).unwrap();
    assert!(took >= 2 * SECOND, "5 KiB took {took:?}");
    let status = cluster.servers[2].status(group).unwrap();
    assert!(status.is_importing && !status.is_current);
    cluster.kill(2);
    cluster.kill(0);
    cluster.start(2);
    cluster.run_until(|cluster| cluster.world.tally.snapshots == 1).unwrap();
    assert!((20..=21).contains(&cluster.world.tally.parts));
    cluster.start(0);
    rest(&mut cluster);
}

#[test]
fn only_a_sound_list_that_names_a_replica_founds_it() {
    let (group, me) = (GroupId(1), (ServerId(1), ReplicaId(10)));
    let other = (ServerId(2), ReplicaId(20));
    let mut host = Host::new(me.0, 0, SMALL, 1);
    assert_eq!(host.found(group, &[me]), Err(Refusal::Unknown));
    let with_state = Saved { applied: Point { index: 5, term: 1 }, ..Saved::blank(me.1) };
    host.open(group, with_state).unwrap();
    assert_eq!(host.open(group, Saved::blank(me.1)), Err(OpenError::Twice));
    for (founders, outcome) in [
        (&[][..], Err(Refusal::BadList)),
        (&[me, (me.0, other.1)], Err(Refusal::BadList)),
        (&[(me.0, ReplicaId(11))], Err(Refusal::NotAFounder)),
        (&[me, other], Err(Refusal::NotAFounder)),
        (&[me], Ok(())),
        (&[me], Ok(())),
    ] {
        assert_eq!(host.found(group, founders), outcome, "{founders:?}");
    }
    assert_eq!(host.status(group).unwrap().last, 6);
}

#[test]
fn a_founder_that_comes_late_does_not_wait_for_a_second_campaign() {
    let (mut cluster, group) = (Cluster::new(1, 3, SMALL, 1), GroupId(0));
    let assigned = [0, 1, 2].map(ServerId).into();
    cluster.world.groups.insert(group, History { assigned, ..History::default() });
    let founders = [0, 1, 2].map(|at| {
        (ServerId(at), cluster.servers[at as usize].open_blank(group, &mut cluster.world))
    });
    cluster.isolate(0);
    cluster.servers[0].host(group).unwrap().found(group, &founders).unwrap();
    cluster.run_for(SECOND / 20);
    cluster.world.network.cuts.clear();
    cluster.servers[1].host(group).unwrap().found(group, &founders).unwrap();
    cluster.run_for(SECOND / 20);
    assert_eq!(cluster.leaders(group), [0]);
}

#[test]
fn a_learner_gets_every_entry_and_never_votes_and_a_voter_can_become_one() {
    let (mut cluster, group) = (rested(1, 4, 3, 1), GroupId(0));
    cluster.servers[3].open_blank(group, &mut cluster.world);
    for (voters, learners) in [(&[0, 1, 2][..], &[3][..]), (&[0, 1, 3], &[2])] {
        let ids = |list: &[u64]| Vec::from_iter(list.iter().copied().map(ServerId));
        for host in cluster.servers.iter_mut().filter_map(|server| server.host(group)) {
            host.assign(group, &ids(voters)).unwrap();
            host.assign_learners(group, &ids(learners));
        }
        cluster.run_for(5 * SECOND);
        fill(&mut cluster, group, 1);
        let members = cluster.servers[0].status(group).unwrap().members;
        let silent = members.iter().filter(|it| !it.is_voter).map(|it| it.server);
        assert_eq!((members.len(), silent.collect()), (4, ids(learners)));
        let values = &cluster.world.groups[&group].values;
        assert!(cluster.servers.iter().all(|it| it.replicas[&group].state.values == *values));
    }
}

#[test]
fn a_group_is_founded_again_on_all_of_its_last_log() {
    let (mut cluster, group) = one_group();
    fill(&mut cluster, group, 5);
    cluster.isolate(0);
    fill(&mut cluster, group, 2);
    let (mut founders, survivor) =
        (Vec::new(), cluster.servers[0].host(group).unwrap().saved(group));
    for at in 0..3 {
        cluster.kill(at);
        let id = ReplicaId(100 + at as u64);
        let kept = survivor.clone().filter(|_| at == 0).unwrap_or(Saved::blank(id));
        let replica = cluster.servers[at].replicas.get_mut(&group).unwrap();
        replica.disk.values = if at == 0 { replica.state.values.clone() } else { Vec::new() };
        replica.disk.saved =
            Saved { id, hard: HardState { term: ERA, vote: None, ..kept.hard }, ..kept };
        founders.push((ServerId(at as u64), id));
    }
    cluster.world.network.cuts.clear();
    (0..3).for_each(|at| cluster.start(at));
    cluster.servers[0].host(group).unwrap().refound(group, &founders).unwrap();
    rest(&mut cluster);
    assert_eq!(cluster.servers[2].replicas[&group].state.values.len(), 7);
}
