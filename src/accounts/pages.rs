//! A table by account. Snapshots share the pages that did not change, so a change costs little
//! among many accounts.

use std::sync::Arc;

use super::AccountId;

const PAGE_LEN: usize = 64;

pub struct Pages<T>(Vec<Arc<[Option<Arc<T>>; PAGE_LEN]>>);

impl<T> Pages<T> {
    #[inline]
    pub fn get(&self, id: AccountId) -> Option<&T> {
        self.0.get(id.index() / PAGE_LEN)?[id.index() % PAGE_LEN].as_deref()
    }

    /// By id.
    pub fn iter(&self) -> impl Iterator<Item = (AccountId, &T)> {
        let places = self.0.iter().flat_map(|page| page.iter()).zip(0..);
        places.filter_map(|(item, index)| Some((AccountId(index), item.as_deref()?)))
    }

    /// Where it has not the very items of an `earlier` state of itself. Shared pages are passed by.
    pub fn changed_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = AccountId> {
        let is_shared = move |&page: &usize| {
            earlier.0.get(page).is_some_and(|before| Arc::ptr_eq(before, &self.0[page]))
        };
        let pages = (0..self.0.len()).filter(move |page| !is_shared(page));
        let ids = pages.flat_map(|page| page * PAGE_LEN..(page + 1) * PAGE_LEN);
        ids.map(|index| AccountId(index as u32)).filter(move |&id| {
            self.get(id).map(std::ptr::from_ref) != earlier.get(id).map(std::ptr::from_ref)
        })
    }

    pub fn place(&mut self, id: AccountId) -> &mut Option<Arc<T>> {
        let page = id.index() / PAGE_LEN;
        if self.0.len() <= page {
            self.0.resize(page + 1, Arc::new([const { None }; PAGE_LEN]));
        }
        &mut Arc::make_mut(&mut self.0[page])[id.index() % PAGE_LEN]
    }
}

impl<T> Default for Pages<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Clone for Pages<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
