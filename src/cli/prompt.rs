//! Asks the person at the terminal.

use std::io::{self, IsTerminal, Write};

use super::options::ConsentOptions;
use crate::commands::Consent;
use crate::model::report::Failure;
use crate::model::rule::Severity;
use crate::output::{self, Events, Format};

/// Fails before anything is touched if nobody could be asked.
pub fn consent(options: &ConsentOptions, events: &Events) -> Result<Consent, Failure> {
    if options.dry_run {
        return Ok(Consent::DryRun);
    }
    if options.yes {
        return Ok(Consent::Given);
    }
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Err(Failure::invalid(
            "there is no terminal to ask for confirmation on",
            "Pass --yes to act without asking, or --dry-run to see what would be done.",
        ));
    }
    let events = events.clone();
    Ok(Consent::Ask(Box::new(move |preview, question| {
        let shown =
            output::render(preview, Format::Text, None, Severity::Blocker).unwrap_or_default();
        events.suspend(|| drop(write!(anstream::stderr(), "{shown}\n{question} [y/N] ")));
        Box::pin(async {
            let line = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await;
            matches!(line, Ok(Some(Ok(line))) if ["y", "yes"].contains(&line.trim().to_lowercase().as_str()))
        })
    })))
}
