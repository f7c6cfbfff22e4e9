//! Seeded properties: any tree survives any way of writing it, and no input panics.

mod support;

use fastrand::Rng;
use midge_conf::{Data, Map};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::Value as Json;
use support::{Memory, parse};

type Object = serde_json::Map<String, Json>;

fn object(values: impl Strategy<Value = Json>) -> impl Strategy<Value = Object> {
    btree_map("[a-z_]{1,6}|[ a-c:=#{}.>/é]{0,6}", values, 0..5).prop_map(Object::from_iter)
}

fn tree() -> impl Strategy<Value = Object> {
    let leaf = prop_oneof![
        any::<bool>().prop_map(Json::from),
        any::<i64>().prop_map(Json::from),
        (-99_i64..99).prop_map(|count| Json::from(count * 1024)),
        (-9999..9999).prop_map(|eighths| Json::from(f64::from(eighths) / 8.0)),
        "[a-z0-9]{0,5}|[ -~\t\n]{0,12}|(?s).{0,6}".prop_map(Json::from),
    ];
    object(leaf.prop_recursive(4, 40, 5, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..5).prop_map(Json::from),
            object(inner).prop_map(Json::from)
        ]
    }))
}

/// Writes a tree in a random style, moving random parts to the environment and to other files.
struct Writer {
    rng: Rng,
    sources: Vec<(String, String)>,
}

impl Writer {
    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.rng.usize(..choices.len())]
    }

    fn entries(&mut self, object: &Object) -> String {
        let mut text = self.pick(&["", " ", "\n", "# {\n"]).to_owned();
        for (key, value) in object {
            let plain = !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_lowercase());
            let quote = self.pick(if plain { &["", "", "'", "\""] } else { &["'", "\""] });
            let assign = self.pick(&[":", "=", " ", " : ", "\t= "]);
            let mut entry = format!("{quote}{key}{quote}{assign}{}", self.value(value));
            if self.rng.u8(..8) == 0 {
                let name = format!("part{}.conf", self.sources.len());
                self.sources.push((name.clone(), entry));
                entry = format!("include {quote}{name}{quote}");
            }
            text += &entry;
            text += self.pick(&["\n", ",", ";", " , ", ",\n\n", " # it's\n", " // \"\n"]);
        }
        text
    }

    fn value(&mut self, value: &Json) -> String {
        let text = match value {
            Json::Bool(true) => self.pick(&["true", "YES", "On"]).into(),
            Json::Bool(false) => self.pick(&["False", "no", "off"]).into(),
            Json::Number(number) => match number.as_i64() {
                Some(n) if n % 1024 == 0 => format!("{}{}", n / 1024, self.pick(&["kb", "KiB"])),
                _ => number.to_string(),
            },
            Json::String(text) => self.string(text),
            Json::Array(items) => {
                let item = |item| self.value(item) + self.pick(&[",", "\n", " , ", " # ]\n"]);
                format!("[{}]", items.iter().map(item).collect::<String>())
            }
            Json::Object(object) => format!("{{{}}}", self.entries(object)),
            Json::Null => unreachable!("the language has no null"),
        };
        if self.rng.u8(..10) > 0 {
            return text;
        }
        let name = format!("$V{}", self.sources.len());
        self.sources.push((name.clone(), text));
        name
    }

    fn string(&mut self, text: &str) -> String {
        let is_word = text.len() > 5 && text.bytes().all(|byte| byte.is_ascii_lowercase());
        match self.rng.u8(..5) {
            0 if is_word => text.into(),
            1 if !text.contains(['\'', '\r', '\0']) => format!("'{text}'"),
            2 if !text.is_empty() => text.bytes().map(|byte| format!("\\x{byte:02x}")).collect(),
            3 => {
                let units: String =
                    text.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect();
                format!("\"{units}\"")
            }
            _ => Json::from(text).to_string(),
        }
    }
}

fn to_object(map: &Map) -> Object {
    map.iter().map(|(key, entry)| (key.to_owned(), to_json(&entry.value.data))).collect()
}

fn to_json(data: &Data) -> Json {
    match data {
        Data::String(text) => text.as_str().into(),
        Data::Bool(on) => (*on).into(),
        Data::Integer(number) => (*number).into(),
        Data::Float(number) => (*number).into(),
        Data::Datetime(time) => panic!("no datetime was written, but {time} was read"),
        Data::Array(items) => items.iter().map(|item| to_json(&item.data)).collect(),
        Data::Map(map) => to_object(map).into(),
    }
}

#[rustfmt::skip]
const FRAGMENTS: &[&str] = &[
    "{", "}", "[", "]", "(", "\n)\n", "\"", "'", "\\", "\\u", "\\x", "d83e", ":", "=", ",", ";", " ",
    "\n", "\r", "#", "//", "$", "$a", "a", "a: ", "include ", "-", ".", "1", "9999999999", "kb", "e",
    "é", "\u{a0}", "\u{feff}", "2016-05-04T18:53:41Z",
];

fn noise() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![
        1 => vec(any::<u8>(), 0..40),
        4 => vec(select(FRAGMENTS), 0..16).prop_map(|parts| parts.concat().into_bytes()),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(4222),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_style_reads_back(tree in tree(), seed: u64, line_end in select(&["\n", "\r\n"])) {
        let mut writer = Writer { rng: Rng::with_seed(seed), sources: Vec::new() };
        let text = writer.entries(&tree);
        let text = if writer.rng.bool() { format!("{{{text}}}") } else { text };
        let mut sources = vec![("a.conf", text.replace('\n', line_end))];
        sources.extend(writer.sources.iter().map(|(name, text)| (name.as_str(), text.clone())));
        prop_assert_eq!(to_object(&Memory(&sources).parse()?), tree, "{:?}", sources);
    }

    #[test]
    fn json_reads_back(tree in tree()) {
        for text in [serde_json::to_string(&tree)?, serde_json::to_string_pretty(&tree)?] {
            prop_assert_eq!(&to_object(&parse(text)?), &tree);
        }
    }

    #[test]
    fn noise_parses_or_fails_at_a_position(main in noise(), included in noise(), variable in noise()) {
        for prefix in [&b""[..], b"k: ", b"k { ", b"include a\n", b"k: $a\n"] {
            let main = [prefix, &main].concat();
            if let Err(error) = Memory(&[("b", &main), ("a", &included), ("$a", &variable)]).parse() {
                prop_assert!(error.position.is_some());
            }
        }
    }
}
