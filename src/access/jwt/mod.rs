//! NATS JWTs, and the chain of trust from an operator through an account to a user.
//!
//! Nothing here touches a clock, and no error quotes a token.

mod account;
mod callout;
#[cfg(test)]
pub mod fixture;
mod json;
mod keys;
mod network;
mod operator;
mod subjects;
mod template;
mod terms;
#[cfg(test)]
mod tests;
mod token;
mod user;
mod windows;

pub use account::{AccountClaims, Stamp};
pub use callout::{AuthorizationRequest, AuthorizationResponse};
pub use keys::{KeyKind, verify_nonce};
pub use operator::{DeleteRequest, OperatorClaims, Trust};
pub use token::{SIZE_MAX, undecorated};
pub use user::{Refusal, Rights, UserClaims};
