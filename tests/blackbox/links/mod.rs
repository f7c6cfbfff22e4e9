//! Leaves, routes and gateways, between midge and nats-server at either end.

mod config;
mod gateways;
mod imports;
mod leaves;
mod limits;
pub mod logins;
mod monitoring;
mod removals;
mod resolvers;
mod routes;
mod services;
pub mod shapes;
mod stalls;
mod wire;
