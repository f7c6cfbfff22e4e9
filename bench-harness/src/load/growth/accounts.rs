//! Tenants that each have a user, import a stream and a service from one hub, and export a stream
//! to it.

use anyhow::{Context, Result, ensure};

use super::{Cost, Meter};
use crate::client::{Connection, Parsed};
use crate::interrupt::{self, PATIENCE};
use crate::load::Trial;

const MESSAGES_EACH: usize = 10;

pub fn run(trial: &Trial, size: u64) -> Result<Vec<Cost>> {
    // What a server without accounts has taken to start is not charged.
    let bare = Meter::start(trial.cluster)?;
    let servers = [(trial.start_again)(&config(size))?];
    let (server, mut meter) = (&servers[0], Meter { servers: &servers, ..bare });
    meter.charge("start", size)?;
    meter.weigh(size)?;

    let log_in = |user: &str| {
        // A request would come with a header that says who asks.
        let plain = [("headers", "false"), ("no_responders", "false")];
        let login = [("user", user), ("pass", "secret")];
        Connection::with_credentials(server.address, &[plain, login].concat())
    };
    let join = |number| {
        let mut tenant = log_in(&format!("t{number}"))?;
        tenant.subscribe(["news.* 1"])?;
        Ok(tenant)
    };
    let mut tenants = (0..size).map(join).collect::<Result<Vec<_>>>()?;
    meter.charge("log in", size)?;

    let mut hub = log_in("hub")?;
    hub.subscribe(["from.> 1", "ask.* 2"])?;
    for (batch, first) in tenants.chunks_mut(100).zip((0..).step_by(100)) {
        let count = batch.len();
        for (tenant, number) in batch.iter_mut().zip(first..first + count) {
            let own = "PUB events 0\r\n\r\nPUB ask 0\r\n\r\n".repeat(MESSAGES_EACH);
            tenant.send(own.as_bytes())?;
            hub.send(format!("PUB news.{number} 0\r\n\r\n").repeat(MESSAGES_EACH).as_bytes())?;
        }
        hub.take(2 * MESSAGES_EACH * count, is_empty)?;
        batch.iter_mut().try_for_each(|tenant| tenant.take(MESSAGES_EACH, is_empty))?;
    }
    meter.charge("publish through an import", 3 * MESSAGES_EACH as u64 * size)?;

    server.reload("accounts {", "accounts {\nNEW {users: [{user: new, password: secret}]}")?;
    meter.charge("reload", size)?;
    interrupt::retry(PATIENCE, || Ok(log_in("new").ok()))?.context("the reload added no user")?;
    server.expect_counter("connections", size + 1)?;
    Ok(meter.costs)
}

fn config(size: u64) -> String {
    let tenant = |number| {
        format!(
            "T{number} {{
               users: [{{user: t{number}, password: secret}}]
               exports: [{{stream: events, accounts: [HUB]}}]
               imports: [
                 {{stream: {{account: HUB, subject: news.{number}}}}}
                 {{service: {{account: HUB, subject: ask.{number}}}, to: ask}}
               ]
             }}\n"
        )
    };
    let import = |n| format!("{{stream: {{account: T{n}, subject: events}}, prefix: from.{n}}}\n");
    let tenants: String = (0..size).map(tenant).collect();
    let imports: String = (0..size).map(import).collect();
    format!(
        "accounts {{
           HUB {{
             users: [{{user: hub, password: secret}}]
             exports: [{{stream: news.*}}, {{service: ask.*}}]
             imports: [{imports}]
           }}
           {tenants}
         }}"
    )
}

fn is_empty(message: &Parsed) -> Result<()> {
    ensure!(message.payload.is_empty(), "{message} was not published");
    Ok(())
}
