//! The ways in which kubectl can be told of a cluster. The audit log says who arrived.

use std::io::{BufRead, BufReader, Write, copy};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::mpsc;

use unmoor_lab::cluster::OPERATOR;
use unmoor_lab::network::GATEWAY;
use unmoor_lab::prelude::*;
use unmoor_lab::process::run;
use unmoor_lab::wait::OrFail;

pub fn config_of(cluster: &Cluster, user: &str) -> Value {
    serde_json::from_slice(&std::fs::read(cluster.kubeconfig(user)).or_fail()).or_fail()
}

fn write(cluster: &Cluster, name: &str, config: &Value) -> String {
    cluster.write_file(name, &config.to_string())
}

/// Runs `status` with a command that must reach the cluster as `user` alone.
#[track_caller]
fn assert_arrives_as(cluster: &Cluster, user: &str, command: &mut Command) {
    // The log may still be getting the last requests of an earlier command.
    let start = run(Command::new("date").args(["-u", "+%FT%T.%6NZ"])).or_fail();
    cluster
        .spawn(command.args(["status", "--via", "none"]))
        .wait()
        .exits(0)
        .says("healthy");
    let sent = cluster
        .audit()
        .into_iter()
        .filter(|request| request.is_from_unmoor() && request.received > start);
    let mut users: Vec<_> = sent.map(|request| request.user).collect();
    users.dedup();
    assert_eq!(users, [user]);
}

pub fn several_files(cluster: &Cluster) {
    let (gate, operator) = (config_of(cluster, "gate"), config_of(cluster, OPERATOR));
    let contexts = json!([{"name": "ci", "context": {"cluster": "lab", "user": "gate"}}]);
    let first = json!({"apiVersion": "v1", "kind": "Config", "current-context": "ci", "contexts": contexts});
    let second = json!({"apiVersion": "v1", "kind": "Config", "users": gate["users"]});
    let files = [
        write(cluster, "first", &first),
        cluster.file("missing"),
        cluster.write_file("empty", ""),
        write(cluster, "second", &second),
        write(cluster, "third", &operator),
    ];
    let unmoor = || {
        let mut command = cluster.unmoor_command();
        command.env("KUBECONFIG", files.join(":"));
        command
    };
    assert_arrives_as(cluster, "gate", &mut unmoor());
    assert_arrives_as(cluster, OPERATOR, unmoor().args(["--context", "lab"]));
    assert_arrives_as(cluster, OPERATOR, unmoor().args(["--user", OPERATOR]));
    assert_arrives_as(
        cluster,
        OPERATOR,
        unmoor().args(["--kubeconfig", &files[4]]),
    );

    std::fs::create_dir(cluster.file(".kube")).or_fail();
    write(cluster, ".kube/config", &gate);
    assert_arrives_as(
        cluster,
        "gate",
        unmoor()
            .env_remove("KUBECONFIG")
            .env("HOME", cluster.file("")),
    );
}

/// With a PKCS #1 key, as kubeadm writes for its administrator.
pub fn client_certificate(cluster: &Cluster) {
    let openssl =
        |arguments: &str| run(cluster.operator("openssl").args(arguments.split(' '))).or_fail();
    openssl("genrsa -traditional -out client.key 2048");
    openssl(&format!(
        "req -x509 -key client.key -out client.crt -subj /CN=gate -CA {0}/ca.crt -CAkey {0}/ca.key \
         -addext basicConstraints=CA:FALSE",
        cluster.dir().path().display()
    ));
    let mut config = config_of(cluster, "gate");
    config["users"][0]["user"] =
        json!({"client-certificate": "client.crt", "client-key": "client.key"});
    // The paths are relative to the kubeconfig, not to the working directory.
    let mut command = cluster.unmoor_command();
    assert_arrives_as(
        cluster,
        "gate",
        command
            .current_dir("/")
            .env("KUBECONFIG", write(cluster, "certified", &config)),
    );
}

