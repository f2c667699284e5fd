#!/bin/sh
# The `etcd` of the lab's image. kubeadm probes /livez and /readyz, which Debian's older etcd knows as /health.
set -eu
if [ "$1" = probe ]; then
    while read -r header && [ ${#header} -gt 1 ]; do :; done
    status='503 Unhealthy'
    ! wget -q -O /dev/null http://127.0.0.1:2382/health || status='200 OK'
    printf 'HTTP/1.0 %s\r\nContent-Length: 0\r\n\r\n' "$status"
    exit
fi

for argument; do
    shift
    case $argument in
    --listen-metrics-urls=*) set -- "$@" --listen-metrics-urls=http://127.0.0.1:2382 ;;
    *) set -- "$@" "$argument" ;;
    esac
done
nc -ll -p 2381 -e "$0" probe &
exec /usr/bin/etcd --unsafe-no-fsync "$@"
