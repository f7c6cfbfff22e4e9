//! The whole server's leaf links: it keeps each remote dialled, and finds links that clash.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use midge_shards::Instant;

use super::account_name;
use super::forms::Card;
use super::schedule::{Pause, Purpose, RemoteId, Schedule};
use crate::accounts::AccountId;
use crate::auth::exchange::Peer;
use crate::jetstream::account_mark;
use crate::links::exchange::{self, Dial};
use crate::links::party::World;
use crate::links::topology::Desk;
use crate::routing::Role;

#[derive(Debug)]
pub enum Memo {
    Arrived(Arc<Guest>),
    Left(Arc<Guest>),
    Linked {
        remote: RemoteId,
        link: Peer,
        account: AccountId,
        card: Arc<Card>,
    },
    Learned {
        remote: RemoteId,
        urls: Vec<String>,
    },
    /// A dialled connection has closed, linked or not.
    Ended {
        remote: RemoteId,
        penalty: Duration,
    },
}

#[derive(Debug)]
pub enum Order {
    YieldToNewer,
    BreakLoop,
}

/// A link that we accepted.
#[derive(Debug)]
pub struct Guest {
    pub(super) account: AccountId,
    pub(super) card: Arc<Card>,
    pub(super) role: Role,
    pub(super) link: Peer,
    pub(super) cid: u64,
}

#[derive(Clone, Debug, Default)]
pub struct View {
    /// Where the cluster's other servers accept leaves, sorted.
    pub(super) neighbour_urls: Vec<String>,
    /// Where those of them that take leaves have a WebSocket port.
    pub(super) websocket_urls: Vec<String>,
    /// The names that hubs have for our accounts, where they differ.
    pub(super) aliases: BTreeMap<String, String>,
    /// The system account's link has led to a hub that does not share its JetStream with us.
    pub is_apart_from_hub: bool,
    /// See [`Host::stranded`](crate::jetstream::Host::stranded).
    pub stranded: Vec<u64>,
}

#[derive(Default)]
pub struct Registry {
    remotes: BTreeMap<RemoteId, Schedule>,
    remotes_made: u64,
    /// When the next account will be stranded.
    strands_at: Option<Instant>,
    /// By account and the peer's name, and oldest first.
    guests: BTreeMap<(AccountId, String), Vec<Arc<Guest>>>,
}

impl Registry {
    pub fn follow(&mut self, desk: &mut Desk) {
        let world = &mut *desk.world;
        let options = world.policy.options.clone();
        let configured = &options.links.leaves.remotes;
        // One that has been removed is remembered until its link has gone, in case it comes back.
        self.remotes.retain(|_, it| {
            it.is_busy() || configured.iter().any(|remote| remote.is_same(&it.remote))
        });
        for remote in configured {
            match self.remotes.values_mut().find(|it| it.remote.is_same(remote)) {
                Some(schedule) => schedule.update(remote, world.now, &mut world.random),
                None => {
                    self.remotes_made += 1;
                    let schedule = Schedule::new(remote, world.now, &mut world.random);
                    self.remotes.insert(RemoteId(self.remotes_made), schedule);
                }
            }
        }

        let neighbours = world.view.mesh.neighbours.iter();
        let mut urls: Vec<_> = neighbours.flat_map(|it| it.leaf_urls.iter().cloned()).collect();
        urls.sort();
        urls.dedup();
        let hubs = world.view.mesh.neighbours.iter().filter(|it| !it.leaf_urls.is_empty());
        let websocket_urls: Vec<_> = hubs.flat_map(|it| it.websocket_urls.clone()).collect();
        let told = &world.view.leaves;
        if urls != told.neighbour_urls || websocket_urls != told.websocket_urls {
            world.view.leaves =
                Arc::new(View { neighbour_urls: urls, websocket_urls, ..View::clone(told) });
        }
        self.handle_timeout(desk);
    }

    pub fn hear(&mut self, memo: Memo, desk: &mut Desk) {
        match memo {
            Memo::Arrived(guest) => self.arrive(guest, desk),
            Memo::Left(guest) => {
                let key = (guest.account, guest.card.name.clone());
                let Some(namesakes) = self.guests.get_mut(&key) else { return };
                namesakes.retain(|other| other.cid != guest.cid);
                if namesakes.is_empty() {
                    self.guests.remove(&key);
                }
            }
            Memo::Linked { remote, link, account, card } => {
                if let Some(schedule) = self.remotes.get_mut(&remote) {
                    schedule.linked();
                }
                self.note_stranded(desk.world);
                note_alias(account, &card.account, desk.world);
                if desk.world.policy.accounts.system() == Some(account) {
                    let is_apart = !super::fence::is_shared(&card, desk.world);
                    let view = View {
                        is_apart_from_hub: is_apart,
                        ..View::clone(&desk.world.view.leaves)
                    };
                    desk.world.view.leaves = Arc::new(view);
                }
                if self.is_hub_of(account, &card.cluster) {
                    desk.orders.push((link, exchange::Order::Leaf(Order::BreakLoop)));
                }
            }
            Memo::Learned { remote, urls } => {
                if let Some(schedule) = self.remotes.get_mut(&remote) {
                    schedule.learn(&urls, &mut desk.world.random);
                }
            }
            Memo::Ended { remote, penalty } => {
                if let Some(schedule) = self.remotes.get_mut(&remote) {
                    schedule.ended(pause(desk.world), penalty);
                }
                self.follow(desk);
            }
        }
    }

