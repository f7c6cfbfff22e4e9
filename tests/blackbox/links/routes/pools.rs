//! Several connections between two servers, and accounts with their own.

use super::*;

const NAMES: [&str; 4] = ["A", "B", "C", "D"];

fn with_accounts(inside: &str) -> Plan {
    let account = |name| format!("{name}: {{users: [{{user: {name}, password: p}}]}}");
    plan(inside).beside(&format!("accounts {{{}}}", NAMES.map(account).join(", ")))
}

fn client(node: &Node, account: &str) -> Connection {
    node.client_with(json!({"user": account, "pass": "p"}))
}

#[track_caller]
fn expect_accounts(nodes: &[Node], accounts: &[&str]) {
    for account in accounts {
        expect_exchange(nodes.iter().map(|node| client(node, account)).collect());
    }
}

/// Waits for this many pooled connections, and for one for each of these accounts.
#[track_caller]
fn expect_slots(nodes: &[Node], pooled: usize, pinned: &[&str]) {
    let peers = nodes.len() - 1;
    let pinned = pinned.iter().flat_map(|account| vec![json!(account); peers]);
    let slots: Vec<_> = pinned.chain(vec![Value::Null; pooled * peers]).collect();
    for node in nodes {
        node.expect_page("/routez", |page| of_routes(page, "account") == slots);
    }
}

#[test]
fn pools_of_any_two_sizes_carry_every_account() {
    for (sizes, pooled) in [([2, 5], 5), ([4, 1], 4), ([-1, 3], 1), ([3, -1], 1)] {
        on_our_pairs(|acceptor, dialler| {
            let pinned: &[&str] = if sizes.contains(&-1) { &[] } else { &["$SYS"] };
            let plans = sizes.map(|size| with_accounts(&format!("pool_size: {size}")));
            let nodes = pair([acceptor, dialler], plans, pooled + pinned.len());
            expect_slots(&nodes, pooled, pinned);
            expect_accounts(&nodes, &NAMES[..3]);
        });
    }
}

#[test]
fn an_account_takes_the_same_connection_as_on_nats_server() {
    let busy = |node: &Node| {
        let page = node.monitor("/routez?subs=1");
        let mut routes = page["routes"].as_array().unwrap().clone();
        routes.retain(|route| route["account"].is_null());
        let mut lists: Vec<_> = of_routes(&json!({ "routes": routes }), "subscriptions_list");
        lists
            .iter_mut()
            .filter_map(Value::as_array_mut)
            .for_each(|it| it.sort_by_key(Value::to_string));
        lists.sort_by_key(Value::to_string);
        lists
    };
    let nodes = pair([STOCK, MIDGE], [with_accounts(""), with_accounts("")], 4);
    let subscribe = |node, account| {
        let mut client = client(node, account);
        client.send(format!("SUB {account} 1\r\n"));
        client
    };
    let _clients = nodes.each_ref().map(|node| NAMES.map(|account| subscribe(node, account)));
    nodes.iter().for_each(|node| node.expect_interest(&NAMES));
    assert_eq!(busy(&nodes[0]), busy(&nodes[1]));
}

#[test]
fn pinned_accounts_have_their_own_connections_throughout_the_mesh() {
    for kinds in [TRIOS[1], TRIOS[4]] {
        let plan = with_accounts("accounts: [A, B], pool_size: 1");
        let nodes = trio(kinds, plan);
        expect_slots(&nodes, 1, &["$SYS", "A", "B"]);
        expect_accounts(&nodes, &["A", "B", "C"]);
        for node in &nodes {
            let page = node.monitor("/routez");
            for route in page["routes"].as_array().unwrap().iter().filter(|it| it["account"] == "A")
            {
                assert!(route["in_msgs"].as_u64() > Some(0), "{route}");
            }
        }
    }
}

#[test]
fn a_server_without_a_pool_joins_a_mesh_that_has_them() {
    for kinds in [TRIOS[1], TRIOS[4]] {
        let seed = with_accounts("pool_size: -1").start(kinds[0]);
        let join = |it: usize| with_accounts("accounts: [A]").to(&seed.port).start(kinds[it]);
        let [second, third] = [1, 2].map(join);
        second.expect_routes(6);
        third.expect_routes(6);
        expect_accounts(&[seed, second, third], &["A", "B"]);
    }
}

