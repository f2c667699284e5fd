//! The source keeps the shape that `docs/architecture.md` describes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::run::{in_project, read};

/// Each source file below a directory, without its tests.
fn sources(directory: &Path) -> Vec<(PathBuf, String)> {
    let mut found = Vec::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path
            .file_stem()
            .unwrap()
            .to_string_lossy()
            .ends_with("tests")
        {
            continue;
        } else if path.is_dir() {
            found.extend(sources(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            found.push((
                path,
                text.split("#[cfg(test)]\nmod tests {")
                    .next()
                    .unwrap()
                    .split("#[cfg(all(test")
                    .next()
                    .unwrap()
                    .to_owned(),
            ));
        }
    }
    found
}

/// The first name of each path that begins with `prefix`, also within braces.
fn named_after<'a>(text: &'a str, prefix: &str) -> BTreeSet<&'a str> {
    let code = text
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"));
    let word = |text: &'a str| {
        text.trim()
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .next()
            .unwrap()
    };
    let names = |rest: &'a str| match rest.strip_prefix('{') {
        Some(list) => list.split(',').map(word).collect(),
        None => vec![word(rest)],
    };
    code.flat_map(|line| line.split(prefix).skip(1))
        .flat_map(names)
        .collect()
}

#[test]
fn each_folder_imports_only_those_above_it() {
    let library = read("src/lib.rs");
    let folders: Vec<&str> = library
        .lines()
        .filter_map(|line| line.strip_prefix("pub mod ")?.strip_suffix(';'))
        .collect();
    let manual = read("docs/architecture.md");
    let described: Vec<&str> = manual
        .lines()
        .filter_map(|line| line.strip_prefix("| `src/")?.split('`').next())
        .collect();
    assert_eq!(described[..folders.len()], folders);
    for (position, folder) in folders.iter().enumerate() {
        for (path, text) in sources(&in_project(&format!("src/{folder}"))) {
            for imported in named_after(&text, "crate::") {
                assert!(
                    folders[..=position].contains(&imported),
                    "{} imports {imported}",
                    path.display()
                );
            }
        }
    }
}

#[test]
fn no_files_of_a_folder_import_each_other() {
    let mut imports: BTreeMap<PathBuf, Vec<PathBuf>> = BTreeMap::new();
    for (path, text) in sources(&in_project("src"))
        .into_iter()
        .filter(|(path, _)| !path.ends_with("mod.rs"))
    {
        let siblings = named_after(&text, "super::")
            .into_iter()
            .map(|name| path.with_file_name(format!("{name}.rs")));
        imports.insert(path.clone(), siblings.collect());
    }
    // A file that imports none of those that are left is in no cycle.
    while let Some(leaf) = imports
        .iter()
        .find(|(_, own)| own.iter().all(|path| !imports.contains_key(path)))
        .map(|(path, _)| path.clone())
    {
        imports.remove(&leaf);
    }
    assert_eq!(imports.keys().collect::<Vec<_>>(), Vec::<&PathBuf>::new());
}
