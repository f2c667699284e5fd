//! One event stream and one report, drawn in every format.

mod ci_commands;
mod events;
mod findings;
mod forecast;
mod html;
mod json;
mod junit;
mod live;
mod markdown;
mod nodes;
mod route;
mod run;
mod sarif;
mod style;
mod terminal;
mod text;

use std::borrow::Cow;
use std::io::{self, Write};

pub use events::Events;
pub use html::html;
pub use json::report_schema;

use self::ci_commands::{Spelling, defused};

use crate::model::report::Report;
use crate::model::rule::Severity;
use crate::model::text::printable;

#[derive(clap::ValueEnum, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// For people
    #[default]
    Text,
    /// One JSON envelope
    Json,
    /// A JSON line for each event, then the envelope
    Jsonl,
    /// JUnit XML, for a CI test report
    Junit,
    /// SARIF 2.1.0, for code scanning
    Sarif,
    /// For a pull request
    Markdown,
}

/// Where in the plan file findings are anchored. Lines count from 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlanSource {
    pub path: String,
    pub target_line: usize,
    pub nodes_line: usize,
}

/// What [`print`] writes to stdout. Only text holds colour codes.
pub fn render(
    report: &Report,
    format: Format,
    source: Option<&PlanSource>,
    fail_on: Severity,
) -> io::Result<String> {
    let report = &*match format {
        Format::Json | Format::Jsonl => Cow::Borrowed(report),
        _ => findings::with_past_warnings(report),
    };
    Ok(match format {
        Format::Text => defused(&text::results(report), Spelling::Text),
        Format::Json => json::pretty(&json::Envelope::from(report))?,
        Format::Jsonl => json::line(&json::Envelope::from(report))?,
        Format::Junit => defused(&junit::render(report, fail_on)?, Spelling::Xml),
        Format::Sarif => json::pretty(&sarif::log(report, source, fail_on))?,
        Format::Markdown => markdown::render(report),
    })
}

/// A reader that has gone away is no error: the exit status still tells the outcome.
pub fn print(
    report: &Report,
    format: Format,
    source: Option<&PlanSource>,
    fail_on: Severity,
) -> io::Result<()> {
    let results = render(report, format, source, fail_on)?;
    let written = match format {
        Format::Text => write_all(anstream::stdout(), &results),
        _ => write_all(io::stdout(), &results),
    };
    // JUnit, SARIF and Markdown usually go to a file, which would leave the job's log with no cause.
    if !matches!(format, Format::Json | Format::Jsonl)
        && let Some(failure) = &report.error
    {
        to_stderr(&text::failure(failure))?;
    }
    written
}

/// A step's output is not trusted with the terminal.
pub fn print_log(heading: Option<&str>, log: &str) -> io::Result<()> {
    let heading = heading.map(|heading| format!("== {}\n", printable(heading)));
    // apt and curl redraw their progress with carriage returns.
    let lines = log.lines().flat_map(|line| line.split('\r')).map(|line| {
        format!(
            "{}\n",
            Vec::from_iter(line.split('\t').map(printable)).join("\t")
        )
    });
    let text = String::from_iter(heading.into_iter().chain(lines));
    write_all(io::stdout(), &defused(&text, Spelling::Text))
}

fn to_stderr(text: &str) -> io::Result<()> {
    write_all(anstream::stderr(), &defused(text, Spelling::Text))
}

/// Takes the lines of `-v`. It never fails, since the logger would then panic on a closed terminal.
pub struct VerboseLines;

impl Write for VerboseLines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let _ = to_stderr(&String::from_utf8_lossy(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_all(mut stream: impl Write, text: &str) -> io::Result<()> {
    match stream
        .write_all(text.as_bytes())
        .and_then(|()| stream.flush())
    {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Failing(io::ErrorKind);

    impl Write for Failing {
        fn write(&mut self, _: &[u8]) -> io::Result<usize> {
            Err(self.0.into())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn a_broken_pipe_is_no_error_and_a_full_disk_is_one() {
        assert!(write_all(Failing(io::ErrorKind::BrokenPipe), "text").is_ok());
        assert!(write_all(Failing(io::ErrorKind::StorageFull), "text").is_err());
    }
}
