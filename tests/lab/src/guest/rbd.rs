//! Maps RBD images in a virtual machine, for the lab's stand-in for Ceph's CSI driver.

use std::fs;

use anyhow::Result;

use crate::csi::RBD_IMAGE_PREFIX;
use crate::keeper::ceph::POOL;
use crate::process::{command, run};

/// Gives the image's device. It takes one that is mapped already, whoever mapped it.
pub fn map(disk: &str) -> Result<String> {
    match device(disk) {
        Some(device) => Ok(device),
        None => run(command("rbd").args(["map", &format!("{POOL}/{RBD_IMAGE_PREFIX}{disk}")])),
    }
}

/// Fails while anything has the device open.
pub fn unmap(disk: &str) -> Result<()> {
    device(disk).map_or(Ok(()), |device| {
        run(command("rbd").args(["unmap", &device])).map(drop)
    })
}

fn device(disk: &str) -> Option<String> {
    let mut devices = fs::read_dir("/sys/bus/rbd/devices").ok()?.flatten();
    let mapped = devices.find(|device| {
        fs::read_to_string(device.path().join("name"))
            .is_ok_and(|image| image.trim().strip_prefix(RBD_IMAGE_PREFIX) == Some(disk))
    })?;
    Some(format!("/dev/rbd{}", mapped.file_name().display()))
}
