//! A report of a run as one HTML page, with no script and nothing to fetch.

mod timeline;

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{events, findings, nodes, style};
use crate::model::event::{Event, Evidence, Happening};
use crate::model::finding::Finding;
use crate::model::report::{NodeReport, Outcome, Report};
use crate::model::text::{count, printable};

/// A rule with more findings starts folded.
const OPEN_FINDINGS: usize = 10;

/// What is known of one node's turn.
struct Turn<'a> {
    name: &'a str,
    report: Option<&'a NodeReport>,
    events: Vec<&'a Event>,
}

impl Turn<'_> {
    fn ending(&self) -> Option<(bool, &str)> {
        self.events
            .iter()
            .rev()
            .find_map(|event| match &event.happening {
                Happening::Ended { success, message } => Some((*success, message.as_str())),
                _ => None,
            })
    }

    fn is_stopped(&self) -> bool {
        self.ending()
            .map_or(self.report.is_some_and(|node| node.held), |(success, _)| {
                !success
            })
    }

    fn proofs(&self) -> impl Iterator<Item = (Timestamp, &Evidence)> {
        self.events
            .iter()
            .filter_map(|event| match &event.happening {
                Happening::Proved(evidence) => Some((event.time, evidence)),
                _ => None,
            })
    }
}

pub fn html(report: &Report, events: &[Event]) -> String {
    let turns = turns(report, events);
    let title = format!(
        "unmoor {}: {}",
        report.command,
        style::verdict(report.outcome)
    );
    let body = [
        header(report, events, &turns),
        timeline::section(&turns, events),
        findings_section(&report.findings),
        nodes_section(&turns),
        run_section(events),
    ];
    format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>{title}</title>\n<style>\n{}</style>\n</head>\n<body>\n{}\
         <footer>unmoor {}. Times are UTC.</footer>\n</body>\n</html>\n",
        include_str!("report.css"),
        body.concat(),
        env!("CARGO_PKG_VERSION"),
    )
}

