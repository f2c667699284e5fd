//! The timeline: a row for each node, and a bar for each of its phases.

use jiff::{SignedDuration, Timestamp};

use super::{Turn, between, clock, escape};
use crate::model::event::{Event, Happening};
use crate::model::phase::Phase;
use crate::model::text::count;

const AXIS_STEPS: i32 = 4;
/// With more nodes than this, the rows are drawn closer together.
const ROOMY_ROWS: usize = 30;

/// A phase, its start and its end.
type Span = (Phase, Timestamp, Timestamp);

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
    let (Some(start), Some(end)) = (times.clone().min(), times.max()) else {
        return String::new();
    };
    let scale = Scale { start, end };
    let mut phases: Vec<Phase> = turns
        .iter()
        .flat_map(|turn| spans(turn, end))
        .map(|(phase, ..)| phase)
        .collect();
    phases.sort();
    phases.dedup();
    if phases.is_empty() {
        return String::new();
    }

    let legend: String = phases
        .iter()
        .map(|phase| format!("<span><i class=\"{phase}\"></i>{phase}</span>"))
        .collect();
    let tick = |step| {
        format!(
            "<span>{}</span>",
            clock(start + end.duration_since(start) / AXIS_STEPS * step)
        )
    };
    let axis: String = (0..=AXIS_STEPS).map(tick).collect();
    let started: Vec<(usize, &Turn)> = turns
        .iter()
        .enumerate()
        .filter(|(_, turn)| !turn.events.is_empty())
        .collect();
    // In a long run each turn is a sliver, so the turns are also drawn side by side, each from its own start.
    let lengths = started
        .iter()
        .filter_map(|(_, turn)| extent(&spans(turn, end)))
        .map(|(from, to)| to.duration_since(from));
    let longest = lengths.max().filter(|_| started.len() > ROOMY_ROWS);
    let (density, hint, second_axis) = match longest {
        None => ("", String::new(), String::new()),
        Some(longest) => (
            " dense",
            format!(
                " <small>{}; the list scrolls</small>",
                count(started.len(), "node")
            ),
            format!(
                "<div><span>each turn from its start</span><span>{}</span></div>",
                between(start, start + longest)
            ),
        ),
    };
    let rows: String = started
        .into_iter()
        .map(|(index, turn)| row(index, turn, scale, longest))
        .collect();
    format!(
        "<h2>Timeline{hint}</h2>\n<p class=\"legend\">{legend}<span><i class=\"proof\"></i>shown clean</span></p>\n\
         <div class=\"timeline{density}\">\n\
         <div class=\"axis\"><b></b><div>{axis}</div>{second_axis}</div>\n{rows}</div>\n"
    )
}

/// A phase that never ended lasts until the run's end.
fn spans(turn: &Turn, run_end: Timestamp) -> Vec<Span> {
    let mut spans = Vec::new();
    let mut open: Option<(Phase, Timestamp)> = None;
    for event in &turn.events {
        let next = match event.happening {
            Happening::Entered(phase) => Some((phase, event.time)),
            Happening::Ended { .. } => None,
            _ => continue,
        };
        spans.extend(
            std::mem::replace(&mut open, next).map(|(phase, since)| (phase, since, event.time)),
        );
    }
    spans.extend(open.map(|(phase, since)| (phase, since, run_end)));
    spans
}

fn extent(spans: &[Span]) -> Option<(Timestamp, Timestamp)> {
    Some((spans.first()?.1, spans.last()?.2))
}

fn row(index: usize, turn: &Turn, scale: Scale, longest: Option<SignedDuration>) -> String {
    let spans = spans(turn, scale.end);
    let (start, end) = extent(&spans).unwrap_or((scale.start, scale.start));
    let own_scale = longest.map(|longest| Scale {
        start,
        end: start + longest,
    });
    let tracks: String = [scale]
        .into_iter()
        .chain(own_scale)
        .map(|scale| track(turn, &spans, scale))
        .collect();
    let (class, mark) = if turn.is_stopped() {
        (" stopped", "✕ ")
    } else {
        ("", "")
    };
    let (name, took) = (escape(turn.name), between(start, end));
    format!(
        "<div class=\"row{class}\"><a href=\"#node-{index}\" title=\"{name}\">{mark}{name}</a>\
         {tracks}<small>{took}</small></div>\n"
    )
}

fn track(turn: &Turn, spans: &[Span], scale: Scale) -> String {
    let bar = |&(phase, start, end): &Span| {
        let (left, right) = (scale.percent(start), scale.percent(end));
        let (width, title) = (
            right - left,
            format!("{phase}: {} from {}", between(start, end), clock(start)),
        );
        format!(
            "<i class=\"{phase}\" style=\"left:{left:.3}%;width:{width:.3}%\" title=\"{title}\"></i>"
        )
    };
    let proof = |(time, _)| {
        let (left, time) = (scale.percent(time), clock(time));
        format!("<i class=\"proof\" style=\"left:{left:.3}%\" title=\"shown clean at {time}\"></i>")
    };
    format!(
        "<div class=\"track\">{}</div>",
        spans
            .iter()
            .map(bar)
            .chain(turn.proofs().map(proof))
            .collect::<String>()
    )
}
