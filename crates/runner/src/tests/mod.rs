//! Real git and real Terraform, in a folder that stands for one machine.

mod bundles;
mod checkouts;
mod confinement;
mod externals;
mod home;
mod init;
mod inventory;
mod mirrors;
mod mocks;
mod plan_contents;
mod plan_identity;
mod progress;
mod providers;
mod repair;
mod states;
mod stopping;
mod terragrunt;
mod workflows;

use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::{Duration, Instant},
};

use landfall_core::{
    GitRemote, ProjectId, PullId, PullRequest, PullState, RepoId, Revision, Scope, Secret, Sha,
    outcome::Action,
    settings::Settings,
    version::VersionRequest,
    workflow::{BuiltIn, Hook, Script, Step, Workflow},
};
use landfall_toolchain::Toolchains;
use tempfile::TempDir;

use crate::*;

const TOKEN: &str = "token-0123456789";
const RESOURCE: &str = "resource \"terraform_data\" \"main\" {\n  input = \"one\"\n}\n";

type Tree<'a> = &'a [(&'a str, &'a str)];

struct World {
    _dir: TempDir,
    root: PathBuf,
    runner: Runner,
}

impl World {
    fn new() -> Self {
        Self::with(&[], |_, _| {})
    }

    fn with(flags: Tree, adjust: impl FnOnce(&Path, &mut Options)) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        let providers = PathBuf::from(
            env::var_os("LANDFALL_TEST_PROVIDERS").expect("LANDFALL_TEST_PROVIDERS is set"),
        );
        for folder in ["origin", "scratch", "bin", "home", "providers"] {
            fs::create_dir(root.join(folder)).unwrap();
        }
        for name in ["external", "local", "null", "random"] {
            for registry in ["registry.terraform.io", "registry.opentofu.org"] {
                let folder = root.join(format!("providers/{registry}/hashicorp/{name}"));
                link_archives(&providers.join("hashicorp").join(name), &folder);
            }
        }
        let mirror = format!(
            "provider_installation {{\n  filesystem_mirror {{\n    path = {:?}\n  }}\n}}\n",
            root.join("providers")
        );
        write(&root.join("home/.terraformrc"), &mirror);
        let world = Self {
            runner: start(&root, "data", flags, adjust),
            _dir: dir,
            root,
        };
        world.git(&["init", "--quiet", "--initial-branch=main"]);
        world.commit(&[("README.md", "infra\n")]);
        world
    }

    fn git(&self, args: &[&str]) -> String {
        let mut git = Command::new("git");
        git.current_dir(self.root.join("origin"))
            .env("HOME", self.root.join("home"));
        let output = git
            .args(["-c", "user.name=Test", "-c", "user.email=test@localhost"])
            .args(args)
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    /// Commits on the current branch. An empty text deletes the file.
    fn commit(&self, files: Tree) -> Sha {
        for (name, text) in files {
            let path = self.root.join("origin").join(name);
            if text.is_empty() {
                fs::remove_file(path).unwrap()
            } else {
                write(&path, &self.fill(text))
            }
        }
        self.git(&["add", "--all"]);
        self.git(&["commit", "--quiet", "--allow-empty", "--message=change"]);
        self.git(&["rev-parse", "HEAD"]).parse().unwrap()
    }

    /// Puts this machine's folder in the place of `@`.
    fn fill(&self, text: &str) -> String {
        text.replace("@/", &format!("{}/", self.root.display()))
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.root.join(name)).unwrap_or_default()
    }

    fn remote(&self) -> GitRemote {
        GitRemote {
            url: format!("file://{}/origin", self.root.display()),
            user: "bot".into(),
            token: Secret::new(TOKEN),
        }
    }

    fn mirror(&self) -> Mirror {
        self.runner.mirror(&repo())
    }

    /// Adds a commit to pull request `number`, and fetches and merges it as the engine would.
    async fn push(&self, number: i64, files: Tree<'_>) -> Context {
        let branch = format!("change-{number}");
        let is_new = self.git(&["branch", "--list", &branch]).is_empty();
        self.git(&[
            "switch",
            "--quiet",
            if is_new { "--create" } else { "--no-guess" },
            &branch,
        ]);
        let head = self.commit(files);
        self.git(&["switch", "--quiet", "main"]);
        let base = self.git(&["rev-parse", "main"]).parse().unwrap();
        let pull = PullRequest {
            id: PullId {
                repo: repo(),
                number,
            },
            url: format!("https://forge.test/acme/infra/pull/{number}"),
            author: "author".into(),
            body: String::new(),
            state: PullState::Open,
            draft: false,
            labels: Vec::new(),
            head: head.clone(),
            head_branch: branch,
            head_repo: Some(repo().name),
            base_branch: "main".into(),
        };
        let commit = self.merge(&head, &base).await;
        Context {
            scope: Scope::Pull(pull),
            revision: Revision { head, base, commit },
            user: "commenter".into(),
            comment_args: Vec::new(),
            externals: Externals::default(),
        }
    }

    async fn merge(&self, head: &Sha, base: &Sha) -> Sha {
        self.mirror()
            .fetch(&self.remote(), &[head.clone(), base.clone()])
            .await
            .unwrap();
        self.mirror().merge(head, base).await.unwrap()
    }

    /// Becomes a replica with an empty disk.
    async fn lose_disk(&mut self, context: &Context) {
        fs::rename(self.root.join("data"), self.root.join("lost")).unwrap();
        self.runner = start(&self.root, "data", &[], |_, _| {});
        assert_eq!(
            self.merge(&context.revision.head, &context.revision.base)
                .await,
            context.revision.commit
        );
    }

    /// A plan of directory `a`, in a pull request that adds `files`.
    async fn spec(&self, files: Tree<'_>) -> RunSpec {
        RunSpec {
            id: "run".to_owned(),
            context: self.push(1, files).await,
            project: ProjectId {
                dir: "a".parse().unwrap(),
                ..Default::default()
            },
            workflow: None,
            terragrunt: None,
            has_backend: false,
            needs_own_path: true,
            dated: None,
            asked_at: std::time::SystemTime::now(),
            keeps_files: false,
            wants_inventory: false,
            approved: true,
            mergeable: false,
            stage: plan_with(VersionRequest::default()),
        }
    }

    /// A plan stage of these steps alone.
    async fn scripted(&self, plan: Vec<Step>) -> RunSpec {
        RunSpec {
            workflow: Some(Workflow {
                plan,
                ..Default::default()
            }),
            ..self.spec(&[("a/main.tf", RESOURCE)]).await
        }
    }

    fn sh(&self, command: &str) -> Step {
        Step::Run {
            script: Script::sh(self.fill(command)),
            output: Vec::new(),
        }
    }

    async fn run(&self, spec: &RunSpec) -> RunOutcome {
        self.runner.run(spec, Files::default(), io()).await
    }

    async fn apply(&self, spec: &RunSpec, planned: &RunOutcome) -> RunOutcome {
        self.runner
            .run(
                &applying(spec, planned),
                Files {
                    plan: planned.bundle.clone(),
                    ..Files::default()
                },
                io(),
            )
            .await
    }

    async fn run_with(&self, spec: &RunSpec, states: Vec<State>) -> RunOutcome {
        self.runner
            .run(
                spec,
                Files {
                    states,
                    ..Files::default()
                },
                io(),
            )
            .await
    }

    fn hook_spec(&self, command: &str) -> HookSpec {
        HookSpec {
            hook: Hook {
                script: Script::sh(self.fill(command)),
                description: "hook".into(),
            },
            command: "plan".into(),
            project_name: None,
            has_errors: None,
        }
    }

    async fn hook(&self, context: &Context, command: &str) -> HookOutcome {
        let mut hooks = self.runner.hooks(context, None, &[]).await.unwrap();
        hooks.run(&self.hook_spec(command), io()).await
    }

    /// What a pre-workflow hook makes.
    async fn hooks(&self, context: &Context, command: &str) -> Bundle {
        let mut hooks = self.runner.hooks(context, None, &[]).await.unwrap();
        assert_eq!(hooks.run(&self.hook_spec(command), io()).await.error, None);
        hooks.finish().await.unwrap()
    }

    async fn run_after(&self, hook: &str, spec: &RunSpec, plan: Option<&RunOutcome>) -> RunOutcome {
        let files = Files {
            hooks: Some(self.hooks(&spec.context, hook).await),
            plan: plan.and_then(|it| it.bundle.clone()),
            states: Vec::new(),
        };
        let spec = plan.map_or(spec.clone(), |planned| applying(spec, planned));
        self.runner.run(&spec, files, io()).await
    }

    /// What a post-workflow hook prints after this run.
    async fn afterwards(&self, spec: &RunSpec, outcome: &RunOutcome, command: &str) -> String {
        let runs = [(
            spec.project.workspace.clone(),
            outcome.bundle.clone().unwrap(),
        )];
        let mut hooks = self.runner.hooks(&spec.context, None, &runs).await.unwrap();
        let hook = self.hook_spec(&format!("({command}) > @/scratch/afterwards"));
        assert_eq!(hooks.run(&hook, io()).await.error, None);
        fs::read_to_string(self.root.join("scratch/afterwards")).unwrap()
    }
}

