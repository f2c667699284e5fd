#!/bin/sh
# Stops the kubelet until `restart-kubelet` or a reboot.
set -eu
[ ! -d /run/systemd/system ] || exec systemctl stop kubelet
: >/run/kubelet.stopped
until [ -e /run/kubelet.idle ]; do
    if [ -s /run/kubelet.pid ]; then
        kill "$(cat /run/kubelet.pid)" 2>/dev/null || :
        rm /run/kubelet.pid
    fi
    sleep 0.05
done
