//! A route's interest in an account that this server does not have.

use serde_json::json;

use crate::reload::reload;
use crate::support::Kind;
use crate::support::links::{Port, arrived, settle, start};

#[test]
fn interest_waits_for_its_account_and_outlasts_its_absence() {
    let port = Port::reserve();
    let config = |names: &[&str], cluster: &str| {
        let account = |name| format!("{name}: {{users: [{{user: {name}, password: p}}]}}\n");
        let accounts: String = names.iter().map(account).collect();
        format!("accounts {{{accounts}}}\ncluster {{name: C, pool_size: -1, {cluster}}}")
    };
    let [without, with] =
        [&["A"][..], &["A", "B"]].map(|it| config(it, &format!("listen: {port}")));
    let mut ours = start(Kind::Midge(3), &without);
    let dials = format!(r#"listen: "127.0.0.1:-1", routes: ["nats://{port}"]"#);
    let theirs = start(Kind::NatsServer, &config(&["A", "B"], &dials));
    ours.expect_routes(1);
    let [a, b] = ["A", "B"].map(|user| json!({"user": user, "pass": "p"}));
    let mut reader = theirs.client_with(b.clone());

    for (change, wanted) in [
        ("SUB first 1\r\nSUB brief 2\r\nUNSUB 2\r\nSUB second 3\r\n", &["first", "second"][..]),
        ("UNSUB 1\r\n", &["second"]),
    ] {
        reader.send(change).sync();
        // One connection carries both accounts, so this is heard after that.
        settle(&mut ours.client_with(a.clone()), &mut theirs.client_with(a.clone()));
        reload(&mut ours, &with);
        let mut writer = ours.client_with(b.clone());
        writer.send("SUB answers 1\r\nPUB first answers 0\r\n\r\nPUB brief answers 0\r\n\r\n");
        let unwanted = writer.publish("second", "").messages().len();
        assert_eq!(arrived(&mut writer, &mut reader), wanted);
        assert_eq!(unwanted, 3 - wanted.len());
        reload(&mut ours, &without);
    }
    assert_eq!(ours.log().matches("Router connection closed").count(), 0);
}
