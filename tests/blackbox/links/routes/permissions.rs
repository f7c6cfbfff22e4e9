//! Imports and exports.

use super::*;

/// Runs `test` on a server with these permissions and one with none.
fn on_every_border(rules: &str, test: impl Fn(&mut Node, &Node)) {
    for (kinds, guarded) in [
        ([MIDGE, STOCK], 0),
        ([MIDGE, STOCK], 1),
        ([STOCK, MIDGE], 0),
        ([STOCK, MIDGE], 1),
        ([MIDGE; 2], 0),
    ] {
        eprintln!("=== {kinds:?}, of which {guarded} has permissions");
        let mut plans = [plan(""), plan("")];
        plans[guarded] = plan(&format!("permissions {{{rules}}}"));
        let mut nodes = pair(kinds, plans, 4);
        nodes.swap(0, guarded);
        let [guarded, open] = &mut nodes;
        test(guarded, open);
    }
}

#[test]
fn a_server_asks_only_for_what_it_imports() {
    on_every_border("import: {allow: ['a.*', '_probe.>'], deny: a.no}", |guarded, open| {
        let (mut reader, mut writer) = (guarded.client(), open.client());
        reader.send("SUB a.yes 1\r\nSUB a.no 2\r\nSUB b 3\r\nSUB b q 4\r\nSUB c.> 5\r\n");
        settle(&mut writer, &mut reader);
        open.expect_interest(&["a.yes"]);
        assert_eq!(passed(&mut writer, &["a.yes", "a.no", "b", "c.d"], &mut reader), ["a.yes"]);
        assert_eq!(open.of_routes("import")[0]["deny"], json!(["a.no"]));
    });
}

#[test]
fn a_server_gives_only_what_it_exports_even_to_a_wildcard() {
    on_every_border("export: {allow: ['a.*', '_probe.>'], deny: a.no}", |guarded, open| {
        let (mut writer, mut reader) = (guarded.client(), open.client());
        reader.send("SUB a.* 1\r\nSUB a.* q 2\r\nSUB a.no 3\r\nSUB b 4\r\nSUB *.c 5\r\n");
        settle(&mut writer, &mut reader);
        guarded.expect_interest(&["a.*", "a.*"]);
        let subjects = ["a.yes", "a.no", "b", "b.c"];
        assert_eq!(passed(&mut writer, &subjects, &mut reader), ["a.yes", "a.yes"]);
    });
}

#[test]
fn a_denied_import_holds_under_a_wildcard_if_either_end_is_midge() {
    on_every_border("import: {deny: a.no}", |guarded, open| {
        let (mut reader, mut writer) = (guarded.client(), open.client());
        reader.send("SUB a.* 1\r\n");
        settle(&mut writer, &mut reader);
        assert_eq!(passed(&mut writer, &["a.yes", "a.no"], &mut reader), ["a.yes"]);
    });
}

#[test]
fn a_queue_member_that_may_not_have_a_message_is_passed_over() {
    let plans = [plan("permissions {export: {deny: a.no}}"), plan("")];
    let [guarded, open] = pair([MIDGE, STOCK], plans, 4);
    let ([mut writer, mut near], mut far) = (guarded.clients(), open.client());
    near.send("SUB a.* q 1\r\n").sync();
    far.send("SUB a.* q 1\r\n");
    settle(&mut writer, &mut far);
    assert_eq!(passed(&mut writer, &["a.no"; 40], &mut far), [""; 0]);
    assert_eq!(near.messages().len(), 40);
}

#[test]
fn a_reload_changes_imports_and_exports_and_keeps_the_routes() {
    let rules = |subject| format!("import: {{deny: {subject}}}, export: {{deny: {subject}}}");
    on_every_border(&rules("a"), |guarded, open| {
        let routes = guarded.of_routes("rid");
        let (mut near, mut far) = (guarded.client(), open.client());
        for client in [&mut near, &mut far] {
            client.send("SUB a 1\r\nSUB b 2\r\n").sync();
        }
        let mut expect_passing = |guarded: &Node, subjects: &[&str]| {
            guarded.expect_interest(subjects);
            open.expect_interest(subjects);
            assert_eq!(passed(&mut guarded.client(), &["a", "b"], &mut far), subjects);
            near.messages();
            assert_eq!(passed(&mut open.client(), &["a", "b"], &mut near), subjects);
            far.messages();
        };
        expect_passing(guarded, &["b"]);
        guarded.reload(&format!("permissions {{{}}}", rules("b")));
        expect_passing(guarded, &["a"]);
        guarded.reload("");
        expect_passing(guarded, &["a", "b"]);
        guarded.reload(&format!("permissions {{{}}}", rules("[a, b]")));
        expect_passing(guarded, &[]);
        assert_eq!(guarded.of_routes("rid"), routes);
    });
}
