//! Where shards and workers leave word for the authority, without ever waiting.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use midge_shards::Instant;
use tracing::warn;

use super::archive::Stored;
use super::hashes::Hashed;
use crate::auth::exchange::{Dossier, Letter, Request};
use crate::options::Options;

/// Messages that arrive while this much waits are dropped, and their senders time out.
const LETTER_BYTES_MAX: usize = 32 << 20;

pub(super) enum Input {
    Request(Request),
    Hashed(Hashed),
    Stored(Stored),
    Reload(Arc<Options>, Sender<Result<(), String>>),
    /// Accounts, by name.
    Load(BTreeSet<String>),
    /// About the account with that name.
    Ask(String, Sender<Option<Dossier>>),
    LameDuck(Sender<()>),
    Resign(Sender<()>),
    Stop,
}

/// Logins and logouts are never dropped. A connection has one of each here at most, and the
/// authority takes them in far faster than connections can be made: it judges them later.
#[derive(Clone, Debug)]
pub struct Desk {
    inputs: Sender<Input>,
    tally: Arc<Tally>,
}

pub(super) struct Inbox {
    inputs: Receiver<Input>,
    tally: Arc<Tally>,
}

#[derive(Debug, Default)]
struct Tally {
    letter_bytes: AtomicUsize,
    dropped: AtomicUsize,
}

pub(super) fn open() -> (Desk, Inbox) {
    let (sender, receiver) = crossbeam_channel::unbounded();
    let tally = Arc::new(Tally::default());
    (Desk { inputs: sender, tally: tally.clone() }, Inbox { inputs: receiver, tally })
}

impl Desk {
    pub fn send(&self, request: Request) {
        if let Request::Message(letter) = &request {
            let add = |held| (held < LETTER_BYTES_MAX).then(|| held + weight(letter));
            if self.tally.letter_bytes.fetch_update(Relaxed, Relaxed, add).is_err() {
                self.tally.dropped.fetch_add(1, Relaxed);
                return;
            }
        }
        self.post(Input::Request(request));
    }

    pub fn ask_about(&self, account: &str) -> Receiver<Option<Dossier>> {
        let (asker, answer) = crossbeam_channel::bounded(1);
        self.post(Input::Ask(account.into(), asker));
        answer
    }

    pub fn backlog(&self) -> usize {
        self.inputs.len()
    }

    pub(super) fn post(&self, input: Input) {
        // This fails only once the server is stopping.
        let _ = self.inputs.send(input);
    }
}

impl Inbox {
    pub fn next_by(&self, deadline: Instant) -> Result<Input, RecvTimeoutError> {
        let input = if deadline == Instant::NEVER {
            self.inputs.recv()?
        } else {
            self.inputs.recv_timeout(deadline - Instant::now())?
        };
        Ok(self.take(input))
    }

    /// What waits now, and nothing that comes meanwhile, so that a flood leaves time for the rest.
    pub fn backlog(&self) -> impl Iterator<Item = Input> {
        let dropped = self.tally.dropped.swap(0, Relaxed);
        if dropped > 0 {
            warn!("Authentication is behind: dropped {dropped} requests, replies or reports");
        }
        self.inputs.try_iter().take(self.inputs.len()).map(|input| self.take(input))
    }

    fn take(&self, input: Input) -> Input {
        if let Input::Request(Request::Message(letter)) = &input {
            self.tally.letter_bytes.fetch_sub(weight(letter), Relaxed);
        }
        input
    }
}

fn weight(letter: &Letter) -> usize {
    size_of::<Input>() + letter.subject.len() + letter.reply.len() + letter.body.len()
}

#[cfg(test)]
mod tests {
    use midge_shards::{ShardId, SocketId};

    use super::*;
    use crate::accounts::AccountId;
    use crate::auth::exchange::Peer;

    #[test]
    fn a_full_desk_drops_messages_but_not_logouts() {
        let (desk, inbox) = open();
        let letter = Letter::plain(AccountId::GLOBAL, "", vec![0; LETTER_BYTES_MAX / 2]);
        let peer = Peer { shard: ShardId(0), socket: SocketId { slot: 0, generation: 0 } };
        for _ in 0..2 {
            (0..3).for_each(|_| desk.send(Request::Message(letter.clone())));
            desk.send(Request::Logout(peer));
            let is_logout = |input| matches!(input, Input::Request(Request::Logout(_)));
            assert_eq!(inbox.backlog().map(is_logout).collect::<Vec<_>>(), [false, false, true]);
        }
    }
}
