#!/bin/sh
# The service manager of a node without systemd. The node goes down when this ends.
set -eu
echo $$ >/run/services.pid
/usr/sbin/sshd -E /var/log/sshd.log
containerd >>/var/log/containerd.log 2>&1 &
/usr/local/libexec/load-image

while :; do
    while [ -e /run/kubelet.stopped ]; do
        : >/run/kubelet.idle
        sleep 0.1
    done
    rm -f /run/kubelet.idle
    /usr/local/libexec/launch || [ -e /run/kubelet.stopped ] || sleep 1
done
