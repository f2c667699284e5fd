//! What the proof says of a node, before and after its drain.

use super::guard::{guard_passes, listing};
use super::*;
use crate::model::rule::Rule;
use crate::rules::inspect;
use crate::rules::unclean::Verdict;

const DISK: &str =
    "disk sdb 8:16 5 - -; host 8:16 / $STAGED ext4 /dev/sdb; host 8:16 / $POD ext4 /dev/sdb";
const BLOCK: &str = "disk sdb 8:16 5 - -; host 0:5 /sdb $RAW devtmpfs udev; node $RAW 8:16";
const BTRFS: &str = "disk sdb 8:16 5 - -; host 0:57 / $POD btrfs /dev/vg/b; node /dev/vg/b 8:16";
const NFS: &str = "host 0:61 / $POD nfs4 s:/srv/db";
const NFS_WITH_A_COPY: &str = "host 0:61 / $POD nfs4 s:/srv/db; service 0:61 / $POD nfs4 s:/srv/db";
const NFS_OF_THE_HOST: &str = "host 0:61 / $POD nfs4 s:/srv/db; host 0:61 / /srv nfs4 s:/srv/db";
const SUBDIRECTORY: &str = "host 8:0 /data/db $POD ext4 /dev/sda";
const HOSTS_CRYPT: &str = "disk dm-0 253:0 7 CRYPT-h h; host 253:0 / /mnt/h ext4 /dev/dm-0; host 253:0 / $POD ext4 /dev/dm-0";
const STACK: &str = "disk sdb 8:16 5 iscsi:iqn.a:1 -; disk dm-0 253:0 6 mpath-3 m; disk dm-1 253:1 7 CRYPT-c c; \
    on dm-0 sdb; on dm-1 dm-0; host 253:1 / $POD ext4 /dev/dm-1";
const LVM: &str = "disk sdb 8:16 5 iscsi:iqn.a:1 -; disk dm-0 253:0 6 - vg-a; on dm-0 sdb; host 253:0 / $POD ext4 /dev/dm-0";
const NVME: &str = "disk nvme1n1 259:1 5 nvme:nqn.a:1 -; host 259:1 / $POD xfs /dev/nvme1n1";
const SHARED_KERNEL: &str = "kernel shared; disk sdb 8:16 5 - -; host 8:16 / $POD ext4 /dev/sdb";

const LIVE: &str = "volume-still-live";

