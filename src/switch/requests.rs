//! A request's way through service imports, to the accounts that export them.

use std::time::Duration;

use smallvec::SmallVec;

use super::latency::{Measurement, Outcome};
use super::replies::{Expectation, is_tracked};
use super::{Fabric, Served, Switch, ack_subject, charge_for_nothing, sampling};
use crate::accounts::snapshot::{Link, Permit};
use crate::accounts::spec::{ResponseType, Service};
use crate::accounts::{Account, AccountId, Accounts, CHAIN_MAX, Mapped, SYSTEM_RESPONSE_THRESHOLD};
use crate::protocol::headers::{self, REQUEST_INFO};
use crate::protocol::{ClientInfo, FAST_BATCH_SUFFIX, Message};

const RESPONSE_THRESHOLD_DEFAULT: Duration = Duration::from_secs(120);
/// Chains may branch at each step. This bounds the steps that one publish takes after its first.
const ONWARD_HOPS_MAX: usize = 1024;

/// One publish on its way.
struct Journey<'a> {
    accounts: &'a Accounts,
    /// The exports that led to the current account.
    passed: SmallVec<[(AccountId, usize); 4]>,
    onward_hops: usize,
}

/// What the last account was told of the requester.
struct Caller {
    info: ClientInfo,
    /// Whether every import so far shares the details. No later one can undo a refusal.
    is_shared: bool,
}

impl Switch {
    #[inline(never)]
    pub(super) fn call_services(
        &mut self,
        accounts: &Accounts,
        home: &Account,
        request: &Message,
        fabric: &mut impl Fabric,
    ) -> bool {
        let mut journey = Journey { accounts, passed: SmallVec::new(), onward_hops: 0 };
        self.leave(home, request, None, &mut journey, fabric)
    }

    /// Offers a request to the server's own services, here or on another server.
    #[inline(always)]
    pub(super) fn serve(
        &mut self,
        account: AccountId,
        home: &Account,
        request: &Message,
        caller: Option<&ClientInfo>,
        fabric: &mut impl Fabric,
    ) -> bool {
        match fabric.serve(account, request, caller) {
            Served::No => false,
            Served::Here => true,
            Served::Elsewhere(system) => {
                self.refer((account, &home.name), (system, None), request, caller, fabric)
            }
            // An import of its own for the same subject takes the place of the inborn one.
            Served::Everywhere(system, _) if self.imports_from(system, home, request) => false,
            Served::Everywhere(system, subject) => {
                let (from, to) = ((account, &*home.name), (system, Some(subject.as_bytes())));
                self.refer(from, to, request, caller, fabric)
            }
        }
    }

    #[inline(never)]
    fn imports_from(&mut self, exporter: AccountId, home: &Account, request: &Message) -> bool {
        home.services.select(request.subject, &mut self.search).any(|it| it.exporter == exporter)
    }

    /// As if `account` imported the service from the system account. A real import would take
    /// every other publish of the account off the plain path. One that goes by
    /// `everywhere` in the system account has many replies.
    #[inline(never)]
    fn refer(
        &mut self,
        (account, name): (AccountId, &str),
        (system, everywhere): (AccountId, Option<&[u8]>),
        request: &Message,
        caller: Option<&ClientInfo>,
        fabric: &mut impl Fabric,
    ) -> bool {
        let mut caller = caller.cloned().unwrap_or_else(|| fabric.publisher(true));
        caller.server = fabric.publisher(true).server;
        if caller.acc != name {
            caller.svc = name.into();
        }
        caller.cluster.clone_from(&self.cluster);
        self.with_buffers(|switch, [reply, info, body]| {
            if !request.reply.is_empty() {
                let expectation = Expectation {
                    permit: Permit::inborn(account),
                    responder: system,
                    requester: account,
                    reply: request.reply,
                    is_singleton: everywhere.is_none(),
                    threshold: everywhere
                        .map_or(RESPONSE_THRESHOLD_DEFAULT, |_| SYSTEM_RESPONSE_THRESHOLD),
                    is_tracked: is_tracked(request.reply),
                };
                switch.expect(expectation, None, reply, fabric);
            }
            serde_json::to_writer(&mut *info, &caller).expect("it is plain data");
            let subject = everywhere.unwrap_or(request.subject);
            let request = Message { subject, reply, ..*request };
            fabric.route(system, &headers::with(&request, REQUEST_INFO, info, body))
        })
    }

