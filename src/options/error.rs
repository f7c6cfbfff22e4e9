//! What is wrong with a configuration. Problems are collected, so that one run shows them all.

use std::fmt;

use indexmap::IndexSet;
use midge_conf::Position;

/// Why flags or a config file were refused: a line for each problem, which for a file starts with
/// `file:line:column`.
#[derive(Debug)]
pub struct OptionsError {
    lines: Vec<String>,
}

impl OptionsError {
    pub(super) fn new(message: impl fmt::Display) -> Self {
        Self { lines: vec![message.to_string()] }
    }
}

impl fmt::Display for OptionsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.lines.join("\n"))
    }
}

impl std::error::Error for OptionsError {}

/// One finding. Its message may name a key, but never quotes a string, which may be a secret.
#[derive(Clone, Debug)]
pub(super) struct Problem {
    position: Option<Position>,
    message: String,
    is_for_start: bool,
}

impl Problem {
    pub fn new<'a>(position: impl Into<Option<&'a Position>>, message: impl Into<String>) -> Self {
        Self { position: position.into().cloned(), message: message.into(), is_for_start: false }
    }

    /// See [`Report::bar_start`].
    pub fn for_start(self) -> Self {
        Self { is_for_start: true, ..self }
    }

    /// Gives up on a value whose faults have been reported one by one.
    pub fn already_told() -> Self {
        Self::new(None, "").for_start()
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.position {
            Some(position) => write!(f, "{position}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

#[derive(Default)]
pub(super) struct Report {
    errors: Vec<Problem>,
    warnings: Vec<Problem>,
    advice: Vec<Problem>,
}

impl Report {
    pub fn error(&mut self, problem: Problem) {
        self.errors.push(problem);
    }

    /// An error that `-t` only mentions. nats-server's passes such a file, and scripts that check one
    /// without the flags of its start count on that.
    pub fn bar_start(&mut self, problem: Problem) {
        self.error(problem.for_start());
    }

    pub fn warn(&mut self, problem: Problem) {
        self.warnings.push(problem);
    }

    /// A warning for the log that does not fail `-t`.
    pub fn advise(&mut self, problem: Problem) {
        self.advice.push(problem);
    }

    pub fn has_errors(&self) -> bool {
        !self.errors.is_empty()
    }

    pub fn fails_check(&self) -> bool {
        self.errors.iter().any(|problem| !problem.is_for_start)
    }

    pub fn error_count(&self) -> usize {
        self.errors.len()
    }

    pub fn take_advice(&mut self) -> Vec<String> {
        lines(std::mem::take(&mut self.advice))
    }

    /// Takes the errors, if none of them fails `-t`.
    pub fn take_bars_to_start(&mut self) -> Vec<String> {
        if self.fails_check() { Vec::new() } else { lines(std::mem::take(&mut self.errors)) }
    }

    /// Fails if there are errors.
    pub fn into_warnings(self) -> Result<Vec<String>, OptionsError> {
        if self.errors.is_empty() {
            Ok(lines(self.warnings))
        } else {
            Err(OptionsError { lines: lines(self.errors) })
        }
    }
}

fn lines(mut problems: Vec<Problem>) -> Vec<String> {
    problems.sort_by_key(|problem| problem.position.clone());
    let told = problems.iter().filter(|problem| !problem.message.is_empty());
    // A block that is used as a variable is read once for each use.
    let distinct: IndexSet<_> = told.map(Problem::to_string).collect();
    distinct.into_iter().collect()
}

/// "; did you mean ...?" with the known name nearest to `unknown`, or nothing if none is near.
pub(super) fn suggestion<'a>(unknown: &str, known: impl Iterator<Item = &'a str>) -> String {
    // No name is this long, and the comparison is quadratic.
    let unknown: String = unknown.chars().take(64).collect::<String>().to_ascii_lowercase();
    known
        .map(|name| (strsim::osa_distance(&unknown, &name.to_ascii_lowercase()), name))
        .filter(|(distance, name)| distance * 2 <= name.len().max(unknown.len()))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, name)| format!("; did you mean {name:?}?"))
        .unwrap_or_default()
}