fn state_of_a(content: &str) -> State {
    State {
        area: files::Area::Checkout,
        path: Name::new("a/terraform.tfstate".into()).unwrap(),
        content: content.to_owned(),
    }
}

fn link_archives(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for zip in disk::entries(from).filter(|zip| disk::name(zip).ends_with(".zip")) {
        let copy = to.join(disk::name(&zip));
        fs::hard_link(&zip, &copy)
            .or_else(|_| fs::copy(&zip, &copy).map(drop))
            .unwrap();
    }
}

fn start(root: &Path, data: &str, flags: Tree, adjust: impl FnOnce(&Path, &mut Options)) -> Runner {
    let data = root.join(data);
    let own = [
        ("data-dir", data.to_str().unwrap()),
        ("tf-download", "false"),
        ("gh-token", TOKEN),
    ];
    let settings = Settings::from_values(own.into_iter().chain(flags.iter().copied())).unwrap();
    let mut options = Options::new(&settings);
    let env = [
        (
            "PATH",
            format!("{}/bin:{}", root.display(), env::var("PATH").unwrap()),
        ),
        ("HOME", format!("{}/home", root.display())),
        ("CHECKPOINT_DISABLE", "1".into()),
        ("AWS_EC2_METADATA_DISABLED", "true".into()),
        ("ATLANTIS_GH_TOKEN", TOKEN.into()),
    ];
    options.env = env.map(|(name, value)| (name.to_owned(), value)).into();
    options.shim_program = None;
    adjust(root, &mut options);
    let toolchains = Toolchains::with_path(&data, &settings.terraform, options.env[0].1.as_ref());
    let confinement = crate::Confinement::required(options.runs.sandbox).unwrap();
    Runner::new(options, confinement, Arc::new(toolchains)).unwrap()
}

