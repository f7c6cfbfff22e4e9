//! Puts a changed config file into force: all of it, or none.

use std::error::Error;
use std::mem;

use tracing::{error, info, warn};

use super::files;
use super::log::{Log, Settings};
use super::ports_file::{PortsFile, Schemes};
use crate::options::Options;
use crate::server::Server;

/// A server, and all else that follows its options.
pub struct Running<'a> {
    pub program: &'a str,
    pub server: Server,
    pub options: Options,
    pub log: &'a Log,
    pub ports_file: Option<PortsFile>,
}

impl Running<'_> {
    pub fn reload(&mut self) -> Result<(), String> {
        let outcome = self.try_reload().map_err(|error| error.to_string());
        for line in outcome.as_ref().err().into_iter().flat_map(|error| error.lines()) {
            error!("Failed to reload server configuration: {line}");
        }
        outcome
    }

    /// If the file cannot be opened, the log stays where it is.
    pub fn reopen_log(&self) {
        if self.options.log.file.is_none() {
            return info!("File log re-open ignored, not a file logger");
        }
        match Settings::open(&self.options.log).and_then(|settings| self.log.apply(settings)) {
            Ok(()) => info!("File log re-opened"),
            Err(error) => error!("File log re-open failed: {error}"),
        }
    }

    fn try_reload(&mut self) -> Result<(), Box<dyn Error>> {
        let new = self.options.reread()?;
        self.options.check_reload(&new)?;
        let log = (new.log != self.options.log).then(|| Settings::open(&new.log)).transpose()?;
        self.server.reload(new.clone())?;

        // The new options are in force, so what fails from here on is only reported.
        let old = mem::replace(&mut self.options, new);
        let new = &self.options;
        if let Some(Err(error)) = log.map(|settings| self.log.apply(settings)) {
            error!("Could not switch the log: {error}");
        }
        if new.pid_file != old.pid_file
            && let Err(error) = files::write_pid(new)
        {
            error!("{error}");
        }
        if new.ports_file_dir != old.ports_file_dir || Schemes::of(new) != Schemes::of(&old) {
            // The old one goes first, as the two paths may name one file.
            self.ports_file = None;
            self.ports_file = files::write_ports(self.program, new, &self.server);
        }
        new.warnings.iter().for_each(|warning| warn!("{warning}"));
        old.changes(new).iter().for_each(|change| info!("Reloaded: {change}"));
        let digest = new.config_digest.as_deref().unwrap_or_default();
        info!("Reloaded server configuration ({digest})");
        Ok(())
    }
}
