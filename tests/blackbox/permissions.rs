//! What a user may publish, subscribe to and receive.

use std::thread;
use std::time::Duration;

use serde_json::json;

use crate::support::{
    Connection, Kind, Process, Server, assert_contains, isolated, on_each, on_every_server, tool,
};

/// `ann` has these permissions, and `root` may do anything.
fn config(permissions: &str) -> String {
    format!(
        "authorization {{ users: [{{ user: ann, permissions {{ {permissions} }} }}, {{ user: root }}] }}"
    )
}

/// With several shards, each lands on another.
fn log_in<const N: usize>(server: &Server, users: [&str; N]) -> [Connection; N] {
    users.map(|user| server.client_with(json!({ "user": user })))
}

#[track_caller]
fn expect_publish_refused(client: &mut Connection, subject: &str) {
    client.publish(subject, "x");
    client.expect_error(&format!("Permissions Violation for Publish to \"{subject}\"")).sync();
}

/// `request` is a subject, and perhaps a space and a queue.
#[track_caller]
fn expect_subscription_refused(client: &mut Connection, request: &str) {
    let named = request.replace(' ', "\" using queue \"");
    client.send(format!("SUB {request} 99\r\n"));
    client.expect_error(&format!("Permissions Violation for Subscription to \"{named}\"")).sync();
}

fn publish_all(client: &mut Connection, subjects: &[&str]) {
    for subject in subjects {
        client.publish(subject, "x");
    }
    client.sync();
}

#[track_caller]
fn subjects_received(client: &mut Connection) -> Vec<String> {
    client.messages().into_iter().map(|message| message.subject).collect()
}

