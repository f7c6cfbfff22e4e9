//! Tells the system account of clients that come and go, and a client who it is.

use std::time::SystemTime;
use std::{iter, mem};

use midge_shards::SocketId;

use super::clients::client;
use super::greeting::{account_name, account_name_tag};
use super::{Closed, Dispatch};
use crate::accounts::AccountId;
use crate::auth::exchange::{Grant, Letter};
use crate::jetstream::Want;
use crate::system::{
    CONNECT_EVENT, ClientEnd, ClientEvent, DISCONNECT_EVENT, ServerInfo, UserInfo, UserInfoReply,
};

pub enum Happening {
    Connected,
    /// With the user that it claimed to be, and the reason.
    Refused(String, &'static str),
    Closed(Closed),
}

impl Dispatch {
    /// Publishes an event for each thing that has happened to a client since the last call.
    #[inline]
    pub fn announce(&mut self) {
        // An event can be the one message too many for a subscriber, whose close is the next.
        while !self.clients.happenings.is_empty() {
            let happenings = mem::take(&mut self.clients.happenings);
            if let Some(system) = self.clients.policy.accounts.system() {
                for (socket, happening) in happenings {
                    let subject = self.subject_of(socket, &happening);
                    if self.is_wanted(system, subject.as_bytes(), Want::Any) {
                        let event = self.event(socket, happening);
                        self.post(&Letter::plain(system, subject, event));
                    }
                }
            }
        }
    }

    fn subject_of(&mut self, socket: SocketId, happening: &Happening) -> String {
        let grant = client(&mut self.clients.slots, socket.slot).standing.grant();
        let account = grant.map_or(AccountId::GLOBAL, |grant| grant.account);
        let name = account_name(&self.clients.policy, account);
        match happening {
            Happening::Connected => format!("$SYS.ACCOUNT.{name}.CONNECT"),
            Happening::Closed(_) => format!("$SYS.ACCOUNT.{name}.DISCONNECT"),
            Happening::Refused(..) => {
                format!("$SYS.SERVER.{}.CLIENT.AUTH.ERR", self.clients.identity.id)
            }
        }
    }

    fn event(&mut self, socket: SocketId, happening: Happening) -> Vec<u8> {
        let (policy, identity) = (&*self.clients.policy, &*self.clients.identity);
        let (client, time) =
            (client(&mut self.clients.slots, socket.slot), self.clients.wall_clock);
        let account = client.standing.grant().map_or(AccountId::GLOBAL, |grant| grant.account);
        let mut info = client.describe(policy);
        info.name_tag = account_name_tag(policy, account).into();
        let reason = match happening {
            Happening::Connected => None,
            Happening::Closed(reason) => Some(reason.describe()),
            Happening::Refused(user, reason) => {
                info.user = user;
                Some(reason)
            }
        };
        match reason {
            Some(_) => info.stop = time.to_string(),
            None => info.rtt = 0,
        }
        let event = ClientEvent {
            kind: if reason.is_some() { DISCONNECT_EVENT } else { CONNECT_EVENT },
            id: iter::repeat_with(|| self.random.alphanumeric()).take(22).collect(),
            timestamp: time.to_string(),
            server: ServerInfo::new(identity, &policy.options, &policy.cluster, time),
            client: info,
            end: reason.map(|reason| ClientEnd {
                sent: client.sent,
                received: client.received,
                reason,
            }),
        };
        json(&event)
    }

    /// The answer to `$SYS.REQ.USER.INFO`, which every account imports if there is a system account.
    pub(super) fn user_info(&self, grant: &Grant) -> Option<Vec<u8>> {
        let (policy, identity) = (&*self.clients.policy, &*self.clients.identity);
        policy.accounts.system()?;
        let time = self.clients.wall_clock;
        let now = SystemTime::try_from(time).unwrap_or(SystemTime::UNIX_EPOCH);
        let left = |expires: SystemTime| expires.duration_since(now).unwrap_or_default();
        let answer = UserInfoReply {
            server: ServerInfo::new(identity, &policy.options, &policy.cluster, time),
            data: UserInfo {
                user: &grant.user,
                account: account_name(policy, grant.account),
                account_name: account_name_tag(policy, grant.account),
                user_name: &grant.name_tag,
                permissions: grant.permissions.as_ref().map(|permissions| permissions.to_json()),
                expires: grant
                    .expires
                    .map(|expires| left(expires).as_nanos().try_into().unwrap_or(u64::MAX)),
            },
        };
        Some(json(&answer))
    }
}

fn json(body: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(body).expect("its fields are all valid JSON")
}
