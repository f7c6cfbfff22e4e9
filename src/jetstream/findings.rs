//! Puts what an offline check of a store has found in the operator's terms.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;

use midge_storage::log::Health;
use midge_storage::{Checked, CheckedStream, StreamSeq};

use super::groups::{GroupId, Kind, Label};
use super::stream::Charter;

/// A line for each stream and each fault, and a summary.
pub struct Findings {
    lines: Vec<String>,
    faults: usize,
    streams: usize,
    messages: u64,
}

impl Findings {
    pub fn of(Checked { streams, damage }: Checked) -> Self {
        let names: BTreeMap<GroupId, _> =
            streams.iter().filter_map(|it| Some((label(it)?.group, name(it).ok()?))).collect();
        let mut findings =
            Self { lines: Vec::new(), faults: damage.len(), streams: 0, messages: 0 };
        for stream in &streams {
            let mut faults = faults(stream);
            let title = match label(stream).map(|label| (label.name(), label.kind)) {
                Some((_, Kind::Metadata)) => "The cluster's metadata".into(),
                Some((group, Kind::Consumer { stream })) => match names.get(&stream) {
                    Some(name) => format!("Consumer {group} of stream {name}"),
                    None => format!("Consumer {group}"),
                },
                // A replica has none until it has applied its first entry.
                Some((group, _)) if !stream.image.is_described() => format!("Stream {group}"),
                _ => findings.add_stream(stream, &mut faults),
            };
            findings.faults += faults.len();
            findings.lines.extend(faults.iter().map(|fault| format!("{title}: DAMAGE: {fault}")));
        }
        findings.lines.sort();
        findings.lines.extend(damage.iter().map(|sentence| format!("DAMAGE: {sentence}")));
        findings
    }

    /// Returns what it is called.
    fn add_stream(&mut self, stream: &CheckedStream, faults: &mut Vec<String>) -> String {
        let name = name(stream).unwrap_or_else(|why| {
            faults.push(format!("its configuration cannot be read: {why}"));
            "without a name".into()
        });
        let (title, index) = (format!("Stream {name}"), stream.image.index());
        let (count, asset) = (index.messages(), stream.asset);
        let (first, last) = (index.first_seq().0, index.last_seq().0);
        let seqs = if count > 0 { format!(", sequences {first} to {last}") } else { String::new() };
        self.lines.push(format!("{title}: {count} messages{seqs} (id {asset:016x})"));
        self.streams += 1;
        self.messages += count;
        title
    }

    pub fn is_sound(&self) -> bool {
        self.faults == 0
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|line| writeln!(out, "{line}"))?;
        let verdict = if self.is_sound() { "sound" } else { "damaged" };
        write!(out, "The store is {verdict}: {} streams, {} messages", self.streams, self.messages)
    }
}

fn label(stream: &CheckedStream) -> Option<Label> {
    stream.image.label().and_then(Label::decode)
}

fn name(stream: &CheckedStream) -> Result<String, String> {
    Ok(format!("'{}'", Charter::read(stream.image.description())?.title()))
}

fn faults(stream: &CheckedStream) -> Vec<String> {
    let mut faults = Vec::new();
    for (seqs, fault) in [(&stream.unreadable, "cannot be read"), (&stream.lost, "are lost")] {
        faults.extend((!seqs.is_empty()).then(|| format!("sequences {} {fault}", spell(seqs))));
    }
    faults.extend(match stream.image.health() {
        Some(Health::Forgetful) => Some("this replica may have lost log entries".into()),
        Some(Health::Broken) => Some("this replica has to be replaced".into()),
        Some(Health::Sound) | None => None,
    });
    faults
}

fn spell(seqs: &[RangeInclusive<StreamSeq>]) -> String {
    let spell = |range: &RangeInclusive<StreamSeq>| match (range.start().0, range.end().0) {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first}-{last}"),
    };
    seqs.iter().map(spell).collect::<Vec<_>>().join(", ")
}
