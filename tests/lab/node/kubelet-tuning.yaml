volumePluginDir: /var/lib/flexvolume
clusterDNS: [198.19.255.10]
makeIPTablesUtilChains: false
# The node shares the machine's memory and disk, so it must not react to them.
enforceNodeAllocatable: []
failSwapOn: false
imageGCHighThresholdPercent: 100
evictionHard:
  memory.available: 1Mi
# Changes are reported quickly; an unchanged status as rarely as by default.
nodeStatusUpdateFrequency: 1s
nodeStatusReportFrequency: 5m
kubeAPIQPS: 50
kubeAPIBurst: 100
