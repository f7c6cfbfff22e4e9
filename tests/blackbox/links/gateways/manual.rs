//! The guide's examples.

use super::security::with_files;
use super::*;
use crate::support::Launch;
use crate::support::pki::Certificate;

/// With a port of this test's for each address in it.
fn example(number: usize, ports: &[Port; 2]) -> String {
    let page = include_str!("../../../../docs/gateways.md");
    let examples: Vec<_> = page.split("```conf").skip(1).collect();
    assert_eq!(examples.len(), 3);
    let text = examples[number].split("```").next().unwrap();
    let text = text.replace("east.example.com:7222", &ports[0].to_string());
    let text = text.replace("west.example.com:7222", &ports[1].to_string());
    assert!(!text.contains("example.com") && !text.contains("7222"), "{text}");
    text
}

#[test]
fn the_first_two_examples_make_a_super_cluster() {
    on_our_pairs(|first, second| {
        let ports = [Port::reserve(), Port::reserve()];
        let (east, west) = (start(first, &example(0, &ports)), start(second, &example(1, &ports)));
        settle(&mut east.client(), &mut west.client());
        settle(&mut west.client(), &mut east.client());
    });
}

#[test]
fn the_secured_example_serves_both_clusters() {
    let authority = Certificate::authority("ours");
    on_our_pairs(|first, second| {
        let ports = [Port::reserve(), Port::reserve()];
        let east = example(2, &ports);
        let (own, other) = (
            format!("name: east\n  listen: {}", ports[0]),
            format!("name: west\n  listen: {}", ports[1]),
        );
        let west = east.replace(&own, &other);
        let [east, west] = [(first, east), (second, west)].map(|(kind, config)| {
            let launch = with_files(Launch::of(kind), &authority.server("localhost"), &authority);
            launch.env("GATEWAY_PASSWORD", "sesame").config(&config).start()
        });
        settle(&mut east.client(), &mut west.client());
        settle(&mut west.client(), &mut east.client());
    });
}
