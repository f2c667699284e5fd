apiVersion: unmoor/v1
kind: UpgradePlan
metadata:
  name: sample
spec:
  target:
    kubeletVersion: v1.24.3
    featureGates: {GracefulNodeShutdown: true, csiMigrationRBD: null}
  nodes:
    names: [n1]
  host:
    via: ssh
    ssh: {address: Name, user: ops, sudo: true, options: [-o, ConnectTimeout=30]}
    pod: {image: "busybox:lab", namespace: kube-system, imagePullSecrets: [registry]}
    kubeletRoot: /var/lib/kubelet
  drain:
    deleteEmptyDirData: true
    evictUnmanagedPods: true
    gracePeriodSeconds: 20
    maxVolumesInFlight: 4
    storageProviders:
      - {selector: app=nfs-server, namespace: storage, drivers: [nfs]}
  repair: {staleMounts: false}
  steps:
    prepare:
      - {name: download, run: echo downloaded, timeout: 90s}
    upgrade:
      - name: kubelet
        run: |
          echo "no package for $UNMOOR_KUBELET_VERSION"
          exit 7
    confirm:
      - {name: smoke, run: "true", where: operator}
  timeouts: {evict: 11m, unmount: 6m, step: 31m, confirm: 7m, settle: 12m, gate: 13m}
  rollout:
    maxUnavailable: 25%
    canary: 2
    soak: 1s
    zoneLabel: rack
    gates:
      - {name: always, run: "true"}
  accept:
    - {rule: no-room, object: pod/default/*, reason: A short outage is fine.}
