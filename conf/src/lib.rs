//! The NATS configuration language.
