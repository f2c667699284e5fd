//! Makes copies of an object that the API server has validated, defaulted and encoded as it would store it.
//!
//! The object holds placeholders, and each copy has numbers of the same width in their place, so every length in the
//! protobuf stays right.

use super::etcd::{self, Operation};
use crate::api::text;
use crate::cluster::OPERATOR;
use crate::network::GATEWAY;
use crate::prelude::*;
use crate::wait::OrFail;

pub const NODE: &str = "qqnode";
pub const POOL: &str = "qqpool";
pub const TEAM: &str = "qqteam";
pub const APP: &str = "qqapps";
pub const REPLICA: &str = "qqcopy";

const PLACEHOLDERS: [&str; 5] = [NODE, POOL, TEAM, APP, REPLICA];
const WIDTH: usize = 6;

/// A number for each placeholder, in the order above.
pub type Numbers = [usize; PLACEHOLDERS.len()];

pub struct Stencil {
    key: Pattern,
    value: Pattern,
}

impl Stencil {
    /// Creates the object with its status, and reads it back. Copies take their UID from the object as it is given.
    pub fn cut(cluster: &Cluster, object: &Value) -> Self {
        let (api, kind, name) = (
            cluster.api(),
            text(object, "/kind"),
            text(object, "/metadata/name"),
        );
        let name = object["metadata"]["namespace"]
            .as_str()
            .map_or(name.into(), |namespace| format!("{namespace}/{name}"));
        let path = cluster.path(kind, &name);
        let (collection, _) = path.rsplit_once('/').expect("a path ends in a name");
        let created = api.post(collection, object).or_fail();
        if kind == "Node" {
            // Admission taints a new Node, and no controller runs that would take the taint off.
            api.merge_patch(&path, &json!({"spec": {"taints": null}}))
                .or_fail();
        }
        if let Some(status) = object.get("status") {
            api.merge_patch(&format!("{path}/status"), &json!({"status": status}))
                .or_fail();
        }

        let mut fetch = cluster.operator("curl");
        fetch.args(curl_arguments(
            cluster,
            &path,
            "application/vnd.kubernetes.protobuf",
            "object",
        ));
        crate::process::run(&mut fetch).or_fail();
        let mut value = std::fs::read(cluster.file("object")).or_fail();
        let assigned = text(&created, "/metadata/uid").as_bytes();
        let at = value
            .windows(assigned.len())
            .position(|bytes| bytes == assigned)
            .expect("an object holds its UID");
        value[at..at + assigned.len()].copy_from_slice(text(object, "/metadata/uid").as_bytes());

        let resource = if kind == "Node" {
            "minions"
        } else {
            collection.rsplit('/').next().unwrap_or_default()
        };
        Self {
            key: Pattern::new(format!("/registry/{resource}/{name}").into_bytes()),
            value: Pattern::new(value),
        }
    }

    /// Through the API, finalizers would keep them.
    pub fn remove_originals<'a>(cluster: &Cluster, stencils: impl Iterator<Item = &'a Self>) {
        etcd::write(
            cluster,
            stencils.map(|stencil| Operation::delete(stencil.key.bytes.clone())),
        );
    }

    pub fn copy(&self, numbers: Numbers) -> Operation {
        Operation::put(self.key.fill(numbers), self.value.fill(numbers))
    }
}

/// What makes curl fetch an API path into a file, as the operator.
pub fn curl_arguments(cluster: &Cluster, path: &str, accept: &str, output: &str) -> Vec<String> {
    let token = std::fs::read_to_string(cluster.dir().token(OPERATOR)).or_fail();
    let headers = cluster.write_file(
        "headers",
        &format!("Authorization: Bearer {token}\nAccept: {accept}\n"),
    );
    let authority = cluster.dir().join("ca.crt");
    // For curl's own user agent the server would indent its JSON, which doubles the work.
    let line = format!(
        "--silent --show-error --fail --http1.1 --user-agent lab --cacert {} --header @{headers} --output {output} \
         https://{GATEWAY}{path}",
        authority.display()
    );
    line.split(' ').map(str::to_owned).collect()
}

struct Pattern {
    bytes: Vec<u8>,
    /// Where each placeholder starts, and which it is.
    holes: Vec<(usize, usize)>,
}

impl Pattern {
    fn new(bytes: Vec<u8>) -> Self {
        let which = |window: &[u8]| {
            PLACEHOLDERS
                .iter()
                .position(|placeholder| placeholder.as_bytes() == window)
        };
        let holes = bytes
            .windows(WIDTH)
            .enumerate()
            .filter_map(|(at, window)| Some((at, which(window)?)))
            .collect();
        Self { bytes, holes }
    }

    fn fill(&self, numbers: Numbers) -> Vec<u8> {
        let digits = numbers.map(|number| format!("{number:0WIDTH$}"));
        let mut bytes = self.bytes.clone();
        for &(at, which) in &self.holes {
            bytes[at..at + WIDTH].copy_from_slice(digits[which].as_bytes());
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_take_the_place_and_width_of_placeholders() {
        let pattern = Pattern::new(format!("{NODE}/{REPLICA}{APP}-{NODE}").into_bytes());
        assert_eq!(
            pattern.fill([4999, 0, 0, 12, 3]),
            b"004999/000003000012-004999"
        );
    }
}
