//! The rules that unmoor reports. Their names are permanent.

use std::fmt;
use std::str::FromStr;

macro_rules! rules {
    ($($variant:ident $name:literal $waivable:literal $summary:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Rule { $($variant,)* }

        impl Rule {
            pub const ALL: &[Rule] = &[$(Rule::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Rule::$variant => $name,)* }
            }

            /// False for the rules that make up the promise, and for those that only report a failure.
            pub fn is_waivable(self) -> bool {
                match self { $(Rule::$variant => $waivable,)* }
            }

            pub fn summary(self) -> &'static str {
                match self { $(Rule::$variant => $summary,)* }
            }
        }
    };
}

rules! {
    LegacyStagingPath "legacy-staging-path" false "A volume is staged at the path that kubelets used before 1.24",
    PreMigrationMount "pre-migration-mount" false "A mount was made before CSI migration was toggled",
    MountBusy "mount-busy" false "Something outside the pod holds its mount",
    ForceDetachRisk "force-detach-risk" true "The controller manager may detach a disk that is still mounted",
    DetachedWhileMounted "detached-while-mounted" false "A disk was detached and is still mounted",
    VolumeDataUnreadable "volume-data-unreadable" false "The kubelet cannot read the file that it needs to unmount",
    PodStuckTerminating "pod-stuck-terminating" false "A pod is Terminating long past its grace period",
    VolumeMounted "volume-mounted" false "A counted volume is still published, staged or mapped",
    OrphanedMount "orphaned-mount" false "A mount or directory has outlived its pod",
    MountInOtherNamespace "mount-in-other-namespace" false "A volume is mounted in another mount namespace",
    FilesUnderMountPoint "files-under-mount-point" true "An unmounted volume directory holds files",
    MountUnresponsive "mount-unresponsive" true "A mount does not answer",
    StackedMounts "stacked-mounts" true "Several mounts lie on one path",
    LeakedBlockDevice "leaked-block-device" false "A loop device is backed by a kubelet file that no pod uses",
    AliasedKubeletRoot "aliased-kubelet-root" true "A bind-mounted kubelet root stops volumes from unstaging",
    RestartPending "restart-pending" true "The kubelet on disk is not the one running",
    DeviceMappingLeft "device-mapping-left" true "An RBD image is mapped and not mounted",
    HostUnreachable "host-unreachable" false "The host gave no evidence, or not all of it",
    NotInspected "not-inspected" true "Part of the check could not be made",
    VolumeAttached "volume-attached" false "A volume is still attached to the node",
    VolumeOnTwoNodes "volume-on-two-nodes" false "A single-node volume is in use on two nodes",
    AttachmentStuck "attachment-stuck" false "A detach fails",
    CsiDriverMissing "csi-driver-missing" true "A volume's CSI driver is not registered on the node",
    PodTerminating "pod-terminating" false "A pod has not finished terminating",
    FenceMissing "fence-missing" false "Nothing keeps workloads from returning to the node",
    BudgetImpossible "budget-impossible" true "A disruption budget can never allow an eviction",
    BudgetOverlap "budget-overlap" true "Two disruption budgets select one pod",
    BudgetExhausted "budget-exhausted" true "A disruption budget allows no eviction for now",
    UnmanagedPod "unmanaged-pod" true "No controller would bring the pod back",
    EmptyDirData "empty-dir-data" true "Evicting the pod would delete its emptyDir data",
    CannotFence "cannot-fence" false "A workload with a counted volume cannot be kept off the node",
    StaticPodVolume "static-pod-volume" false "A static pod has a counted volume and cannot be evicted",
    ProviderCycle "provider-cycle" false "Storage providers depend on each other",
    LocalVolumePinsPod "local-volume-pins-pod" true "A pod's volume ties it to this node",
    NoRoom "no-room" true "No other node has room for the pod",
    NodeNotReady "node-not-ready" true "The node is not Ready",
    UnsupportedNode "unsupported-node" false "The node is not a Linux machine with a kubelet",
    SingleNodeCluster "single-node-cluster" true "Draining the only node stops every workload",
    ControlPlaneUnhealthy "control-plane-unhealthy" true "Another control-plane member is unhealthy",
    MissingPermission "missing-permission" false "The credentials lack a permission that the work needs",
    WrongCluster "wrong-cluster" false "The plan is pinned to another cluster",
    VersionSkew "version-skew" true "The target version does not fit the API server, or is a downgrade",
    TargetUnknown "target-unknown" true "The target version is newer than unmoor's tables",
    MigrationFlips "migration-flips" true "The change turns CSI migration on or off",
    MigrationOrder "migration-order" true "The controller manager's migration gates must change first, or last",
    RemovedVolumeType "removed-volume-type" true "The target kubelet has no plugin for a volume in use",
    RemovedFlag "removed-flag" true "The target kubelet refuses a flag in use",
    RemovedFeatureGate "removed-feature-gate" true "The target kubelet refuses a feature gate in use",
    UnsupportedRuntime "unsupported-runtime" true "The target kubelet cannot run on this runtime or cgroup version",
    GateOverridden "gate-overridden" true "A command-line flag overrides a gate in the config file",
    UnusedWaiver "unused-waiver" false "A waiver matches nothing",
    NodeHeld "node-held" false "A run holds the node",
    NodeGone "node-gone" false "The node was deleted or replaced",
    EvictionRefused "eviction-refused" false "The API server refuses to evict a pod",
    StepFailed "step-failed" false "A step failed or was lost",
    NotConfirmed "not-confirmed" false "A change has started and the new kubelet is not confirmed",
    RolledBack "rolled-back" false "The node rolled itself back",
    NotSettled "not-settled" false "Evicted workloads are not ready again",
    TimedOut "timed-out" false "A wait reached its deadline",
    RolloutPaused "rollout-paused" false "The rollout started no further node",
    VolumeMigrated "volume-migrated" false "A volume moved between its in-tree plugin and CSI",
    Mended "mended" false "Damage on the host was mended",
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Rule::ALL
            .iter()
            .copied()
            .find(|rule| rule.name() == name)
            .ok_or_else(|| format!("there is no rule {name:?}"))
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
