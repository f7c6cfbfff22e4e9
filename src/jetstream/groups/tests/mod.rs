//! Groups on simulated disks and a simulated network, with no streams or directory above them.

mod chaos;
mod node;
mod site;

use std::time::Duration;

use midge_storage::Durability::{self, File, Memory};
use midge_storage::rare::take_counts;

use self::site::{Site, names};
use super::{Kind, Role, Seat};

const SECOND: Duration = Duration::from_secs(1);

/// With one stream, which has some messages.
fn filled(size: usize, servers: &[usize], durability: Durability) -> Site {
    let mut site = Site::new(size, 1);
    site.create(servers, Kind::Stream, durability);
    site.fill(0, 5);
    site.settle();
    site
}

#[track_caller]
fn expect_no_loss(site: &mut Site) {
    site.cuts.clear();
    site.start_all();
    site.settle();
    assert_eq!((site.lost(0), site.metadata().len()), (vec![], 1));
}

#[test]
fn the_metadata_is_founded_once_every_server_has_come_in_whatever_order() {
    for order in [[0, 1, 2], [2, 0, 1], [1, 2, 0]] {
        let mut site = Site::stopped(3, 1);
        for at in order {
            assert_eq!(site.metadata().len(), 0);
            site.start(at);
            site.run(if at == order[2] { SECOND } else { 10 * SECOND });
        }
        assert!(site.is_metadata_whole());
    }
}

#[test]
fn two_blank_servers_do_not_found_the_metadata_beside_a_third_that_has_it() {
    let mut site = Site::new(3, 1);
    let founded = site.metadata();
    (0..2).for_each(|at| site.wipe(at));
    site.isolate(2);
    site.start_all();
    site.cut_power(2);
    site.run(20 * SECOND);
    assert_eq!(site.metadata().len(), 0);
    site.cuts.clear();
    site.start(2);
    site.settle();
    assert_eq!(site.metadata(), founded);
}

#[test]
fn the_metadata_is_not_founded_again_while_a_server_that_is_no_known_voter_is_down() {
    let mut site = Site::new(5, 1);
    let assign = |site: &mut Site, servers: &[usize]| {
        for groups in site.nodes.iter_mut().flatten().map(|node| &mut node.groups) {
            groups.assign(groups.metadata().unwrap(), &Seat::of_metadata(names(servers), vec![]));
        }
        site.run(10 * SECOND);
    };
    assign(&mut site, &[0, 1, 2]);
    site.cut_power(2);
    assign(&mut site, &[0, 1, 2, 3, 4]);
    (3..5).for_each(|at| site.cut_power(at));
    (0..2).for_each(|at| site.wipe(at));
    (0..3).for_each(|at| site.start(at));
    site.run(30 * SECOND);
    let has_leader =
        |node: &node::Node| node.groups.leader(node.groups.metadata().unwrap()).is_some();
    assert!(!site.nodes.iter().flatten().any(has_leader));
    site.start_all();
    site.settle();
}

#[test]
fn tickets_found_a_group_at_once_even_with_a_server_down() {
    let mut site = Site::new(3, 1);
    site.cut_power(2);
    site.run(SECOND);
    site.create(&[1, 0, 2], Kind::Stream, File);
    assert!(site.run_until("leader", |site| site.leaders(0) == [1]) <= SECOND / 4);
    site.fill(0, 5);
    expect_no_loss(&mut site);
}

#[test]
fn founders_that_come_late_still_have_their_tickets() {
    let mut site = Site::new(3, 1);
    site.create(&[0, 1, 2], Kind::Stream, File);
    site.assets[0].unaware.extend([1, 2]);
    site.run(15 * SECOND);
    site.assets[0].unaware.clear();
    site.fill(0, 1);
    let groups = &site.nodes[0].as_ref().unwrap().groups;
    assert_eq!(groups.status(groups.key(site.assets[0].label.group).unwrap()).unwrap().term, 2);
}

#[test]
fn a_group_whose_founders_have_restarted_is_convened() {
    let mut site = Site::new(3, 1);
    site.create(&[0, 1, 2], Kind::Stream, File);
    (1..3).for_each(|at| site.cut_power(at));
    site.start_all();
    site.fill(0, 5);
    expect_no_loss(&mut site);
}

#[test]
fn a_wiped_server_does_not_help_a_laggard_to_go_on_without_what_a_third_has() {
    let mut site = filled(3, &[0, 1, 2], File);
    site.cut_power(2);
    site.fill(0, 5);
    site.cut_power(0);
    site.wipe(1);
    (1..3).for_each(|at| site.start(at));
    site.run(30 * SECOND);
    assert_eq!(site.leaders(0), [0; 0]);
    expect_no_loss(&mut site);
}

#[test]
fn a_memory_stream_goes_on_from_its_last_replica_and_is_empty_after_none() {
    let mut site = filled(3, &[0, 1, 2], Memory);
    (0..2).for_each(|at| site.cut_power(at));
    expect_no_loss(&mut site);
    (0..3).for_each(|at| site.cut_power(at));
    site.start_all();
    assert!(site.settle() < 4 * SECOND);
    assert_eq!(site.lost(0), site.assets[0].acknowledged);
    site.fill(0, 1);
}

