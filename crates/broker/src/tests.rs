//! Plans with and without the broker must be equal.

use std::{
    collections::BTreeMap,
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Output, Stdio},
    sync::{Arc, Mutex},
};

use rustix::process::{Pid, test_kill_process};
use serde_json::Value;
use tempfile::TempDir;
use tokio::{io::AsyncReadExt, net::UnixStream, process::Command};

use crate::{Broker, Place, Provider, Session, Verdict};

/// Aliases, several instances, sensitive and unknown values, the directory and the environment.
const SMALL: &str = r#"
provider "random" {
  alias = "other"
}
resource "null_resource" "a" {
  count    = 12
  triggers = { text = data.local_file.here.content, name = data.external.env.result.name, pet = random_pet.a.id }
}
resource "random_pet" "a" {}
resource "random_password" "b" {
  provider = random.other
  length   = 12
}
resource "local_sensitive_file" "c" {
  filename = "out"
  content  = random_password.b.result
}
data "local_file" "here" {
  filename = "main.tf"
}
data "external" "env" {
  program = ["sh", "-c", "echo \"{\\\"name\\\": \\\"$NAME in $PWD $TF_REATTACH_PROVIDERS\\\"}\""]
}
"#;

struct Project {
    root: TempDir,
    terraform: PathBuf,
    env: BTreeMap<String, String>,
    broker: Broker,
    started: Arc<Mutex<Vec<u32>>>,
}

fn files_in(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect()
}

fn text(output: &Output) -> String {
    String::from_utf8([output.stdout.as_slice(), &output.stderr].concat()).unwrap()
}

