//! A tree's content as canonical JSON.

use crate::{Data, Map};

impl Map {
    /// Compact JSON with sorted keys, which layout, comments and order do not affect.
    ///
    /// It is spelled as Go spells JSON, so that a digest of it equals nats-server's.
    pub fn to_json(&self) -> String {
        let mut json = String::new();
        write_map(self, &mut json);
        json
    }
}

fn write_map(map: &Map, json: &mut String) {
    let mut entries: Vec<_> = map.iter().collect();
    entries.sort_unstable_by_key(|(key, _)| *key);
    json.push('{');
    for (index, (key, entry)) in entries.into_iter().enumerate() {
        if index > 0 {
            json.push(',');
        }
        write_string(key, json);
        json.push(':');
        write_data(&entry.value.data, json);
    }
    json.push('}');
}

fn write_data(data: &Data, json: &mut String) {
    match data {
        Data::String(text) => write_string(text, json),
        Data::Bool(on) => json.push_str(&on.to_string()),
        Data::Integer(number) => json.push_str(&number.to_string()),
        Data::Float(number) => json.push_str(&number.to_string()),
        Data::Datetime(time) => write_string(&time.to_string(), json),
        Data::Map(map) => write_map(map, json),
        Data::Array(items) => {
            json.push('[');
            for (index, item) in items.iter().enumerate() {
                if index > 0 {
                    json.push(',');
                }
                write_data(&item.data, json);
            }
            json.push(']');
        }
    }
}

fn write_string(text: &str, json: &mut String) {
    for c in serde_json::Value::from(text).to_string().chars() {
        match c {
            '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => {
                json.push_str(&format!("\\u{:04x}", u32::from(c)));
            }
            _ => json.push(c),
        }
    }
}
