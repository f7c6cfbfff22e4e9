//! The `shards` block. Whether this process may use a CPU is checked when the shards start.

use indexmap::IndexSet;
use midge_conf::Data;

use super::ShardOptions;
use super::draft::Draft;
use super::error::Problem;
use super::reader::{Field, Key, key, set, within};

const COUNT_MAX: usize = 1024;
/// Linux can be built for at most 8,192 CPUs.
const CPU_MAX: usize = 8191;

pub(super) const KEYS: &[Key<Draft>] = &[
    key(&["count"], |d, f| set(&mut d.options.shards.count, Some(f.integer_as(count)?))),
    key(&["cpus"], |d, f| cpus(&mut d.options.shards, f)),
    key(&["pin"], |d, f| set(&mut d.options.shards.pin, f.expect_bool()?)),
    key(&["busy_poll"], |d, f| match f.value.data {
        Data::Integer(0) => set(&mut d.options.shards.busy_poll, Default::default()),
        _ => set(&mut d.options.shards.busy_poll, f.duration()?),
    }),
    key(&["streams"], |d, f| d.jetstream.read_pins(f)),
];

/// Shards are numbered from 0.
pub(super) fn number(number: i64) -> Result<usize, String> {
    within(number, 0..=COUNT_MAX as i64 - 1)
}

pub(super) fn count(number: i64) -> Result<usize, String> {
    within(number, 1..=COUNT_MAX as i64)
}

/// A list such as `0-3,8`, in the order given. A CPU that is named twice counts once.
pub(super) fn cpu_list(text: &str) -> Result<Vec<usize>, String> {
    let mut cpus = IndexSet::new();
    add_cpus(text, &mut cpus)?;
    Ok(cpus.into_iter().collect())
}

fn add_cpus(text: &str, cpus: &mut IndexSet<usize>) -> Result<(), String> {
    let cpu = |text: &str| text.trim().parse::<usize>().ok().filter(|cpu| *cpu <= CPU_MAX);
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        match (cpu(first), cpu(last)) {
            (Some(first), Some(last)) if first <= last => cpus.extend(first..=last),
            _ => return Err(format!(r#"must be a list such as "0-3,8", of CPUs 0 to {CPU_MAX}"#)),
        }
        // The list's length is the default count.
        if cpus.len() > COUNT_MAX {
            return Err(format!("cannot name more than {COUNT_MAX} CPUs"));
        }
    }
    Ok(())
}

/// A CPU, a list in a string, or an array of either.
fn cpus(shards: &mut ShardOptions, field: &mut Field) -> Result<(), Problem> {
    if matches!(&field.value.data, Data::Array(items) if items.is_empty()) {
        return Err(field.invalid("must name at least one CPU"));
    }
    let mut cpus = IndexSet::new();
    field.items(|item| {
        let added = match &item.value.data {
            Data::Integer(cpu) => add_cpus(&cpu.to_string(), &mut cpus),
            Data::String(list) => add_cpus(list, &mut cpus),
            _ => return Err(item.wrong_type(r#"a CPU's number or a list such as "0-3,8""#)),
        };
        added.map_err(|complaint| item.invalid(complaint))
    });
    set(&mut shards.cpus, Some(cpus.into_iter().collect()))
}
