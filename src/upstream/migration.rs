//! CSI migration: the eight in-tree plugins, their gates and when those changed.

use std::collections::BTreeMap;
use std::ops::Range;

use super::releases::reaches;
use crate::model::version::Version;

/// Until it was locked, turning this off turned off migration for every plugin.
pub const UMBRELLA_GATE: &str = "CSIMigration";
const UMBRELLA_LOCKED: u32 = 25;

/// How 1.23, and no other release, spells `CSIMigrationRBD`.
const RBD_GATE_IN_1_23: &str = "csiMigrationRBD";

#[derive(Debug, PartialEq, Eq)]
pub struct Plugin {
    /// Its field in a pod's volume or a PersistentVolume.
    pub field: &'static str,
    /// As in the CSINode annotation and in `volumesInUse`.
    pub name: &'static str,
    /// The CSI driver that takes over.
    pub driver: &'static str,
    gate: &'static str,
    /// Stops the in-tree plugin from being loaded.
    pub unregister_gate: &'static str,
    /// The minors in which `AllAlpha` and `AllBeta` reach its gate. There is no migration before the first.
    alpha: Range<u32>,
    beta: Range<u32>,
    end: End,
}

#[derive(Debug, PartialEq, Eq)]
enum End {
    /// The minors from which migration is the default, and from which it cannot be turned off.
    Completed { default: u32, locked: u32 },
    /// The minor that dropped both the plugin and its migration.
    Withdrawn(u32),
}

pub static PLUGINS: [Plugin; 8] = [
    Plugin {
        field: "awsElasticBlockStore",
        name: "kubernetes.io/aws-ebs",
        driver: "ebs.csi.aws.com",
        gate: "CSIMigrationAWS",
        unregister_gate: "InTreePluginAWSUnregister",
        alpha: 14..17,
        beta: 17..25,
        end: End::Completed {
            default: 23,
            locked: 25,
        },
    },
    Plugin {
        field: "azureDisk",
        name: "kubernetes.io/azure-disk",
        driver: "disk.csi.azure.com",
        gate: "CSIMigrationAzureDisk",
        unregister_gate: "InTreePluginAzureDiskUnregister",
        alpha: 15..19,
        beta: 19..24,
        end: End::Completed {
            default: 23,
            locked: 25,
        },
    },
    Plugin {
        field: "azureFile",
        name: "kubernetes.io/azure-file",
        driver: "file.csi.azure.com",
        gate: "CSIMigrationAzureFile",
        unregister_gate: "InTreePluginAzureFileUnregister",
        alpha: 15..21,
        beta: 21..26,
        end: End::Completed {
            default: 24,
            locked: 27,
        },
    },
    Plugin {
        field: "cinder",
        name: "kubernetes.io/cinder",
        driver: "cinder.csi.openstack.org",
        gate: "CSIMigrationOpenStack",
        unregister_gate: "InTreePluginOpenStackUnregister",
        alpha: 14..18,
        beta: 18..24,
        end: End::Completed {
            default: 21,
            locked: 24,
        },
    },
    Plugin {
        field: "gcePersistentDisk",
        name: "kubernetes.io/gce-pd",
        driver: "pd.csi.storage.gke.io",
        gate: "CSIMigrationGCE",
        unregister_gate: "InTreePluginGCEUnregister",
        alpha: 14..17,
        beta: 17..25,
        end: End::Completed {
            default: 23,
            locked: 25,
        },
    },
    Plugin {
        field: "portworxVolume",
        name: "kubernetes.io/portworx-volume",
        driver: "pxd.portworx.com",
        gate: "CSIMigrationPortworx",
        unregister_gate: "InTreePluginPortworxUnregister",
        alpha: 23..25,
        beta: 25..33,
        end: End::Completed {
            default: 31,
            locked: 33,
        },
    },
    Plugin {
        field: "rbd",
        name: "kubernetes.io/rbd",
        driver: "rbd.csi.ceph.com",
        gate: "CSIMigrationRBD",
        unregister_gate: "InTreePluginRBDUnregister",
        alpha: 23..28,
        beta: 28..28,
        end: End::Withdrawn(31),
    },
    Plugin {
        field: "vsphereVolume",
        name: "kubernetes.io/vsphere-volume",
        driver: "csi.vsphere.vmware.com",
        gate: "CSIMigrationvSphere",
        unregister_gate: "InTreePluginvSphereUnregister",
        alpha: 18..19,
        beta: 19..26,
        end: End::Completed {
            default: 25,
            locked: 27,
        },
    },
];

pub fn by_field(field: &str) -> Option<&'static Plugin> {
    PLUGINS.iter().find(|plugin| plugin.field == field)
}

pub fn by_name(name: &str) -> Option<&'static Plugin> {
    PLUGINS.iter().find(|plugin| plugin.name == name)
}

/// The plugin that a gate migrates, in any release's spelling.
pub fn by_gate(gate: &str) -> Option<&'static Plugin> {
    PLUGINS
        .iter()
        .find(|plugin| plugin.gate == gate || (plugin.field == "rbd" && gate == RBD_GATE_IN_1_23))
}

