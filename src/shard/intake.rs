//! Decides whose input is parsed now and whose waits. Waiting is how a shard bounds its memory and
//! the length of its turns: nothing is dropped, and nobody spins.

use std::mem;

use midge_shards::{Input, SocketId, Sockets};

use crate::client::{Clients, Closed, Session, Wait};
use crate::routing::Router;

#[derive(Default)]
pub struct Intake {
    /// In the order that they paused. Those that wait for time or a subscriber are not here.
    waiting: Vec<(SocketId, Wait)>,
    stopped: bool,
}

impl Intake {
    pub fn stop(&mut self) {
        self.stopped = true;
    }

    #[inline]
    pub fn take(
        &mut self,
        clients: &mut Clients,
        router: &mut Router,
        socket: SocketId,
        input: Input,
        sockets: &impl Sockets,
    ) {
        let Some(link) = clients.get(socket).map(|client| &mut client.link) else { return };
        if link.is_closing() || self.stopped {
            return;
        }
        let bytes = match &input {
            Input::Bytes(span) => sockets.bytes(span),
            Input::End(result) => {
                link.input_ended = Some(result.is_ok());
                &[]
            }
        };
        link.paused |= link.pace.is_held();
        if link.paused {
            link.reader.hold(bytes);
            clients.touch(socket);
        } else {
            self.run(clients, router, socket, bytes);
        }
    }

    /// Goes on with the clients whose wait is over.
    #[inline]
    pub fn resume(&mut self, clients: &mut Clients, router: &mut Router) {
        if self.waiting.is_empty() && clients.resumed.is_empty() {
            return;
        }
        // One that uses up the credit again goes behind those that are still waiting for it.
        let mut queue = mem::take(&mut self.waiting);
        let resumed = mem::take(&mut clients.resumed);
        queue.extend(resumed.into_iter().map(|socket| (socket, Wait::NextTurn)));
        queue.retain(|&(socket, wait)| {
            let is_over = is_over(wait, router);
            if is_over
                && !self.stopped
                && clients.get(socket).is_some_and(|client| client.can_resume())
            {
                self.run(clients, router, socket, &[]);
                clients.touch(socket);
            }
            !is_over
        });
        queue.append(&mut self.waiting);
        self.waiting = queue;
    }

    pub fn has_work(&self, router: &Router) -> bool {
        self.waiting.iter().any(|&(_, wait)| is_over(wait, router))
    }

    fn run(&mut self, clients: &mut Clients, router: &mut Router, socket: SocketId, bytes: &[u8]) {
        let wait = Session::run(clients, router, socket, bytes);
        self.waiting.extend(wait.map(|wait| (socket, wait)));
        let link = &clients.get(socket).expect("clients go only at the end of a turn").link;
        match link.input_ended {
            _ if link.paused => clients.touch(socket),
            Some(true) => clients.close(socket, Closed::ByClient),
            Some(false) => clients.close(socket, Closed::ReadError),
            None => {}
        }
    }
}

fn is_over(wait: Wait, router: &Router) -> bool {
    match wait {
        Wait::NextTurn => true,
        Wait::Credit(shard) => !router.outbound.port.is_overdrawn(shard),
    }
}
