//! Feature gates that kubelets have stopped knowing. An unknown gate stops a kubelet from starting.

use std::collections::BTreeMap;

/// The first minor that refuses them, and their names. From 1.35 these come from release notes, which omit some.
const REMOVED: &[(u32, &str)] = &[
    (
        21,
        "AttachVolumeLimit BlockVolume CSIBlockVolume CSIDriverRegistry CSIMigrationAWSComplete \
         CSIMigrationAzureDiskComplete CSIMigrationAzureFileComplete CSIMigrationGCEComplete \
         CSIMigrationOpenStackComplete CSINodeInfo EvenPodsSpread RotateKubeletClientCertificate TokenRequest \
         TokenRequestProjection VolumePVCDataSource WindowsGMSA WindowsRunAsUserName",
    ),
    (
        22,
        "BalanceAttachedNodeVolumes CRIContainerLogRotation CSIMigrationvSphereComplete ExternalPolicyForExternalIP \
         LegacyNodeRoleBehavior NodeDisruptionExclusion RootCAConfigMap RunAsGroup SCTPSupport ServiceAppProtocol \
         ServiceNodeExclusion ServiceTopology VolumeSnapshotDataSource",
    ),
    (
        23,
        "AllowInsecureBackendProxy BoundServiceAccountTokenVolume CronJobControllerV2 ServiceAccountIssuerDiscovery \
         StartupProbe SupportNodePidsLimit SupportPodPidsLimit Sysctls",
    ),
    (
        24,
        "HugePageStorageMediumSize ImmutableEphemeralVolumes NamespaceDefaultLabelName RuntimeClass \
         SetHostnameAsFQDN StreamingProxyRedirects ValidateProxyRedirects WarningHeaders csiMigrationRBD",
    ),
    (
        25,
        "CSIServiceAccountToken CSIVolumeFSGroupPolicy ConfigurableFSGroupPolicy EndpointSlice \
         EndpointSliceNodeName EndpointSliceProxying GenericEphemeralVolume IPv6DualStack \
         IngressClassNamespacedParams PodDisruptionBudget SelectorIndex StorageObjectInUseProtection \
         TTLAfterFinished VolumeSubpath WindowsEndpointSliceProxying",
    ),
    (
        26,
        "CSIMigrationOpenStack CSRDuration DefaultPodTopologySpread DynamicKubeletConfig IndexedJob \
         NonPreemptingPriority PodAffinityNamespaceSelector PodOverhead PreferNominatedNode \
         ServiceLBNodePortControl ServiceLoadBalancerClass SuspendJob",
    ),
    (
        27,
        "CSIInlineVolume CSIMigration CSIMigrationAWS CSIMigrationAzureDisk ControllerManagerLeaderMigration \
         DaemonSetUpdateSurge EphemeralContainers ExpandCSIVolumes ExpandInUsePersistentVolumes \
         ExpandPersistentVolumes IdentifyPodOS LocalStorageCapacityIsolation NetworkPolicyEndPort \
         StatefulSetMinReadySeconds",
    ),
    (
        28,
        "AdvancedAuditing CSIMigrationGCE CSIStorageCapacity DelegateFSGroupToCSIDriver DevicePlugins \
         DisableAcceleratorUsageMetrics DryRun EndpointSliceTerminatingCondition KubeletCredentialProviders \
         MixedProtocolLBService NetworkPolicyStatus PodHasNetworkCondition PodSecurity ServiceIPStaticSubrange \
         ServiceInternalTrafficPolicy UserNamespacesStatelessPodsSupport WindowsHostProcessContainers",
    ),
    (
        29,
        "CSIMigrationvSphere CronJobTimeZone DownwardAPIHugePages GRPCContainerProbe \
         JobMutableNodeSchedulingDirectives JobTrackingWithFinalizers LegacyServiceAccountTokenNoAutoGeneration \
         MultiCIDRRangeAllocator OpenAPIV3 ProbeTerminationGracePeriod RetroactiveDefaultStorageClass \
         SeccompDefault TopologyManager",
    ),
    (
        30,
        "APISelfSubjectReview CSIMigrationAzureFile ExpandedDNSConfig ExperimentalHostUserNamespaceDefaulting \
         IPTablesOwnershipCleanup KubeletPodResources KubeletPodResourcesGetAllocatable \
         LegacyServiceAccountTokenTracking MinimizeIPTablesRestore ProxyTerminatingEndpoints RemoveSelfLink \
         SecurityContextDeny",
    ),
    (
        31,
        "APIPriorityAndFairness CSIMigrationRBD CSINodeExpandSecret ConsistentHTTPGetHandlers \
         CustomResourceValidationExpressions DefaultHostNetworkHostPortsInPodTemplates InTreePluginAWSUnregister \
         InTreePluginAzureDiskUnregister InTreePluginAzureFileUnregister InTreePluginGCEUnregister \
         InTreePluginOpenStackUnregister InTreePluginRBDUnregister InTreePluginvSphereUnregister JobReadyPods \
         ReadWriteOncePod ServiceNodePortStaticSubrange SkipReadOnlyValidationGCE",
    ),
    (
        32,
        "CloudDualStackNodeIPs DRAControlPlaneController HPAContainerMetrics KMSv2 KMSv2KDF \
         LegacyServiceAccountTokenCleanUp MinDomainsInPodTopologySpread NewVolumeManagerReconstruction \
         NodeOutOfServiceVolumeDetach PodHostIPs ServerSideApply ServerSideFieldValidation \
         StableLoadBalancerNodeSet ValidatingAdmissionPolicy ZeroLimitedNominalConcurrencyShares",
    ),
    (
        33,
        "APIListChunking AdmissionWebhookMatchConditions AggregatedDiscoveryEndpoint AppArmor AppArmorFields \
         CPUManager DisableCloudProviders DisableKubeletCloudCredentialProviders EfficientWatchResumption \
         JobPodFailurePolicy KubeProxyDrainingTerminatingNodes PDBUnhealthyPodEvictionPolicy \
         PersistentVolumeLastPhaseTransitionTime RemainingItemCount VolumeCapacityPriority WatchBookmark",
    ),
    (
        34,
        "DevicePluginCDIDevices ElasticIndexedJob PodDisruptionConditions StatefulSetStartOrdinal",
    ),
    (
        35,
        "ComponentSLIs SizeMemoryBackedVolumes StrictCostEnforcementForVAP StrictCostEnforcementForWebhooks \
         UserNamespacesPodSecurityStandards",
    ),
    (
        36,
        "CSIMigrationPortworx HonorPVReclaimPolicy InTreePluginPortworxUnregister \
         WatchFromStorageWithoutResourceVersion",
    ),
    (
        37,
        "APIServerTracing AnyVolumeDataSource BtreeWatchCache ConsistentListFromCache GangScheduling \
         OrderedNamespaceDeletion PreventStaticPodAPIReferences RelaxedDNSSearchValidation \
         ResilientWatchCacheInitialization RetryGenerateName SidecarContainers StreamingCollectionEncodingToJSON \
         StreamingCollectionEncodingToProtobuf WorkloadAwarePreemption",
    ),
];

