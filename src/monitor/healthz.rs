//! `/healthz`: the server is healthy when every shard answers.

use serde_json::json;

use super::http::{Request, Response, Status};

/// These narrow the checks on JetStream. Without it they leave the answer as it is, on nats-server
/// too, and probes send them regardless.
const JETSTREAM_SWITCHES: [&str; 4] =
    ["js-enabled", "js-enabled-only", "js-server-only", "js-meta-only"];

pub fn respond(request: &Request, shards_answered: bool) -> Response {
    let switches = JETSTREAM_SWITCHES.iter().try_for_each(|name| switch(request, name).map(drop));
    let details = match switches.and_then(|()| switch(request, "details")) {
        Ok(details) => details,
        Err(reason) => return Response::text(Status::BadRequest, &reason),
    };
    for (parent, child) in [("account", "stream"), ("stream", "consumer")] {
        if request.parameter(child).is_some() && request.parameter(parent).is_none() {
            let reason = format!("{parent:?} must not be empty when checking {child} health");
            return failure(Status::BadRequest, "BAD_REQUEST", &reason, details);
        }
    }
    if shards_answered {
        Response::json(Status::Ok, &json!({ "status": "ok" }))
    } else {
        unavailable(details)
    }
}

pub fn unavailable(details: bool) -> Response {
    failure(Status::Unavailable, "CONNECTION", "a shard did not answer in time", details)
}

fn failure(status: Status, kind: &str, reason: &str, details: bool) -> Response {
    let body = if details {
        json!({ "status": "error", "errors": [{ "type": kind, "error": reason }] })
    } else {
        json!({ "status": "error", "error": reason })
    };
    Response::json(status, &body)
}

fn switch(request: &Request, name: &str) -> Result<bool, String> {
    match request.parameter(name).as_deref() {
        Some("1" | "t" | "T" | "true" | "True" | "TRUE") => Ok(true),
        Some("0" | "f" | "F" | "false" | "False" | "FALSE") | None => Ok(false),
        Some(value) => Err(format!("Error decoding boolean for '{name}': {value:?}")),
    }
}
