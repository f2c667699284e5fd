#!/bin/sh
# Stands in for Ceph's client: the calls that the kubelet's in-tree RBD plugin makes, served from the lab's disks.
set -eu
case $1 in
status)
    echo 'Watchers: none'
    ;;
map)
    loop=$(/usr/local/libexec/lab internal use-disk "${2#*/}")
    number=${loop#/dev/loop}
    entry=/sys/bus/rbd/devices/$number
    [ -e "/dev/rbd$number" ] || mknod "/dev/rbd$number" b 7 "$number"
    mkdir -p "$entry"
    echo "${2%/*}" >"$entry/pool"
    echo "${2#*/}" >"$entry/name"
    echo "/dev/rbd$number"
    ;;
unmap)
    number=${2#/dev/rbd}
    if grep -qs "^[0-9]* [0-9]* 7:$number " /proc/[0-9]*/mountinfo; then
        echo 'rbd: unmap failed: (16) Device or resource busy' >&2
        exit 16
    fi
    rm "/dev/rbd$number" "/sys/bus/rbd/devices/$number/pool" "/sys/bus/rbd/devices/$number/name"
    rmdir "/sys/bus/rbd/devices/$number"
    ;;
*)
    echo "rbd: the lab does not implement '$1'" >&2
    exit 22
    ;;
esac
