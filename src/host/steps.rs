//! Starts steps on a host and writes to its journal.

use super::session::Session;
use super::{HostError, STEP};
use crate::model::host::ConfigFile;
use crate::model::journal::{Closed, JournalKey, Stage, WATCHDOG};
use crate::model::record::WantedGates;
use crate::model::text::{digest, quote, quote_bytes};
use crate::plan::{Rollback, Step, kubelet_config};
use crate::safety::Clean;

const DEFAULT_HEALTH_CHECK: &str = "curl -fsS --noproxy '*' http://127.0.0.1:10248/healthz || wget -qO- http://127.0.0.1:10248/healthz";

/// Variables that a step sees.
pub type Environment = Vec<(&'static str, String)>;

/// One visit's journal on one host.
pub struct Visit<'a> {
    session: &'a mut Session,
    directory: String,
}

impl<'a> Visit<'a> {
    pub fn new(session: &'a mut Session, key: &JournalKey, number: u32) -> Self {
        Self {
            session,
            directory: format!("{}/{number}", key.as_str()),
        }
    }

    /// False if it has been started before. With a proof, the node first checks its mounts again.
    pub async fn start(
        &mut self,
        entry: &str,
        environment: &Environment,
        script: &[u8],
        proof: Option<&Clean>,
    ) -> Result<bool, HostError> {
        let arguments = vec![
            entry.into(),
            assignments(environment).into_bytes(),
            script.to_vec(),
        ];
        self.call("start", [arguments, guard(proof)].concat()).await
    }

    /// Claims a step that runs on the operator's side. False if it has been claimed before.
    pub async fn claim(&mut self, entry: &str, proof: Option<&Clean>) -> Result<bool, HostError> {
        self.call("claim", [vec![entry.into()], guard(proof)].concat())
            .await
    }

    pub async fn finish(&mut self, entry: &str, status: i32, log: &[u8]) -> Result<(), HostError> {
        let log = log.iter().copied().filter(|&byte| byte != 0).collect();
        self.call(
            "finish",
            vec![entry.into(), status.to_string().into_bytes(), log],
        )
        .await
        .map(drop)
    }

    pub async fn retire(&mut self, entries: &[String]) -> Result<(), HostError> {
        self.call(
            "retire",
            entries
                .iter()
                .map(|entry| entry.clone().into_bytes())
                .collect(),
        )
        .await
        .map(drop)
    }

    pub async fn close(&mut self, how: Closed) -> Result<(), HostError> {
        let word = if how == Closed::Confirmed {
            "confirmed"
        } else {
            "abandoned"
        };
        self.call("close", vec![word.into()]).await.map(drop)
    }

    /// Leaves a process on the node that runs `steps` if the kubelet stays unhealthy.
    pub async fn arm_rollback(
        &mut self,
        steps: &[Step],
        settings: &Rollback,
        environment: &Environment,
        uncounted: &[String],
    ) -> Result<(), HostError> {
        let mut words = [
            "sh",
            "-c",
            &STEP.replace('\r', ""),
            "unmoor",
            &self.directory,
            "watch",
        ]
        .map(String::from)
        .to_vec();
        words.push(settings.after.as_secs().max(1).to_string());
        words.extend([
            settings
                .health_check
                .as_deref()
                .unwrap_or(DEFAULT_HEALTH_CHECK)
                .to_owned(),
            uncounted.join(" "),
            assignments(environment),
        ]);
        words.extend(steps.iter().flat_map(|step| {
            [
                Stage::Rollback.entry(&step.name),
                step.run.clone().unwrap_or_default(),
            ]
        }));
        let script = words
            .iter()
            .map(|word| quote(word))
            .collect::<Vec<_>>()
            .join(" ");
        self.start(WATCHDOG, environment, script.as_bytes(), None)
            .await
            .map(drop)
    }

    /// False if the entry was already claimed.
    async fn call(&mut self, operation: &str, arguments: Vec<Vec<u8>>) -> Result<bool, HostError> {
        let arguments = [
            vec![self.directory.clone().into_bytes(), operation.into()],
            arguments,
        ]
        .concat();
        let reply = self.session.run(STEP, &arguments, None).await?;
        match reply.status {
            0 => Ok(true),
            10 => Ok(false),
            11 => Err(HostError(format!(
                "the node's own check refused the step: {}",
                reply.text()
            ))),
            _ => Err(HostError(format!(
                "the step journal in /var/lib/unmoor: {}",
                reply.text()
            ))),
        }
    }
}

