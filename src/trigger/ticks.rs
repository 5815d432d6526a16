//! When a schedule ticks. That follows from the schedule alone, so a restart never shifts it.

use super::timestamp;
use crate::config::{Millis, Schedule};
use jiff::ZonedDateTime;
use jiff::tz::TimeZone;

/// The whole second that holds `at`, on the schedule's clock.
fn local(schedule: &Schedule, at: Millis) -> Option<ZonedDateTime> {
    let zone = schedule.timezone.as_ref().map_or(TimeZone::UTC, |zone| zone.rules.clone());
    Some(timestamp(at - at % 1_000)?.to_zoned_datetime(zone))
}

fn millis(at: ZonedDateTime) -> Option<Millis> {
    at.timestamp().as_millisecond().try_into().ok()
}

/// The first tick later than `at`.
pub fn next(schedule: &Schedule, at: Millis) -> Option<Millis> {
    match &schedule.cron {
        Some(cron) => millis(cron.parsed.find_next_occurrence(&local(schedule, at)?, false).ok()?),
        None => schedule.every.map(|every| at - at % every.0 + every.0),
    }
}

/// The last tick no later than `at`.
fn latest(schedule: &Schedule, at: Millis) -> Option<Millis> {
    match &schedule.cron {
        Some(cron) => {
            millis(cron.parsed.find_previous_occurrence(&local(schedule, at)?, true).ok()?)
        }
        None => schedule.every.map(|every| at - at % every.0),
    }
}

/// The ticks later than `after` and no later than `until`, newest first.
pub fn between(schedule: &Schedule, after: Millis, until: Millis) -> impl Iterator<Item = Millis> {
    let earlier = |&tick: &Millis| latest(schedule, tick.checked_sub(1)?);
    std::iter::successors(latest(schedule, until), earlier).take_while(move |&tick| tick > after)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trigger::date_time;
    use serde_json::{Value, json};

    /// From `first` on, and before `end`. Counting back must find the same ones.
    fn ticks(schedule: Value, first: &str, end: &str) -> Vec<String> {
        let schedule: Schedule = serde_json::from_value(schedule).unwrap();
        let [after, until] = [first, end]
            .map(|at| at.parse::<jiff::Timestamp>().unwrap().as_millisecond() as Millis - 1);
        let all = std::iter::successors(next(&schedule, after), |&at| next(&schedule, at));
        let all: Vec<_> = all.take_while(|&at| at <= until).collect();
        assert!(between(&schedule, after, until).eq(all.iter().rev().copied()));
        all.into_iter().map(date_time).collect()
    }

    fn in_new_york(cron: &str) -> Value {
        json!({"cron": cron, "timezone": "America/New_York"})
    }

    #[test]
    fn a_daily_time_that_the_spring_change_skips_fires_once() {
        let day = ticks(in_new_york("30 2 * * *"), "2026-03-08T00:00-05", "2026-03-09T00:00-04");
        assert_eq!(day, ["2026-03-08T07:00:00Z"]);
    }

    #[test]
    fn a_daily_time_that_the_autumn_change_repeats_fires_once() {
        let day = |cron| ticks(in_new_york(cron), "2026-11-01T00:00-04", "2026-11-02T00:00-05");
        assert_eq!(day("30 1 * * *"), ["2026-11-01T05:30:00Z"]);
        assert_eq!(day("30 1,13 * * *").len(), 2);
    }

    #[test]
    fn every_minute_of_a_long_or_a_short_day_has_its_tick() {
        for schedule in [in_new_york("* * * * *"), json!({"every": "1m"})] {
            let long = ticks(schedule.clone(), "2026-11-01T00:00-04", "2026-11-02T00:00-05");
            let short = ticks(schedule, "2026-03-08T00:00-05", "2026-03-09T00:00-04");
            assert_eq!((long.len(), short.len()), (1_500, 1_380));
        }
    }

    #[test]
    fn weekdays_count_from_monday_and_the_clock_is_utc() {
        let days = ticks(json!({"cron": "0 8 * * 1-5"}), "2026-10-30T00:00Z", "2026-11-03T00:00Z");
        assert_eq!(days, ["2026-10-30T08:00:00Z", "2026-11-02T08:00:00Z"]);
    }
}
