#!/bin/sh
# Like `systemctl restart kubelet`: returns once a new process exists, healthy or not.
set -eu
[ ! -d /run/systemd/system ] || exec systemctl restart kubelet
/usr/local/sbin/stop-kubelet
rm -f /run/kubelet.pid /run/kubelet.stopped
until [ -s /run/kubelet.pid ]; do sleep 0.05; done