/// Safe in an element and in a quoted attribute.
fn escape(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

fn preformatted(text: &str) -> String {
    format!(
        "<pre>{}</pre>\n",
        style::lines(text)
            .iter()
            .map(|line| escape(line))
            .collect::<Vec<_>>()
            .join("\n")
    )
}

fn clock(time: Timestamp) -> String {
    time.strftime("%H:%M:%S").to_string()
}

fn between(start: Timestamp, end: Timestamp) -> String {
    style::duration(end.duration_since(start).try_into().unwrap_or_default())
}

/// Nodes in the order in which they started, then those that never did.
fn turns<'a>(report: &'a Report, events: &'a [Event]) -> Vec<Turn<'a>> {
    let mut positions: BTreeMap<&str, usize> = BTreeMap::new();
    let mut turns = Vec::new();
    let started = events.iter().filter_map(|event| event.node.as_deref());
    for name in started.chain(report.nodes.iter().map(|node| node.name.as_str())) {
        if *positions.entry(name).or_insert(turns.len()) == turns.len() {
            turns.push(Turn {
                name,
                report: None,
                events: Vec::new(),
            });
        }
    }
    for node in &report.nodes {
        turns[positions[node.name.as_str()]].report = Some(node);
    }
    for event in events {
        if let Some(node) = event.node.as_deref() {
            turns[positions[node]].events.push(event);
        }
    }
    turns
}

fn header(report: &Report, events: &[Event], turns: &[Turn]) -> String {
    let class = if report.outcome == Outcome::Ok {
        "good"
    } else {
        "bad"
    };
    let (command, verdict) = (report.command, style::verdict(report.outcome));
    let mut html = format!(
        "<header>\n<h1>unmoor {command} <span class=\"badge {class}\">{verdict}</span></h1>\n"
    );
    if !report.summary.is_empty() {
        html += &format!("<p>{}</p>\n", escape(&report.summary));
    }
    if let Some(error) = &report.error {
        html += &format!(
            "<div class=\"error\">{}{}</div>\n",
            preformatted(&error.message),
            remedy(&error.remedy)
        );
    }
    let number =
        |test: fn(&Turn) -> bool| turns.iter().filter(|turn| test(turn)).count().to_string();
    let mut facts = vec![
        ("Nodes", turns.len().to_string()),
        (
            "Done",
            number(|turn| turn.ending().is_some_and(|(success, _)| success)),
        ),
        ("Stopped", number(|turn| turn.is_stopped())),
        ("Shown clean", number(|turn| turn.proofs().next().is_some())),
    ];
    if let (Some(first), Some(last)) = (events.first(), events.last()) {
        facts.push((
            "Started",
            first.time.strftime("%Y-%m-%d %H:%M UTC").to_string(),
        ));
        facts.push(("Took", between(first.time, last.time)));
    }
    facts.push(("Exit status", report.outcome.exit_status().to_string()));
    let facts = facts
        .iter()
        .map(|(name, value)| format!("<div><dt>{name}</dt><dd>{value}</dd></div>"));
    html + &format!(
        "<dl class=\"facts\">{}</dl>\n</header>\n",
        facts.collect::<String>()
    )
}

fn remedy(remedy: &str) -> String {
    if remedy.is_empty() {
        return String::new();
    }
    format!(
        "<p class=\"remedy\">Remedy: <code>{}</code></p>\n",
        escape(remedy)
    )
}

fn findings_section(all: &[Finding]) -> String {
    let tally = if all.is_empty() {
        "none".to_owned()
    } else {
        findings::tally(all)
    };
    let mut html = format!("<h2>Findings <small>{tally}</small></h2>\n");
    for group in findings::grouped(all) {
        let (severity, rule) = (group.severity.name(), group.rule);
        let open = if group.findings.len() <= OPEN_FINDINGS {
            " open"
        } else {
            ""
        };
        html += &format!(
            "<details{open}><summary><span class=\"badge {severity}\">{severity}</span> <b>{rule}</b> {} \
             <small>{}</small></summary>\n",
            rule.title(),
            group.extent()
        );
        for (shared, findings) in group.by_remedy() {
            html += &format!(
                "{}<ul>\n{}</ul>\n",
                remedy(shared),
                findings.into_iter().map(item).collect::<String>()
            );
        }
        html += "</details>\n";
    }
    html
}

fn item(finding: &Finding) -> String {
    let path = finding
        .path
        .as_ref()
        .map(|path| format!("<br><small><code>{}</code></small>", escape(path)));
    let (subject, message) = (
        escape(&findings::subject(finding)),
        escape(&finding.message),
    );
    format!(
        "<li><b>{subject}</b> {message}{}</li>\n",
        path.unwrap_or_default()
    )
}

/// Stopped nodes first, and open.
fn nodes_section(turns: &[Turn]) -> String {
    if turns.is_empty() {
        return String::new();
    }
    let mut numbered: Vec<(usize, &Turn)> = turns.iter().enumerate().collect();
    numbered.sort_by_key(|(_, turn)| !turn.is_stopped());
    let nodes: String = numbered
        .into_iter()
        .map(|(index, turn)| node(index, turn))
        .collect();
    format!("<h2>Nodes and evidence</h2>\n{nodes}")
}

fn node(index: usize, turn: &Turn) -> String {
    let badge = match turn.ending() {
        _ if turn.is_stopped() => "<span class=\"badge bad\">stopped</span>",
        Some(_) => "<span class=\"badge good\">done</span>",
        None if turn.events.is_empty() => "<span class=\"badge\">no turn</span>",
        None => "<span class=\"badge\">unfinished</span>",
    };
    let state = turn
        .ending()
        .map(|(_, message)| message)
        .or(turn.report.and_then(|node| node.state.as_deref()));
    let proved = turn
        .proofs()
        .last()
        .map(|(time, _)| format!("shown clean at {}", clock(time)));
    let version = turn.report.and_then(|node| node.kubelet_version.clone());
    let held = turn
        .report
        .filter(|node| node.held)
        .map(|_| "held".to_owned());
    let aside: Vec<String> = [held, version, proved].into_iter().flatten().collect();
    let mut html = format!(
        "<details{}><summary>{badge} <b>{}</b> {} <small>{}</small></summary>\n<div id=\"node-{index}\">\n",
        if turn.is_stopped() { " open" } else { "" },
        escape(turn.name),
        escape(state.unwrap_or_default()),
        escape(&aside.join(" · ")),
    );
    html += &evidence(turn);
    for step in turn.report.iter().flat_map(|node| &node.steps) {
        html += &format!(
            "<h3>Step {}: {}</h3>\n{}",
            escape(&step.name),
            escape(&step.state),
            preformatted(&step.log)
        );
    }
    if let Some(preview) = turn.report.and_then(|node| node.preview.as_ref()) {
        let names = |objects: &[_]| objects.iter().map(ToString::to_string).collect::<Vec<_>>();
        let lists = nodes::preview_lists(preview).map(|(label, objects)| (label, names(objects)));
        let rows = lists
            .into_iter()
            .chain([("host", preview.actions.clone())])
            .filter(|(_, list)| !list.is_empty());
        let rows = rows.map(|(label, list)| {
            format!(
                "<tr><th>{label}</th><td>{}</td></tr>\n",
                escape(&list.join(", "))
            )
        });
        html += &format!(
            "<h3>What would happen</h3>\n<table>\n{}</table>\n",
            rows.collect::<String>()
        );
    }
    if !turn.events.is_empty() {
        html += &format!("<h3>Events</h3>\n{}", log(turn.events.iter().copied()));
    }
    html + "</div>\n</details>\n"
}

fn evidence(turn: &Turn) -> String {
    let row = |(time, evidence): (Timestamp, &Evidence)| {
        let cells = [
            clock(time),
            evidence.mount_namespaces.to_string(),
            evidence.mounts.to_string(),
            evidence.processes.to_string(),
            evidence.pods.to_string(),
            evidence.fences.join(", "),
            evidence.kubelet_root.clone(),
            evidence.boot_id.clone(),
        ];
        format!(
            "<tr>{}</tr>\n",
            cells
                .map(|cell| format!("<td>{}</td>", escape(&cell)))
                .concat()
        )
    };
    let rows: String = turn.proofs().map(row).collect();
    if rows.is_empty() {
        return "<p>This run did not show the node to be clean.</p>\n".to_owned();
    }
    let head = [
        "Time",
        "Mount namespaces",
        "Mounts",
        "Processes",
        "Other pods",
        "Fence",
        "Kubelet root",
        "Boot ID",
    ];
    format!(
        "<h3>No counted volume mounted, mapped or attached</h3>\n<table>\n<tr>{}</tr>\n{rows}</table>\n",
        head.map(|name| format!("<th>{name}</th>")).concat()
    )
}

fn log<'a>(events: impl Iterator<Item = &'a Event>) -> String {
    let line = |event: &Event| {
        format!(
            "{}  {}\n",
            clock(event.time),
            events::describe(&event.happening)
        )
    };
    preformatted(&events.map(line).collect::<String>())
}

fn run_section(events: &[Event]) -> String {
    let own: Vec<&Event> = events.iter().filter(|event| event.node.is_none()).collect();
    if own.is_empty() {
        return String::new();
    }
    let summary = count(own.len(), "event");
    format!(
        "<h2>Between nodes</h2>\n<details><summary>{summary}</summary>\n{}</details>\n",
        log(own.into_iter())
    )
}
