//! The guard's script, on listings of kernel states.

use std::io::Write;
use std::process::{Command, Stdio};

use super::*;
use crate::safety::GUARD_SCRIPT;
use crate::upstream::paths::tests::samples;

/// What the guard's `list_storage` would print after the terms. It reads no namespace that has no process.
pub fn listing(facts: &str) -> String {
    let (mounts, kernel) = state(facts);
    let mut lines: Vec<String> = (mounts.into_iter())
        .filter(|(place, _)| place != "kept")
        .map(|(_, line)| line)
        .collect();
    for (inode, name) in &kernel.superblocks {
        lines.push(format!("superblock {inode} /sys/fs/ext4/{name}"));
    }
    for Disk {
        name,
        device: (major, minor),
        mapping,
        ..
    } in &kernel.disks
    {
        lines.push(format!("disk {name} {major}:{minor}"));
        lines.extend(
            mapping
                .as_ref()
                .map(|mapping| match name.starts_with("dm-") {
                    true => format!("uuid {name} {mapping}"),
                    false => format!("remote-disk /sys/block/{name}"),
                }),
        );
    }
    let used = kernel.uses.iter().filter_map(|usage| usage.device);
    lines.extend(used.map(|(major, minor)| format!("used {}", major * 256 + minor)));
    lines.join("\n") + "\nsuperblock 1 /sys/class/bdi\nremote-disk /sys/block/rbd*\nend\n"
}

pub fn guard_passes(terms: &GuardTerms, listing: &str) -> bool {
    let verdict = |awk: &str| {
        let mut child = Command::new("sh")
            .args(["-c", &format!("{awk}\n{GUARD_SCRIPT}find_new_storage")])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let input = [terms.as_bytes(), b"\n", listing.as_bytes()].concat();
        child.stdin.take().unwrap().write_all(&input).unwrap();
        let status = child.wait().unwrap().code();
        assert!(matches!(status, Some(0 | 1)), "{status:?}");
        status == Some(0)
    };
    let passes = verdict("");
    assert_eq!(
        verdict("awk() { busybox awk \"$@\"; }"),
        passes,
        "busybox disagrees"
    );
    passes
}

#[test]
fn the_guard_refuses_storage_that_the_proved_host_did_not_have() {
    const IDLE: &str = "disk sdb 8:16 5 - -";
    const SHARED: &str = "kernel shared; disk sdb 8:16 5 - -";
    // What the clean host had, what it has besides later, and whether the guard passes.
    #[rustfmt::skip]
    let cases = [
        (IDLE, "", true),
        (IDLE, "host 8:16 / $STAGED ext4 /dev/sdb", false),
        (IDLE, "host 8:16 / /mnt ext4 /dev/sdb", false),
        (IDLE, "service 8:16 / /data ext4 /dev/sdb", false),
        (IDLE, "unlisted sdb", false),
        (NONE, "unlisted sdb", false),
        (NONE, "unlisted 0:61", false),
        (NONE, "service 0:61 / /data ceph s:/db", false),
        (NONE, "host 0:61 / $POD fuse.s3 s3", false),
        (NONE, "host 8:0 /data/db $POD ext4 /dev/sda", false),
        (NONE, "host 0:5 /sdb $RAW devtmpfs udev", false),
        (NONE, "host 0:5 /sdb $RAW tmpfs dev", false),
        (NONE, "host 8:0 /a /var/lib/osd/pxns/1 ext4 /dev/sda", false),
        (NONE, "disk sdc 8:32 9 iscsi:iqn.a:1 -", false),
        (NONE, "disk dm-1 253:1 7 CRYPT-c c", false),
        ("host 0:61 / /home nfs4 s:/srv", "host 0:61 / $POD nfs4 s:/srv/db", false),
        ("host 0:61 / /run/a tmpfs a", "host 0:61 / /mnt nfs4 s:/srv/db", false),
        (SHARED, "unlisted sdb; use 9 file 500 8:16 unlisted", false),
        (SHARED, "unlisted sdb; disk dm-1 253:1 7 CRYPT-c c", true),
        // What hosts and their containers do all day.
        (NONE, "service 8:0 /a /run/secrets/kubernetes.io/serviceaccount ext4 /dev/sda", true),
        (NONE, "host 8:0 /k/pods/u/volumes/kubernetes.io~configmap/c/a /k/pods/u/volume-subpaths/c/app/0 ext4 /dev/sda", true),
        (NONE, "host 0:9 / $POD tmpfs secrets", true),
        (NONE, "service 0:70 / / overlay overlay; service 8:0 /etc/hosts /etc/hosts ext4 /dev/sda", true),
        (NONE, "disk dm-3 253:3 9 - c; host 253:3 / /run/rootfs ext4 /dev/dm-3; service 253:3 / / ext4 /dev/dm-3; unlisted dm-3", true),
        (NONE, "disk loop1 7:1 9 - -; host 7:1 / /snap/core/2 squashfs /dev/loop1", true),
        (NONE, "host 0:61 / /run/user/1000/doc fuse.portal portal; unlisted 0:61", true),
        (NONE, "disk dm-2 253:2 8 - vg-snapshot; unlisted stats", true),
        ("host 0:9 / /srv/kubernetes.io/a\\040b tmpfs a; service 0:8 / /volumes/a~b tmpfs a", "", true),
    ];
    for (proved, more, passes) in cases {
        let mut world = drained(NONE);
        show(&mut world, proved);
        let terms = terms(&world, &[]).expect(proved);
        assert_eq!(
            guard_passes(&terms, &listing(&format!("{proved}; {more}"))),
            passes,
            "{proved}\n{more}"
        );
    }
    let mut world = drained(NONE);
    show(&mut world, "disk dm-1 253:1 6 - vg-a");
    let same_name = listing("disk dm-1 253:1 7 CRYPT-c c");
    assert!(!guard_passes(&terms(&world, &[]).unwrap(), &same_name));
}

fn listing_with(path: &str) -> String {
    listing(&format!(
        "host 8:0 /a /k/{} ext4 /dev/sda",
        path.replace(' ', "\\040")
    ))
}

#[test]
fn the_guard_refuses_every_path_that_the_rules_count() {
    let terms = terms(&drained(NONE), &[]).unwrap();
    for (path, plugin) in samples() {
        let is_uncounted = path.contains("~projected") || path.contains("~empty-dir");
        if plugin.is_some() || is_uncounted {
            assert_eq!(
                guard_passes(&terms, &listing_with(&path)),
                is_uncounted,
                "{path}"
            );
        }
    }
}

#[test]
fn the_guard_lets_a_config_maps_sub_path_return_and_needs_whole_evidence() {
    let sub_path = |name: &str, index: u8| format!("pods/{UID}/volume-subpaths/{name}/app/{index}");
    let mut world = drained(NONE);
    let directory = format!("/k/pods/{UID}/volumes/kubernetes.io~configmap/config");
    world.host.directories.push(directory.as_str().into());
    show(
        &mut world,
        &format!("host 8:0 /a /k/{} ext4 /dev/sda", sub_path("config", 0)),
    );
    let (terms, listing) = (
        terms(&world, &[]).unwrap(),
        listing_with(&sub_path("config", 1)),
    );

    assert!(guard_passes(&terms, &listing));
    assert!(!guard_passes(
        &terms,
        &listing_with(&sub_path("config2", 0))
    ));
    assert!(!guard_passes(
        &terms,
        listing.strip_suffix("end\n").unwrap()
    ));
    assert!(!guard_passes(&terms, &listing.replace("disk sda", "")));
    assert!(!guard_passes(&terms, &listing.replace("superblock", "")));
}
