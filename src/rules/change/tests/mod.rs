mod in_tree;

use proptest::prelude::*;

use super::*;
use crate::model::node::CsiNode;
use crate::model::pod::Pod;
use crate::model::setup::{Certificate, KubeadmConfig, KubeletConfig};
use crate::model::volume::{PersistentVolume, PodVolume, Source, VolumeKind};
use crate::plan::{Builtin, Steps};
use crate::upstream::{gates, migration};

/// A healthy node under a control plane that is already at the target.
struct Case {
    target: Target,
    steps: Steps,
    installer: Option<Installer>,
    /// What the cluster looks like, if the plan names no installer.
    looks_like: Option<Installer>,
    cluster: Cluster,
    node: Node,
    host: Option<Host>,
}

fn change(from: &str, to: &str) -> Case {
    let node = Node {
        name: "n1".into(),
        kubelet: Some(from.parse().unwrap()),
        runtime: "containerd://1.7.2".into(),
        ..Node::default()
    };
    Case {
        target: Target {
            kubelet_version: Some(to.parse().unwrap()),
            ..Target::default()
        },
        steps: Steps::default(),
        installer: None,
        looks_like: None,
        cluster: Cluster {
            server: to.parse().unwrap(),
            ..Cluster::default()
        },
        node,
        host: Some(Host {
            kubelet: Some(Kubelet::default()),
            ..Host::default()
        }),
    }
    .gates("")
}

