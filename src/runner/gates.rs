//! The checks that must pass before each node starts. One that cannot be made does not pass.

use std::process::Stdio;
use std::time::Duration;

use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

use super::http;
use crate::model::selector::Labels;
use crate::model::text::some_of;
use crate::plan::{Gate, Prometheus};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
/// How long the output may stay open after the command's end, held by something that it left running.
const OUTPUT_GRACE: Duration = Duration::from_millis(200);
const OUTPUT_KEPT: usize = 4096;
const REASON_LENGTH: usize = 300;

/// Why the first gate that does not pass is closed. `node` is the one about to start.
pub async fn closed(gates: &[Gate], node: &str) -> Option<String> {
    for gate in gates {
        let result = match (&gate.run, &gate.prometheus) {
            (Some(script), _) => command(script, node, COMMAND_TIMEOUT).await,
            (None, Some(prometheus)) => query(prometheus).await,
            (None, None) => Err("it has neither run nor prometheus".to_owned()),
        };
        if let Err(reason) = result {
            return Some(format!("gate {}: {}", gate.name, reason.chars().take(REASON_LENGTH).collect::<String>()));
        }
    }
    None
}

async fn command(script: &str, node: &str, timeout: Duration) -> Result<(), String> {
    let mut command = Command::new("sh");
    command.args(["-eu", "-c", script]).env("UNMOOR_NODE", node).kill_on_drop(true);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    #[cfg(unix)]
    command.process_group(0);
    let mut child = command.spawn().map_err(|error| format!("cannot start sh: {error}"))?;
    let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
    let mut group = ProcessGroup(child.id());

    let (mut out, mut err) = (Vec::new(), Vec::new());
    let status = {
        let mut reading = std::pin::pin!(futures::future::maybe_done(async {
            tokio::join!(keep_tail(stdout, &mut out), keep_tail(stderr, &mut err));
        }));
        let mut waiting = std::pin::pin!(tokio::time::timeout(timeout, child.wait()));
        let status = tokio::select! {
            status = &mut waiting => status,
            () = &mut reading => waiting.await,
        };
        let _ = tokio::time::timeout(OUTPUT_GRACE, reading).await;
        status.map_err(|_| format!("no result in {} s", timeout.as_secs()))?
    };
    group.0 = None;

    let status = status.map_err(|error| format!("cannot wait for sh: {error}"))?;
    if status.success() {
        return Ok(());
    }
    let ending = status.code().map_or("killed by a signal".to_owned(), |code| format!("exit status {code}"));
    Err(last_line(&err).or(last_line(&out)).map_or(ending.clone(), |line| format!("{ending}: {line}")))
}

/// Kills what an unfinished command has started, or each try would leave another hung `ceph` or `ssh` behind.
struct ProcessGroup(Option<u32>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.0.filter(|_| cfg!(unix)) {
            let kill = format!("kill -s KILL -- -{leader}");
            let _ = std::process::Command::new("sh").args(["-c", &kill]).stderr(Stdio::null()).status();
        }
    }
}

async fn keep_tail(stream: Option<impl AsyncRead + Unpin>, tail: &mut Vec<u8>) {
    let Some(mut stream) = stream else { return };
    let mut chunk = vec![0; OUTPUT_KEPT];
    while let Ok(length @ 1..) = stream.read(&mut chunk).await {
        tail.extend_from_slice(&chunk[..length]);
        tail.drain(..tail.len().saturating_sub(OUTPUT_KEPT));
    }
}

fn last_line(output: &[u8]) -> Option<String> {
    String::from_utf8_lossy(output).lines().map(str::trim).rfind(|line| !line.is_empty()).map(str::to_owned)
}

async fn query(prometheus: &Prometheus) -> Result<(), String> {
    let token = prometheus.token_env.as_deref().map(http::secret).transpose()?;
    let expression = prometheus.query.clone();
    let get = move |agent: &ureq::Agent, url: &str| {
        let request = agent.get(url).query("query", &expression);
        match token {
            Some(token) => request.header("Authorization", format!("Bearer {token}")).call(),
            None => request.call(),
        }
    };
    let url = format!("{}/api/v1/query", prometheus.url.trim_end_matches('/'));
    judge(&http::request(url, get).await.map_err(|error| format!("cannot ask Prometheus: {error}"))?)
}

#[derive(Deserialize)]
struct Answer {
    status: String,
    error: Option<String>,
    warnings: Option<Vec<String>>,
    data: Option<Data>,
}

#[derive(Deserialize)]
#[serde(tag = "resultType", rename_all = "lowercase")]
enum Data {
    #[serde(alias = "matrix")]
    Vector { result: Vec<Series> },
    #[serde(alias = "string")]
    Scalar,
}

#[derive(Deserialize)]
struct Series {
    #[serde(default)]
    metric: Labels,
}

fn judge(reply: &http::Reply) -> Result<(), String> {
    let answer = serde_json::from_slice::<Answer>(&reply.body).ok();
    if let Some(error) = answer.as_ref().and_then(|answer| answer.error.as_ref()) {
        return Err(format!("Prometheus refused the query: {error}"));
    }
    if !reply.status.is_success() {
        return Err(format!("Prometheus answered {}", reply.status));
    }
    let answer = answer.filter(|answer| answer.status == "success");
    match answer.map(|answer| (answer.data, answer.warnings.unwrap_or_default())) {
        Some((Some(Data::Vector { result }), _)) if !result.is_empty() => {
            Err(format!("the query returns {}", some_of(result.iter().map(Series::name))))
        }
        // Thanos and remote reads report a store that did not answer in this way.
        Some((Some(Data::Vector { .. }), warnings)) => {
            warnings.first().map_or(Ok(()), |warning| Err(format!("the answer may be partial: {warning}")))
        }
        Some((Some(Data::Scalar), _)) => Err("the query returns a single value; it must return series".to_owned()),
        _ => Err("the reply is not the result of a Prometheus query; check the URL".to_owned()),
    }
}

impl Series {
    fn name(&self) -> String {
        let labels = self.metric.iter().filter(|(key, _)| *key != "__name__");
        let labels: Vec<String> = labels.map(|(key, value)| format!("{key}={value:?}")).collect();
        let name = self.metric.get("__name__").map_or("", String::as_str);
        self.metric.get("alertname").cloned().unwrap_or_else(|| format!("{name}{{{}}}", labels.join(",")))
    }
}
