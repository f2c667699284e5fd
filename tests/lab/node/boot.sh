#!/bin/sh
# boot CLUSTER_DIR NODE: the first process of a node, in namespaces of its own.
set -eu
[ $$ = 1 ] || { echo 'boot: must be the first process of a PID namespace' >&2 && exit 1; }
cluster=$1 node=$2
disk=$cluster/$node
hostname "$node"

# This namespace began as a private copy of the machine's. Drop its copies of mounts that are about to be covered.
findmnt --raw --noheadings --output TARGET | grep -E '^/(mnt|root|run|tmp|usr/local|var/lib|var/log)/' | sort -r |
    xargs -r umount --lazy --no-mtab --no-canonicalize || :

# Everything writable is the node's own, and outlives a reboot where it would on a real machine.
mount -t overlay overlay -o "lowerdir=/etc,upperdir=$disk/etc,workdir=$disk/etc.work" /etc
# A node that installs packages has its own /usr too.
[ ! -d "$disk/usr.upper" ] ||
    mount -t overlay overlay -o "lowerdir=/usr,upperdir=$disk/usr.upper,workdir=$disk/usr.work" /usr
for directory in /mnt /root /tmp /usr/local /var/lib /var/log; do
    mount --bind "$disk$directory" "$directory"
done
mount --bind "$cluster" "$cluster"
# This also hides the sockets of the machine's init.
mount -t tmpfs -o mode=755 tmpfs /run

mount -t tmpfs -o mode=755 tmpfs "$disk/dev"
for device in null zero full random urandom tty kmsg fuse loop-control fd stdin stdout stderr; do
    [ ! -e "/dev/$device" ] || cp -a "/dev/$device" "$disk/dev"
done
umount --recursive --lazy --no-mtab /dev
mount --move --no-mtab "$disk/dev" /dev
mkdir /dev/pts /dev/shm /run/sshd /run/masks
mount -t devpts -o newinstance,ptmxmode=666 devpts /dev/pts
ln -s pts/ptmx /dev/ptmx
/usr/local/libexec/lab internal make-loop-nodes

# In a cgroup namespace, a fresh mount shows only the node's own subtree.
umount --recursive --lazy /sys
mount -t sysfs -o ro sysfs /sys
if [ "$(grep -c . /proc/self/cgroup)" = 1 ]; then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    # Only a cgroup without processes can hand controllers down.
    mkdir /sys/fs/cgroup/init.scope
    echo $$ >/sys/fs/cgroup/init.scope/cgroup.procs
    sed 's/[^ ][^ ]*/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
else
    mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
    while IFS=: read -r _ controllers _; do
        case $controllers in
        '') mount --mkdir -t cgroup2 cgroup2 /sys/fs/cgroup/unified ;;
        name=*) mount --mkdir -t cgroup -o "none,$controllers" cgroup "/sys/fs/cgroup/${controllers#name=}" ;;
        *) mount --mkdir -t cgroup -o "$controllers" cgroup "/sys/fs/cgroup/$controllers" ;;
        esac
    done </proc/self/cgroup
fi
# The in-tree RBD plugin looks for its devices here; `rbd map` adds them.
mount -t tmpfs tmpfs /sys/bus
mkdir -p /sys/bus/rbd/devices

# Kernel settings are the machine's. The ones that a kubelet insists on writing become plain files.
mask() {
    copy=/run/masks/${1##*/}
    cat "$2" >"$copy"
    mount --bind "$copy" "$1"
}
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
    kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
    mask "/proc/sys/$setting" "/proc/sys/$setting"
done
mask /proc/sys/kernel/random/boot_id /proc/sys/kernel/random/uuid
[ ! -e /proc/sysrq-trigger ] || mask /proc/sysrq-trigger /dev/null

mount -o remount,bind,ro /
mount --make-rshared /
sh -eu /etc/lab/on-boot

if [ -d /etc/lab/units ]; then
    # With only the lab's units and no generators, systemd starts nothing that would configure the machine.
    exec env container=lab SYSTEMD_UNIT_PATH=/run/systemd/transient:/etc/lab/units SYSTEMD_GENERATOR_PATH=/nonexistent \
        /lib/systemd/systemd --unit=node.target --log-target=console --show-status=no
fi
exec tini -- /usr/local/libexec/services
