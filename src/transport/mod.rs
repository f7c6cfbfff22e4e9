//! What every kind of connection needs, whatever it speaks: buffers, deadlines, pings and pace.

mod decoding;
pub mod http;
mod keepalive;
mod layer;
mod limits;
mod linger;
mod link;
mod pace;
mod proxy_header;
pub mod s2;
mod securing;
pub mod tls;
mod turn;
pub mod websocket;
mod write_clock;

pub use keepalive::{Keepalive, PingAction};
pub use layer::{Layer, Negotiation, Secured, Stage};
pub use limits::{Limits, WriteTimeout};
pub use linger::Linger;
pub use link::{Link, Outbox, State};
pub use pace::{Pace, lagging_above};
pub use proxy_header::ProxyHeader;
pub use securing::{Shake, Shaken, Shook};
pub use turn::{TURN_BYTES, TURN_BYTES_PER_SOCKET, Wait};
pub use write_clock::{Missed, WriteClock};
