//! Feature gates that the new kubelet would refuse, or that would not take effect.

use super::{Hop, Scripts};
use crate::model::finding::Finding;
use crate::model::rule::{Rule, Severity};
use crate::model::version::Version;
use crate::upstream::releases::reaches;
use crate::upstream::{gates, migration};

pub(super) fn check(hop: &Hop, scripts: Scripts) -> Vec<Finding> {
    let refused = hop
        .gates
        .iter()
        .filter_map(|(gate, &value)| refused(hop, scripts, gate, value));
    let overridden = hop
        .target
        .feature_gates
        .iter()
        .filter_map(|(gate, &wanted)| overridden(hop, scripts, gate, wanted));
    refused.chain(overridden).collect()
}

/// Why a kubelet of this version does not start with the setting.
fn objection(gate: &str, value: bool, version: Version) -> Option<String> {
    let plugin = migration::by_gate(gate);
    if let Some(plugin) =
        plugin.filter(|plugin| plugin.can_migrate(version) && plugin.gate(version) != gate)
    {
        Some(format!("{version} spells it {}", plugin.gate(version)))
    } else if let Some(minor) = gates::removed_in(gate).filter(|&minor| reaches(version, minor)) {
        Some(format!("it was removed in 1.{minor}"))
    } else if plugin.is_some_and(|plugin| !plugin.can_migrate(version)) {
        Some(format!("{version} does not have it yet"))
    } else {
        (!value && migration::is_locked_on(gate, version))
            .then(|| format!("{version} has it locked to true"))
    }
}

fn refused(hop: &Hop, scripts: Scripts, gate: &str, value: bool) -> Option<Finding> {
    let objection = objection(gate, value, hop.to)?;
    let message = |subject: &str| format!("{subject} {gate}={value}, but {objection}");
    let respelt = migration::by_gate(gate)
        .filter(|plugin| plugin.can_migrate(hop.to) && plugin.gate(hop.to) != gate)
        .map(|plugin| format!(", and `{}: {value}`", plugin.gate(hop.to)))
        .unwrap_or_default();
    let on_command_line = hop
        .kubelet()
        .is_some_and(|kubelet| kubelet.flag_gates.contains_key(gate));
    let finding = if hop.target.feature_gates.contains_key(gate) {
        Finding::new(Rule::RemovedFeatureGate, message("the plan sets"))
    } else if self::objection(gate, value, hop.from).is_some() {
        // The running kubelet has accepted it, so this is a vendor's build that the tables do not describe.
        return None;
    } else if hop.seen_gates().is_some() || on_command_line {
        hop.refusal(
            Rule::RemovedFeatureGate,
            message("the kubelet runs with"),
            scripts.mentioning(gate),
        )
    } else {
        Finding::new(
            Rule::RemovedFeatureGate,
            message("by its CSINode the kubelet seems to run with"),
        )
        .graded(Severity::Warning)
    };
    Some(finding.remedy(format!(
        "Put `{gate}: null`{respelt} in target.featureGates, and have an upgrade step apply it."
    )))
}

fn overridden(hop: &Hop, scripts: Scripts, gate: &str, wanted: Option<bool>) -> Option<Finding> {
    let value = *hop
        .kubelet()?
        .flag_gates
        .get(gate)
        .filter(|&&value| Some(value) != wanted)?;
    let message =
        format!("--feature-gates sets {gate}={value}, which overrides the kubelet's config file");
    let step = ["feature-gates", "UNMOOR_FEATURE_GATES", gate]
        .into_iter()
        .find_map(|word| scripts.mentioning(word));
    let finding = match (scripts.edit_gates_in_config_file(), step) {
        (true, None) => Finding::new(Rule::GateOverridden, message),
        (true, Some(_)) => hop.refusal(Rule::GateOverridden, message, step),
        (false, None) => Finding::new(Rule::GateOverridden, message).graded(Severity::Warning),
        (false, Some(_)) => return None,
    };
    Some(finding.remedy(format!(
        "Take {gate} out of the kubelet's --feature-gates in an upgrade step."
    )))
}
