#!/bin/sh
# Runs a plan's `nodes.when`, with the PATH that its steps have. It keeps no journal.
#   ask.sh ENVIRONMENT SCRIPT
# It ends with the status of the script, or with 121 if that is 1 and the script wrote to standard error.
cd / || exit 126

# unmoor takes a long silence for a lost connection.
while sleep 5 >/dev/null 2>&1; do echo; done &
heartbeat=$!

set -a
HOME=/root PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/snap/bin:/opt/bin
eval "$1" || exit 126
set +a
# Most commands fail with status 1, which would read as a no. Unlike a test, they also complain.
# shellcheck disable=SC2016
timeout -s KILL 120 sh -c '
    { errors=$(sh -euc "$1" 2>&1 >&3 3>&-); } 3>&1
    status=$?
    [ -n "$errors" ] || exit "$status"
    printf "%s\n" "$errors"
    [ "$status" != 1 ] || status=121
    exit "$status"' sh "$2"
status=$?
kill "$heartbeat"
exit "$status"