/// The node when it was witnessed, the node afterwards, the one rule that then blocks, and what its finding says.
#[rustfmt::skip]
const CASES: &[(&str, &str, &str, &str)] = &[
    (DISK, "disk sdb 8:16 5 - -", "", ""),
    (DISK, "disk sdb 8:16 5 - -; unlisted sdb; use 9 file 500 8:16 unlisted", LIVE, "pv/db is unmounted, and process 9 (rsync) of backup.service has a file"),
    (DISK, "unlisted sdb; use 9 directory - 8:16 unlisted", LIVE, "pv/db is unmounted, and process 9"),
    (DISK, "disk sdb 8:16 5 - -; unlisted sdb; use 9 mapping - 8:16 unlisted", LIVE, "mapped"),
    (DISK, "disk sdb 8:16 5 - -; unlisted sdb; loop loop3 8:16", LIVE, "losetup -d /dev/loop3"),
    (DISK, "disk sdb 8:16 5 - -; unlisted sdb; swap /file", LIVE, "swap file /file"),
    (DISK, "disk sdb 8:16 5 - -; unlisted sdb; layer /mnt/o /x", LIVE, "umount /mnt/o"),
    (DISK, "unlisted sdb", LIVE, "no process has"),
    (DISK, "disk sdb 8:16 5 - -; open 9 8:16", LIVE, "process 9"),
    (DISK, "disk sdb 8:16 5 - -; disk dm-0 253:0 6 - top; on dm-0 sdb", LIVE, "dmsetup remove top"),
    (DISK, "disk sdb 8:16 5 - -; kept 8:16 / /mnt ext4 /dev/sdb", LIVE, "process 9"),
    (DISK, "disk sdb 8:16 5 - -; host 8:16 / /mnt ext4 /dev/sdb; service 8:16 / /mnt ext4 /dev/sdb", "volume-mounted", "umount /mnt"),
    (DISK, "host 8:16 /a /mnt ext4 /dev/sdb", "volume-mounted", "umount /mnt"),
    (DISK, "disk sdb 8:16 5 - -; service 8:16 / /var/.px/0 ext4 /dev/sdb", "mount-in-other-namespace", "process 9"),
    // The name and number have passed to a disk of the host's.
    (DISK, "disk sdb 8:16 6 - -; host 8:16 / /mnt ext4 /dev/sdb; open 9 8:16", "", ""),
    (BLOCK, "disk sdb 8:16 5 - -; disk sdb1 8:17 5 - -; part sdb1 sdb", "", ""),
    (BLOCK, "disk sdb 8:16 5 - -; disk loop3 7:3 6 - -; lost loop3", LIVE, "losetup -d /dev/loop3"),
    (DISK, "disk sdb 8:16 5 - -; disk loop3 7:3 6 - -; lost loop3", "", ""),
    (BLOCK, "disk sdb 8:16 5 - -; open 9 8:16", LIVE, "has its disk /dev/sdb open"),
    (BLOCK, "disk sdb 8:16 5 - -; disk sdb1 8:17 5 - -; part sdb1 sdb; on swap sdb1", LIVE, "swapoff /dev/sdb1"),
    (BLOCK, "disk sdb 8:16 5 - -; disk sdb1 8:17 5 - -; part sdb1 sdb; host 8:17 / /mnt xfs /dev/sdb1", "volume-mounted", "/mnt"),
    (BTRFS, "disk sdb 8:16 5 - -; unlisted sdb; use 9 file 500 8:16 unlisted", LIVE, "pv/db is unmounted"),
    (BTRFS, "disk sdb 8:16 5 - -; host 0:70 / /mnt btrfs /dev/sdb; node /dev/sdb 8:16", "volume-mounted", "/mnt"),
    (NFS, "unlisted 0:61; use 9 file 500 0:61 unlisted", LIVE, "pv/db is unmounted"),
    (NFS, "unlisted 0:61", LIVE, "pv/db is unmounted"),
    (NFS, "host 0:61 / /home nfs4 s:/srv/home; use 9 file 77 0:61 listed", "", ""),
    (NFS, "host 0:61 / /home nfs4 s:/srv/home; use 9 file 500 0:61 listed", LIVE, "process 9"),
    (NFS_WITH_A_COPY, "host 0:61 / /home nfs4 s:/srv/home; use 9 file 600 0:61 listed", LIVE, "process 9"),
    (NFS, "host 0:61 / /mnt nfs4 s:/srv/db/part", "volume-mounted", "/mnt"),
    (NFS, "host 0:61 / /run/a tmpfs tmpfs", "", ""),
    (NFS_OF_THE_HOST, "host 0:61 / /srv nfs4 s:/srv/db; service 0:61 / /srv nfs4 s:/srv/db", "", ""),
    (SUBDIRECTORY, "service 8:0 /data /data ext4 /dev/sda; open 9 8:0", "", ""),
    (SUBDIRECTORY, "service 8:0 /data/db /mnt ext4 /dev/sda", "mount-in-other-namespace", "nsenter -t 9"),
    (HOSTS_CRYPT, "disk dm-0 253:0 7 CRYPT-h h; host 253:0 / /mnt/h ext4 /dev/dm-0", "", ""),
    (STACK, "disk sdb 8:16 9 iscsi:iqn.a:2 -", "", ""),
    (STACK, "disk dm-1 253:1 7 CRYPT-c c", LIVE, "cryptsetup close c"),
    (STACK, "disk dm-0 253:0 6 mpath-3 m", LIVE, "multipath -f m"),
    (STACK, "disk sdc 8:32 9 iscsi:iqn.a:1 -", LIVE, "iscsiadm -m node -T iqn.a --logout"),
    (NVME, "disk nvme2n1 259:2 9 nvme:nqn.a:1 -", LIVE, "nvme disconnect -n nqn.a"),
    (LVM, "disk sdb 8:16 5 iscsi:iqn.a:1 -; disk dm-0 253:0 6 - vg-a; on dm-0 sdb", "", ""),
    (SHARED_KERNEL, "kernel shared; disk sdb 8:16 5 - -; unlisted sdb", LIVE, "no process has"),
    (SHARED_KERNEL, "kernel shared; disk sdb 8:16 6 - -; unlisted sdb; unlisted sdc", "", ""),
    (NONE, "disk sdb 8:16 5 - -; unlisted sdb; use 9 file 500 8:16 unlisted", LIVE, "/dev/sdb is unmounted, and process 9"),
    (NONE, "unlisted sdb; use 9 file 500 - unlisted", LIVE, "does not answer"),
    (NONE, "kept 8:16 / /mnt ext4 /dev/sdb", LIVE, "process 9"),
    (NONE, "disk sdb 8:16 5 - -; unlisted sdb", "unknown-mount", "/dev/sdb"),
    (NONE, "service 8:16 / /data ext4 /dev/sdb", "unknown-mount", "/data"),
    (NONE, "service 8:16 / /var/.px/0 btrfs /dev/sdb", "", ""),
    (NONE, "service 0:61 / /var/lib/longhorn-backupstore-mounts/s/a nfs4 s:/a", "", ""),
    (NONE, "service 252:1 / /var/lib/osd/mounts/a ext4 /dev/pxd/pxd1", "mount-in-other-namespace", "Portworx"),
    (NONE, "host 0:61 / /var/lib/osd/pxns/1 nfs s:/a", "mount-in-other-namespace", "Portworx"),
];

