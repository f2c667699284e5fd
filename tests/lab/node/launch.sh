#!/bin/sh
# Becomes the kubelet, once the lab has recorded what is mounted.
set -eu
exec >>/var/log/kubelet.log 2>&1
echo 'lab: launching the kubelet'
gates=$(cat /etc/lab/gates)
minor=$(cut -d . -f 2 /etc/lab/version)

# shellcheck disable=SC2046 # the file holds one flag a word
set -- --config=/etc/kubernetes/kubelet.yaml --kubeconfig=/etc/kubernetes/kubelet.conf -v=2 \
    --container-runtime-endpoint=unix:///run/containerd/containerd.sock $(cat /etc/lab/flags)
[ "$minor" -ge 24 ] || set -- "$@" --container-runtime=remote
[ -z "$gates" ] || set -- "$@" "--feature-gates=$gates"

/usr/local/libexec/lab internal record-start
echo $$ >/run/kubelet.pid
exec /usr/local/bin/kubelet "$@"