fn repo() -> RepoId {
    RepoId {
        host: "forge.test".into(),
        name: "acme/infra".parse().unwrap(),
    }
}

fn io() -> Io {
    Io::nowhere()
}

fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
    if text.starts_with("#!") {
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }
}

fn plan_with(version: VersionRequest) -> Stage {
    Stage::Plan {
        version,
        preview: false,
        want_changes: false,
        policies: None,
    }
}

fn pinned(version: &str) -> VersionRequest {
    VersionRequest {
        pinned: Some(version.parse().unwrap()),
        ..Default::default()
    }
}

fn applying(spec: &RunSpec, planned: &RunOutcome) -> RunSpec {
    RunSpec {
        stage: Stage::Apply {
            choice: planned.report.choice.clone().unwrap(),
        },
        ..spec.clone()
    }
}

fn step(kind: BuiltIn, extra_args: &[&str]) -> Step {
    Step::BuiltIn {
        kind,
        extra_args: extra_args.iter().map(|arg| (*arg).to_owned()).collect(),
    }
}

fn backend(name: &str) -> String {
    format!(
        "terraform {{\n  backend \"local\" {{\n    path = \"@/scratch/{name}.tfstate\"\n  }}\n}}\n"
    )
}

fn provider(name: &str, version: &str) -> String {
    format!(
        "terraform {{\n  required_providers {{\n    {name} = {{\n      source = \"hashicorp/{name}\"\n      version = \"{version}\"\n    }}\n  }}\n}}\n"
    )
}

#[track_caller]
fn succeeded(outcome: RunOutcome) -> RunOutcome {
    assert_eq!(
        outcome.report.end,
        End::Succeeded,
        "{}",
        outcome.report.output
    );
    outcome
}

/// The error and the output of a run that failed.
#[track_caller]
fn failure(outcome: &RunOutcome) -> String {
    let End::Failed { error } = &outcome.report.end else {
        panic!("{:?}", outcome.report)
    };
    format!("{error}\n{}", outcome.report.output)
}

#[track_caller]
fn addresses(report: &RunReport, action: Action) -> Vec<String> {
    let summary = report.summary.as_ref().expect("it has planned");
    summary.addresses(action).map(str::to_owned).collect()
}

fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

fn ran(outcome: &RunOutcome, phase: &str) -> bool {
    outcome.report.phases.iter().any(|time| time.phase == phase)
}

async fn eventually(what: &str, holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(
            start.elapsed() < Duration::from_secs(60),
            "waited too long for {what}"
        );
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
