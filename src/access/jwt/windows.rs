//! The times of day at which a user may be connected.

use std::time::SystemTime;

use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use serde::Deserialize;

use super::token::JwtError;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Window {
    start: String,
    end: String,
}

pub struct Schedule {
    /// A window that ends before it starts runs over midnight.
    windows: Vec<(Time, Time)>,
    zone: TimeZone,
}

impl Schedule {
    /// `zone` is an IANA name, or empty for the server's own.
    pub fn new(windows: &[Window], zone: &str) -> Result<Self, JwtError> {
        let time = |text: &str| {
            Time::strptime("%H:%M:%S", text)
                .map_err(|_| JwtError::Invalid("a time window is not given as hh:mm:ss".into()))
        };
        let windows = windows.iter().map(|window| Ok((time(&window.start)?, time(&window.end)?)));
        let zone = match zone {
            "" | "Local" => TimeZone::system(),
            name => TimeZone::get(name)
                .map_err(|_| JwtError::Invalid("this system does not know its time zone".into()))?,
        };
        Ok(Self { windows: windows.collect::<Result<_, JwtError>>()?, zone })
    }

    /// When the last of the windows that are open now will close. `None` if none is open.
    pub fn open_until(&self, now: SystemTime) -> Option<SystemTime> {
        let now = Timestamp::try_from(now).ok()?;
        let today = self.zone.to_datetime(now).date();
        let at = |day: Date, time| self.zone.to_timestamp(day.to_datetime(time)).ok();
        let close = |day: Date, (start, end): (Time, Time)| {
            let close = at(if end < start { day.tomorrow().ok()? } else { day }, end)?;
            (at(day, start)?..close).contains(&now).then_some(close)
        };
        let days = [today.yesterday().ok()?, today];
        let closes = self.windows.iter().flat_map(|&window| days.map(|day| close(day, window)));
        closes.flatten().max()?.try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn instant(text: &str) -> SystemTime {
        format!("2030-03-{text}:00Z").parse::<Timestamp>().unwrap().try_into().unwrap()
    }

    #[test]
    fn stays_open_until_the_latest_close() {
        let office = &[("9:00:00", "17:00:00")][..];
        let night = &[("22:00:00", "06:00:00")][..];
        for (windows, zone, now, close) in [
            (office, "UTC", "05T08:59", None),
            (office, "UTC", "05T09:00", Some("05T17:00")),
            (office, "UTC", "05T17:00", None),
            (office, "Asia/Tokyo", "05T01:00", Some("05T08:00")),
            (office, "Asia/Tokyo", "05T09:00", None),
            (night, "UTC", "05T23:00", Some("06T06:00")),
            (night, "UTC", "05T05:00", Some("05T06:00")),
            (night, "UTC", "05T12:00", None),
            // The clocks go forward in this night.
            (night, "Europe/Berlin", "30T22:00", Some("31T04:00")),
            (&[office[0], ("10:00:00", "19:00:00")], "UTC", "05T11:00", Some("05T19:00")),
            (&[("10:00:00", "10:00:00")], "UTC", "05T10:00", None),
        ] {
            let window =
                |&(start, end): &(&str, &str)| Window { start: start.into(), end: end.into() };
            let schedule =
                Schedule::new(&Vec::from_iter(windows.iter().map(window)), zone).unwrap();
            assert_eq!(schedule.open_until(instant(now)), close.map(instant), "{windows:?} {now}");
        }
    }
}
