//! Decides which requests are measured: by chance, or as their tracing headers ask.

use std::collections::BTreeMap;

use crate::accounts::spec::Sampling;
use crate::protocol::{Message, headers};

/// The headers that asked for a measurement, under their canonical names.
pub type Trace = BTreeMap<String, Vec<String>>;

const B3_NAMES: [&str; 4] = ["X-B3-Sampled", "X-B3-Traceid", "X-B3-Spanid", "X-B3-Parentspanid"];

/// `None` if the request is not to be measured. Headers can ask for one that chance passed over.
pub fn sample(sampling: Sampling, request: &Message, random: &mut fastrand::Rng) -> Option<Trace> {
    if matches!(sampling, Sampling::Percent(percent) if random.u8(..100) < percent) {
        return Some(Trace::new());
    }
    let first = |wanted: &str| {
        let mut fields = headers::fields(request);
        let (_, value) = fields.find(|(name, _)| name.eq_ignore_ascii_case(wanted.as_bytes()))?;
        str::from_utf8(value).ok()
    };
    let (is_asked, belongs): (bool, fn(&str) -> bool) = if let Some(id) = first("Uber-Trace-Id") {
        (has_sampled_flag(id, ':'), |name| name == "Uber-Trace-Id" || name.starts_with("Uberctx-"))
    } else if let Some(sampled @ ("0" | "1")) = first("X-B3-Sampled") {
        (sampled == "1", |name| B3_NAMES.contains(&name))
    } else if first("X-B3-TraceId").is_some() {
        (true, |name| B3_NAMES.contains(&name))
    } else if let Some(b3) = first("B3") {
        (b3 != "0" && b3.split('-').nth(2) != Some("0"), |name| name == "B3")
    } else {
        let parent = first("Traceparent")?;
        (has_sampled_flag(parent, '-'), |name| matches!(name, "Traceparent" | "Tracestate"))
    };
    is_asked.then(|| {
        let mut trace = Trace::new();
        let fields = headers::fields(request).map(|(name, value)| (canonical(name), value));
        for (name, value) in fields.filter(|(name, _)| belongs(name)) {
            trace.entry(name).or_default().push(String::from_utf8_lossy(value).into_owned());
        }
        trace
    })
}

/// Jaeger and W3C both end four fields with flags in hex, whose lowest bit says "sampled".
fn has_sampled_flag(value: &str, separator: char) -> bool {
    let mut fields = value.split(separator);
    let flags = fields.nth(3).and_then(|flags| u8::from_str_radix(flags, 16).ok());
    flags.is_some_and(|flags| flags & 1 == 1) && fields.next().is_none()
}

/// A capital at the start of each word, and none elsewhere.
fn canonical(name: &[u8]) -> String {
    let mut name = name.to_ascii_lowercase();
    for word in name.split_mut(|&byte| byte == b'-').filter(|word| !word.is_empty()) {
        word[0].make_ascii_uppercase();
    }
    String::from_utf8_lossy(&name).into_owned()
}