impl Case {
    fn kubelet(&mut self) -> &mut Kubelet {
        self.host.as_mut().unwrap().kubelet.as_mut().unwrap()
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// Starts the kubelet with these gates in its config, and publishes what it then would.
    fn gates(mut self, list: &str) -> Self {
        let gates = gates::parse(list);
        let migrated = PLUGINS
            .iter()
            .filter(|plugin| plugin.is_migrated(self.node.version().unwrap(), &gates));
        let migrated_plugins = migrated.map(|plugin| plugin.name.to_owned()).collect();
        self.cluster.csi_nodes.insert(
            "n1".into(),
            CsiNode {
                drivers: Vec::new(),
                migrated_plugins,
            },
        );
        self.with(|case| case.kubelet().gates = Some(gates))
    }

    fn flag_gates(self, list: &str) -> Self {
        self.gates(list)
            .with(|case| case.kubelet().flag_gates = gates::parse(list))
    }

    fn flag(self, name: &str, value: &str) -> Self {
        self.with(|case| {
            case.kubelet()
                .flags
                .extend([(name.into(), Some(value.into()))])
        })
    }

    fn wants(self, gate: &str, value: Option<bool>) -> Self {
        self.with(|case| case.target.feature_gates.extend([(gate.into(), value)]))
    }

    fn step(self, run: &str) -> Self {
        self.with(|case| {
            case.steps.upgrade.push(Step {
                run: Some(run.into()),
                ..Step::default()
            })
        })
    }

    fn handles(self, subject: &str) -> Self {
        self.with(|case| {
            case.steps.upgrade.push(Step {
                handles: vec![subject.into()],
                ..Step::default()
            })
        })
    }

    fn setup(self, change: impl FnOnce(&mut Setup)) -> Self {
        self.with(|case| change(case.host.as_mut().unwrap().setup.get_or_insert_default()))
    }

    fn flag_on_disk(self, name: &str, file: &str) -> Self {
        self.setup(|setup| {
            setup
                .flags
                .entry(name.into())
                .or_default()
                .insert(file.into());
        })
    }

    /// A kubeadm cluster whose ConfigMap has this config. The plan has steps of its own.
    fn under_kubeadm(mut self, config: &str) -> Self {
        let kubelet = crate::plan::kubelet_config::read(config.as_bytes()).unwrap();
        self.cluster.control_plane.kubeadm = Some(KubeadmConfig {
            kubelet,
            ..KubeadmConfig::default()
        });
        self.host.as_mut().unwrap().hostname = "n1".into();
        self.with(|case| case.looks_like = Some(Installer::Kubeadm))
    }

    fn installer(self, installer: Installer) -> Self {
        self.with(|case| case.installer = Some(installer))
    }

    fn work(&self) -> Work {
        Work {
            target: self.target.clone(),
            steps: self.steps.clone(),
            installer: self.installer,
            ..Work::default()
        }
    }

    fn builtin(self) -> Self {
        self.with(|case| {
            case.steps.upgrade.push(Step {
                builtin: Some(Builtin::FeatureGates),
                ..Step::default()
            })
        })
    }

    fn server(self, version: &str) -> Self {
        self.with(|case| case.cluster.server = version.parse().unwrap())
    }

    fn runtime(self, runtime: &str) -> Self {
        self.with(|case| case.node.runtime = runtime.into())
    }

    fn unseen(self) -> Self {
        self.with(|case| case.host = None)
    }

    fn pod_with(mut self, node: &str, kind: VolumeKind) -> Self {
        let volumes = vec![PodVolume {
            name: "data".into(),
            kind,
        }];
        self.cluster.put_pod(Pod {
            uid: "web".into(),
            node: node.into(),
            volumes,
            ..Pod::default()
        });
        self
    }

    fn volume(mut self, field: &str, node: &str) -> Self {
        let source = Source {
            field: field.into(),
            ..Source::default()
        };
        self.cluster.volumes.insert(
            "db".into(),
            PersistentVolume {
                name: "db".into(),
                source,
                ..Default::default()
            },
        );
        self.cluster.claims.insert("", "data", "db".into());
        self.pod_with(node, VolumeKind::Claim("data".into()))
    }

    fn driver_for(self, field: &str) -> Self {
        let driver = migration::by_field(field).unwrap().driver;
        self.with(|case| {
            case.cluster
                .csi_nodes
                .get_mut("n1")
                .unwrap()
                .drivers
                .push(driver.into())
        })
    }

    fn controller(mut self, gates: &str) -> Self {
        let name = format!("cp{}", self.cluster.nodes.len());
        let labels = [(
            "node-role.kubernetes.io/control-plane".into(),
            String::new(),
        )]
        .into();
        self.cluster.nodes.insert(
            name.clone(),
            Node {
                name: name.clone(),
                labels,
                ..Node::default()
            },
        );
        self.cluster.put_pod(Pod {
            node: name,
            feature_gates: Some(gates.into()),
            ..Pod::default()
        });
        self
    }

    fn findings(&self) -> Vec<Finding> {
        check(
            &self.work(),
            self.installer.or(self.looks_like),
            &self.cluster,
            &self.node,
            self.host.as_ref(),
        )
    }

    fn flips(&self) -> Vec<(&'static str, bool)> {
        let flips = flips(&self.work(), &self.cluster, &self.node, self.host.as_ref());
        flips
            .into_iter()
            .map(|(plugin, on)| (plugin.field, on))
            .collect()
    }

    #[track_caller]
    fn yields(&self, expected: &str) {
        let findings = self.findings();
        let short: Vec<_> = findings
            .iter()
            .map(|found| format!("{} {}", found.severity().name(), found.rule()))
            .collect();
        assert_eq!(short.join(", "), expected, "{findings:#?}");
        assert!(
            findings
                .iter()
                .all(|found| found.node.as_deref() == Some("n1") && !found.remedy.is_empty())
        );
    }
}

#[test]
fn ordinary_upgrades_yield_nothing() {
    change("1.23.6", "1.24.3")
        .flag("container-runtime", "remote")
        .volume("csi", "n1")
        .yields("");
    change("1.33.4", "1.34.3")
        .flag("pod-infra-container-image", "pause")
        .volume("nfs", "n1")
        .yields("");
    change("1.23.6", "1.24.0")
        .server("v1.24.0-gke.1")
        .yields("");
    change("1.33.4", "1.33.5").unseen().yields("");
}

#[test]
fn versions_must_fit() {
    change("1.23.6", "1.24.3")
        .server("1.23.6")
        .yields("blocker version-skew");
    change("1.23.6", "1.24.3")
        .server("1.24.2")
        .yields("warning version-skew");
    change("1.24.3", "1.24.2").yields("blocker version-skew");
    change("1.23.6", "1.24.3")
        .server("1.27.0")
        .yields("warning version-skew");
    change("1.24.3", "1.25.3").server("1.28.0").yields("");
    change("1.37.0", "1.99.0")
        .runtime("containerd://2.1.4")
        .yields("warning target-unknown");
}

#[test]
fn removed_flags_block_at_every_boundary_unless_a_step_handles_them() {
    let logging = || {
        change("1.24.3", "1.27.0")
            .flag("log_dir", "/x")
            .flag("container-runtime", "remote")
    };
    logging().yields("blocker removed-flag, blocker removed-flag");
    logging()
        .handles("--log_dir")
        .yields("blocker removed-flag, note removed-flag");
    logging()
        .step("kubeadm upgrade node; sed -i 's/--log_dir=[^ ]*//' f")
        .yields("blocker removed-flag, blocker removed-flag");
    change("1.25.3+rke2r1", "1.26.0+rke2r1")
        .flag("log-file", "x")
        .yields("warning removed-flag");
}

#[test]
fn in_tree_cloud_providers_end() {
    change("1.26.0", "1.27.0")
        .flag("cloud-provider", "aws")
        .yields("blocker removed-flag");
    change("1.26.0", "1.31.0")
        .flag("cloud-provider", "external")
        .yields("");
    let gce = || change("1.28.0", "1.29.0").flag("cloud-provider", "gce");
    gce().yields("blocker removed-flag");
    gce().wants("DisableCloudProviders", Some(false)).yields("");
}

#[test]
fn runtimes_and_cgroups_end() {
    let docker = || change("1.23.6", "1.24.3").runtime("docker://20.10.7");
    docker().yields("blocker unsupported-runtime");
    docker().flag("container-runtime", "remote").yields("");
    change("1.25.3", "1.26.0")
        .runtime("containerd://1.4.13~ds1")
        .yields("blocker unsupported-runtime");
    change("1.25.3", "1.26.0")
        .runtime("containerd://1.6.0")
        .yields("");
    let v1 = |to| change("1.33.4", to).with(|case| case.host.as_mut().unwrap().cgroup_v1 = true);
    v1("1.34.3").yields("");
    v1("1.35.0").yields("blocker unsupported-runtime");
    v1("1.35.0")
        .with(|case| case.kubelet().fail_cgroup_v1 = Some(false))
        .yields("");
}

#[test]
fn gates_must_be_known_and_unlocked() {
    let old = || change("1.24.3", "1.27.0").gates("TTLAfterFinished=true");
    old().yields("blocker removed-feature-gate");
    old().wants("TTLAfterFinished", None).yields("");
    old()
        .handles("TTLAfterFinished")
        .yields("note removed-feature-gate");
    change("1.34.3", "1.35.1")
        .gates("ExecProbeTimeout=false")
        .yields("blocker removed-feature-gate");
    change("1.34.3", "1.35.1")
        .gates("ExecProbeTimeout=true")
        .yields("");
    change("1.24.3", "1.25.3")
        .gates("CSIMigrationAWS=false")
        .yields("blocker removed-feature-gate");
    change("1.24.3", "1.25.3")
        .gates("CSIMigrationAWS=true")
        .yields("");
    change("1.30.3", "1.30.3")
        .wants("SeccompDefault", Some(true))
        .yields("blocker removed-feature-gate");
}

#[test]
fn a_flag_overrides_the_config_file() {
    let flagged = || change("1.30.3", "1.30.3").flag_gates("NodeSwap=false");
    flagged()
        .wants("NodeSwap", Some(true))
        .builtin()
        .yields("blocker gate-overridden");
    flagged()
        .wants("NodeSwap", None)
        .builtin()
        .yields("blocker gate-overridden");
    flagged()
        .wants("NodeSwap", Some(false))
        .builtin()
        .yields("");
    flagged()
        .wants("NodeSwap", Some(true))
        .handles("NodeSwap")
        .yields("note gate-overridden");
}

#[test]
fn the_next_start_is_judged_by_the_files_as_they_are_now() {
    let case = || change("1.33.4", "1.34.3");
    let added = case().flag_on_disk("network-plugin", "/etc/default/kubelet");
    added.yields("blocker removed-flag");
    assert!(
        added.findings()[0]
            .message
            .contains("would start with --network-plugin from /etc/default/kubelet")
    );
    added
        .with(|case| case.target = Target::default())
        .yields("blocker removed-flag");
    let running = || case().flag("cloud-config", "x");
    running().yields("blocker removed-flag");
    running()
        .setup(|setup| setup.dropped_flags = ["cloud-config".into()].into())
        .yields("");
    let on_disk = |list: &'static str| {
        move |setup: &mut Setup| setup.changed_gates = Some(gates::parse(list))
    };
    case()
        .setup(on_disk("TTLAfterFinished=true"))
        .yields("blocker removed-feature-gate");
    case()
        .gates("ElasticIndexedJob=true")
        .setup(on_disk(""))
        .yields("");
}

