//! Joins monitoring to the server's threads.

use std::io;
use std::time::Instant;

use super::shards::{inspect, survey};
use super::{Server, lock};
use crate::monitor::{Bureau, Observer, PATIENCE, Site};
use crate::shard::Command;

impl Server {
    pub(crate) fn observer(&self) -> Observer {
        self.observer.as_ref().expect("it starts with the shards").0.clone()
    }

    pub(crate) fn bureau(&self) -> Bureau {
        self.bureau.clone()
    }

    pub(super) fn start_observer(&mut self) -> io::Result<()> {
        let [surveyed, inspected, visited, counted] = [(); 4].map(|()| self.mailboxes.clone());
        let (current, deadline) = (self.current.clone(), || Instant::now() + PATIENCE);
        let desk = self.authority.as_ref().expect("it starts before the shards").desk();
        let shakes = self.handshakes.as_ref().expect("they start before the shards").waiting();
        let (asked, bureau) = (desk.clone(), self.bureau());
        let queues = move || {
            let mailboxes = counted.iter().enumerate();
            let mailboxes = mailboxes.map(|(id, it)| (format!("shard-{id} mailbox"), it.backlog()));
            let helpers = [
                ("authority", desk.backlog()),
                ("handshakes", shakes.len()),
                ("observer", bureau.backlog()),
            ];
            mailboxes.chain(helpers.map(|(name, length)| (name.into(), length))).collect()
        };
        let observer = Observer::new(Site {
            current: Box::new(move || lock(&current).clone()),
            survey: Box::new(move || survey(&surveyed, Some(deadline()))),
            inspect: Box::new(move |query| inspect(&inspected, &query, PATIENCE)),
            shards: self.mailboxes.len(),
            visit: Box::new(move |shard, visit| visited[shard].send(Command::Visit(visit))),
            dossier: Box::new(move |account| asked.ask_about(account)),
            queues: Box::new(queues),
            link_ports: self.link_addresses.map(|address| address.map_or(0, |it| it.port())),
            monitor: self.monitor_address,
        });
        self.observer = Some((observer.clone(), self.bureau.open(observer)?));
        Ok(())
    }
}
