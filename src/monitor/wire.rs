//! What lies between a monitoring connection's socket and its HTTP: nothing, or TLS.
//!
//! A handshake moves one step for each read, so one that stalls holds up nobody.

use std::{iter, mem};

use midge_shards::{ChunkPool, Output};

use super::http::{Need, Session};
use crate::transport::tls::{self, Handshake, Progress, TlsError};

pub struct Wire {
    layer: Layer,
    /// For the socket.
    output: Vec<u8>,
    /// How much of that has gone. An answer can be too long to shift after each write.
    sent: usize,
    /// Whether `output` ends with an answer.
    answering: bool,
}

enum Layer {
    Plain,
    Shaking(Handshake),
    Secure(Box<tls::Session>),
    Failed,
}

impl Wire {
    pub fn new(handshake: Option<Handshake>) -> Self {
        let layer = handshake.map_or(Layer::Plain, Layer::Shaking);
        Self { layer, output: Vec::new(), sent: 0, answering: false }
    }

    /// After an error, the output holds our last words.
    pub fn receive(&mut self, input: &[u8], http: &mut Session) -> Result<(), TlsError> {
        let mut request = Vec::new();
        self.layer = match mem::replace(&mut self.layer, Layer::Failed) {
            Layer::Plain => {
                request.extend(input);
                Layer::Plain
            }
            Layer::Shaking(handshake) => match handshake.advance(input, &mut self.output) {
                Ok(Progress::Pending(handshake)) => Layer::Shaking(handshake),
                Ok(Progress::Done { session, plaintext, .. }) => {
                    request = plaintext;
                    Layer::Secure(session)
                }
                Err(error) => {
                    if error == TlsError::NotTls {
                        self.output.extend(b"HTTP/1.0 400 Bad Request\r\n\r\nthis port is HTTPS\n");
                    }
                    return Err(error);
                }
            },
            Layer::Secure(mut session) => {
                session.decrypt(input, &mut request)?;
                Layer::Secure(session)
            }
            Layer::Failed => Layer::Failed,
        };
        if !request.is_empty() {
            http.receive(&request);
        }
        Ok(())
    }

    /// Moves the session's answer, if it has one, to the output.
    pub fn take_answer(&mut self, http: &mut Session) {
        let answer = http.take_output();
        if answer.is_empty() {
            return;
        }
        self.answering = true;
        match &mut self.layer {
            Layer::Plain => self.output.extend(answer),
            Layer::Secure(session) => {
                let (mut records, pool) = (Output::default(), &mut ChunkPool::default());
                session.encrypt(iter::once(&answer[..]), &mut records, pool);
                if http.need() == Need::Close {
                    session.close(&mut records, pool);
                }
                while let Some(parcel) = records.take_parcel(pool) {
                    let before = self.output.len();
                    parcel.slices().for_each(|slice| self.output.extend(slice));
                    records.settle(pool, parcel, self.output.len() - before);
                }
            }
            Layer::Shaking(_) | Layer::Failed => {}
        }
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.layer, Layer::Failed)
    }

    pub fn output(&self) -> &[u8] {
        &self.output[self.sent..]
    }

    /// The size of the answer that is on its way out.
    pub fn held(&self) -> usize {
        self.output.len()
    }

    /// Returns whether that was the end of an answer.
    pub fn sent(&mut self, count: usize) -> bool {
        self.sent += count;
        if self.sent == self.output.len() {
            (self.output, self.sent) = (Vec::new(), 0);
        }
        self.output.is_empty() && mem::take(&mut self.answering)
    }
}
