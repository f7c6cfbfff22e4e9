//! The `leafnodes` block.

use std::mem;
use std::time::Duration;

use midge_conf::Position;

use super::port::{Listens, PortDraft, Shared};
use super::{check_account, compression, remotes};
use crate::options::draft::Draft;
use crate::options::error::{Problem, Report};
use crate::options::links::spec::{Leaves, Remote};
use crate::options::reader::{Field, Key, key, set, unless_zero};
use crate::options::tls::Side;
use crate::options::{Options, security};

const DIAL_TIMEOUT: Duration = Duration::from_secs(1);
/// Leaves before it do not say their version.
const OLDEST_VERSION: [u32; 3] = [2, 8, 0];

#[derive(Default)]
pub(super) struct LeavesDraft {
    /// Holds each setting that depends on no other.
    settings: Leaves,
    port: PortDraft,
    dial_timeout: Option<Duration>,
    remotes: Vec<(Remote, Position)>,
}

/// They fill the whole draft, since logins are kept with the server's others.
const KEYS: &[Key<Draft>] = &[
    key(&["authorization"], |d, f| {
        let timeout = security::read_leaf_authorization(d, f)?;
        set(&mut d.port().auth_timeout, timeout)
    }),
    key(&["advertise", "leafnode_advertise"], |d, f| d.port().read_advertise(f)),
    key(&["no_advertise"], |d, f| set(&mut settings(d).advertises, !f.expect_bool()?)),
    key(&["min_version", "minimum_version"], |d, f| {
        set(&mut settings(d).min_version, Some(f.string_as(version)?))
    }),
    key(&["compression"], |d, f| {
        let mode = compression::read(f, compression::automatic())?;
        set(&mut settings(d).compression, mode.unwrap_or_else(compression::automatic))
    }),
    key(&["isolate_leafnode_interest", "isolate"], |d, f| {
        set(&mut settings(d).isolates, f.expect_bool()?)
    }),
    key(&["reconnect", "reconnect_delay", "reconnect_interval"], |d, f| {
        let interval = unless_zero(f.duration_or_seconds()?);
        set(&mut settings(d).reconnect, interval.unwrap_or(Leaves::default().reconnect))
    }),
    key(&["dial_timeout"], |d, f| {
        set(&mut d.links.leaves.dial_timeout, unless_zero(f.duration_or_seconds()?))
    }),
    key(&["remotes"], |d, f| {
        let read = |item: &mut Field| Ok((remotes::read(item)?, item.value.position.clone()));
        set(&mut d.links.leaves.remotes, f.array(read)?)
    }),
];

impl Listens for Draft {
    const SIDE: Side = Side::Accepting;

    fn port(&mut self) -> &mut PortDraft {
        &mut self.links.leaves.port
    }
}

pub(super) fn read(draft: &mut Draft, field: &mut Field) -> Result<(), Problem> {
    field.block_of(&[Shared::KEYS, KEYS], draft)
}

fn settings(draft: &mut Draft) -> &mut Leaves {
    &mut draft.links.leaves.settings
}

impl LeavesDraft {
    pub fn finish(mut self, options: &Options, report: &mut Report) -> Leaves {
        let mut remotes: Vec<Remote> = Vec::new();
        for (mut remote, position) in mem::take(&mut self.remotes) {
            if let Err(complaint) = check_account(&remote.account, &options.security) {
                report.bar_start(Problem::new(&position, format!("a remote {complaint}")));
            }
            if remotes.iter().any(|earlier| remote.is_same(earlier)) {
                report.error(Problem::new(&position, "duplicate remote"));
            }
            let timeout = unless_zero(remote.dial_timeout).or(self.dial_timeout);
            remote.dial_timeout = timeout.unwrap_or(DIAL_TIMEOUT);
            remotes.push(remote);
        }
        let patience = self.port.patience(&options.limits);
        Leaves { port: self.port.finish(), remotes, patience, ..self.settings }
    }
}

/// Whatever follows the third number is left out, as in `2.10.0-beta`.
fn version(text: &str) -> Result<[u32; 3], String> {
    let mut numbers = text.split(['.', '-', '+']).map(str::parse);
    let (Some(Ok(major)), Some(Ok(minor)), Some(Ok(patch))) =
        (numbers.next(), numbers.next(), numbers.next())
    else {
        return Err(r#"must be a version such as "2.10.0""#.into());
    };
    let version = [major, minor, patch];
    if version < OLDEST_VERSION { Err("must be at least 2.8.0".into()) } else { Ok(version) }
}
