//! Lines that name their account, which this server may not have yet, or may lose.

use std::collections::BTreeMap;

use tracing::error;

use crate::accounts::AccountId;
use crate::auth::exchange::Request;
use crate::links::errand::Errand;
use crate::links::holdings::{Holdings, NETWORK_BYTES_MAX, TOO_MUCH_INTEREST};
use crate::links::party::{Context, Outcome};
use crate::protocol::Quoted;
use crate::protocol::link::InterestLine;
use crate::routing::Advert;
use crate::subject::Pattern;

/// The memory that one link may take for accounts that are not here.
const BYTES_MAX: usize = 16 << 20;
/// What keeping a line or an account costs, besides its names.
const ENTRY_BYTES: usize = 160;

#[derive(Default)]
pub struct Strays {
    /// Of the interest that the router has.
    holdings: Holdings,
    /// By account name, the weight of each line.
    kept: BTreeMap<Box<[u8]>, BTreeMap<Key, u32>>,
    bytes: usize,
    has_overflowed: bool,
    /// The accounts in which the router has heard this link.
    heard: BTreeMap<AccountId, Box<[u8]>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    origin: Box<[u8]>,
    pattern: Box<[u8]>,
    queue: Option<Box<[u8]>>,
}

#[derive(PartialEq, Eq)]
enum Kept {
    FirstOfItsAccount,
    Quietly,
    FirstToOverflow,
}

impl Key {
    fn bytes(&self, account: &[u8]) -> usize {
        let queue = self.queue.as_ref().map_or(0, |queue| queue.len());
        ENTRY_BYTES + account.len() + self.origin.len() + self.pattern.len() + queue
    }
}

impl Strays {
    fn keep(&mut self, line: InterestLine) -> Kept {
        let InterestLine { origin, account, pattern, queue, weight } = line;
        let key =
            Key { origin: origin.into(), pattern: pattern.into(), queue: queue.map(Box::from) };
        let (bytes, is_known) = (key.bytes(account), self.kept.contains_key(account));
        if let Some(lines) = self.kept.get_mut(account)
            && lines.remove(&key).is_some()
        {
            self.bytes -= bytes;
            if lines.is_empty() {
                self.kept.remove(account);
            }
        }
        if weight == 0 {
            return Kept::Quietly;
        }
        if self.bytes + bytes > BYTES_MAX {
            let is_news = !std::mem::replace(&mut self.has_overflowed, true);
            return if is_news { Kept::FirstToOverflow } else { Kept::Quietly };
        }
        self.bytes += bytes;
        self.kept.entry(account.into()).or_default().insert(key, weight);
        if is_known { Kept::Quietly } else { Kept::FirstOfItsAccount }
    }
}

impl Context<'_> {
    /// For a route or a gateway, whose lines name accounts. The last one is remembered.
    #[inline]
    pub fn account(&mut self, name: &[u8]) -> Option<AccountId> {
        let (accounts, last) =
            (&self.world.policy.accounts, &mut self.wire.connection.last_account);
        if last.and_then(|id| accounts.get(id)).is_none_or(|it| it.name.as_bytes() != name) {
            *last = accounts.find(str::from_utf8(name).ok()?);
        }
        *last
    }

    /// Hears a line of theirs, which they let in, for the account that it names. If the policy
    /// lacks that, the line is kept, within a bound, and the authority is asked for the account.
    pub fn hear_named(&mut self, line: InterestLine) -> Outcome {
        let InterestLine { origin, pattern, queue, weight, .. } = line;
        let Some(pattern) = Pattern::parse(pattern) else {
            error!(
                "{} - Ignored interest in the invalid subject {}",
                self.wire,
                Quoted::from(pattern)
            );
            return Ok(());
        };
        if let Some(account) = self.account(line.account) {
            self.wire.connection.strays.heard.entry(account).or_insert_with(|| line.account.into());
            let advert = Advert { account, pattern, queue, weight, origin };
            let count = self.router.hear(self.wire.peer().socket, advert);
            let holdings = &mut self.wire.connection.strays.holdings;
            holdings.note(count, line.pattern, queue);
            if holdings.exceeds(NETWORK_BYTES_MAX) {
                return Err(TOO_MUCH_INTEREST);
            }
            return Ok(());
        }
        match self.wire.connection.strays.keep(line) {
            Kept::FirstOfItsAccount => {
                let request = Request::Load(String::from_utf8_lossy(line.account).into());
                self.wire.common.errands.push(Errand::Authority(request));
            }
            Kept::Quietly => {}
            Kept::FirstToOverflow => error!(
                "{} - Too much interest in accounts that this server lacks, such as {}: the rest \
                 is dropped",
                self.wire,
                Quoted::from(line.account)
            ),
        }
        Ok(())
    }

    /// Withdraws the lines heard by [`Self::hear_named`] that `keeps` turns down.
    pub fn sift_named(&mut self, mut keeps: impl FnMut(Advert) -> bool) {
        let socket = self.wire.peer().socket;
        let holdings = &mut self.wire.connection.strays.holdings;
        self.router.sift(socket, |advert| {
            let is_kept = keeps(advert);
            if !is_kept {
                holdings.forget(advert);
            }
            is_kept
        });
    }

    /// The policy has changed: lines go to the router or come back from it, as their accounts do.
    pub(in crate::links) fn follow_accounts(&mut self) -> Outcome {
        let (socket, accounts) = (self.wire.peer().socket, &self.world.policy.accounts);
        let strays = &mut self.wire.connection.strays;
        let gone: BTreeMap<_, _> =
            strays.heard.extract_if(.., |&id, _| accounts.get(id).is_none()).collect();
        if !gone.is_empty() {
            self.router.sift(socket, |advert| {
                let Advert { account, pattern, queue, weight, origin } = advert;
                let Some(account) = gone.get(&account) else { return true };
                strays.holdings.forget(advert);
                strays.keep(InterestLine {
                    origin,
                    account,
                    pattern: pattern.as_bytes(),
                    queue,
                    weight,
                });
                false
            });
        }

        let is_here =
            |name: &[u8]| str::from_utf8(name).is_ok_and(|it| accounts.find(it).is_some());
        let found: Vec<_> = strays.kept.extract_if(.., |name, _| is_here(name)).collect();
        for (account, lines) in &found {
            for (key, &weight) in lines {
                self.wire.connection.strays.bytes -= key.bytes(account);
                let (Key { origin, pattern, .. }, queue) = (key, key.queue.as_deref());
                self.hear_named(InterestLine { origin, account, pattern, queue, weight })?;
            }
        }
        Ok(())
    }
}
