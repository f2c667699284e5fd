//! What a virtual machine has mounted of real storage, read inside it. It goes by what the kernel says of each
//! device, and touches no mount point, so a dead server does not stop it.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::csi::disk_name;
use crate::mounts::{Mount, tables};

/// The path of a file system that is alive in the kernel and in no mount table, as after a lazy unmount.
pub const NOWHERE: &str = "(in no mount table)";

pub fn here() -> Result<Vec<Mount>> {
    let tables = tables(Path::new("/proc"))?;
    let lines = tables.iter().flat_map(|table| table.lines());
    let mut found: BTreeSet<_> = lines.filter_map(volume_mount).collect();
    for live in fs::read_dir("/sys/fs/ext4")? {
        if let Some(disk) = disk_at(&Path::new("/sys/class/block").join(live?.file_name()))
            && !found.iter().any(|mount| mount.disk == disk)
        {
            let path = NOWHERE.into();
            found.insert(Mount { disk, path });
        }
    }
    Ok(found.into_iter().collect())
}

fn volume_mount(line: &str) -> Option<Mount> {
    let (mount, file_system) = line.split_once(" - ")?;
    let mut fields = mount.split(' ').skip(2);
    let (number, root, point) = (fields.next()?, fields.next()?, fields.next()?);
    let mut fields = file_system.split(' ');
    let disk = match (fields.next()?, fields.next()?) {
        ("nfs" | "nfs4", export) => export.split('/').nth(3).unwrap_or(export).to_owned(),
        ("devtmpfs", _) => disk_at(Path::new(&format!("/sys/class/block{root}")))?,
        _ => disk_at(&Path::new("/sys/dev/block").join(number))?,
    };
    let path = point.to_owned();
    Some(Mount { disk, path })
}

/// The volume on a block device, given its directory in sysfs: a mapped device, a SCSI disk or an RBD image.
fn disk_at(device: &Path) -> Option<String> {
    let name = ["dm/name", "device/model", "device/name"]
        .iter()
        .find_map(|file| fs::read_to_string(device.join(file)).ok())?;
    let name = name.trim();
    Some(match name.strip_prefix("lab-") {
        Some(mapped) => mapped.replace("--", "-"),
        None => disk_name(name).to_owned(),
    })
}
