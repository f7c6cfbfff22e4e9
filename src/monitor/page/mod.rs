//! The live page: its files, which are embedded, and the frames that its script asks for.
//!
//! No name is ever put into HTML. Names travel as JSON, and the script writes them as text.

mod frame;
mod rates;

use std::time::{Duration, Instant};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::http::{Request, Response};
use super::picture::Picture;
use super::{Failure, Observer};
use frame::Frame;
use rates::Rates;

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// Starts the paths that only the page has a use for.
pub const FOLDER: &str = "/page/";
/// Each one's name, type and contents.
const FILES: [(&str, &str, &str); 8] = [
    ("main.js", SCRIPT, include_str!("assets/main.js")),
    ("charts.js", SCRIPT, include_str!("assets/charts.js")),
    ("plot.js", SCRIPT, include_str!("assets/plot.js")),
    ("tables.js", SCRIPT, include_str!("assets/tables.js")),
    ("text.js", SCRIPT, include_str!("assets/text.js")),
    ("warnings.js", SCRIPT, include_str!("assets/warnings.js")),
    ("style.css", "text/css; charset=utf-8", include_str!("assets/style.css")),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

/// Just under the script's interval, so that one viewer always gets a new frame.
const FRESH: Duration = Duration::from_millis(900);
/// A frame also lasts this many times as long as it took to make, which bounds what viewers cost.
const REST_FACTOR: u32 = 10;
/// But an overloaded server, which is slow to make one, is when an operator most wants to look.
const FRESH_MAX: Duration = Duration::from_secs(4);
/// A rate over longer than this says little of the present. A hidden tab asks once a minute.
const SPAN_MAX: Duration = Duration::from_secs(120);

/// The last frame, which all viewers share.
#[derive(Default)]
pub struct Reel {
    last: Option<Shot>,
    rates: Rates,
}

struct Shot {
    taken: Instant,
    cost: Duration,
    fresh_until: Instant,
    json: String,
}

/// Its links are relative, so they hold under any prefix that a proxy adds.
pub fn index<'a>(request: &Request, endpoints: impl Iterator<Item = &'a str>) -> Response {
    // Without its last slash, a browser takes the end of the base path for a file's name.
    let root = match request.path.rsplit('/').next().unwrap_or_default() {
        "" => ".".into(),
        last => format!("./{}", utf8_percent_encode(last, NON_ALPHANUMERIC)),
    };
    let link = |path: &str| format!("<a href=\"{root}{path}\">{path}</a>");
    let links = Vec::from_iter(endpoints.map(link)).join("\n");
    let html =
        include_str!("assets/index.html").replace("{root}", &root).replace("{links}", &links);
    Response::of(Response::HTML, html)
}

/// What lies in [`FOLDER`].
pub fn part(observer: &Observer, request: &Request) -> Result<Response, Failure> {
    let name = request.path.rsplit_once(FOLDER).map_or("", |(_, name)| name);
    if name == "frame" {
        return Ok(Response::of(Response::JSON, observer.reel().frame(observer)?));
    }
    let file = FILES.into_iter().find(|file| file.0 == name);
    let (_, kind, contents) = file.ok_or_else(|| Failure::NotFound("404 page not found".into()))?;
    Ok(Response::of(kind, contents.into()))
}

impl Reel {
    fn frame(&mut self, observer: &Observer) -> Result<String, Failure> {
        let taken = Instant::now();
        if let Some(last) = self.last.as_ref().filter(|last| taken < last.fresh_until) {
            return Ok(last.json.clone());
        }
        // After a failure the rates have no sound start, so the last frame goes first.
        let last = self.last.take();
        let span = last.as_ref().map(|last| taken - last.taken).filter(|&span| span <= SPAN_MAX);
        self.rates.advance(span);

        let mut flows = Vec::new();
        observer.sweep(|shard, slice| shard.clients.list_flows(slice), |it| flows.extend(it))?;
        let picture = Picture::take(observer)?;
        let busiest = frame::busiest_clients(flows, &mut self.rates);
        let (cids, mut reports) = (Vec::from_iter(busiest.iter().map(|it| it.0)), Vec::new());
        observer.sweep(
            move |shard, slice| shard.clients.list_chosen(slice, &cids),
            |found| reports.extend(found),
        )?;
        // One may have left between the two.
        let clients = busiest.into_iter().filter_map(|(cid, throughput)| {
            Some((reports.iter().find(|report| report.cid == cid)?, throughput))
        });

        let frame = Frame::new(&picture, clients, &mut self.rates, span.is_some());
        let json = serde_json::to_string(&frame).expect("every key is a string");
        // The lesser of two, so that one hiccup of a shard does not freeze the page.
        let cost = taken.elapsed();
        let rest = last.map_or(Duration::ZERO, |last| last.cost.min(cost)) * REST_FACTOR;
        self.last = Some(Shot {
            taken,
            cost,
            fresh_until: taken + rest.clamp(FRESH, FRESH_MAX),
            json: json.clone(),
        });
        Ok(json)
    }
}
