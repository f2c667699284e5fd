#!/bin/sh
# install KUBEADM KUBELET: installs and holds the packages, as kubeadm's instructions say.
set -eu
apt-get update
apt-get install --yes "kubeadm=$1-*" "kubectl=$1-*" "kubelet=$2-*"
apt-mark hold kubeadm kubectl kubelet
# This systemd reads only the lab's directory of units.
ln -s /usr/lib/systemd/system/kubelet.service /etc/lab/units/
systemctl daemon-reload
systemctl start containerd
