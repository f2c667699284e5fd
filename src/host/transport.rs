//! The transports that start a local program: `ssh`, `command` and `local`.

use std::process::Stdio;

use tokio::process::Command;

use super::session::Session;
use crate::model::node::Node;
use crate::plan::{HostAccess, Ssh, SshAddress, Via};
use crate::ports::HostError;
use crate::runner::detach;

/// The argv that gives a root shell on the node; None for the transports that have none.
pub fn argv(access: &HostAccess, node: &Node) -> Result<Option<Vec<String>>, HostError> {
    let mut argv: Vec<String> = match access.via {
        Via::Pod | Via::None => return Ok(None),
        Via::Ssh => ssh(&access.ssh, node)?,
        Via::Command => access
            .command
            .iter()
            .map(|word| word.replace("{node}", &node.name))
            .collect(),
        Via::Local => Vec::new(),
    };
    argv.push("sh".into());
    Ok(Some(argv))
}

fn ssh(settings: &Ssh, node: &Node) -> Result<Vec<String>, HostError> {
    let kind = settings.address.name();
    let address = if settings.address == SshAddress::Name {
        Some(node.name.as_str())
    } else {
        node.address(kind)
    }
    .ok_or_else(|| {
        HostError(format!(
            "the Node has no {kind} address; choose another with host.ssh.address"
        ))
    })?;
    // A kubelet writes its own addresses, and ssh hands them to a shell in a ProxyCommand.
    if address.starts_with('-')
        || !address
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || ".-:_".contains(c))
    {
        return Err(HostError(format!(
            "the Node's {kind} address {address:?} is no host name or IP address"
        )));
    }
    let mut argv = vec!["ssh".to_owned()];
    // For each setting ssh keeps the first value, so the operator's own go first.
    argv.extend(settings.options.iter().cloned());
    argv.extend(
        settings
            .user
            .iter()
            .flat_map(|user| ["-l".to_owned(), user.clone()]),
    );
    let defaults = [
        "BatchMode=yes",
        "ConnectTimeout=15",
        "ServerAliveInterval=5",
        "ServerAliveCountMax=3",
    ];
    argv.extend(
        defaults
            .into_iter()
            .flat_map(|setting| ["-o", setting])
            .chain(["-T", "--", address])
            .map(String::from),
    );
    if settings.sudo {
        argv.extend(["sudo", "-n"].map(String::from));
    }
    Ok(argv)
}

pub fn spawn(argv: &[String]) -> Result<Session, HostError> {
    let cannot = |problem: String| HostError(format!("cannot start {}: {problem}", argv[0]));
    let mut command = Command::new(&argv[0]);
    command
        .args(&argv[1..])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    let mut child = detach(&mut command)
        .spawn()
        .map_err(|error| cannot(error.to_string()))?;
    match (child.stdin.take(), child.stdout.take(), child.stderr.take()) {
        (Some(stdin), Some(stdout), Some(stderr)) => Ok(Session::new(
            Box::pin(stdin),
            Box::pin(stdout),
            Box::pin(stderr),
            Box::new(child),
        )),
        _ => Err(cannot("it has no pipes".into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn over_ssh(address: &str) -> Result<String, HostError> {
        let ssh = Ssh {
            user: Some("ops".into()),
            sudo: true,
            options: vec!["-F".into(), "c".into()],
            ..Ssh::default()
        };
        let node = Node {
            addresses: vec![("InternalIP".into(), address.into())],
            ..Node::default()
        };
        argv(
            &HostAccess {
                via: Via::Ssh,
                ssh,
                ..HostAccess::default()
            },
            &node,
        )
        .map(|argv| argv.unwrap().join(" "))
    }

    #[test]
    fn an_address_is_never_an_option_or_a_command() {
        let line = over_ssh("fd00::1").unwrap();
        assert!(
            line.starts_with("ssh -F c -l ops ") && line.ends_with(" -- fd00::1 sudo -n sh"),
            "{line}"
        );
        for hostile in ["-oProxyCommand=x", "a;b", "$(x)", "root@other"] {
            assert!(over_ssh(hostile).is_err(), "{hostile}");
        }
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn arguments_reach_a_script_as_text_and_a_dead_shell_is_an_error() {
        let mut session = spawn(&["sh".into()]).unwrap();
        let odd = b"it's $(id) \n\xff".to_vec();
        let reply = session
            .run("printf %s \"$1\"; exit 7", std::slice::from_ref(&odd), None)
            .await
            .unwrap();
        assert_eq!((reply.output, reply.status), (odd, 7));

        let mut cut_off = spawn(&["sh".into(), "-c".into(), "sh | head -c 20".into()]).unwrap();
        let ended = tokio::time::timeout(
            std::time::Duration::from_secs(1),
            cut_off.run("echo hello", &[], None),
        )
        .await;
        assert!(!matches!(ended, Ok(Ok(_))) && !cut_off.is_usable());
    }
}