/// Every removed gate, with the first minor that refuses it.
pub fn removed() -> impl Iterator<Item = (&'static str, u32)> {
    REMOVED
        .iter()
        .flat_map(|&(minor, names)| names.split(' ').map(move |name| (name, minor)))
}

pub fn removed_in(gate: &str) -> Option<u32> {
    removed()
        .find(|&(name, _)| name == gate)
        .map(|(_, minor)| minor)
}

/// Reads the value of `--feature-gates`. The last setting of a gate wins; what Go would not parse is left out.
pub fn parse(list: &str) -> BTreeMap<String, bool> {
    let setting = |pair: &str| {
        let (name, value) = pair.split_once('=')?;
        let value = match value.trim() {
            "1" | "t" | "T" | "true" | "TRUE" | "True" => true,
            "0" | "f" | "F" | "false" | "FALSE" | "False" => false,
            _ => return None,
        };
        Some((name.trim().to_owned(), value))
    };
    list.split(',').filter_map(setting).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_is_read_as_go_reads_it() {
        let expected = BTreeMap::from([("A".to_owned(), false), ("B".to_owned(), true)]);
        assert_eq!(parse("A=true, B = 1,,C,D=maybe,A=False"), expected);
    }

    #[test]
    fn each_gate_is_listed_once() {
        for (name, minor) in removed() {
            assert!(
                !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric()),
                "{name:?}"
            );
            assert_eq!(removed_in(name), Some(minor), "{name}");
        }
    }
}
