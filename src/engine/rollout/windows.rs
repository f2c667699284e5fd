//! Maintenance windows, by the wall clock: an hour that it skips is shut, and one that it repeats is open twice.

use jiff::civil::Date;
use jiff::{Timestamp, ToSpan};

use crate::plan::Window;

/// Why no node may start now, if that is so.
pub fn shut(windows: &[Window], now: Timestamp) -> Option<String> {
    if windows.is_empty() || windows.iter().any(|window| is_open(window, now)) {
        return None;
    }
    let openings = windows
        .iter()
        .filter_map(|window| Some(opening(window, now)?.to_zoned(window.time_zone.clone())));
    Some(match openings.min() {
        Some(opening) => format!(
            "the next maintenance window opens {}",
            opening.strftime("%a %Y-%m-%d %H:%M %Z")
        ),
        None => "no maintenance window is open".to_owned(),
    })
}

fn starts_on(window: &Window, day: Date) -> bool {
    window.days.is_empty() || window.days.contains(&day.weekday())
}

fn is_open(window: &Window, now: Timestamp) -> bool {
    let local = window.time_zone.to_datetime(now);
    let (day, time) = (local.date(), local.time());
    let begun_today = starts_on(window, day) && window.start <= time;
    if window.start < window.end {
        begun_today && time < window.end
    } else {
        begun_today
            || (time < window.end && day.yesterday().is_ok_and(|day| starts_on(window, day)))
    }
}

/// A window opens at its start, or when the clock jumps into it. A jump can also skip one week's window whole.
fn opening(window: &Window, now: Timestamp) -> Option<Timestamp> {
    let zone = &window.time_zone;
    let starts = zone
        .to_datetime(now)
        .date()
        .series(1.day())
        .take(16)
        .flat_map(|day| {
            let start = zone.to_ambiguous_timestamp(day.to_datetime(window.start));
            [start.earlier().ok(), start.later().ok()]
        });
    let jump = zone
        .following(now)
        .next()
        .map(|transition| transition.timestamp());
    starts
        .chain([jump])
        .flatten()
        .filter(|&time| time > now && is_open(window, time))
        .min()
}

#[cfg(test)]
mod tests {
    use jiff::civil::Weekday::{self, Saturday, Sunday};
    use jiff::tz::TimeZone;
    use proptest::prelude::*;

    use super::*;

    /// Berlin's clock, which in 2026 jumps on 29 March and 25 October at 01:00 UTC.
    fn window(days: &[Weekday], start: &str, end: &str) -> Window {
        let time_zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        Window {
            days: days.to_vec(),
            start: start.parse().unwrap(),
            end: end.parse().unwrap(),
            time_zone,
        }
    }

    #[test]
    fn windows_follow_the_wall_clock() {
        let night = window(&[Saturday], "22:00", "04:00");
        let whole_day = window(&[Sunday], "00:00", "00:00");
        let early = window(&[Sunday], "02:15", "02:45");
        let across_jump = window(&[], "02:30", "05:00");
        for (window, now, opens) in [
            (
                &night,
                "2026-03-07T20:59:59Z",
                Some("Sat 2026-03-07 22:00 CET"),
            ),
            (&night, "2026-03-07T21:00:00Z", None),
            (&night, "2026-03-08T02:59:59Z", None),
            (
                &night,
                "2026-03-08T03:00:00Z",
                Some("Sat 2026-03-14 22:00 CET"),
            ),
            (
                &night,
                "2026-03-07T01:00:00Z",
                Some("Sat 2026-03-07 22:00 CET"),
            ),
            (
                &night,
                "2026-03-29T02:00:00Z",
                Some("Sat 2026-04-04 22:00 CEST"),
            ),
            (&whole_day, "2026-03-08T22:59:00Z", None),
            (
                &whole_day,
                "2026-03-08T23:00:00Z",
                Some("Sun 2026-03-15 00:00 CET"),
            ),
            (
                &early,
                "2026-03-22T02:00:00Z",
                Some("Sun 2026-04-05 02:15 CEST"),
            ),
            (&early, "2026-10-25T00:20:00Z", None),
            (
                &early,
                "2026-10-25T00:50:00Z",
                Some("Sun 2026-10-25 02:15 CET"),
            ),
            (&early, "2026-10-25T01:20:00Z", None),
            (
                &across_jump,
                "2026-03-29T00:59:00Z",
                Some("Sun 2026-03-29 03:00 CEST"),
            ),
        ] {
            let expected = opens.map(|time| format!("the next maintenance window opens {time}"));
            assert_eq!(
                shut(std::slice::from_ref(window), now.parse().unwrap()),
                expected,
                "{now}"
            );
        }
    }

    #[test]
    fn one_open_window_is_enough_and_the_earliest_is_named() {
        let windows = [
            window(&[Sunday], "10:00", "11:00"),
            window(&[Saturday], "10:00", "11:00"),
        ];
        assert_eq!(
            shut(&windows, "2026-03-07T09:30:00Z".parse().unwrap()),
            None
        );
        assert!(
            shut(&windows, "2026-03-06T09:30:00Z".parse().unwrap())
                .unwrap()
                .contains("Sat 2026-03-07")
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(200))]

        #[test]
        fn the_opening_is_the_first_open_moment(start in 0..12, end in 0..48, half_hours in 0..400i64, autumn: bool) {
            let time = |half_hours: i32| format!("{:02}:{:02}", half_hours / 2, half_hours % 2 * 30);
            let window = window(&[Sunday], &time(start), &time(end));
            let week: Timestamp = if autumn { "2026-10-19T00:00:00Z" } else { "2026-03-23T00:00:00Z" }.parse().unwrap();
            let now = week + jiff::SignedDuration::from_mins(half_hours * 30);
            if !is_open(&window, now) {
                prop_assert_eq!(opening(&window, now), now.series(30.minutes()).find(|&time| is_open(&window, time)));
            }
        }
    }
}
