//! The guide's examples.

use super::tls::equipped;
use super::*;

#[test]
fn each_example_hub_links_with_its_leaf() {
    let page = include_str!("../../../../docs/leaf-hub.md");
    let examples = page.split("```conf").skip(1).map(|it| it.split("```").next().unwrap());
    let examples: Vec<_> = examples.filter(|it| !it.contains("jetstream")).collect();
    let logins = [json!({}), json!({"user": "office", "pass": "s3cret"})];
    assert_eq!(examples.len(), 2 * logins.len());
    on_our_pairs(|hub, spoke| {
        for (pair, login) in examples.chunks(2).zip(&logins) {
            let port = Port::reserve();
            let local = |example: &str| {
                let example = example.replace("0.0.0.0:7422", &port.to_string());
                example.replace("hub.example.com:7422", &port.to_string())
            };
            let hub = equipped(hub).config(&local(pair[0])).start();
            let spoke = equipped(spoke).config(&local(pair[1])).start();
            let (mut office, mut shop) = (hub.client_with(login.clone()), spoke.client());
            office.send("SUB sales.> 1\r\n");
            eventually("a sale to cross", || {
                shop.publish("sales.leeds.tea", "3");
                !office.messages().is_empty()
            });
        }
    });
}
