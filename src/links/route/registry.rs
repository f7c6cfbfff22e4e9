//! The mesh as this server knows it: its name, who is in it, and what is still to be dialled.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use indexmap::IndexSet;
use midge_shards::{Instant, ShardId};
use serde_json::Value;
use tracing::{info, warn};

use super::calls::{CallId, Calls, Need, Source};
use super::forms::Info;
use super::lanes::Lane;
use super::naming::{Name, Naming};
use super::pool::Slot;
use super::roster::{Roster, Seat};
use super::{
    Approach, Claim, DUPLICATE, Ending, Memo, ORPHANED, Order, Purpose, REMOVED, RENAMED, View,
};
use crate::auth::exchange::Peer;
use crate::links::exchange;
use crate::links::party::{Fault, Outcome, World};
use crate::links::topology::Desk;
use crate::options::links::spec::Cluster;

/// Beside one connection: one from each shard of both servers, with room for those being replaced.
const LANES_MAX: usize = 4096;

#[derive(Default)]
pub struct Registry {
    /// The options as they were last followed.
    cluster: Option<Arc<Cluster>>,
    naming: Naming,
    /// By server id. None is without a seat.
    rosters: BTreeMap<String, Roster>,
    calls: Calls,
    /// The accounts that a neighbour has pinned ahead of our own reload, each with that neighbour.
    adopted: BTreeMap<String, String>,
    pinned: Arc<BTreeSet<String>>,
    /// Clients have been told of another server.
    has_advertised: bool,
    has_advertised_websockets: bool,
    due: Option<Instant>,
}

impl Registry {
    pub fn follow(&mut self, desk: &mut Desk) {
        let options = desk.world.policy.options.clone();
        let Some(cluster) = &options.links.cluster else {
            // A leaf, or a server with gateways, may name its cluster and yet have no routes.
            let cluster = options.links.cluster_name.clone().unwrap_or_default();
            let is_lame = desk.world.identity.addresses.is_withdrawn;
            return show(View { cluster, is_lame, ..View::default() }, desk.world);
        };
        if self.cluster.as_deref() != Some(cluster) {
            self.configure(cluster, desk);
        }
        self.settle(desk);
    }

    pub fn hear(&mut self, memo: Memo, desk: &mut Desk) {
        match memo {
            Memo::Relay { to, info } => self.relay(to, info, desk),
            Memo::Named { server, name } => self.meet(&server, name, desk),
            Memo::Claim(claim) => {
                let link = claim.link;
                if let Err(fault) = self.seat(*claim, desk) {
                    desk.orders.push((link, exchange::Order::Close(fault)));
                }
            }
            Memo::Confirmed { server, link, call } => {
                self.calls.succeeded(call);
                self.confirm(&server, link, desk);
            }
            Memo::Moved { server, client_urls, websocket_urls, is_leaving } => {
                if let Some(roster) = self.rosters.get_mut(&server) {
                    roster.info.connect_urls = client_urls;
                    roster.info.ws_connect_urls = websocket_urls;
                    roster.is_leaving |= is_leaving;
                }
            }
            Memo::Rumour(info) => self.hear_of(&info, desk.world),
            Memo::Pinned { server, account } => {
                if !self.pinned.contains(&account) {
                    self.adopted.insert(account, server);
                    self.pin(desk.world);
                }
            }
            Memo::Busy { main, shard } => self.dial_lane(main, shard, desk),
            Memo::Lane { server, slot, lane } => self.attach(&server, slot, lane, desk),
            Memo::LaneUnsecured { call, borrowed_name } => {
                self.calls.lane_unsecured(call, borrowed_name);
            }
            Memo::LaneClosed { server, link } => {
                link.inspect(|&link| self.detach(&server, link, desk));
            }
            Memo::Closed { server, link, call, ending } => {
                self.unseat(&server, link, call, ending, desk);
            }
        }
    }

    pub fn undialled(&mut self, purpose: Purpose, cause: &str, desk: &mut Desk) {
        if let Some(plan) = purpose.lane {
            warn!("Error trying to connect a lane to server {:?}: {cause}", plan.server);
        } else if let Some(cluster) = &self.cluster {
            self.calls.undialled(purpose.call, cause, cluster, desk.world);
        }
    }