#[test]
fn a_lone_replica_that_moves_is_waited_for_and_then_discarded() {
    let mut site = filled(3, &[0], File);
    site.cut_power(0);
    site.assets[0].seat.move_to(names(&[1]));
    site.run(30 * SECOND);
    assert_eq!(site.leaders(0), [0; 0]);
    expect_no_loss(&mut site);
    assert_eq!(site.holders(site.assets[0].label.group), [1]);
}

#[test]
fn a_group_goes_on_without_servers_that_are_given_up_and_they_cannot_spoil_it() {
    let mut site = filled(5, &[0, 1, 2], File);
    (0..2).for_each(|at| site.cut_power(at));
    let asset = &mut site.assets[0];
    asset.seat.move_to(names(&[2, 3, 4]));
    names(&[0, 1]).iter().for_each(|name| asset.seat.give_up(name));
    asset.unaware.extend([0, 1]);
    site.fill(0, 5);
    site.start_all();
    site.run(10 * SECOND);
    site.assets[0].unaware.clear();
    expect_no_loss(&mut site);
}

#[test]
fn a_stream_that_moves_keeps_its_old_replica_for_its_consumers() {
    let mut site = filled(3, &[0], File);
    let stream = site.assets[0].label.group;
    let [moved, deleted] = [(); 2].map(|()| site.create(&[0], Kind::Consumer { stream }, File));
    site.fill(moved, 5);
    site.assets.truncate(deleted);
    site.assets[0].seat.move_to(names(&[1]));
    site.run(10 * SECOND);
    assert_eq!((site.holders(stream), site.leaders(0)), (vec![0, 1], vec![1]));
    // The old server has been removed from the stream, whose log has the consumer's seat.
    site.assets[moved].seat.move_to(names(&[1]));
    site.assets[moved].unaware.insert(0);
    expect_no_loss(&mut site);
    assert_eq!(site.lost(moved), [0; 0]);
    assert_eq!(site.nodes[0].as_ref().unwrap().groups.keys().count(), 1);
}

#[test]
fn a_deleted_consumer_whose_seat_a_restart_has_taken_keeps_no_old_replica() {
    let mut site = filled(3, &[0], File);
    let stream = site.assets[0].label.group;
    let deleted = site.create(&[0], Kind::Consumer { stream }, File);
    site.fill(deleted, 5);
    site.assets.truncate(deleted);
    site.cut_power(0);
    site.assets[0].seat.move_to(names(&[1]));
    expect_no_loss(&mut site);
    assert_eq!(site.nodes[0].as_ref().unwrap().groups.keys().count(), 1);
}

#[test]
fn a_damaged_replica_is_rebuilt_and_a_lone_one_goes_on_with_what_is_left() {
    for servers in [&[0, 1, 2][..], &[0, 1], &[0]] {
        let mut site = filled(3, servers, File);
        let group = site.assets[0].label.group;
        let id = |site: &Site| {
            let groups = &site.nodes[0].as_ref().unwrap().groups;
            groups.status(groups.key(group).unwrap()).unwrap().id
        };
        let before = id(&site);
        // A checkpoint may leave nothing of use in the journal.
        site.run_until("damage", |site| {
            site.fill(0, 6);
            site.cut_power(0);
            site.damage_journal(0, 3);
            site.start(0);
            site.settle();
            id(site) != before
        });
        site.fill(0, 1);
        site.settle();
        assert_eq!(site.lost(0).is_empty(), servers.len() > 1);
    }
}

#[test]
fn a_replica_of_the_metadata_that_damage_takes_back_to_before_the_founding_rejoins() {
    for start in (8..80).step_by(4).map(|kibibytes| kibibytes << 10) {
        let mut site = Site::new(3, 1);
        site.run(SECOND / 2);
        site.cut_power(1);
        let disk = &site.disks[1];
        for path in disk.files().iter().filter(|path| path.starts_with("/store/journal")) {
            // The last commit vouches for the others.
            let last = disk.bytes(path).iter().rposition(|&byte| byte != 0).unwrap_or(0) & !4095;
            disk.tamper(path, |bytes| bytes[start.min(last)..last].fill(0));
        }
        site.start(1);
        site.settle();
    }
    assert!(take_counts().contains_key("damage leaves nothing of the metadata"));
}

#[test]
fn the_last_replica_gives_up_its_damaged_messages_though_its_peers_are_blank() {
    let mut site = filled(3, &[0, 1, 2], File);
    (0..8000).for_each(|_| site.publish(0));
    site.run(5 * SECOND);
    site.cut_power(0);
    (1..3).for_each(|at| site.wipe(at));
    let is_block = |path: &&std::path::PathBuf| path.extension().is_some_and(|it| it == "block");
    let disk = &site.disks[0];
    disk.flip_bit(disk.files().iter().find(is_block).expect("it has a block"), 5000, 0);
    site.start_all();
    site.settle();
    assert!((1..1000).contains(&site.lost(0).len()), "{} are lost", site.lost(0).len());
    site.fill(0, 1);
}

#[test]
fn a_server_that_stops_hands_over_with_nothing_left_unanswered() {
    let mut site = filled(3, &[0, 1, 2], File);
    let before = site.assets[0].acknowledged.len();
    site.publish(0);
    site.nodes[0].as_mut().unwrap().groups.abstain();
    assert!(
        site.run_until("successor", |site| matches!(site.leaders(0)[..], [1 | 2])) <= SECOND / 4
    );
    assert_eq!(site.assets[0].acknowledged.len(), before + 1);
}
