//! What every request under `$JS.API` has in common: its subject, its JSON and its answer.

mod advisory;
mod call;
mod error;
mod foreign;
mod json;
mod relay;
mod tally;
mod verb;

pub use advisory::advise;
pub use call::{Call, REQUIRED_LEVEL, is_level_known, needs_higher_level};
pub use error::ApiError;
pub use foreign::Foreign;
pub use json::{Moment, Nanos, decode, decode_beside, is_default};
pub use relay::{Homeward, LIFETIME, Relayed, Relays};
pub use tally::{ApiStats, Tally, Ticket};
pub use verb::{
    ConsumerVerb, Operation, StreamVerb, Verb, is_call, is_for_cluster, names_its_client,
};
