//! Starts the shards, and asks them how they are.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use midge_shards::mesh::mesh;
use midge_shards::{Bell, Launch, Threads};
use tracing::info;

use super::{StartError, entropy};
use crate::auth::exchange::Policy;
use crate::client::Errand;
use crate::client::report::ShardReport;
use crate::identity::Identity;
use crate::jetstream::report::{Query, Report};
use crate::shard::{self, Allotment, Command, Driver, Mailbox};

/// The ways to reach shards that have yet to start. Their helpers need them first.
pub struct Wiring {
    pub mailboxes: Arc<[Mailbox]>,
    commands: Vec<Receiver<Command>>,
    bells: Arc<[Bell]>,
    cpus: Vec<usize>,
}

impl Wiring {
    pub fn new(cpus: Vec<usize>) -> Result<Self, StartError> {
        let bells: Arc<[Bell]> = (cpus.iter().map(|_| Bell::new()).collect::<Result<_, _>>())
            .map_err(|error| StartError(format!("cannot start {} shards: {error}", cpus.len())))?;
        let (mailboxes, commands): (Vec<_>, _) = bells.iter().cloned().map(Mailbox::new).unzip();
        Ok(Self { mailboxes: mailboxes.into(), commands, bells, cpus })
    }

    pub fn start(
        self,
        policy: &Arc<Policy>,
        identity: &Arc<Identity>,
        allotments: Vec<Allotment>,
        errands: impl Fn(Errand) + Clone + Send + 'static,
    ) -> Result<Threads, StartError> {
        let Self { commands, bells, cpus, .. } = self;
        let (count, pin) = (cpus.len(), policy.options.shards.pin);
        let ports = mesh(count, shard::sizing(count, &policy.options.limits));
        let (mut allotments, closures) = (allotments.into_iter(), Arc::default());
        let launches = ports.into_iter().zip(commands).enumerate().map(|(id, (port, commands))| {
            let cpu = pin.then_some(cpus[id]);
            let driver = Driver {
                port,
                commands,
                bells: bells.clone(),
                cpu,
                policy: policy.clone(),
                identity: identity.clone(),
                seed: entropy(),
                closures: Arc::clone(&closures),
                jetstream: allotments.next(),
                errands: Box::new(errands.clone()),
            };
            let listed = || policy.options.shards.cpus.clone().unwrap_or_default();
            let cpus = cpu.map_or_else(listed, |cpu| vec![cpu]);
            Launch { cpus, bell: bells[id].clone(), main: async |core| driver.run(core).await }
        });
        let threads = Threads::start(launches.collect()).map_err(StartError)?;
        match pin {
            true => info!("  Shards:   {count}, pinned to CPUs {cpus:?}"),
            false => info!("  Shards:   {count}, not pinned"),
        }
        Ok(threads)
    }
}

/// Returns when every shard has carried it out.
pub fn command(shards: &[Mailbox], command: fn(Sender<()>) -> Command) {
    let (waiter, ends) = crossbeam_channel::bounded(0);
    shards.iter().for_each(|shard| shard.send(command(waiter.clone())));
    drop(waiter);
    ends.iter().for_each(drop);
}

/// Returns when these shards have handled what their sockets hold now, or after `patience`.
pub fn await_input_handled<'a>(shards: impl Iterator<Item = &'a Mailbox>, patience: Duration) {
    let (waiter, ends) = crossbeam_channel::bounded(0);
    shards.for_each(|shard| shard.send(Command::HandleInput(waiter.clone())));
    drop(waiter);
    // It fails either way, since nothing is sent.
    let _ = ends.recv_timeout(patience);
}

/// Has every shard finish a turn that starts after this call, and report.
pub fn survey(shards: &[Mailbox], deadline: Option<Instant>) -> Option<Vec<ShardReport>> {
    let (asker, answers) = crossbeam_channel::bounded(shards.len());
    shards.iter().for_each(|shard| shard.send(Command::Report(asker.clone())));
    let answer = |_| match deadline {
        Some(deadline) => answers.recv_deadline(deadline).ok(),
        None => answers.recv().ok(),
    };
    let mut reports: Vec<_> = shards.iter().map(answer).collect::<Option<_>>()?;
    reports.sort_by_key(|report| report.id);
    Some(reports)
}

/// Asks every shard's JetStream, slice by slice. `None` if one takes longer than `patience`.
pub fn inspect(shards: &[Mailbox], query: &Query, patience: Duration) -> Option<Report> {
    let ask = |shard: usize, from| {
        let (asker, answer) = crossbeam_channel::bounded(1);
        shards[shard].send(Command::Inspect(Query { from, ..query.clone() }, asker));
        (shard, answer)
    };
    let mut awaited: VecDeque<_> = (0..shards.len()).map(|shard| ask(shard, query.from)).collect();
    let mut slices = Vec::new();
    while let Some((shard, answer)) = awaited.pop_front() {
        let slice: Report = answer.recv_timeout(patience).ok()?;
        awaited.extend(slice.next.map(|from| ask(shard, from)));
        slices.push(slice);
    }
    Some(Report::of(slices))
}

#[cfg(test)]
mod tests {
    use std::{iter, thread};

    use super::*;

    #[test]
    fn input_is_awaited_until_the_last_shard_answers_or_patience_ends() {
        let [(prompt, answered), (stuck, _unanswered)] =
            [(); 2].map(|()| Mailbox::new(Bell::new().unwrap()));
        thread::spawn(move || answered.iter().for_each(drop));
        await_input_handled(iter::once(&prompt), Duration::MAX);

        let (start, patience) = (Instant::now(), Duration::from_millis(20));
        await_input_handled([&prompt, &stuck].into_iter(), patience);
        assert!(start.elapsed() >= patience);
    }
}
