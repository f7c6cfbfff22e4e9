//! Holds the table in docs/options.md to what the binary does.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::support::{Kind, Launch, assert_contains};

const MANUAL: &str = include_str!("../../../docs/options.md");
/// Of a type that no key takes, so a key that is really read complains of it.
const NONSENSE: &str = "2000-01-01T00:00:00Z";

struct Row {
    /// Such as `leafnodes.remotes[]`. The top level is empty.
    blocks: Vec<&'static str>,
    /// A key, a flag, or `key: value`.
    options: Vec<&'static str>,
    state: &'static str,
    note: &'static str,
}

fn rows() -> impl Iterator<Item = Row> {
    let quoted = |cell: &'static str| Vec::from_iter(cell.split('`').skip(1).step_by(2));
    let table = MANUAL.lines().skip_while(|line| !line.starts_with("|---")).skip(1);
    table.take_while(|line| line.starts_with('|')).map(move |line| {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        let ["", blocks, options, state, note, ""] = cells[..] else { panic!("{line}") };
        assert!(
            ["works", "midge's own", "notice", "warning", "refused"].contains(&state),
            "{line}"
        );
        let blocks = if blocks.contains('`') { quoted(blocks) } else { vec![""] };
        Row { blocks, options: quoted(options), state, note }
    })
}

fn is_flag(option: &str) -> bool {
    option.starts_with('-')
}

/// Each option has a line of its own, from the second on.
fn file(block: &str, options: &[&str]) -> String {
    let line = |option: &&str| match option.contains(':') {
        true => format!("\n{option}"),
        false => format!("\n{option}: {NONSENSE}"),
    };
    let lines = options.iter().map(line).collect::<String>() + "\n";
    block.rsplit('.').filter(|name| !name.is_empty()).fold(lines, |inner, name| {
        match name.strip_suffix("[]") {
            Some(name) => format!("{name}: [{{{inner}}}]"),
            None => format!("{name}: {{{inner}}}"),
        }
    })
}

/// `-t` opens no log and no port, whatever the options say.
fn check(config: &str, flags: &[&str]) -> String {
    Launch::midge().config(config).args(["-t"]).args(flags.iter().copied()).run().output
}

#[test]
fn each_key_is_read_or_is_refused_for_the_reason_given() {
    let mut faults = Vec::new();
    for row in rows().filter(|row| !is_flag(row.options[0]) && row.state != "notice") {
        for block in &row.blocks {
            let said = check(&file(block, &row.options), &[]);
            for (option, line) in row.options.iter().zip(2..) {
                let place = format!("server.conf:{line}:");
                let verdict = said.lines().find(|it| it.contains(&place)).unwrap_or_default();
                let is_refused = verdict.contains("not supported");
                let agrees = match row.state {
                    "refused" => verdict.ends_with(&format!("is not supported: {}", row.note)),
                    "warning" => verdict.ends_with(row.note),
                    _ => !verdict.is_empty() && !is_refused && !verdict.contains("unknown field"),
                };
                faults.extend((!agrees).then(|| format!("{block} {option}: {verdict:?}")));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn each_notice_is_logged_with_the_reason_given_and_passes_the_check() {
    for row in rows().filter(|row| row.state == "notice") {
        let config = file(row.blocks[0], &row.options);
        assert_contains(&check(&config, &[]), "is valid");
        let server = Launch::of(Kind::Midge(1)).config(&config).args(["-sd", "store"]).start();
        for (option, line) in row.options.iter().zip(2..) {
            let notice = server.expect_log(&format!("server.conf:{line}:"));
            assert_contains(&notice, option.split(':').next().unwrap());
            assert!(notice.ends_with(&format!("has no effect: {}", row.note)), "{notice}");
        }
    }
}

#[test]
fn the_flags_are_those_of_both_programs_help() {
    let mut listed = BTreeSet::new();
    for row in rows().filter(|row| is_flag(row.options[0])) {
        for flag in row.options {
            listed.insert(flag.trim_start_matches('-'));
            // With `-v`, a flag is read and nothing is done about it.
            let known = Launch::midge().args(["-v", &format!("{flag}=1")]).run().output;
            assert!(!known.contains("not defined") && !known.contains("not supported"), "{known}");
            if row.state == "refused" {
                let refusal = format!("{flag} is not supported: {}", row.note);
                assert_contains(&check("debug: false", &[flag, "1"]), &refusal);
            }
        }
    }
    for kind in [Kind::NatsServer, Kind::Midge(1)] {
        let help = Launch::of(kind).args(["-h"]).run().output;
        let lines = help.lines().map(str::trim).filter(|line| is_flag(line));
        let words = lines.flat_map(|line| {
            line.split([' ', ',']).filter(|it| !it.is_empty()).take_while(|it| is_flag(it))
        });
        let shown: BTreeSet<_> = words.map(|flag| flag.trim_start_matches('-')).collect();
        assert!(shown.len() > 40, "{help}");
        assert_eq!(Vec::from_iter(shown.difference(&listed)), [&""; 0], "{kind:?}");
    }
}

#[test]
fn no_key_is_left_out() {
    fn sources(folder: &Path) -> String {
        let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        paths
            .map(|it| if it.is_dir() { sources(&it) } else { fs::read_to_string(it).unwrap() })
            .collect()
    }
    let code = sources(concat!(env!("CARGO_MANIFEST_DIR"), "/src/options").as_ref());
    let lists = code
        .split("key(")
        .skip(1)
        .filter_map(|it| it.trim_start().strip_prefix("&[")?.split_once(']'));
    let read: BTreeSet<_> =
        lists.flat_map(|(list, _)| list.split('"').skip(1).step_by(2)).collect();
    assert!(read.len() > 200, "{read:?}");
    let options = rows().flat_map(|row| row.options);
    let listed: BTreeSet<_> = options.map(|option| option.split(':').next().unwrap()).collect();
    assert_eq!(Vec::from_iter(read.difference(&listed)), [&""; 0]);
}
