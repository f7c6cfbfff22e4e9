//! Drives rustls's unbuffered connection, which leaves all buffers to us: an idle one has none.

use std::ops::Deref;

use rustls::CommonState;
use rustls::client::{ClientConnectionData, UnbufferedClientConnection};
use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncodeTlsData, EncryptError, UnbufferedStatus, WriteTraffic,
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

/// rustls gives the two ends the same methods, but no trait for them.
pub(super) enum End<Server, Client> {
    Server(Server),
    Client(Client),
}

macro_rules! at_either_end {
    ($end:expr, $name:ident => $work:expr) => {
        match $end {
            End::Server($name) => $work,
            End::Client($name) => $work,
        }
    };
}

pub(super) type Connection = End<UnbufferedServerConnection, UnbufferedClientConnection>;
type Writer<'a> =
    End<WriteTraffic<'a, ServerConnectionData>, WriteTraffic<'a, ClientConnectionData>>;

pub(super) struct Records {
    pub connection: Connection,
    /// Records that TLS itself has to send. They go before anything that is encrypted later.
    pub owed: Vec<u8>,
    /// An unfinished record or handshake message.
    pub held: Vec<u8>,
    flow: Flow,
    /// rustls must not be driven again after an error.
    failed: bool,
}

impl Records {
    pub fn new(connection: Connection) -> Self {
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

    /// Goes as far as it can with what is held. A dialler's first words need no input.
    pub fn process(&mut self, plaintext: &mut Vec<u8>) -> Result<(), TlsError> {
        let mut done = 0;
        at_either_end!(&mut self.connection, connection => loop {
            let UnbufferedStatus { discard, state } =
                connection.process_tls_records(&mut self.held[done..]);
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
        });
        self.held.drain(..done);
        if self.held.len() > HELD_MAX { Err(TlsError::TooLarge) } else { Ok(()) }
    }

    /// Gives up on the connection, keeping only its last words.
    pub fn fail(&mut self) {
        at_either_end!(&mut self.connection, connection => {
            while connection.wants_write()
                && let Ok(ConnectionState::EncodeTlsData(record)) =
                    connection.process_tls_records(&mut []).state
            {
                encode(record, &mut self.owed);
            }
        });
        (self.failed, self.held) = (true, Vec::new());
    }

    /// `None` once nothing more can be sent.
    pub fn writer(&mut self) -> Option<Writer<'_>> {
        if self.failed {
            return None;
        }
        // `receive` has taken every whole record, so this consumes nothing.
        let held = &mut self.held;
        match &mut self.connection {
            End::Server(end) => writable(end.process_tls_records(held)).map(End::Server),
            End::Client(end) => writable(end.process_tls_records(held)).map(End::Client),
        }
    }

    /// Adds close_notify to `owed`.
    pub fn close(&mut self) {
        let mut room = [0; 128];
        let length = self.writer().and_then(|mut writer| {
 at_either_end!(&mut writer, writer => writer.queue_close_notify(&mut room).ok())
});
        self.owed.extend_from_slice(&room[..length.unwrap_or(0)]);
    }
}

impl Deref for Connection {
    type Target = CommonState;

    fn deref(&self) -> &CommonState {
        at_either_end!(self, connection => connection)
    }
}

impl Writer<'_> {
    pub fn encrypt(&mut self, plaintext: &[u8], room: &mut [u8]) -> Result<usize, EncryptError> {
        at_either_end!(self, writer => writer.encrypt(plaintext, room))
    }
}

fn writable<'a, Data>(status: UnbufferedStatus<'a, '_, Data>) -> Option<WriteTraffic<'a, Data>> {
    match status.state {
        Ok(ConnectionState::WriteTraffic(writer)) => Some(writer),
        _ => None,
    }
}

fn encode<Data>(mut record: EncodeTlsData<'_, Data>, output: &mut Vec<u8>) {
    if let Err(EncodeError::InsufficientSize(size)) = record.encode(&mut []) {
        let start = output.len();
        output.resize(start + size.required_size, 0);
        record.encode(&mut output[start..]).expect("it has the room that it asked for");
    }
}