    pub fn deadline(&self) -> Instant {
        self.due.unwrap_or(Instant::NEVER)
    }

    fn configure(&mut self, cluster: &Cluster, desk: &mut Desk) {
        let former = self.name().text;
        self.naming.configure(cluster.name.as_deref(), &desk.world.identity.id);
        let Name { text, is_dynamic } = self.name();
        if former.is_empty() {
            info!("Cluster name is {text}");
            if is_dynamic {
                warn!("Cluster name was dynamically generated, consider setting one");
            }
        } else if former != text {
            info!("Cluster name updated to {text}");
        }
        let dropped = self.calls.configure(&cluster.routes);
        let was_dialled = |roster: &Roster| roster.seats.values().any(|seat| seat.call.is_some());
        self.evict(|id, it| dropped.iter().any(|it| it == id) && was_dialled(it), REMOVED, desk);
        self.calls.forgive();
        self.adopted.retain(|account, _| !cluster.pinned_accounts.contains(account));
        self.cluster = Some(Arc::new(cluster.clone()));
    }

    fn name(&self) -> Name {
        self.naming.current(self.has_neighbours())
    }

    fn has_neighbours(&self) -> bool {
        self.rosters.values().any(|roster| roster.confirmed().next().is_some())
    }

    fn meet(&mut self, server: &str, name: Name, desk: &mut Desk) {
        if self.naming.meet(name, self.has_neighbours()) {
            info!("Cluster name updated to {}", self.name().text);
            // The others learn the new name by connecting again.
            self.evict(|id, _| id != server, RENAMED, desk);
        }
    }

    fn evict(&mut self, picks: impl Fn(&str, &Roster) -> bool, fault: Fault, desk: &mut Desk) {
        for (_, roster) in self.rosters.extract_if(.., |id, roster| picks(id, roster)) {
            roster.seats.into_values().for_each(|seat| seat.vacate(Some(fault.clone()), desk));
        }
    }

    fn seat(&mut self, claim: Claim, desk: &mut Desk) -> Outcome {
        let Claim { link, info, announced, pool_size, approach } = claim;
        let (server, ours, theirs) = (info.server_id.clone(), self.name(), info.name());
        let will_yield = announced == ours.text && theirs.yields_to(&ours);
        if !(theirs.text == ours.text || theirs.text.is_empty() || will_yield) {
            return Err(RENAMED);
        }
        let call = match &approach {
            &Approach::Dialled { call, address } => {
                Some(self.calls.answered(call, &server, address).ok_or(REMOVED)?)
            }
            Approach::Accepted { slot: Slot::Pinned(name), .. } if !self.pinned.contains(name) => {
                return Err(Fault::violation(format!("No route for account {name:?}")));
            }
            Approach::Accepted { .. } => None,
        };
        // One end has been reloaded from a pool to none, or the reverse.
        let is_outdated = |roster: &Roster| roster.pool_size.is_some() != pool_size.is_some();
        self.evict(|id, roster| id == server && is_outdated(roster), REMOVED, desk);
        let roster = self.rosters.entry(server.clone()).or_default();
        (roster.info, roster.pool_size) = (info, pool_size);
        let slot = match approach {
            Approach::Dialled { .. } => roster.vacancy(&self.pinned).ok_or(DUPLICATE)?,
            Approach::Accepted { slot, is_reserved } => {
                if let Some(holder) = roster.seats.get(&slot)
                    && !roster.displaces(holder, is_reserved, &desk.world.identity.id)
                {
                    return Err(DUPLICATE);
                }
                slot
            }
        };
        let seat = Seat { link, call, is_confirmed: false, lanes: Vec::new() };
        if let Some(holder) = roster.seats.insert(slot.clone(), seat) {
            holder.vacate(Some(DUPLICATE), desk);
        }
        desk.orders.push((link, exchange::Order::Route(Order::Admit(slot))));
        if call.is_none() {
            self.confirm(&server, link, desk);
        }
        Ok(())
    }

