//! The files of a virtual machine, which it copies over its image at its first boot.

use std::fs;

use anyhow::{Context, Result};

use super::{APT_SETTINGS, NodeDisk, UNITS};
use crate::cluster::link_or_copy;
use crate::libraries;
use crate::network::{GATEWAY, node_address};

const LAB_PROGRAM: &str = "/usr/local/lib/lab";

const SCRIPTS: [(&str, &str); 2] = [
    (
        "/usr/local/libexec/boot",
        include_str!("../../../guest/boot.sh"),
    ),
    (
        "/usr/local/sbin/serve",
        include_str!("../../../guest/serve.sh"),
    ),
];

const FILES: [(&str, &str); 5] = [
    ("/etc/lab/guest", ""),
    ("/etc/apt/apt.conf.d/lab", APT_SETTINGS),
    (
        "/etc/systemd/system/sshd.service",
        include_str!("../../../guest/sshd.service"),
    ),
    // The sandbox image ignores SIGTERM, and each shutdown would wait for it. An emulated boot is slow.
    (
        "/etc/systemd/system.conf",
        "[Manager]\nDefaultTimeoutStopSec=10\nDefaultTimeoutStartSec=600\n",
    ),
    (
        "/etc/containerd/config.toml",
        concat!(
            include_str!("../../../node/containerd.toml"),
            "[plugins.\"io.containerd.grpc.v1.cri\".containerd.runtimes.runc]\n",
            "runtime_type = \"io.containerd.runc.v2\"\noptions.SystemdCgroup = true\n",
        ),
    ),
];

impl NodeDisk<'_> {
    pub(super) fn make_guest(&self) -> Result<()> {
        for (path, script) in SCRIPTS {
            self.write_with_mode(path, script, 0o755)?;
        }
        for (path, text) in FILES {
            self.write(path, text)?;
        }
        for (name, text) in UNITS {
            if ["node.target", "containerd.service", "kubelet.service"].contains(&name) {
                self.write(&format!("/etc/systemd/system/{name}"), text)?;
            }
        }
        let network = format!(
            "ip link set eth0 up\nip address add {}/24 dev eth0\nip route add default via {GATEWAY}\n",
            node_address(self.number)
        );
        let on_boot = fs::read_to_string(self.dir.on_disk(self.name, "/etc/lab/on-boot"))?;
        self.write("/etc/lab/on-boot", &(network + &on_boot))?;
        if self.dir.spec()?.ceph {
            self.copy("/etc/ceph/keyring", &self.dir.join("ceph/keyring"))?;
            let monitor = crate::keeper::ceph::monitor_address();
            self.write(
                "/etc/ceph/ceph.conf",
                &format!("[global]\nmon host = {monitor}\n"),
            )?;
        }
        self.bundle_lab_program()
    }

    /// With the machine's C library, which may be newer than the guest's.
    fn bundle_lab_program(&self) -> Result<()> {
        let (program, bundle) = (
            self.dir.lab_program(),
            self.dir.on_disk(self.name, LAB_PROGRAM),
        );
        fs::create_dir_all(&bundle)?;
        link_or_copy(&program, &bundle.join("lab"))?;
        for library in libraries::of(&program)? {
            let name = match libraries::is_loader(&library) {
                true => "loader".as_ref(),
                false => library.file_name().context("a library has a name")?,
            };
            fs::copy(&library, bundle.join(name))?;
        }
        let launcher = format!(
            "#!/bin/sh\nexec {LAB_PROGRAM}/loader --library-path {LAB_PROGRAM} {LAB_PROGRAM}/lab \"$@\"\n"
        );
        self.write_with_mode("/usr/local/libexec/lab", &launcher, 0o755)
    }
}
