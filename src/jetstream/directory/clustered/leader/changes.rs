//! Creates, updates and deletes.

use std::collections::BTreeSet;

use midge_raft::ServerId;
use tracing::{debug, info};

use super::checks::MOVING;
use super::{Leader, Verdict};
use crate::jetstream::api::{ApiError, Call};
use crate::jetstream::archive::Invitation;
use crate::jetstream::cluster::server_id;
use crate::jetstream::config::StreamConfig;
use crate::jetstream::context::Context;
use crate::jetstream::directory::clustered::calls::{ABSENCE, ELECTION, OFFLINE};
use crate::jetstream::directory::clustered::canvass::Question;
use crate::jetstream::directory::clustered::gauges::Gauges;
use crate::jetstream::directory::clustered::newcomers::clash;
use crate::jetstream::directory::clustered::record::{Former, Passage, StreamRecord};
use crate::jetstream::directory::rules;
use crate::jetstream::groups::{GroupId, Seat};
use crate::jetstream::stream::Charter;

const MOVED_AND_SCALED: ApiError =
    ApiError::fixed(400, 10123, "can not move and scale a stream in a single update");

impl Leader {
    pub(super) fn create(
        &mut self,
        account: &str,
        call: &mut Call,
        gauges: &Gauges,
        cx: &mut Context,
    ) -> Result<Verdict, ApiError> {
        let (config, is_pedantic) = rules::read_create(call, &cx.world)?;
        let config = config.settle(is_pedantic, cx.world.limits)?;
        let config = config.settle_origins(is_pedantic, |name| self.config_of(account, name))?;
        let tier = rules::tier(call, config.num_replicas, &cx.world)?;
        rules::check_size(tier, &config)?;
        config.subjects.first().into_iter().for_each(|subject| call.await_interest(subject));
        if let Some(old) = self.catalog.named(account, &config.name) {
            let is_same = old.charter.restore.is_none() && old.configs().any(|it| *it == config);
            rules::check_name(call, is_same)?;
            return Ok(wait_for(old, cx).unwrap_or_else(|| Verdict::Show(old.clone())));
        }
        self.check_subjects(account, &config, None)?;
        self.check_limits(account, call, &config, None, &cx.world)?;

        let caller = call.cluster(&cx.world).to_owned();
        let (mut servers, cluster) = match self.place(&config, &caller, None, gauges, &mut cx.world)
        {
            Ok(place) => place,
            // Servers that start together are not enrolled at quite the same moment.
            Err(error) if self.awaits_servers(&cx.world) => {
                return Ok(Verdict::Wait(ABSENCE, error));
            }
            Err(error) => return Err(error),
        };
        // The first leads, and the least burdened is the same one for a whole burst of creates.
        let online = servers.iter().filter(|it| cx.world.cluster.is_online(server_id(it))).count();
        cx.world.random.shuffle(&mut servers[..online]);
        let (created, restore) = (cx.world.time.into(), Invitation::to(call, &mut cx.world));
        let charter = Charter { account: account.into(), created, config, revision: 0, restore };
        let record = StreamRecord::new(charter, self.seat(servers, cx), cluster);
        Ok(Verdict::Show(self.put(record, cx)))
    }

    pub(super) fn update(
        &mut self,
        account: &str,
        call: &mut Call,
        gauges: &Gauges,
        cx: &mut Context,
    ) -> Result<Verdict, ApiError> {
        let config = rules::read_update(call, |name| self.config_of(account, name), &cx.world)?;
        let old = self.catalog.shown(account, &config.name).ok_or(ApiError::STREAM_NOT_FOUND)?;
        if let Some(verdict) = wait_for(old, cx) {
            return Ok(verdict);
        }
        let config = config.settle_update(old.config())?;
        if config == *old.config() {
            return Ok(Verdict::Show(old.clone()));
        }
        self.check_limits(account, call, &config, Some(old), &cx.world)?;
        self.check_subjects(account, &config, Some(old.group()))?;
        self.check_growth(&config, old, gauges)?;
        let known = BTreeSet::from_iter(&old.config().subjects);
        let added = config.subjects.iter().find(|it| !known.contains(it));
        added.into_iter().for_each(|subject| call.await_interest(subject));

        let mut record = old.revised();
        let (revision, home) = (record.charter.revision, old.home());
        record.former = Some(Former { revision, config: old.config().clone(), home }.into());
        record.charter.config = config;
        self.follow_config(&mut record, old, gauges, cx)?;
        Ok(Verdict::Confirm(self.put(record, cx)))
    }

    /// The stream's leader has had its say on the update that `asked` has.
    pub fn confirm(&mut self, asked: &StreamRecord, is_accepted: bool, cx: &mut Context) {
        let update = |record: &StreamRecord| record.former.as_ref().map(|former| former.revision);
        let current = self.catalog.streams.get(&asked.group());
        let Some(old) = current.filter(|it| update(it) == update(asked)) else { return };
        let mut record = if is_accepted { (**old).clone() } else { old.revised() };
        if let Some(former) = record.former.take().filter(|_| !is_accepted) {
            let config = std::mem::replace(&mut record.charter.config, former.config);
            if is_scale(&config, record.config()) || is_move(&config, record.config()) {
                record.return_to(former.home);
            }
        }
        self.put(record, cx);
    }

