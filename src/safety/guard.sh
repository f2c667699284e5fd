#!/bin/sh
# The node's own last check before a step that changes the kubelet. It closes the gap between the proof and the step,
# and is all that a rollback has, since the operator's side may be cut off by then. step.sh follows it.

# guard ALLOWED BOOT-ID: fails, and says why, unless this is the boot that was proved and no table has a volume's path.
guard() {
    [ "$(cat /proc/sys/kernel/random/boot_id)" = "$2" ] || { echo "this is not the boot that was proved clean"; return 1; }
    every_table | find_volume "$1"
}

# Reads mount tables and prints a counted volume's path. $1 lists the pod volumes that are known not to count.
find_volume() {
    ALLOWED=" $1 " awk '
        function uid(text) { return text ~ /^[0-9a-fA-F-]+$/ && length(text) >= 32 && length(text) <= 36 }
        function counted(key) { return !index(ENVIRON["ALLOWED"], " " key " ") }
        function volume(path,    n, p, i) {
            n = split(path, p, "/")
            for (i = 2; i + 2 <= n; i++) {
                if (p[i - 1] == "pods" || uid(p[i])) {
                    if (p[i + 1] == "volume-subpaths") return counted(p[i] "/" p[i + 1] "/" p[i + 2])
                    if (p[i + 1] == "volumes" && p[i + 2] ~ /~/ && i + 3 <= n)
                        return p[i + 2] !~ /^kubernetes\.io~(secret|configmap|projected|downward-api|empty-dir|git-repo|host-path)$/ &&
                            counted(p[i] "/volumes/" p[i + 2] "/" p[i + 3])
                }
                if (p[i] == "kubernetes.io~local-volume" && p[i + 1] == "volumeDevices") return i + 3 <= n
                if (p[i] != "kubernetes.io") continue
                if (p[i + 1] == "csi") return i + 3 + (p[i + 2] == "volumeDevices") <= n
                if (p[i + 2] == "mounts" || p[i + 2] == "volumeDevices") return i + 3 <= n
                if (p[i - 1] == "plugins") return 1
            }
            return 0
        }
        $0 == "complete" { complete = 1; next }
        volume($5) { print "still mounted: " $5; found = 1; exit }
        END { if (!found && !complete) print "the mount tables could not be read"; exit found || !complete }'
}

every_table() {
    cat /proc/1/mountinfo || return
    seen=
    for process in /proc/[0-9]*; do
        namespace=$(readlink "$process/ns/mnt" 2>/dev/null) || continue
        case $seen in *"$namespace"*) continue ;; esac
        if cat "$process/mountinfo" 2>/dev/null; then
            seen="$seen $namespace"
        elif readlink "$process/ns/mnt" >/dev/null 2>&1; then
            return 1
        fi
    done
    echo complete
}
