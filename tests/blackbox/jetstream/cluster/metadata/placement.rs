//! Where replicas go.

use super::*;

const TAGS: [&[&str]; 4] = [&["az:1", "ssd"], &["az:1"], &["az:2", "ssd"], &["az:2", "!jetstream"]];

#[test]
fn tags_and_room_decide_and_a_refusal_says_which() {
    let config = |at: usize| {
        let tags = TAGS[at];
        let room = if at == 1 { 10_000 } else { 1000 };
        format!(
            "server_tags: {tags:?}\n\
             jetstream {{ store_dir: store, unique_tag: 'az:', max_file_store: {room} }}"
        )
    };
    on_both(4, config, |cluster| {
        let mut api = Api::of(&cluster[3]);
        let mut place = |mut config: Value| {
            config["name"] = "S".into();
            let answer = ask(&mut api, "CREATE", config);
            if answer["error"].is_null() {
                api.ok("STREAM.DELETE.S", Value::Null);
                return servers(&answer).join(" ");
            }
            assert_error(&answer, 10005);
            answer["error"]["description"]
                .as_str()
                .unwrap()
                .replace("no suitable peers for placement", "")
        };
        let tagged = |replicas, tags: &[&str]| json!({"num_replicas": replicas, "placement": {"tags": tags}});
        for (config, expected) in [
            (tagged(2, &["ssd"]), "s0 s2"),
            (tagged(2, &["az:1"]), "s0 s1"),
            (tagged(1, &["!ssd"]), "s1"),
            (tagged(1, &["tape"]), ", exclude tag set, tags not matched ['tape']"),
            (json!({"num_replicas": 3}), ", exclude tag set, server tag not unique"),
            (json!({"max_bytes": 20_000}), ", exclude tag set, insufficient storage"),
            (json!({"max_bytes": 5000}), "s1"),
            (json!({"placement": {"cluster": "elsewhere"}}), ""),
        ] {
            eventually(&format!("{config} to give {expected:?}"), || {
                place(config.clone()) == expected
            });
        }
    });
}

#[test]
fn streams_are_spread_evenly_up_to_max_ha_assets() {
    let cluster = Cluster::start(3, "jetstream { store_dir: store, limits { max_ha_assets: 2 } }");
    let mut api = Api::of(&cluster[0]);
    for name in ["A", "B", "C"] {
        api.add_stream(json!({"name": name, "num_replicas": 2}));
    }
    assert_error(&ask(&mut api, "CREATE", json!({"name": "D", "num_replicas": 2})), 10005);
    for name in ["D", "E", "F"] {
        api.add_stream(json!({"name": name}));
    }
    cluster.running().for_each(|server| expect_streams(server, 3));
}

#[test]
fn a_stream_is_made_while_one_of_its_servers_is_down() {
    let mut cluster = Cluster::start(3, "");
    cluster.stop(2);
    let mut api = Api::of(&cluster[0]);
    api.add_stream(json!({"name": "S", "num_replicas": 3}));
    fill(&mut api, "S", 3);
    cluster.restart(2);
    cluster[2].expect_page("/jsz", |page| page["messages"] == 3);
}
