#!/bin/sh
# Reads a node and changes nothing. It follows kernel.sh and setup.sh. unmoor judges what it prints.
#   collect.sh MARK survey [JOURNAL]
#   collect.sh MARK earlier JOURNAL
#   collect.sh MARK ask [QUESTION SUBJECT]...       in kernel.sh
#   collect.sh MARK layout CONFIG DROP-INS BINARY ROOT...    in the kubelet's mount namespace
#   collect.sh MARK look [KIND PATH]...             in the kubelet's mount namespace
#   collect.sh MARK setup UNIT KUBECONFIG STATIC-PODS ROLE    in setup.sh
# Only a disposable process ever touches a mount point, since a dead mount hangs whatever does.
set -u
export LC_ALL=C PATH="$PATH:/usr/sbin:/usr/bin:/sbin:/bin"
# shellcheck disable=SC2034 # kernel.sh reads it
mark=$1

identity() {
    id -u && uname -n && cat /proc/sys/kernel/random/boot_id /proc/uptime && date +%s.%N &&
        stat -L -c %i /proc/1/ns/mnt /proc/self/ns/mnt /proc/1/ns/pid || return
    if [ -e /sys/fs/cgroup/cgroup.controllers ]; then echo 2; else echo 1; fi
    cat /proc/sys/fs/mount-max 2>/dev/null || echo 0
    cat /etc/machine-id /var/lib/dbus/machine-id 2>/dev/null || :
}

# Processes come and go, so grep's status says nothing here. The reader insists on seeing PID 1.
every_process() { grep -sH '' /proc/[0-9]*/"$1" || :; }

kubelet() {
    readlink "$1/ns/mnt" && readlink "$1/cwd" && readlink "$1/exe" && stat -L -c %d:%i "$1/exe" && cat "$1/cmdline"
}

# The process is asked about before the exit status, so that a step that ends in between is not taken for lost.
step() {
    if { read -r pid ticks <"$1/pid"; } 2>/dev/null; then
        if [ "$(sed 's/.*) //' "/proc/$pid/stat" 2>/dev/null | cut -d ' ' -f 20)" = "$ticks" ]; then echo alive; else echo dead; fi
    else
        echo unstarted
    fi
    cat "$1/exit" 2>/dev/null || echo none
    cat "$1/started" 2>/dev/null || stat -c %Y "$1"
    tail -c 2000 "$1/log" 2>/dev/null || :
}

script_digest() {
    if [ -e "$1/script" ]; then sha256sum <"$1/script"; else cat "$1/script-digest"; fi
}

journal() {
    attempt=0
    for entry in "$1"/[1-9]*; do
        if [ "${entry##*/}" -gt "$attempt" ] 2>/dev/null; then attempt=${entry##*/}; fi
    done
    section journal echo "$attempt" "$(cat "$1/$attempt/closed" 2>/dev/null)"
    [ ! -e "$1/$attempt/closed" ] || section closed-at stat -c %Y "$1/$attempt/closed"
    for entry in "$1/$attempt"/.retired/*/upgrade-*; do
        [ ! -d "$entry" ] || section retired-upgrade :
    done
    for entry in "$1/$attempt"/*; do
        [ ! -d "$entry" ] || section "step ${entry##*/}" step "$entry"
        # A step that ran on the operator's side may have left no digest, which is no failure of the whole inspection.
        [ ! -d "$entry" ] || [ ! -e "$1/$attempt/closed" ] || section "script ${entry##*/}" script_digest "$entry" || :
    done
}

