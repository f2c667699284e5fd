//! Each rule's explanation, permanent name, usual severity, waivability and title. In braces are its special cases, each
//! with its own severity. `docs/rules.md` is generated from this.

use super::Severity;

#[derive(PartialEq)]
enum Waivability {
    Waivable,
    /// The rule is part of the promise, or only reports a failure.
    Unwaivable,
}

macro_rules! catalogue {
    ($($(#[doc = $line:literal])+ $variant:ident $name:literal $severity:ident $waivability:ident $title:literal $({ $($case:ident $grade:ident,)* })?,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Rule { $($variant,)* }

        /// What a finding is about, for code to match on.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Reason {
            Usual(Rule),
            /// The rule may apply, and what unmoor can see does not settle that.
            Possible(Rule),
            /// The rule applies to a mount that its own pod will remove.
            EndsWithPod(Rule),
            /// The rule applies now, and one of the plan's steps takes care of it.
            Handled(Rule),
            $($($($case,)*)?)*
        }

        impl Reason {
            pub fn rule(self) -> Rule {
                match self {
                    Self::Usual(rule) | Self::Possible(rule) | Self::EndsWithPod(rule) | Self::Handled(rule) => rule,
                    $($($(Self::$case => Rule::$variant,)*)?)*
                }
            }

            pub fn severity(self) -> Severity {
                match self {
                    Self::Usual(rule) => rule.severity(),
                    Self::Possible(_) => Severity::Warning,
                    Self::EndsWithPod(_) | Self::Handled(_) => Severity::Note,
                    $($($(Self::$case => Severity::$grade,)*)?)*
                }
            }
        }

        impl Rule {
            pub const ALL: &[Rule] = &[$(Rule::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Rule::$variant => $name,)* }
            }

            pub fn severity(self) -> Severity {
                match self { $(Rule::$variant => Severity::$severity,)* }
            }

            pub fn is_waivable(self) -> bool {
                Waivability::Waivable == match self { $(Rule::$variant => Waivability::$waivability,)* }
            }

            /// What follows from it, and what to do, in Markdown.
            pub fn explanation(self) -> &'static str {
                match self { $(Rule::$variant => concat!($($line),+).trim(),)* }
            }

            pub fn title(self) -> &'static str {
                match self { $(Rule::$variant => $title,)* }
            }
        }
    };
}

