//! Leaves, routes and gateways, between midge and nats-server at either end.

mod config;
mod imports;
mod leaves;
mod monitoring;
mod routes;
mod services;
pub mod shapes;
mod wire;