/// Each is accepted by kubectl first, which is the judge here.
pub fn whatever_kubectl_accepts(cluster: &Cluster) {
    let openssl =
        |arguments: &str| run(cluster.operator("openssl").args(arguments.split(' '))).or_fail();
    openssl("req -new -key client.key -out old.csr -subj /CN=gate");
    openssl(&format!(
        "x509 -req -in old.csr -out old.crt -CA {0}/ca.crt -CAkey {0}/ca.key -set_serial 7",
        cluster.dir().path().display()
    ));
    assert!(openssl("x509 -in old.crt -noout -text").contains("Version: 1 "));
    let plain = config_of(cluster, "gate");
    let edited = |edit: &dyn Fn(&mut Value, &mut Value)| {
        let mut config = plain.clone();
        let mut user = config["users"][0]["user"].take();
        edit(&mut config["clusters"][0]["cluster"], &mut user);
        config["users"][0]["user"] = user;
        config.to_string()
    };
    let token = plain["users"][0]["user"]["token"]
        .as_str()
        .expect("the lab's users have tokens");
    cluster.write_file("token", &format!("{token}\n"));
    let with_empty_strings = edited(&|server, user| {
        for key in ["tls-server-name", "proxy-url"] {
            server[key] = "".into();
        }
        for key in [
            "client-key",
            "client-certificate-data",
            "tokenFile",
            "username",
            "as",
        ] {
            user[key] = "".into();
        }
    });
    for text in [
        edited(&|_, user| *user = json!({"tokenFile": "token"})),
        edited(&|_, user| {
            *user = json!({"client-certificate": "old.crt", "client-key": "client.key"})
        }),
        with_empty_strings,
        format!("current-context: gone\n{}", as_block(&plain)),
    ] {
        let file = cluster.write_file("unusual", &text);
        cluster
            .spawn(
                cluster
                    .kubectl_command()
                    .args(["--kubeconfig", &file, "get", "nodes"]),
            )
            .wait()
            .exits(0);
        assert_arrives_as(
            cluster,
            "gate",
            cluster.unmoor_command().env("KUBECONFIG", &file),
        );
    }
}

fn as_block(config: &Value) -> String {
    let keys = config.as_object().expect("a kubeconfig is a mapping");
    keys.iter()
        .map(|(key, value)| format!("{key}: {value}\n"))
        .collect()
}

/// The server is a TLS relay that shows a certificate of its own, which the kubeconfig names as the authority.
pub fn a_server_that_is_its_own_authority(cluster: &Cluster) {
    let openssl =
        |arguments: &str| run(cluster.operator("openssl").args(arguments.split(' '))).or_fail();
    let authority = cluster.dir().path().join("ca.crt");
    for (port, (extensions, days, is_good)) in (9401..).zip([
        ("subjectAltName=IP:127.0.0.1", 1, true),
        ("subjectAltName=IP:127.0.0.2", 1, false),
        (
            "subjectAltName=IP:127.0.0.1\nextendedKeyUsage=clientAuth",
            1,
            false,
        ),
        ("subjectAltName=IP:127.0.0.1", -1, false),
    ]) {
        cluster.write_file(
            "extensions",
            &format!("basicConstraints=CA:TRUE\n{extensions}\n"),
        );
        openssl(&format!(
            "x509 -req -in old.csr -key client.key -out own-{port}.crt -days {days} -extfile extensions"
        ));
        let _relay = cluster.spawn(cluster.operator("socat").args([
            format!("OPENSSL-LISTEN:{port},bind=127.0.0.1,fork,cert=own-{port}.crt,key=client.key,verify=0"),
            format!("OPENSSL:{GATEWAY}:443,cafile={}", authority.display()),
        ]));
        wait_until("the relay", || {
            cluster
                .network()
                .enter(|| TcpStream::connect(("127.0.0.1", port)))
                .is_ok()
        });
        let mut config = config_of(cluster, "gate");
        config["clusters"][0]["cluster"] = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": format!("own-{port}.crt")});
        let file = write(cluster, "own-authority", &config);
        let by_kubectl = cluster
            .spawn(
                cluster
                    .kubectl_command()
                    .args(["--kubeconfig", &file, "get", "nodes"]),
            )
            .wait();
        by_kubectl.exits(if is_good { 0 } else { 1 });
        let status = cluster.unmoor(&["status", "--via", "none", "--kubeconfig", &file]);
        if is_good {
            status.exits(0).says("healthy");
        } else {
            status.exits(3).says("certificate");
        }
    }
}

pub fn exec_plugin(cluster: &Cluster) {
    let mut config = config_of(cluster, "gate");
    let version = "client.authentication.k8s.io/v1";
    let answer = json!({"apiVersion": version, "kind": "ExecCredential", "status": config["users"][0]["user"]});
    let script = format!("#!/bin/sh\n[ \"$1 $REALM\" = 'login lab' ] || exit 1\necho '{answer}'\n");
    config["users"][0]["user"] = json!({"exec": {
        "apiVersion": version,
        "command": cluster.write_file("plugin", &script),
        "args": ["login"],
        "env": [{"name": "REALM", "value": "lab"}],
        "interactiveMode": "Never",
    }});
    assert_arrives_as(
        cluster,
        "gate",
        cluster
            .unmoor_command()
            .env("KUBECONFIG", write(cluster, "exec", &config)),
    );

    config["users"][0]["user"]["exec"]["args"] = json!(["refuse"]);
    cluster
        .unmoor(&["status", "--kubeconfig", &write(cluster, "exec", &config)])
        .exits(3)
        .says("plugin failed (exit status: 1)");
}