fn guard(proof: Option<&Clean>) -> Vec<Vec<u8>> {
    proof.map_or_else(Vec::new, |proof| {
        vec![b"guard".to_vec(), proof.uncounted().join(" ").into_bytes()]
    })
}

fn assignments(environment: &Environment) -> String {
    environment
        .iter()
        .map(|(name, value)| format!("{name}={}\n", quote(value)))
        .collect()
}

/// The script of `builtin: featureGates`. It replaces the file only if it is still the one that was read.
pub fn feature_gates_script(config: &ConfigFile, gates: &WantedGates) -> Result<Vec<u8>, String> {
    let content = kubelet_config::set_gates(&config.content, gates)?;
    let checksum = digest(&config.content);
    let replace = format!(
        r#"
[ "$(sha256sum <"$file")" = '{checksum}  -' ] || {{ echo "$file changed after it was read"; exit 1; }}
backup=$file.unmoor-$(date +%Y%m%dT%H%M%S)
cp -p "$file" "$backup"
cp -p "$file" "$file.unmoor-new"
printf %s "$content" >"$file.unmoor-new"
sync "$file.unmoor-new" 2>/dev/null || :
mv "$file.unmoor-new" "$file"
echo "set the feature gates in $file; the old file is $backup"
"#
    );
    Ok([
        b"file=",
        quote_bytes(&config.path.to_bytes()).as_slice(),
        b"\ncontent=",
        &quote_bytes(&content),
        replace.as_bytes(),
    ]
    .concat())
}

#[cfg(all(test, unix))]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use super::*;
    use crate::model::host::HostPath;
    use crate::upstream::paths::tests::{UID, samples};

    fn guard_passes(table: &str, allowed: &str) -> bool {
        let mut child = Command::new("sh")
            .args(["-c", STEP, "step.sh", "unused", "find_volume", allowed])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        child
            .stdin
            .take()
            .unwrap()
            .write_all(table.as_bytes())
            .unwrap();
        child.wait().unwrap().success()
    }

    fn table_with(path: &str) -> String {
        format!(
            "1 0 7:0 / /k/{} rw - ext4 /dev/a rw\ncomplete\n",
            path.replace(' ', "\\040")
        )
    }

    #[test]
    fn the_guard_counts_the_same_paths_as_the_rules() {
        for (path, plugin) in samples() {
            assert_eq!(
                guard_passes(&table_with(&path), ""),
                plugin.is_none(),
                "{path}"
            );
        }
    }

    #[test]
    fn the_guard_lets_through_only_what_is_listed_and_only_a_whole_table() {
        let key = format!("{UID}/volume-subpaths/config");
        let table = table_with(&format!("pods/{key}/app/0"));
        assert!(guard_passes(&table, &format!("other {key}")));
        assert!(!guard_passes(&table, &format!("{key}2")));
        assert!(!guard_passes(&table.replace("complete\n", ""), &key));
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn the_gates_step_keeps_a_backup_and_refuses_a_changed_file() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("it's here.yaml");
        let old = "kind: KubeletConfiguration # $(keep)\n";
        std::fs::write(&path, old).unwrap();
        let config = ConfigFile {
            path: HostPath::from(path.to_str().unwrap()),
            content: old.into(),
        };
        let script =
            feature_gates_script(&config, &WantedGates::from([("A".into(), Some(true))])).unwrap();
        let run = || {
            Command::new("sh")
                .arg("-euc")
                .arg(str::from_utf8(&script).unwrap())
                .output()
                .unwrap()
                .status
                .success()
        };

        assert!(run());
        let new = std::fs::read_to_string(&path).unwrap();
        assert!(new.starts_with(old) && kubelet_config::read(new.as_bytes()).unwrap().gates["A"]);
        let mut files: Vec<_> = directory
            .path()
            .read_dir()
            .unwrap()
            .map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap())
            .collect();
        files.sort();
        assert_eq!(files, [old, &new]);
        assert!(!run());
    }
}
