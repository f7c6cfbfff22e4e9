//! When a schedule fires, as its `Nats-Schedule` and `Nats-Schedule-Time-Zone` say.

use std::sync::LazyLock;
use std::time::Duration;

use croner::parser::{CronParser, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone, TimeZoneDatabase};
use midge_storage::Time;

use crate::jetstream::stream::error::StreamError::{self, ScheduleInvalid, ScheduleZoneInvalid};
use crate::protocol::parse_duration;

const SECOND: i64 = 1_000_000_000;
/// A cron pattern that matches nothing in so many years is taken to match nothing.
const YEARS_AHEAD_MAX: i16 = 5;
/// It is read again at every firing. This lets every field list all of its values.
const PATTERN_LEN_MAX: usize = 1024;

/// Not the host's, so that no shard waits for a file, and every leader has the same rules.
static ZONES: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);
/// The exception: it is the host's, and is read once.
static LOCAL: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);

pub enum Timing {
    At(Time),
    Every(Duration),
    /// Its six fields.
    Cron(String, TimeZone),
}

impl Timing {
    pub fn parse(pattern: &[u8], zone: Option<&[u8]>) -> Result<Self, StreamError> {
        let zone = zone.map(|name| find_zone(name).ok_or(ScheduleZoneInvalid)).transpose()?;
        let pattern = str::from_utf8(pattern).ok().filter(|it| it.len() <= PATTERN_LEN_MAX);
        let pattern = pattern.ok_or(ScheduleInvalid)?;
        let timing = if let Some(moment) = pattern.strip_prefix("@at ") {
            parse_moment(moment).filter(|_| zone.is_none()).map(Self::At)
        } else if let Some(interval) = pattern.strip_prefix("@every ") {
            let interval = parse_duration(interval).ok().filter(|it| it.as_secs() > 0);
            interval.filter(|_| zone.is_none()).map(Self::Every)
        } else {
            let fields = match pattern {
                "@yearly" | "@annually" => "0 0 0 1 1 *",
                "@monthly" => "0 0 0 1 * *",
                "@weekly" => "0 0 0 * * 0",
                "@daily" | "@midnight" => "0 0 0 * * *",
                "@hourly" => "0 0 * * * *",
                fields => fields,
            };
            let is_whole = fields.split_whitespace().count() == 6;
            is_whole.then(|| Self::Cron(fields.replace('?', "*"), zone.unwrap_or(TimeZone::UTC)))
        };
        timing.ok_or(ScheduleInvalid)
    }

    /// When it first fires, if it is stored at `time`. `None` if it never would.
    pub fn first(&self, time: Time, now: Time) -> Option<Time> {
        match self {
            Self::At(due) => Some(*due),
            _ => self.next(time, now),
        }
    }

    /// When it fires after the time that was due at `last`. What is past by `now` is skipped.
    pub fn next(&self, last: Time, now: Time) -> Option<Time> {
        match self {
            Self::At(_) => None,
            Self::Every(interval) => {
                let after = |time: Time| {
                    let seconds = time.0.saturating_add(SECOND / 2).div_euclid(SECOND);
                    Time(seconds.saturating_mul(SECOND)).after(*interval)
                };
                Some(after(last)).filter(|next| *next >= now).or(Some(after(now)))
            }
            Self::Cron(fields, zone) => {
                let from = Timestamp::from_second(last.max(now).0.div_euclid(SECOND)).ok()?;
                let from = from.to_zoned_datetime(zone.clone());
                let years = format!("{}-{}", from.year(), from.year() + YEARS_AHEAD_MAX);
                let parser = CronParser::builder().seconds(Seconds::Required).year(Year::Required);
                let cron = parser.sloppy_ranges(true).build().parse(&format!("{fields} {years}"));
                let next = cron.ok()?.find_next_occurrence(&from, false).ok()?;
                Some(time_of(next.timestamp()))
            }
        }
    }

    /// In RFC 3339, and in its own zone.
    pub fn show(&self, time: Time) -> String {
        let moment = Timestamp::from_nanosecond(time.0.into()).expect("it takes any 64 bits");
        match self {
            Self::Cron(_, zone) if zone.to_offset(moment) != Offset::UTC => {
                moment.display_with_offset(zone.to_offset(moment)).to_string()
            }
            _ => moment.to_string(),
        }
    }
}

fn find_zone(name: &[u8]) -> Option<TimeZone> {
    match str::from_utf8(name).ok()? {
        "Local" => Some(LOCAL.clone()),
        name => ZONES.get(name).ok().filter(|zone| zone.iana_name() == Some(name)),
    }
}