/// The gate among `actual` that would leave a plugin's migration as it is, although `gate` is `wanted`, and the value that
/// it needs.
pub fn overriding_gate(
    gate: &str,
    wanted: Option<bool>,
    version: Version,
    actual: &BTreeMap<String, bool>,
) -> Option<(&'static str, Option<bool>)> {
    let plugin = by_gate(gate).filter(|plugin| plugin.can_migrate(version))?;
    let (spelling, is_migrated) = (plugin.gate(version), plugin.is_migrated(version, actual));
    match wanted {
        Some(true) if gate == spelling && !is_migrated => Some((UMBRELLA_GATE, Some(true))),
        None if gate != spelling
            && spelling == RBD_GATE_IN_1_23
            && actual.get(spelling) == Some(&true) =>
        {
            Some((spelling, None))
        }
        _ => None,
    }
}

/// Whether `gate` is a migration gate that this release refuses to have set to false.
pub fn is_locked_on(gate: &str, version: Version) -> bool {
    match by_gate(gate) {
        Some(plugin) => plugin.is_locked(version),
        None => gate == UMBRELLA_GATE && reaches(version, UMBRELLA_LOCKED),
    }
}

impl Plugin {
    /// Its gate, as this release spells it.
    pub fn gate(&self, version: Version) -> &'static str {
        if self.field == "rbd" && version.minor == 23 {
            RBD_GATE_IN_1_23
        } else {
            self.gate
        }
    }

    /// Whether some choice of gates makes this release migrate the plugin.
    pub fn can_migrate(&self, version: Version) -> bool {
        reaches(version, self.alpha.start)
            && !matches!(self.end, End::Withdrawn(minor) if reaches(version, minor))
    }

    /// Whether this release migrates the plugin whatever the gates say.
    pub fn is_locked(&self, version: Version) -> bool {
        // vSphere's gate was locked in 1.26.0, and unlocked again in a patch release.
        let briefly = self.field == "vsphereVolume"
            && (Version::v1(26, 0)..=Version::v1(26, 3)).contains(&version);
        briefly || matches!(self.end, End::Completed { locked, .. } if reaches(version, locked))
    }

    /// Whether a component of this release, started with these explicit gates, hands the plugin's volumes to CSI.
    pub fn is_migrated(&self, version: Version, gates: &BTreeMap<String, bool>) -> bool {
        let explicit = |gate: &str| gates.get(gate).copied();
        let umbrella = reaches(version, UMBRELLA_LOCKED)
            || explicit(UMBRELLA_GATE)
                .or_else(|| explicit("AllBeta"))
                .unwrap_or(true);
        let by_stage = [(&self.alpha, "AllAlpha"), (&self.beta, "AllBeta")]
            .into_iter()
            .filter(|(minors, _)| minors.contains(&version.minor))
            .find_map(|(_, gate)| explicit(gate));
        let by_default =
            matches!(self.end, End::Completed { default, .. } if reaches(version, default));
        let own = self.is_locked(version)
            || explicit(self.gate(version))
                .or(by_stage)
                .unwrap_or(by_default);
        self.can_migrate(version) && umbrella && own
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::upstream::gates::parse;

    #[test]
    fn defaults_change_at_their_release() {
        for (minor, fields) in [
            (20, ""),
            (22, "cinder"),
            (
                23,
                "awsElasticBlockStore azureDisk cinder gcePersistentDisk",
            ),
            (
                24,
                "awsElasticBlockStore azureDisk azureFile cinder gcePersistentDisk",
            ),
            (
                30,
                "awsElasticBlockStore azureDisk azureFile cinder gcePersistentDisk vsphereVolume",
            ),
            (
                31,
                "awsElasticBlockStore azureDisk azureFile cinder gcePersistentDisk portworxVolume vsphereVolume",
            ),
        ] {
            let migrated = PLUGINS
                .iter()
                .filter(|plugin| plugin.is_migrated(Version::v1(minor, 0), &BTreeMap::new()));
            assert_eq!(
                migrated
                    .map(|plugin| plugin.field)
                    .collect::<Vec<_>>()
                    .join(" "),
                fields,
                "1.{minor}"
            );
        }
    }

    #[test]
    fn gates_count_only_where_the_release_obeys_them() {
        for (field, version, gates, migrated) in [
            ("rbd", "1.22.0", "CSIMigrationRBD=true", false),
            ("rbd", "1.23.6", "csiMigrationRBD=true", true),
            ("rbd", "1.23.6", "CSIMigrationRBD=true", false),
            ("rbd", "1.24.3", "csiMigrationRBD=true", false),
            ("rbd", "1.24.3", "CSIMigrationRBD=true", true),
            (
                "rbd",
                "1.24.3",
                "CSIMigrationRBD=true,CSIMigration=false",
                false,
            ),
            ("rbd", "1.24.3", "AllAlpha=true", true),
            (
                "rbd",
                "1.24.3",
                "AllAlpha=true,CSIMigrationRBD=false",
                false,
            ),
            ("rbd", "1.31.0", "CSIMigrationRBD=true", false),
            (
                "awsElasticBlockStore",
                "1.24.3",
                "CSIMigrationAWS=false",
                false,
            ),
            ("awsElasticBlockStore", "1.24.3", "AllBeta=false", false),
            (
                "awsElasticBlockStore",
                "1.25.0",
                "CSIMigrationAWS=false,CSIMigration=false",
                true,
            ),
            ("vsphereVolume", "1.26.3", "CSIMigrationvSphere=false", true),
            (
                "vsphereVolume",
                "1.26.5",
                "CSIMigrationvSphere=false",
                false,
            ),
        ] {
            let plugin = by_field(field).unwrap();
            assert_eq!(
                plugin.is_migrated(version.parse().unwrap(), &parse(gates)),
                migrated,
                "{version} {gates}"
            );
        }
    }
}
