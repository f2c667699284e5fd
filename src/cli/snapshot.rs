//! `unmoor snapshot`: save what `check` and `scan` would look at.

use std::path::PathBuf;

use clap::Args;
use jiff::Timestamp;

use super::options::Settings;
use super::{Invocation, files, scan, session};
use crate::cluster::Scope;
use crate::model::report::{Failure, Report};
use crate::model::rule::Rule;
use crate::model::rule::Severity;
use crate::model::snapshot::Snapshot;
use crate::model::text::count;

#[derive(Args)]
pub struct Arguments {
    /// Where to save it
    file: PathBuf,
    #[command(flatten)]
    settings: Settings,
}

pub async fn run(invocation: &Invocation, arguments: Arguments) -> Result<Report, Failure> {
    let plan = files::plan(
        invocation,
        arguments.settings.plan.as_deref(),
        arguments.settings.host,
    )?;
    files::check_writable(&arguments.file)?;
    let context = session::open(invocation, plan, Scope::Everything).await?;
    let (links, mut findings) = scan::live(&context, &[]).await?;
    // Damage is for scan to report; here only gaps in the snapshot matter.
    findings.retain(|finding| {
        matches!(
            finding.rule,
            Rule::HostUnreachable | Rule::MissingPermission | Rule::NotInspected
        )
    });
    let nodes = context
        .mirror
        .read(|cluster| session::node_reports(cluster, &session::looks(&links)));
    let hosts = links
        .into_iter()
        .map(|link| (link.node, link.sight))
        .collect();
    files::save_snapshot(
        &arguments.file,
        &Snapshot {
            taken: Timestamp::now(),
            cluster: context.mirror.read(Clone::clone),
            hosts,
        },
    )?;
    let saved = format!(
        "Saved {} to {}.",
        count(nodes.len(), "node"),
        arguments.file.display()
    );
    let report = session::judged(
        invocation,
        nodes,
        findings,
        Severity::Blocker,
        String::new(),
    );
    Ok(Report {
        summary: format!("{saved} {}", report.summary).trim().to_owned(),
        ..report
    })
}
