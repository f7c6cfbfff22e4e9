//! Shows an importer's interest in the account that it imports from.
//!
//! Other servers know nothing of our imports: a stream's messages cross links in the exporter's
//! account, and each server feeds its own importers. Every shard knows all interest, so each casts
//! the shadows for itself, and none crosses between them.

use std::sync::Arc;

use super::hearing::Place;
use super::names::Name;
use super::roster::LinkId;
use super::rules::Source;
use super::takers::{Class, Taker};
use crate::accounts::{AccountId, Accounts, StreamImport};
use crate::routing::Router;
use crate::subject::Pattern;

/// An exporter, and a pattern there.
type Shadow = (AccountId, Vec<u8>);

impl Router {
    pub fn adopt_accounts(&mut self, accounts: Arc<Accounts>) {
        let before = std::mem::replace(&mut self.far.accounts, accounts.clone());
        if self.far.is_linked {
            self.follow_accounts();
        }
        let has_changed = |id: &AccountId| !before.has_same(&accounts, *id);
        for account in Vec::from_iter(self.far.entrances.keys().copied().filter(has_changed)) {
            self.open_entrances(account);
        }
    }

    /// Until a server has a link, its accounts and imports cost routing nothing.
    pub(super) fn become_linked(&mut self) {
        if !std::mem::replace(&mut self.far.is_linked, true) {
            self.follow_accounts();
        }
    }

    fn follow_accounts(&mut self) {
        let (accounts, known_before) = (self.far.accounts.clone(), self.far.known.len());
        for (id, _) in accounts.iter() {
            if !std::mem::replace(&mut self.open_table(id).is_known, true) {
                self.far.known.push(id);
            }
        }
        if self.far.known.len() > known_before {
            self.far.unseated.extend(&self.far.trunks);
        }
        for place in 0..self.far.known.len() {
            let id = self.far.known[place];
            let imports = accounts.get(id).map(|it| &it.streams).filter(|it| !it.is_empty());
            if imports != self.tables[id.index()].imports.as_ref() {
                self.recast(id, -1);
                self.tables[id.index()].imports = imports.cloned();
                self.recast(id, 1);
            }
        }
    }

    /// Adds all of an importer's shadows, or takes them away.
    fn recast(&mut self, account: AccountId, sign: i64) {
        let table = &self.tables[account.index()];
        let Some(imports) = &table.imports else { return };
        let mut casts = Vec::new();
        for (entry, interest) in table.index.iter() {
            let shadows = shadows(imports, table.index.pattern(entry));
            for (queue, members) in interest.all().filter(|_| !shadows.is_empty()) {
                let mut weights = vec![(Source::Own, Name::NONE, members.own_weight(queue))];
                for band in members.far.bands().iter().filter(|band| casts_one(band.class)) {
                    let takers = band.takers.iter();
                    weights.extend(takers.map(|it| (band.class.source, it.origin, it.weight)));
                }
                casts.push((shadows.clone(), queue.map(<[u8]>::to_vec), weights));
            }
        }
        for (shadows, queue, weights) in casts {
            for (source, origin, weight) in weights {
                self.cast(&shadows, queue.as_deref(), source, origin, sign * weight as i64);
            }
        }
    }

    pub(super) fn shadows_of(&self, place: Place, class: Class) -> Vec<Shadow> {
        let table = &self.tables[place.account.index()];
        match &table.imports {
            Some(imports) if casts_one(class) => shadows(imports, table.index.pattern(place.entry)),
            _ => Vec::new(),
        }
    }

    pub(super) fn cast(
        &mut self,
        shadows: &[Shadow],
        queue: Option<&[u8]>,
        source: Source,
        origin: Name,
        delta: i64,
    ) {
        let (class, link) = (Class { is_shadow: true, ..self.class_here(source) }, LinkId::NONE);
        for &(account, ref pattern) in shadows.iter().filter(|_| delta != 0) {
            let Some(pattern) = Pattern::parse(pattern) else { continue };
            let index = &mut self.open_table(account).index;
            let entry = index.entry(pattern);
            let members = index[entry].members(queue);
            let before = members.map_or(0, |members| members.far.weight_of(class, origin, link));
            let weight =
                before.checked_add_signed(delta).expect("only what was cast is taken away");
            self.set_taker(Place { account, entry, queue }, class, Taker { origin, link, weight });
        }
    }
}

/// A stream goes no further than its importer, so a shadow casts none.
fn casts_one(class: Class) -> bool {
    class.source.is_fed() && !class.is_shadow
}

fn shadows(imports: &[StreamImport], pattern: Pattern) -> Vec<Shadow> {
    let shadow = |import: &StreamImport| Some((import.exporter, import.trace_back(pattern)?));
    imports.iter().filter_map(shadow).collect()
}
