//! Which of the monitor's pages answers which request.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::reply::{Answer, Refusal};
use super::statsz;
use crate::monitor::{AccstatzOptions, Failure, Observer};
use crate::system::{AccountPage, Page};

/// A request's options are a few short fields. Parsed, a longer one could take many times its size.
const BODY_BYTES_MAX: usize = 256 << 10;
const NO_PROFILES: &str =
    "midge is not written in Go, and has no Go profiles: see /shardz and /metrics, or use perf";
const NO_EXPVARS: &str = "midge is not written in Go, and has no expvar data: see VARZ";

/// A request's payload: the options of its page, and the filter for servers.
pub struct Body(Value);

impl Body {
    /// As Go reads it: a key's case does not count, and `null` is as good as nothing.
    pub fn parse(payload: &[u8]) -> Result<Self, Refusal> {
        let fields: Option<Map<String, Value>> = match payload.len() {
            0 => None,
            1..=BODY_BYTES_MAX => serde_json::from_slice(payload)?,
            size => {
                let why = format!("a request may have {BODY_BYTES_MAX} bytes, and not {size}");
                return Err(Refusal::Malformed(why));
            }
        };
        let fields = fields.into_iter().flatten().filter(|(_, value)| !value.is_null());
        Ok(Self(fields.map(|(key, value)| (key.to_ascii_lowercase(), value)).collect()))
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        Ok(T::deserialize(&self.0)?)
    }
}

pub fn of_server(
    page: Page,
    body: &Body,
    observer: &Observer,
    active_servers: usize,
) -> Result<Answer, Refusal> {
    Ok(match page {
        Page::Idz => unreachable!("it has no envelope"),
        Page::Statsz => Answer::Stats(statsz::gather(observer, active_servers)?),
        Page::Varz => Answer::Data(observer.varz()?),
        Page::Subsz => Answer::Data(observer.subsz(&body.read()?, None)?),
        Page::Connz => Answer::of(&observer.connz(&body.read()?, None)?),
        Page::Routez => Answer::Data(observer.routez(&body.read()?)?),
        Page::Gatewayz => Answer::Data(observer.gatewayz(&body.read()?)?),
        Page::Leafz => Answer::Data(observer.leafz(&body.read()?, None)?),
        Page::Accountz => Answer::Data(observer.accountz(&body.read()?)?),
        Page::Jsz => Answer::Data(observer.jsz(&body.read()?)?),
        Page::Healthz => Answer::of(&observer.healthz(&body.read()?)),
        Page::Ipqueuesz => Answer::Data(observer.ipqueuesz(&body.read()?)?),
        Page::Raftz => match observer.raftz(&body.read()?) {
            // To have no groups is an error only over HTTP.
            Err(Failure::NotFound(_)) => Answer::of(&json!({})),
            groups => Answer::Data(groups?),
        },
        // Tools look for this error here, and not in the envelope.
        Page::Profilez => Answer::of(&json!({"profile": null, "error": NO_PROFILES})),
        Page::Expvarz => return Err(Refusal::Failed(NO_EXPVARS.into())),
    })
}

/// Nothing in the body can show another account.
pub fn of_account(
    name: &str,
    page: AccountPage,
    mut body: Body,
    observer: &Observer,
) -> Result<Answer, Refusal> {
    Ok(match page {
        AccountPage::Subsz => {
            body.0["subscriptions"] = true.into();
            Answer::Data(observer.subsz(&body.read()?, Some(name))?)
        }
        AccountPage::Connz => Answer::of(&observer.connz(&body.read()?, Some(name))?),
        AccountPage::Leafz => Answer::Data(observer.leafz(&body.read()?, Some(name))?),
        AccountPage::Jsz => Answer::Data(observer.jsz_account(&body.read()?, name)?),
        AccountPage::Info => Answer::Data(observer.account_info(name)?),
        AccountPage::Statz => account_figures(Some(name), &body, observer)?,
    })
}

/// A server on which none of the accounts is in use stays silent, unless those are asked for too.
pub fn account_figures(
    scope: Option<&str>,
    body: &Body,
    observer: &Observer,
) -> Result<Answer, Refusal> {
    let options: AccstatzOptions = body.read()?;
    let page = observer.accstatz(&options, scope)?;
    if page.account_statz.is_empty() && !options.include_unused {
        return Err(Refusal::Silence);
    }
    Ok(Answer::of(&page))
}
