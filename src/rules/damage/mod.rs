//! Damage that is there already: what `scan` reports. A healthy node with volumes in use has none.

mod api;
mod host;
mod mounts;

pub use api::on_two_nodes;
pub use host::{idle_mappings, leaked_loops};
pub use mounts::{busy, strays};

use super::scene::Scene;
use crate::model::finding::Finding;

/// What ends a piece of damage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cure {
    /// Only a person.
    None,
    /// Evicting the pods concerned.
    Eviction,
    /// A mend, after any eviction that it needs.
    Mend,
}

pub struct Damage {
    pub finding: Finding,
    pub cure: Cure,
}

impl Damage {
    fn new(finding: Finding, cure: Cure) -> Self {
        Self { finding, cure }
    }
}

impl From<Finding> for Damage {
    fn from(finding: Finding) -> Self {
        Self::new(finding, Cure::None)
    }
}

pub fn find(scene: &Scene) -> Vec<Damage> {
    let mut found: Vec<Damage> = Vec::new();
    if let Some(inventory) = &scene.inventory {
        found.extend(mounts::find(scene, inventory));
        found.extend(host::find(scene, inventory));
    } else if scene.blindness.is_some() {
        found.push(scene.unreachable().into());
    }
    found.extend(api::find(scene));
    let stuck = api::stuck_pods(scene, &found);
    found.extend(stuck);
    for damage in &mut found {
        damage.finding.node = Some(scene.node.name.clone());
    }
    found
}
