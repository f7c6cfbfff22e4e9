//! JetStream's watches on interest, each of which follows its subject into the importing accounts.

use slab::Slab;

use crate::accounts::{AccountId, Accounts};
use crate::client::Dispatch;
use crate::jetstream::{Inlet, Signal, Watch};

#[derive(Default)]
pub struct Watches(Slab<Watcher>);

struct Watcher {
    inlet: Inlet,
    /// The subject in its own account, then what each importer calls it.
    places: Vec<(AccountId, Vec<u8>)>,
}

impl Watches {
    pub fn add(
        &mut self,
        account: AccountId,
        subject: &[u8],
        inlet: Inlet,
        dispatch: &mut Dispatch,
    ) -> Watch {
        let id = self.0.vacant_key() as u32;
        let places = vec![(account, subject.into())];
        self.0.insert(Watcher { inlet, places });
        self.0[id as usize].enlist(id, dispatch);
        Watch(id)
    }

    pub fn remove(&mut self, Watch(id): Watch, dispatch: &mut Dispatch) {
        self.0.remove(id as usize).withdraw(id, dispatch);
    }

    pub fn follow_imports(&mut self, before: &Accounts, after: &Accounts, dispatch: &mut Dispatch) {
        for (id, watcher) in &mut self.0 {
            if !before.has_same(after, watcher.places[0].0) {
                watcher.withdraw(id as u32, dispatch);
                watcher.enlist(id as u32, dispatch);
                dispatch.router.watchlist.alerted.insert(id as u32);
            }
        }
    }

    /// Passes on what the router has noticed.
    #[inline]
    pub fn signal(&self, dispatch: &mut Dispatch) {
        while let Some(id) = dispatch.router.watchlist.alerted.pop_first() {
            let inlet = self.0[id as usize].inlet;
            dispatch.clients.inbox.signals.push((inlet, Signal::InterestChanged));
        }
    }
}

impl Watcher {
    fn enlist(&mut self, id: u32, dispatch: &mut Dispatch) {
        let (account, subject) = &self.places[0];
        let imported = dispatch.imported_as(*account, subject);
        self.places.splice(1.., imported);
        for (account, subject) in &self.places {
            dispatch.router.watch(*account, subject, id);
        }
    }

    fn withdraw(&self, id: u32, dispatch: &mut Dispatch) {
        for (account, subject) in &self.places {
            dispatch.router.watchlist.remove(*account, subject, id);
        }
    }
}