# Prints why nothing could be written to the directory $1, which need not exist yet.
write_fault() {
    nearest=$1
    until [ -e "$nearest" ] || [ -L "$nearest" ]; do nearest=${nearest%/*}; nearest=${nearest:-/}; done
    if [ ! -d "$nearest" ]; then
        echo "$nearest is no directory"
    elif [ ! -w "$nearest" ]; then
        echo "$nearest is read-only"
    else
        # Free and total blocks, then inodes. A total of 0 stands for no limit.
        case $(stat -f -c ' %f/%b %d/%c' "$nearest" 2>/dev/null) in *" 0/"[1-9]*) echo "$nearest is full" ;; esac
    fi
}

survey() {
    section identity identity || return 0
    read_kernel
    # Afterwards, so that whatever was found above and is still there has a name.
    section processes every_process stat
    section cgroups every_process cgroup
    grep -slxE 'kubelet|kubelite|hyperkube|k3s(-server|-agent)?' /proc/[0-9]*/comm | while read -r file; do
        process=${file%/comm}
        section "kubelet ${process#/proc/}" kubelet "$process"
    done
    [ -n "${1-}" ] || return 0
    section journal-fault write_fault "/var/lib/unmoor/$1"
    journal "/var/lib/unmoor/$1"
}

earlier() {
    section identity identity || return 0
    journal "/var/lib/unmoor/$1"
    set -- "/var/lib/unmoor/$1/$attempt"/upgrade-*/environment
    [ ! -e "$1" ] || section version-before sed -n 's/^UNMOOR_PREVIOUS_VERSION=//p' "$@"
}

# Each pattern ends in `*`, so the shell reads a mount point's name from its parent and never enters it.
directories() {
    printf '%s\0' pods/* pods/*/volumes/*/* pods/*/volumeDevices/*/* pods/*/volumes/kubernetes.io~csi/*/* \
        plugins/kubernetes.io/csi/*/* plugins/kubernetes.io/csi/*/*/* plugins/kubernetes.io/*/mounts/*
}

volume_data() {
    for directory in pods/*/volumes/kubernetes.io~csi/* plugins/kubernetes.io/csi/*/*; do
        [ -f "$directory/vol_data.json" ] || continue
        printf '%s\0' "$directory"
        { while read -r line || [ -n "$line" ]; do printf %s "$line"; done <"$directory/vol_data.json"; } 2>/dev/null
        printf '\0'
    done
}

enter_root() {
    for root in "$@"; do
        [ ! -d "$root/pods" ] || { cd -P "$root" && printf %s "$PWD" && return; }
    done
    return 1
}

config() { readlink -f "$1" && stat -L -c %Y "$1" && head -c 1048576 "$1"; }

# In the kubelet's order: by name, with each directory's files in its place.
drop_ins() {
    for entry in "$1"/.[!.]* "$1"/*; do
        if [ -d "$entry" ]; then
            [ -L "$entry" ] || drop_ins "$entry"
        elif [ -e "$entry" ] && [ "${entry%.conf}" != "$entry" ]; then
            section drop-in config "$entry"
        fi
    done
}

layout() {
    [ -z "$1" ] || section config config "$1"
    [ -z "$2" ] || drop_ins "$2"
    [ -z "$3" ] || section binary stat -L -c %d:%i "$3"
    shift 3
    section root enter_root "$@" || return 0
    section directories directories
    section volume-data volume_data
}

has_files() {
    [ ! -L "$1" ] || return
    for file in "$1"/* "$1"/.[!.]* "$1"/..?*; do
        if [ -e "$file" ] || [ -L "$file" ]; then return; fi
    done
    return 1
}

# Prints the position of each question whose answer is yes.
answers() {
    position=0 probes=
    while [ $# -gt 1 ]; do
        case $1 in
        has-files) ! has_files "$2" || echo "$position" ;;
        exists) [ ! -e "$2" ] || echo "$position" ;;
        unresponsive)
            stat -f "$2" </dev/null >/dev/null 2>&1 &
            probes="$probes $position:$!"
            ;;
        esac
        position=$((position + 1))
        shift 2
    done
    patience=60
    for probe in $probes; do
        while [ "$patience" -gt 0 ] && kill -0 "${probe#*:}" 2>/dev/null; do
            sleep 0.05
            patience=$((patience - 1))
        done
        if kill -9 "${probe#*:}" 2>/dev/null || ! wait "${probe#*:}"; then echo "${probe%:*}"; fi
    done 2>/dev/null
}

# A second reading of the lines that could be volumes, since a table that changes while it is read can skip some.
table_digest() { grep -aF -e /kubernetes.io -e /volume /proc/self/mountinfo | sha256sum; }

look() {
    section answers answers "$@"
    section table-digest table_digest
}

operation=$2
shift 2
case $operation in
survey | earlier | ask | layout | look | setup) "$operation" "$@" ;;
*) exit 2 ;;
esac
