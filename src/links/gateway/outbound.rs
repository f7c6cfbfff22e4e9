//! The gateway link that this server has dialled to another cluster. It hears that cluster's
//! interest, and takes messages there.

use std::sync::Arc;
use std::time::Duration;

use midge_shards::Instant;
use tracing::info;

use super::greeting::{self, Connect, GOSSIP, Info, OwnInfo};
use super::replies::{Digest, Prefix, Recent};
use super::{Memo, Progress, Purpose, faults, options};
use crate::accounts::AccountId;
use crate::auth::exchange::{Denial, Grant};
use crate::links::exchange;
use crate::links::party::{Context, Fault, Inbound, Outcome, Outlet, Party, World};
use crate::links::report::LinkReport;
use crate::options::links::spec::Gateways;
use crate::protocol::Message;
use crate::protocol::link::{Frame, InterestLine};
use crate::routing::{Advert, Consignment, Profile, Role};
use crate::subject::is_mapped;
use crate::transport::tls::TlsOptions;

/// After this, or sooner if pings would give up sooner, the cluster's next server is tried.
const INFO_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Outbound {
    purpose: Purpose,
    /// Of the cluster.
    digest: Digest,
    progress: Progress,
    server_id: String,
    server_name: String,
    /// The link is told of this cluster's interest only to keep this.
    recent: Recent,
    /// Our prefix, and after it the last reply subject that was mapped.
    mapped_reply: Vec<u8>,
}

impl Outbound {
    pub fn new(purpose: Purpose) -> Self {
        Self {
            digest: Digest::of(&purpose.cluster),
            purpose,
            progress: Progress::Securing,
            server_id: String::new(),
            server_name: String::new(),
            recent: Recent::default(),
            mapped_reply: Vec::new(),
        }
    }

    fn tls<'a>(&self, options: &'a Gateways) -> Option<&'a TlsOptions> {
        let remote = options.remotes.iter().find(|it| it.name == self.purpose.cluster);
        remote.and_then(|it| it.tls.as_ref()).or(options.port.tls.as_ref())
    }

    fn await_info(&mut self, cx: &mut Context) {
        let patience = options(&cx.world.policy).patience;
        let stale = patience.ping_interval.saturating_mul(patience.ping_max.saturating_add(1));
        cx.wire.set_alarm(cx.world.now + stale.min(INFO_TIMEOUT));
        self.progress = Progress::AwaitingInfo;
    }

    fn check_cluster(&self, info: &Info, world: &World) -> Outcome {
        let (own, wanted) = (&options(&world.policy).name, &self.purpose.cluster);
        match &info.gateway {
            found if found == wanted => Ok(()),
            found if !greeting::is_name(found) => Err(faults::wrong_port(format!(
                "Attempt to connect to gateway {wanted:?} using wrong port"
            ))),
            found => Err(faults::wrong_gateway(
                format!(
                    "Failing connection to gateway {wanted:?}, remote gateway name is {found:?}"
                ),
                format!(
                    "Connection from {own:?} rejected, wanted to connect to {wanted:?}, this is {found:?}"
                ),
            )),
        }
    }

    fn introduce(&mut self, info: &Info, cx: &mut Context) -> Outcome {
        info.vet(cx.world)?;
        let (options, url) = (options(&cx.world.policy), &self.purpose.url);
        let (user, pass) = match &options.login {
            Some((user, password)) if url.user.is_empty() => (&user[..], Some(password)),
            _ => (url.user.expose(), url.password.as_ref()),
        };
        let connect = Connect {
            tls_required: cx.wire.tls().is_some(),
            name: cx.world.identity.id.clone(),
            gateway: options.name.clone(),
            user: user.into(),
            pass: pass.map(|it| it.expose().into()).unwrap_or_default(),
            ..Connect::default()
        };
        self.mapped_reply = Prefix::new(&options.name, &cx.world.identity.id).as_bytes().into();
        cx.wire.send_json("CONNECT", &connect);
        cx.wire.send_json("INFO", &OwnInfo::new(cx.world));
        cx.wire.set_peer(&info.server_name, info.proto);
        cx.wire.set_headers(info.headers);
        cx.wire.set_alarm(Instant::NEVER);
        cx.join(Profile::trunk(Role::Gateway));
        // Its PONG shows that we were let in, and ranks the link.
        cx.wire.ping();
        let Info { gateway, server_id, server_name, .. } = info;
        info!("{} - Outbound gateway connection to {gateway:?} ({server_id}) registered", cx.wire);
        (self.server_id, self.server_name) = (server_id.clone(), server_name.clone());
        self.progress = Progress::Introduced;
        Ok(())
    }
}