    fn confirm(&mut self, server: &str, link: Peer, desk: &mut Desk) {
        let Some(roster) = self.rosters.get_mut(server) else { return };
        let Some((slot, seat)) = roster.seats.iter_mut().find(|(_, seat)| seat.link == link) else {
            return;
        };
        seat.is_confirmed = true;
        let (slot, roster) = (slot.clone(), &self.rosters[server]);
        if roster.pool_size.is_some() && !self.adopted.is_empty() {
            // It may be the asker, started again without its pin. Only a dial can tell.
            self.calls.learn(&roster.info, Source::Vacancy);
        }
        for (id, hearer) in self.rosters.iter().filter(|(id, _)| *id != server) {
            if (hearer.pool_size.is_some() || slot.account().is_none())
                && let Some(gossip) = roster.gossip(&slot, self.calls.is_configured(id))
            {
                inform(hearer, Arc::new(roster.info.rumour(slot.account(), gossip)), desk);
            }
        }
    }

    fn unseat(
        &mut self,
        server: &str,
        link: Option<Peer>,
        call: Option<CallId>,
        ending: Ending,
        desk: &mut Desk,
    ) {
        match (ending, call) {
            (Ending::Lost, _) => self.calls.lost(server, desk.world),
            (_, Some(call)) => self.calls.failed(call, ending, desk.world),
            (_, None) => {}
        }
        let Some(roster) = self.rosters.get_mut(server) else { return };
        let Some(slot) = link.and_then(|link| roster.slot_of(link)) else { return };
        roster.seats.remove(&slot).expect("it was found there").vacate(None, desk);
        roster.refused = (ending != Ending::Lost).then(|| slot.clone());
        if roster.seats.is_empty() {
            self.rosters.remove(server);
        }
        if let (Ending::Refused, Some(account)) = (ending, slot.account()) {
            // Whoever asked for it has thought better of it, or has gone.
            let still_asks = |asker: &String| asker != server && self.rosters.contains_key(asker);
            self.adopted.retain(|adopted, asker| adopted != account || still_asks(asker));
        }
    }

    fn dial_lane(&mut self, main: Peer, shard: ShardId, desk: &mut Desk) {
        let found = self.rosters.values().find_map(|it| Some((it, it.slot_of(main)?)));
        let (Some((roster, slot)), Some(cluster)) = (found, &self.cluster) else { return };
        desk.dials.extend(self.calls.lane(&roster.info, slot, shard, cluster));
    }

    fn attach(&mut self, server: &str, slot: Slot, lane: Lane, desk: &mut Desk) {
        let seat = self.rosters.get_mut(server).and_then(|roster| roster.seats.get_mut(&slot));
        let mut refuse = |fault| desk.orders.push((lane.link, exchange::Order::Close(fault)));
        let seat = match seat {
            None => return refuse(ORPHANED),
            Some(seat) if seat.lanes.len() >= LANES_MAX => {
                return refuse(Fault::new("Too Many Lanes"));
            }
            Some(seat) => seat,
        };
        seat.lanes.push(lane.link);
        let orders = [
            (seat.link, Order::Attach(lane)),
            (lane.link, Order::Escort { main: seat.link, slot }),
        ];
        desk.orders.extend(orders.map(|(to, order)| (to, exchange::Order::Route(order))));
    }

    fn detach(&mut self, server: &str, lane: Peer, desk: &mut Desk) {
        for seat in self.rosters.get_mut(server).into_iter().flat_map(|it| it.seats.values_mut()) {
            if seat.lanes.contains(&lane) {
                seat.lanes.retain(|&other| other != lane);
                desk.orders.push((seat.link, exchange::Order::Route(Order::Detach(lane))));
            }
        }
    }

    fn hear_of(&mut self, info: &Info, world: &World) {
        match self.need_of(&info.server_id) {
            _ if info.server_id == world.identity.id || info.server_id.is_empty() => {}
            Need::Nothing => {}
            Need::Slots => self.calls.learn(info, Source::Vacancy),
            Need::Everything => self.calls.learn(info, Source::Rumour(info.gossip_mode)),
        }
    }

