//! Takes a request from its letter to its reply.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::filter::Filter;
use super::pages::{self, Body};
use super::reply::{self, Answer, Refusal};
use super::{Surroundings, figures};
use crate::accounts::REPLY_PREFIX;
use crate::auth::exchange::{self, Letter, Policy};
use crate::client::Dispatch;
use crate::monitor::Current;
use crate::options::Limits;
use crate::options::links::spec::Kind;
use crate::subject::bare;
use crate::system::{Canvass, Desk, Encoding, Order, Page, Request, ServerInfo};

pub struct Responder {
    desk: Desk,
    server: Surroundings,
}

/// The connection that an order is about.
#[derive(Deserialize)]
struct Target {
    cid: u64,
}

impl Responder {
    pub fn new(desk: Desk, server: Surroundings) -> Self {
        Self { desk, server }
    }

    pub fn canvass(&self, canvass: &Canvass) {
        let figures = figures::gather(canvass, &self.server.observer, self.desk.active_servers());
        (self.server.tell_authority)(exchange::Request::Figures(Box::new(figures)));
    }

    /// Returns the size of the reply, if that has been sent.
    pub fn answer(self: &Arc<Self>, request: Request, letter: &Letter) -> usize {
        let outcome = match request {
            Request::Server(Page::Statsz) if letter.reply.is_empty() => self.prompt(letter),
            _ if letter.reply.is_empty() => Err(Refusal::Silence),
            Request::Server(Page::Idz) => return self.identify(letter),
            _ => self.work_out(request, letter),
        };
        self.reply(letter, &outcome)
    }

    fn work_out(self: &Arc<Self>, request: Request, letter: &Letter) -> Result<Answer, Refusal> {
        let (body, observer) = (self.open(letter)?, &self.server.observer);
        match request {
            Request::Server(page) => {
                pages::of_server(page, &body, observer, self.desk.active_servers())
            }
            Request::Account(name, page) => pages::of_account(name, page, body, observer),
            Request::Accounts => pages::account_figures(None, &body, observer),
            Request::Order(Order::Reload) => self.reload(letter),
            Request::Order(Order::Kick) => {
                let Target { cid } = body.read()?;
                let kick = move |shard: &mut Dispatch| shard.kick(cid).then_some(Ok(()));
                self.on_its_shard(kick, "no such client or leafnode id")
            }
            Request::Order(Order::LameDuck) => {
                let Target { cid } = body.read()?;
                let warn = move |shard: &mut Dispatch| shard.clients.warn_of_lame_duck(cid);
                self.on_its_shard(warn, "no such client id")
            }
        }
    }

    /// Refuses one whose filter passes this server by.
    fn open(&self, letter: &Letter) -> Result<Body, Refusal> {
        let body = Body::parse(&letter.body[letter.headers_len..])?;
        let Current { identity, policy, .. } = self.server.observer.current();
        match body.read::<Filter>()?.picks(&identity, &policy) {
            true => Ok(body),
            false => Err(Refusal::Silence),
        }
    }

    /// A ping that wants no reply asks for a heartbeat.
    fn prompt(&self, letter: &Letter) -> Result<Answer, Refusal> {
        if self.open(letter).is_ok() {
            (self.server.tell_authority)(exchange::Request::Heartbeat);
        }
        Err(Refusal::Silence)
    }

    fn identify(&self, letter: &Letter) -> usize {
        let identity = self.server.observer.current().identity;
        let names = json!({"name": identity.name, "host": identity.host, "id": identity.id});
        self.send(letter, names.to_string().into(), 0)
    }

    /// The reply comes from the main thread, which may be waiting for this one to end.
    fn reload(self: &Arc<Self>, letter: &Letter) -> Result<Answer, Refusal> {
        let (responder, letter) = (Arc::downgrade(self), letter.clone());
        self.server.helm.reload(move |result| {
            if let Some(responder) = responder.upgrade() {
                responder.reply(&letter, &result.map(|()| Answer::Done).map_err(Refusal::Failed));
            }
        });
        Err(Refusal::Silence)
    }

    /// `act` gives `None` on the shards that do not have the connection.
    fn on_its_shard(
        &self,
        act: impl Fn(&mut Dispatch) -> Option<Result<(), &'static str>> + Send + Sync + 'static,
        if_missing: &'static str,
    ) -> Result<Answer, Refusal> {
        let outcome = self.server.observer.gather(act)?.into_iter().flatten().next();
        // That was between turns, and it takes one for the connection to learn of it.
        self.server.observer.gather(|_| ())?;
        let outcome = outcome.unwrap_or(Err(if_missing));
        outcome.map(|()| Answer::Done).map_err(|why| Refusal::Failed(why.into()))
    }

    fn reply(&self, request: &Letter, outcome: &Result<Answer, Refusal>) -> usize {
        if matches!(outcome, Err(Refusal::Silence)) {
            return 0;
        }
        let Current { identity, policy, .. } = self.server.observer.current();
        let server = ServerInfo::new(&identity, &policy.options, &policy.cluster, Timestamp::now());
        let payload = reply::seal(server, outcome);
        // As in nats-server, errors and pings are never compressed.
        let (body, headers_len) = match outcome {
            Ok(Answer::Stats(_)) | Err(_) => (payload, 0),
            Ok(_) => Encoding::accepted_by(&request.message()).apply(payload),
        };
        if outcome.is_ok()
            && let Some((name, limit)) = self.limit_exceeded(request, body.len(), &policy)
        {
            let why = format!(
                "the reply has {} bytes, and {name} is {limit}: \
                 ask for less with limit and offset, or send Accept-Encoding",
                body.len()
            );
            return self.reply(request, &Err(Refusal::Failed(why)));
        }
        self.send(request, body, headers_len)
    }

    /// A reply that is too large would cut off whoever carries it, and that may be a link.
    fn limit_exceeded(
        &self,
        request: &Letter,
        size: usize,
        policy: &Policy,
    ) -> Option<(&'static str, usize)> {
        let Limits { max_payload, max_pending, .. } = policy.options.limits;
        let may_take_leaf = || {
            // If it came through an import, the reply goes on into the account that it is about.
            let is_imported = bare(&request.reply).starts_with(REPLY_PREFIX);
            let about = Request::parse(&request.subject).and_then(Request::account);
            let importer = about.filter(|_| is_imported).and_then(|it| policy.accounts.find(it));
            let leaves = self.server.observer.links(Kind::Leaf).unwrap_or_default();
            let mut grants = leaves.iter().filter_map(|leaf| leaf.grant.as_ref());
            grants.any(|grant| [policy.accounts.system(), importer].contains(&Some(grant.account)))
        };
        if size > max_payload && may_take_leaf() {
            return Some(("a leaf link's max_payload", max_payload));
        }
        (size > max_pending).then_some(("max_pending", max_pending))
    }

    fn send(&self, request: &Letter, body: Vec<u8>, headers_len: usize) -> usize {
        let (size, plain) = (body.len(), Letter::plain(request.account, &*request.reply, body));
        (self.server.publish)(Letter { headers_len, ..plain });
        size
    }
}
