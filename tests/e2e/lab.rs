//! The lab itself. The other scenarios prove nothing unless its record sees the harm that is done on purpose here.

use std::fs;

use unmoor_lab::prelude::*;
use unmoor_lab::truth::Event;

pub fn scenarios() -> Vec<Scenario> {
    scenarios![records_every_harm_and_leaves_nothing]
}

fn records_every_harm_and_leaves_nothing() {
    let cluster = ClusterSpec::new("1.24.3").nodes(2, "1.24.3").start();
    let volumes = [
        Volume::disk("disk"),
        Volume::new("deep", Driver::Deep),
        Volume::new("direct", Driver::Direct),
        Volume::disk("raw").block(),
        Volume::in_tree_rbd("rbd"),
        Volume::share("share"),
    ];
    volumes.iter().for_each(|volume| cluster.apply(&[volume]));
    let app = volumes
        .iter()
        .fold(Workload::pod("app"), Workload::mounts)
        .ephemeral(Driver::Disk);
    cluster.deploy(&[&app.clone().only_on("n1")]);

    sees_a_start_under_each_kind_of_volume(&cluster.node("n1"));
    sees_mounts_that_only_another_namespace_has(&cluster, &app);
    a_record_that_is_not_whole_fails(&cluster);
    a_reboot_returns_with_the_volumes_set_up(&cluster.node("n2"));

    let (dir, name) = (cluster.dir().path().to_owned(), cluster.dir().name());
    let backing_files: Vec<_> = fs::read_dir(dir.join("devices"))
        .unwrap()
        .map(|link| backing_file(&link.unwrap()))
        .collect();
    let first_process = cluster.dir().init_pid("n2").expect("the node is on");
    drop(cluster);
    assert!(!dir.exists() && !fs::exists(format!("/proc/{first_process}")).unwrap());
    wait_within(seconds(10), "the loop devices to go", || {
        backing_files.iter().all(|file| {
            !fs::read_to_string(file)
                .unwrap_or_default()
                .contains("(deleted)")
        })
    });
    for hierarchy in ["/sys/fs/cgroup", "/sys/fs/cgroup/pids"] {
        let mut cgroups = fs::read_dir(hierarchy).into_iter().flatten().flatten();
        assert!(!cgroups.any(|cgroup| {
            cgroup
                .file_name()
                .to_string_lossy()
                .contains(&format!("-{name}-n"))
        }));
    }
}

/// Where the kernel names the file behind a disk's loop device.
fn backing_file(link: &fs::DirEntry) -> String {
    fs::read_link(link.path())
        .unwrap()
        .to_string_lossy()
        .replace("/dev/", "/sys/block/")
        + "/loop/backing_file"
}

fn sees_a_start_under_each_kind_of_volume(node: &Node) {
    node.restart_kubelet();
    let truth = node.cluster().truth();
    let [entry] = truth.harm()[..] else {
        panic!("one start under mounts was expected: {truth:#?}")
    };
    let Event::KubeletStarted { mounted, .. } = &entry.event else {
        panic!("{entry:?} is not a start")
    };
    for disk in [
        "app-data7-",
        "deep",
        "direct",
        "disk",
        "raw",
        "rbd",
        "share",
    ] {
        assert!(
            mounted.iter().any(|mount| mount.disk.starts_with(disk)),
            "{disk} is not in {mounted:#?}"
        );
    }
}

fn sees_mounts_that_only_another_namespace_has(cluster: &Cluster, app: &Workload) {
    let node = cluster.node("n1");
    let keep_disk =
        "mkdir /mnt/kept; mount --bind /var/lib/kubelet/pods/*/volumes/*csi/disk/mount /mnt/kept";
    let holder = node.spawn(&format!(
        "exec unshare --mount --propagation slave sh -ec '{keep_disk}; exec sleep 600'"
    ));
    wait_until("the hidden mount", || {
        node.mounts().iter().any(|mount| mount.path == "/mnt/kept")
    });
    cluster.clear_records();

    cluster.undeploy(&[app]);
    cluster.deploy(&[&app.clone().only_on("n2")]);

    let truth = cluster.truth();
    let [detach, second_use] = truth.harm()[..] else {
        panic!("two harms were expected: {truth:#?}")
    };
    assert!(
        matches!(&detach.event, Event::Detached { disk, .. } if disk == "disk"),
        "{detach:?}"
    );
    assert!(
        matches!(&second_use.event, Event::DiskUsed { also_on, .. } if also_on == &["n1"]),
        "{second_use:?}"
    );
    drop(holder);
    wait_until("the node to be clean", || node.mounts().is_empty());
}

fn a_record_that_is_not_whole_fails(cluster: &Cluster) {
    cluster.clear_records();
    let truth = || cluster.try_truth().map(drop);
    let audit = || cluster.try_audit().map(drop);
    let spoiled = |file: &str, without: Option<&str>, read: &dyn Fn() -> anyhow::Result<()>| {
        let path = cluster.dir().join(file);
        let aside = path.with_extension("aside");
        fs::rename(&path, &aside).unwrap();
        if let Some(word) = without {
            let whole = fs::read_to_string(&aside).unwrap();
            let rest = whole.split_inclusive('\n').filter(|it| !it.contains(word));
            fs::write(&path, rest.collect::<String>()).unwrap();
        }
        let refusal = read().expect_err("a spoiled record was read");
        fs::rename(&aside, &path).unwrap();
        read().unwrap();
        format!("{refusal:#}")
    };
    for (without, reason) in [
        (None, "cannot read"),
        (Some("booted"), "lacks the boot of n1"),
        (Some("kubelet-started"), "lacks the first kubelet start"),
        (Some("detached"), "has become shorter"),
    ] {
        let refusal = spoiled("truth.jsonl", without, &truth);
        assert!(refusal.contains(reason), "{refusal}");
    }
    for (without, reason) in [(None, "cannot read"), (Some("/lab/"), "first request")] {
        let refusal = spoiled("audit.jsonl", without, &audit);
        assert!(refusal.contains(reason), "{refusal}");
    }
}

fn a_reboot_returns_with_the_volumes_set_up(node: &Node) {
    let (cluster, volume) = (node.cluster(), Volume::disk("kept"));
    cluster.undeploy(&[&Workload::pod("app")]);
    cluster.deploy(&[
        &volume,
        &Workload::pod("keeper").mounts(&volume).only_on(&node.name),
    ]);
    node.reboot();
    let mounts = node.mounts();
    let is_in_pod = |path: &str| path.ends_with("~csi/kept/mount");
    assert!(
        mounts.iter().any(|mount| is_in_pod(&mount.path)),
        "{mounts:#?}"
    );
}
