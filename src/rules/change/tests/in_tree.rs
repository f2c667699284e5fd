//! In-tree plugins that end, and CSI migration.

use super::*;
use crate::model::host::Inspection;
use crate::rules::target;
use crate::view::NodeView;

#[test]
fn the_rbd_gate_is_spelt_by_release() {
    let misspelt = change("1.23.6", "1.23.6").wants("CSIMigrationRBD", Some(true));
    misspelt.yields("blocker removed-feature-gate");
    assert!(
        misspelt.findings()[0]
            .remedy
            .contains("`csiMigrationRBD: true`")
    );
    let respelt = change("1.23.6", "1.24.3")
        .gates("csiMigrationRBD=true")
        .volume("rbd", "n1");
    respelt
        .wants("csiMigrationRBD", None)
        .wants("CSIMigrationRBD", Some(true))
        .yields("");
}

#[test]
fn a_migration_gate_must_have_an_effect() {
    let on = || {
        change("1.24.3", "1.24.3")
            .gates("CSIMigration=false")
            .wants("CSIMigrationRBD", Some(true))
    };
    on().yields("blocker gate-overridden");
    on().wants("CSIMigration", Some(false)).yields("");
    let off = || {
        change("1.23.6", "1.23.6")
            .gates("csiMigrationRBD=true")
            .wants("CSIMigrationRBD", None)
    };
    off().yields("blocker gate-overridden");
    assert!(
        off().findings()[0]
            .remedy
            .contains("`csiMigrationRBD: null`")
    );
    off().wants("csiMigrationRBD", Some(true)).yields("");
    off().gates("").yields("");

    for (case, is_reached) in [(off(), false), (off().gates(""), true)] {
        let inspection = Inspection::Seen(Box::new(Host {
            hostname: "n1".into(),
            ..case.host.clone().unwrap()
        }));
        let view = NodeView::new(
            &case.cluster,
            &case.node,
            &inspection,
            jiff::Timestamp::UNIX_EPOCH,
        );
        assert_eq!(target::is_reached(&view, &case.work()), is_reached);
    }
}

#[test]
fn volume_types_end() {
    change("1.24.3", "1.27.0")
        .volume("glusterfs", "n1")
        .yields("blocker removed-volume-type");
    change("1.24.3", "1.25.3")
        .volume("glusterfs", "n1")
        .yields("");
    let inline = VolumeKind::Inline(Source {
        field: "cephfs".into(),
        ..Source::default()
    });
    change("1.30.3", "1.31.4")
        .pod_with("n1", inline)
        .yields("blocker removed-volume-type");
    let migrated = change("1.30.3", "1.31.4")
        .gates("CSIMigrationRBD=true")
        .wants("CSIMigrationRBD", None);
    migrated
        .volume("rbd", "n1")
        .yields("blocker removed-volume-type");
    let unregistered = change("1.24.3", "1.24.3").wants("InTreePluginRBDUnregister", Some(true));
    unregistered
        .volume("rbd", "n1")
        .yields("blocker removed-volume-type");
}

#[test]
fn a_claim_that_is_not_in_use_here_needs_its_plugin_too() {
    let bound = |node| {
        change("1.30.3", "1.31.4").volume("rbd", node).with(|case| {
            case.cluster.volumes.get_mut("db").unwrap().claim = Some(("".into(), "data".into()))
        })
    };
    for node in ["n1", "n2", ""] {
        bound(node).yields("blocker removed-volume-type");
    }
    bound("n2")
        .with(|case| case.cluster.claims.insert("", "data", "another".into()))
        .yields("");
}

#[test]
fn an_upgrade_flips_migration_with_no_gate_in_the_plan() {
    let azure = |node| change("1.23.6", "1.24.3").volume("azureFile", node);
    assert_eq!(azure("n1").flips(), [("azureFile", true)]);
    azure("n1")
        .driver_for("azureFile")
        .yields("note migration-flips");
    azure("n1").yields("note migration-flips, blocker csi-driver-missing");
    azure("n2").yields("note migration-flips, warning csi-driver-missing");
    azure("n1").gates("CSIMigrationAzureFile=false").yields("");
}

#[test]
fn the_controller_manager_is_first_on_and_last_off() {
    let rbd = |gates| {
        change("1.23.6", "1.23.6")
            .gates(gates)
            .volume("rbd", "n1")
            .driver_for("rbd")
    };
    let on = || rbd("").wants("csiMigrationRBD", Some(true));
    let off = || rbd("csiMigrationRBD=true").wants("csiMigrationRBD", None);
    for case in [&on as &dyn Fn() -> Case, &off] {
        case().yields("note migration-flips, warning migration-order");
        case()
            .controller("csiMigrationRBD=true")
            .yields("note migration-flips");
        case()
            .controller("csiMigrationRBD=true")
            .controller("")
            .yields("note migration-flips, blocker migration-order");
        case()
            .server("1.24.3")
            .controller("CSIMigrationRBD=true")
            .yields("note migration-flips");
    }
    let unregistered = "csiMigrationRBD=true,InTreePluginRBDUnregister=true";
    on().controller(unregistered).yields("note migration-flips");
    off()
        .controller(unregistered)
        .yields("note migration-flips, blocker migration-order");
    let under_a_locked_gate = |controller| {
        change("1.24.3", "1.24.3")
            .server("1.25.3")
            .volume("awsElasticBlockStore", "n1")
            .wants("CSIMigrationAWS", Some(false))
            .controller(controller)
    };
    under_a_locked_gate("").yields("note migration-flips");
    under_a_locked_gate("InTreePluginAWSUnregister=true")
        .yields("note migration-flips, blocker migration-order");
}

#[test]
fn an_unseen_host_is_said_once_and_its_migration_gates_are_inferred() {
    change("1.34.3", "1.35.0")
        .unseen()
        .yields("note not-inspected");
    let case = change("1.24.3", "1.25.3")
        .gates("CSIMigrationRBD=true,CSIMigrationAWS=false")
        .unseen();
    assert_eq!(
        case.flips(),
        [("awsElasticBlockStore", true), ("vsphereVolume", true)]
    );
    case.yields("warning removed-feature-gate, note not-inspected");
}
