//! The shared libraries that a program needs where the machine's files are not: in an image, or in a guest.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::process::{capture, command};

/// Each by the path at which it is looked for. The shell's are among them, since `ldd` does not name the loader of
/// a program that needs nothing else.
pub fn of(program: &Path) -> Result<BTreeSet<PathBuf>> {
    let listing = capture(command("ldd").arg(program).arg("/bin/sh"))?.stdout;
    let paths = listing
        .split_whitespace()
        .filter(|word| word.starts_with('/') && !word.ends_with(':'));
    Ok(paths.map(PathBuf::from).collect())
}

pub fn is_loader(library: &Path) -> bool {
    library
        .file_name()
        .is_some_and(|name| name.to_string_lossy().starts_with("ld-"))
}
