//! One config file, as editors save it and as people type it. Each form must mean the same.

use serde_json::json;

use super::BOTH;
use crate::support::{Kind, Launch, assert_fields};

/// Keys and enumerated values are between angle brackets, so that their case can be changed.
const TEMPLATE: &str = r#"# Größe ist nicht alles.
<server_name>: zürich-東京
<max_payload>: 2<kb>  # After a value
<ping_interval> "45s"
<include> parts/more.conf
<jetstream> {
  <store_dir>: "größer"
  <max_file_store> = 10<mb>
  <sync_interval>: <always>
}
<accounts> {
  Café {
    <jetstream>: <enabled>
    <users>: [
      {
        <user>: zoë
        <password>: "пароль 🦟"  // Quoted, for its space
        <allowed_connection_types>: [<standard>]
        <permissions> { <publish>: [menü.>, other], <allow_responses>: <off> }
      }
    ]
  }
}
<max_connections>: 7
"#;
const PART: &str = "<max_control_line>: 1<k>\n";

type Rewrite = fn(&str) -> String;

fn spelt(template: &str, spell: Rewrite) -> String {
    let mut pieces = template.split('<');
    let start = pieces.next().unwrap().to_owned();
    pieces.fold(start, |text, piece| {
        let (word, rest) = piece.split_once('>').unwrap();
        text + &spell(word) + rest
    })
}

fn expect_the_same_server(kind: Kind, spell: Rewrite, save: Rewrite) {
    let [config, part] = [TEMPLATE, PART].map(|template| save(&spelt(template, spell)));
    eprintln!("=== {kind:?} on {config:?}");
    let launch = || Launch::of(kind).config(&config).file("parts/more.conf", &part);
    launch().args(["-t"]).run().expect_success();

    let server = launch().monitored().start();
    let varz = server.varz();
    let expected = json!({
        "server_name": "zürich-東京", "max_payload": 2048, "ping_interval": 45_000_000_000_u64,
        "max_control_line": 1000, "max_connections": 7,
    });
    assert_fields(&varz, expected);
    let store = json!({"max_storage": 10 << 20, "sync_always": true});
    assert_fields(&varz["jetstream"]["config"], store);
    assert!(server.path("größer/jetstream").is_dir());

    let mut client = server.client_with(json!({"user": "zoë", "pass": "пароль 🦟"}));
    client.send("SUB > 1\r\n").publish("menü.tee", "!");
    assert_eq!(client.message().subject, "menü.tee");
    client.publish("menu.tee", "!");
    client.expect("-ERR 'Permissions Violation for Publish to \"menu.tee\"'\r\n");
}

#[test]
fn line_ends_and_blanks_change_nothing() {
    let forms: [Rewrite; 6] = [
        str::to_owned,
        |text| text.replace('\n', "\r\n"),
        |text| text.replace('\n', "\r"),
        |text| text.trim_end().into(),
        |text| text.replace('\n', " \t\r\n"),
        |text| text.replace("  ", "\t").replace(": ", ":\t").replace(" {", "\t{"),
    ];
    for kind in BOTH {
        for save in forms {
            expect_the_same_server(kind, str::to_owned, save);
        }
    }
}

#[test]
fn keys_and_enumerated_values_may_have_any_letter_case() {
    let spellings: [Rewrite; 2] = [str::to_uppercase, |word| word[..1].to_uppercase() + &word[1..]];
    for kind in BOTH {
        for spell in spellings {
            expect_the_same_server(kind, spell, str::to_owned);
        }
    }
}

#[test]
fn a_byte_order_mark_changes_nothing_in_an_included_file_either() {
    let save = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    expect_the_same_server(Kind::Midge(2), str::to_owned, save);
}
