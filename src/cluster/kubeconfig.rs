//! Reads a kubeconfig's file as kubectl does. kube's own reader refuses some files that kubectl accepts.

use std::collections::HashSet;
use std::path::Path;

use kube::config::{Kubeconfig, KubeconfigError};
use serde_json::{Map, Value};
use serde_saphyr::DuplicateKeyPolicy;
use tower::BoxError;

const PATH_KEYS: [&str; 4] = [
    "certificate-authority",
    "client-certificate",
    "client-key",
    "tokenFile",
];

pub(super) fn read(file: &Path) -> Result<Kubeconfig, BoxError> {
    let bytes = std::fs::read(file)?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let mut config = serde_json::to_value(parse(&text)?)?;
    let directory = file.parent().unwrap_or(Path::new(""));
    for (list, key) in [
        ("clusters", "cluster"),
        ("users", "user"),
        ("contexts", "context"),
    ] {
        let entries = config
            .get_mut(list)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten();
        let mut names = HashSet::new();
        for (index, entry) in entries.enumerate() {
            // kube would take the first, which may be another cluster's.
            if !names.insert(entry["name"].to_string()) {
                return Err(format!("{list}[{index}] has the name of an earlier {key}").into());
            }
            if let Some(settings) = entry.get_mut(key).and_then(Value::as_object_mut) {
                normalize(settings, directory);
            }
        }
    }
    if let Some(top) = config.as_object_mut() {
        top.retain(|_, value| value != "");
    }
    Ok(serde_json::from_value(config)?)
}

/// kubectl takes the last of a repeated key. A struct refuses one, so such a file is read as a plain tree first. The error
/// is always the struct's, which has a place in the file.
fn parse(text: &str) -> Result<Kubeconfig, KubeconfigError> {
    let options = || serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins };
    match serde_saphyr::from_multiple_with_options(text, options()) {
        Ok(documents) => Ok(documents.into_iter().next().unwrap_or_default()),
        Err(error) => serde_saphyr::from_str_with_options(text, options())
            .ok()
            .and_then(|tree: Value| serde_json::from_value(tree).ok())
            .ok_or_else(|| KubeconfigError::Parse(Box::new(error))),
    }
}

/// Of one cluster, user or context.
fn normalize(settings: &mut Map<String, Value>, directory: &Path) {
    // To Go, an empty string is a setting that is not there. kube needs a context to name its cluster.
    settings.retain(|key, value| value != "" || key == "cluster");
    let resolve = |path: &mut String| *path = directory.join(&path).to_string_lossy().into_owned();
    for (key, value) in settings {
        match value {
            Value::String(path) if PATH_KEYS.contains(&key.as_str()) => resolve(path),
            Value::String(data) if key.ends_with("-data") => {
                data.retain(|c| c != '\n' && c != '\r')
            }
            Value::String(server) if key == "server" && !server.contains("://") => {
                server.insert_str(0, "http://")
            }
            Value::Object(plugin) if key == "exec" => {
                if let Some(Value::String(command)) = plugin.get_mut("command")
                    && command.contains(std::path::MAIN_SEPARATOR)
                {
                    resolve(command);
                }
            }
            _ => {}
        }
    }
}