#[test]
fn only_the_installer_is_known_to_do_the_migrations_of_skipped_releases() {
    const FLAG: &str = "pod-infra-container-image";
    let case = |file| {
        change("1.34.3", "1.36.5")
            .under_kubeadm("{}")
            .flag(FLAG, "pause")
            .flag_on_disk(FLAG, file)
    };
    let flags_file = crate::upstream::kubeadm::FLAGS_FILE;
    case(flags_file)
        .step("kubeadm upgrade node")
        .yields("blocker removed-flag");
    case(flags_file).installer(Installer::Kubeadm).yields("");
    case("/etc/default/kubelet")
        .installer(Installer::Kubeadm)
        .yields("blocker removed-flag");
}

#[test]
fn the_config_is_judged_as_kubeadm_will_write_it() {
    let v1 = |config_map, in_file| {
        change("1.34.3", "1.35.9")
            .under_kubeadm(config_map)
            .with(|case| {
                case.host.as_mut().unwrap().cgroup_v1 = true;
                case.kubelet().fail_cgroup_v1 = in_file;
            })
    };
    let built_in = |case: Case| case.installer(Installer::Kubeadm);
    v1("{}", Some(false)).yields("blocker unsupported-runtime");
    built_in(v1("{}", Some(false))).yields("blocker unsupported-runtime");
    built_in(v1("failCgroupV1: false", None)).yields("");
    v1("failCgroupV1: false", None).yields("blocker unsupported-runtime");
    v1("failCgroupV1: false", Some(false)).yields("");
    v1("{}", None)
        .setup(|setup| setup.overrides.fail_cgroup_v1 = Some(false))
        .yields("");
    let unread = v1("{}", Some(false)).with(|case| case.cluster.control_plane.kubeadm = None);
    unread.yields("blocker unsupported-runtime, note not-inspected");

    let case = |config_map| change("1.33.4", "1.34.3").under_kubeadm(config_map);
    case("featureGates: {ElasticIndexedJob: true}").yields("blocker removed-feature-gate");
    let own = |text: &str| -> KubeletConfig {
        crate::plan::kubelet_config::read(text.as_bytes()).unwrap()
    };
    let in_file = || {
        case("{}")
            .gates("ElasticIndexedJob=true")
            .setup(|setup| setup.config = own("featureGates: {ElasticIndexedJob: true}"))
    };
    built_in(in_file()).yields("warning setting-lost");
    in_file().yields("blocker removed-feature-gate, warning setting-lost");
    case("maxPods: 200\nnew: 1")
        .setup(|setup| setup.config = own("{maxPods: 200, memorySwap: {}}"))
        .yields("");
}

