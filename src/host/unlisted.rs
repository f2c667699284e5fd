//! File systems that are alive and in no mount table, as after a lazy unmount, and the processes that keep them so.

use std::collections::{BTreeSet, HashSet};

use super::frame::{Sections, garbled};
use super::mountinfo;
use crate::model::host::{Device, Host};
use crate::ports::HostError;

/// Nodes that share a kernel see each other's file systems here, so only one that a process has says anything.
pub struct Unlisted {
    devices: HashSet<Device>,
    /// One of them has lost its disk, and with it the file that gave its number.
    has_nameless: bool,
    listed: HashSet<Device>,
    /// As a descriptor links to them.
    seen_namespaces: HashSet<String>,
}

impl Unlisted {
    /// None if every file system that is alive is in some table.
    pub fn find(survey: &Sections, host: &Host) -> Result<Option<Self>, HostError> {
        let mounts = host.tables().flat_map(|table| &table.mounts);
        let listed: HashSet<Device> = mounts.map(|mount| mount.device).collect();
        let (mut devices, mut has_nameless) = (HashSet::new(), false);
        for line in String::from_utf8_lossy(survey.required("superblocks")?).lines() {
            match device(line, 10) {
                Some(device) if listed.contains(&device) => {}
                Some(device) => _ = devices.insert(device),
                None if line == "gone" => has_nameless = true,
                None => return Err(garbled("list of file systems")),
            }
        }
        let is_any = has_nameless || !devices.is_empty();
        Ok(is_any.then_some(Self {
            devices,
            has_nameless,
            listed,
            seen_namespaces: host
                .tables()
                .map(|table| format!("mnt:[{}]", table.namespace))
                .collect(),
        }))
    }

    /// Each process that has one of them, from the round `users`.
    pub fn users(&self, sections: &Sections) -> Result<Vec<(u32, Device)>, HostError> {
        let mut uses = pairs(sections, "files", |text| {
            text.parse().ok().map(split_number)
        })?;
        let mapped = pairs(sections, "maps", |text| device(text, 16))?;
        // The host's own root may lie on a disk that only its initial RAM disk mounted.
        let of_init = mapped.iter().filter(|&&(pid, _)| pid == 1);
        let own: HashSet<Device> = of_init.map(|&(_, device)| device).collect();
        uses.extend(mapped);
        for section in sections.named("kept") {
            let (pid, link) = section.detail.split_once(' ').unwrap_or_default();
            let pid = pid.parse().map_err(|_| garbled("mount table"))?;
            if self.seen_namespaces.contains(link) {
                continue;
            } else if !section.succeeded {
                return Err(section.failure());
            }
            uses.extend(
                mountinfo::parse(section.body)?
                    .iter()
                    .map(|mount| (pid, mount.device)),
            );
        }
        uses.retain(|(_, device)| self.includes(*device) && !own.contains(device));
        Ok(uses.into_iter().collect())
    }

    fn includes(&self, device: Device) -> bool {
        self.devices.contains(&device)
            || (self.has_nameless && device.0 != 0 && !self.listed.contains(&device))
    }
}

/// A section of lines "PID DEVICE". It is whole only if it has the first process.
fn pairs(
    sections: &Sections,
    name: &'static str,
    read: impl Fn(&str) -> Option<Device>,
) -> Result<BTreeSet<(u32, Device)>, HostError> {
    let pair = |line: &str| {
        let (pid, device) = line.split_once(' ')?;
        Some((pid.parse().ok()?, read(device)?))
    };
    let pairs: Option<BTreeSet<_>> = String::from_utf8_lossy(sections.required(name)?)
        .lines()
        .map(pair)
        .collect();
    pairs
        .filter(|pairs| pairs.iter().any(|&(pid, _)| pid == 1))
        .ok_or_else(|| garbled("list of open files"))
}

fn device(text: &str, radix: u32) -> Option<Device> {
    let (major, minor) = text.split_once(':')?;
    Some((
        u32::from_str_radix(major, radix).ok()?,
        u32::from_str_radix(minor, radix).ok()?,
    ))
}

/// Linux's `st_dev` has the major number between the low and the high bits of the minor.
fn split_number(number: u32) -> Device {
    (
        (number >> 8) & 0xfff,
        (number & 0xff) | ((number >> 12) & 0xf_ff00),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{World, mount};

    fn users(superblocks: &str, files: &str, maps: &str) -> Result<Vec<(u32, Device)>, HostError> {
        let mut host = World::new("v1.34.3").host;
        host.table.mounts.push(mount((7, 1), "/listed"));
        let section = |(name, body)| format!("M begin {name}\n{body}\nM status 0\n");
        let output = [
            ("superblocks", superblocks),
            ("files", files),
            ("maps", maps),
        ]
        .map(section)
        .concat();
        let sections = Sections::parse("M", output.as_bytes())?;
        Unlisted::find(&sections, &host)?
            .map_or(Ok(Vec::new()), |unlisted| unlisted.users(&sections))
    }

    #[test]
    fn only_a_live_file_system_that_no_table_has_and_a_process_uses_is_reported() {
        for (superblocks, files, maps, expected) in [
            ("7:1\n", "1 5\n9 1793\n", "1 00:05\n", None),
            ("7:2\n", "1 5\n9 1793\n", "1 00:05\n", None),
            ("7:2\n", "1 5\n9 1794\n", "1 00:05\n", Some((7, 2))),
            ("7:2\n", "1 5\n9 1794\n", "1 07:02\n", None),
            ("253:16\n", "1 5\n", "1 00:05\n9 fd:10\n", Some((253, 16))),
            ("0:300\n", "1 5\n9 1048620\n", "1 00:05\n", Some((0, 300))),
            ("gone\n", "1 5\n9 1793\n9 2048\n", "1 00:05\n", Some((8, 0))),
        ] {
            let expected = Vec::from_iter(expected.map(|device| (9, device)));
            assert_eq!(
                users(superblocks, files, maps),
                Ok(expected),
                "{superblocks} {files} {maps}"
            );
        }
    }

    #[test]
    fn a_list_that_is_not_whole_is_no_evidence() {
        assert!(users("what\n", "1 5\n", "1 00:05\n").is_err());
        assert!(users("7:2\n", "", "1 00:05\n").is_err());
        assert!(users("7:2\n", "1 5\n", "1 00:05\n9\n").is_err());
    }

    #[test]
    fn a_kept_namespace_may_have_gone_but_must_not_be_unreadable() {
        let with_kept = |rest: &str| {
            users(
                "7:2\n",
                "1 5\n",
                &format!("1 00:05\n\nM status 0\nM begin kept 9 mnt:[77]\n{rest}"),
            )
        };
        assert_eq!(with_kept(""), Ok(Vec::new()));
        assert_eq!(
            with_kept("1 0 7:2 / /mnt rw - ext4 /dev/a rw\n"),
            Ok(vec![(9, (7, 2))])
        );
        assert!(with_kept("no cat\n\nM status 1\nM begin other\n").is_err());
    }
}
