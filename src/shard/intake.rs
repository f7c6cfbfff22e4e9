//! Decides whose input is parsed now and whose waits. Waiting is how a shard bounds its memory and
//! the length of its turns: nothing is dropped, and nobody spins.

use std::mem;

use midge_shards::{Input, SocketId, Sockets};

use crate::client::{Closed, Dispatch};
use crate::links;
use crate::routing::Router;
use crate::transport::{Layer, Wait};

#[derive(Default)]
pub struct Intake {
    /// In the order that they paused. Those that wait for time or a subscriber are not here.
    waiting: Vec<(SocketId, Wait)>,
    /// Room for any one connection's input, out of its records and frames.
    plaintext: Vec<u8>,
}

impl Intake {
    #[inline]
    pub fn take(
        &mut self,
        dispatch: &mut Dispatch,
        socket: SocketId,
        input: Input,
        sockets: &impl Sockets,
    ) {
        if dispatch.clients.is_input_stopped {
            return;
        }
        let Some(link) = dispatch.clients.get(socket).map(|client| &mut client.link) else {
            return links::take_input(dispatch, socket, &input, sockets, &mut self.plaintext);
        };
        if link.is_closing() || link.input_ended.is_some() {
            return;
        }
        let bytes = match &input {
            Input::Bytes(span) => sockets.bytes(span),
            Input::End(result) => {
                link.input_ended = Some(result.is_ok());
                &[]
            }
        };
        let bytes = dispatch.clients.unwrap(socket, bytes, &mut self.plaintext);
        let link = &mut dispatch.clients.client(socket).link;
        link.paused |= link.pace.is_held();
        if link.paused {
            link.reader.hold(bytes);
            dispatch.clients.touch(socket);
        } else if !matches!(link.layer, Layer::Negotiating(_)) {
            let wait = dispatch.serve(socket, bytes);
            self.waiting.extend(conclude(dispatch, socket, wait));
        }
    }

    /// Goes on with the clients whose wait is over.
    #[inline]
    pub fn resume(&mut self, dispatch: &mut Dispatch) {
        links::resume(dispatch);
        if self.waiting.is_empty() && dispatch.clients.resumed.is_empty() {
            return;
        }
        // One that uses up the credit again goes behind those that are still waiting for it.
        let mut queue = mem::take(&mut self.waiting);
        queue.extend(dispatch.clients.resumed.drain(..).map(|socket| (socket, Wait::NextTurn)));
        queue.retain(|&(socket, wait)| {
            let is_over = wait.is_over(&dispatch.router.outbound.port);
            if is_over
                && !dispatch.clients.is_input_stopped
                && dispatch.clients.get(socket).is_some_and(|client| client.can_resume())
            {
                let mut wait = dispatch.serve(socket, &[]);
                let link = &dispatch.clients.client(socket).link;
                if link.is_behind() && !link.paused && !link.is_closing() {
                    let bytes = dispatch.clients.unwrap(socket, &[], &mut self.plaintext);
                    wait = dispatch.serve(socket, bytes);
                }
                self.waiting.extend(conclude(dispatch, socket, wait));
                dispatch.clients.touch(socket);
            }
            !is_over
        });
        queue.append(&mut self.waiting);
        self.waiting = queue;
    }

    pub fn has_work(&self, router: &Router) -> bool {
        self.waiting.iter().any(|&(_, wait)| wait.is_over(&router.outbound.port))
    }
}

/// What follows when a client has been served: a wait, its close, or nothing.
fn conclude(
    dispatch: &mut Dispatch,
    socket: SocketId,
    mut wait: Option<Wait>,
) -> Option<(SocketId, Wait)> {
    let clients = &mut dispatch.clients;
    let link = &mut clients.client(socket).link;
    if link.is_behind() && !link.paused && !link.is_closing() {
        (link.paused, wait) = (true, Some(Wait::NextTurn));
    }
    match link.input_ended {
        _ if link.paused => clients.touch(socket),
        Some(true) => clients.close(socket, Closed::ByClient),
        Some(false) => clients.close(socket, Closed::ReadError),
        None => {}
    }
    wait.map(|wait| (socket, wait))
}
