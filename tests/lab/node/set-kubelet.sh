#!/bin/sh
# set-kubelet VERSION [GATES]: what a package upgrade and a service restart do on a real node.
set -eu
version=${1:?usage: set-kubelet VERSION [GATES]}
version=${version#v}
binary=$(cat /etc/lab/releases)/$version/bin/kubelet
[ -x "$binary" ] || { echo "set-kubelet: the lab has not installed Kubernetes $version" >&2 && exit 1; }
ln -sfn "$binary" /usr/local/bin/kubelet
echo "$version" >/etc/lab/version
echo "${2-}" >/etc/lab/gates
exec /usr/local/sbin/restart-kubelet
