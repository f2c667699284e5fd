//! Arguments, one file a command, and exit statuses.

mod apply;
mod args;
mod check;
mod drain;
mod files;
mod hold;
mod init;
mod options;
mod print;
mod release;
mod repair;
mod scan;
mod session;
mod snapshot;
mod status;
mod verify;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};

use crate::model::finding::Finding;
use crate::model::report::{Failure, Outcome, Report};
use crate::model::rule::{Rule, Severity};
use crate::output::{self, Events, Format, PlanSource};
use args::{Cli, Command};

/// What a command leaves to be printed.
enum Output {
    Report(Box<Report>),
    /// A document, such as a plan or a schema.
    Text(String),
}

impl From<Report> for Output {
    fn from(report: Report) -> Self {
        Self::Report(Box::new(report))
    }
}

/// Why a command ended before its work was done.
enum Stop {
    /// It was refused, or was only a dry run.
    Report(Box<Report>),
    Failure(Failure),
}

impl From<Report> for Stop {
    fn from(report: Report) -> Self {
        Self::Report(Box::new(report))
    }
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failure(failure)
    }
}

/// What every command is given.
struct Invocation {
    name: &'static str,
    connection: crate::cluster::Connection,
    events: Events,
    /// Set once a plan has been read, for formats that point into it.
    source: std::cell::OnceCell<PlanSource>,
}

pub fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return usage_error(&error),
    };
    let (format, fail_on, html) = (
        cli.output,
        cli.command.fail_on(),
        cli.command.html_report().cloned(),
    );
    let invocation = Invocation {
        name: cli.command.name(),
        connection: cli.cluster.into(),
        events: Events::new(format),
        source: Default::default(),
    };
    let ended = match tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
    {
        Ok(runtime) => {
            let ended =
                tokio::task::LocalSet::new().block_on(&runtime, dispatch(cli.command, &invocation));
            // An unanswered prompt still waits for its line.
            runtime.shutdown_background();
            ended
        }
        Err(error) => Err(Failure::unknown(format!("cannot start: {error}"), "").into()),
    };
    invocation.events.finish();
    let mut report = match ended {
        Ok(Output::Text(text)) => return files::to_stdout(&text),
        Ok(Output::Report(report)) | Err(Stop::Report(report)) => *report,
        Err(Stop::Failure(failure)) => failed(invocation.name, failure),
    };
    // A mistyped plan must not replace the report of the last real run.
    if let Some(path) = html.filter(|_| report.outcome != Outcome::Invalid)
        && let Err(failure) = files::write(
            &path,
            output::html(&report, &invocation.events.history()).as_bytes(),
        )
    {
        report.summary = format!(
            "{} The HTML report was not saved: {failure}.",
            report.summary
        );
    }
    finish(&report, format, invocation.source.get(), fail_on)
}

async fn dispatch(command: Command, invocation: &Invocation) -> Result<Output, Stop> {
    Ok(match command {
        Command::Init => Output::Text(init::run(invocation).await?),
        Command::Print { what } => Output::Text(print::run(what)?),
        Command::Check(arguments) => check::run(invocation, arguments).await?.into(),
        Command::Scan(arguments) => scan::run(invocation, arguments).await?.into(),
        Command::Snapshot(arguments) => snapshot::run(invocation, arguments).await?.into(),
        Command::Apply(arguments) => apply::run(invocation, arguments).await?.into(),
        Command::Status(arguments) => status::run(invocation, arguments).await?.into(),
        Command::Drain(arguments) => drain::run(invocation, arguments).await?.into(),
        Command::Verify(arguments) => verify::run(invocation, arguments).await?.into(),
        Command::Release(arguments) => release::run(invocation, arguments).await?.into(),
        Command::Repair(arguments) => repair::run(invocation, arguments).await?.into(),
    })
}

fn failed(command: &'static str, failure: Failure) -> Report {
    // The only failure that blocks is a refused list, which a pipeline should see under its rule.
    let refused = (failure.outcome == Outcome::Blocked)
        .then(|| Finding::new(Rule::MissingPermission, &failure.message).remedy(&failure.remedy));
    Report {
        findings: refused.into_iter().collect(),
        ..Report::failed(command, failure)
    }
}

fn finish(
    report: &Report,
    format: Format,
    source: Option<&PlanSource>,
    fail_on: Severity,
) -> ExitCode {
    match output::print(report, format, source, fail_on) {
        // A gate whose result was lost has not passed.
        Err(error)
            if report.outcome == Outcome::Ok && error.kind() != std::io::ErrorKind::BrokenPipe =>
        {
            Outcome::Unknown
        }
        _ => report.outcome,
    }
    .exit_status()
    .into()
}

/// A pipeline that asked for JSON gets its envelope even for bad usage.
fn usage_error(error: &clap::Error) -> ExitCode {
    let words: Vec<String> = std::env::args_os()
        .map(OsString::into_string)
        .map(Result::unwrap_or_default)
        .collect();
    let asked = words
        .iter()
        .enumerate()
        .find_map(|(at, word)| match word.as_str() {
            "-o" | "--output" => words.get(at + 1).map(String::as_str),
            _ => ["--output=", "-o=", "-o"]
                .iter()
                .find_map(|prefix| word.strip_prefix(prefix)),
        });
    match asked
        .and_then(|name| Format::from_str(name, false).ok())
        .filter(|&format| format != Format::Text && error.use_stderr())
    {
        Some(format) => {
            let failure = Failure::invalid(
                error
                    .render()
                    .to_string()
                    .trim_start_matches("error: ")
                    .trim(),
                "See unmoor --help.",
            );
            finish(
                &Report::failed("usage", failure),
                format,
                None,
                Severity::Blocker,
            )
        }
        None => {
            let _ = error.print();
            ExitCode::from(if error.use_stderr() {
                Outcome::Invalid.exit_status()
            } else {
                0
            })
        }
    }
}
