//! A monitor that asks for all of a server's connections, over and over.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use memchr::memmem;

use super::{Disturbance, REST};
use crate::client::Connection;
use crate::interrupt;
use crate::load::Trial;
use crate::server::Server;

pub struct Lister {
    idle: Vec<Connection>,
    /// Since the mark.
    pages: u64,
}

impl Lister {
    pub fn new(trial: &Trial, count: usize) -> Result<Self> {
        let connect = |at| trial.connect().with_context(|| format!("connection {at} of {count}"));
        let idle = (1..=count).map(connect).collect::<Result<_>>()?;
        interrupt::sleep(REST)?;
        Ok(Self { idle, pages: 0 })
    }
}

impl Disturbance for Lister {
    const PERIOD: Duration = Duration::from_millis(100);
    const LEAD_IN: u32 = 1;

    fn step(&mut self, server: &Server) -> Result<()> {
        // The probe is one too.
        let connections = self.idle.len() + 1;
        let page = server.get_text(&format!("/connz?limit={connections}"))?;
        // To parse megabytes of JSON would take much of the load's CPU.
        let listed = memmem::find_iter(page.as_bytes(), "\"cid\":").count();
        ensure!(listed == connections, "/connz lists {listed} connections of {connections}");
        self.pages += 1;
        Ok(())
    }

    fn mark(&mut self, _: &Server) -> Result<()> {
        self.pages = 0;
        Ok(())
    }

    fn confirm(&mut self, _: &Server) -> Result<()> {
        // The last may have been answered after the probe had ended.
        ensure!(self.pages > 1, "no page came while the probe ran; is --seconds too low?");
        Ok(())
    }
}
