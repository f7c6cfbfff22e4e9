//! The `CONSUMER` calls, and what they change in the enrolments.

use midge_storage::Filter;

use super::{Farewell, Registrar, Sequel};
use crate::jetstream::api::{ApiError, Call, ConsumerVerb};
use crate::jetstream::config::{ConsumerConfig, Retention};
use crate::jetstream::consumer::calls::{Page, verb_of};
use crate::jetstream::consumer::create::Decision;
use crate::jetstream::consumer::error::ConsumerError;
use crate::jetstream::consumer::key::Key;
use crate::jetstream::consumer::order::Order;
use crate::jetstream::consumer::replicated::enrolment::{Enrolment, Standing};
use crate::jetstream::consumer::retention::{Reach, Sweep};
use crate::jetstream::consumer::roster::Member;
use crate::jetstream::context::Context;
use crate::jetstream::groups::GroupId;
use crate::jetstream::stream::Facts;

impl Registrar {
    pub fn handle_call(&mut self, call: Call, stream: &Facts, cx: &mut Context) {
        let found = match verb_of(&call) {
            // Where it could live is not known yet.
            ConsumerVerb::Create { .. } if stream.seat().is_none() => {
                return call.retry(&mut cx.world);
            }
            ConsumerVerb::Create { .. } => self.create(&call, stream, cx),
            ConsumerVerb::Names | ConsumerVerb::List => return self.list(call, cx),
            ConsumerVerb::Info(name) | ConsumerVerb::Delete(name) => {
                call.expect_empty().and_then(|()| self.find(name))
            }
            ConsumerVerb::Pause(name) | ConsumerVerb::Reset(name) | ConsumerVerb::Unpin(name) => {
                self.take_order(name, &call, stream, cx)
            }
            ConsumerVerb::StepDown(name) => self.find(name),
        };
        match found {
            Err(error) => self.then(Sequel::Refuse(call, error)),
            Ok(key) if matches!(verb_of(&call), ConsumerVerb::Delete(_)) => {
                self.delete(key, Some(call), stream, cx);
            }
            Ok(key) => self.then(Sequel::Ask(call, self.roster[key].group())),
        }
    }

    pub fn abandoned(&mut self, group: GroupId, revision: u64, stream: &Facts, cx: &mut Context) {
        if let Some(&key) = self.keys.get(&group)
            && self.roster[key].enrolment.revision() == revision
        {
            self.delete(key, None, stream, cx);
        }
    }

    /// The messages that only it kept go after it, so that it never survives without them.
    pub(super) fn delete(
        &mut self,
        key: Key,
        call: Option<Call>,
        stream: &Facts,
        cx: &mut Context,
    ) {
        let (annex, name) = (self.roster[key].annex(), self.roster[key].config().name.clone());
        if stream.charter.config.retention == Retention::Interest {
            self.roster[key].enrolment.standing = Standing::Deleted;
            self.write(key, cx);
            let is_last = self.roster.len() == 1;
            self.sweep_for(
                annex,
                if is_last { Sweep::whole(Reach::All) } else { self.share_of(key) },
            );
            self.farewells.insert(annex, Farewell { name, call });
        } else {
            self.erase(annex, cx);
            self.then(Sequel::Deleted(Farewell { name, call }));
        }
        let ledger = self.roster.remove(key);
        self.keys.remove(&ledger.group());
    }

    fn find(&self, name: &str) -> Result<Key, ApiError> {
        Ok(self.roster.named(name).ok_or(ConsumerError::NotFound)?)
    }

    /// A pause is in the consumer's terms. Other orders are for its leader to carry out.
    fn take_order(
        &mut self,
        name: &str,
        call: &Call,
        stream: &Facts,
        cx: &mut Context,
    ) -> Result<Key, ApiError> {
        let order = Order::read(call, &cx.world)?.expect("the caller has matched the verb");
        let key = self.find(name)?;
        order.check(self.roster[key].config(), cx.storage.index(stream.key))?;
        if let Order::Pause(until) = order {
            let mut config = self.roster[key].config().clone();
            config.set_pause(Some(until));
            self.update(key, config, stream, cx)?;
        }
        Ok(key)
    }

    fn list(&mut self, call: Call, cx: &Context) {
        let page = Page::of(self.roster.listed(), &call, &cx.world);
        let name = |key| self.roster[key].config().name.clone();
        let sequel = match page {
            Err(error) => Sequel::Refuse(call, error),
            Ok(page) if matches!(verb_of(&call), ConsumerVerb::Names) => {
                Sequel::Names(call, page.filter_map(|key| Some(name(key))))
            }
            Ok(page) => Sequel::List(
                call,
                page.filter_map(|key| Some((self.roster[key].group(), name(key)))),
            ),
        };
        self.then(sequel);
    }

    fn create(&mut self, call: &Call, stream: &Facts, cx: &mut Context) -> Result<Key, ApiError> {
        match self.roster.decide(call, stream, cx)? {
            Decision::Keep(key) => Ok(key),
            Decision::Update(key, config) => self.update(key, *config, stream, cx).map(|()| key),
            Decision::Create(origin) => {
                let seat = super::seating::first_seat(origin.config(), call, stream, cx)?;
                let created =
                    Sequel::Created(origin.config().name.clone(), origin.config().pause_until);
                let enrolment = Enrolment { seat, standing: Standing::Steady, origin: *origin };
                let key = self.enrol(cx.storage.create_annex(stream.key, true), enrolment);
                self.write(key, cx);
                self.then(created);
                Ok(key)
            }
        }
    }

    fn update(
        &mut self,
        key: Key,
        config: ConsumerConfig,
        stream: &Facts,
        cx: &mut Context,
    ) -> Result<(), ApiError> {
        if self.roster[key].is_offline(&cx.world) {
            return Err(ConsumerError::Offline.into());
        }
        let (share, ledger) = (self.share_of(key), &mut self.roster[key]);
        let (annex, old_filters) = (ledger.annex(), ledger.config().filters().to_vec());
        let is_refiltered = config.filters() != old_filters;
        let must_sweep = is_refiltered && stream.charter.config.retention == Retention::Interest;
        let Enrolment { origin, standing, .. } = &mut ledger.enrolment;
        (origin.terms.config, origin.terms.is_anonymous) = (config, false);
        origin.terms.revision += 1;
        if is_refiltered {
            origin.terms.filtered_from = origin.delivered().stream.next();
        }
        if must_sweep {
            *standing = Standing::Refiltered;
        }
        self.roster.refile(key, &old_filters);
        self.reseat(key, stream, cx);
        self.write(key, cx);
        if must_sweep {
            self.sweep_for(annex, share);
        }
        Ok(())
    }

    /// A sweep of the messages that it may be keeping.
    fn share_of(&self, key: Key) -> Sweep {
        let ledger = &self.roster[key];
        let (filter, from) = (Filter::new(ledger.config().filters()), ledger.first_needed());
        Sweep { filter, from, ..Sweep::whole(Reach::All) }
    }
}