/// The rules that block, and all that their findings say.
fn judged(world: &World, accept: &[Waiver]) -> (String, String) {
    let findings = match world.judge(|view| unclean::judge(view, accept, None)) {
        Verdict::Unclean(findings) => findings,
        _ => Vec::new(),
    };
    let text = format!("{findings:?}");
    (verdicts(findings).join(" ").replace("blocker ", ""), text)
}

#[test]
fn every_way_to_keep_a_volume_is_named_and_nothing_of_the_hosts_is() {
    let everything = [Waiver {
        rule: Rule::UnknownMount,
        object: None,
        reason: "all".into(),
    }];
    for &(before, after, rule, words) in CASES {
        let mut world = drained(before);
        show(&mut world, after);
        let (rules, text) = judged(&world, &[]);
        assert!(
            rules == rule && text.contains(words),
            "{before}\n{after}\n{text}"
        );
        let is_excused = ["", "unknown-mount"].contains(&rule);
        assert_eq!(
            judged(&world, &everything).0.is_empty(),
            is_excused,
            "waived: {before}\n{after}"
        );
        // A guard is armed only on a clean host, and lets that host pass.
        let passes = terms(&world, &everything).map(|terms| guard_passes(&terms, &listing(after)));
        assert_eq!(
            passes,
            is_excused.then_some(true),
            "guard: {before}\n{after}"
        );
    }
}

#[test]
fn a_local_volume_is_out_of_use_once_the_kubelet_has_let_it_go() {
    let rook = "disk dm-0 253:0 6 CRYPT-osd osd; on dm-0 sdb; open 9 8:16";
    for volume in [BLOCK, DISK] {
        let mut world = in_use(&format!("{volume}; {rook}"));
        let mut witnessed = drained(volume);
        show(&mut witnessed, &format!("disk sdb 8:16 5 - -; {rook}"));
        assert_eq!(judged(&witnessed, &[]).0, LIVE);
        for world in [&mut world, &mut witnessed] {
            world.cluster.volumes.get_mut("db").unwrap().source.field = "local".into();
        }
        world.judge(|view| {
            assert!(view.mounts().iter().all(|mount| mount.holders.is_empty()));
            assert_eq!(
                witnesses::extended(view.inventory.as_ref().unwrap(), &[]),
                []
            );
        });
        // An earlier release witnessed it.
        assert_eq!(judged(&witnessed, &[]).0, "");
    }
}

#[test]
fn the_mappings_of_a_stale_mount_are_witnessed_too() {
    let mut world = in_use(STACK);
    world.cluster.pods.clear(NODE);
    world.judge(|view| {
        assert!(view.mounts()[0].stale.is_some());
        let witnesses = witnesses::extended(view.inventory.as_ref().unwrap(), &[]);
        assert_eq!(
            witnesses[0].mappings,
            ["CRYPT-c", "mpath-3", "iscsi:iqn.a:1"]
        );
    });
}

#[test]
fn a_containers_image_that_gets_a_volumes_number_is_not_that_volume() {
    for (kind, is_pods, point, is_live) in [
        ("zfs", true, "/", false),
        ("zfs", true, "/data", true),
        ("zfs", false, "/", true),
        ("nfs4", true, "/", true),
        ("fuse.bindfs", true, "/", true),
    ] {
        let mut world = drained(&format!("host 0:61 / $POD {kind} tank/db"));
        show(
            &mut world,
            &format!("service 0:61 / {point} {kind} tank/other"),
        );
        world.host.processes.get_mut(&9).unwrap().pod = is_pods.then(|| "agent".into());
        assert_eq!(
            !judged(&world, &[]).0.is_empty(),
            is_live,
            "{kind} {is_pods} {point}"
        );
    }
}

#[test]
fn after_a_reboot_only_a_mapping_can_be_a_volumes() {
    let mut world = drained(STACK);
    world.host.boot_id = "later".into();
    world.node().boot_id = "later".into();
    show(
        &mut world,
        "disk dm-1 253:1 7 - home; host 253:1 / /home ext4 /dev/dm-1",
    );
    assert_eq!(judged(&world, &[]).0, "");
    show(&mut world, "disk sdb 8:16 5 iscsi:iqn.a:1 -");
    assert_eq!(judged(&world, &[]).0, LIVE);
}

