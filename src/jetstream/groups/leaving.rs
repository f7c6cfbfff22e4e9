//! A replica that has been moved away is kept until its group can do without it.
//!
//! Being removed is not enough. Until a quorum of the new voters has flushed the news, a power cut
//! could leave them needing its vote.

use std::time::Duration;

use midge_raft::ServerId;
use midge_storage::{Storage, StreamKey, rare};

use super::agenda::Inquiry;
use super::report::Report;
use super::seat::ids;
use super::{Groups, Kind, Seat};
use crate::jetstream::context::World;

/// A consumer that its stream's new leader has not placed for this long has been deleted.
const UNCLAIMED_MAX: Duration = Duration::from_secs(60);

impl Groups {
    /// Its own seat omits this server, or its stream's does.
    pub(super) fn is_departing(&self, key: StreamKey) -> bool {
        let replica = &self.table[key];
        match replica.label.kind {
            // It is of use again as soon as the server is.
            Kind::Metadata => false,
            _ => replica.is_leaving || self.departing_stream(key).is_some(),
        }
    }

    /// The servers that may know a later seat. A consumer's are in its stream's log, of which a
    /// replica that has been removed gets no more.
    pub(super) fn heirs(&self, key: StreamKey) -> Vec<ServerId> {
        let seat = self.departing_stream(key).and_then(|stream| self.seat(stream));
        seat.into_iter().flat_map(|seat| ids(&seat.servers)).collect()
    }

    pub(super) fn consider_leaving(
        &mut self,
        key: StreamKey,
        storage: &mut Storage,
        world: &World,
    ) {
        let (replica, is_unclaimed) = (&self.table[key], self.is_unclaimed(key));
        let Some(inquiry) = &replica.inquiry else { return };
        let is_relieved = replica.is_leaving
            && replica.seat.as_ref().is_some_and(|seat| has_moved_to(seat, inquiry));
        if !is_relieved && !is_unclaimed {
            return;
        }
        let consumers = self.consumers_of(replica.label.group);
        let inquiry = self.table[key].inquiry.as_mut().expect("it was found");
        inquiry.end_survey();
        let since = *inquiry.spare_since.get_or_insert(world.now);
        if !consumers.is_empty() {
            // They read it, and it is through it that they know where to ask.
            consumers.into_iter().for_each(|consumer| self.watch(consumer));
        } else if is_relieved || world.now - since >= UNCLAIMED_MAX {
            rare!("a replica that was moved away is discarded");
            self.leave(key, storage);
        }
    }

    /// A consumer whose stream has a leader elsewhere, on servers that know nothing of it.
    fn is_unclaimed(&self, key: StreamKey) -> bool {
        let stream = self.departing_stream(key).and_then(|it| self.table[it].inquiry.as_ref());
        let is_absent = |server| {
            let inquiry = self.table[key].inquiry.as_ref();
            inquiry.is_some_and(|inquiry| matches!(inquiry.answers.get(&server), Some(None)))
        };
        stream.is_some_and(|stream| stream.spare_since.is_some())
            && self.heirs(key).into_iter().all(is_absent)
    }

    fn departing_stream(&self, consumer: StreamKey) -> Option<StreamKey> {
        let Kind::Consumer { stream } = self.table[consumer].label.kind else { return None };
        self.table.key(stream).filter(|&stream| self.table[stream].is_leaving)
    }
}

fn has_moved_to(seat: &Seat, inquiry: &Inquiry) -> bool {
    let has_seat = |report: &Report| report.seat.as_ref() == Some(seat);
    let mut reports = inquiry.reports().map(|(_, report)| report);
    let Some(leader) = reports.find(|report| report.is_settled && has_seat(report)) else {
        return false;
    };
    let knows = |(server, report): &(ServerId, &Report)| {
        report.are_voters_flushed
            && report.voters == leader.voters
            && leader.voters.contains(&(*server, report.log.id))
    };
    inquiry.reports().filter(knows).count() > leader.voters.len() / 2
}
