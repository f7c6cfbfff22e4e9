//! What logins rest on: the resolver's accounts, other servers, and the letters about both.

use midge_shards::Instant;

use super::super::Now;
use super::super::archive::Stored;
use super::super::charter::Charter;
use super::super::claims::Counter;
use super::super::library::News;
use super::super::peers::{self, Desk, Peers};
use super::super::sync::INBOX_TOKEN;
use super::Court;
use crate::auth::exchange::Letter;

impl Court {
    pub fn stored(&mut self, stored: Stored, now: Now) {
        let library = self.charter.library.as_mut().expect("only a library has store jobs");
        match (stored, self.sync.as_mut().zip(self.charter.catalog.system())) {
            (Stored::Loaded(key, found), _) => library.loaded(&key, found, &mut self.outbox, now),
            (Stored::Kept(account, saved), _) => library.kept(account, saved, now),
            (Stored::Errand(done, reply), _) => {
                self.counter(&reply, now).expect("it took the request").finish(done);
            }
            (Stored::Digest(digest), Some((sync, system))) => {
                sync.digested(digest, system, &mut self.outbox);
            }
            (Stored::Merged(accounts), Some((sync, _))) => {
                sync.merged();
                accounts.into_iter().for_each(|account| library.saved(account, now));
            }
            (Stored::Digest(_) | Stored::Merged(_), None) => unreachable!("a sync gave that job"),
        }
    }

    pub fn announce_lame_duck(&mut self, now: Now) {
        self.with_peers(now, |_, desk| desk.crier.lame_duck());
    }

    /// Tells the other servers that this one stops, and that its connections no longer count.
    pub fn resign(&mut self, now: Now) {
        self.with_peers(now, Peers::resign);
    }

    /// The other servers that have been heard from.
    pub fn other_servers(&self) -> usize {
        self.peers.count()
    }

    pub(super) fn follow_cluster(&mut self, name: String, neighbours: Vec<String>, now: Now) {
        if self.outbox.mesh_name != name {
            self.outbox.mesh_name = name;
            self.charter.catalog.touch();
        }
        self.peers.follow(neighbours, now);
    }

    pub(super) fn follow_library(&mut self, now: Now) {
        let Charter { library: Some(library), catalog, .. } = &mut self.charter else { return };
        library.end_overdue_lookups(now);
        let News { changed, woken } = library.take_news();
        for key in changed {
            catalog.get(&key).into_iter().for_each(|account| self.docket.recall_seated(account.id));
            match library.get(&key) {
                Some(account) => catalog.insert(account.spec()),
                None => catalog.remove(&key),
            }
            // It may have gained or lost a callout, which the policy listens for.
            catalog.touch();
            self.peers.inquire(&key);
        }
        for (peer, key) in woken {
            // It may have left since.
            if self.docket.get_mut(peer).is_some_and(|case| case.wait.is_some()) {
                self.docket.recall(peer).fetched.push(key);
            }
        }
    }

    /// Comes after the logins, whose counts it tells.
    pub(super) fn attend_to_peers(&mut self, now: Now) {
        if self.with_peers(now, Peers::speak).is_some() && peers::are_possible(&self.outbox.options)
        {
            self.sync.iter_mut().for_each(|sync| sync.work(&mut self.outbox, now));
        }
    }

    pub(super) fn peers_deadline(&self) -> Instant {
        if !peers::are_possible(&self.outbox.options) || self.charter.catalog.system().is_none() {
            return self.peers.deadline();
        }
        let sync = self.sync.as_ref().map_or(Instant::NEVER, |sync| sync.deadline());
        self.peers.deadline().min(sync)
    }

    /// Does nothing on a server without a system account.
    pub(super) fn with_peers<T>(
        &mut self,
        now: Now,
        work: impl FnOnce(&mut Peers, &mut Desk) -> T,
    ) -> Option<T> {
        let mut desk = Desk::new(&self.charter.catalog, &mut self.docket, &mut self.outbox, now)?;
        Some(work(&mut self.peers, &mut desk))
    }

    pub(super) fn read(&mut self, letter: &Letter, now: Now) {
        let is_system = Some(letter.account) == self.charter.catalog.system();
        let Some(token) = letter.subject.strip_prefix(self.outbox.inbox_prefix().as_bytes()) else {
            if is_system && !self.read_news(letter, now) {
                self.counter(&letter.reply, now).into_iter().for_each(|mut it| it.serve(letter));
            }
            return;
        };
        let (token, payload) = (String::from_utf8_lossy(token), &letter.body[letter.headers_len..]);
        if let Some(peer) = self.callouts.addressee(letter.account, &token) {
            let case = self.docket.recall(peer);
            self.callouts.receive(case, payload, &self.charter, now);
        } else if let Some(library) = self.charter.library.as_mut().filter(|_| is_system) {
            let text = String::from_utf8_lossy(payload);
            match &mut self.sync {
                Some(sync) if token == INBOX_TOKEN => sync.receive(&text),
                _ => library.answered(&token, &text, self.peers.count(), &mut self.outbox, now),
            }
        }
    }

    /// Returns whether it was from one server to the others.
    fn read_news(&mut self, letter: &Letter, now: Now) -> bool {
        let was_alone = self.peers.count() == 0;
        let is_news = self.with_peers(now, |peers, desk| peers.read(letter, desk));
        if was_alone && self.peers.count() > 0 {
            self.sync.iter_mut().for_each(|sync| sync.hurry());
            self.charter.library.iter_mut().for_each(|library| library.seek_again());
        }
        is_news == Some(true)
    }

    fn counter<'a>(&'a mut self, reply: &'a [u8], now: Now) -> Option<Counter<'a>> {
        Some(Counter {
            library: self.charter.library.as_mut()?,
            outbox: &mut self.outbox,
            errands: &mut self.errands,
            system: self.charter.catalog.system()?,
            system_name: self.charter.catalog.system_name()?,
            reply,
            now,
        })
    }
}