    fn need_of(&self, server: &str) -> Need {
        need_of(self.rosters.get(server), &self.pinned)
    }

    fn relay(&self, to: Option<String>, info: Value, desk: &mut Desk) {
        let info = Arc::new(info);
        let hearers = self.rosters.iter().filter(|(id, _)| to.as_ref().is_none_or(|to| to == *id));
        hearers.for_each(|(_, hearer)| inform(hearer, info.clone(), desk));
    }

    /// Draws the consequences of any change, and of time: dials, and a new view.
    pub fn settle(&mut self, desk: &mut Desk) {
        let Some(cluster) = self.cluster.clone() else { return };
        self.pin(desk.world);
        let need_of = |server: &str| need_of(self.rosters.get(server), &self.pinned);
        self.due = Some(self.calls.place(need_of, &cluster, desk));

        let neighbours = self.rosters.iter().filter_map(|(id, roster)| {
            roster.neighbour(cluster.pool_size, &self.pinned, self.calls.is_configured(id))
        });
        let neighbours: Vec<_> = neighbours.collect();
        let own = &desk.world.identity.addresses;
        let others = neighbours.iter().flat_map(|neighbour| &neighbour.client_urls);
        let client_urls = advertise(&own.clients, others, &mut self.has_advertised, &cluster);
        let others = neighbours.iter().flat_map(|neighbour| &neighbour.websocket_urls);
        let websocket_urls =
            advertise(&own.websockets, others, &mut self.has_advertised_websockets, &cluster);
        let (Name { text, is_dynamic }, pinned) = (self.name(), self.pinned.clone());
        let unreached = self.calls.unreached(|id| neighbours.iter().any(|it| it.id == id));
        let is_lame = desk.world.identity.addresses.is_withdrawn;
        show(
            View {
                cluster: text,
                is_dynamic,
                neighbours,
                unreached,
                client_urls,
                websocket_urls,
                is_lame,
                pinned,
            },
            desk.world,
        );
    }

    fn pin(&mut self, world: &World) {
        let Some(cluster) = &self.cluster else { return };
        let accounts = &world.policy.accounts;
        let system = accounts.system().and_then(|id| accounts.get(id)).map(|it| &it.name);
        let all = cluster.pinned_accounts.iter().chain(system).chain(self.adopted.keys());
        let pinned: BTreeSet<_> = all.filter(|_| cluster.pool_size.is_some()).cloned().collect();
        if !pinned.is_subset(&self.pinned) {
            // A neighbour that dialled us may not dial again until its own reload.
            for roster in self.rosters.values().filter(|roster| roster.pool_size.is_some()) {
                self.calls.learn(&roster.info, Source::Vacancy);
            }
        }
        if pinned != *self.pinned {
            self.pinned = Arc::new(pinned);
        }
    }
}

fn need_of(roster: Option<&Roster>, pinned: &BTreeSet<String>) -> Need {
    match roster.map(|roster| roster.vacancy(pinned)) {
        None => Need::Everything,
        Some(None) => Need::Nothing,
        Some(Some(_)) => Need::Slots,
    }
}

/// The URLs that clients are told: none until there has been another server's, and then ours first.
fn advertise<'a>(
    own: &'a [String],
    others: impl Iterator<Item = &'a String> + Clone,
    has_advertised: &mut bool,
    cluster: &Cluster,
) -> Vec<String> {
    // The list stays when the last neighbour goes, as clients take an empty one for no news.
    *has_advertised |= others.clone().next().is_some();
    let urls = own.iter().chain(others).filter(|_| *has_advertised && cluster.advertises);
    urls.collect::<IndexSet<_>>().into_iter().cloned().collect()
}

fn show(view: View, world: &mut World) {
    if *world.view.mesh != view {
        world.view.mesh = Arc::new(view);
    }
}

fn inform(hearer: &Roster, info: Arc<Value>, desk: &mut Desk) {
    let order = exchange::Order::Route(Order::Inform(info));
    desk.orders.extend(hearer.any_link().map(|link| (link, order)));
}
