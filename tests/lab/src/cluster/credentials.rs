//! Keys, tokens and client configuration, made afresh for each cluster.

use std::fs;

use anyhow::Result;
use serde_json::json;

use super::{ClusterDir, ClusterSpec, OPERATOR};
use crate::api::LAB_USER;
use crate::network::{API_SERVICE, GATEWAY, node_address};
use crate::process::{command, run};

pub fn write(dir: &ClusterDir, spec: &ClusterSpec) -> Result<()> {
    write_certificates(dir)?;
    write_ssh_files(dir, spec)?;
    let administrators = [LAB_USER, OPERATOR].map(|user| (user, "system:masters"));
    let mut tokens = String::new();
    for (user, group) in administrators
        .into_iter()
        .chain(spec.users.iter().map(|user| (user.as_str(), "users")))
    {
        let token = random_id()?;
        tokens += &format!("{token},{user},{user},{group}\n");
        fs::write(dir.token(user), &token)?;
        write_kubeconfig(dir, user, &token)?;
    }
    Ok(fs::write(dir.join("tokens.csv"), tokens)?)
}

pub fn write_kubeconfig(dir: &ClusterDir, user: &str, token: &str) -> Result<()> {
    let server = json!({"server": format!("https://{GATEWAY}"), "certificate-authority": dir.join("ca.crt")});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": server}],
        "users": [{"name": user, "user": {"token": token}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": user}}],
    });
    Ok(fs::write(dir.kubeconfig(user), format!("{config:#}"))?)
}

/// 32 hexadecimal digits.
pub fn random_id() -> Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/uuid")?
        .trim()
        .replace('-', ""))
}

fn write_certificates(dir: &ClusterDir) -> Result<()> {
    let openssl = |arguments: String| {
        run(command("openssl")
            .current_dir(dir.path())
            .args(arguments.split(' ')))
    };
    let certify = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365";
    openssl(format!(
        "{certify} -subj /CN=lab-ca -keyout ca.key -out ca.crt"
    ))?;
    openssl(format!(
        "{certify} -subj /CN=lab -keyout server.key -out server.crt -CA ca.crt -CAkey ca.key \
         -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{GATEWAY},IP:{API_SERVICE}"
    ))?;
    openssl("ecparam -name prime256v1 -genkey -noout -out accounts.key".into()).map(drop)
}

fn write_ssh_files(dir: &ClusterDir, spec: &ClusterSpec) -> Result<()> {
    for key in ["ssh_key", "ssh_host_key"] {
        run(command("ssh-keygen")
            .args(["-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f"])
            .arg(dir.join(key)))?;
    }
    fs::write(
        dir.join("known_hosts"),
        format!("* {}", fs::read_to_string(dir.join("ssh_host_key.pub"))?),
    )?;
    let path = dir.path().display();
    let mut config = format!(
        "User root\nIdentityFile {path}/ssh_key\nUserKnownHostsFile {path}/known_hosts\nKexAlgorithms curve25519-sha256\n"
    );
    for (index, node) in spec.node_names().iter().enumerate() {
        config += &format!("Host {node}\n  HostName {}\n", node_address(index + 1));
    }
    Ok(fs::write(dir.join("ssh_config"), config)?)
}