#[test]
fn kubeadm_has_bad_releases_and_refuses_old_kernels() {
    change("1.34.3", "1.35.0")
        .under_kubeadm("{}")
        .yields("blocker bad-release");
    change("1.34.3", "1.35.0").yields("");
    let to_34 = || change("1.33.4", "1.34.1").under_kubeadm("{}");
    to_34().yields("");
    to_34()
        .with(|case| case.host.as_mut().unwrap().hostname = "ip-10-0-0-1".into())
        .yields("blocker bad-release");
    for (to, kernel, expected) in [
        (
            "1.33.4",
            "4.18.0-553.el8_10.x86_64",
            "blocker unsupported-runtime",
        ),
        ("1.33.4", "4.19.0-27-amd64", ""),
        ("1.34.3", "4.18.0-553.el8_10.x86_64", ""),
    ] {
        change("1.32.3", to)
            .under_kubeadm("{}")
            .with(|case| case.node.kernel = kernel.into())
            .yields(expected);
    }
}

#[test]
fn an_installer_must_fit_the_node_and_its_disk() {
    let k3s = || change("1.34.1+k3s1", "1.34.3+k3s1");
    k3s().installer(Installer::K3s).yields("");
    let sprayed = change("1.33.4", "1.34.3").flag("config", "/etc/kubernetes/kubelet-config.yaml");
    sprayed
        .installer(Installer::Kubeadm)
        .yields("blocker wrong-installer");
    k3s()
        .installer(Installer::Rke2)
        .yields("blocker wrong-installer");
    let free = |mebibytes: u64| {
        move |setup: &mut Setup| {
            setup.disks = [("/var/lib".into(), ((mebibytes + 500) << 20, 10_000 << 20))].into()
        }
    };
    k3s()
        .installer(Installer::K3s)
        .setup(free(100))
        .yields("blocker disk-space");
    k3s().installer(Installer::K3s).setup(free(400)).yields("");
    let server = k3s().with(|case| {
        case.node.labels = [("node-role.kubernetes.io/etcd".into(), "true".into())].into()
    });
    server.installer(Installer::K3s).yields("blocker no-backup");
}

