//! Any server answers, and all of them alike.

use super::*;

#[test]
fn a_change_through_one_server_shows_at_once_through_the_others() {
    let cluster = Cluster::start(3, "");
    let [mut a, mut b, mut c] = [0, 1, 2].map(|at| Api::of(&cluster[at]));
    for replicas in [1, 3, 2] {
        let config =
            |subject| json!({"name": "S", "subjects": [subject], "num_replicas": replicas});
        let created = a.add_stream(config("one.*"));
        assert_eq!((servers(&created).len(), &created["did_create"]), (replicas, &json!(true)));
        assert_eq!(a.publish("one.x", &[], "data")["seq"], 1);
        assert_eq!(b.state("S")["messages"], 1);
        assert_eq!(c.add_stream(config("one.*"))["created"], created["created"]);
        assert_error(&ask(&mut b, "CREATE", config("two.*")), 10058);
        assert_error(&ask(&mut c, "CREATE", json!({"name": "T", "subjects": ["one.>"]})), 10065);

        assert_eq!(
            b.ok("STREAM.UPDATE.S", config("two.*"))["config"]["subjects"],
            json!(["two.*"])
        );
        assert_eq!(b.publish("two.x", &[], "data")["seq"], 2);
        c.add_stream(json!({"name": "T", "subjects": ["one.>"], "storage": "memory"}));
        assert_eq!(a.ok("STREAM.NAMES", Value::Null)["streams"], json!(["S", "T"]));
        assert_eq!(a.ok("STREAM.NAMES", json!({"subject": "one.x"}))["streams"], json!(["T"]));
        let list = b.ok("STREAM.LIST", Value::Null);
        assert_eq!(
            (&list["streams"][0]["state"]["messages"], &list["total"]),
            (&json!(2), &json!(2))
        );
        assert_fields(&c.ok("INFO", Value::Null), json!({"streams": 2, "storage": 78 * replicas}));

        for name in ["S", "T"] {
            c.ok(&format!("STREAM.DELETE.{name}"), Value::Null);
            assert_error(&a.call(&format!("STREAM.INFO.{name}"), Value::Null), 10059);
        }
    }
    cluster.running().for_each(|server| expect_streams(server, 0));
}

#[test]
fn of_creates_that_race_for_a_subject_one_wins() {
    let cluster = Cluster::start(3, "");
    let mut apis = [0, 1, 2].map(|at| Api::of(&cluster[at]));
    for round in 0..5 {
        for (at, api) in apis.iter_mut().enumerate() {
            let name = format!("S{round}{at}");
            let config = json!({"name": name, "subjects": [round.to_string()], "num_replicas": 3});
            api.send(&format!("$JS.API.STREAM.CREATE.{name}"), &[], config.to_string());
        }
        let mut codes = apis.each_mut().map(|api| api.json()["error"]["err_code"].as_u64());
        codes.sort();
        assert_eq!(codes, [None, Some(10065), Some(10065)]);
    }
}

#[test]
fn an_update_that_the_stream_refuses_claims_nothing() {
    let cluster = Cluster::start(3, "");
    let mut api = Api::of(&cluster[0]);
    let config = |subjects| json!({"name": "S", "subjects": subjects, "num_replicas": 3});
    api.add_stream(config(["in", "old"]));
    let consumer = json!({"durable_name": "C", "deliver_subject": "out"});
    api.ok("CONSUMER.CREATE.S.C", json!({"stream_name": "S", "config": consumer}));
    assert!(ask(&mut api, "UPDATE", config(["in", "out"]))["error"].is_object());
    assert_error(&ask(&mut api, "CREATE", json!({"name": "T", "subjects": ["old"]})), 10065);
    assert_eq!(api.add_stream(config(["in", "old"]))["config"]["subjects"], json!(["in", "old"]));
    api.ok("STREAM.UPDATE.S", config(["in", "new"]));
}

#[test]
fn without_a_quorum_nothing_changes_and_streams_go_on() {
    let mut cluster = Cluster::of(&[Kind::Midge(2); 3], |at| format!("server_tags: [t{at}]"));
    let mut api = Api::of(&cluster[0]);
    api.add_stream(json!({"name": "HERE", "placement": {"tags": ["t0"]}}));
    api.add_stream(json!({"name": "THERE", "placement": {"tags": ["t1"]}}));

    cluster.stop(1);
    assert_error(&api.call("STREAM.INFO.THERE", Value::Null), 10118);
    let list = api.ok("STREAM.LIST", Value::Null);
    assert_eq!(list["missing"], json!(["THERE"]));
    assert_eq!(list["streams"][1]["cluster"]["replicas"][0]["offline"], true);

    cluster.kill(2);
    cluster[0].expect_log(r#"JetStream peer "s2" is offline"#);
    assert_error(&ask(&mut api, "CREATE", json!({"name": "NEW"})), 10008);
    assert_error(&api.call("STREAM.DELETE.HERE", Value::Null), 10008);
    fill(&mut api, "HERE", 1);

    cluster.kill(0);
    cluster.restart(0);
    let mut api = Api::of(&cluster[0]);
    eventually("the stream", || {
        api.call("STREAM.INFO.HERE", Value::Null)["state"]["messages"] == 1
    });
    cluster.restart(1);
    cluster.expect_healthy();
    assert_eq!(api.ok("STREAM.NAMES", Value::Null)["streams"], json!(["HERE", "THERE"]));
}

#[test]
fn updates_that_lose_their_leader_are_made_whole_or_not_at_all() {
    let mut cluster = Cluster::start(3, "");
    let doomed = leader(&cluster[0]);
    let [mut sender, mut api] = [1, 2].map(|step| Api::of(&cluster[(doomed + step) % 3]));
    let config = |name: &str, subject: String| json!({"name": name, "subjects": [subject], "num_replicas": 3});
    let names: Vec<_> = (0..12).map(|number| format!("S{number}")).collect();
    for name in &names {
        api.add_stream(config(name, format!("old.{name}")));
    }
    for name in &names {
        let request = config(name, format!("new.{name}")).to_string();
        sender.send(&format!("$JS.API.STREAM.UPDATE.{name}"), &[], request);
    }
    let first = sender.json();
    cluster.kill(doomed);

    // The metadata claims one subject for each, and that is the one that its stream has.
    let mut read =
        |verb: &str, request| Some(api.call(verb, request)).filter(|it| it["error"].is_null());
    for name in &names {
        let subject = poll("agreement", || {
            let claims =
                read("STREAM.NAMES", json!({"subject": format!("new.{name}")}))?["total"] == 1;
            let keeps =
                read("STREAM.NAMES", json!({"subject": format!("old.{name}")}))?["total"] == 1;
            let subject = format!("{}.{name}", if claims { "new" } else { "old" });
            let info = read(&format!("STREAM.INFO.{name}"), Value::Null)?;
            (claims != keeps && info["config"]["subjects"] == json!([subject])).then_some(subject)
        });
        assert!(first["config"]["name"] != **name || subject.starts_with("new"), "{first}");
    }
}
