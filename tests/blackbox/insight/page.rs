//! The live page, as a browser shows it.

use serde_json::{Value, json};

use super::{Caller, JETSTREAM};
use crate::support::browser::browse;
use crate::support::links::{Port, start};
use crate::support::{Kind, assert_contains, get, poll};

const HOSTILE: &str = "<img src=x onerror=alert(1)></td><script>alert(2)</script>";
/// One that a subject, a stream or a server may have too.
const TAG: &str = "<marquee&amp;";

#[test]
fn the_page_shows_live_figures_and_names_stay_text() {
    let port = Port::reserve();
    let config = format!(
        "{JETSTREAM}server_name: '<i>hub', http_base_path: '/nats'\nleafnodes {{ listen: {port} }}"
    );
    let server = start(Kind::Midge(2), &config);
    let remote =
        format!("server_name: '<b>edge'\nleafnodes {{ remotes: [{{url: 'nats://{port}'}}] }}");
    let _leaf = start(Kind::Midge(1), &remote);
    server.expect_page("/nats/leafz", |page| page["leafnodes"] == 1);
    let mut caller = Caller::over(server.client_with(json!({"name": HOSTILE})));
    caller.add_stream(TAG, json!({}));
    caller.add_stream("unread", json!({"retention": "interest"}));
    caller.add_consumer(TAG, TAG, 7);
    caller.store(TAG, 3);

    // The script publishes for itself, so that the page has rates for as long as it looks.
    let (url, clients) =
        (format!("http://{}/nats", server.monitor_address()), server.address.port());
    let seen: Value =
        serde_json::from_str(&browse("live.cjs", &[&url, &clients.to_string()])).unwrap();
    assert_eq!(seen["heading"], "<i>hub");
    let [clients, links, streams, consumers] = [0, 1, 2, 3].map(|at| &seen["tables"][at]);
    assert_eq!([&clients[0][0], &clients[1][0]], ["talker", HOSTILE], "the busiest first");
    assert_eq!(links[0][0], "<b>edge");
    assert_eq!([&streams[0][0], &streams[0][2]], [TAG, "3"]);
    assert_eq!([&consumers[0][0], &consumers[0][2]], [TAG, "3"]);
    assert_eq!(seen["subjects"], json!(["<svg/onload=alert(3)>"]));
    assert_contains(seen["warnings"].as_str().unwrap(), "Interest stream '$G > unread'");
    assert_eq!(seen["cores"], 2);
    assert_eq!(seen["foreign_elements"], 0);
    assert_eq!(seen["complaints"], json!([]));
    assert_eq!(seen["markup_is_refused"], true);
    assert_ne!(seen["backgrounds"][0], seen["backgrounds"][1], "light and dark");

    let links = seen["links"].as_array().unwrap();
    for path in ["varz", "connz", "healthz", "warnz", "metrics"] {
        assert!(links.contains(&format!("{url}/{path}").into()), "{path} in {links:?}");
    }
}

#[test]
fn the_page_comes_with_its_policy_and_its_rates_follow_the_busiest() {
    let server = start(Kind::Midge(2), "");
    let page = get(server.monitor_address(), "/");
    assert_contains(&page.head, "content-security-policy: default-src 'none'; script-src 'self';");
    assert_contains(&page.body, r#"<a href="./varz">"#);
    for path in ["/page/", "/page/nothing.js", "/page/../varz"] {
        assert_eq!(get(server.monitor_address(), path).status, 404, "{path}");
    }

    let (mut former, _idle) =
        (server.client_with(json!({"name": "former"})), server.clients::<8>());
    let mut present = server.client_with(json!({"name": "present"}));
    former.send("PUB a 0\r\n\r\n".repeat(100_000)).sync();
    let first = server.monitor("/page/frame");
    assert_eq!([&first["has_rates"], &first["clients"]["total"]], [&json!(false), &json!(10)]);
    assert_eq!(first["clients"]["rows"].as_array().unwrap().len(), 8);
    assert_eq!(first["clients"]["rows"][0]["name"], "former");

    let next = poll("a frame with rates", || {
        present.publish("a", "four").sync();
        Some(server.monitor("/page/frame")).filter(|frame| frame["has_rates"] == true)
    });
    let [busiest, second] = [0, 1].map(|at| &next["clients"]["rows"][at]);
    assert_eq!([&busiest["name"], &second["name"]], ["present", "former"]);
    assert_eq!([&busiest["in_msgs"], &second["in_msgs"]], [&next["in_msgs"], &json!(0.0)]);
    let [bytes, msgs] = ["in_bytes", "in_msgs"].map(|name| busiest[name].as_f64().unwrap());
    assert_eq!((bytes / msgs).round(), 4.0);
}
