//! Container images, built without a container engine.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

use crate::libraries;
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
    Image::busybox()?.archive(IMAGE)
}

/// An image of one layer.
pub(crate) struct Image(Builder<Vec<u8>>);

impl Image {
    pub fn busybox() -> Result<Self> {
        let mut layer = Builder::new(Vec::new());
        add_file(&mut layer, "bin/busybox", &read(Path::new(BUSYBOX))?)?;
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
        Ok(Self(layer))
    }

    /// Adds one of the machine's programs to `/usr/bin`, with its libraries.
    pub fn with_program(mut self, program: &Path) -> Result<Self> {
        let name = |file: &Path| file.file_name().unwrap_or_default().display().to_string();
        add_file(
            &mut self.0,
            &format!("usr/bin/{}", name(program)),
            &read(program)?,
        )?;
        for library in libraries::of(program)? {
            let path = match libraries::is_loader(&library) {
                true => library.strip_prefix("/")?.display().to_string(),
                false => format!("lib/{}", name(&library)),
            };
            add_file(&mut self.0, &path, &read(&library)?)?;
        }
        Ok(self)
    }

    /// Adds a script that comes before any program of its name.
    pub fn with_script(mut self, name: &str, script: &str) -> Result<Self> {
        add_file(
            &mut self.0,
            &format!("usr/local/bin/{name}"),
            script.as_bytes(),
        )?;
        Ok(self)
    }

    /// In Docker's format.
    pub fn archive(self, name: &str) -> Result<Vec<u8>> {
        let layer = self.0.into_inner()?;
        let config = json!({
            "architecture": architecture(),
            "os": "linux",
            "config": {"Cmd": ["sleep", "2147483647"], "Env": [format!("PATH={}", crate::PATH)]},
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{:x}", Sha256::digest(&layer))]},
        });
        let manifest =
            json!([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]);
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
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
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
