//! Which page answers which path.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Instant;

use jiff::Timestamp;

use super::http::{Request, Response, Status};
use super::links::{Visit, gatewayz, leafz, routez};
use super::usage::Meter;
use super::varz::{self, Process};
use super::{ShardReport, Site, healthz, jsz, raftz, shardz};
use crate::identity::{MIDGE_VERSION, NATS_VERSION};
use crate::jetstream::report::{Depth, Query, Report};
use crate::links::exchange::{Inquiry, View};
use crate::transport::tls::Handshake;

/// The shards' reports, taken when first needed.
pub type Survey = OnceCell<Option<Vec<ShardReport>>>;

pub struct Routes {
    site: Site,
    address: SocketAddr,
    start: Timestamp,
    started: Instant,
    meter: Meter,
    requests: BTreeMap<&'static str, u64>,
}

#[derive(Clone, Copy)]
enum Page {
    Index,
    Healthz,
    Varz,
    Jsz,
    Raftz,
    Routez,
    Leafz,
    Gatewayz,
    Shardz,
}

const PAGES: [(&str, Page); 9] = [
    ("/", Page::Index),
    ("/healthz", Page::Healthz),
    ("/varz", Page::Varz),
    ("/jsz", Page::Jsz),
    ("/raftz", Page::Raftz),
    ("/routez", Page::Routez),
    ("/leafz", Page::Leafz),
    ("/gatewayz", Page::Gatewayz),
    ("/shardz", Page::Shardz),
];

impl Routes {
    pub fn new(site: Site, address: SocketAddr) -> Self {
        let (start, started) = (Timestamp::now(), Instant::now());
        Self { site, address, start, started, meter: Meter::new(), requests: BTreeMap::new() }
    }

    /// For a new connection, if the port serves HTTPS.
    pub fn handshake(&self) -> Option<Handshake> {
        let options = &(self.site.current)().policy.options;
        options.tls.as_ref().filter(|_| options.monitor_tls).map(Handshake::accept_anyone)
    }

    pub fn respond(&mut self, request: &Request, now: Timestamp, survey: &Survey) -> Response {
        let current = (self.site.current)();
        let base = current.policy.options.http_base_path.as_str();
        let path = request.path.strip_prefix(base).map(|path| match path {
            "" => "/",
            path => path,
        });
        let Some((path, page)) = PAGES.into_iter().find(|&(known, _)| path == Some(known)) else {
            return Response::text(Status::NotFound, "404 page not found");
        };
        *self.requests.entry(path).or_default() += 1;

        let shards = || survey.get_or_init(&self.site.survey).as_deref();
        let jetstream = |depth| match current.policy.options.jetstream {
            Some(_) => (self.site.inspect)(Query { depth, ..Query::default() }),
            None => Some(Report::default()),
        };
        let view = || match current.policy.options.links.cluster {
            Some(_) => (self.site.inquire)(Inquiry::default()).map(|survey| survey.view),
            None => Some(View::default()),
        };
        let visit = Visit { request, current: &current, site: &self.site, now };
        let response = match page {
            Page::Index => Some(index(base)),
            Page::Healthz => {
                Some(healthz::respond(request, &current.policy, &self.site, shards().is_some()))
            }
            Page::Jsz => jsz::respond(request, &current, now, &self.site),
            Page::Raftz => raftz::respond(request, &current.policy, &self.site),
            Page::Routez => visit.answer(routez::respond),
            Page::Leafz => visit.answer(leafz::respond),
            Page::Gatewayz => visit.answer(gatewayz::respond),
            Page::Shardz => shards().and_then(|shards| {
                Some(shardz::respond(&current, now, shards, &jetstream(Depth::Names)?.streams))
            }),
            Page::Varz => shards().and_then(|shards| {
                let report = jetstream(Depth::Totals)?;
                let process = Process {
                    monitor: self.address,
                    link_ports: self.site.link_ports,
                    start: self.start,
                    now,
                    uptime: self.started.elapsed(),
                    usage: self.meter.read(),
                    requests: &self.requests,
                };
                Some(varz::respond(&current, &process, shards, &report, &view()?))
            }),
        };
        response.unwrap_or_else(|| healthz::unavailable(false))
    }
}

fn index(base: &str) -> Response {
    let base = base.split('/').map(|segment| {
        percent_encoding::utf8_percent_encode(segment, percent_encoding::NON_ALPHANUMERIC)
            .to_string()
    });
    let base = base.collect::<Vec<_>>().join("/");
    let links: String = PAGES[1..]
        .iter()
        .map(|(path, _)| format!("<li><a href=\"{base}{path}\">{path}</a></li>\n"))
        .collect();
    Response::html(format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<title>midge</title>\n\
         <h1>midge {MIDGE_VERSION}</h1>\n<p>NATS {NATS_VERSION}</p>\n<ul>\n{links}</ul>\n</html>\n"
    ))
}
