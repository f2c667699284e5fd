//! Who runs which plan, and how far it has come, for people.

use super::nodes::wrapped;
use super::style::{self, BOLD, HINT};
use crate::model::hooks::HookReport;
use crate::model::report::{Report, RunReport};
use crate::model::text::{count, printable};

pub fn facts(run: &RunReport) -> Vec<(&'static str, String)> {
    let progress = run.count.map(|(done, total)| {
        let left = run
            .time_left
            .map(|left| format!(", about {} left", style::duration(left)));
        format!(
            "{done} of {} done{}",
            count(total, "node"),
            left.unwrap_or_default()
        )
    });
    let facts = [
        ("Cluster", Some(run.cluster.clone())),
        ("Plan", run.plan.clone()),
        ("Run by", run.operator.clone()),
        (
            "Since",
            run.since
                .map(|since| since.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()),
        ),
        ("Progress", progress),
        ("Waits for", run.waiting_for.clone()),
        ("Pause", run.paused.clone()),
    ];
    facts
        .into_iter()
        .filter_map(|(name, value)| Some((name, printable(&value?))))
        .collect()
}

/// For a dry run, the question and `status`. A run's progress lines have told of its hooks already.
pub fn gates_and_hooks(report: &Report) -> Vec<String> {
    let is_preview = !report.is_end_of_run;
    let mut sections = Vec::new();
    if is_preview && !report.gates.is_empty() {
        let list = printable(&report.gates.join(", "));
        sections.push(format!("{BOLD}Gates{BOLD:#}\n  These must pass before each node and each upgrade of the control plane, and at the end: {list}\n"));
    }
    if is_preview && !report.hooks.is_empty() {
        let line = |hook: &HookReport| {
            format!(
                "  {HINT}{:<10}{HINT:#} {}\n",
                hook.kind.name(),
                hook_title(hook)
            )
        };
        sections.push(format!(
            "{BOLD}Hooks{BOLD:#}\n{}",
            String::from_iter(report.hooks.iter().map(line))
        ));
    }
    sections
}

pub fn hook_title(hook: &HookReport) -> String {
    let node = hook
        .node
        .as_ref()
        .map(|node| format!(" for {node}"))
        .unwrap_or_default();
    printable(&format!("{}{node}: {}", hook.name, hook.state))
}

pub fn section(run: &RunReport) -> String {
    let line = |(name, value): (&str, String)| {
        format!("{HINT}{name:<10}{HINT:#} {}\n", wrapped(&value, 11))
    };
    facts(run).into_iter().map(line).collect()
}
