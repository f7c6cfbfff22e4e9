//! Turns a connection's bytes into operations, however the network has split them.
//!
//! Operations are parsed where they were received. Only one that is cut short is copied, and
//! whatever arrives while the connection is paused.

use std::mem;

use bytes::Bytes;
use memchr::memchr;

use super::parser::{Parsed, parse, parse_common_publish};
use super::{ClientError, Message, Op, SHARED_BODY_MIN, Syntax};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Continue,
    /// Keep the rest for a later call.
    Pause,
}

pub trait Handler {
    /// Asked for each operation, since one may change it for the next.
    fn syntax(&self) -> &Syntax;
    fn publish(&mut self, message: &Message) -> Flow;
    /// Any operation at all, where [`Handler::publish`] is the short way for the most common one.
    fn handle(&mut self, op: Op) -> Flow;
}

/// Whatever takes units that end with a line, or state their length.
pub trait Consumer {
    type Error;

    /// Handles whole units from the front of `input`, and leaves the rest in it.
    fn run(&mut self, input: &mut &[u8]) -> Result<Stop, Self::Error>;
    /// Handles one large unit, whose buffer can be kept to save copying it again.
    fn take_large(&mut self, unit: &Bytes) -> Result<Flow, Self::Error>;
}

/// Reads the client protocol.
struct Client<'a, H>(&'a mut H);

#[derive(Default)]
pub struct Reader {
    held: Vec<u8>,
    /// How much of `held` has been handled.
    start: usize,
}

/// Why a run of operations ended.
pub enum Stop {
    Paused,
    NeedsLineEnd,
    NeedsLength(usize),
}

impl Reader {
    /// Bytes that have arrived and not been handled.
    pub fn backlog(&self) -> usize {
        self.held.len() - self.start
    }

    /// Those bytes.
    pub fn held(&self) -> &[u8] {
        &self.held[self.start..]
    }

    /// The first byte that [`Reader::read`] would look at.
    pub fn peek(&self, input: &[u8]) -> Option<u8> {
        self.held.get(self.start).or(input.first()).copied()
    }

    /// Keeps `input` for a later call to [`Reader::read`].
    pub fn hold(&mut self, input: &[u8]) {
        if !input.is_empty() {
            self.compact();
            self.held.extend_from_slice(input);
        }
    }

    /// Gives up the bytes that have not been handled.
    pub fn take_rest(&mut self) -> Vec<u8> {
        self.compact();
        mem::take(&mut self.held)
    }

    /// Hands over a client's operations that are held, then those in `input`.
    pub fn read(&mut self, input: &[u8], handler: &mut impl Handler) -> Result<Flow, ClientError> {
        self.feed(input, &mut Client(handler))
    }

    /// The same, for any protocol.
    pub fn feed<C: Consumer>(&mut self, mut input: &[u8], to: &mut C) -> Result<Flow, C::Error> {
        while self.backlog() > 0 {
            let mut held = &self.held[self.start..];
            let stop = to.run(&mut held)?;
            self.consume(self.backlog() - held.len());
            let wanted = match stop {
                Stop::Paused => return Ok(self.pause(input)),
                _ if self.backlog() == 0 => break,
                _ if input.is_empty() => return Ok(Flow::Continue),
                Stop::NeedsLineEnd => memchr(b'\n', input).map_or(input.len(), |end| end + 1),
                Stop::NeedsLength(length) => {
                    self.make_room(length);
                    length - self.backlog()
                }
            };
            let (missing, rest) = input.split_at(wanted.min(input.len()));
            self.hold(missing);
            input = rest;
            if let Stop::NeedsLength(length @ SHARED_BODY_MIN..) = stop
                && length == self.backlog()
                && to.take_large(&mem::take(self).held.into_boxed_slice().into())? == Flow::Pause
            {
                return Ok(self.pause(input));
            }
        }
        match to.run(&mut input)? {
            Stop::Paused => return Ok(self.pause(input)),
            Stop::NeedsLength(length) => self.make_room(length),
            Stop::NeedsLineEnd => {}
        }
        self.hold(input);
        Ok(Flow::Continue)
    }

    fn pause(&mut self, rest: &[u8]) -> Flow {
        self.hold(rest);
        Flow::Pause
    }

    fn consume(&mut self, count: usize) {
        self.start += count;
        if self.backlog() == 0 {
            *self = Self::default();
        }
    }

    fn make_room(&mut self, length: usize) {
        self.compact();
        self.held.reserve_exact(length - self.held.len());
    }

    fn compact(&mut self) {
        self.held.drain(..mem::take(&mut self.start));
    }
}

impl<H: Handler> Consumer for Client<'_, H> {
    type Error = ClientError;

    #[inline(always)]
    fn run(&mut self, input: &mut &[u8]) -> Result<Stop, ClientError> {
        run(input, self.0)
    }

    fn take_large(&mut self, frame: &Bytes) -> Result<Flow, ClientError> {
        let Parsed::Op(Op::Publish(message), _) = parse(frame, self.0.syntax())? else {
            unreachable!("only a publish has a length, and all of it is here");
        };
        Ok(self.0.publish(&Message { owner: Some(frame), ..message }))
    }
}

fn run(input: &mut &[u8], handler: &mut impl Handler) -> Result<Stop, ClientError> {
    let mut rest = *input;
    let stop = loop {
        let (flow, length) = match parse_common_publish(rest, handler.syntax()) {
            Some((message, length)) => (handler.publish(&message), length),
            None if rest.is_empty() => break Stop::NeedsLineEnd,
            None => match parse(rest, handler.syntax())? {
                Parsed::Op(op, length) => (handler.handle(op), length),
                Parsed::NeedsLineEnd => break Stop::NeedsLineEnd,
                Parsed::NeedsLength(length) => break Stop::NeedsLength(length),
            },
        };
        rest = &rest[length..];
        if flow == Flow::Pause {
            break Stop::Paused;
        }
    };
    *input = rest;
    Ok(stop)
}

#[cfg(test)]
mod tests;
