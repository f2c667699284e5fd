//! What a dry run says would happen on a node.

use super::{Goal, repair};
use crate::model::finding::Finding;
use crate::model::journal::Stage;
use crate::model::mend::Mend;
use crate::model::pod::Pod;
use crate::model::preview::Preview;
use crate::model::rule::Rule;
use crate::plan::Spec;
use crate::rules::mends;
use crate::rules::{inspect, target};
use crate::safety::fence;
use crate::view::NodeView;
use crate::view::inventory::Stale;

/// `findings` are the node's own, which tell what has nowhere else to run.
pub fn of(goal: Goal, spec: &Spec, view: &NodeView, findings: &[Finding]) -> Preview {
    let repairing = matches!(goal, Goal::Repair { .. });
    let evicted: Vec<&Pod> = if repairing {
        repair::affected(view)
    } else {
        view.to_evict(&spec.drain)
            .into_iter()
            .map(|(_, pod)| pod)
            .collect()
    };
    let stays_down = |pod: &Pod| {
        let stranded = |finding: &Finding| {
            matches!(finding.rule, Rule::NoRoom | Rule::LocalVolumePinsPod)
                && finding.object == Some(pod.object())
        };
        pod.is_live()
            && (pod.is_owned_by("DaemonSet")
                || pod.owner.is_none()
                || findings.iter().any(stranded))
    };
    let mut actions: Vec<String> = Vec::new();
    let steps = |stage: Stage| {
        spec.steps_for(view.node)
            .of(stage)
            .iter()
            .map(move |step| format!("run step {}", stage.entry(&step.name)))
    };
    let upgrading = goal == Goal::Apply && !target::is_reached(view, &spec.target);
    actions.extend(steps(Stage::Prepare).filter(|_| upgrading));
    if repairing || spec.repair.stale_mounts {
        actions.extend(planned_mends(view, repairing).iter().map(Mend::describe));
    }
    if let (
        Goal::Repair {
            force_delete: true, ..
        },
        Some(inventory),
    ) = (goal, &view.inventory)
    {
        let stuck = view
            .pods()
            .filter(|pod| mends::can_force_delete(view, inventory, pod));
        actions.extend(stuck.map(|pod| format!("force-delete {}", pod.object())));
    }
    let lacks_steps = upgrading && spec.steps_for(view.node).upgrade.is_empty();
    actions.extend(
        lacks_steps.then(|| "nothing yet: apply needs a step under spec.steps.upgrade".into()),
    );
    actions.extend(
        steps(Stage::Upgrade)
            .chain(steps(Stage::Confirm))
            .filter(|_| upgrading),
    );
    let migrated = if repairing {
        Vec::new()
    } else {
        target::migrating(view, &spec.target)
    };
    let untouched = repairing && evicted.is_empty() && actions.is_empty()
        || (goal == Goal::Apply && !inspect::needs_visit(view, spec));
    if untouched {
        return Preview::default();
    }
    Preview {
        evicted: evicted.iter().map(|pod| pod.object()).collect(),
        fenced: fence::terms(view.cluster, view.node)
            .into_iter()
            .filter_map(|term| term.daemon_set)
            .collect(),
        migrated: migrated.iter().map(|volume| volume.object()).collect(),
        left: view
            .pods()
            .filter(|pod| pod.role().is_none() && !evicted.contains(pod))
            .map(Pod::object)
            .collect(),
        down: evicted
            .iter()
            .filter(|pod| stays_down(pod))
            .map(|pod| pod.object())
            .collect(),
        actions,
    }
}

/// The mends that will be due once the evictions are over.
fn planned_mends(view: &NodeView, with_leftovers: bool) -> Vec<Mend> {
    let Some(inventory) = &view.inventory else {
        return Vec::new();
    };
    let mut planned: Vec<Mend> = mends::unreadable(view, inventory)
        .into_iter()
        .filter_map(|unreadable| unreadable.restore)
        .collect();
    let mut stale: Vec<_> = inventory
        .mounts
        .iter()
        .filter(|mount| mount.stale.is_some() && mends::can_unmount(inventory, mount))
        .collect();
    stale.retain(|mount| !mount.in_use || mount.stale != Some(Stale::Orphaned));
    stale.sort_by_key(|mount| mends::unmount_order(mount));
    planned.extend(
        stale
            .iter()
            .map(|mount| Mend::Unmount(mount.path().clone())),
    );
    planned.extend(
        mends::leftovers(view, inventory)
            .into_iter()
            .filter(|_| with_leftovers),
    );
    planned
}
