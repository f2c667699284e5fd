#!/bin/sh
# Gives a kubeadm node an apt of its own, which knows nothing of the machine's packages and sources.
set -eu
mkdir -p /var/lib/cache/apt/archives/partial /var/lib/apt/lists/partial /var/lib/dpkg/info /var/lib/dpkg/updates \
    /var/log/apt /var/lib/apt/etc/preferences.d
touch /var/lib/dpkg/status
mount --bind /var/lib/cache /var/cache
mount --bind /var/lib/apt/etc /etc/apt
echo 1 >/proc/sys/net/ipv4/ip_forward
