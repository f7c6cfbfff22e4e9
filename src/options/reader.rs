//! The tools for reading a block of the config file: tables of keys, and typed readers.
//!
//! A block's table is the one list of its keys. It drives both the reading and the suggestion for
//! a key that is not in it.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use midge_conf::{Data, Map, Position, Value};

use super::error::{Problem, Report, suggestion};
use crate::protocol::{Secret, duration};

/// A key of a block that fills a `T`.
pub(super) struct Key<T> {
    /// In lower case: the usual name, then its aliases.
    names: &'static [&'static str],
    read: Read<T>,
    minds_case: bool,
}

type Read<T> = fn(&mut T, &mut Field) -> Result<(), Problem>;

pub(super) const fn key<T>(names: &'static [&'static str], read: Read<T>) -> Key<T> {
    Key { names, read, minds_case: false }
}

/// A key that nats-server knows only in lower case, and refuses a file without. Any other spelling is
/// read with a warning, so that `-t` agrees.
pub(super) const fn lower_case_key<T>(names: &'static [&'static str], read: Read<T>) -> Key<T> {
    Key { names, read, minds_case: true }
}

/// Reads every entry of `block`. A bad one is reported, and does not stop the rest.
pub(super) fn read_block<T>(
    block: &Map,
    tables: &[&[Key<T>]],
    target: &mut T,
    report: &mut Report,
) {
    read_entries(block, tables, target, report, Report::error);
}

fn read_entries<T>(
    block: &Map,
    tables: &[&[Key<T>]],
    target: &mut T,
    report: &mut Report,
    tell_unknown: fn(&mut Report, Problem),
) {
    let keys = || tables.iter().copied().flatten();
    for (written, entry) in block.iter() {
        let found = keys().find_map(|key| {
            let name = key.names.iter().find(|name| name.eq_ignore_ascii_case(written))?;
            Some((*name, key))
        });
        let key_position = &entry.key_position;
        if let Some((name, key)) = found {
            if key.minds_case && written != name {
                let message =
                    format!("{written:?} should be {name:?}, as nats-server needs it here");
                report.warn(Problem::new(key_position, message));
            }
            let usual_name = key.names[0];
            let mut field = Field { name, usual_name, key_position, value: &entry.value, report };
            if let Err(problem) = (key.read)(target, &mut field) {
                report.error(problem);
            }
        } else if !entry.used_as_variable {
            let hint = suggestion(written, keys().flat_map(|key| key.names).copied());
            let message = format!("unknown field {written:?}{hint}");
            tell_unknown(report, Problem::new(key_position, message));
        }
    }
}

/// The value of a known key, or a part of that value.
pub(super) struct Field<'a> {
    pub name: &'static str,
    /// The same for all aliases of a key.
    pub usual_name: &'static str,
    pub key_position: &'a Position,
    pub value: &'a Value,
    report: &'a mut Report,
}

impl<'a> Field<'a> {
    /// `complaint` continues a sentence that starts with the key: "must be positive".
    pub fn invalid(&self, complaint: impl AsRef<str>) -> Problem {
        Problem::new(&self.value.position, format!("{} {}", self.name, complaint.as_ref()))
    }

    pub fn wrong_type(&self, expected: &str) -> Problem {
        self.invalid(format!("must be {expected}, not {}", self.value.data.type_name()))
    }

    pub fn warn(&mut self, complaint: impl AsRef<str>) {
        self.report.warn(self.invalid(complaint));
    }

    pub fn advise(&mut self, complaint: impl AsRef<str>) {
        self.report.advise(self.invalid(complaint));
    }

    pub fn report(&mut self) -> &mut Report {
        self.report
    }

    pub fn is_empty_array(&self) -> bool {
        matches!(&self.value.data, Data::Array(items) if items.is_empty())
    }

    pub fn secret(&self) -> Result<Secret, Problem> {
        Ok(self.expect_string()?.to_owned().into())
    }

    pub fn expect_bool(&self) -> Result<bool, Problem> {
        match self.value.data {
            Data::Bool(on) => Ok(on),
            _ => Err(self.wrong_type("true or false")),
        }
    }

    pub fn expect_integer(&self) -> Result<i64, Problem> {
        match self.value.data {
            Data::Integer(number) => Ok(number),
            _ => Err(self.wrong_type("an integer")),
        }
    }

