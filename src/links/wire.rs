//! A connection to another server, whatever its kind: TLS, compression, pings, deadlines and pace.

use std::net::SocketAddr;
use std::time::Duration;

use midge_shards::Instant;

use super::spec::{Compression, Patience};
use crate::auth::exchange::{Login, Peer, TlsFacts};
use crate::protocol::link::{Dialect, Frame, InterestLine};
use crate::routing::Origin;
use crate::transport::tls::TlsOptions;

/// One connection, with what the shard's links share for writing. It displays as the log names it.
pub struct Wire<'a> {
    _todo: &'a mut (),
}

impl Wire<'_> {
    pub fn peer(&self) -> Peer {
        todo!()
    }

    pub fn cid(&self) -> u64 {
        todo!()
    }

    pub fn address(&self) -> SocketAddr {
        todo!()
    }

    /// Unpredictable, for a login by key to sign.
    pub fn nonce(&self) -> String {
        todo!()
    }

    pub fn tls(&self) -> Option<&TlsFacts> {
        todo!()
    }

    /// Zero until it has been measured.
    pub fn round_trip(&self) -> Duration {
        todo!()
    }

    /// What the log adds to its address and number.
    pub fn set_label(&mut self, _label: String) {
        todo!()
    }

    pub fn set_dialect(&mut self, _dialect: Dialect) {
        todo!()
    }

    /// Whether the peer takes headers. They are stripped for one that does not.
    pub fn set_headers(&mut self, _takes_headers: bool) {
        todo!()
    }

    pub fn set_patience(&mut self, _patience: Patience) {
        todo!()
    }

    /// Replaces the alarm. `Instant::NEVER` cancels it.
    pub fn set_alarm(&mut self, _at: Instant) {
        todo!()
    }

    /// Sends `INFO` or `CONNECT`, behind all that was sent before. A trace shows no secret of it.
    pub fn send_json(&mut self, _verb: &str, _body: &impl serde::Serialize) {
        todo!()
    }

    /// An `-ERR` that does not close the link.
    pub fn send_error(&mut self, _text: &str) {
        todo!()
    }

    pub fn ping(&mut self) {
        todo!()
    }

    pub fn send_interest(&mut self, _line: InterestLine) {
        todo!()
    }

    /// Returns whether it went. A link that lags holds the publisher back, and is cut off at
    /// `max_pending`.
    pub fn send_frame(&mut self, _frame: &Frame, _publisher: Origin) -> bool {
        todo!()
    }

    /// What has been sent goes in the clear, and the input after the current line is a handshake.
    pub fn accept_tls(&mut self, _options: &TlsOptions) {
        todo!()
    }

    /// The same, as the client. `None` trusts the system's roots.
    pub fn dial_tls(&mut self, _options: Option<&TlsOptions>, _server_name: &str) {
        todo!()
    }

    /// Whether any input has come.
    pub fn has_heard(&self) -> bool {
        todo!()
    }

    /// If the two modes call for it, all output from now on and all input after the current line
    /// is S2. Returns whether that is so. `theirs` is as in the peer's INFO, and empty if absent.
    ///
    /// On a link that is compressed already, it only changes the level.
    pub fn compress(&mut self, _ours: &Compression, _theirs: &str) -> Result<bool, String> {
        todo!()
    }

    /// The mode in force, as INFO and monitoring spell it.
    pub fn compression(&self) -> &'static str {
        todo!()
    }

    /// Asks the authority, and pauses until its verdict.
    pub fn log_in(&mut self, _login: Login) {
        todo!()
    }

    /// Nothing after the current line is parsed until [`Wire::resume`].
    pub fn pause(&mut self) {
        todo!()
    }

    pub fn resume(&mut self) {
        todo!()
    }

    /// Starts the pings. Before this, interest and messages from the peer are a fault.
    pub(super) fn establish(&mut self) {
        todo!()
    }
}

impl std::fmt::Display for Wire<'_> {
    fn fmt(&self, _out: &mut std::fmt::Formatter) -> std::fmt::Result {
        todo!()
    }
}

impl Compression {
    /// As INFO spells it.
    pub fn name(&self) -> &'static str {
        todo!()
    }
}

impl super::party::Context<'_> {
    /// For a route or a gateway, whose lines name accounts. The last one is remembered.
    pub fn account(&mut self, _name: &[u8]) -> Option<crate::accounts::AccountId> {
        todo!()
    }

    /// Hears a line of theirs, which they let in, for the account that it names. If the policy
    /// lacks that, the line is kept, within a bound, and the authority is asked for the account.
    pub fn hear_named(&mut self, _line: InterestLine) -> super::party::Outcome {
        todo!()
    }
}
