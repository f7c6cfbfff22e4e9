//! Tests of the real binary, as its users see it: sockets, files, signals and logs.
//!
//! They form one program, so that the support code is built and linked once.

mod accounts;
mod authentication;
mod clients;
mod embedding;
mod endpoints;
mod insight;
mod jetstream;
mod layers;
mod links;
mod monitoring;
mod mqtt;
mod ocsp;
mod operations;
mod operator;
mod ordering;
mod permissions;
mod process;
mod proxies;
mod reload;
mod shards;
mod slow_consumers;
mod support;
mod system;
mod tls;
mod traces;
mod transcripts;
mod websocket;