#[test]
fn an_account_that_only_the_dialler_pins_is_refused_and_blocks_no_other() {
    for acceptor in [STOCK, MIDGE] {
        let first = with_accounts("accounts: [B]").start(acceptor);
        let second = with_accounts("accounts: [A, B]").to(&first.port).start(MIDGE);
        first.expect_log(r#"No route for account "A""#);
        let nodes = [first, second];
        expect_slots(&nodes, 3, &["$SYS", "B"]);
        expect_accounts(&nodes, &["B", "C"]);
    }
}

fn reloads_of_the_pool_size(reloader: usize) {
    on_our_pairs(|acceptor, dialler| {
        let mut nodes = pair([acceptor, dialler], [with_accounts(""), with_accounts("")], 4);
        for (size, pooled, pinned) in [(5, 5, &["$SYS"][..]), (-1, 1, &[]), (2, 3, &["$SYS"])] {
            nodes[reloader].reload(&format!("pool_size: {size}"));
            expect_slots(&nodes, pooled, pinned);
            expect_accounts(&nodes, &["A", "B"]);
        }
    });
}

#[test]
fn the_acceptor_reloads_its_pool_size() {
    reloads_of_the_pool_size(0);
}

#[test]
fn the_dialler_reloads_its_pool_size() {
    reloads_of_the_pool_size(1);
}

#[test]
fn reloads_pin_an_account_and_unpin_it_and_its_interest_stays_exact() {
    for order in [[0, 1], [1, 0]] {
        on_our_pairs(|acceptor, dialler| {
            let plans = [with_accounts(""), with_accounts("pool_size: 2")];
            let mut nodes = pair([acceptor, dialler], plans.clone(), 4);
            let mut readers = nodes.each_ref().map(|node| client(node, "A"));
            readers.iter_mut().for_each(|reader| _ = reader.send("SUB old 1\r\n").sync());
            nodes.iter().for_each(|node| node.expect_interest(&["old"]));
            for (setting, pinned) in [("accounts: [A]", &["$SYS", "A"][..]), ("", &["$SYS"])] {
                for place in order {
                    nodes[place].reload(&format!("{}\n{setting}", plans[place].inside));
                }
                expect_slots(&nodes, 3, pinned);
                expect_accounts(&nodes, &["A"]);
                nodes.iter().for_each(|node| node.expect_interest(&["old"]));
            }
        });
    }
}

#[test]
fn an_account_that_one_server_pins_moves_on_all_of_them() {
    for (kinds, reloader) in [(TRIOS[0], 1), (TRIOS[1], 0), (TRIOS[4], 0)] {
        let mut nodes = trio(kinds, with_accounts(""));
        nodes[reloader].reload("accounts: [A]");
        expect_slots(&nodes, 3, &["$SYS", "A"]);
        expect_accounts(&nodes, &["A"]);
    }
}

#[test]
fn a_pin_is_forgotten_if_its_server_starts_again_without_it() {
    for (kind, asker) in [(STOCK, 0), (STOCK, 1), (MIDGE, 0), (MIDGE, 1)] {
        let mut kinds = [MIDGE; 2];
        kinds[asker] = kind;
        let mut nodes = Vec::from(pair(kinds, [with_accounts(""), with_accounts("")], 4));
        let unpinned = nodes[asker].plan.clone();
        nodes[asker].reload("accounts: [A]");
        expect_slots(&nodes, 3, &["$SYS", "A"]);
        let Node { server, port, .. } = nodes.remove(asker);
        drop(server);
        nodes[0].expect_routes(0);
        nodes.push(unpinned.launch(Launch::of(kind), port));
        expect_accounts(&nodes, &["A"]);
        expect_slots(&nodes, 3, &["$SYS"]);
    }
}

#[test]
fn a_pin_that_is_taken_back_before_the_others_reload_is_forgotten() {
    for kind in [STOCK, MIDGE] {
        let mut nodes = pair([kind, MIDGE], [with_accounts(""), with_accounts("")], 4);
        nodes[0].reload("accounts: [A]");
        expect_slots(&nodes, 3, &["$SYS", "A"]);
        nodes[0].reload("");
        expect_accounts(&nodes, &["A"]);
        expect_slots(&nodes, 3, &["$SYS"]);
    }
}