#[test]
fn a_disk_that_a_neighbour_on_the_same_kernel_has_now_is_not_this_nodes() {
    let mut world = drained(SHARED_KERNEL);
    let attachment = crate::model::volume::Attachment {
        node: "n2".into(),
        volume: "db".into(),
        ..Default::default()
    };
    world.cluster.attachments.insert("n2", "db", attachment);
    let after = "kernel shared; disk sdb 8:16 5 - -; unlisted sdb";
    show(&mut world, after);
    assert_eq!(judged(&world, &[]).0, "");
}

#[test]
fn what_would_outlast_an_eviction_is_found_before_it() {
    #[rustfmt::skip]
    let cases = [
        (DISK, "", "", ""),
        (DISK, "use 9 file 77 8:16 listed", "mount-busy", "process 9"),
        (DISK, "open 9 8:16", "mount-busy", "process 9"),
        (BLOCK, "host 0:5 / /dev devtmpfs udev; open 9 8:16", "mount-busy", "process 9"),
        (DISK, "kept 8:16 / /mnt ext4 /dev/sdb", "mount-busy", "process 9"),
        (DISK, "layer /mnt/o $POD/lower", "mount-busy", "umount /mnt/o"),
        (NVME, "host 259:1 / /mnt/backup xfs /dev/nvme1n1", "mount-busy", "umount /mnt/backup"),
        (DISK, "host 8:16 / /var/lib/osd/mounts/db ext4 /dev/sdb; service 8:16 / /var/lib/osd/mounts/db ext4 /dev/sdb", "", ""),
        (DISK, "service 8:16 / /run/kata-containers/shared/sandboxes/s/mounts/db ext4 /dev/sdb", "", ""),
        ("host 8:16 /db $POD ext4 /dev/sdb", "service 8:16 / /pool ext4 /dev/sdb", "unknown-mount", "/pool"),
        (NFS_OF_THE_HOST, "use 9 file 77 0:61 listed", "", ""),
        (HOSTS_CRYPT, "open 9 253:0", "", ""),
        (NFS, "host 0:61 / $STAGED nfs4 s:/srv/db; host 0:61 / /home nfs4 s:/srv/home; service 0:61 / /home nfs4 s:/srv/home",
            "mount-busy", "cannot be let go: the kubelet takes /home, another directory of the same NFS server, for a second mount of it, and refuses to unstage\""),
    ];
    for (volume, more, rule, words) in cases {
        let mut findings = in_use(&format!("{volume}; {more}")).judge(|view| {
            inspect::for_drain(
                view,
                &crate::safety::eviction::Workloads::new(
                    view.cluster,
                    &Default::default(),
                    view.now,
                ),
            )
        });
        findings.retain(|finding| finding.is_blocker());
        let text = format!("{findings:?}");
        assert!(
            verdicts(findings).join(" ").replace("blocker ", "") == rule && text.contains(words),
            "{more}\n{text}"
        );
    }
}

#[test]
fn a_sandboxs_helper_is_its_pods_own() {
    let mut world = in_use(&format!(
        "{DISK}; service 8:16 / /passthrough/db ext4 /dev/sdb; use 9 directory - 8:16 listed"
    ));
    let holders = |world: &World| {
        world.judge(|view| {
            view.mounts()
                .iter()
                .map(|mount| mount.holders.len())
                .sum::<usize>()
        })
    };
    assert_eq!(holders(&world), 1);
    world.host.processes.get_mut(&9).unwrap().unit =
        crate::upstream::paths::unit_of_cgroup("0::/kata_overhead/ab12");
    assert_eq!(holders(&world), 0);
}

#[test]
fn an_idle_mapping_with_no_witness_is_a_warning_if_it_serves_a_volume() {
    let mut world = drained(NONE);
    world.cluster.volumes.get_mut("db").unwrap().source.id = "pvc-12345678".into();
    for (facts, is_left) in [
        ("disk sdb 8:16 5 iscsi:iqn.a:pvc-12345678:1 -", true),
        (
            "disk sdb 8:16 5 iscsi:iqn.a:pvc-12345678:1 -; host 8:16 / /mnt ext4 /dev/sdb",
            false,
        ),
        ("disk sdb 8:16 5 iscsi:iqn.a:db:1 -", false),
    ] {
        show(&mut world, facts);
        let expected = Vec::from_iter(is_left.then_some("warning device-mapping-left"));
        assert_eq!(
            verdicts(world.judge(unclean::warnings)),
            expected,
            "{facts}"
        );
    }
}