pub fn proxy(cluster: &Cluster) {
    let listener = cluster
        .network()
        .enter(|| TcpListener::bind("127.0.0.1:0"))
        .or_fail();
    let url = format!("http://{}", listener.local_addr().or_fail());
    let (network, (sender, asked)) = (cluster.network().clone(), mpsc::channel());
    std::thread::spawn(move || {
        for client in listener.incoming().map_while(Result::ok) {
            let server = network
                .enter(|| TcpStream::connect((GATEWAY, 443)))
                .or_fail();
            let _ = sender.send(tunnel(client, server));
        }
    });
    let assert_proxied = |command: &mut Command| {
        assert_arrives_as(cluster, "gate", command);
        let requests: Vec<String> = asked.try_iter().collect();
        let is_connect = |line: &String| line.starts_with(&format!("CONNECT {GATEWAY}:443 "));
        assert!(
            !requests.is_empty() && requests.iter().all(is_connect),
            "{requests:?}"
        );
    };
    let mut config = config_of(cluster, "gate");
    config["clusters"][0]["cluster"]["proxy-url"] = url.as_str().into();
    assert_proxied(
        cluster
            .unmoor_command()
            .env("KUBECONFIG", write(cluster, "proxied", &config)),
    );

    let mut by_environment = cluster.unmoor_command();
    assert_proxied(
        by_environment
            .env("KUBECONFIG", cluster.kubeconfig("gate"))
            .env("HTTPS_PROXY", &url),
    );

    let mut exempt = cluster.unmoor_command();
    assert_arrives_as(
        cluster,
        OPERATOR,
        exempt
            .env("HTTPS_PROXY", &url)
            .env("NO_PROXY", "example.com,198.18.0.0/15"),
    );
    assert_eq!(asked.try_iter().count(), 0, "NO_PROXY was ignored");
}

/// Answers one CONNECT, whatever it names, by joining the client to `server`. Gives the request line.
fn tunnel(mut client: TcpStream, server: TcpStream) -> String {
    let lines = BufReader::new(&client).lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").or_fail();
    for (mut from, mut to) in [
        (client.try_clone().or_fail(), server.try_clone().or_fail()),
        (server, client),
    ] {
        std::thread::spawn(move || {
            let _ = copy(&mut from, &mut to);
            let _ = to.shutdown(Shutdown::Write);
        });
    }
    head.into_iter().next().unwrap_or_default()
}

/// The operator may do anything, so a refusal shows that the server took it for someone else.
pub fn impersonation(cluster: &Cluster) {
    let status = |flags: &[&str]| {
        cluster.unmoor(&[&["status", "--via", "none", "-o", "json"], flags].concat())
    };
    status(&["--as", "gate"]).exits(0);
    status(&["--as", "stranger"])
        .exits(1)
        .finds("missing-permission");
    status(&["--as", "stranger", "--as-group", "system:masters"]).exits(0);

    let mut config = config_of(cluster, OPERATOR);
    config["users"][0]["user"]["as"] = "stranger".into();
    status(&["--kubeconfig", &write(cluster, "as-stranger", &config)])
        .exits(1)
        .finds("missing-permission");
    config["users"][0]["user"]["as-groups"] = json!(["system:masters"]);
    let with_group = write(cluster, "as-group", &config);
    status(&["--kubeconfig", &with_group, "--as", "another"]).exits(0);
}

pub fn kubectl_plugin(cluster: &Cluster) {
    let program = unmoor_lab::unmoor::program();
    let built_beside = Some(program.with_file_name("kubectl-unmoor")).filter(|path| path.exists());
    std::os::unix::fs::symlink(
        built_beside.unwrap_or(program),
        cluster.file("kubectl-unmoor"),
    )
    .or_fail();
    let kubectl = || {
        let mut command = cluster.kubectl_command();
        command
            .env("PATH", format!("{}:{}", cluster.file(""), unmoor_lab::PATH))
            .arg("unmoor");
        command
    };
    assert_arrives_as(
        cluster,
        "gate",
        kubectl()
            .arg("--kubeconfig")
            .arg(cluster.kubeconfig("gate")),
    );
    cluster
        .spawn(kubectl().args(["scan", "--via", "none", "-o", "json"]))
        .wait()
        .exits(1)
        .finds("attachment-stuck");
}