#[test]
fn a_publish_must_be_allowed_and_not_denied() {
    let config = config(r#"publish { allow: ["a.*", "b.>", c], deny: ["a.no", "b.*.no"] }"#);
    on_every_server(&config, |server| {
        let [mut ann, mut root] = log_in(server, ["ann", "root"]);
        root.send("SUB > 1\r\n").sync();
        for subject in ["a", "a.no", "a.b.c", "b", "b.x.no", "c.d", "$SYS.REQ.USER.INFO"] {
            expect_publish_refused(&mut ann, subject);
        }
        ann.send("HPUB a.no 12 12\r\nNATS/1.0\r\n\r\n\r\n");
        ann.expect_error(r#"Permissions Violation for Publish to "a.no""#);
        let allowed = ["a.yes", "b.no", "b.x.y.no", "c"];
        publish_all(&mut ann, &allowed);
        assert_eq!(subjects_received(&mut root), allowed);
    });
}

#[test]
fn a_malformed_subject_does_not_get_round_a_deny() {
    on_every_server(&config(r#"publish { deny: "a.>" }"#), |server| {
        let [mut ann, mut root] = log_in(server, ["ann", "root"]);
        root.send("SUB > 1\r\nSUB a.* 2\r\nSUB a.b 3\r\n").sync();
        ann.publish("a..b", "x").publish("a.b.", "x").publish(".a.b", "x").publish("last", "x");
        assert_eq!(root.message().subject, "last");
    });
}

#[test]
fn a_subscription_must_be_allowed_and_not_denied() {
    on_every_server(&config(r#"subscribe { allow: ["a.*", b], deny: "a.no" }"#), |server| {
        let [mut ann, mut root] = log_in(server, ["ann", "root"]);
        for request in ["a.no", "a.no q", "c", "*", ">", "*.b", "_INBOX.x"] {
            expect_subscription_refused(&mut ann, request);
        }
        ann.send("SUB a.yes 1\r\nSUB b q 2\r\n").sync();
        publish_all(&mut root, &["a.no", "a.yes", "b", "c"]);
        assert_eq!(subjects_received(&mut ann), ["a.yes", "b"]);
    });
}

#[test]
fn a_star_does_not_cover_the_rest_of_a_subject() {
    on_each([Kind::Midge(3)], &config(r#"subscribe: ["a.*", "b.* q"]"#), |server| {
        let [mut ann] = log_in(server, ["ann"]);
        expect_subscription_refused(&mut ann, "a.>");
        expect_subscription_refused(&mut ann, "b.> q");
    });
}

#[test]
fn a_publish_is_checked_under_its_mapped_subject() {
    let config =
        config("publish { deny: no.* }") + "\nmappings { no.old: yes.new, yes.old: no.new }";
    on_every_server(&config, |server| {
        let [mut root, mut ann] = log_in(server, ["root", "ann"]);
        root.send("SUB *.* 1\r\n").sync();
        ann.publish("yes.old", "");
        ann.expect("-ERR 'Permissions Violation for Publish to \"no.new\"'\r\n");
        publish_all(&mut ann, &["no.old"]);
        assert_eq!(subjects_received(&mut root), ["yes.new"]);
    });
}

#[test]
fn a_deny_holds_at_delivery_under_wildcards_queues_and_mappings() {
    let config = config(r#"subscribe { deny: ["a.no", "*.secret.>"] }"#)
        + "\nmappings { a.hidden: a.no, b.secret.old: a.moved }";
    on_every_server(&config, |server| {
        let [mut root, mut ann] = log_in(server, ["root", "ann"]);
        for request in [">", "a.*", "*.* q"] {
            ann.send(format!("SUB {request} 1\r\n")).sync();
            publish_all(&mut root, &["a.no", "a.yes", "a.secret.x", "a.hidden", "b.secret.old"]);
            assert_eq!(subjects_received(&mut ann), ["a.yes", "a.moved"], "{request}");
            publish_all(&mut ann, &["a.no"]);
            ann.send("UNSUB 1\r\n").sync();
        }
    });
}

#[test]
fn a_deny_holds_for_imported_messages_under_their_local_subject() {
    let config = r#"accounts {
        A { users: [{ user: root }], exports: [{ stream: ">" }] }
        B { users: [{ user: ann, permissions { subscribe { deny: ["in.no", "yes"] } } }]
            imports: [{ stream { account: A, subject: "*" }, prefix: in }] }
    }"#;
    on_every_server(config, |server| {
        let [mut root, mut ann] = log_in(server, ["root", "ann"]);
        ann.send("SUB in.* 1\r\n").sync();
        publish_all(&mut root, &["no", "yes"]);
        assert_eq!(subjects_received(&mut ann), ["in.yes"]);
    });
}

#[test]
fn a_denied_message_does_not_count_towards_an_unsubscribe_limit() {
    on_every_server(&config(r#"subscribe { deny: "a.no" }"#), |server| {
        let [mut root, mut ann] = log_in(server, ["root", "ann"]);
        ann.send("SUB a.* 1\r\nUNSUB 1 1\r\n").sync();
        publish_all(&mut root, &["a.no", "a.first", "a.second"]);
        assert_eq!(subjects_received(&mut ann), ["a.first"]);
    });
}

#[test]
fn queue_entries_name_the_groups_that_may_be_joined() {
    let config =
        config(r#"subscribe { allow: ["a v1", "b *.dev", "c.>", "c.x q"], deny: "> x.dev" }"#);
    on_every_server(&config, |server| {
        let [mut ann] = log_in(server, ["ann"]);
        for request in ["a", "a v2", "b", "b y.prod", "b x.dev", "c.x other", "c.y x.dev"] {
            expect_subscription_refused(&mut ann, request);
        }
        ann.send("SUB a v1 1\r\nSUB b y.dev 2\r\nSUB c.x 3\r\nSUB c.x q 4\r\nSUB c.y any 5\r\n")
            .sync();
    });
}

#[test]
fn a_queue_entry_never_overrides_a_plain_deny() {
    let config = config(r#"subscribe { allow: "a.* q", deny: ["a.no", "a.* other"] }"#);
    on_every_server(&config, |server| {
        let [mut ann, mut root] = log_in(server, ["ann", "root"]);
        expect_subscription_refused(&mut ann, "a.no q");
        ann.send("SUB a.* q 1\r\n").sync();
        publish_all(&mut root, &["a.no", "a.yes"]);
        assert_eq!(subjects_received(&mut ann), ["a.yes"]);
    });
}

#[test]
fn a_deny_for_one_queue_holds_at_delivery_for_that_queue_alone() {
    on_every_server(&config(r#"subscribe { deny: "a.no q" }"#), |server| {
        let [mut ann, mut root] = log_in(server, ["ann", "root"]);
        ann.send("SUB a.* q 1\r\nSUB a.* r 2\r\nSUB a.* 3\r\n").sync();
        publish_all(&mut root, &["a.no"]);
        let mut sids: Vec<_> = ann.messages().into_iter().map(|message| message.sid).collect();
        sids.sort();
        assert_eq!(sids, ["2", "3"]);
    });
}

#[test]
fn what_a_queue_member_is_denied_goes_to_another() {
    on_every_server(&config(r#"subscribe { deny: "a.no" }"#), |server| {
        // With four shards, the last shares the publisher's.
        let [mut writer, mut root, denied @ ..] =
            log_in(server, ["root", "root", "ann", "ann", "ann"]);
        root.send("SUB a.* q 1\r\n").sync();
        let denied = denied.map(|mut member| {
            member.send("SUB a.* q 1\r\n").sync();
            member
        });
        publish_all(&mut writer, &["a.no"; 200]);
        for _ in 0..200 {
            assert_eq!(root.message().subject, "a.no");
        }
        for mut member in denied.into_iter().chain([root]) {
            member.sync();
        }
    });
}

/// A shard does not know what another's subscribers are denied, so this holds within one only.
#[test]
fn a_request_that_only_a_denied_subscriber_matches_has_no_responders() {
    on_each(
        [Kind::NatsServer, Kind::Midge(1)],
        &config(r#"subscribe { deny: "a.no" }"#),
        |server| {
            let [mut ann, mut root] = log_in(server, ["ann", "root"]);
            ann.send("SUB a.* 1\r\nSUB a.* q 2\r\n").sync();
            root.send("SUB inbox 1\r\nPUB a.no inbox 0\r\n\r\n");
            assert!(root.message().is_no_responders());
        },
    );
}

/// Has `root` ask `ann`, who receives the request.
fn ask(root: &mut Connection, ann: &mut Connection, reply: &str) {
    root.send(format!("PUB ask {reply} 0\r\n\r\n"));
    assert_eq!(ann.message().reply.as_deref(), Some(reply));
}

fn responder_and_requester(server: &Server) -> [Connection; 2] {
    let [mut ann, mut root] = log_in(server, ["ann", "root"]);
    ann.send("SUB ask 1\r\n").sync();
    root.send("SUB inbox.* 1\r\n").sync();
    [ann, root]
}

#[test]
fn a_responder_may_answer_each_request_that_it_got_so_many_times() {
    for (permissions, answers) in [
        ("allow_responses: true", 1),
        ("allow_responses { max: 3 }, publish: other", 3),
        ("allow_responses: true, publish { deny: '>' }", 1),
    ] {
        on_every_server(&config(permissions), |server| {
            let [mut ann, mut root] = responder_and_requester(server);
            let [mut bystander] = log_in(server, ["ann"]);
            expect_publish_refused(&mut ann, "inbox.1");
            ask(&mut root, &mut ann, "inbox.1");
            expect_publish_refused(&mut ann, "inbox.2");
            expect_publish_refused(&mut bystander, "inbox.1");
            publish_all(&mut ann, &vec!["inbox.1"; answers]);
            expect_publish_refused(&mut ann, "inbox.1");
            assert_eq!(root.messages().len(), answers);
        });
    }
}

#[test]
fn the_right_to_answer_expires() {
    on_every_server(&config("allow_responses { max: -1, expires: '50ms' }"), |server| {
        let [mut ann, mut root] = responder_and_requester(server);
        ask(&mut root, &mut ann, "inbox.1");
        thread::sleep(Duration::from_millis(100));
        expect_publish_refused(&mut ann, "inbox.1");
    });
}

#[test]
fn a_request_that_was_denied_grants_no_answer() {
    on_every_server(&config("allow_responses: true, subscribe { deny: a.no }"), |server| {
        let [mut ann, mut root] = log_in(server, ["ann", "root"]);
        ann.send("SUB a.* 1\r\n").sync();
        root.send("PUB a.no inbox 0\r\n\r\n").sync();
        expect_publish_refused(&mut ann, "inbox");
    });
}

#[test]
fn a_responder_may_answer_a_request_from_another_account() {
    let config = "accounts {
        A { users: [{ user: ann, permissions { allow_responses: true } }], exports: [{ service: ask }] }
        B { users: [{ user: root }], imports: [{ service { account: A, subject: ask } }] }
    }";
    on_every_server(config, |server| {
        let [mut ann, mut root] = responder_and_requester(server);
        root.send("PUB ask inbox.1 0\r\n\r\n");
        let reply = ann.message().reply.unwrap();
        ann.publish(&reply, "x");
        root.expect("MSG inbox.1 1 1\r\nx\r\n");
        expect_publish_refused(&mut ann, &reply);
    });
}

#[test]
fn default_permissions_are_for_the_users_of_their_block_that_have_none() {
    let config = "
        authorization {
            default_permissions { publish: a }
            users: [{ user: plain }, { user: own, permissions { publish: b } }]
        }
        accounts {
            A { default_permissions { publish: c }, users: [{ user: member }] }
            B { users: [{ user: free }] }
        }";
    on_every_server(config, |server| {
        for (user, allowed) in [("plain", "a"), ("own", "b"), ("member", "c"), ("free", "abc")] {
            let [mut client] = log_in(server, [user]);
            for subject in ["a", "b", "c"] {
                match allowed.contains(subject) {
                    true => publish_all(&mut client, &[subject]),
                    false => expect_publish_refused(&mut client, subject),
                }
            }
        }
    });
}

#[test]
fn each_denial_is_logged_with_user_and_subject() {
    on_every_server(&config("publish: a, subscribe: a"), |server| {
        let [mut ann] = log_in(server, ["ann"]);
        expect_publish_refused(&mut ann, "no.publishing");
        expect_subscription_refused(&mut ann, "no.listening workers");
        for (kind, subject) in [("Publish", "no.publishing"), ("Subscription", "no.listening")] {
            let line = server.expect_log(&format!("{kind} Violation"));
            for part in ["[ERR]", "ann", subject] {
                assert_contains(&line, part);
            }
        }
    });
}

#[test]
fn the_manuals_example_holds_for_the_real_command_line() {
    let page = include_str!("../../docs/security/permissions.md");
    let example = page.split("```").find_map(|block| block.strip_prefix("conf")).unwrap();
    on_each([Kind::NatsServer, Kind::Midge(3)], example, |server| {
        let nats = |user: &str, args: &str| {
            let mut command = isolated(tool("nats"), &server.path(""));
            command.args(["-s", &server.url(), "--timeout=60s", "--user", user, "--password"]);
            Process::spawn(command.arg(format!("{user}-secret")).args(args.split(' ')))
        };
        nats("guest", "pub public.news hello").wait().expect_success();
        nats("guest", "pub orders.new x").wait().expect_failure(&["Permissions Violation"]);

        let before = server.varz()["subscriptions"].as_u64().unwrap() as usize;
        let _worker = nats("worker", "reply orders.new taken --queue workers.1");
        server.expect_count("subscriptions", before + 1);
        assert_contains(&nats("admin", "request orders.new x").wait().output, "taken");
    });
}

#[test]
fn a_reply_subject_is_no_way_round_a_deny() {
    let config = config(r#"publish: [x, "$SYS.REQ.USER.INFO"], allow_responses: true"#);
    on_each([Kind::Midge(3)], &config, |server| {
        let [mut root, mut ann] = log_in(server, ["root", "ann"]);
        root.send("SUB admin 1\r\n").sync();

        ann.send("SUB x 1\r\nPUB x admin 0\r\n\r\n").expect("MSG x 1 admin 0\r\n\r\n");
        expect_publish_refused(&mut ann, "admin");

        ann.send("SUB admin 2\r\nPUB $SYS.REQ.USER.INFO admin 0\r\n\r\n");
        assert_eq!(ann.message().subject, "admin");
        root.sync();
    });
}

#[test]
fn a_schedule_needs_the_right_to_the_subject_that_it_names() {
    on_each([Kind::Midge(2)], &config(r#"publish: "mine.*""#), |server| {
        let [mut ann, mut root] = log_in(server, ["ann", "root"]);
        root.send("SUB > 1\r\n").sync();
        let mut publish = |lines: &str, is_refused| {
            let headers = format!("NATS/1.0\r\n{lines}\r\n\r\n");
            ann.send(format!("HPUB mine.a {0} {0}\r\n{headers}\r\n", headers.len()));
            if is_refused {
                ann.expect_error(r#"Permissions Violation for Publish to "theirs""#);
            }
            ann.sync();
            assert_eq!(subjects_received(&mut root).is_empty(), is_refused, "{lines}");
        };
        publish("Nats-Schedule-Target: mine.b", false);
        publish("Nats-Schedule-Target: theirs", true);
        publish("Nats-Schedule-Target: mine.b\r\nNats-Schedule-Target:theirs", true);
        publish("Nats-Scheduler: theirs\r\nNats-Schedule-Next: purge", true);
        // A fired message that is passed on.
        publish("Nats-Scheduler: theirs\r\nNats-Schedule-Next: 2030-01-01T00:00:00Z", false);
    });
}
