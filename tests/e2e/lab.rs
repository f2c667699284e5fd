//! The lab itself. The other scenarios prove nothing unless its record sees what is there.

use unmoor_lab::prelude::*;
use unmoor_lab::truth::Event;

pub fn scenarios() -> Vec<Scenario> {
    scenarios![the_record_sees_every_kind_of_mount]
}

fn the_record_sees_every_kind_of_mount() {
    let cluster = ClusterSpec::new("1.23.6").nodes(1, "1.23.6").start();
    let node = cluster.node("n1");
    let volumes = [
        Volume::new("deep", Driver::Deep),
        Volume::new("direct", Driver::Direct),
        Volume::disk("disk"),
        Volume::disk("raw").block(),
        Volume::in_tree_rbd("rbd"),
        Volume::share("share"),
    ];
    volumes.iter().for_each(|volume| cluster.apply(&[volume]));
    let app = volumes.iter().fold(Workload::pod("app"), Workload::mounts).ephemeral(Driver::Disk).inline_csi();
    cluster.deploy(&[&app]);
    cluster.exec(&cluster.pods("app")[0], "echo kept >/data/file");

    node.restart_kubelet();
    let truth = cluster.truth();
    let [entry] = truth.harm()[..] else { panic!("one start under mounts was expected: {truth:#?}") };
    let Event::KubeletStarted { mounted, .. } = &entry.event else { panic!("{entry:?} is not a start") };
    for disk in ["app-data7-", "deep", "direct", "disk", "raw", "rbd", "share"] {
        assert!(mounted.iter().any(|mount| mount.disk.starts_with(disk)), "{disk} is not in {mounted:#?}");
    }

    let boot_id = node.sh("cat /proc/sys/kernel/random/boot_id");
    cluster.clear_records();
    node.sh("reboot");
    wait_until("the new boot id", || node.object()["status"]["nodeInfo"]["bootID"] != boot_id);
    let restarted = |pod: &Pod| pod.is_ready() && pod.object["status"]["containerStatuses"][0]["restartCount"] != 0;
    let pod = wait_for("the pod to return", || node.pod("app").filter(restarted));
    assert_eq!(cluster.exec(&pod, "cat /data/file"), "kept");
    assert_eq!(cluster.truth().boots("n1"), 1);

    cluster.undeploy(&[&app]);
    wait_until("everything to detach", || node.attachments().is_empty() && node.mounts().is_empty());
    cluster.truth().assert_harmless();
}
