//! Says what may have been missed when one of unmoor's Leases could not be read.

use crate::formats::markers::Marker;
use crate::model::finding::{Finding, ObjectRef};
use crate::model::rule::Rule;

pub fn unread(marker: Marker) -> Finding {
    let missed = match marker {
        Marker::OwedHooks => "an earlier run may still owe hooks",
        Marker::Pause => "the rollout may be paused",
    };
    Finding::new(
        Rule::NotInspected,
        format!("this Lease could not be read, so {missed}"),
    )
    .about(ObjectRef::new("Lease", "kube-system", marker.lease()))
    .remedy("Allow these credentials to get it; unmoor print rbac shows the roles.")
}