/// Takes only RFC 3339, of all the forms that jiff reads.
fn parse_moment(text: &str) -> Option<Time> {
    let (bytes, end) = (text.as_bytes(), text.len().checked_sub(6)?);
    let has_offset = text.ends_with('Z') || matches!(bytes[end..], [b'+' | b'-', _, _, b':', _, _]);
    let has_seconds = matches!(bytes.get(10..17), Some([b'T', _, _, b':', _, _, b':']));
    text.parse().ok().filter(|_| has_offset && has_seconds).map(time_of)
}

fn time_of(moment: Timestamp) -> Time {
    Time(moment.as_nanosecond().clamp(0, i64::MAX.into()) as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first three times, for one that is stored at `from` and is never late.
    fn times(pattern: &str, zone: Option<&str>, from: &str) -> Option<String> {
        let timing = Timing::parse(pattern.as_bytes(), zone.map(str::as_bytes)).ok()?;
        let from = parse_moment(from).unwrap();
        let first = Some(timing.first(from, from)?);
        let times = std::iter::successors(first, |&last| timing.next(last, last)).take(3);
        Some(times.map(|time| timing.show(time)[5..].to_owned()).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn each_pattern_gives_its_times() {
        for (pattern, expected) in [
            ("@at 2009-11-10T23:00:00.5+01:00", "11-10T22:00:00.5Z"),
            ("@every 90s", "01-30T10:01:31Z 01-30T10:03:01Z 01-30T10:04:31Z"),
            ("* * * * * *", "01-30T10:00:01Z 01-30T10:00:02Z 01-30T10:00:03Z"),
            ("@hourly", "01-30T11:00:00Z 01-30T12:00:00Z 01-30T13:00:00Z"),
            ("@weekly", "02-01T00:00:00Z 02-08T00:00:00Z 02-15T00:00:00Z"),
            ("@monthly", "02-01T00:00:00Z 03-01T00:00:00Z 04-01T00:00:00Z"),
            ("5/25 ? * ? * *", "01-30T10:00:05Z 01-30T10:00:30Z 01-30T10:00:55Z"),
            ("0 30 4 1,15 * fri", "02-01T04:30:00Z 02-06T04:30:00Z 02-13T04:30:00Z"),
            ("0 0 8-11/3 31 Jan-MAR *", "01-31T08:00:00Z 01-31T11:00:00Z 03-31T08:00:00Z"),
        ] {
            let times = times(pattern, None, "2026-01-30T10:00:00.6Z");
            assert_eq!(times.as_deref(), Some(expected), "{pattern}");
        }
    }

    #[test]
    fn a_daily_time_comes_once_on_the_days_that_clocks_change() {
        let daily = |from| times("0 30 2 * * *", Some("Europe/Amsterdam"), from).unwrap();
        assert_eq!(
            daily("2026-03-28T00:00:00Z"),
            "03-28T02:30:00+01:00 03-29T03:00:00+02:00 03-30T02:30:00+02:00"
        );
        assert_eq!(
            daily("2026-10-24T00:00:00Z"),
            "10-24T02:30:00+02:00 10-25T02:30:00+02:00 10-26T02:30:00+01:00"
        );
    }

    #[test]
    fn times_that_were_missed_are_not_made_up_for() {
        for pattern in ["@every 1m", "0 * * * * *"] {
            let timing = Timing::parse(pattern.as_bytes(), None).unwrap();
            assert_eq!(timing.next(Time(0), Time(3600 * SECOND)), Some(Time(3660 * SECOND)));
        }
    }

    /// A backup can give a message any time.
    #[test]
    fn one_that_was_stored_at_the_earliest_time_fires_from_now() {
        let timing = Timing::parse(b"@every 1m", None).unwrap();
        assert_eq!(timing.first(Time(i64::MIN), Time(3600 * SECOND)), Some(Time(3660 * SECOND)));
    }

    #[test]
    fn a_long_pattern_is_refused() {
        let with = |seconds| format!("{}1 * * * * *", "1,".repeat(seconds));
        assert!(Timing::parse(with(500).as_bytes(), None).is_ok());
        assert!(Timing::parse(with(512).as_bytes(), None).is_err());
    }

    #[test]
    fn no_pattern_panics() {
        let parts =
            ["*", "?", "/", "-", ",", "0", "1", "7", "31", "65536", "L", "W", "#", "sun", "é"];
        let mut random = fastrand::Rng::with_seed(1);
        let timings = (0..3000).filter_map(|_| {
            let mut fields = ["0", "0", "0", "*", "*", "*"].map(String::from);
            let length = random.usize(1..5);
            let odd = (0..length).map(|_| parts[random.usize(..parts.len())]).collect();
            fields[random.usize(..6)] = odd;
            times(&fields.join(" "), None, "2026-01-30T10:00:00Z")
        });
        assert!(timings.count() > 100);
    }
}
