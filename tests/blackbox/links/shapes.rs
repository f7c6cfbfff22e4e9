//! Two servers with the same accounts, linked in each of the three ways.

use crate::support::Server;
use crate::support::links::{Port, on_every_pair, start};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Routes,
    Gateways,
}

/// Runs `test` on the server that accepts and the one that dials, once they are linked.
pub fn on_every_shape(shapes: &[Shape], config: &str, test: impl Fn([&Server; 2])) {
    for shape in shapes {
        eprintln!("=== {shape:?}");
        on_every_pair(|acceptor, dialler| {
            let port = Port::reserve();
            let [first, second] = match shape {
                Shape::Routes => [
                    format!("cluster {{name: C, listen: {port}}}"),
                    format!(
                        r#"cluster {{name: C, listen: "127.0.0.1:-1", routes: ["nats://{port}"]}}"#
                    ),
                ],
                Shape::Gateways => [
                    format!("gateway {{name: A, listen: {port}}}"),
                    format!(
                        r#"gateway {{
                            name: B, listen: "127.0.0.1:-1"
                            gateways: [{{name: A, url: "nats://{port}"}}]
                        }}"#
                    ),
                ],
            };
            let first = start(acceptor, &format!("{config}\n{first}"));
            let second = start(dialler, &format!("{config}\n{second}"));
            for server in [&first, &second] {
                match shape {
                    Shape::Routes => server.expect_routes(4),
                    Shape::Gateways => server.expect_gateways(1),
                };
            }
            test([&first, &second]);
        });
    }
}
