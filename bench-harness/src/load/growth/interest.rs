//! Subscriptions and connections.

use anyhow::{Result, ensure};

use super::{Cost, Meter, scattered};
use crate::client::{Connection, Parsed};
use crate::load::Trial;

/// Of each size, so that only what they are matched against differs.
const PUBLISHES: u64 = 50_000;

/// The wildcard moves, so that a publish follows several branches.
pub fn wildcard(number: u64) -> String {
    match number % 4 {
        0 => format!("bench.{number}.>"),
        1 => format!("bench.{number}.*.b"),
        2 => format!("*.{number}.a.*"),
        _ => format!("*.{number}.*.>"),
    }
}

/// `interest` gives a pattern, and perhaps a queue, that matches `bench.NUMBER.a.b`.
pub fn subscriptions(trial: &Trial, size: u64, interest: fn(u64) -> String) -> Result<Vec<Cost>> {
    let mut client = trial.connect()?;
    let mut meter = Meter::start(trial.cluster)?;
    let subscribe = || (0..size).map(|number| format!("SUB {} {number}\r\n", interest(number)));
    client.send_all(subscribe())?;
    meter.charge("subscribe", size)?;
    meter.weigh(size)?;

    let numbers: Vec<_> = scattered(size).collect();
    let targets = numbers.iter().cycle().take(PUBLISHES as usize);
    client.exchange(targets.map(|number| format!("PUB bench.{number}.a.b 0\r\n\r\n")), is_bench)?;
    meter.charge("publish", PUBLISHES)?;

    client.send_all(numbers.iter().map(|number| format!("UNSUB {number}\r\n")))?;
    meter.charge("unsubscribe", size)?;

    client.send_all(subscribe())?;
    meter.lap()?;
    drop(client);
    meter.charge("disconnect", size)?;
    trial.server.expect_counter("connections", 0)?;
    Ok(meter.costs)
}

/// Each has an inbox of its own, and shares a subject with all the others.
pub fn connections(trial: &Trial, size: u64) -> Result<Vec<Cost>> {
    let mut meter = Meter::start(trial.cluster)?;
    let connect = |number| {
        let mut client = trial.connect()?;
        client.subscribe([format!("bench.{number}.* 1"), "bench.all 2".into()])?;
        Ok(client)
    };
    let mut clients = (0..size).map(connect).collect::<Result<Vec<Connection>>>()?;
    meter.charge("connect and subscribe", size)?;
    meter.weigh(size)?;

    for (batch, first) in clients.chunks_mut(100).zip((0..).step_by(100)) {
        for (client, number) in batch.iter_mut().zip(first..) {
            client.send(format!("PUB bench.{number}.a 0\r\n\r\n").as_bytes())?;
        }
        batch.iter_mut().try_for_each(|client| client.take(1, is_bench))?;
    }
    meter.charge("publish", size)?;

    clients[0].send(b"PUB bench.all 0\r\n\r\n")?;
    clients.iter_mut().try_for_each(|client| client.take(1, is_bench))?;
    meter.charge("publish to all", size)?;

    drop(clients);
    meter.charge("disconnect", size)?;
    trial.server.expect_counter("connections", 0)?;
    Ok(meter.costs)
}

fn is_bench(message: &Parsed) -> Result<()> {
    ensure!(message.control.starts_with(b"MSG bench."), "{message} was not published");
    Ok(())
}
