//! Leaves, routes and gateways, between midge and nats-server at either end.

mod config;
mod imports;
mod leaves;
mod limits;
pub mod logins;
mod monitoring;
mod routes;
mod resolvers;
mod gateways;
mod services;
pub mod shapes;
mod wire;
