//! What lies between a link's bytes and its socket: nothing, TLS, or the road to TLS.

use std::mem;

use midge_shards::{ChunkPool, Instant, Output, Parcel};

use super::tls::{Handshake, Session};

pub enum Layer {
    Plain,
    Negotiating(Box<Negotiation>),
    Secured(Box<Secured>),
}

pub struct Negotiation {
    pub stage: Stage,
    pub deadline: Instant,
    /// `None` while a helper thread has it.
    pub handshake: Option<Handshake>,
    /// Input that the handshake has yet to see.
    pub held: Vec<u8>,
    /// The peer has been sent its INFO, in the clear.
    pub has_greeted: bool,
    /// A PROXY header may still come first. What there is of it is `held`.
    pub awaits_proxy_header: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The peer may open with a handshake. If it stays silent it is greeted first.
    Inviting,
    /// Its first byte will tell whether it wants TLS.
    Sniffing,
    Shaking,
}

pub struct Secured {
    pub session: Box<Session>,
    wire: Output,
    /// The plain bytes that `wire` stands for. They count as pending, and fewer as it leaves, so
    /// that limits and deadlines mean the same with TLS as without.
    encrypted: Option<(Parcel, usize)>,
    has_said_goodbye: bool,
}

impl Layer {
    pub fn deadline(&self) -> Instant {
        if let Self::Negotiating(negotiation) = self {
            negotiation.deadline
        } else {
            Instant::NEVER
        }
    }

    pub fn backlog(&self) -> usize {
        if let Self::Negotiating(negotiation) = self { negotiation.held.len() } else { 0 }
    }

    /// A bad record leaves the socket good for saying so.
    pub fn owes_alert(&self) -> bool {
        matches!(self, Self::Secured(tls) if tls.session.wants_write())
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        matches!(self, Self::Secured(tls) if tls.wire.pending() > 0)
    }

    /// The next bytes for the socket, which come of `plain`.
    #[inline]
    pub(super) fn take_parcel(
        &mut self,
        plain: &mut Output,
        pool: &mut ChunkPool,
        is_closing: bool,
    ) -> Option<Parcel> {
        match self {
            Self::Secured(tls) => tls.take_parcel(plain, pool, is_closing),
            _ => plain.take_parcel(pool),
        }
    }

    #[inline]
    pub(super) fn settle(
        &mut self,
        plain: &mut Output,
        pool: &mut ChunkPool,
        parcel: Parcel,
        written: usize,
    ) {
        match self {
            Self::Secured(tls) => tls.settle(plain, pool, parcel, written),
            _ => plain.settle(pool, parcel, written),
        }
    }
}

impl Secured {
    /// `wire` is the link's output so far, which must go out as it is.
    pub fn new(session: Box<Session>, wire: Output) -> Self {
        Self { session, wire, encrypted: None, has_said_goodbye: false }
    }

    /// Encrypts only what is about to be sent, so that a backlog stays shared with other readers.
    pub fn take_parcel(
        &mut self,
        plain: &mut Output,
        pool: &mut ChunkPool,
        is_closing: bool,
    ) -> Option<Parcel> {
        if self.wire.pending() == 0 {
            if let Some(mut parcel) = plain.take_parcel(pool) {
                let length = parcel.slices().map(<[u8]>::len).sum();
                self.session.encrypt(parcel.slices(), &mut self.wire, pool);
                parcel.empty(pool);
                if self.wire.pending() == 0 {
                    // The session has failed, and drops what it is given.
                    plain.settle(pool, parcel, length);
                    return self.take_parcel(plain, pool, is_closing);
                }
                self.encrypted = Some((parcel, length));
            } else if is_closing && !mem::replace(&mut self.has_said_goodbye, true) {
                self.session.close(&mut self.wire, pool);
            } else if self.session.wants_write() {
                self.session.encrypt(std::iter::empty(), &mut self.wire, pool);
            }
        }
        self.wire.take_parcel(pool)
    }

    pub fn settle(
        &mut self,
        plain: &mut Output,
        pool: &mut ChunkPool,
        parcel: Parcel,
        written: usize,
    ) {
        self.wire.settle(pool, parcel, written);
        let unsent = self.wire.pending();
        if let Some((parcel, length)) = self.encrypted.take_if(|_| unsent == 0) {
            plain.settle(pool, parcel, length);
        } else if let Some((_, length)) = &mut self.encrypted
            && unsent < *length
        {
            plain.discount(mem::replace(length, unsent) - unsent);
        }
    }
}
