//! Which page answers which path.

use serde::Serialize;

use super::http::{Request, Response, Status};
use super::{
    AccountzOptions, AccstatzOptions, ConnzOptions, Failure, GatewayzOptions, IpqueueszOptions,
    JszOptions, LeafzOptions, Observer, RaftzOptions, RoutezOptions, SubszOptions, healthz,
    metrics, page, warnings,
};
use crate::transport::tls::Handshake;
use crate::transport::tls::ocsp::Role;

type Page = fn(&Observer, &Request) -> Result<Response, Failure>;

const PAGES: &[(&str, Page)] = &[
    ("/", index),
    ("/healthz", healthz::respond),
    ("/varz", |server, _| json(server.varz())),
    ("/connz", |server, query| json(server.connz(&ConnzOptions::read(query)?, None))),
    ("/subsz", subsz),
    ("/accountz", |server, query| {
        json(server.accountz(&AccountzOptions { account: query.text("acc") }))
    }),
    ("/accstatz", |server, query| json(server.accstatz(&AccstatzOptions::read(query)?, None))),
    ("/jsz", |server, query| json(server.jsz(&JszOptions::read(query)?))),
    ("/raftz", |server, query| json(server.raftz(&RaftzOptions::read(query)))),
    ("/routez", |server, query| json(server.routez(&RoutezOptions::read(query)?))),
    ("/leafz", |server, query| json(server.leafz(&LeafzOptions::read(query)?, None))),
    ("/gatewayz", |server, query| json(server.gatewayz(&GatewayzOptions::read(query)?))),
    ("/ipqueuesz", |server, query| json(server.ipqueuesz(&IpqueueszOptions::read(query)?))),
    ("/shardz", |server, _| json(server.shardz())),
    ("/warnz", warnings::respond),
    ("/metrics", metrics::respond),
    (page::FOLDER, page::part),
];

/// Each with the path that it stands for.
const ALIASES: [(&str, &str); 2] = [("", "/"), ("/subscriptionsz", "/subsz")];

/// For a new connection, if the port serves HTTPS.
pub fn handshake(server: &Observer) -> Option<Handshake> {
    let current = server.current();
    let options = &current.policy.options;
    let mut handshake =
        Handshake::accept_anyone(options.tls.as_ref().filter(|_| options.monitor_tls)?);
    // For our staples. It asks nothing of the client.
    handshake.heed(&current.ocsp, Role::Client);
    Some(handshake)
}

pub fn respond(server: &Observer, request: &Request) -> Response {
    let path = request.path.strip_prefix(&server.current().policy.options.http_base_path);
    let alias = ALIASES.into_iter().find(|&(alias, _)| path == Some(alias));
    let path = alias.map(|(_, path)| path).or(path);
    let path = path.map(|path| if path.starts_with(page::FOLDER) { page::FOLDER } else { path });
    let Some(&(path, page)) = PAGES.iter().find(|&&(known, _)| path == Some(known)) else {
        return Response::text(Status::NotFound, "404 page not found");
    };
    *server.requests().entry(path).or_default() += 1;
    let response = page(server, request).unwrap_or_else(|failure| match failure {
        Failure::Unavailable => healthz::unavailable(),
        Failure::NotFound(reason) => Response::text(Status::NotFound, &reason),
        _ => Response::text(Status::BadRequest, &failure.to_string()),
    });
    match request.parameter("callback") {
        Some(callback) => response.padded(&callback),
        None => response,
    }
}

fn json(page: Result<impl Serialize, Failure>) -> Result<Response, Failure> {
    page.map(|page| Response::indented_json(&page))
}

fn subsz(server: &Observer, query: &Request) -> Result<Response, Failure> {
    json(server.subsz(&SubszOptions::read(query)?, None))
}

fn index(_: &Observer, request: &Request) -> Result<Response, Failure> {
    let paths = PAGES.iter().map(|&(path, _)| path);
    Ok(page::index(request, paths.filter(|path| !path.ends_with('/'))))
}
