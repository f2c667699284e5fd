# Hands migrated RBD volumes back to the in-tree plugin. docs/migration.md lists the other plugins' gates.
# Leave the gate on in kube-controller-manager and kube-scheduler until every node is done.
# With kubeadm, also take it out of the kubelet-config ConfigMap, or the next `kubeadm upgrade` turns it on again.
# It assumes a systemd unit named kubelet.
apiVersion: unmoor/v1
kind: UpgradePlan
metadata:
  name: rbd-migration-off
spec:
  target:
    featureGates:
      # null removes the gate. For a plugin that is migrated by default, write false.
      CSIMigrationRBD: null
      csiMigrationRBD: null # as 1.23 spells it
      InTreePluginRBDUnregister: null
  nodes:
    all: true
  host:
    via: ssh
    ssh: {user: ops, sudo: true}
  steps:
    upgrade:
      - name: gates
        builtin: featureGates
      - name: restart
        run: systemctl restart kubelet