    pub fn expect_string(&self) -> Result<&'a str, Problem> {
        match &self.value.data {
            Data::String(text) => Ok(text),
            _ => Err(self.wrong_type("a string")),
        }
    }

    pub fn expect_map(&self) -> Result<&'a Map, Problem> {
        match &self.value.data {
            Data::Map(map) => Ok(map),
            _ => Err(self.wrong_type("a block")),
        }
    }

    /// An integer, through a check that flags can share.
    pub fn integer_as<T>(&self, check: impl Fn(i64) -> Result<T, String>) -> Result<T, Problem> {
        check(self.expect_integer()?).map_err(|complaint| self.invalid(complaint))
    }

    /// A string, through a check that flags can share.
    pub fn string_as<T>(&self, check: impl Fn(&str) -> Result<T, String>) -> Result<T, Problem> {
        check(self.expect_string()?).map_err(|complaint| self.invalid(complaint))
    }

    pub fn integer_in<T: TryFrom<i64>>(&self, range: RangeInclusive<i64>) -> Result<T, Problem> {
        self.integer_as(|number| within(number, range.clone()))
    }

    /// An empty string names no path.
    pub fn path(&self) -> Result<Option<PathBuf>, Problem> {
        Ok(unless_zero(self.expect_string()?).map(PathBuf::from))
    }

    pub fn duration(&self) -> Result<Duration, Problem> {
        match self.value.data {
            Data::String(_) => self.string_as(duration::parse),
            _ => Err(self.wrong_type(r#"a duration in quotes, such as "2m""#)),
        }
    }

    /// A duration, or the number of seconds that older files give.
    pub fn duration_or_seconds(&mut self) -> Result<Duration, Problem> {
        if !matches!(self.value.data, Data::Integer(_)) {
            return self.duration();
        }
        let seconds = self.integer_in(0..=duration::MAX.as_secs() as i64)?;
        // The number is shown since a bare `2m` is two million.
        self.warn(format!("should be converted to a duration in quotes; it means \"{seconds}s\""));
        Ok(Duration::from_secs(seconds))
    }

    /// A duration, or a number of seconds, which may have a fraction.
    pub fn seconds(&self) -> Result<Duration, Problem> {
        let seconds = match self.value.data {
            Data::Integer(seconds) => seconds as f64,
            Data::Float(seconds) => seconds,
            Data::String(_) => return self.duration(),
            _ => return Err(self.wrong_type("seconds or a duration")),
        };
        let duration = Duration::try_from_secs_f64(seconds).ok().filter(|it| *it <= duration::MAX);
        duration.ok_or_else(|| self.invalid("is negative or too long"))
    }

    /// Reads a nested block by its table of keys.
    pub fn block<T>(&mut self, keys: &[Key<T>], target: &mut T) -> Result<(), Problem> {
        self.block_of(&[keys], target)
    }

    /// Like [`Self::block`], for one that shares some of its keys with others.
    pub fn block_of<T>(&mut self, tables: &[&[Key<T>]], target: &mut T) -> Result<(), Problem> {
        read_block(self.expect_map()?, tables, target, self.report);
        Ok(())
    }

    /// Like [`Self::block`], but fails if an entry does, which would otherwise seem to be missing.
    pub fn whole_block<T>(&mut self, keys: &[Key<T>], target: &mut T) -> Result<(), Problem> {
        self.read_whole(keys, target, Report::error)
    }

    /// Like [`Self::whole_block`], for one in which nats-server passes over a key that it does not
    /// know. Files have such keys, so they only draw a notice.
    pub fn open_block<T>(&mut self, keys: &[Key<T>], target: &mut T) -> Result<(), Problem> {
        self.read_whole(keys, target, Report::advise)
    }

    fn read_whole<T>(
        &mut self,
        keys: &[Key<T>],
        target: &mut T,
        tell_unknown: fn(&mut Report, Problem),
    ) -> Result<(), Problem> {
        let errors = self.report.error_count();
        read_entries(self.expect_map()?, &[keys], target, self.report, tell_unknown);
        if self.report.error_count() == errors { Ok(()) } else { Err(Problem::already_told()) }
    }

    /// Like [`Self::items`], for a key that takes nothing but an array.
    pub fn array<T>(
        &mut self,
        read: impl FnMut(&mut Field<'_>) -> Result<T, Problem>,
    ) -> Result<Vec<T>, Problem> {
        match self.value.data {
            Data::Array(_) => Ok(self.items(read)),
            _ => Err(self.wrong_type("an array")),
        }
    }

    /// Reads each item of an array. Any other value counts as the only item.
    pub fn items<T>(
        &mut self,
        mut read: impl FnMut(&mut Field<'_>) -> Result<T, Problem>,
    ) -> Vec<T> {
        let items = match &self.value.data {
            Data::Array(items) => items,
            _ => std::slice::from_ref(self.value),
        };
        items.iter().filter_map(|item| self.part(item, &mut read)).collect()
    }

    /// Reads a value within this one. A bad one is reported here, so that the caller can go on.
    pub fn part<T>(
        &mut self,
        value: &Value,
        read: impl FnOnce(&mut Field<'_>) -> Result<T, Problem>,
    ) -> Option<T> {
        let Self { name, usual_name, key_position, .. } = *self;
        let result =
            read(&mut Field { name, usual_name, key_position, value, report: self.report });
        result.map_err(|problem| self.report.error(problem)).ok()
    }
}

pub(super) fn within<T: TryFrom<i64>>(
    number: i64,
    range: RangeInclusive<i64>,
) -> Result<T, String> {
    let converted = T::try_from(number).ok().filter(|_| range.contains(&number));
    converted.ok_or_else(|| match range.into_inner() {
        (low, i64::MAX) => format!("must be at least {low}"),
        (low, high) => format!("must be from {low} to {high}"),
    })
}

/// For most of nats-server's settings, zero or an empty string is the same as not being set.
pub(super) fn unless_zero<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

/// A name, which ends up in protocol lines and logs, or `None` if it is empty.
pub(super) fn name(text: &str) -> Result<Option<String>, String> {
    if text.contains(|c: char| c.is_whitespace() || c.is_control()) {
        return Err("cannot contain spaces or control characters".into());
    }
    Ok(unless_zero(text).map(str::to_owned))
}

/// Stores a value, as the whole of a reader in a table.
pub(super) fn set<T, E>(place: &mut T, value: T) -> Result<(), E> {
    *place = value;
    Ok(())
}
