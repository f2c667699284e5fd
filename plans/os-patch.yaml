# Installs the OS's updates and reboots, with apt or dnf. Hold or exclude the Kubernetes packages, as kubeadm advises.
# It drains only the nodes that need it, so you can apply it unchanged every week.
apiVersion: unmoor/v1
kind: UpgradePlan
metadata:
  name: os-patch
spec:
  nodes:
    all: true
    when: |
      exec 2>&1 # The package managers warn of harmless things, and each failure below ends with status 2.
      [ ! -e /run/reboot-required ] || exit 0
      if command -v apt-get >/dev/null; then
        apt-get -qq update -o APT::Update::Error-Mode=any || exit 2
        pending=$(apt-get --simulate --with-new-pkgs upgrade) || exit 2
        echo "$pending" | grep -q '^Inst '
      else
        dnf -q --refresh check-update && exit 1
        [ $? = 100 ] || exit 2
      fi
  host:
    via: ssh
    ssh: {user: ops, sudo: true}
  timeouts:
    confirm: 15m # servers can take long to boot
  steps:
    prepare:
      - name: download
        run: |
          if command -v apt-get >/dev/null; then
            apt-get update
            apt-get upgrade -y -o DPkg::Lock::Timeout=300 --with-new-pkgs --download-only
          else
            dnf upgrade -y --refresh --downloadonly
          fi
    upgrade:
      - name: packages
        run: |
          if command -v apt-get >/dev/null; then
            # The reboot restarts every service, so needrestart only lists them.
            export DEBIAN_FRONTEND=noninteractive NEEDRESTART_MODE=l
            apt-get upgrade -y -o DPkg::Lock::Timeout=300 --with-new-pkgs \
              -o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold
          else
            dnf upgrade -y
          fi
      - name: reboot
        run: systemctl reboot
        reboots: true
