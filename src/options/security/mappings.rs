//! A `mappings` block.

use midge_conf::Data;

use super::{percent, subject};
use crate::accounts::check_mapping;
use crate::accounts::spec::{Destination, Mapping};
use crate::options::error::Problem;
use crate::options::reader::{Field, Key, key, set, unless_zero};

#[derive(Default)]
struct Parts {
    subject: Option<String>,
    weight: Option<u8>,
    cluster: Option<String>,
}

const DESTINATION: &[Key<Parts>] = &[
    key(&["destination", "dest"], |p, f| set(&mut p.subject, Some(f.expect_string()?.into()))),
    key(&["weight"], |p, f| set(&mut p.weight, Some(percent(f, 0)?))),
    key(&["cluster"], |p, f| set(&mut p.cluster, unless_zero(f.expect_string()?.into()))),
];

pub(super) fn read(mappings: &mut Vec<Mapping>, field: &mut Field) -> Result<(), Problem> {
    for (source, entry) in field.expect_map()?.iter() {
        mappings.extend(field.part(&entry.value, |part| {
            let problem =
                |why| Problem::new(&entry.key_position, format!("mapping {source:?} {why}"));
            let source = subject(source).map_err(problem)?;
            let mapping = Mapping { source, destinations: destinations(part)? };
            check_mapping(&mapping).map_err(|why| problem(format!("is not valid: {why}")))?;
            Ok(mapping)
        }));
    }
    Ok(())
}

/// A subject, a weighted destination, or an array of the latter.
fn destinations(field: &mut Field) -> Result<Vec<Destination>, Problem> {
    if let Data::String(subject) = &field.value.data {
        return Ok(vec![Destination { subject: subject.clone(), weight: 100, cluster: None }]);
    }
    Ok(field.items(|item| {
        let mut parts = Parts::default();
        item.whole_block(DESTINATION, &mut parts)?;
        let (subject, weight) = (parts.subject.zip(parts.weight))
            .ok_or_else(|| item.invalid("in a block need a destination and a weight"))?;
        Ok(Destination { subject, weight, cluster: parts.cluster })
    }))
}
