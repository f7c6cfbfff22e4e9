//! All of MQTT that outlives a connection.

use super::Reason;
use super::exchange::{Devices, Request};

#[derive(Default)]
pub struct Store {}

impl Store {
    /// Serves clean sessions at QoS 0, and refuses what would have to be stored.
    pub fn turn(&mut self, devices: &mut impl Devices) {
        for (socket, request) in devices.take_requests() {
            match request {
                Request::Open(opening) if opening.session_expiry == 0 => {
                    devices.accept(socket, false, &[]);
                }
                Request::Subscribe(_) | Request::Unsubscribe { .. } => devices.confirm(socket, &[]),
                Request::Close { will: Some(will), .. } => {
                    let letter = &will.publication.letter;
                    devices.route(socket, letter.account, &letter.message());
                }
                Request::Close { will: None, .. } => {}
                _ => devices.dismiss(socket, Reason::SERVER_UNAVAILABLE, "Nothing can be stored"),
            }
        }
    }
}
