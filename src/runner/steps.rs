//! Starts a plan's steps, on the node or on this machine.

use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::act::Setback;
use super::link::journal_key;
use super::operator_step::OperatorStep;
use super::turn::Turn;
use crate::cluster::lease::Standing;
use crate::engine::Goal;
use crate::host::HostError;
use crate::host::steps::{Environment, Visit, feature_gates_script};
use crate::model::event::Happening;
use crate::model::finding::Finding;
use crate::model::journal::Stage;
use crate::model::rule::Rule;
use crate::plan::{Place, Step};
use crate::safety::Clean;

impl Turn<'_> {
    pub(super) async fn visit(&mut self, number: u32) -> Result<Visit<'_>, HostError> {
        let key = journal_key(self.context, &self.node);
        self.link.looked = None;
        Ok(Visit::new(
            self.link.session(self.context).await?,
            &key,
            number,
        ))
    }

    pub(super) fn environment(&self, step: &str) -> Environment {
        let plan = &self.context.plan;
        let target = &plan.spec.target;
        let recorded = self.node.run().and_then(|run| run.previous_version);
        let previous = recorded
            .or(self.node.kubelet.clone())
            .map(String::from)
            .unwrap_or_default();
        let gates = target
            .feature_gates
            .iter()
            .filter_map(|(name, value)| Some(format!("{name}={}", (*value)?)));
        vec![
            ("UNMOOR_NODE", self.node.name.clone()),
            ("UNMOOR_PLAN", plan.metadata.name.clone()),
            ("UNMOOR_STEP", step.to_owned()),
            (
                "UNMOOR_KUBELET_VERSION",
                target
                    .kubelet_version
                    .clone()
                    .map_or(previous.clone(), String::from),
            ),
            ("UNMOOR_PREVIOUS_VERSION", previous),
            ("UNMOOR_FEATURE_GATES", gates.collect::<Vec<_>>().join(",")),
        ]
    }

    pub(super) async fn start_step(
        &mut self,
        visit: u32,
        stage: Stage,
        step: &Step,
        proof: Option<&Clean>,
    ) -> Result<(), Setback> {
        let (entry, environment) = (stage.entry(&step.name), self.environment(&step.name));
        if self.context.standing() != Standing::Held || self.goal != Goal::Apply {
            return Err(Setback::Outdated);
        }
        // The step may cut the connection before its start is confirmed; the journal then tells.
        self.recent.retry = false;
        let is_new = if step.place == Place::Operator {
            self.visit(visit).await?.claim(&entry, proof).await?
        } else {
            let script = self.script(step).map_err(|problem| {
                let finding = Finding::new(Rule::StepFailed, format!("step {entry} cannot start: {problem}"));
                Setback::Stop(vec![finding.remedy(
                    "Name the kubelet's config file in the step's configFile, or set the gates with a run step.",
                )])
            })?;
            self.visit(visit)
                .await?
                .start(&entry, &environment, &script, proof)
                .await?
        };
        if !is_new {
            return Err(Setback::Trouble(format!(
                "step {entry} has been claimed already"
            )));
        }
        self.clocks.restart();
        self.did(format!("started step {entry}"));
        if stage == Stage::Upgrade {
            self.announce(
                "UnmoorStep",
                format!("the node is clean, and step {entry} has started"),
                false,
            );
        }
        if step.place == Place::Operator {
            self.run_here(visit, &entry, step, &environment).await
        } else {
            Ok(())
        }
    }

    fn script(&self, step: &Step) -> Result<Vec<u8>, String> {
        if let Some(script) = &step.run {
            return Ok(script.clone().into_bytes());
        }
        let config = self
            .link
            .sight
            .host()
            .and_then(|host| host.config.as_ref())
            .ok_or("the kubelet's config file cannot be found")?;
        feature_gates_script(config, &self.context.plan.spec.target.feature_gates)
            .map_err(|problem| format!("{}: {problem}", config.path))
    }

    async fn run_here(
        &mut self,
        visit: u32,
        entry: &str,
        step: &Step,
        environment: &Environment,
    ) -> Result<(), Setback> {
        let context = self.context;
        let limit = step.timeout.unwrap_or(context.plan.spec.timeouts.step);
        context.events.emit(
            Some(&self.node.name),
            Happening::Waiting(format!("step {entry}")),
        );
        let deadline = Instant::now() + limit;
        let running = async {
            OperatorStep::start(step.run.as_deref().unwrap_or_default(), environment)?
                .wait()
                .await
        };
        let Ok(ended) = context
            .signals
            .unless_stopped(timeout(limit, running))
            .await?
        else {
            let finding = Finding::new(
                Rule::StepFailed,
                format!(
                    "step {entry} has not ended in time on this machine, and has not been stopped"
                ),
            );
            return Err(Setback::Stop(vec![finding.remedy(
                "Once it has ended, run apply again with --retry and the node's name.",
            )]));
        };
        let (status, log) =
            ended.unwrap_or_else(|error| (127, format!("cannot run sh: {error}").into_bytes()));
        // The step may have rebooted the host.
        loop {
            let written = async { self.visit(visit).await?.finish(entry, status, &log).await };
            match context.signals.unless_stopped(written).await? {
                Err(_) if Instant::now() < deadline => {
                    context
                        .signals
                        .unless_stopped(sleep(Duration::from_secs(2)))
                        .await?
                }
                written => return Ok(written?),
            }
        }
    }
}
