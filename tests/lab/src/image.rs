//! Container images, built without a container engine.

use std::fs;

use anyhow::{Context, Result};
use serde_json::json;
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

use crate::process::{command, run};

/// The image that every node has.
pub const IMAGE: &str = "busybox:lab";

const BUSYBOX: &str = "/bin/busybox";

/// The machine's architecture, as Go names it.
pub fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

/// [`IMAGE`] as a Docker archive.
pub fn busybox() -> Result<Vec<u8>> {
    let mut layer = Builder::new(Vec::new());
    add_file(
        &mut layer,
        "bin/busybox",
        &fs::read(BUSYBOX).with_context(|| format!("cannot read {BUSYBOX}"))?,
    )?;
    for applet in run(command(BUSYBOX).arg("--list"))?
        .lines()
        .filter(|applet| *applet != "busybox")
    {
        layer.append_link(
            &mut header(EntryType::Symlink, 0o777, 0),
            format!("bin/{applet}"),
            "busybox",
        )?;
    }
    layer.append_data(
        &mut header(EntryType::Directory, 0o1777, 0),
        "tmp",
        std::io::empty(),
    )?;
    let layer = layer.into_inner()?;

    let config = json!({
        "architecture": architecture(),
        "os": "linux",
        "config": {"Cmd": ["sleep", "2147483647"], "Env": [format!("PATH={}", crate::PATH)]},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{:x}", Sha256::digest(&layer))]},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]);
    let mut archive = Builder::new(Vec::new());
    add_file(&mut archive, "layer.tar", &layer)?;
    add_file(&mut archive, "config.json", config.to_string().as_bytes())?;
    add_file(
        &mut archive,
        "manifest.json",
        manifest.to_string().as_bytes(),
    )?;
    Ok(archive.into_inner()?)
}

fn add_file(archive: &mut Builder<Vec<u8>>, path: &str, content: &[u8]) -> Result<()> {
    Ok(archive.append_data(
        &mut header(EntryType::Regular, 0o755, content.len()),
        path,
        content,
    )?)
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header
}
