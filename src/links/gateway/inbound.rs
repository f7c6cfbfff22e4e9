//! A gateway link that another cluster has dialled. It brings messages, and is told of interest.

use std::sync::Arc;

use midge_shards::Instant;
use tracing::info;

use super::greeting::{self, Connect, INTEREST_BEGINS, INTEREST_ENDS, Info, OwnInfo};
use super::{Memo, faults, options};
use crate::accounts::AccountId;
use crate::auth::exchange::{Denial, Door, Grant, Peer};
use crate::links::exchange;
use crate::links::party::{self, Context, Course, Fault, Outcome, Outlet, Party, World};
use crate::links::report::LinkReport;
use crate::protocol::Message;
use crate::protocol::link::{Frame, InterestLine};
use crate::routing::{Advert, Consignment, Passage, Profile, Role, Telling};

#[derive(Default)]
pub struct Inbound {
    stage: Stage,
    /// The peer's, from its CONNECT and its INFO.
    cluster: String,
    server_id: String,
    server_name: String,
    /// Our cluster's, as it was last told them.
    urls: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Securing,
    AwaitingConnect,
    AwaitingVerdict,
    AwaitingInfo,
    Joined(Peer),
}

impl Inbound {
    fn greet(&mut self, cx: &mut Context) {
        self.describe_ourselves(cx);
        cx.wire.set_alarm(cx.world.now + options(&cx.world.policy).port.auth_timeout);
        self.stage = Stage::AwaitingConnect;
    }

    fn describe_ourselves(&mut self, cx: &mut Context) {
        self.urls.clone_from(&cx.world.view.gateways.urls);
        cx.wire.send_json("INFO", &OwnInfo::new(cx.world));
    }

    fn check_cluster(&self, world: &World) -> Outcome {
        let (options, cluster) = (options(&world.policy), &self.cluster);
        if cluster.is_empty() {
            return Err(faults::wrong_port("attempted to connect to gateway port"));
        }
        if !greeting::is_name(cluster) {
            return Err(Fault::violation("A gateway's CONNECT has an invalid cluster name"));
        }
        let objection = if *cluster == options.name {
            ", which is this cluster's own name"
        } else if options.rejects_unknown && !is_known(cluster, world) {
            ""
        } else {
            return Ok(());
        };
        Err(faults::wrong_gateway(
            format!("Rejecting connection from gateway {cluster:?}{objection}"),
            format!("Connection to gateway {:?} rejected", options.name),
        ))
    }
}

/// Whether this server or another in its cluster is configured with it.
fn is_known(cluster: &str, world: &World) -> bool {
    options(&world.policy).remotes.iter().any(|it| it.name == cluster)
        || world.view.gateways.clusters.iter().any(|it| it.name == cluster)
}

impl Party for Inbound {
    fn open(&mut self, cx: &mut Context) -> Outcome {
        info!("{} - Processing inbound gateway connection", cx.wire);
        let options = options(&cx.world.policy);
        cx.wire.set_patience(options.patience);
        match &options.port.tls {
            Some(tls) => cx.wire.accept_tls(tls),
            None => self.greet(cx),
        }
        Ok(())
    }

    fn secured(&mut self, cx: &mut Context) -> Outcome {
        self.greet(cx);
        Ok(())
    }

    fn alarm(&mut self, _cx: &mut Context) -> Outcome {
        Err(Fault::late_login())
    }

    fn connect(&mut self, json: &[u8], cx: &mut Context) -> Outcome {
        if self.stage != Stage::AwaitingConnect {
            return Err(faults::out_of_turn("CONNECT"));
        }
        let Connect { name, gateway, user, pass, .. } = greeting::parse("CONNECT", json)?;
        cx.log_in_server(Door::Gateway, name, user, pass);
        (self.stage, self.cluster) = (Stage::AwaitingVerdict, gateway);
        Ok(())
    }

    fn verdict(&mut self, verdict: Result<Arc<Grant>, Denial>, cx: &mut Context) -> Outcome {
        verdict.map_err(Fault::denied)?;
        if self.stage == Stage::AwaitingVerdict {
            self.check_cluster(cx.world)?;
            self.stage = Stage::AwaitingInfo;
        }
        Ok(())
    }

