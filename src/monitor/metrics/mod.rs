//! `/metrics`, for Prometheus. No label names a client, a subject or an ephemeral consumer.

mod jetstream;
mod links;
mod server;
mod text;

use super::http::{Request, Response};
use super::picture::Picture;
use super::{AccstatzOptions, Failure, Observer, warnings};
use text::{Text, labels};

const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
/// How many accounts, peers, streams, consumers and groups get series of their own.
const DEFAULT_LIMIT: u64 = 1000;

pub fn respond(observer: &Observer, request: &Request) -> Result<Response, Failure> {
    let limit = request.count("limit")?.unwrap_or(DEFAULT_LIMIT);
    let (limit, grace) = (limit as usize, warnings::grace(request)?);
    let picture = Picture::take(observer)?;
    let options = AccstatzOptions { include_unused: true, ..AccstatzOptions::default() };
    let accounts = observer.accstatz(&options, None)?.account_statz;

    let mut text = Text::default();
    server::write(&mut text, &picture);
    server::write_shards(&mut text, &picture);
    server::write_accounts(&mut text, &accounts, limit);
    links::write(&mut text, &picture, limit);
    jetstream::write(&mut text, &picture, limit);

    let counts = warnings::judge(&picture, grace).counts.into_iter();
    let mut kinds = text.table(counts.map(|(kind, count)| (labels([("kind", kind)]), count)));
    kinds.add("midge_warnings", "Warnings in force. /warnz has the details.", |count| *count);
    Ok(Response::of(CONTENT_TYPE, text.finish()))
}
