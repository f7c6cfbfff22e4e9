//! Changes who leads and who holds what. Any of it may be refused, and none of it may lose anything.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::json;

use super::faults::Mishap;
use super::node::Connections;
use super::register;
use crate::simulator::jetstream::connection::Connection;

#[derive(Default)]
pub struct Operator {
    /// The servers that it has asked to have removed. They stay out until they are restarted.
    pub removed: BTreeSet<usize>,
    /// By number.
    asked: Vec<&'static str>,
}

/// What it has to choose from.
pub struct Choices<'a> {
    pub streams: Vec<String>,
    pub replica_counts: &'a [usize],
    pub servers: usize,
    /// To remove a server that is offline gives up its data, so only these are.
    pub victims: &'a [usize],
}

impl Operator {
    /// `None` if `mishap` is not its to bring about, or is not possible.
    pub fn act(
        &mut self,
        mishap: Mishap,
        Connections { administrator, operator, .. }: &Connections,
        Choices { streams, replica_counts, servers, victims }: Choices,
        random: &mut Rng,
    ) -> Option<()> {
        let stream = random.choice(streams)?;
        let (sight, connection, verb, request) = match (mishap, random.u8(..4)) {
            (Mishap::StepDown, 0) => ("a step-down", operator, "META.LEADER.STEPDOWN".into(), None),
            (Mishap::StepDown, 1) => {
                let names: &[_] = match &*stream {
                    "TASKS" => &["pinned", "paused", "reset"],
                    _ => &["C0", "C1"],
                };
                let verb = format!("CONSUMER.LEADER.STEPDOWN.{stream}.{}", random.choice(names)?);
                ("a step-down", administrator, verb, None)
            }
            (Mishap::StepDown, _) => {
                ("a step-down", administrator, format!("STREAM.LEADER.STEPDOWN.{stream}"), None)
            }
            (Mishap::Scale, _) => {
                let config = register::config(*random.choice(replica_counts)?);
                let verb = format!("STREAM.UPDATE.{}", register::STREAM);
                ("a scaling", administrator, verb, Some(config))
            }
            (Mishap::Move, 0) => {
                // Or there would hardly ever be one to cancel.
                operator.call(self.asked.len(), &format!("ACCOUNT.STREAM.MOVE.$G.{stream}"), "");
                self.asked.push("a move");
                let verb = format!("ACCOUNT.STREAM.CANCEL_MOVE.$G.{stream}");
                ("a cancelled move", operator, verb, None)
            }
            (Mishap::Move, _) => {
                let request = json!({"server": format!("s{}", random.usize(..servers))});
                ("a move", operator, format!("ACCOUNT.STREAM.MOVE.$G.{stream}"), Some(request))
            }
            (Mishap::PeerRemoval, _) => {
                let request = json!({"peer": format!("s{}", random.choice(victims)?)});
                let verb = format!("STREAM.PEER.REMOVE.{stream}");
                ("a peer's removal", administrator, verb, Some(request))
            }
            (Mishap::ServerRemoval, _) => {
                self.remove_server(*random.choice(victims)?, operator);
                return Some(());
            }
            _ => return None,
        };
        let request = request.map(|request| request.to_string()).unwrap_or_default();
        connection.call(self.asked.len(), &verb, &request);
        self.asked.push(sight);
        Some(())
    }

    pub fn remove_server(&mut self, server: usize, connection: &Connection) {
        let request = json!({"peer": format!("s{server}")});
        connection.call(self.asked.len(), "SERVER.REMOVE", &request.to_string());
        self.asked.push("a server's removal");
        self.removed.insert(server);
    }

    /// Returns what has been granted.
    pub fn listen(&self, connections: &mut Connections) -> impl Iterator<Item = &'static str> {
        let Connections { administrator, operator, .. } = connections;
        let frames = administrator.frames.drain(..).chain(operator.frames.drain(..));
        let granted = frames.filter(|it| it.status().is_none() && it.json()["error"].is_null());
        granted.map(|frame| self.asked[frame.number])
    }
}
