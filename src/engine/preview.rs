//! What a dry run says would happen on a node.

use super::{Goal, repair};
use crate::model::finding::Finding;
use crate::model::journal::Stage;
use crate::model::pod::Pod;
use crate::model::preview::Preview;
use crate::model::rule::Rule;
use crate::plan::Spec;
use crate::rules::inventory::Stale;
use crate::rules::mends::{self, Mend};
use crate::rules::scene::Scene;
use crate::rules::{fence, inspect, pods, target};

/// `findings` are the node's own, which tell what has nowhere else to run.
pub fn of(goal: Goal, spec: &Spec, scene: &Scene, findings: &[Finding]) -> Preview {
    let repairing = matches!(goal, Goal::Repair { .. });
    let evicted: Vec<&Pod> = if repairing {
        repair::affected(scene)
    } else {
        pods::to_evict(scene, &spec.drain, None)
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
        spec.steps_for(scene.node)
            .of(stage)
            .iter()
            .map(move |step| format!("run step {}", stage.entry(&step.name)))
    };
    let upgrading = goal == Goal::Apply && !target::is_reached(scene, &spec.target);
    actions.extend(steps(Stage::Prepare).filter(|_| upgrading));
    if repairing || spec.repair.stale_mounts {
        actions.extend(planned_mends(scene, repairing).iter().map(Mend::describe));
    }
    if let (
        Goal::Repair {
            force_delete: true, ..
        },
        Some(inventory),
    ) = (goal, &scene.inventory)
    {
        let stuck = scene
            .pods()
            .filter(|pod| mends::can_force_delete(scene, inventory, pod));
        actions.extend(stuck.map(|pod| format!("force-delete {}", pod.object())));
    }
    let lacks_steps = upgrading && spec.steps_for(scene.node).upgrade.is_empty();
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
        target::migrating(scene, &spec.target)
    };
    let untouched = repairing && evicted.is_empty() && actions.is_empty()
        || (goal == Goal::Apply && !inspect::needs_visit(scene, spec));
    if untouched {
        return Preview::default();
    }
    Preview {
        evicted: evicted.iter().map(|pod| pod.object()).collect(),
        fenced: fence::terms(scene)
            .into_iter()
            .filter_map(|term| term.daemon_set)
            .collect(),
        migrated: migrated.iter().map(|volume| volume.object()).collect(),
        left: scene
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
fn planned_mends(scene: &Scene, with_leftovers: bool) -> Vec<Mend> {
    let Some(inventory) = &scene.inventory else {
        return Vec::new();
    };
    let mut planned: Vec<Mend> = mends::unreadable(scene, inventory)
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
        mends::leftovers(scene, inventory)
            .into_iter()
            .filter(|_| with_leftovers),
    );
    planned
}
