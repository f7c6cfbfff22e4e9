//! Clients that come through a load balancer, or through a proxy that vouches for them.

mod header;
mod trusted;
