//! The pages about links to other servers, under nats-server's names.

pub mod gatewayz;
pub mod leafz;
pub mod routez;
pub mod settings;

use std::net::IpAddr;

use jiff::Timestamp;
use serde::Serialize;

use super::http::{Request, Response, Status};
use super::varz::uptime;
use super::{Current, Site};
use crate::links::exchange::Inquiry;
use crate::links::report::LinkReport;
use crate::links::spec::Kind;
use crate::options::format_duration;

/// One request for one of these pages.
pub struct Visit<'a> {
    pub request: &'a Request<'a>,
    pub current: &'a Current,
    pub site: &'a Site,
    pub now: Timestamp,
}

pub enum Failure {
    BadParameter(String),
    /// A shard did not answer.
    Unavailable,
}

/// How much to say of what a peer subscribes to.
#[derive(Clone, Copy, PartialEq)]
enum Listing {
    Count,
    Subjects,
    Detail,
}

/// An account, a pattern and a queue.
type Subscription = (String, String, Option<String>);

/// What every page says of a connection.
#[derive(Serialize)]
struct Connection {
    ip: IpAddr,
    port: u16,
    rtt: String,
    in_msgs: u64,
    out_msgs: u64,
    in_bytes: u64,
    out_bytes: u64,
    subscriptions: usize,
    shard: usize,
}

#[derive(Serialize)]
struct Times {
    start: String,
    last_activity: String,
    uptime: String,
    idle: String,
}

#[derive(Default, Serialize)]
struct Subscriptions<'a> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    subscriptions_list: Vec<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    subscriptions_list_detail: Vec<Detail<'a>>,
}

#[derive(Serialize)]
struct Detail<'a> {
    account: &'a str,
    subject: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    qgroup: Option<&'a str>,
    cid: u64,
}

impl Visit<'_> {
    /// `None` if a shard did not answer.
    pub fn answer(&self, page: fn(&Visit) -> Result<Response, Failure>) -> Option<Response> {
        match page(self) {
            Ok(response) => Some(response),
            Err(Failure::BadParameter(reason)) => Some(Response::text(Status::BadRequest, &reason)),
            Err(Failure::Unavailable) => None,
        }
    }

    fn links(&self, kind: Kind, with_subscriptions: bool) -> Result<Vec<LinkReport>, Failure> {
        let survey = (self.site.inquire)(Inquiry { kind: Some(kind), with_subscriptions });
        Ok(survey.ok_or(Failure::Unavailable)?.links)
    }

    fn switch(&self, name: &str) -> Result<bool, Failure> {
        self.request.switch(name).map_err(Failure::BadParameter)
    }

    fn listing(&self) -> Result<Listing, Failure> {
        if self.request.parameter("subs").is_some_and(|it| it.eq_ignore_ascii_case("detail")) {
            return Ok(Listing::Detail);
        }
        Ok(if self.switch("subs")? { Listing::Subjects } else { Listing::Count })
    }
}

impl Connection {
    fn of(link: &LinkReport) -> Self {
        Self {
            ip: link.address.ip(),
            port: link.address.port(),
            rtt: match link.round_trip.is_zero() {
                true => "0s".into(),
                false => format_duration(link.round_trip),
            },
            in_msgs: link.inbound.msgs,
            out_msgs: link.outbound.msgs,
            in_bytes: link.inbound.bytes,
            out_bytes: link.outbound.bytes,
            subscriptions: link.subscription_count,
            shard: link.shard,
        }
    }
}

impl Times {
    fn of(link: &LinkReport, now: Timestamp) -> Self {
        let last_activity = now.checked_sub(link.idle).unwrap_or(now).max(link.started);
        Self {
            start: link.started.to_string(),
            last_activity: last_activity.to_string(),
            uptime: uptime(now.duration_since(link.started).try_into().unwrap_or_default()),
            idle: uptime(link.idle),
        }
    }
}

impl<'a> Subscriptions<'a> {
    fn list(listing: Listing, cid: u64, all: impl IntoIterator<Item = &'a Subscription>) -> Self {
        let mut lists = Self::default();
        for (account, subject, queue) in all {
            let detail = Detail { account, subject, qgroup: queue.as_deref(), cid };
            match listing {
                Listing::Count => break,
                Listing::Subjects => lists.subscriptions_list.push(subject),
                Listing::Detail => lists.subscriptions_list_detail.push(detail),
            }
        }
        lists
    }
}

/// What Go's `omitempty` leaves out.
fn is_zero<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