    /// A leaf that dials again has given up its last link, which we may not have noticed yet.
    fn arrive(&mut self, guest: Arc<Guest>, desk: &mut Desk) {
        let card = &guest.card;
        let namesakes = self.guests.entry((guest.account, card.name.clone())).or_default();
        let twin = namesakes.iter().position(|other| {
            (&other.card.cluster, &other.card.account) == (&card.cluster, &card.account)
        });
        let Some(twin) = twin.filter(|_| !card.name.is_empty() && !card.account.is_empty()) else {
            return namesakes.push(guest);
        };
        tracing::warn!("Replacing the leafnode connection from server {:?}", card.name);
        // Memos from different shards may come in any order.
        let twin = &mut namesakes[twin];
        let older = if twin.cid < guest.cid { std::mem::replace(twin, guest) } else { guest };
        desk.orders.push((older.link, exchange::Order::Leaf(Order::YieldToNewer)));
    }

    /// Interest never returns to its cluster, so a loop of two shows only in who is linked.
    fn is_hub_of(&self, account: AccountId, cluster: &str) -> bool {
        let guests = self.guests.range((account, String::new())..).flat_map(|(_, guests)| guests);
        let mut guests = guests.take_while(|guest| guest.account == account);
        !cluster.is_empty() && guests.any(|it| it.role == Role::Hub && it.card.cluster == cluster)
    }

    pub fn undialled(&mut self, Purpose { id, url, .. }: Purpose, cause: &str, desk: &mut Desk) {
        let Some(schedule) = self.remotes.get_mut(&id) else { return };
        let (attempt, is_again) = schedule.missed(pause(desk.world));
        let text = format!(
            "Error trying to connect as leafnode to remote server \"{url}\" (attempt {attempt}): \
             {cause}"
        );
        if desk.world.policy.options.links.reports(attempt, is_again) {
            tracing::error!("{text}");
        } else {
            tracing::debug!("{text}");
        }
        self.follow(desk);
    }

    fn note_stranded(&mut self, world: &mut World) {
        let failing = self.remotes.values().filter_map(|it| Some((it.strands_at()?, &it.remote)));
        let (past, coming): (Vec<_>, Vec<_>) = failing.partition(|(at, _)| *at <= world.now);
        let stranded: Vec<_> =
            past.iter().map(|(_, remote)| account_mark(&remote.account)).collect();
        self.strands_at = coming.iter().map(|(at, _)| *at).min();
        if stranded != world.view.leaves.stranded {
            world.view.leaves = Arc::new(View { stranded, ..View::clone(&world.view.leaves) });
        }
    }

    pub fn handle_timeout(&mut self, desk: &mut Desk) {
        self.note_stranded(desk.world);
        for (&id, schedule) in &mut self.remotes {
            let Some(purpose) = schedule.dial(id, desk.world.now) else { continue };
            let Purpose { url, remote, .. } = &purpose;
            tracing::debug!("Trying to connect as leafnode to remote server on \"{url}\"");
            let (host, port, timeout) = match &remote.proxy {
                Some(proxy) => (&proxy.host, proxy.port, proxy.timeout),
                None => (&url.host, url.port, None),
            };
            desk.dials.push(Dial {
                host: host.clone(),
                port,
                timeout: timeout.unwrap_or(remote.dial_timeout),
                credentials: remote.credentials.clone(),
                purpose: exchange::Purpose::Leaf(purpose),
            });
        }
    }

    pub fn deadline(&self) -> Instant {
        self.remotes
            .values()
            .map(Schedule::deadline)
            .chain(self.strands_at)
            .min()
            .unwrap_or(Instant::NEVER)
    }
}

fn pause(world: &mut World) -> Pause<'_> {
    let interval = world.policy.options.links.leaves.reconnect;
    Pause { now: world.now, interval, random: &mut world.random }
}

fn note_alias(account: AccountId, alias: &str, world: &mut World) {
    let name = account_name(account, world);
    let known = world.view.leaves.aliases.get(name).map_or(name, String::as_str);
    if !alias.is_empty() && alias != known {
        let mut view = View::clone(&world.view.leaves);
        view.aliases.insert(name.into(), alias.into());
        world.view.leaves = Arc::new(view);
    }
}
