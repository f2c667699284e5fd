//! Bad usage, and clusters that cannot be reached.

use serde_json::{Value, json};
use tokio::net::TcpSocket;

use crate::run::{assert_holds, unmoor};

const NEED_A_CLUSTER: [&str; 10] = [
    "init",
    "check -f plan.yaml",
    "scan",
    "apply -f plan.yaml --yes",
    "status",
    "drain n1 --yes",
    "verify n1",
    "release --all",
    "repair n1 --yes",
    "snapshot cluster.json",
];

/// A kubeconfig for a port that refuses connections for as long as the socket is kept.
pub fn closed_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let server = json!({"server": format!("https://{}", socket.local_addr().unwrap()), "insecure-skip-tls-verify": true});
    let config = json!({
        "current-context": "here",
        "contexts": [{"name": "here", "context": {"cluster": "closed", "user": "someone"}}],
        "clusters": [{"name": "closed", "cluster": server}],
        "users": [{"name": "someone", "user": {"token": "hunter2"}}],
    });
    (socket, config.to_string())
}

#[test]
fn bad_usage_exits_2_and_names_the_cause() {
    for (arguments, cause) in [
        ("aply", "apply"),
        ("check", "--filename"),
        ("check -f plan.yaml --ofline", "--offline"),
        (
            "check -f plan.yaml --offline --snapshot cluster.json",
            "--snapshot",
        ),
        ("check -f plan.yaml --fail-on error", "blocker"),
        ("scan --via telnet", "ssh"),
        ("scan --via command", "command"),
        ("scan --host-command='docker", "quote"),
        ("scan --ssh-user=-v", "user"),
        ("scan --kubelet-root relative", "absolute"),
        ("scan --as-group admins", "--as"),
        ("verify", "NODE"),
        ("verify n1;n2", "letters"),
        ("release", "NODE"),
        ("release n1 --all", "--all"),
        ("apply -f plan.yaml --yes --max-nodes 0", "--max-nodes"),
        ("apply -f plan.yaml --yes --deadline tomorrow", "4h"),
        (
            "apply -f plan.yaml --yes --report absent/run.html",
            "absent/run.html",
        ),
        ("snapshot absent/cluster.json", "absent/cluster.json"),
        ("snapshot -", "standard output"),
        ("drain n1 --yes --grace-period 4294967296", "--grace-period"),
    ] {
        unmoor(arguments).refuses(cause);
        let output = unmoor(arguments).exits(2);
        assert_holds(&output.stderr, cause);
        assert_eq!(output.stdout, "", "{arguments}");
    }
    assert_holds(&unmoor("").exits(2).stderr, "Usage:");
}

#[test]
fn every_spelling_of_the_format_gets_the_envelope_for_bad_usage() {
    for format in [
        "-o json",
        "-ojson",
        "-o=json",
        "--output json",
        "--output=json",
        "-o jsonl",
    ] {
        for arguments in [
            format!("{format} scan --unheard-of"),
            format!("scan --unheard-of {format}"),
        ] {
            assert_eq!(
                unmoor(&arguments).exits(2).json()["outcome"],
                "invalid",
                "{arguments}"
            );
        }
    }
}

#[test]
fn without_a_terminal_acting_needs_yes() {
    for command in ["apply -f plan.yaml", "drain n1", "repair n1"] {
        unmoor(command).stdin("y\n").refuses("--yes");
        unmoor(command).arg("--dry-run=none").refuses("--yes");
        for consent in ["--yes", "-y", "--dry-run"] {
            unmoor(command).arg(consent).wants_a_cluster();
        }
    }
}

#[test]
fn whatever_needs_the_host_refuses_via_none() {
    for command in [
        "apply -f plan.yaml --yes",
        "drain n1 --yes",
        "verify n1",
        "repair n1 --yes",
    ] {
        unmoor(command).arg("--via=none").refuses("via is none");
    }
}