catalogue! {
    /// The kubelet changed to or from 1.24 without a drain. It never unstages such a volume, so the disk stays attached
    /// or is detached while mounted. Run `unmoor repair`.
    LegacyStagingPath "legacy-staging-path" Blocker Unwaivable "A volume is staged at the path that kubelets used before 1.24",
    /// The kubelet no longer removes this mount, so the pod would stay Terminating. Run `unmoor repair`.
    PreMigrationMount "pre-migration-mount" Blocker Unwaivable "A mount was made before CSI migration was toggled",
    /// The unmount would fail, and the disk could then be detached by force. End the process, mount or device that the
    /// finding names. For NFS, the host's own mount of a sibling directory on the same server counts too.
    MountBusy "mount-busy" Blocker Unwaivable "Something outside the pod holds its mount",
    /// That can happen six minutes after the pod's containers stop. From Kubernetes 1.24.9, it happens only if the node
    /// is NotReady. Fix the volume's other findings before its pod is deleted.
    ForceDetachRisk "force-detach-risk" Warning Waivable "The controller manager may detach a disk that is still mounted",
    /// Writes are lost, and another node can mount the disk too. Follow [these
    /// steps](repair.md#a-disk-that-was-detached-while-mounted).
    DetachedWhileMounted "detached-while-mounted" Blocker Waivable "A disk was detached and is still mounted",
    /// The pod's `vol_data.json` is missing or corrupt, so the pod would stay Terminating. `unmoor repair` writes the
    /// file again from the PersistentVolume.
    VolumeDataUnreadable "volume-data-unreadable" Blocker Unwaivable "The kubelet cannot read the file that it needs to unmount",
    /// The pod is at least 30 seconds late. Fix the cause that the finding names, or see [a pod that stays
    /// Terminating](repair.md#a-pod-that-stays-terminating).
    PodStuckTerminating "pod-stuck-terminating" Blocker Unwaivable "A pod is Terminating long past its grace period",
    /// This is normal on a node in service. Run `unmoor drain`. If the volume stays, `unmoor scan` names the cause.
    VolumeMounted "volume-mounted" Blocker Unwaivable "A counted volume is still published, staged or mapped",
    /// Kubernetes may attach the disk elsewhere while this node can still write to it. End [the
    /// holder](proof.md#what-keeps-a-volume-alive) that the finding names.
    VolumeStillLive "volume-still-live" Blocker Unwaivable "A volume's file system or disk has outlived its mounts",
    /// It may be a volume that Kubernetes has forgotten. End whatever holds it, or [waive
    /// it](proof.md#what-never-was-a-volume) if it never was a volume.
    UnknownMount "unknown-mount" Blocker Waivable "Storage of unknown origin is in use",
    /// The disk could be detached while mounted. Run `unmoor repair`. A leftover Secret or token is only a warning, and
    /// you unmount it yourself.
    OrphanedMount "orphaned-mount" Blocker Unwaivable "A mount or directory has outlived its pod" {
        EmptyDirectoryLeft Note,
        SecretMountLeft Warning,
    },
    /// The file system stays writable after Kubernetes calls it gone. Stop the named process. If an agent keeps copies
    /// of the kubelet's mounts, give its hostPath `mountPropagation: HostToContainer`.
    MountInOtherNamespace "mount-in-other-namespace" Blocker Unwaivable "A volume is mounted in another mount namespace" {
        PrivateMountCopies Warning,
    },
    /// The files were written to the node's own disk, and may be the only copy. Move them somewhere safe.
    FilesUnderMountPoint "files-under-mount-point" Blocker Waivable "An unmounted volume directory holds files",
    /// A network or FUSE mount fails, or is silent for 3 seconds. Bring its server or daemon back.
    MountUnresponsive "mount-unresponsive" Blocker Waivable "A mount does not answer",
    /// Some drivers double them at each kubelet restart. This is a blocker if that would reach 90% of `fs.mount-max`.
    /// Update the driver, and recreate the pod.
    StackedMounts "stacked-mounts" Warning Waivable "Several mounts lie on one path" {
        NearMountLimit Blocker,
    },
    /// It keeps a raw block volume open. If no process uses it, remove it with `losetup -d`.
    LeakedBlockDevice "leaked-block-device" Blocker Unwaivable "A loop device is backed by a kubelet file that no pod uses",
    /// This affects kubelets before 1.23.14, 1.24.8 and 1.25.4. Use a symlink or `--root-dir` instead.
    AliasedKubeletRoot "aliased-kubelet-root" Blocker Waivable "A bind-mounted kubelet root stops volumes from unstaging",
    /// Its next restart would be an upgrade without a drain. Restart it with `unmoor apply`, or after `unmoor drain`.
    RestartPending "restart-pending" Warning Waivable "The kubelet on disk is not the one running",
    /// It may keep another node from using the volume. Remove it with the finding's command.
    DeviceMappingLeft "device-mapping-left" Warning Waivable "A volume's device is mapped and not in use",
    /// unmoor could not read the host, reached the wrong host, or found no kubelet there. If this is the only blocker,
    /// the exit status is 3. Try another `--via`, or name the kubelet's directory with `--kubelet-root`.
    HostUnreachable "host-unreachable" Blocker Unwaivable "The host gave no evidence, or not all of it" {
        TooManyVolumes Blocker,
        NoKubeletProcess Blocker,
    },
    /// Without the journal, a step could run twice. Make `/var/lib/unmoor` writable on the node.
    JournalUnwritable "journal-unwritable" Blocker Unwaivable "The step journal cannot be written",
    /// A finding may be missing. Give unmoor access to the host, or run the command again.
    NotInspected "not-inspected" Warning Waivable "Part of the check could not be made" {
        OutOfSight Note,
    },
    /// Wait for the detach, or read the CSI attacher's log.
    VolumeAttached "volume-attached" Blocker Unwaivable "A volume is still attached to the node",
    /// Two kernels may be writing to one file system. Stop the workload now, unmount the volume everywhere, and check
    /// the file system.
    VolumeOnTwoNodes "volume-on-two-nodes" Blocker Unwaivable "A single-node volume is in use on two nodes",
    /// Fix the cause at the CSI controller. Do not delete the VolumeAttachment or its finalizer.
    AttachmentStuck "attachment-stuck" Blocker Unwaivable "A detach fails",
    /// The volume could not be unmounted, or could not be mounted after the change. Start the driver's node plugin
    /// there.
    CsiDriverMissing "csi-driver-missing" Blocker Waivable "A volume's CSI driver is not registered on the node" {
        UnusedCsiDriverMissing Warning,
    },
    /// This also covers a running container whose pod is gone from the API. Wait, or run `unmoor scan`.
    PodTerminating "pod-terminating" Blocker Unwaivable "A pod has not finished terminating" {
        ContainerStopping Blocker,
    },
    /// The node has no cordon or no [fence](introduction.md#what-unmoor-does-instead). Run `unmoor drain`.
    FenceMissing "fence-missing" Blocker Unwaivable "Nothing keeps workloads from returning to the node" {
        CleanButNotHeld Warning,
    },
    /// Add a replica, make a [surge](workloads.md#surge) possible, or loosen the PodDisruptionBudget.
    BudgetImpossible "budget-impossible" Blocker Waivable "A disruption budget can never allow an eviction",
    /// The API server never evicts such a pod. Narrow the budgets' selectors.
    BudgetOverlap "budget-overlap" Blocker Waivable "Two disruption budgets select one pod",
    /// The drain waits, and stops at `timeouts.evict`. Bring the named pods back to Ready.
    BudgetExhausted "budget-exhausted" Warning Waivable "A disruption budget allows no eviction for now",
    /// The drain waits, and stops at `timeouts.evict`. Bring the missing pod back, or release the node that it needs. A
    /// waiver removes [the workload's limit](workloads.md#workloads-with-no-budget).
    WorkloadShort "workload-short" Warning Waivable "A workload with no budget cannot spare a pod for now",
    /// They would be down together, which may cost the quorum. Spread them over more nodes.
    MembersTied "members-tied" Blocker Waivable "Several members of one workload can run only on this node",
    /// The eviction would let the disk be deleted. Set the PersistentVolume's reclaim policy to `Retain`, delete the
    /// pod yourself, and create the claim again.
    ClaimDeleted "claim-deleted" Blocker Waivable "A pod's claim or volume is being deleted, or is gone",
    /// The workload would lose the pod for good. Change the pod template or the policy.
    ReplacementRefused "replacement-refused" Blocker Waivable "Admission would refuse the pod's replacement",
    /// The webhook fails closed and runs only on this node, so no pod could be created afterwards. Run a second replica
    /// elsewhere, or exempt its own pods and Nodes from it.
    WebhookNeeded "webhook-needed" Blocker Waivable "The drain would stop a webhook that it needs",
    /// Evicting the old pod would take the service down. Fix the replacement. With a waiver, the Deployment is evicted
    /// without a [surge](workloads.md#surge).
    SurgeStalled "surge-stalled" Blocker Waivable "A surged pod's replacement is not available" {
        SurgeRefused Warning,
    },
    /// An eviction would lose its work. This is a blocker once `drain.waitForJobs` has passed. Allow more time there.
    JobUnfinished "job-unfinished" Warning Waivable "A pod that should finish has not",
    /// Raise `timeouts.evict`, or set `drain.gracePeriodSeconds`.
    GracePeriodTooLong "grace-period-too-long" Warning Waivable "A pod may take longer to stop than the drain waits",
    /// Give the pod a controller, or set `drain.evictUnmanagedPods`.
    UnmanagedPod "unmanaged-pod" Blocker Waivable "No controller would bring the pod back",
    /// This also covers a DaemonSet pod's generic ephemeral volume. Allow the loss [for some
    /// pods](workloads.md#data-in-emptydir-volumes), or set `drain.deleteEmptyDirData`.
    EmptyDirData "empty-dir-data" Blocker Waivable "Evicting the pod would delete its emptyDir data",
    /// Its volume could come back during the change. The workload sets `nodeName` or has another scheduler, for
    /// example, or the node has no room for the fence pod. Follow the finding's remedy, or scale the workload down.
    CannotFence "cannot-fence" Blocker Unwaivable "A workload with a counted volume cannot be kept off the node",
    /// Admission refuses the small [anchor](repair.md#a-busy-mount) pod in the claim's namespace. This is a blocker
    /// below Kubernetes 1.24.9. Leave room in the quota, or exempt the label `unmoor/role=anchor` from the policy.
    CannotAnchor "cannot-anchor" Warning Waivable "Nothing could keep a disk attached if its unmount sticks" {
        AnchorNeeded Blocker,
    },
    /// Move its manifest away until the node is done.
    StaticPodVolume "static-pod-volume" Blocker Unwaivable "A static pod has a counted volume and cannot be evicted",
    /// No order of eviction lets every volume unmount. Move one provider by hand, or put its volume on other storage.
    ProviderCycle "provider-cycle" Blocker Unwaivable "Storage providers depend on each other",
    /// The pod is down until the node returns. Make sure that the other replicas can carry the load.
    LocalVolumePinsPod "local-volume-pins-pod" Warning Waivable "A pod's volume ties it to this node",
    /// The pod is down until the node returns. This is a blocker when you drain several nodes. Add a node, or accept
    /// the downtime.
    NoRoom "no-room" Warning Waivable "No other node has room for the pod",
    /// Its pods cannot stop, and its volumes cannot be unmounted. Bring it back, or leave it out with `--skip`.
    NodeNotReady "node-not-ready" Blocker Waivable "The node is not Ready",
    /// It runs Windows, or is a virtual kubelet. Leave it out of the plan.
    UnsupportedNode "unsupported-node" Blocker Unwaivable "The node is not a Linux machine with a kubelet" {
        UnsupportedNodeSkipped Warning,
    },
    /// Waive the rule if you accept that.
    SingleNodeCluster "single-node-cluster" Blocker Waivable "Draining the only node stops every workload",
    /// With two nodes down, the control plane may lose its quorum. Fix that node first.
    ControlPlaneUnhealthy "control-plane-unhealthy" Blocker Waivable "Another control-plane node is unhealthy",
    /// Apply the roles from `unmoor print rbac`. In `check`, a permission that only `apply` needs is a warning.
    MissingPermission "missing-permission" Blocker Unwaivable "The credentials lack a permission that the work needs" {
        PermissionOnlyForApply Warning,
    },
    /// The plan's `clusterUID` does not match. Choose the right kubeconfig context.
    WrongCluster "wrong-cluster" Blocker Unwaivable "The plan is pinned to another cluster",
    /// A kubelet would be newer than the oldest API server, or too far behind it. Give the plan a `controlPlane`, or
    /// change its target or its nodes.
    VersionSkew "version-skew" Blocker Waivable "The target version does not fit the API server, or is a downgrade" {
        NewerPatchThanServer Warning,
        StillTooOld Warning,
        OldKubeProxy Warning,
        ControlPlaneDowngrade Blocker,
    },
    /// Flags and features that this release removes go unnoticed. Use a newer unmoor, or read the release notes.
    TargetUnknown "target-unknown" Warning Waivable "The target version is newer than unmoor's tables",
    /// Another driver will mount those volumes. If you do not want that, set the feature gate in `target.featureGates`.
    MigrationFlips "migration-flips" Note Waivable "The change turns CSI migration on or off",
    /// Otherwise volumes do not mount. Turn migration on in the controller manager and the scheduler first, and off
    /// there last.
    MigrationOrder "migration-order" Blocker Waivable "The controller manager's migration gates must change first, or last",
    /// Its pods could not start again. A bound claim counts even while no pod on the node uses it. Move the data to a CSI
    /// volume first.
    RemovedVolumeType "removed-volume-type" Blocker Waivable "The target kubelet has no plugin for a volume in use",
    /// Find the caller in the audit log, and upgrade it first.
    RemovedApi "removed-api" Warning Waivable "An API that is still called goes away on the route",
    /// That can strand volumes. Use an `installer`, or give the step `restartsKubelet: true`.
    UndrainedRestart "undrained-restart" Blocker Waivable "A control-plane step restarts a kubelet that is not drained",
    /// The component would not start. Remove the flag or admission plugin, or do that in a step that
    /// [`handles`](steps.md#what-the-new-kubelet-would-refuse) it.
    RemovedFlag "removed-flag" Blocker Waivable "The target release refuses a flag in use",
    /// The component would not start. Set the feature gate to `null` in `target.featureGates`, and have a step apply
    /// that.
    RemovedFeatureGate "removed-feature-gate" Blocker Waivable "The target release refuses a feature gate in use",
    /// Dockershim ends in 1.24, CRI v1alpha2 in 1.26, and cgroup v1 by default in 1.35. kubeadm 1.33 refuses kernels
    /// before 4.19. Change the runtime or the host first.
    UnsupportedRuntime "unsupported-runtime" Blocker Waivable "The target kubelet cannot run on this runtime or cgroup version",
    /// The change would have no effect. If a command-line flag sets the feature gate, take it off in an `upgrade` step.
    /// If another gate decides the migration, name that one in the plan too.
    GateOverridden "gate-overridden" Blocker Waivable "A command-line flag or another gate overrides a gate of the plan",
    /// For example, from 1.34 a static pod may not refer to an API object. Follow the finding's remedy before the
    /// upgrade.
    RemovedFeature "removed-feature" Blocker Waivable "The target release drops or changes something in use",
    /// Secrets could become unreadable, or people be locked out. Put the setting into kubeadm's ConfigMap. A setting in
    /// the kubelet's config file is only a warning.
    SettingLost "setting-lost" Blocker Waivable "kubeadm would overwrite a setting that was made on the node",
    /// Choose a later patch release.
    BadRelease "bad-release" Blocker Waivable "A release on the way is known to fail its upgrade",
    /// Correct `installer`, or leave the node out.
    WrongInstaller "wrong-installer" Blocker Waivable "The plan's installer does not fit the node",
    /// etcd must reach 3.5.26 before 3.6, and 3.6.11 before 3.7, or it can lose its quorum. Use `installer: kubeadm`,
    /// or add the release that the finding names.
    EtcdVersion "etcd-version" Blocker Waivable "etcd is too old for its next minor release",
    /// This is a warning from 80% of etcd's quota, and a blocker from 95%. Repair the member, or compact and defragment
    /// the database.
    EtcdUnhealthy "etcd-unhealthy" Blocker Waivable "etcd is unhealthy, or out of space",
    /// An upgrade of the control plane cannot be undone. [Take a backup in a step](installers.md#backups), or waive the
    /// rule if you have one.
    NoBackup "no-backup" Blocker Waivable "No step would back up the cluster's data",
    /// They hold every Secret. Move them to safe storage, or remove them.
    BackupKept "backup-kept" Note Waivable "A node has copies of the cluster's data",
    /// This is a warning within 30 days, and a blocker within one day. Short-lived certificates have shorter limits.
    /// Renew the certificate first.
    CertificateExpiring "certificate-expiring" Blocker Waivable "A certificate has expired, or soon will",
    /// Each release needs 300 MiB, or 2 GiB on RKE2, plus room for the backups and the kubelet's default eviction
    /// threshold. Free some space.
    DiskSpace "disk-space" Blocker Waivable "The node has too little free space for the upgrade",
    /// It may be misspelt, or hide a later finding. Remove or correct it.
    UnusedWaiver "unused-waiver" Warning Unwaivable "A waiver matches nothing",
    /// Another plan or command has the node, or has left an upgrade of the control plane unfinished. Finish that run
    /// with its own plan, or run `unmoor release`. If the plan itself has the node, `check` only warns.
    NodeHeld "node-held" Blocker Unwaivable "A run holds the node" {
        TaintLeft Warning,
        UpgradeOvertaken Warning,
        TakenByOtherCommand Blocker,
    },
    /// Run `apply` again.
    NodeGone "node-gone" Blocker Unwaivable "The node was deleted or replaced" {
        DeletedBeforeStart Warning,
    },
    /// The finding quotes the server or its admission webhook. Fix the cause, and run the command again.
    EvictionRefused "eviction-refused" Blocker Unwaivable "The API server refuses to evict a pod",
    /// Read its output with `unmoor logs NODE`, and then [retry it](recovery.md#a-step-has-failed).
    StepFailed "step-failed" Blocker Unwaivable "A step failed or was lost",
    /// The new steps would never run on that node. Give the plan a new name, or use `nodes.when`. If you only corrected
    /// a step, waive the rule.
    StepsChanged "steps-changed" Blocker Waivable "A plan with no target is done under its name, with other steps",
    /// No new, Ready kubelet or API server at the target has been seen. Fix it, and run `apply` again.
    NotConfirmed "not-confirmed" Blocker Unwaivable "A change has started and the new kubelet is not confirmed",
    /// The same change would break every other node. Fix the node and run the command again, or correct the plan and
    /// add `--retry NODE`.
    NodeUnhealthy "node-unhealthy" Blocker Waivable "The node is less healthy than before its cordon",
    /// Someone deleted the fence, so the kubelet may have restarted with the volume mounted. Check that workload's
    /// data, run `unmoor scan`, and then run `apply` again.
    FenceBreached "fence-breached" Blocker Unwaivable "A volume came back to the node during its change" {
        FenceBreachReported Warning,
    },
    /// The new kubelet stayed unhealthy, so the old kubelet is back in service. Read the kubelet's log, fix the cause,
    /// and run `apply` with `--retry NODE`.
    RolledBack "rolled-back" Blocker Unwaivable "The node rolled itself back" {
        RolledBackEarlier Warning,
    },
    /// No plan starts another node until they are. Fix them and run `apply` again. To go on without them, run `unmoor
    /// release NODE`.
    NotSettled "not-settled" Blocker Waivable "Evicted workloads are not ready again",
    /// Read the other findings, and run the command again.
    TimedOut "timed-out" Blocker Unwaivable "A wait reached its deadline",
    /// The finding says why, such as a gate, a limit or a NotReady node. Run `apply` again when that has changed.
    RolloutPaused "rollout-paused" Blocker Unwaivable "The rollout started no further node",
    /// The finding shows its output. Fix the cause, and run `apply` again.
    HookFailed "hook-failed" Blocker Unwaivable "A hook failed",
    /// Apply that plan again. See [when a run is killed](hooks.md#when-a-run-is-killed).
    HookOwed "hook-owed" Blocker Unwaivable "An earlier run has not run all its hooks",
    /// `apply` would wait for it. If the gate can never pass, correct it in the plan.
    GateClosed "gate-closed" Warning Waivable "A gate does not pass now",
    /// Run `apply` again without `--skip`.
    NodeSkipped "node-skipped" Warning Unwaivable "The run left a node out",
    /// There is nothing to do.
    VolumeMigrated "volume-migrated" Note Unwaivable "A volume moved between its in-tree plugin and CSI",
    /// The finding says what unmoor unmounted, wrote or removed.
    Mended "mended" Note Unwaivable "Damage on the host was fixed",
}
