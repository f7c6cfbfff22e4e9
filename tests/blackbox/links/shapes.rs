//! Two servers with the same accounts, linked by routes or by gateways.

use std::fmt::Display;

use crate::support::Server;
use crate::support::links::{Port, on_every_pair, start};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Routes,
    Gateways,
}

pub const SHAPES: [Shape; 2] = [Shape::Routes, Shape::Gateways];

impl Shape {
    /// The block of the server that accepts.
    pub fn listening(self, port: &Port) -> String {
        match self {
            Self::Routes => format!("cluster {{name: C, listen: {port}}}"),
            Self::Gateways => format!("gateway {{name: A, listen: {port}}}"),
        }
    }

    /// The other's, with these further `keys`.
    pub fn dialling(self, address: impl Display, keys: &str) -> String {
        let (url, keys) =
            (format!("'nats://{address}'"), format!("listen: '127.0.0.1:-1'\n{keys}"));
        match self {
            Self::Routes => format!("cluster {{name: C, routes: [{url}], {keys}\n}}"),
            Self::Gateways => {
                format!("gateway {{name: B, gateways: [{{name: A, url: {url}}}], {keys}\n}}")
            }
        }
    }

    #[track_caller]
    pub fn expect_peers(self, server: &Server, count: usize) {
        match self {
            Self::Routes => server.expect_routes(4 * count),
            Self::Gateways => server.expect_gateways(count),
        };
    }
}

/// Runs `test` on the server that accepts and the one that dials, once they are linked.
pub fn on_every_shape(shapes: &[Shape], config: &str, test: impl Fn([&Server; 2])) {
    for shape in shapes {
        eprintln!("=== {shape:?}");
        on_every_pair(|acceptor, dialler| {
            let port = Port::reserve();
            let first = start(acceptor, &format!("{config}\n{}", shape.listening(&port)));
            let second = start(dialler, &format!("{config}\n{}", shape.dialling(&port, "")));
            shape.expect_peers(&first, 1);
            shape.expect_peers(&second, 1);
            test([&first, &second]);
        });
    }
}