    /// Ends a restore. Its leaders may disagree, and the first to be heard decides.
    pub fn restored(&mut self, group: GroupId, is_whole: bool, cx: &mut Context) {
        match self.catalog.streams.get(&group).filter(|it| it.charter.restore.is_some()) {
            Some(old) if is_whole => {
                let mut record = old.revised();
                record.charter.restore = None;
                self.put(record, cx);
            }
            Some(_) => self.remove(group, cx),
            None => {}
        }
    }

    /// It is answered once the stream's servers have let go, as its leader could still take messages.
    pub(super) fn delete(
        &mut self,
        account: &str,
        call: &Call,
        cx: &mut Context,
    ) -> Result<Verdict, ApiError> {
        call.expect_empty()?;
        let record = self.catalog.named(account, &call.stream).ok_or(ApiError::STREAM_NOT_FOUND)?;
        let (group, servers) = (record.group(), record.hosts().map(|it| server_id(it)).collect());
        self.remove(group, cx);
        Ok(Verdict::Canvass(
            Question::Vacate { seq: self.writer.last.0, groups: vec![group.0] },
            servers,
        ))
    }

    pub(super) fn purge(&mut self, account: String, cx: &mut Context) -> Verdict {
        let groups: Vec<_> = self.catalog.of_account(&account).map(|it| it.group()).collect();
        info!("Purge request for account {} (streams: {})", account.escape_debug(), groups.len());
        groups.iter().for_each(|&group| self.remove(group, cx));
        let (seq, groups) = (self.writer.last.0, groups.iter().map(|group| group.0).collect());
        let servers = cx.world.cluster.servers().map(|server| server.id).collect();
        Verdict::Canvass(Question::Purge { seq, groups, account }, servers)
    }

    /// Takes in a stream that a server had before it joined. No limit applies to what is there already.
    pub fn adopt(&mut self, from: ServerId, charter: Charter, applied: u64, cx: &mut Context) {
        let server =
            cx.world.cluster.server(from).filter(|it| self.catalog.roll.is_active(&it.name));
        // A letter from before a delete could bring back the stream that was deleted.
        let Some(server) = server.filter(|_| self.last_removal.0 <= applied) else { return };
        if let Some(why) = charter.check().err().or_else(|| clash(&self.catalog, &charter)) {
            return debug!("JetStream does not take in a stream of {}: {why}", server.name);
        }
        let (holders, cluster) = (vec![server.name.clone()], server.cluster.clone());
        let mut record = StreamRecord::new(charter, self.seat(holders.clone(), cx), cluster);
        record.passage = Some(Passage { holders, origin: None, is_adoption: true });
        self.put(record, cx);
    }

    fn config_of(&self, account: &str, name: &str) -> Option<&StreamConfig> {
        self.catalog.named(account, name).map(|record| record.config())
    }

    /// For the next record.
    fn seat(&self, servers: Vec<String>, cx: &mut Context) -> Seat {
        let mut seat = Seat::new(servers, &mut cx.world);
        seat.group = self.catalog.roll.group_at(self.writer.last.next());
        seat
    }

    /// Moves or scales a stream, if its new configuration asks for that.
    fn follow_config(
        &self,
        record: &mut StreamRecord,
        old: &StreamRecord,
        gauges: &Gauges,
        cx: &mut Context,
    ) -> Result<(), ApiError> {
        let (config, world) = (record.config(), &mut cx.world);
        match (is_move(config, old.config()), is_scale(config, old.config())) {
            (false, false) => {}
            _ if old.origin().is_some() => return Err(MOVING),
            (true, true) => return Err(MOVED_AND_SCALED),
            (true, false) => {
                let (servers, cluster) =
                    self.place(config, &old.cluster, Some(&old.seat), gauges, world)?;
                record.cluster = cluster;
                record.reseat(servers);
                record.moves_from(old.home());
            }
            (false, true) if record.replicas() > old.seat.servers.len() => {
                record.reseat(self.fill(record, &old.seat.servers, None, gauges, world)?);
            }
            (false, true) => record.reseat(Self::thin(record, gauges, world)),
        }
        Ok(())
    }
}

/// What keeps a stream from being changed for now.
pub fn wait_for(record: &StreamRecord, cx: &Context) -> Option<Verdict> {
    if record.is_offline(cx.world.cluster) {
        Some(Verdict::Wait(ABSENCE, OFFLINE))
    } else {
        let is_busy = record.former.is_some() || record.is_being_adopted();
        is_busy.then_some(Verdict::Wait(ELECTION, ApiError::UNAVAILABLE))
    }
}

/// To drop the placement is to be content anywhere.
fn is_move(new: &StreamConfig, old: &StreamConfig) -> bool {
    new.placement.is_some() && new.placement != old.placement
}

fn is_scale(new: &StreamConfig, old: &StreamConfig) -> bool {
    new.num_replicas != old.num_replicas
}
