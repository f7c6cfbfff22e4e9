//! The guide's examples.

use super::tls::equipped;
use super::*;
use crate::clients::cli::run;
use crate::support::assert_contains;

fn blocks(language: &str) -> impl Iterator<Item = &'static str> {
    let page = include_str!("../../../../docs/leaf-hub.md");
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language))
}

fn example(kind: Kind, config: &str, port: &Port) -> Server {
    let config = config.replace("0.0.0.0:7422", &port.to_string());
    equipped(kind).config(&config.replace("hub.example.com:7422", &port.to_string())).start()
}

#[test]
fn each_example_hub_links_with_its_leaf() {
    let examples: Vec<_> = blocks("conf").filter(|it| !it.contains("jetstream")).collect();
    let logins = [json!({}), json!({"user": "office", "pass": "s3cret"})];
    assert_eq!(examples.len(), 2 * logins.len());
    on_our_pairs(|hub, spoke| {
        for (pair, login) in examples.chunks(2).zip(&logins) {
            let port = Port::reserve();
            let (hub, spoke) = (example(hub, pair[0], &port), example(spoke, pair[1], &port));
            let (mut office, mut shop) = (hub.client_with(login.clone()), spoke.client());
            office.send("SUB sales.> 1\r\n");
            eventually("a sale to cross", || {
                shop.publish("sales.leeds.tea", "3");
                !office.messages().is_empty()
            });
        }
    });
}

#[test]
fn the_example_of_domains_runs_its_commands() {
    let configs: Vec<_> = blocks("conf").filter(|it| it.contains("jetstream")).collect();
    let commands = blocks("sh").flat_map(str::lines).filter(|line| !line.is_empty());
    let commands: Vec<_> = commands.map(|it| it.strip_prefix("nats -s ").unwrap()).collect();
    assert_eq!((configs.len(), commands.len()), (2, 6));
    on_our_pairs(|hub, spoke| {
        let port = Port::reserve();
        let (hub, spoke) = (example(hub, configs[0], &port), example(spoke, configs[1], &port));
        settle(&mut hub.client(), &mut spoke.client());
        settle(&mut spoke.client(), &mut hub.client());
        for line in &commands {
            let (command, shown) = line.split_once('#').unwrap_or((line, ""));
            let (server, args) = command.trim().split_once(' ').unwrap();
            assert_contains(&run(if server == "hub" { &hub } else { &spoke }, args), shown.trim());
        }
    });
}
