//! Colours and wording that the formats share.

use std::time::Duration;

use anstyle::{AnsiColor, Style};

use crate::model::report::Outcome;
use crate::model::rule::Severity;
use crate::model::text::printable;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const HINT: Style = AnsiColor::Cyan.on_default();

pub fn of_severity(severity: Severity) -> Style {
    match severity {
        Severity::Blocker => BAD,
        Severity::Warning => AnsiColor::Yellow.on_default().bold(),
        Severity::Note => AnsiColor::Blue.on_default().bold(),
    }
}

pub fn uncoloured(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string()
}

pub fn verdict(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Ok => "ok",
        Outcome::Blocked => "blocked",
        Outcome::Invalid => "bad plan or usage",
        Outcome::Unknown => "could not tell",
        Outcome::Held => "stopped with nodes held",
        Outcome::Locked => "locked by another run",
        Outcome::Interrupted => "interrupted",
        Outcome::Terminated => "terminated",
    }
}

/// The printable lines of text that may rightly have several, such as a log.
pub fn lines(text: &str) -> Vec<String> {
    text.lines()
        .map(|line| printable(&line.replace('\t', "    ")))
        .collect()
}

/// `7s`, `2m05s`, `1h04m`.
pub fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}