    fn info(&mut self, json: &[u8], cx: &mut Context) -> Outcome {
        if self.stage != Stage::AwaitingInfo {
            return Err(faults::out_of_turn("INFO"));
        }
        let info: Info = greeting::parse("INFO", json)?;
        if info.gateway != self.cluster {
            return Err(Fault::violation("A gateway's CONNECT and INFO name different clusters"));
        }
        info.vet(cx.world)?;
        let (peer, Info { gateway, server_id, .. }) = (cx.wire.peer(), &info);
        info!("{} - Inbound gateway connection from {gateway:?} ({server_id}) registered", cx.wire);
        cx.wire.set_peer(&info.server_name, info.proto);
        cx.wire.set_alarm(Instant::NEVER);
        cx.join(Profile::trunk(Role::Gateway));
        cx.world.memos.push(exchange::Memo::Gateway(Memo::Entered(peer, info.lead())));
        (self.server_id, self.server_name) = (info.server_id, info.server_name);
        self.stage = Stage::Joined(peer);
        self.follow(cx)
    }

    fn pong(&mut self, _cx: &mut Context) -> Outcome {
        match self.stage {
            Stage::Joined(_) => Ok(()),
            _ => Err(faults::out_of_turn("PONG")),
        }
    }

    fn complaint(&mut self, text: &[u8], _cx: &mut Context) -> Outcome {
        Err(faults::complaint(text))
    }

    fn follow(&mut self, cx: &mut Context) -> Outcome {
        cx.wire.set_patience(options(&cx.world.policy).patience);
        if matches!(self.stage, Stage::Joined(_)) && self.urls != cx.world.view.gateways.urls {
            self.describe_ourselves(cx);
        }
        Ok(())
    }

    fn closed(&mut self, _fault: &Fault, world: &mut World) {
        if let Stage::Joined(peer) = self.stage {
            world.memos.push(exchange::Memo::Gateway(Memo::Left(peer)));
        }
    }

    fn interest(&mut self, _line: InterestLine, _cx: &mut Context) -> Outcome {
        Err(Fault::violation("Received interest from a gateway on an inbound connection"))
    }

    #[inline]
    fn receive<'a>(
        &mut self,
        frame: &Frame<'a>,
        _room: &'a mut Vec<u8>,
        cx: &mut Context,
    ) -> Outcome<Option<party::Inbound<'a>>> {
        let passage = Passage { role: Role::Gateway, origin: b"", queues: frame.queues };
        let (message, course) = (frame.message, Course::Publish(passage));
        Ok(cx.account(frame.account).map(|account| party::Inbound { account, message, course }))
    }

    fn accepts(&mut self, _: AccountId, _: &Message, _: Option<&[u8]>, _: &World) -> bool {
        false
    }

    fn forward(&mut self, _consignment: Consignment, _to: &mut Outlet) -> bool {
        false
    }

    fn carries(&self, _account: AccountId, _world: &World) -> bool {
        true
    }

    fn advertise(&mut self, advert: Advert, to: &mut Outlet) {
        let Some(account) = to.world.policy.accounts.name_of(advert.account) else { return };
        to.wire.send_interest(InterestLine {
            origin: b"",
            account: account.as_bytes(),
            pattern: advert.pattern.as_bytes(),
            queue: advert.queue,
            // A group is served by the nearest cluster that has it, however many members that has.
            weight: advert.weight.min(1),
        });
    }

    fn mark(&mut self, telling: Telling, to: &mut Outlet) {
        let (command, id) = match telling {
            Telling::Begins(id) => (INTEREST_BEGINS, id),
            Telling::Ends(id) => (INTEREST_ENDS, id),
        };
        if let Some(name) = to.world.policy.accounts.name_of(id) {
            to.wire.send_json("INFO", &Info::about_account(command, name, to.world));
        }
    }

    fn report(&self, report: &mut LinkReport, _world: &World) {
        report.server_id.clone_from(&self.server_id);
        report.server_name.clone_from(&self.server_name);
        report.cluster.clone_from(&self.cluster);
    }
}
