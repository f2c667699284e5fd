#!/bin/sh
# boot CLUSTER_DIR NODE: what a virtual machine does before systemd starts.
set -eu
export PATH=/usr/sbin:/usr/bin
disk=$1/$2

if [ ! -e /etc/lab ]; then
    cp -a "$disk/etc" "$disk/usr" /
    # These logs are read from outside, also while the guest is down.
    for log in containerd kubelet; do
        : >"$disk/var/log/$log.log"
        ln -s "$disk/var/log/$log.log" /var/log
    done
    systemctl --quiet --root=/ add-wants multi-user.target node.target
    sync
fi

mount --mkdir -t 9p -o trans=virtio,msize=512000,cache=loose,ro releases "$(cat /etc/lab/releases)"
sh -eu /etc/lab/on-boot
exec /lib/systemd/systemd
