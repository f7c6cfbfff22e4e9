//! Drives rustls's unbuffered connection, which leaves all buffers to us: an idle one has none.

use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncodeTlsData, UnbufferedStatus, WriteTraffic,
};

use super::TlsError;

/// Input is taken this much at a time, which keeps the copy that is decrypted in the cache.
const BITE: usize = 32 * 1024;
/// A handshake message of 64 KiB, which is rustls's limit, and a record.
const HELD_MAX: usize = 84 * 1024;

/// Whether the peer may send more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Open,
    /// It has sent close_notify.
    Closed,
}

pub(super) struct Records {
    pub connection: UnbufferedServerConnection,
    /// Records that TLS itself has to send. They go before anything that is encrypted later.
    pub owed: Vec<u8>,
    /// An unfinished record or handshake message.
    pub held: Vec<u8>,
    flow: Flow,
    /// rustls must not be driven again after an error.
    failed: bool,
}

impl Records {
    pub fn new(connection: UnbufferedServerConnection) -> Self {
        Self { connection, owed: Vec::new(), held: Vec::new(), flow: Flow::Open, failed: false }
    }

    /// After an error, `owed` holds the alert.
    pub fn receive(&mut self, input: &[u8], plaintext: &mut Vec<u8>) -> Result<Flow, TlsError> {
        if self.failed {
            return Err(TlsError::Failed);
        }
        for bite in input.chunks(BITE) {
            if self.flow == Flow::Closed {
                break;
            }
            self.held.extend_from_slice(bite);
            self.process(plaintext).inspect_err(|_| self.fail())?;
        }
        if self.held.is_empty() {
            self.held = Vec::new();
        }
        Ok(self.flow)
    }

    fn process(&mut self, plaintext: &mut Vec<u8>) -> Result<(), TlsError> {
        let mut done = 0;
        loop {
            let UnbufferedStatus { discard, state } =
                self.connection.process_tls_records(&mut self.held[done..]);
            done += discard;
            match state? {
                ConnectionState::ReadTraffic(mut traffic) => {
                    while let Some(record) = traffic.next_record().transpose()? {
                        done += record.discard;
                        plaintext.extend_from_slice(record.payload);
                    }
                }
                ConnectionState::EncodeTlsData(record) => encode(record, &mut self.owed),
                ConnectionState::TransmitTlsData(records) => records.done(),
                ConnectionState::PeerClosed => self.flow = Flow::Closed,
                _ => break,
            }
        }
        self.held.drain(..done);
        if self.held.len() > HELD_MAX { Err(TlsError::TooLarge) } else { Ok(()) }
    }

    /// Gives up on the connection, keeping only its last words.
    pub fn fail(&mut self) {
        while self.connection.wants_write()
            && let Ok(ConnectionState::EncodeTlsData(record)) =
                self.connection.process_tls_records(&mut []).state
        {
            encode(record, &mut self.owed);
        }
        (self.failed, self.held) = (true, Vec::new());
    }

    /// `None` once nothing more can be sent.
    pub fn writer(&mut self) -> Option<WriteTraffic<'_, ServerConnectionData>> {
        if self.failed {
            return None;
        }
        // `receive` has taken every whole record, so this consumes nothing.
        match self.connection.process_tls_records(&mut self.held).state {
            Ok(ConnectionState::WriteTraffic(writer)) => Some(writer),
            _ => None,
        }
    }

    /// Adds close_notify to `owed`.
    pub fn close(&mut self) {
        let mut room = [0; 128];
        let length = self.writer().and_then(|mut writer| writer.queue_close_notify(&mut room).ok());
        self.owed.extend_from_slice(&room[..length.unwrap_or(0)]);
    }
}

fn encode(mut record: EncodeTlsData<'_, ServerConnectionData>, output: &mut Vec<u8>) {
    if let Err(EncodeError::InsufficientSize(size)) = record.encode(&mut []) {
        let start = output.len();
        output.resize(start + size.required_size, 0);
        record.encode(&mut output[start..]).expect("it has the room that it asked for");
    }
}
