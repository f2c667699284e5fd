//! Maintenance windows. They follow the wall clock: an hour that it skips is shut, and one that it repeats is open twice.

use jiff::civil::Date;
use jiff::{Timestamp, ToSpan};

use crate::plan::Window;

/// Why no node may start now, if that is so.
pub fn shut(windows: &[Window], now: Timestamp) -> Option<String> {
    if windows.is_empty() || windows.iter().any(|window| is_open(window, now)) {
        return None;
    }
    let openings = windows.iter().filter_map(|window| Some(opening(window, now)?.to_zoned(window.time_zone.clone())));
    Some(match openings.min() {
        Some(opening) => format!("the next maintenance window opens {}", opening.strftime("%a %Y-%m-%d %H:%M %Z")),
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
        begun_today || (time < window.end && day.yesterday().is_ok_and(|day| starts_on(window, day)))
    }
}

/// A window opens at its start, or when the clock jumps into it. A jump can also skip one week's window whole.
fn opening(window: &Window, now: Timestamp) -> Option<Timestamp> {
    let zone = &window.time_zone;
    let starts = zone.to_datetime(now).date().series(1.day()).take(16).flat_map(|day| {
        let start = zone.to_ambiguous_timestamp(day.to_datetime(window.start));
        [start.earlier().ok(), start.later().ok()]
    });
    let jump = zone.following(now).next().map(|transition| transition.timestamp());
    starts.chain([jump]).flatten().filter(|&time| time > now && is_open(window, time)).min()
}
