//! The subjects on which shards listen for each other, and the sending of frames there.
//!
//! They are `$MRG.<domain>.<server>.<shard>`, the first two as hashes. `all` stands for every shard
//! of a server, and for every server.

use std::io::Write;
use std::mem;
use std::ops::Range;

use bytes::Bytes;
use midge_raft::{Address, ServerId};
use midge_shards::ShardId;

use super::frame::{Frame, HEAD_LEN, Kind};
use super::server_id;
use crate::accounts::AccountId;
use crate::auth::exchange::Policy;
use crate::jetstream::{Host, Inlet, Want, Watch};
use crate::protocol::{Message, SHARED_BODY_MIN};

pub const PREFIX: &[u8] = b"$MRG.";
/// The part of the cluster's inlet that no server has.
pub const ANSWERS: u32 = 0;
const SERVERS: Inlet = Inlet { stream: Inlet::CLUSTER, part: 1 };
/// Small enough that a heartbeat of a link never waits long, nor a peer's lower limit matters.
const PIECE_LEN_MAX: usize = 256 << 10;

pub struct Post {
    pub shard: ShardId,
    server: ServerId,
    domain: u32,
    /// `None` until the system account is known.
    account: Option<AccountId>,
    pub piece_len: usize,
    subject: Vec<u8>,
    body: Vec<u8>,
}

impl Default for Post {
    fn default() -> Self {
        Self::new("", ServerId(0), ShardId(0))
    }
}

impl Post {
    pub fn new(domain: &str, server: ServerId, shard: ShardId) -> Self {
        let (domain, subject, body) = (server_id(domain).0 as u32, Vec::new(), Vec::new());
        Self { shard, server, domain, account: None, piece_len: PIECE_LEN_MAX, subject, body }
    }

    pub fn adopt_policy(&mut self, policy: &Policy, host: &mut dyn Host) {
        let room = policy.options.limits.max_payload.saturating_sub(HEAD_LEN);
        self.piece_len = room.clamp(1, PIECE_LEN_MAX);
        let Some(account) = policy.accounts.system().filter(|_| self.account.is_none()) else {
            return;
        };
        self.account = Some(account);
        let own = |shard| Some(Address { server: self.server, shard });
        for address in [own(Some(self.shard.index() as u16)), own(None), None] {
            host.subscribe(account, &self.subject(address), SERVERS);
        }
        // It changes with each new link, and so tells when there is someone to greet.
        host.watch(account, &self.subject(None), SERVERS);
    }

    /// `None` is everyone. Returns whether anyone listens.
    pub fn send(
        &mut self,
        host: &mut dyn Host,
        to: Option<Address>,
        kind: Kind,
        whole: &[u8],
    ) -> bool {
        self.send_range(host, to, kind, whole, 0..whole.len())
    }

    pub fn send_range(
        &mut self,
        host: &mut dyn Host,
        to: Option<Address>,
        kind: Kind,
        whole: &[u8],
        bytes: Range<usize>,
    ) -> bool {
        let Some(account) = self.account else { return false };
        write_subject(&mut self.subject, self.domain, to);
        let inlet = to.map_or(SERVERS, |to| Inlet { part: inlet_part(to.server), ..SERVERS });
        let (from, shard, whole_len) = (self.server, self.shard.index() as u16, whole.len());
        let offsets = bytes.clone().step_by(self.piece_len);
        let mut pieces = whole[bytes].chunks(self.piece_len).zip(offsets);
        pieces.all(|(data, offset)| {
            self.body.clear();
            self.body.reserve(HEAD_LEN + data.len());
            Frame { kind, from, shard, whole_len, offset, data }.encode(&mut self.body);
            // Routing would copy a large one, for the link to keep.
            let is_large = self.body.len() >= SHARED_BODY_MIN;
            let owner = is_large.then(|| Bytes::from(mem::take(&mut self.body)));
            let (body, owner) = (owner.as_deref().unwrap_or(&self.body), owner.as_ref());
            let message = Message { subject: &self.subject, body, owner, ..Message::default() };
            host.carry(inlet, account, &message)
        })
    }

    /// Links withdraw a server's interest as they close, which is the first news of its death.
    pub fn reaches(&self, server: ServerId, host: &mut dyn Host) -> bool {
        let subject = self.subject(Some(Address { server, shard: None }));
        self.account.is_some_and(|account| host.has_interest(account, &subject, Want::Plain))
    }

    pub fn watch(&self, server: ServerId, host: &mut dyn Host) -> Option<Watch> {
        let subject = self.subject(Some(Address { server, shard: None }));
        Some(host.watch(self.account?, &subject, SERVERS))
    }

    fn subject(&self, to: Option<Address>) -> Vec<u8> {
        let mut subject = Vec::new();
        write_subject(&mut subject, self.domain, to);
        subject
    }
}

/// Of the inlet from which frames go to a server, so that a lagging link can be told apart.
pub fn inlet_part(server: ServerId) -> u32 {
    server.0 as u32 | 2
}

fn write_subject(out: &mut Vec<u8>, domain: u32, to: Option<Address>) {
    out.clear();
    out.extend_from_slice(PREFIX);
    let written = match to {
        Some(Address { server: ServerId(id), shard: Some(shard) }) => {
            write!(out, "{domain:x}.{id:x}.{shard}")
        }
        Some(Address { server: ServerId(id), shard: None }) => write!(out, "{domain:x}.{id:x}.all"),
        None => write!(out, "{domain:x}.all.all"),
    };
    written.expect("a vector takes anything");
}
