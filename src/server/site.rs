//! Joins monitoring to the server's threads.

use std::time::Instant;

use super::shards::{inspect, survey};
use super::{Server, lock};
use crate::monitor::{Observer, PATIENCE, Site};
use crate::shard::Command;
use crate::system;

impl Server {
    pub(crate) fn observer(&self) -> Observer {
        self.observer.clone().expect("it starts with the shards")
    }

    pub(super) fn make_observer(&self, system: system::Desk) -> Observer {
        let [surveyed, inspected, visited, counted] = [(); 4].map(|()| self.mailboxes.clone());
        let (current, deadline) = (self.current.clone(), || Instant::now() + PATIENCE);
        let desk = self.authority.as_ref().expect("it starts before the shards").desk();
        let shakes = self.handshakes.as_ref().expect("they start before the shards").waiting();
        let asked = desk.clone();
        let queues = move || {
            let mailboxes = counted.iter().enumerate();
            let mailboxes = mailboxes.map(|(id, it)| (format!("shard-{id} mailbox"), it.backlog()));
            let helpers = [("authority", desk.backlog()), ("handshakes", shakes.len())];
            let helpers = helpers.into_iter().chain(system.backlogs());
            mailboxes.chain(helpers.map(|(name, length)| (name.into(), length))).collect()
        };
        Observer::new(Site {
            current: Box::new(move || lock(&current).clone()),
            survey: Box::new(move || survey(&surveyed, Some(deadline()))),
            inspect: Box::new(move |query| inspect(&inspected, &query, PATIENCE)),
            shards: self.mailboxes.len(),
            visit: Box::new(move |shard, visit| visited[shard].send(Command::Visit(visit))),
            dossier: Box::new(move |account| asked.ask_about(account)),
            queues: Box::new(queues),
            link_ports: self.link_addresses.map(|address| address.map_or(0, |it| it.port())),
            monitor: self.monitor_address,
        })
    }
}
