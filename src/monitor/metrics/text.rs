//! Prometheus's classic text format.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use midge_shards::Histogram;

#[derive(Default)]
pub struct Text {
    body: String,
    /// How many of each kind of thing were beyond the limit.
    omitted: Vec<(&'static str, usize)>,
}

/// Labels as they are written between the braces.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Labels(String);

/// Things of one kind, each of which has a series in every family that is added.
pub struct Table<'a, T> {
    body: &'a mut String,
    /// A map, since a second series with the same labels would spoil the whole scrape.
    rows: BTreeMap<Labels, T>,
}

pub fn labels<const N: usize>(pairs: [(&str, &str); N]) -> Labels {
    let escape = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    Labels(pairs.map(|(name, value)| format!("{name}=\"{}\"", escape(value))).join(","))
}

impl Text {
    /// For figures with no labels.
    pub fn single<T>(&mut self, row: T) -> Table<'_, T> {
        self.table([(labels([]), row)])
    }

    /// For things whose number the server fixes.
    pub fn table<T>(&mut self, rows: impl IntoIterator<Item = (Labels, T)>) -> Table<'_, T> {
        Table { body: &mut self.body, rows: rows.into_iter().collect() }
    }

    /// For things that users make. It keeps the first by their labels, so the same from one scrape
    /// to the next.
    pub fn limited<T>(
        &mut self,
        kind: &'static str,
        limit: usize,
        rows: impl IntoIterator<Item = (Labels, T)>,
    ) -> Table<'_, T> {
        let all: BTreeMap<_, _> = rows.into_iter().collect();
        self.omitted.push((kind, all.len().saturating_sub(limit)));
        self.table(all.into_iter().take(limit))
    }

    pub fn finish(mut self) -> String {
        let omitted = std::mem::take(&mut self.omitted).into_iter();
        let mut kinds = self.table(omitted.map(|(kind, count)| (labels([("kind", kind)]), count)));
        kinds.add("midge_metrics_omitted", "Things that have no series, for the limit.", |it| *it);
        self.body
    }
}

impl<T> Table<'_, T> {
    /// A counter if its name ends in `_total`, and otherwise a gauge.
    pub fn add<V: Display>(&mut self, name: &str, help: &str, value: impl Fn(&T) -> V) {
        self.add_some(name, help, |row| Some(value(row)));
    }

    pub fn add_some<V: Display>(
        &mut self,
        name: &str,
        help: &str,
        value: impl Fn(&T) -> Option<V>,
    ) {
        let rows = self.rows.iter();
        let mut series = rows.filter_map(|(labels, row)| Some((labels, value(row)?))).peekable();
        if series.peek().is_some() {
            head(self.body, name, help, if name.ends_with("_total") { "counter" } else { "gauge" });
        }
        series.for_each(|(Labels(labels), value)| sample(self.body, name, labels, value));
    }

    /// The rows must have labels.
    pub fn add_histogram(&mut self, name: &str, help: &str, value: impl Fn(&T) -> Histogram) {
        head(self.body, name, help, "histogram");
        let [bucket, sum, count] = ["bucket", "sum", "count"].map(|part| format!("{name}_{part}"));
        for (Labels(labels), row) in &self.rows {
            let histogram = value(row);
            for (bound, within) in histogram.cumulative() {
                let labels = format!("{labels},le=\"{}\"", bound.as_secs_f64());
                sample(self.body, &bucket, &labels, within);
            }
            sample(self.body, &bucket, &format!("{labels},le=\"+Inf\""), histogram.count);
            sample(self.body, &sum, labels, histogram.sum.as_secs_f64());
            sample(self.body, &count, labels, histogram.count);
        }
    }
}

fn head(body: &mut String, name: &str, help: &str, kind: &str) {
    writeln!(body, "# HELP {name} {help}\n# TYPE {name} {kind}").expect("a string takes anything");
}

fn sample(body: &mut String, name: &str, labels: &str, value: impl Display) {
    let written = match labels {
        "" => writeln!(body, "{name} {value}"),
        _ => writeln!(body, "{name}{{{labels}}} {value}"),
    };
    written.expect("a string takes anything");
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_value_stays_on_its_line_and_within_its_quotes() {
        let mut text = Text::default();
        text.table([(labels([("a", "\\\"\nb")]), 1)]).add("c_total", "D.", |it| *it);
        let expected = "# HELP c_total D.\n# TYPE c_total counter\n";
        assert_eq!(text.finish(), [expected, r#"c_total{a="\\\"\nb"} 1"#, "\n"].concat());
    }

    #[test]
    fn each_bucket_includes_its_bound_and_those_below() {
        let (mut text, mut histogram) = (Text::default(), Histogram::default());
        for micros in [100, 101, 20_000_000] {
            histogram.record(Duration::from_micros(micros));
        }
        text.table([(labels([("a", "b")]), histogram)]).add_histogram("c", "D.", |it| *it);
        let body = text.finish();
        for (bound, count) in [("0.0001", 1), ("0.00025", 2), ("10", 2), ("+Inf", 3)] {
            assert!(
                body.contains(&format!("c_bucket{{a=\"b\",le=\"{bound}\"}} {count}\n")),
                "{body}"
            );
        }
    }
}