    /// Sends a request through each of the account's imports that match it.
    fn leave(
        &mut self,
        account: &Account,
        request: &Message,
        caller: Option<&Caller>,
        journey: &mut Journey,
        fabric: &mut impl Fabric,
    ) -> bool {
        let is_spent = |it: &Journey| caller.is_some() && it.onward_hops == ONWARD_HOPS_MAX;
        if is_spent(journey) || journey.passed.len() == CHAIN_MAX {
            return false;
        }
        let links: SmallVec<[_; 8]> =
            account.services.select(request.subject, &mut self.search).collect();
        let mut wanted = false;
        for link in links {
            let export = (link.exporter, link.export);
            if is_spent(journey) {
                break;
            }
            journey.onward_hops += usize::from(caller.is_some());
            if journey.passed.contains(&export) {
                charge_for_nothing(request, fabric);
                continue;
            }
            let mut caller = Caller::across(link, account, caller, journey.accounts, fabric);
            if request.reply.ends_with(FAST_BATCH_SUFFIX) {
                caller.info.reply = String::from_utf8_lossy(request.reply).into();
            }
            journey.passed.push(export);
            wanted |= self.cross(link, request, &caller, journey, fabric);
            journey.passed.pop();
        }
        wanted
    }

    fn cross(
        &mut self,
        link: &Link,
        request: &Message,
        caller: &Caller,
        journey: &mut Journey,
        fabric: &mut impl Fabric,
    ) -> bool {
        let accounts = journey.accounts;
        let (Some(exporter), Some(service)) = (accounts.get(link.exporter), &link.service) else {
            return false;
        };
        let mut measurement = self.measure(link, service, request, caller, fabric);
        self.with_buffers(|switch, [renamed, mapped, reply, info, body]| {
            let mut id = None;
            if let Some(ack) = ack_subject(request) {
                reply.extend_from_slice(ack);
            } else if !request.reply.is_empty() {
                let expectation = Expectation {
                    permit: Permit { importer: link.importer, serial: link.serial },
                    responder: link.exporter,
                    requester: link.importer,
                    reply: request.reply,
                    is_singleton: service.response_type == ResponseType::Singleton,
                    threshold: service.response_threshold.unwrap_or(RESPONSE_THRESHOLD_DEFAULT),
                    // An account earlier in the chain may be measuring.
                    is_tracked: measurement.is_some() || is_tracked(request.reply),
                };
                id = Some(switch.expect(expectation, measurement.take(), reply, fabric));
            } else if let Some(measurement) = measurement {
                switch.report(
                    accounts,
                    link.exporter,
                    &measurement,
                    Outcome::NoReplySubject,
                    fabric,
                );
            }

            let mut wanted = false;
            if link.to_remote.apply(request.subject, &mut switch.random, renamed)
                && let Mapped::To(subject) = switch.map(exporter, renamed, mapped)
            {
                serde_json::to_writer(&mut *info, &caller.info).expect("it is plain data");
                let (from, request) = (request.subject, Message { subject, reply, ..*request });
                let request = &headers::with(&request, REQUEST_INFO, info, body);
                let (border, info) = ((link, &exporter.name[..]), Some(&caller.info));
                wanted = switch.enter(border, from, request, fabric, |switch, request, fabric| {
                    fabric.route(link.exporter, request)
                        | switch.serve(link.exporter, exporter, request, info, fabric)
                        | switch.leave(exporter, request, Some(caller), journey, fabric)
                });
            } else {
                charge_for_nothing(request, fabric);
            }
            if !wanted && let Some(entry) = id.and_then(|id| switch.pending.remove(id)) {
                switch.conclude(accounts, &entry, Outcome::NoResponders, fabric);
            }
            wanted
        })
    }

    fn measure(
        &mut self,
        link: &Link,
        service: &Service,
        request: &Message,
        caller: &Caller,
        fabric: &mut impl Fabric,
    ) -> Option<Box<Measurement>> {
        let latency = service.latency.as_ref()?;
        if fabric.trail().is_some_and(|trail| trail.trace.is_only) {
            return None;
        }
        let trace = sampling::sample(latency.sampling, request, &mut self.random)?;
        let is_awaited = fabric.has_interest(link.importer, request.reply);
        let requester = fabric.publisher(caller.is_shared);
        Some(Box::new(Measurement::begin(latency, requester, trace, is_awaited, fabric)))
    }
}

impl Caller {
    /// The first import decides how much of the requester every later account learns.
    fn across(
        link: &Link,
        importer: &Account,
        earlier: Option<&Self>,
        accounts: &Accounts,
        fabric: &impl Fabric,
    ) -> Self {
        let mut caller = match earlier {
            None => Self { info: fabric.publisher(link.share), is_shared: link.share },
            Some(earlier) => Self {
                info: ClientInfo { svc: importer.name.clone(), ..earlier.info.clone() },
                is_shared: earlier.is_shared && link.share,
            },
        };
        // The server itself has no account, and publishes for this one.
        if caller.info.acc.is_empty() {
            caller.info.acc.clone_from(&importer.name);
        }
        let names_server = link.share || accounts.system() == Some(link.exporter);
        if names_server && caller.info.server.is_empty() {
            caller.info.server = fabric.publisher(true).server;
        }
        caller
    }
}