impl Party for Outbound {
    fn open(&mut self, cx: &mut Context) -> Outcome {
        info!("{} - Creating outbound gateway connection to {:?}", cx.wire, self.purpose.cluster);
        let options = options(&cx.world.policy);
        cx.wire.set_patience(options.patience);
        match self.tls(options) {
            None if !self.purpose.url.wants_tls => self.await_info(cx),
            tls => cx.wire.dial_tls(tls, &self.purpose.tls_name),
        }
        Ok(())
    }

    fn secured(&mut self, cx: &mut Context) -> Outcome {
        self.await_info(cx);
        self.follow(cx)
    }

    fn alarm(&mut self, _cx: &mut Context) -> Outcome {
        Err(faults::late_info())
    }

    fn info(&mut self, json: &[u8], cx: &mut Context) -> Outcome {
        let info: Info = greeting::parse("INFO", json)?;
        let memo = match (self.progress, info.gateway_cmd.unwrap_or_default()) {
            (Progress::AwaitingInfo, 0) => {
                self.check_cluster(&info, cx.world)?;
                self.introduce(&info, cx)?;
                Memo::Linked(cx.wire.peer(), info.lead())
            }
            (Progress::Securing | Progress::AwaitingInfo, _) => {
                return Err(faults::out_of_turn("INFO"));
            }
            (_, 0) => {
                self.check_cluster(&info, cx.world)?;
                Memo::Linked(cx.wire.peer(), info.lead())
            }
            (_, GOSSIP) => Memo::Gossiped(info.lead()),
            // They mark an account's first telling, and nothing is sent without interest anyway.
            _ => return self.check_cluster(&info, cx.world),
        };
        cx.world.memos.push(exchange::Memo::Gateway(memo));
        Ok(())
    }

    fn connect(&mut self, _json: &[u8], _cx: &mut Context) -> Outcome {
        Err(faults::out_of_turn("CONNECT"))
    }

    fn pong(&mut self, _cx: &mut Context) -> Outcome {
        if matches!(self.progress, Progress::Securing | Progress::AwaitingInfo) {
            return Err(faults::out_of_turn("PONG"));
        }
        self.progress = Progress::Accepted;
        Ok(())
    }

    fn complaint(&mut self, text: &[u8], _cx: &mut Context) -> Outcome {
        Err(faults::complaint(text))
    }

    fn verdict(&mut self, _verdict: Result<Arc<Grant>, Denial>, _cx: &mut Context) -> Outcome {
        unreachable!("the end that dials asks for no login")
    }

    fn follow(&mut self, cx: &mut Context) -> Outcome {
        let options = options(&cx.world.policy);
        cx.wire.set_patience(options.patience);
        cx.check_pins(self.tls(options))?;
        cx.check_pins(options.port.tls.as_ref())
    }

    fn closed(&mut self, _fault: &Fault, world: &mut World) {
        let memo = Memo::Unlinked(self.purpose.cluster.clone(), self.progress);
        world.memos.push(exchange::Memo::Gateway(memo));
    }

    fn interest(&mut self, line: InterestLine, cx: &mut Context) -> Outcome {
        cx.hear_named(line)
    }

    fn receive<'a>(
        &mut self,
        _frame: &Frame<'a>,
        _room: &'a mut Vec<u8>,
        _cx: &mut Context,
    ) -> Outcome<Option<Inbound<'a>>> {
        Err(Fault::violation("Received a message from a gateway on an outbound connection"))
    }

    #[inline]
    fn accepts(&mut self, _: AccountId, message: &Message, _: Option<&[u8]>, _: &World) -> bool {
        // No wildcard draws a mapped answer to a cluster that it is not for.
        !is_mapped(message.subject) || self.digest.is_cluster_of(message.subject)
    }

    #[inline]
    fn forward(&mut self, consignment: Consignment, to: &mut Outlet) -> bool {
        let Consignment { account, message, queues, publisher, .. } = consignment;
        let Some(named) = to.world.policy.accounts.get(account) else { return false };
        let mut message = *message;
        if !message.reply.is_empty() && self.recent.covers(account, message.reply, to.world.now) {
            self.mapped_reply.truncate(Prefix::LEN);
            self.mapped_reply.extend_from_slice(message.reply);
            message.reply = &self.mapped_reply;
        }
        let frame = Frame { origin: b"", account: named.name.as_bytes(), queues, message };
        to.wire.send_frame(&frame, publisher)
    }

    fn carries(&self, _account: AccountId, _world: &World) -> bool {
        true
    }

    fn advertise(&mut self, advert: Advert, to: &mut Outlet) {
        if advert.weight > 0 {
            self.recent.add(advert.account, advert.pattern, to.world.now);
        }
    }

    fn report(&self, report: &mut LinkReport, _world: &World) {
        report.server_id.clone_from(&self.server_id);
        report.server_name.clone_from(&self.server_name);
        report.cluster.clone_from(&self.purpose.cluster);
        report.is_configured = self.purpose.is_configured;
    }
}
