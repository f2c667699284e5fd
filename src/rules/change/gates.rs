//! Feature gates that the new kubelet would refuse, or that would not take effect.

use std::collections::BTreeMap;

use super::{Transition, kubeadm};
use crate::model::finding::Finding;
use crate::model::rule::{Reason, Rule};
use crate::model::version::Version;
use crate::plan::Target;
use crate::upstream::{gates, migration};

pub(super) fn check(change: &Transition) -> Vec<Finding> {
    let refused = change
        .gates
        .iter()
        .filter_map(|(gate, &value)| refused(change, gate, value));
    let overridden = change
        .target
        .feature_gates
        .iter()
        .filter_map(|(gate, &wanted)| overridden(change, gate, wanted));
    refused
        .chain(overridden)
        .chain(without_effect(change.target, change.to, &change.gates))
        .collect()
}

/// A migration gate that is as the plan wants it among `gates`, and changes nothing because of one that the plan leaves out.
pub fn without_effect(
    target: &Target,
    version: Version,
    gates: &BTreeMap<String, bool>,
) -> Option<Finding> {
    target.feature_gates.iter().find_map(|(gate, &wanted)| {
        let (other, needed) = migration::overriding_gate(gate, wanted, version, gates)
            .filter(|(other, _)| !target.feature_gates.contains_key(*other))?;
        let message = format!(
            "the plan's {gate} has no effect on a kubelet of {version}, because of its {other}"
        );
        let needed = needed.map_or("null".into(), |value| value.to_string());
        Some(Finding::new(Rule::GateOverridden, message).remedy(format!(
            "Put `{other}: {needed}` in target.featureGates too."
        )))
    })
}

fn refused(change: &Transition, gate: &str, value: bool) -> Option<Finding> {
    let objection = gates::objection(gate, value, change.to)?;
    let message = |subject: &str| format!("{subject} {gate}={value}, but {objection}");
    let respelt = migration::by_gate(gate)
        .filter(|plugin| plugin.can_migrate(change.to) && plugin.gate(change.to) != gate)
        .map(|plugin| format!(", and `{}: {value}`", plugin.gate(change.to)))
        .unwrap_or_default();
    let on_command_line = change
        .kubelet()
        .is_some_and(|kubelet| kubelet.flag_gates.contains_key(gate));
    let is_running = on_command_line
        || change
            .seen_gates()
            .is_some_and(|gates| gates.get(gate) == Some(&value));
    let in_config_map =
        kubeadm::new_config(change).is_some_and(|config| config.gates.get(gate) == Some(&value));
    let has_changed = change
        .setup()
        .is_some_and(|setup| setup.changed_gates.is_some());
    let finding = if change.target.feature_gates.contains_key(gate) {
        Finding::new(Rule::RemovedFeatureGate, message("the plan sets"))
    } else if in_config_map {
        let finding = change.unless_handled(
            Rule::RemovedFeatureGate,
            message("kubeadm would give the kubelet"),
            gate,
        );
        return Some(finding.remedy(format!(
            "Take {gate} out of the ConfigMap kube-system/kubelet-config."
        )));
    } else if has_changed && !is_running {
        change.refusal(
            Rule::RemovedFeatureGate,
            message("the kubelet would start with"),
            gate,
        )
    } else if gates::objection(gate, value, change.from).is_some() {
        // The running kubelet has accepted it, so this is a vendor's build that the tables do not describe.
        return None;
    } else if change.seen_gates().is_some() || on_command_line {
        change.refusal(
            Rule::RemovedFeatureGate,
            message("the kubelet runs with"),
            gate,
        )
    } else {
        Finding::new(
            Reason::Possible(Rule::RemovedFeatureGate),
            message("by its CSINode the kubelet seems to run with"),
        )
    };
    Some(finding.remedy(format!(
        "Put `{gate}: null`{respelt} in target.featureGates, and have an upgrade step apply it."
    )))
}

fn overridden(change: &Transition, gate: &str, wanted: Option<bool>) -> Option<Finding> {
    let value = *change
        .kubelet()?
        .flag_gates
        .get(gate)
        .filter(|&&value| Some(value) != wanted)?;
    let message =
        format!("--feature-gates sets {gate}={value}, which overrides the kubelet's config file");
    let finding = change.unless_handled(Rule::GateOverridden, message, gate);
    // Without the built-in step, a script sets the gates, and it may well set the flag.
    let finding = match change
        .upgrade_steps()
        .iter()
        .any(|step| step.builtin.is_some())
    {
        false if finding.is_blocker() => {
            Finding::new(Reason::Possible(Rule::GateOverridden), finding.message)
        }
        _ => finding,
    };
    Some(finding.remedy(format!(
        "Take {gate} out of the kubelet's --feature-gates in an upgrade step, and give that step `handles: [{gate}]`."
    )))
}
