//! Makes a PersistentVolume for each claim on one of the lab's StorageClasses. It is named after the claim.

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::{Api, text};
use crate::csi::Driver;

pub fn provision(api: &Api, claim: Value) -> Result<()> {
    let (name, uid, wanted) = (
        text(&claim, "/metadata/name"),
        text(&claim, "/metadata/uid"),
        &claim["spec"],
    );
    let Some(driver) = Driver::ALL
        .into_iter()
        .find(|driver| wanted["storageClassName"] == driver.name())
    else {
        return Ok(());
    };
    if !text(wanted, "/volumeName").is_empty() {
        return Ok(());
    }
    let volume_name = format!("{name}-{}", &uid[..8]);
    let volume = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": volume_name},
        "spec": {
            "storageClassName": driver.name(),
            "accessModes": wanted["accessModes"],
            "volumeMode": wanted["volumeMode"],
            "capacity": wanted["resources"]["requests"],
            "claimRef": {"namespace": claim["metadata"]["namespace"], "name": name, "uid": uid},
            "csi": {"driver": driver.name(), "volumeHandle": volume_name},
        },
    });
    api.apply(&format!("/api/v1/persistentvolumes/{volume_name}"), &volume)
        .map(drop)
}
