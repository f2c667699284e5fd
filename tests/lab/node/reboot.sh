#!/bin/sh
# Ends the node's namespaces a moment after returning. The lab then boots the node again.
set -eu
[ ! -d /run/systemd/system ] || exec systemctl reboot
services=$(cat /run/services.pid)
setsid sh -c "sleep 0.3; kill $services" </dev/null >/dev/null 2>&1 &