impl Project {
    async fn new(program: &str, config: &str) -> Self {
        let root = TempDir::new().unwrap();
        let path = env::var("PATH").unwrap();
        let terraform = env::split_paths(&path)
            .map(|dir| dir.join(program))
            .find(|file| file.exists());
        let packed =
            env::var("LANDFALL_TEST_PROVIDERS").expect("scripts/test sets LANDFALL_TEST_PROVIDERS");
        for host in ["registry.terraform.io", "registry.opentofu.org"] {
            for archive in files_in(&Path::new(&packed).join("hashicorp"))
                .iter()
                .flat_map(|dir| files_in(dir))
            {
                let link = root
                    .path()
                    .join("mirror")
                    .join(host)
                    .join(archive.strip_prefix(&packed).unwrap());
                fs::create_dir_all(link.parent().unwrap()).unwrap();
                if archive.extension().is_some_and(|ending| ending == "zip") {
                    symlink(archive, link).unwrap();
                }
            }
        }
        fs::write(root.path().join("main.tf"), config).unwrap();
        let home = root.path().display().to_string();
        let env = [
            ("PATH", &*path),
            ("HOME", &home),
            ("TMPDIR", &home),
            ("NAME", "this run"),
            ("TF_CLI_ARGS", "-no-color"),
        ];
        let offline = [
            ("CHECKPOINT_DISABLE", "1"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("AWS_ENDPOINT_URL", "http://127.0.0.1:9"),
        ];
        let env = env
            .into_iter()
            .chain(offline)
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect();
        let terraform = terraform.unwrap_or_else(|| panic!("{program} is not on PATH"));
        let project = Self {
            root,
            terraform,
            env,
            broker: Broker::default(),
            started: Arc::default(),
        };
        let output = project.run(None, &["init", "-plugin-dir=mirror"]).await;
        assert!(output.status.success(), "{}", text(&output));
        project
    }

    async fn open(&self, scope: &str) -> Session {
        let installed = self.root.path().join(".terraform/providers");
        let down = |dirs: Vec<PathBuf>, _| {
            dirs.iter()
                .filter(|dir| dir.is_dir())
                .flat_map(|dir| files_in(dir))
                .collect()
        };
        let executables: Vec<PathBuf> = (0..6).fold(vec![installed.clone()], down);
        let providers = executables.into_iter().map(|executable| {
            let address = executable
                .ancestors()
                .nth(3)
                .unwrap()
                .strip_prefix(&installed)
                .unwrap()
                .display()
                .to_string();
            Provider {
                checksum: address.clone(),
                is_cloud: true,
                address,
                executable,
            }
        });
        let started = self.started.clone();
        let spawn = Arc::new(move |mut command: Command| {
            command
                .process_group(0)
                .spawn()
                .inspect(|child| started.lock().unwrap().push(child.id().unwrap()))
        });
        let dir = self.root.path().to_owned();
        let place = Place {
            temp_dir: dir.clone(),
            dir,
            env: self.env.clone(),
            spawn,
            scope: scope.to_owned(),
            project: String::new(),
        };
        self.broker.open(providers.collect(), place).await.unwrap()
    }

    async fn open_abridged(&self) -> Session {
        let files = files_in(self.root.path())
            .into_iter()
            .filter(|it| it.extension().is_some_and(|end| end == "tf"));
        let text: Vec<_> = files.flat_map(|it| fs::read(it).unwrap()).collect();
        let session = self.open("").await;
        assert!(session.abridge(&text.split(|byte| *byte == b'"').collect()));
        session
    }

    async fn run(&self, session: Option<&Session>, args: &[&str]) -> Output {
        let mut words = session
            .iter()
            .flat_map(|session| session.launcher())
            .chain([self.terraform.display().to_string()]);
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .args(args)
            .current_dir(&self.root)
            .env_clear()
            .envs(&self.env);
        let child = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        session.inspect(|session| session.admission()(child.id().unwrap()));
        child.wait_with_output().await.unwrap()
    }

    /// Returns how many provider processes it took.
    async fn run_brokered(&self, args: &[&str]) -> (Output, usize) {
        let session = self.open_abridged().await;
        let output = self.run(Some(&session), args).await;
        assert_eq!(session.close().await, Verdict::Stands, "{}", text(&output));
        let started = std::mem::take(&mut *self.started.lock().unwrap());
        assert!(
            started
                .iter()
                .all(|&id| test_kill_process(Pid::from_raw(id as i32).unwrap()).is_err()),
            "one lives on"
        );
        (output, started.len())
    }

    /// Plans plainly, then with a broker that knows no schema yet, then with one that does. Returns the plan's JSON.
    async fn assert_equal_plans(&self) -> Value {
        // Progress lines come in any order and name durations.
        let report = |output: &Output| {
            assert!(output.status.success(), "{}", text(output));
            let is_progress = |line: &&str| {
                [": Read", ": Refreshing", ": Still "]
                    .iter()
                    .any(|word| line.contains(word))
            };
            text(output)
                .lines()
                .filter(|line| !is_progress(line))
                .collect::<Vec<_>>()
                .join("\n")
        };
        let json = |output: Output| {
            let mut plan: Value = serde_json::from_slice(&output.stdout).unwrap();
            plan["timestamp"].take();
            if let Some(attributes) = plan["relevant_attributes"].as_array_mut() {
                attributes.sort_by_key(Value::to_string);
            }
            plan
        };
        let plan = ["plan", "-out=plan"];
        let show = ["show", "-json", "plan"];
        let expected_report = report(&self.run(None, &plan).await);
        let expected_json = json(self.run(None, &show).await);
        for _ in 0..2 {
            assert_eq!(report(&self.run_brokered(&plan).await.0), expected_report);
            assert_eq!(json(self.run(None, &show).await), expected_json);
        }
        let (shown, processes) = self.run_brokered(&show).await;
        assert_eq!((json(shown), processes), (expected_json.clone(), 0));
        expected_json
    }
}

#[tokio::test]
async fn plans_are_equal_and_can_be_applied_without_the_broker() {
    for (program, random) in [
        ("terraform", "3.7.2"),
        ("terraform1.5.7", "3.5.1"),
        ("tofu", "3.7.2"),
    ] {
        let pin = format!("terraform {{\n required_providers {{\n random = {random:?}\n }}\n}}\n");
        let project = Project::new(program, &(pin + SMALL)).await;
        let plan = project.assert_equal_plans().await;
        assert!(
            plan.to_string()
                .contains(&format!("this run in {} \"", project.root.path().display()))
        );

        let applied = project.run(None, &["apply", "plan"]).await;

        assert!(applied.status.success(), "{}", text(&applied));
        assert!(text(&project.run_brokered(&["plan"]).await.0).contains("No changes."));
    }
}

#[tokio::test]
async fn plans_are_equal_with_protocol_6() {
    let config = r#"
        data "helm_template" "page" {
          name  = "page"
          chart = "./chart"
        }
        output "manifest" { value = data.helm_template.page.manifest }
    "#;
    for program in ["terraform", "tofu"] {
        let project = Project::new(program, config).await;
        let chart = project.root.path().join("chart");
        fs::create_dir_all(chart.join("templates")).unwrap();
        fs::write(
            chart.join("Chart.yaml"),
            "{apiVersion: v2, name: page, version: 1.0.0}",
        )
        .unwrap();
        fs::write(
            chart.join("templates/a.yaml"),
            "kind: ConfigMap\nsum: {{ add 20 22 }}\n",
        )
        .unwrap();
        assert!(
            project.assert_equal_plans().await["output_changes"]
                .to_string()
                .contains("sum: 42")
        );
        assert!(project.open("").await.launcher()[2].contains(r#""ProtocolVersion":6"#));
    }
}

#[tokio::test]
async fn each_alias_keeps_its_own_configuration() {
    let config = r#"
        provider "tls" {
          alias = "one"
          proxy { url = "http://127.0.0.1:1" }
        }
        provider "tls" {
          alias = "two"
          proxy { url = "http://127.0.0.1:2" }
        }
        resource "tls_private_key" "key" {
          provider  = tls.one
          algorithm = "ED25519"
        }
    "#;
    let project = Project::new("terraform", config).await;
    project.assert_equal_plans().await;

    // Each read fails, and its error names the proxy that it tried.
    let read = |alias| {
        format!(
            "data \"tls_certificate\" {alias:?} {{\n provider = tls.{alias}\n url = \"https://127.0.0.1:3\"\n}}\n"
        )
    };
    fs::write(
        project.root.path().join("reads.tf"),
        read("one") + &read("two"),
    )
    .unwrap();
    let errors = |output: &Output| {
        let mut errors: Vec<_> = text(output)
            .split("Error: ")
            .skip(1)
            .map(|error| error.trim().to_owned())
            .collect();
        errors.sort();
        errors
    };
    let plain = errors(&project.run(None, &["plan"]).await);
    assert!(
        plain[0].contains("127.0.0.1:1") && plain[1].contains("127.0.0.1:2"),
        "{plain:?}"
    );
    assert_eq!(errors(&project.run_brokered(&["plan"]).await.0), plain);
}

#[tokio::test]
async fn functions_validation_errors_and_slow_reads_pass_through() {
    let config = r#"
        terraform {
          required_providers { local = { source = "hashicorp/local" } }
        }
        output "exists" { value = provider::local::direxists("mirror") }
        data "external" "slow" { program = ["sh", "-c", "sleep 1.2; echo {}"] }
        resource "random_string" "x" { length = 1 }
    "#;
    let project = Project::new("terraform", config).await;
    assert!(text(&project.run_brokered(&["plan"]).await.0).contains("exists = true"));

    fs::write(
        project.root.path().join("main.tf"),
        config.replace("length = 1", "length = 0"),
    )
    .unwrap();
    let plain = project.run(None, &["plan"]).await;
    assert!(!plain.status.success());
    assert_eq!(text(&project.run_brokered(&["plan"]).await.0), text(&plain));
}

#[tokio::test]
async fn one_process_serves_a_plan_and_a_schema_stays_in_its_scope() {
    let project = Project::new("terraform", "resource \"null_resource\" \"x\" {}\n").await;
    assert_eq!(project.run_brokered(&["plan"]).await.1, 1);
    assert_eq!(project.run_brokered(&["plan"]).await.1, 1);
    project.open("").await.close().await;
    assert_eq!(project.started.lock().unwrap().len(), 0);
    project.open("another repository").await.close().await;
    assert_eq!(project.started.lock().unwrap().len(), 1);
}

#[tokio::test]
async fn a_type_that_only_the_state_has_fails_an_abridged_plan_and_its_show() {
    for program in ["terraform", "terraform1.5.7", "tofu"] {
        let kept = "resource \"random_pet\" \"x\" {}\n";
        let project = Project::new(
            program,
            &format!("{kept}resource \"random_string\" \"x\" {{ length = 1 }}\n"),
        )
        .await;
        assert!(
            project
                .run(None, &["apply", "-auto-approve"])
                .await
                .status
                .success()
        );
        fs::write(project.root.path().join("main.tf"), kept).unwrap();
        for flag in [
            "-refresh=true",
            "-refresh=false",
            "-refresh-only",
            "-destroy",
        ] {
            let session = project.open_abridged().await;
            assert!(
                !project
                    .run(Some(&session), &["plan", flag])
                    .await
                    .status
                    .success()
            );
            assert_eq!(
                session.close().await,
                Verdict::LackedType,
                "{program} {flag}"
            );
        }
        assert!(
            project
                .run(None, &["plan", "-out=plan"])
                .await
                .status
                .success()
        );
        for show in [
            &["show", "-json", "plan"][..],
            &["show", "plan"],
            &["show"],
            &["show", "-json"],
        ] {
            assert!(
                !project.run_brokered(show).await.0.status.success(),
                "{program} {show:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_crash_is_reported_so_that_the_plain_path_can_explain_it() {
    let project = Project::new(
        "terraform",
        "data \"external\" \"x\" {\n program = [\"sh\", \"-c\", \"kill -9 $PPID\"]\n}\n",
    )
    .await;
    let session = project.open("").await;
    assert!(
        !project
            .run(Some(&session), &["plan"])
            .await
            .status
            .success()
    );
    assert_eq!(session.close().await, Verdict::Troubled);
}

#[tokio::test]
async fn only_the_runs_terraform_is_answered() {
    let project = Project::new("terraform", "resource \"null_resource\" \"x\" {}\n").await;
    let session = project.open("").await;
    assert!(
        project
            .run(Some(&session), &["validate"])
            .await
            .status
            .success()
    );
    let named = |start: &str| {
        files_in(project.root.path()).into_iter().find(|path| {
            path.file_name()
                .unwrap()
                .to_str()
                .unwrap()
                .starts_with(start)
        })
    };

    // An HTTP/2 server speaks first.
    let mut broker = UnixStream::connect(named("b").unwrap().join("0"))
        .await
        .unwrap();
    assert_eq!(broker.read(&mut [0]).await.unwrap(), 0);

    let provider = project.started.lock().unwrap()[0] as i32;
    let stranger = crate::tls::Identity::generate().unwrap();
    let mut stream = stranger
        .connect(named("plugin").unwrap().to_str().unwrap(), provider)
        .await
        .unwrap();
    assert!(stream.read(&mut [0]).await.is_err());
    assert_eq!(session.close().await, Verdict::Troubled);
}

#[tokio::test]
#[ignore = "needs the AWS provider in LANDFALL_TEST_PROVIDERS, and a minute"]
async fn aws_plans_with_aliases_are_equal() {
    let region = |name: &str| {
        format!(
            r#"provider "aws" {{
              alias                       = "{name}"
              region                      = "{name}"
              access_key                  = "none"
              secret_key                  = "none"
              skip_credentials_validation = true
              skip_metadata_api_check     = true
              skip_requesting_account_id  = true
            }}
            resource "aws_vpc" "{name}" {{
              provider   = aws.{name}
              cidr_block = "10.0.0.0/16"
            }}
            "#
        )
    };
    let project = Project::new("terraform", &(region("eu-west-1") + &region("us-east-1"))).await;
    let plan = project.assert_equal_plans().await;
    let changes = plan["resource_changes"].as_array().unwrap();
    assert!(
        changes.len() == 2
            && changes
                .iter()
                .all(|change| change["change"]["after"]["region"] == change["name"])
    );
}
