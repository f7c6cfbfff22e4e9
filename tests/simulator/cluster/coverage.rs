//! Which of the product's [rare paths](midge_storage::rare) the seeds have reached.

use std::collections::BTreeMap;
use std::fmt;
use std::fs;
use std::path::Path;

use midge_storage::rare::take_counts;

/// From the root of the package, where cargo runs its tests.
const SOURCES: [&str; 3] = ["raft/src", "storage/src", "src/jetstream"];
/// Only forged records lead here, so the fuzz targets' tests see to it.
const FORGED: &str = "a message is not where its index says";

/// By their names.
pub struct Coverage(BTreeMap<String, Mark>);

struct Mark {
    file: String,
    seeds: u64,
    times: u64,
}

impl Coverage {
    /// The marks are read from the source, as one that is never reached cannot speak for itself.
    pub fn new() -> Self {
        let mut coverage = Self(BTreeMap::new());
        SOURCES.iter().for_each(|directory| coverage.find_marks(Path::new(directory)));
        coverage
    }

    /// Counts what this thread has reached since the last call.
    pub fn add_run(&mut self) {
        for (name, times) in take_counts() {
            let mark = self.0.get_mut(name).unwrap_or_else(|| panic!("no source marks {name:?}"));
            (mark.seeds, mark.times) = (mark.seeds + 1, mark.times + times);
        }
    }

    /// All of them, in a build without debug assertions.
    pub fn missed(&self) -> Vec<&str> {
        let missed = self.0.iter().filter(|(name, mark)| mark.seeds == 0 && *name != FORGED);
        missed.map(|(name, _)| &**name).collect()
    }

    fn find_marks(&mut self, path: &Path) {
        if path.is_dir() {
            let entries = fs::read_dir(path).unwrap();
            return entries.for_each(|entry| self.find_marks(&entry.unwrap().path()));
        }
        let text = fs::read_to_string(path).unwrap_or_else(|error| panic!("{path:?}: {error}"));
        for call in text.split("rare!(").skip(1) {
            let name = call.split('"').nth(1).expect("a mark has a name");
            let mark = Mark { file: path.display().to_string(), seeds: 0, times: 0 };
            assert!(self.0.insert(name.into(), mark).is_none(), "two marks are called {name:?}");
        }
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut rows = Vec::from_iter(&self.0);
        rows.sort_by_key(|(_, mark)| &mark.file);
        writeln!(out, "| Seeds | Times | Rare path | In |\n|--:|--:|---|---|")?;
        rows.into_iter().try_for_each(|(name, Mark { file, seeds, times })| {
            writeln!(out, "| {seeds} | {times} | {name} | {file} |")
        })
    }
}