#[test]
fn with_no_kubeconfig_it_cannot_tell() {
    for command in NEED_A_CLUSTER {
        unmoor(command).wants_a_cluster();
        unmoor(command)
            .env("KUBECONFIG", "absent")
            .wants_a_cluster();
    }
    assert_eq!(
        unmoor("init").exits(3).stdout,
        "",
        "a redirected plan would hold the error"
    );
}

#[test]
fn a_bad_kubeconfig_is_bad_usage() {
    let (_port, config) = closed_port();
    unmoor("scan --kubeconfig absent").refuses("absent");
    unmoor("scan --kubeconfig config")
        .file("config", "clusters: [")
        .refuses("kubeconfig");
    unmoor("scan --kubeconfig config --context elsewhere")
        .file("config", &config)
        .refuses("elsewhere");
    unmoor("scan --kubeconfig config --user stranger")
        .file("config", &config)
        .refuses("no user stranger");
    for flag in ["--context", "--cluster", "--user", "--as"] {
        unmoor(&format!("scan --kubeconfig config {flag}="))
            .file("config", &config)
            .refuses("empty");
    }
    for flag in ["--context", "--cluster", "--user"] {
        unmoor(&format!("scan {flag} staging"))
            .env("KUBECONFIG", "absent")
            .refuses("none was found");
    }
    for list in ["clusters", "users", "contexts"] {
        let mut twice: Value = serde_json::from_str(&config).unwrap();
        twice[list] = json!([twice[list][0], twice[list][0]]);
        unmoor("scan --kubeconfig config")
            .file("config", twice.to_string())
            .refuses(&format!("{list}[1] has the name"));
    }
}

#[test]
fn the_environments_proxy_is_not_for_this_machine() {
    let (_port, config) = closed_port();
    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    proxy.set_nonblocking(true).unwrap();
    unmoor("scan --kubeconfig config")
        .file("config", config)
        .env(
            "HTTPS_PROXY",
            &format!("http://{}", proxy.local_addr().unwrap()),
        )
        .exits(3);
    assert!(proxy.accept().is_err());
}

#[test]
fn an_unreachable_server_is_named_and_its_token_is_not() {
    let (port, config) = closed_port();
    let address = port.local_addr().unwrap().to_string();
    // Each retries for a while, so they wait together.
    std::thread::scope(|scope| {
        for command in NEED_A_CLUSTER {
            let run = unmoor(command)
                .file("config", &config)
                .env("KUBECONFIG", "config");
            scope.spawn(|| {
                let error = run.fails(3, "unknown");
                assert_holds(&error, &address);
                assert!(!error.contains("hunter2"), "{error}");
            });
        }
    });
}

#[test]
fn a_stream_ends_with_the_envelope() {
    let stream = unmoor("apply -f plan.yaml --yes -o jsonl").exits(3).stdout;
    let last: Value = serde_json::from_str(stream.lines().last().unwrap()).unwrap();
    assert_eq!(
        [&last["kind"], &last["outcome"]],
        ["ApplyResult", "unknown"]
    );
}

#[test]
fn colour_is_only_for_those_who_want_it() {
    for (arguments, status) in [
        ("check -f plan.yaml --offline", 0),
        ("check -f absent", 2),
        ("aply", 2),
        ("--help", 0),
    ] {
        let is_coloured = |variables: &[&str]| {
            let run = variables
                .iter()
                .fold(unmoor(arguments), |run, name| run.env(name, "1"));
            let output = run.exits(status);
            (output.stdout + &output.stderr).contains('\x1b')
        };
        assert!(!is_coloured(&[]), "{arguments}");
        assert!(is_coloured(&["CLICOLOR_FORCE"]), "{arguments}");
        assert!(!is_coloured(&["CLICOLOR_FORCE", "NO_COLOR"]), "{arguments}");
    }
    unmoor("check -f plan.yaml --offline -o json")
        .env("CLICOLOR_FORCE", "1")
        .exits(0)
        .json();
}
