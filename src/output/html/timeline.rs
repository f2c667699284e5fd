//! The timeline: a row for each node, and a bar for each of its phases.

use jiff::Timestamp;

use super::{Turn, between, clock, escape};
use crate::model::event::{Event, Happening};
use crate::model::record::Phase;

const AXIS_STEPS: i32 = 4;
/// With more nodes than this, the rows are drawn closer together.
const ROOMY_ROWS: usize = 30;

/// The time that the whole width stands for.
#[derive(Clone, Copy)]
struct Scale {
    start: Timestamp,
    end: Timestamp,
}

impl Scale {
    fn percent(self, time: Timestamp) -> f64 {
        let whole = self.end.duration_since(self.start).as_secs_f64().max(0.001);
        (time.duration_since(self.start).as_secs_f64() / whole * 100.0).clamp(0.0, 100.0)
    }
}

pub(super) fn section(turns: &[Turn], events: &[Event]) -> String {
    let times = events.iter().map(|event| event.time);
    let (Some(start), Some(end)) = (times.clone().min(), times.max()) else { return String::new() };
    let scale = Scale { start, end };
    let mut phases: Vec<Phase> = turns.iter().flat_map(|turn| spans(turn, end)).map(|(phase, ..)| phase).collect();
    phases.sort();
    phases.dedup();
    if phases.is_empty() {
        return String::new();
    }

    let legend: String = phases.iter().map(|phase| format!("<span><i class=\"{phase}\"></i>{phase}</span>")).collect();
    let tick = |step| format!("<span>{}</span>", clock(start + end.duration_since(start) / AXIS_STEPS * step));
    let axis: String = (0..=AXIS_STEPS).map(tick).collect();
    let started: Vec<(usize, &Turn)> = turns.iter().enumerate().filter(|(_, turn)| !turn.events.is_empty()).collect();
    let density = if started.len() > ROOMY_ROWS { " dense" } else { "" };
    let rows: String = started.into_iter().map(|(index, turn)| row(index, turn, scale)).collect();
    format!(
        "<h2>Timeline</h2>\n<p class=\"legend\">{legend}<span><i class=\"proof\"></i>shown clean</span></p>\n\
         <div class=\"timeline{density}\">\n<div class=\"axis\">{axis}</div>\n{rows}</div>\n"
    )
}

/// Each phase with its start and end. One that never ended lasts until the run's end.
fn spans(turn: &Turn, run_end: Timestamp) -> Vec<(Phase, Timestamp, Timestamp)> {
    let mut spans = Vec::new();
    let mut open: Option<(Phase, Timestamp)> = None;
    for event in &turn.events {
        let next = match event.happening {
            Happening::Entered(phase) => Some((phase, event.time)),
            Happening::Ended { .. } => None,
            _ => continue,
        };
        spans.extend(std::mem::replace(&mut open, next).map(|(phase, since)| (phase, since, event.time)));
    }
    spans.extend(open.map(|(phase, since)| (phase, since, run_end)));
    spans
}

fn row(index: usize, turn: &Turn, scale: Scale) -> String {
    let spans = spans(turn, scale.end);
    let bar = |&(phase, start, end): &(Phase, Timestamp, Timestamp)| {
        let (left, right) = (scale.percent(start), scale.percent(end));
        let (width, title) = (right - left, format!("{phase}: {} from {}", between(start, end), clock(start)));
        format!("<i class=\"{phase}\" style=\"left:{left:.3}%;width:{width:.3}%\" title=\"{title}\"></i>")
    };
    let proof = |(time, _)| {
        let (left, time) = (scale.percent(time), clock(time));
        format!("<i class=\"proof\" style=\"left:{left:.3}%\" title=\"shown clean at {time}\"></i>")
    };
    let track: String = spans.iter().map(bar).chain(turn.proofs().map(proof)).collect();
    let took = spans.first().zip(spans.last()).map(|(first, last)| between(first.1, last.2)).unwrap_or_default();
    let (class, mark) = if turn.is_stopped() { (" stopped", "✕ ") } else { ("", "") };
    let name = escape(turn.name);
    format!(
        "<div class=\"row{class}\"><a href=\"#node-{index}\" title=\"{name}\">{mark}{name}</a>\
         <div class=\"track\">{track}</div><small>{took}</small></div>\n"
    )
}
