#!/bin/sh
# Waits for containerd and gives it the lab's only image.
set -eu
until [ -S /run/containerd/containerd.sock ]; do sleep 0.1; done
until ctr --namespace k8s.io images import "$(cat /etc/lab/cluster)/busybox.tar"; do sleep 0.2; done
