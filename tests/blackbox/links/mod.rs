//! Leaves, routes and gateways, between midge and nats-server at either end.

mod leaves;
mod services;
pub mod shapes;