#[test]
fn a_kubelets_certificate_must_outlast_its_restart() {
    for (hours_left, hours_of_life, expected) in [
        (-1, 8760, "blocker certificate-expiring"),
        (12, 8760, "blocker certificate-expiring"),
        (240, 8760, "warning certificate-expiring"),
        (900, 8760, ""),
        (3, 24, ""),
    ] {
        let at = |hours| jiff::Timestamp::UNIX_EPOCH + jiff::SignedDuration::from_hours(hours);
        let certificate = Certificate {
            not_before: at(hours_left - hours_of_life),
            not_after: at(hours_left),
            is_kubelets: true,
            ..Certificate::default()
        };
        change("1.33.4", "1.33.5")
            .setup(|setup| setup.certificates.push(certificate))
            .yields(expected);
    }
}

#[test]
fn features_that_end_are_reported_where_they_apply() {
    let referring = |from, to| {
        change(from, to).setup(|setup| {
            setup
                .api_references
                .push(("/a.yaml".into(), "secret".into()))
        })
    };
    referring("1.33.4", "1.34.3").yields("blocker removed-feature");
    referring("1.32.3", "1.33.4").yields("");
    referring("1.33.4", "1.34.3")
        .wants("PreventStaticPodAPIReferences", Some(false))
        .yields("");
    let flex = || change("1.35.9", "1.36.5").volume("flexVolume", "n1");
    flex().yields("");
    flex().under_kubeadm("{}").yields("blocker removed-feature");
    let shared = || {
        change("1.36.5", "1.37.2").volume("csi", "n1").with(|case| {
            let first = case.cluster.pods_on("n1").next().unwrap().clone();
            case.cluster.put_pod(Pod {
                uid: "other".into(),
                ..first
            });
        })
    };
    shared().setup(|_| {}).yields("");
    shared()
        .setup(|setup| setup.enforces_selinux = true)
        .yields("warning removed-feature");
    change("1.37.2", "1.38.0").yields("warning target-unknown, warning unsupported-runtime");
    change("1.37.2", "1.38.0")
        .runtime("containerd://2.1.4")
        .yields("warning target-unknown");
    let emulating = crate::model::control_plane::ApiServer {
        emulated_minor: Some(33),
        ..Default::default()
    };
    change("1.33.4", "1.34.3")
        .with(|case| case.cluster.control_plane.servers.push(emulating))
        .yields("blocker version-skew");
}

proptest! { #![proptest_config(crate::testing::seeded(256))]

    #[test]
    fn a_default_node_is_never_blocked(from in 20..=37u32, ahead in 0..4u32, seen: bool) {
        let case = change(&format!("1.{from}.5"), &format!("1.{}.6", from + ahead)).runtime("containerd://2.1.4");
        let case = if seen { case } else { case.unseen() };
        prop_assert!(!case.findings().iter().any(Finding::is_blocker));
    }

    #[test]
    fn a_patch_release_flips_nothing_whether_or_not_the_host_is_seen(minor in 20..=37u32, plugin in 0..8usize, on: bool) {
        let gate = PLUGINS[plugin].gate(Version::v1(minor, 0));
        let case = change(&format!("1.{minor}.5"), &format!("1.{minor}.6")).gates(&format!("{gate}={on}"));
        prop_assert_eq!(case.flips(), []);
        prop_assert_eq!(case.unseen().flips(), []);
    }
}
